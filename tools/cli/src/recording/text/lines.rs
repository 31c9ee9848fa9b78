//! The lines of a text file, in any usual encoding and with any usual line end.

use std::io::{self, Read};

use crate::recording::Span;
use crate::recording::stdin::Rest;

const BLOCK_BYTES: usize = 64 << 10;
/// Room for a row of a million numbers.
const LINE_BYTES: usize = 32 << 20;
/// How many line ends a quoted cell may hold. Beyond that, its quote is taken for a stray one.
const QUOTED_LINES: usize = 32;

/// The width of a code unit and whether it is big-endian, if the text is UTF-16 or UTF-32.
fn wide(head: &[u8]) -> Option<(usize, bool)> {
    match head {
        [0xff, 0xfe, 0, 0, ..] | [1..=255, 0, 0, 0, 1..=255, 0, 0, 0, ..] => Some((4, false)),
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 1..=255, 0, 0, 0, 1..=255, ..] => Some((4, true)),
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => Some((2, false)),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => Some((2, true)),
        _ => None,
    }
}

/// One line, or several that a quoted cell joins.
pub struct Line<'a> {
    pub text: &'a str,
    /// Counted from 1.
    pub number: u64,
    /// Whether a line end follows it.
    pub is_ended: bool,
}

pub struct Lines {
    reader: io::Chain<Span, Rest>,
    /// The latest read, after the `odd` bytes of a code unit that the one before it ended in.
    block: Vec<u8>,
    odd: usize,
    wide: Option<(usize, bool)>,
    /// Text that has been read, in UTF-8 or some superset of ASCII. What precedes `at` has been given.
    bytes: Vec<u8>,
    at: usize,
    passed: u64,
    /// The latest line, if it was not UTF-8.
    recoded: String,
}

impl Lines {
    pub fn new(span: &Span) -> io::Result<Self> {
        let (reader, wide) = (span.clone().chain(Box::new(io::empty()) as Rest), wide(&span.bytes(0, 8)?));
        let block = vec![0; BLOCK_BYTES];
        Ok(Self { reader, block, odd: 0, wide, bytes: Vec::new(), at: 0, passed: 0, recoded: String::new() })
    }

    /// Goes on with `rest` after the span.
    pub fn follow(&mut self, rest: Rest) {
        *self.reader.get_mut().1 = rest;
    }

    /// Reads more, and says whether there was any.
    fn fill(&mut self) -> io::Result<bool> {
        let len = self.odd + self.reader.read(&mut self.block[self.odd..])?;
        if len == self.odd {
            return Ok(false);
        } else if self.bytes.len() - self.at > LINE_BYTES {
            let number = self.passed + 1;
            return Err(io::Error::other(format!(
                "line {number} passes the limit of {LINE_BYTES} bytes; save it as .npz"
            )));
        }
        self.bytes.drain(..std::mem::take(&mut self.at));
        if let Some((width, is_big_endian)) = self.wide {
            let push = |code: u32, &byte: &u8| code << 8 | u32::from(byte);
            // Half of a surrogate pair becomes U+FFFD. No number, and no name that is recognised, has one.
            let letter = |unit: &[u8]| {
                let code = if is_big_endian { unit.iter().fold(0, push) } else { unit.iter().rfold(0, push) };
                char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
            };
            let text: String = self.block[..len].chunks_exact(width).map(letter).collect();
            self.bytes.extend_from_slice(text.as_bytes());
            self.odd = len % width;
            self.block.copy_within(len - self.odd..len, 0);
        } else {
            self.bytes.extend_from_slice(&self.block[..len]);
        }
        Ok(true)
    }

    /// Where the text ends, and where the next line starts, of the line that goes on at `from`. All count from `at`.
    fn end(&mut self, mut from: usize) -> io::Result<(usize, usize)> {
        loop {
            let rest = &self.bytes[self.at..];
            let found = memchr::memchr2(b'\n', b'\r', &rest[from..]).map(|end| from + end);
            let (end, len) = (found.unwrap_or(rest.len()), rest.len());
            match rest[end..] {
                [b'\r', b'\r', b'\n', ..] => return Ok((end, end + 3)),
                [b'\r', b'\n', ..] => return Ok((end, end + 2)),
                [b'\n', ..] | [_, _, _, ..] => return Ok((end, end + 1)),
                _ => from = end,
            }
            if !self.fill()? {
                return Ok((end, len.min(end + 1)));
            }
        }
    }

    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        let alone = self.end(0)?;
        let ((mut end, mut next), mut count) = (alone, 1);
        while is_in_quotes(&self.bytes[self.at..][..end]) {
            if count > QUOTED_LINES || next == end {
                ((end, next), count) = (alone, 1);
                break;
            }
            ((end, next), count) = (self.end(next)?, count + 1);
        }
        if next == 0 {
            return Ok(None);
        }
        let (bytes, number) = (&self.bytes[self.at..][..end], self.passed + 1);
        (self.at, self.passed) = (self.at + next, self.passed + count as u64);
        let text = str::from_utf8(bytes).unwrap_or_else(|_| {
            // Windows-1252 and Latin-1 agree on °, ² and µ.
            self.recoded = bytes.iter().map(|&byte| char::from(byte)).collect();
            &self.recoded
        });
        // A power cut can leave zeros at the end, and DOS leaves Ctrl-Z.
        let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\0', '\x1a']);
        Ok(Some(Line { text, number, is_ended: next > end }))
    }
}

/// Whether `line` ends inside a quoted cell. Only at the start of a cell does a quote open one.
fn is_in_quotes(line: &[u8]) -> bool {
    let mut is_inside = false;
    for at in memchr::memchr_iter(b'"', line) {
        is_inside = !is_inside && (at == 0 || b",;\t|\"\xbf".contains(&line[at - 1]));
    }
    is_inside && !line.starts_with(b"#")
}
