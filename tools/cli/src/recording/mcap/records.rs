//! MCAP's container: its records in the file's order, with chunks unpacked and checked.

use std::io::{self, BufReader, Read};

use lz4_flex::frame::FrameDecoder;

use super::{MAGIC, op};
use crate::recording::Span;
use crate::recording::zstd::Frames;

/// The most that a record, or a chunk once unpacked, may take.
pub const RECORD_BYTES: u64 = 1 << 30;
/// An opcode and a length.
const HEAD_BYTES: usize = 9;

pub fn damaged(what: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it is damaged ({what}); copy it again, or mend it with `mcap recover`"))
}

/// A record's fields, read from the front.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    /// An unsigned number of this many bytes.
    pub fn number(&mut self, bytes: u64) -> io::Result<u64> {
        Ok(self.take(bytes)?.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    fn take(&mut self, len: u64) -> io::Result<&'a [u8]> {
        let parts = usize::try_from(len).ok().and_then(|len| self.0.split_at_checked(len));
        let (taken, rest) = parts.ok_or_else(|| damaged("a field runs past its record"))?;
        self.0 = rest;
        Ok(taken)
    }

    /// What follows a length of `prefix` bytes.
    fn sized(&mut self, prefix: u64) -> io::Result<&'a [u8]> {
        let len = self.number(prefix)?;
        self.take(len)
    }

    pub fn text(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(self.sized(4)?).into())
    }
}

pub struct Records {
    reader: BufReader<Span>,
    /// Bytes of the file that have not been read.
    left: u64,
    record: Vec<u8>,
    /// The present chunk's records, and where the next of them starts.
    chunk: Vec<u8>,
    at: usize,
    /// Whether the file stops before its data does.
    pub is_cut: bool,
}

impl Records {
    pub fn new(span: &Span) -> Self {
        let span = span.part(MAGIC.len() as u64, u64::MAX);
        Self {
            reader: span.buffered(),
            left: span.len(),
            record: Vec::new(),
            chunk: Vec::new(),
            at: 0,
            is_cut: false,
        }
    }

    /// The next schema, channel or message, and its opcode.
    pub fn next(&mut self) -> io::Result<Option<(u8, Fields<'_>)>> {
        while self.at == self.chunk.len() {
            let (mut head, left) = ([0; HEAD_BYTES], self.left.checked_sub(HEAD_BYTES as u64));
            left.map_or(Ok(()), |_| self.reader.read_exact(&mut head))?;
            let (opcode, len) = (head[0], Fields(&head[1..]).number(8)?);
            // A power cut can leave zeros, which are no opcode.
            let Some(left) = left.and_then(|left| left.checked_sub(len)).filter(|_| opcode != 0) else {
                (self.is_cut, self.left) = (true, 0);
                return Ok(None);
            };
            self.left = left;
            match opcode {
                op::DATA_END | op::FOOTER => return Ok(None),
                op::SCHEMA | op::CHANNEL | op::MESSAGE | op::CHUNK => {
                    self.record.resize(bounded(len)?, 0);
                    self.reader.read_exact(&mut self.record)?;
                }
                _ => {
                    io::copy(&mut self.reader.by_ref().take(len), &mut io::sink())?;
                    continue;
                }
            }
            if opcode != op::CHUNK {
                return Ok(Some((opcode, Fields(&self.record))));
            }
            self.unpack()?;
        }
        let mut rest = Fields(&self.chunk[self.at..]);
        let (opcode, body) = (rest.number(1)? as u8, rest.sized(8)?);
        self.at += HEAD_BYTES + body.len();
        Ok(Some((opcode, Fields(body))))
    }

    fn unpack(&mut self) -> io::Result<()> {
        let mut fields = Fields(&self.record);
        fields.take(16)?;
        let (len, checksum) = (bounded(fields.number(8)?)?, fields.number(4)?);
        let (compression, mut packed) = (fields.text()?, fields.sized(8)?);
        self.at = 0;
        self.chunk.clear();
        // A reader of lz4 may stop at the end of a frame.
        while !packed.is_empty() && self.chunk.len() <= len {
            let (room, before) = ((len - self.chunk.len()) as u64 + 1, packed.len());
            let mut reader: Box<dyn Read> = match compression.as_str() {
                "" => Box::new(&mut packed),
                "zstd" => Box::new(Frames::new(&mut packed)),
                "lz4" => Box::new(FrameDecoder::new(&mut packed)),
                other => {
                    let other = other.escape_debug();
                    return Err(io::Error::other(format!(
                        "it is packed with `{other}`; pack it with zstd, lz4 or nothing"
                    )));
                }
            };
            reader.by_ref().take(room).read_to_end(&mut self.chunk).map_err(damaged)?;
            drop(reader);
            if packed.len() == before {
                break;
            }
        }
        match self.chunk.len() == len
            && (checksum == 0 || checksum == u64::from(crc32fast::hash(&self.chunk)))
        {
            true => Ok(()),
            false => Err(damaged("a chunk does not match its length or checksum")),
        }
    }
}

fn bounded(len: u64) -> io::Result<usize> {
    match len {
        ..=RECORD_BYTES => Ok(len as usize),
        _ => Err(io::Error::other(format!(
            "a record of {len} bytes passes the limit of {RECORD_BYTES}; write it with smaller chunks"
        ))),
    }
}
