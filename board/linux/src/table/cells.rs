//! Splits a line into cells, without copying.

use super::{Stamp, number};

/// What stands between cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Separator {
    /// One ASCII character. Two in a row enclose an empty cell.
    Byte(u8),
    /// Any run of spaces and tabs.
    Spaces,
}

impl Separator {
    /// In order of preference: a comma may also be a decimal mark, and a space may also be padding.
    pub const ALL: [Self; 5] =
        [Self::Byte(b'\t'), Self::Byte(b';'), Self::Byte(b','), Self::Byte(b'|'), Self::Spaces];

    /// How many cells of `line` are numbers or times, with either decimal mark.
    pub fn numbers(self, line: &str) -> usize {
        let is_number =
            |cell: &str, comma| number(cell, comma).is_some() || Stamp::parse(cell, comma).is_some();
        self.cells(line).filter(|cell| !cell.is_empty() && is_number(cell, cell.contains(','))).count()
    }

    /// The cells of `line`, without their padding and enclosing quotes.
    pub fn cells(self, line: &str) -> Cells<'_> {
        Cells { separator: self, rest: Some(line) }
    }
}

/// See [`Separator::cells`].
#[derive(Clone, Debug)]
pub struct Cells<'a> {
    separator: Separator,
    rest: Option<&'a str>,
}

impl<'a> Iterator for Cells<'a> {
    type Item = &'a str;

    #[inline]
    fn next(&mut self) -> Option<&'a str> {
        let text = match self.separator {
            Separator::Byte(_) => self.rest?.trim_start_matches(' '),
            Separator::Spaces => Some(self.rest?.trim_start()).filter(|text| !text.is_empty())?,
        };
        let quoted = quoted_length(text);
        let end = match self.separator {
            Separator::Byte(byte) => text.bytes().skip(quoted).position(|found| found == byte),
            Separator::Spaces => word_length(&text[quoted..]),
        };
        let end = end.map(|end| quoted + end);
        self.rest = end.map(|end| &text[end + 1..]);
        let cell = text[..end.unwrap_or(text.len())].trim();
        Some(if quoted > 0 && quoted == cell.len() { cell[1..quoted - 1].trim() } else { cell })
    }
}

/// The length of the quoted text that `text` starts with, or 0. A doubled quote stands for itself.
#[inline]
fn quoted_length(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while bytes.first() == Some(&b'"') && at < bytes.len() {
        match (bytes[at], bytes.get(at + 1)) {
            (b'"', Some(b'"')) => at += 2,
            (b'"', _) => return at + 1,
            _ => at += 1,
        }
    }
    0
}

/// Where the first word ends. A unit in brackets belongs to the word before it, and a value to its label.
fn word_length(text: &str) -> Option<usize> {
    let (bytes, mut depth) = (text.as_bytes(), 0_usize);
    (0..bytes.len()).find(|&at| {
        match bytes[at] {
            b'(' | b'[' => depth += 1,
            b')' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        let joins = matches!(bytes.get(at + 1), Some(b'(' | b'[')) || bytes[..at].ends_with(b":");
        matches!(bytes[at], b' ' | b'\t') && depth == 0 && !joins
    })
}
