//! Recognises the names that exporters give to the two ends of a state tensor.

use super::shape::compatible;
use crate::onnx::Declared;

/// Words that say which side of the model a tensor is on. A signal that passes through has them too.
const SIDES: [[&str; 4]; 2] = [["in", "ins", "input", "inputs"], ["out", "outs", "output", "outputs"]];
/// Words that say which tick a tensor belongs to.
const TIMES: [&[&str]; 2] = [
    &["prev", "previous", "past", "old", "init", "initial"],
    &["next", "new", "present", "updated", "final"],
];
/// Words for what a model remembers. Their plurals count too.
const MEMORIES: [&str; 18] = [
    "h", "c", "hx", "cx", "state", "hidden", "cell", "cache", "mem", "memory", "buf", "buffer", "context",
    "history", "kv", "rnn", "gru", "lstm",
];

/// An input and an output whose names, types and shapes match.
pub(super) struct Pair<'a> {
    pub input: &'a str,
    pub output: &'a str,
    /// Whether the names speak of memory or of time. `emb` and `emb_out` may as well be a signal.
    is_telling: bool,
    /// The words that mark the two ends. An exporter marks all its state alike.
    markers: [Vec<String>; 2],
}

/// What names suggest.
pub(super) struct Proposal<'a> {
    pub pairs: Vec<Pair<'a>>,
    /// Pairs that may or may not be state.
    pub doubtful: Vec<Pair<'a>>,
}

pub(super) fn could_feed(output: &Declared, input: &Declared) -> bool {
    output.name != input.name
        && output.dtype.is_none_or(|dtype| Some(dtype) == input.dtype)
        && compatible(output.shape.as_deref(), input.shape.as_deref())
}

/// Pairs the `free` inputs, which nothing else feeds. `is_fed` says whether the model has any other.
pub(super) fn propose<'a>(free: &[&'a Declared], outputs: &'a [Declared], is_fed: bool) -> Proposal<'a> {
    let mut found = matches(free, outputs);
    let ends: Vec<_> = found.iter().map(|pair| (pair.input, pair.output)).collect();
    let has_rival = |pair: &mut Pair<'_>| {
        ends.iter().filter(|&&(input, output)| input == pair.input || output == pair.output).count() > 1
    };
    let mut doubtful: Vec<_> = found.extract_if(.., has_rival).collect();
    // `wav_in` and `wav_out` look like a pair too, but a model must take or give something.
    let mut takes_nothing = !is_fed && !found.is_empty() && found.len() == free.len();
    if takes_nothing && outputs.iter().all(|output| found.iter().any(|pair| pair.output == output.name)) {
        found.remove(found.iter().position(|pair| !pair.is_telling).unwrap_or(0));
        takes_nothing = false;
    }
    let telling: Vec<_> =
        found.iter().filter(|pair| pair.is_telling).map(|pair| pair.markers.clone()).collect();
    let stands_out = |pair: &mut Pair<'_>| {
        !pair.is_telling && !telling.is_empty() && (takes_nothing || !telling.contains(&pair.markers))
    };
    doubtful.extend(found.extract_if(.., stands_out));
    Proposal { pairs: found, doubtful }
}

fn matches<'a>(inputs: &[&'a Declared], outputs: &'a [Declared]) -> Vec<Pair<'a>> {
    let outputs: Vec<_> = outputs.iter().map(|output| (output, Name::new(&output.name, 1))).collect();
    let inputs: Vec<_> = inputs.iter().map(|&input| (input, Name::new(&input.name, 0))).collect();
    // With inputs `h0` and `h1`, the numbers count layers and not ticks.
    let is_layer = |name: &Name| inputs.iter().any(|(_, other)| other.stem == name.stem);
    let mut pairs = Vec::new();
    for (input, before) in &inputs {
        let fitting = |test: &dyn Fn(&Name) -> bool| -> Vec<_> {
            outputs.iter().filter(|(output, after)| test(after) && could_feed(output, input)).collect()
        };
        let mut found = fitting(&|after| before.continues_as(after));
        if found.is_empty() {
            found = fitting(&|after| before.counts_on_to(after) && !is_layer(after));
        }
        pairs.extend(found.into_iter().map(|(output, after)| Pair {
            input: &input.name,
            output: &output.name,
            is_telling: before.is_memory() || before.has_time || after.has_time || before.stem != after.stem,
            markers: [before.markers.clone(), after.markers.clone()],
        }));
    }
    pairs
}

/// A tensor's name in lower-case words.
struct Name {
    stem: Vec<String>,
    /// The words that only say which end it is.
    markers: Vec<String>,
    has_time: bool,
}

impl Name {
    /// `side` is 0 for an input, and 1 for an output.
    fn new(name: &str, side: usize) -> Self {
        let is_time = |word: &String| TIMES[side].contains(&word.as_str());
        let (markers, stem): (Vec<_>, _) =
            words(name).into_iter().partition(|word| is_time(word) || SIDES[side].contains(&word.as_str()));
        Self { has_time: markers.iter().any(is_time), markers, stem }
    }

    fn is_memory(&self) -> bool {
        self.stem.iter().any(|word| MEMORIES.contains(&word.strip_suffix('s').unwrap_or(word)))
    }

    /// Whether `output` reads as the next value of this input.
    fn continues_as(&self, output: &Self) -> bool {
        let (input, output) = (self.stem.as_slice(), output.stem.as_slice());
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

    /// As `h0` does to `h1`.
    fn counts_on_to(&self, output: &Self) -> bool {
        let Some(((zero, stem), (one, other))) = self.stem.split_last().zip(output.stem.split_last()) else {
            return false;
        };
        zero == "0" && one == "1" && stem == other && self.is_memory() && output.markers.is_empty()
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
        Name::new(input, 0).continues_as(&Name::new(output, 1))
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
            ("state_ins", "state_outs"),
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
