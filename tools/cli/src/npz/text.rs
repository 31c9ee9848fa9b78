//! Lists of strings, as NumPy saves them: each padded with zeros to the longest, in UTF-32 or in bytes.

use std::io::{self, Read, Seek, Write};
use std::path::Path;

use zip::ZipWriter;

use super::read::{Entry, entries_apart};
use crate::recording::Span;
use crate::{Failure, Result};

/// The most that a list may take.
const MOST_BYTES: u64 = 512 << 20;
/// The magic, version 1.0, and the length of the header that follows.
const START: &[u8] = b"\x93NUMPY\x01\x00\x76\x00";

pub fn write<W: Write + Seek>(archive: &mut ZipWriter<W>, name: &str, texts: &[&str]) -> io::Result<()> {
    let width = texts.iter().map(|text| text.chars().count()).fold(1, usize::max);
    let header = format!("{{'descr': '<U{width}', 'fortran_order': False, 'shape': ({},), }}", texts.len());
    super::start_member(archive, name)?;
    archive.write_all(&[START, format!("{header:117}\n").as_bytes()].concat())?;
    texts.iter().try_for_each(|text| {
        let padded = text.chars().map(u32::from).chain(std::iter::repeat(0)).take(width);
        archive.write_all(&padded.flat_map(u32::to_le_bytes).collect::<Vec<_>>())
    })
}

/// The numeric arrays of a file, and its list of strings called `name`, if it has one.
pub fn entries_with(path: &Path, name: &str) -> Result<(Vec<Entry>, Option<Vec<String>>)> {
    let (entries, list) = Span::open(path)
        .and_then(|span| entries_apart(&span, Some(name)))
        .map_err(|error| Failure::at(path, error))?;
    let read = |(reader, checksum): (Box<dyn Read + Send>, Option<u32>)| {
        let (mut reader, mut bytes) = (flate2::CrcReader::new(reader.take(MOST_BYTES)), Vec::new());
        let is_whole = reader.read_to_end(&mut bytes).is_ok() && checksum == Some(reader.crc().sum());
        let why = match is_whole {
            true => "is not a list of strings; save it as np.array([\"cup\", \"pen\"])",
            false => "is damaged, or takes over 512 MiB; save it again",
        };
        parse(&bytes).filter(|_| is_whole).ok_or_else(|| Failure::at(path, format!("array `{name}` {why}")))
    };
    Ok((entries, list.map(read).transpose()?))
}

fn parse(bytes: &[u8]) -> Option<Vec<String>> {
    let (length, rest) = bytes.strip_prefix(&START[..8])?.split_first_chunk()?;
    let (header, data) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
    let header: String = str::from_utf8(header).ok()?.split_whitespace().collect();
    let between = |open, close| Some(header.split_once(open)?.1.split_once(close)?.0);
    let count: usize = between("'shape':(", ",)")?.parse().ok()?;
    let (kind, width) = between("'descr':'", "'")?.split_at_checked(2)?;
    let width = width.parse::<usize>().ok()?.checked_mul(if kind == "|S" { 1 } else { 4 })?;
    if width == 0 || count.checked_mul(width)? != data.len() {
        return None;
    }
    let text = |bytes: &[u8]| {
        let wide = |unit: fn([u8; 4]) -> u32| {
            bytes.as_chunks().0.iter().map(|&code| char::from_u32(unit(code))).collect()
        };
        let text: Option<String> = match kind {
            "<U" => wide(u32::from_le_bytes),
            ">U" => wide(u32::from_be_bytes),
            "|S" => String::from_utf8(bytes.into()).ok(),
            _ => None,
        };
        Some(text?.trim_end_matches('\0').to_owned())
    };
    data.chunks(width).map(text).collect()
}
