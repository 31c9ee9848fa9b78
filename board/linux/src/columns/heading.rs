//! A column's heading, taken apart into words and a unit.

use tickwell_bundle::units::{self, Dimension, Unit};

/// Words that are kept. A real heading has fewer, and the search for a unit is quadratic in them.
const WORDS: usize = 24;
/// In brackets, these are units, but of no fixed size or not in the table.
const UNKNOWN: &str = "lsb lsbs count counts raw adc v mv bits ticks cycles h hr hours days ug rps";

/// The name of a column, of a field or of a signal.
#[derive(Clone, Debug)]
pub struct Heading<'a> {
    /// As written.
    pub text: &'a str,
    /// In lower case, split at punctuation, capitals and digits. An index in brackets is a word.
    pub words: Vec<String>,
    /// What stands in the last brackets, unless that is an index.
    pub bracketed: Option<&'a str>,
}

impl<'a> Heading<'a> {
    /// Takes `text` apart.
    pub fn new(text: &'a str) -> Self {
        let (mut outside, mut bracketed, mut depth, mut start) = (String::new(), None::<&str>, 0_usize, 0);
        for (at, c) in text.char_indices() {
            match c {
                '(' | '[' | '{' | '<' => {
                    start = if depth == 0 { at + 1 } else { start };
                    depth += 1;
                }
                ')' | ']' | '}' | '>' if depth > 0 => {
                    depth -= 1;
                    let inside = text[start..at].trim();
                    if depth == 0 && is_unit_like(inside) {
                        bracketed =
                            bracketed.filter(|first| is_unit(first) && !is_unit(inside)).or(Some(inside));
                    } else if depth == 0 {
                        outside.extend([" ", inside, " "]);
                    }
                }
                c if depth == 0 => outside.push(c),
                _ => {}
            }
        }
        Self { text, words: words(&outside), bracketed }
    }

    /// Whether it has any of the words in `list`.
    pub fn has(&self, list: &str) -> bool {
        self.words.iter().any(|word| listed(list, word))
    }

    /// What two spellings of one name have in common.
    pub fn key(&self) -> String {
        key(&self.words)
    }

    /// The key without a unit at its end, as `ax` is for `ax_g`.
    pub fn key_without_unit(&self, dimension: Dimension) -> Option<String> {
        let start =
            (1..self.words.len()).find(|&start| spelled(&self.words[start..], dimension).is_some())?;
        Some(key(&self.words[..start]))
    }

    /// The unit that it states. `Err` holds one that is unknown, or measures something else.
    pub fn unit(&self, dimension: Dimension) -> Result<Option<&'static Unit>, &'a str> {
        if let Some(text) = self.bracketed {
            return units::find(text, Some(dimension)).map(Some).ok_or(text);
        }
        // The first word names the column, as the `g` of `g_x` does.
        let words = self.words.get(usize::from(dimension != Dimension::Time)..).unwrap_or_default();
        let mut runs = (1..=4).rev().flat_map(|length| words.windows(length));
        Ok(runs.find_map(|run| spelled(run, dimension)))
    }
}

pub(super) fn listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|entry| entry == word)
}

/// Whether `text` is meant as a unit, be it a known one or not.
pub fn is_unit(text: &str) -> bool {
    let is_plain = |text: &str| {
        units::find(text, None).is_some() || UNKNOWN.split(' ').any(|unit| unit == units::fold(text))
    };
    is_plain(text) || is_plain(text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

fn is_unit_like(text: &str) -> bool {
    is_unit(text) || text.contains(['/', '^', '°', '%', '*'])
}

/// Letters run together, and numbers stay apart, so that `x_1_2` is not `x12`, but `x.01` is `x[1]`.
fn key(words: &[String]) -> String {
    words
        .iter()
        .map(|word| word.parse::<u64>().map_or_else(|_| word.clone(), |index| format!("_{index}")))
        .collect()
}

/// The unit that these words spell, now that its punctuation is gone.
fn spelled(words: &[String], dimension: Dimension) -> Option<&'static Unit> {
    let words: Vec<&str> = words.iter().map(String::as_str).filter(|word| *word != "per").collect();
    let find = |text: &str| units::find(text, Some(dimension));
    let with_slash =
        || words.split_first().and_then(|(first, rest)| find(&format!("{first}/{}", rest.concat())));
    match (dimension, words.as_slice()) {
        (_, []) => None,
        // A rate is often named by its angle alone.
        (Dimension::AngularRate, [angle @ ("rad" | "deg" | "mdeg")]) => find(&format!("{angle}/s")),
        _ => find(&words.concat()).or_else(with_slash),
    }
}

/// The words of a name, as a [`Heading`] has them.
pub fn words(text: &str) -> Vec<String> {
    let text =
        text.replace(['°', 'º'], " deg ").replace(['µ', 'μ'], "u").replace('²', "2").replace(['ω', 'Ω'], "w");
    let letters: Vec<char> = text.chars().collect();
    let (mut words, mut previous) = (Vec::<String>::new(), ' ');
    for (at, &c) in letters.iter().enumerate() {
        let next = letters.get(at + 1).copied().unwrap_or(' ');
        let capital_starts = c.is_uppercase() && (previous.is_lowercase() || next.is_lowercase());
        if c.is_alphanumeric() {
            if !previous.is_alphanumeric() || capital_starts || c.is_numeric() != previous.is_numeric() {
                words.push(String::new());
            }
            words.last_mut().into_iter().for_each(|word| word.extend(c.to_lowercase()));
        }
        previous = c;
    }
    words.truncate(WORDS);
    words
}
