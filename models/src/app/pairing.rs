//! Recognises the names that exporters give to the two ends of a state tensor.

const BEFORE: [&str; 8] = ["in", "input", "prev", "previous", "past", "old", "init", "initial"];
const AFTER: [&str; 7] = ["out", "output", "next", "new", "present", "updated", "final"];

/// A name in lower-case words, without those that only say which end it is.
pub(super) struct Stem(Vec<String>);

impl Stem {
    pub fn of_input(name: &str) -> Self {
        Self::without(name, &BEFORE)
    }

    pub fn of_output(name: &str) -> Self {
        Self::without(name, &AFTER)
    }

    fn without(name: &str, markers: &[&str]) -> Self {
        Self(words(name).into_iter().filter(|word| !markers.contains(&word.as_str())).collect())
    }

    /// Whether `output` reads as the next value of this input.
    pub fn continues_as(&self, output: &Self) -> bool {
        let (input, output) = (self.0.as_slice(), output.0.as_slice());
        // `input_1` and `output_1` share nothing but a number.
        if !input.iter().any(|word| word.starts_with(char::is_alphabetic)) {
            return false;
        }
        let numbered = |first: &[String]| output.concat() == first.concat() + "n";
        input == output
            || matches!(input, [letter] if letter.len() == 1 && numbered(input))
            || output.split_last().is_some_and(|(last, rest)| last == "n" && rest == input)
            || input.split_last().is_some_and(|(last, rest)| last == "0" && numbered(rest))
    }
}

/// Splits at punctuation, before a capital that follows a small letter, and between letters and digits.
fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for c in name.chars() {
        if c.is_alphanumeric() {
            let continues = previous.is_alphanumeric()
                && previous.is_numeric() == c.is_numeric()
                && !(previous.is_lowercase() && c.is_uppercase());
            match words.last_mut() {
                Some(word) if continues => word.extend(c.to_lowercase()),
                _ => words.push(c.to_lowercase().collect()),
            }
        }
        previous = c;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(input: &str, output: &str) -> bool {
        Stem::of_input(input).continues_as(&Stem::of_output(output))
    }

    #[test]
    fn usual_spellings_pair() {
        for (input, output) in [
            ("h_in", "h_out"),
            ("x", "x_out"),
            ("h0", "hn"),
            ("c_0", "c_n"),
            ("c", "cn"),
            ("state", "stateN"),
            ("cache_in_2", "cache_out_2"),
            ("in_cache0", "out_cache0"),
            ("hiddenIn", "hiddenOut"),
            ("state", "new_state"),
            ("past.0.key", "present.0.key"),
            ("h_in:0", "h_out:0"),
        ] {
            assert!(pairs(input, output), "{input} {output}");
        }
    }

    #[test]
    fn other_names_do_not() {
        for (input, output) in [
            ("input", "output"),
            ("input_1", "output_1"),
            ("in0", "out0"),
            ("h_in", "c_out"),
            ("cache_in_1", "cache_out_2"),
            ("mea", "mean"),
            ("x", "y"),
            ("h", "cn"),
            ("0", "n"),
        ] {
            assert!(!pairs(input, output), "{input} {output}");
        }
    }
}
