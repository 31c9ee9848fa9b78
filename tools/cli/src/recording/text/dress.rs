//! What a program prints around each row's numbers: brackets, a serial monitor's clock, or a label before each.

use tickwell_board::table::{Stamp, number};

/// What most of a table's lines have. A line that lacks it is left as it is.
#[derive(Default)]
pub struct Dress {
    is_wrapped: bool,
    /// As in `ax:1,ay:2`, `ax=1 ay=2` or a line of JSON. They stand for the header.
    pub labels: Option<Vec<String>>,
}

/// `line` without `12:00:00.000 -> ` in front, and without quotes or brackets around all its cells.
fn unwrapped(line: &str) -> &str {
    let is_clock = |text: &str| Stamp::parse(text, false).is_some_and(|stamp| stamp.is_calendar);
    let line =
        line.split_once(" ->").filter(|parts| is_clock(parts.0)).map_or(line, |parts| parts.1.trim_start());
    let inside = |(open, close): (char, char)| {
        let inside = line.trim().trim_end_matches(',').strip_prefix(open)?.strip_suffix(close)?;
        // With fewer marks it may be one number, as `"1,5"` is.
        let is_row = inside.matches([',', ';', '\t', ' ']).nth(1).is_some();
        (is_row && !inside.contains([open, close])).then_some(inside)
    };
    [('"', '"'), ('(', ')'), ('[', ']')].into_iter().find_map(inside).unwrap_or(line)
}

/// The labels and their numbers, if `line` holds nothing else.
fn labelled(line: &str) -> Option<Vec<(&str, &str)>> {
    let words = line.split([',', ';', '|', '\t', ' ', ':', '=', '"', '\'', '{', '}']);
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    let pairs = words.chunks(2).map(|pair| match *pair {
        [label, value] if label.starts_with(char::is_alphabetic) => {
            number(value, false).map(|_| (label, value))
        }
        _ => None,
    });
    let pairs: Vec<_> = pairs.collect::<Option<_>>()?;
    (!pairs.is_empty() && line.matches([':', '=']).count() == pairs.len()).then_some(pairs)
}

impl Dress {
    pub fn of(typical: &[&str]) -> Self {
        let is_most = |count: usize| 2 * count > typical.len();
        let is_wrapped = is_most(typical.iter().filter(|line| unwrapped(line) != **line).count());
        let labels = |line: &&str| {
            Some(labelled(unwrapped(line))?.iter().map(|pair| pair.0.to_string()).collect::<Vec<_>>())
        };
        let all: Vec<Vec<String>> = typical.iter().filter_map(labels).collect();
        let usual = all.iter().find(|one| is_most(all.iter().filter(|other| other == one).count()));
        Self { is_wrapped, labels: usual.cloned() }
    }

    /// The cells of `line`. If they had labels, they are put in `buffer` with tabs between them.
    #[inline]
    pub fn remove<'a>(&self, line: &'a str, buffer: &'a mut String) -> &'a str {
        let line = if self.is_wrapped { unwrapped(line) } else { line };
        let Some(labels) = &self.labels else { return line };
        match labelled(line)
            .filter(|pairs| pairs.iter().map(|pair| pair.0).eq(labels.iter().map(String::as_str)))
        {
            Some(pairs) => {
                *buffer = pairs.iter().map(|pair| pair.1).collect::<Vec<_>>().join("\t");
                buffer
            }
            None => line,
        }
    }
}
