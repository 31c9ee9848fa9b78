//! How forgetting reaches what lies outside a store: where its flight records are, and what its copies have to erase.
//!
//! The index is a superblock of its own, in the two blocks between the copies of the label.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tickwell_disk::superblock::{Error, Format, Superblock};
use tickwell_disk::{Access, BLOCK, DynDisk, put, u32_at, u64_at};

use super::edit::on_disk;
use super::error::StoreError;

static INDEX: Format =
    Format { magic: *b"TWRECIDX", version: 1, offsets: [BLOCK as u64, 2 * BLOCK as u64], sequence_at: 16 };
const ID_AT: usize = 24;
/// Each folder ends with a zero byte.
const FOLDERS: Range<usize> = 32..ERASURES.start;
const ERASURES: Range<usize> = BLOCK - 4 - 64 * 8..BLOCK - 4;

/// The last time that anything was erased from a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// The checksum of its name.
    stage: u32,
    /// Random, and not 0.
    nonce: u32,
}

/// Another number in every call, and in every process.
pub(crate) fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}

impl Stamp {
    pub(crate) fn new(stage: &str) -> Self {
        let nonce = (random_seed() as u32).max(1);
        Self { stage: crc32fast::hash(stage.as_bytes()), nonce }
    }

    pub(crate) fn is_of(self, stage: &str) -> bool {
        self.stage == crc32fast::hash(stage.as_bytes())
    }
}

/// What a store knows of its flight records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordIndex {
    /// What they call the store. It is 0 until there has been one.
    pub id: u64,
    /// The folders that they were written to, latest first.
    pub folders: Vec<PathBuf>,
    /// Latest first.
    pub(crate) stamps: Vec<Stamp>,
}

impl RecordIndex {
    /// That of the store at `path`. This takes no lock and writes nothing.
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        on_disk(path, Access::Read, |disk| Ok(Self::load(disk)?.1))
    }

    pub(crate) fn load(disk: &mut DynDisk) -> io::Result<(Superblock, Self)> {
        let copies = match Superblock::read(disk, &INDEX) {
            Err(Error::Disk(error)) => return Err(error),
            found => found.ok().flatten().unwrap_or_else(|| Superblock::absent(&INDEX)),
        };
        let names = copies.bytes()[FOLDERS].split(|&byte| byte == 0).filter(|name| !name.is_empty());
        let folders = names.map(|name| OsStr::from_bytes(name).into()).collect();
        let id = u64_at(copies.bytes(), ID_AT);
        let stamp = |bytes| Stamp { stage: u32_at(bytes, 0), nonce: u32_at(bytes, 4) };
        let stamps = copies.bytes()[ERASURES].chunks(8).map(stamp).filter(|it| it.nonce != 0).collect();
        Ok((copies, Self { id, folders, stamps }))
    }

    /// Durably notes a folder, and gives the store's id. Short of room, folders that are gone give way first,
    /// and then the oldest.
    pub(crate) fn add(disk: &mut DynDisk, folder: &Path) -> io::Result<u64> {
        let (copies, mut index) = Self::load(disk)?;
        if index.folders.iter().any(|known| known == folder) {
            return Ok(index.id);
        }
        if index.id == 0 {
            index.id = random_seed().max(1);
        }
        index.folders.insert(0, folder.into());
        index.folders.sort_by_key(|folder| !folder.is_dir());
        index.save(disk, copies).map(|()| index.id)
    }

    /// Durably puts these in place of their stages' earlier stamps.
    pub(crate) fn stamp(disk: &mut DynDisk, stamps: &[Stamp]) -> io::Result<()> {
        let (copies, mut index) = Self::load(disk)?;
        index.stamps.retain(|old| stamps.iter().all(|new| new.stage != old.stage));
        index.stamps.splice(..0, stamps.iter().copied());
        index.save(disk, copies)
    }

    fn save(&self, disk: &mut DynDisk, mut copies: Superblock) -> io::Result<()> {
        copies.commit(disk, |block| {
            put(block, ID_AT, self.id.to_le_bytes());
            let mut at = FOLDERS.start;
            for name in self.folders.iter().map(|folder| folder.as_os_str().as_bytes()) {
                if at + name.len() < FOLDERS.end {
                    put(block, at, name);
                    at += name.len() + 1;
                }
            }
            for (place, Stamp { stage, nonce }) in block[ERASURES].chunks_mut(8).zip(&self.stamps) {
                put(place, 0, stage.to_le_bytes());
                put(place, 4, nonce.to_le_bytes());
            }
        })?;
        copies.repair(disk)
    }
}
