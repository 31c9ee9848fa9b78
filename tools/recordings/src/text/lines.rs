//! The lines of a text file, with any usual line end.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::bytes::{BUFFER_BYTES, Reader, refuse};

/// Room for a row of a million numbers.
const LINE_BYTES: usize = 32 << 20;
/// How many line ends a quoted cell may hold. Beyond that, its quote is taken for a stray one.
const QUOTED_LINES: usize = 32;

/// One line, or several that a quoted cell joins.
#[derive(Clone, Default)]
pub struct Line {
    pub text: String,
    /// Counted from 1.
    pub number: u64,
    /// Whether a line end follows it.
    pub is_ended: bool,
}

pub struct Lines {
    text: BufReader<DecodeReaderBytes<Reader, Vec<u8>>>,
    bytes: Vec<u8>,
    count: u64,
    /// Whether the latest line ended in CR, which an LF may belong to.
    is_after_return: bool,
    /// Lines that were read in search of a closing quote.
    ahead: VecDeque<Line>,
}

impl Lines {
    pub fn new(reader: Reader) -> Self {
        let text = DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding_rs::UTF_8))
            .bom_override(true)
            .build(reader);
        let text = BufReader::with_capacity(BUFFER_BYTES, text);
        Self { text, bytes: Vec::new(), count: 0, is_after_return: false, ahead: VecDeque::new() }
    }

    /// Reads up to the next line end, and says whether there was anything.
    fn physical(&mut self, line: &mut Line) -> io::Result<bool> {
        self.bytes.clear();
        line.is_ended = loop {
            let buffer = self.text.fill_buf()?;
            let Some(at) = memchr::memchr3(b'\n', b'\r', 0, buffer) else {
                let count = buffer.len();
                self.bytes.extend_from_slice(buffer);
                self.text.consume(count);
                match count {
                    0 => break false,
                    _ if self.bytes.len() <= LINE_BYTES => continue,
                    _ => refuse!(
                        "line {} passes the limit of {LINE_BYTES} bytes; save it as .npz",
                        self.count + 1
                    ),
                }
            };
            let end = buffer[at];
            self.bytes.extend_from_slice(&buffer[..at]);
            self.text.consume(at + 1);
            // Zeros are no text. A power cut leaves them.
            if end != 0 {
                let was_return = std::mem::replace(&mut self.is_after_return, end == b'\r');
                if !(was_return && end == b'\n' && self.bytes.is_empty()) {
                    break true;
                }
            }
        };
        self.count += 1;
        line.number = self.count;
        line.text.clear();
        let text = str::from_utf8(&self.bytes).map_err(io::Error::other)?;
        // Joined files have a byte-order mark each, that of UTF-32 leaves two bad bytes, and DOS ends a file with Ctrl-Z.
        let text = text.trim_start_matches('\u{feff}').trim_start_matches("\u{fffd}\u{fffd}");
        line.text += text.trim_end_matches('\x1a');
        Ok(line.is_ended || !line.text.is_empty())
    }

    /// Fills `line`, and says whether there was one.
    pub fn read(&mut self, line: &mut Line) -> io::Result<bool> {
        match self.ahead.pop_front() {
            Some(next) => *line = next,
            None if self.physical(line)? => {}
            None => return Ok(false),
        }
        if !is_in_quotes(&line.text) {
            return Ok(true);
        }
        let mut joined = line.text.clone();
        for at in 0..QUOTED_LINES {
            let mut next = Line::default();
            if at == self.ahead.len() && self.physical(&mut next)? {
                self.ahead.push_back(next);
            }
            let Some(next) = self.ahead.get(at) else { break };
            joined.extend([" ", &next.text]);
            if !is_in_quotes(&joined) {
                (line.text, line.is_ended) = (joined, next.is_ended);
                self.ahead.drain(..=at);
                break;
            }
        }
        Ok(true)
    }
}

/// Whether `line` ends inside a quoted cell. Only at the start of a cell does a quote open one.
fn is_in_quotes(line: &str) -> bool {
    let opens = |at: usize| at == 0 || b",;\t|\"".contains(&line.as_bytes()[at - 1]);
    memchr::memchr_iter(b'"', line.as_bytes()).fold(false, |is_inside, at| !is_inside && opens(at))
        && !line.starts_with('#')
}
