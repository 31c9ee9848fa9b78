//! The bundle file as a checksummed list of sections, with no regard to what they mean.
//!
//! The file is held as words, so that the plan is used where it lies. A list of sections has
//! exactly one encoding, which is what makes bundles reproducible.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use crate::{Error, VERSION, limits};

/// The first bytes of every bundle.
pub const MAGIC: [u8; 8] = *b"TWBUNDLE";

const VERSION_AT: usize = 8;
const CHECKSUM_AT: usize = 12;
const LENGTH_AT: usize = 16;
const COUNT_AT: usize = 24;
const HEADER_BYTES: usize = 32;
const ENTRY_BYTES: usize = 16;
const ALIGNMENT: usize = 64;

const _: () = assert!(cfg!(target_endian = "little"), "a plan's words are used as they lie in the file");

/// The four characters that say what a section holds.
pub(crate) type Tag = [u8; 4];

/// A file whose length, checksum and section table have been checked.
#[derive(Clone)]
pub(crate) struct Container {
    words: Vec<u32>,
    sections: Vec<(Tag, Range<usize>)>,
}

impl Container {
    pub fn build(sections: &[(Tag, &[u8])]) -> Result<Self, Error> {
        let mut length = (HEADER_BYTES + sections.len() * ENTRY_BYTES).next_multiple_of(ALIGNMENT);
        let mut placed = Vec::new();
        for (tag, body) in sections {
            placed.push((*tag, length..length + body.len()));
            length += body.len().next_multiple_of(ALIGNMENT);
        }
        if length as u64 > limits::FILE_BYTES {
            let limit = limits::FILE_BYTES;
            return Err(Error::Invalid(format!(
                "its bundle would take {length} bytes, over the limit of {limit}"
            )));
        }
        let mut words = vec![0; length / 4];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        put(bytes, 0, &MAGIC);
        put(bytes, VERSION_AT, &VERSION.to_le_bytes());
        put(bytes, LENGTH_AT, &(length as u64).to_le_bytes());
        put(bytes, COUNT_AT, &(sections.len() as u64).to_le_bytes());
        for (index, ((tag, body), (_, place))) in sections.iter().zip(&placed).enumerate() {
            let entry = HEADER_BYTES + index * ENTRY_BYTES;
            put(bytes, entry, tag);
            put(bytes, entry + 8, &(body.len() as u64).to_le_bytes());
            put(bytes, place.start, body);
        }
        let checksum = checksum(bytes);
        put(bytes, CHECKSUM_AT, &checksum.to_le_bytes());
        Ok(Self { words, sections: placed })
    }

    /// The header is checked against the file's size before any memory is taken.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut file = File::open(path)?;
        let mut header = Vec::new();
        file.by_ref().take(HEADER_BYTES as u64).read_to_end(&mut header)?;
        let length = checked_length(&header, file.metadata()?.len())?;
        let mut words = vec![0; length / 4];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        put(bytes, 0, &header);
        file.read_exact(&mut bytes[HEADER_BYTES..])?;
        Self::check(words)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut words = vec![0; checked_length(bytes, bytes.len() as u64)? / 4];
        bytemuck::cast_slice_mut(&mut words).copy_from_slice(bytes);
        Self::check(words)
    }

    fn check(words: Vec<u32>) -> Result<Self, Error> {
        let bytes: &[u8] = bytemuck::cast_slice(&words);
        if checksum(bytes) != words[CHECKSUM_AT / 4] {
            return Err(Error::Damaged("its checksum does not match".into()));
        }
        // After the checksum, so that a flipped bit is not mistaken for a later release.
        if !(1..=VERSION).contains(&words[VERSION_AT / 4]) {
            return Err(Error::Version(words[VERSION_AT / 4]));
        }
        let sections =
            table(bytes).ok_or_else(|| Error::Damaged("its section table does not fit the file".into()))?;
        Ok(Self { words, sections })
    }

    pub fn version(&self) -> u32 {
        self.words[VERSION_AT / 4]
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    /// Every section in order. Each starts on a word boundary.
    pub fn sections(&self) -> impl Iterator<Item = (Tag, &[u8])> {
        self.sections.iter().map(|(tag, place)| (*tag, &self.bytes()[place.clone()]))
    }

    /// The first section with this tag.
    pub fn section(&self, tag: Tag) -> Result<&[u8], Error> {
        let found = self.sections().find(|(other, _)| *other == tag).map(|(_, body)| body);
        found.ok_or_else(|| Error::Damaged(format!("it has no {} section", tag.escape_ascii())))
    }
}

fn checked_length(header: &[u8], actual: u64) -> Result<usize, Error> {
    if !header.starts_with(&MAGIC) {
        return Err(Error::NotABundle);
    }
    let damaged = |why: String| Err(Error::Damaged(why));
    if header.len() < HEADER_BYTES {
        return damaged("it ends inside its header".into());
    }
    let stated = u64_at(header, LENGTH_AT);
    if stated != actual {
        return damaged(format!("it has {actual} bytes, and its header says {stated}"));
    }
    match usize::try_from(stated) {
        Ok(length) if stated <= limits::FILE_BYTES && length.is_multiple_of(ALIGNMENT) => Ok(length),
        _ => damaged(format!("no bundle has a length of {stated} bytes")),
    }
}

fn table(bytes: &[u8]) -> Option<Vec<(Tag, Range<usize>)>> {
    let count = usize::try_from(u64_at(bytes, COUNT_AT)).ok()?;
    let table_end = count.checked_mul(ENTRY_BYTES)?.checked_add(HEADER_BYTES)?;
    let entries = bytes.get(HEADER_BYTES..table_end)?;
    let mut start = table_end.next_multiple_of(ALIGNMENT);
    let mut sections = Vec::new();
    for entry in entries.chunks_exact(ENTRY_BYTES) {
        let length = usize::try_from(u64_at(entry, 8)).ok()?;
        let end = start.checked_add(length).filter(|&end| end <= bytes.len())?;
        sections.push((*entry.first_chunk()?, start..end));
        start = end.next_multiple_of(ALIGNMENT);
    }
    (start == bytes.len()).then_some(sections)
}

/// CRC-32 of every byte but the checksum's own.
fn checksum(bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&bytes[..CHECKSUM_AT]);
    hasher.update(&bytes[CHECKSUM_AT + 4..]);
    hasher.finalize()
}

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}

fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}
