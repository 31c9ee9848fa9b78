//! Splits a line into cells, whatever a program printed around them: brackets, a serial monitor's clock, or labels.

use std::io::{Cursor, SeekFrom};

use csv::{Position, ReaderBuilder, StringRecord};
use tickwell_board::cell::{Stamp, number};

/// Stands for any run of spaces and tabs.
pub const SPACES: u8 = b' ';
/// In order of preference: a comma may also be a decimal mark, and a space may also be padding.
pub const SEPARATORS: [u8; 5] = [b'\t', b';', b',', b'|', SPACES];

/// Takes a line at a time, so that a title or a damaged row cannot run on into the next.
pub struct Splitter {
    pub separator: u8,
    csv: csv::Reader<Cursor<Vec<u8>>>,
}

impl Splitter {
    pub fn new(separator: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        let mut csv =
            builder.delimiter(separator).has_headers(false).flexible(true).from_reader(Cursor::default());
        csv.set_headers(StringRecord::new());
        Self { separator, csv }
    }

    /// The cells keep their padding.
    pub fn split(&mut self, line: &str, cells: &mut StringRecord) {
        cells.clear();
        if self.separator == SPACES {
            return cells.extend(words(line));
        }
        let bytes = self.csv.get_mut().get_mut();
        bytes.clear();
        // A quote counts after padding too.
        for piece in line.split_inclusive('"') {
            let before = piece.strip_suffix('"').map(|before| before.trim_end_matches(' '));
            match before.filter(|before| before.ends_with(char::from(self.separator))) {
                Some(before) => bytes.extend(before.bytes().chain(*b"\"")),
                None => bytes.extend_from_slice(piece.as_bytes()),
            }
        }
        let read =
            self.csv.seek_raw(SeekFrom::Start(0), Position::new()).and_then(|()| self.csv.read_record(cells));
        debug_assert!(read.is_ok(), "text in memory can be read");
    }

    pub fn cells(&mut self, line: &str) -> Vec<String> {
        let mut cells = StringRecord::new();
        self.split(line, &mut cells);
        cells.iter().map(|cell| cell.trim().into()).collect()
    }
}

/// A unit in brackets belongs to the word before it, and a value to its label.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let (mut start, mut depth, mut is_quoted) = (0, 0_usize, false);
    line.bytes().chain([b' ']).enumerate().filter_map(move |(at, byte)| {
        match byte {
            b'(' | b'[' => depth += 1,
            b')' | b']' => depth = depth.saturating_sub(1),
            b'"' => is_quoted = !is_quoted && at == start,
            b' ' | b'\t' => {
                let joins =
                    matches!(line.as_bytes().get(at + 1), Some(b'(' | b'[')) || line[..at].ends_with(':');
                if at == line.len() || (depth == 0 && !is_quoted && (!joins || at == start)) {
                    let word = &line[std::mem::replace(&mut start, at + 1)..at];
                    return (!word.is_empty()).then(|| word.trim_matches('"'));
                }
            }
            _ => {}
        }
        None
    })
}

/// `line` without `12:00:00.000 -> ` in front, and without quotes or brackets around all its cells.
pub fn unwrapped(line: &str) -> &str {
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

/// The labels and their numbers, if `line` holds nothing else, as in `ax:1,ay:2`, `ax=1 ay=2` or flat JSON.
pub fn labelled(line: &str) -> Option<(Vec<&str>, Vec<&str>)> {
    let words = line.split([',', ';', '|', '\t', ' ', ':', '=', '"', '\'', '{', '}']);
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    let pairs = words.chunks(2).map(|pair| match *pair {
        [label, value] if label.starts_with(char::is_alphabetic) => {
            number(value, false).map(|_| (label, value))
        }
        _ => None,
    });
    let (labels, values): (Vec<_>, _) = pairs.collect::<Option<_>>()?;
    (!labels.is_empty() && line.matches([':', '=']).count() == labels.len()).then_some((labels, values))
}

/// What follows the mark that makes `line` a comment.
pub fn comment(line: &str) -> Option<&str> {
    let text = line.trim_start_matches(' ');
    let rest = text.strip_prefix(['#', '%']).or_else(|| text.strip_prefix("//"))?;
    // A spreadsheet's errors start with the same mark.
    let first = text.split([',', ';', '\t', '|', ' ']).next()?;
    number(first, false).is_none().then(|| rest.trim_start_matches('#').trim_start_matches(' '))
}
