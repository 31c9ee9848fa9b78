//! Where a store's flight records are. They hold what its app learned, so forgetting has to reach them.
//!
//! The list is a superblock of its own, in the two blocks between the copies of the label.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tickwell_disk::superblock::{Error, Format, Superblock};
use tickwell_disk::{Access, BLOCK, DynDisk, put, u64_at};

use super::edit::on_disk;
use super::error::StoreError;

static INDEX: Format =
    Format { magic: *b"TWRECIDX", version: 1, offsets: [BLOCK as u64, 2 * BLOCK as u64], sequence_at: 16 };
const ID_AT: usize = 24;
/// Each folder ends with a zero byte.
const FOLDERS: std::ops::Range<usize> = 32..BLOCK - 4;

/// What a store knows of its flight records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordIndex {
    /// What they call the store. It is 0 until there has been one.
    pub id: u64,
    /// The folders that they were written to, latest first.
    pub folders: Vec<PathBuf>,
}

impl RecordIndex {
    /// That of the store at `path`. This takes no lock and writes nothing.
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        on_disk(path, Access::Read, |disk| Ok(Self::load(disk)?.1))
    }

    fn load(disk: &mut DynDisk) -> io::Result<(Superblock, Self)> {
        let copies = match Superblock::read(disk, &INDEX) {
            Err(Error::Disk(error)) => return Err(error),
            found => found.ok().flatten().unwrap_or_else(|| Superblock::absent(&INDEX)),
        };
        let names = copies.bytes()[FOLDERS].split(|&byte| byte == 0).filter(|name| !name.is_empty());
        let folders = names.map(|name| OsStr::from_bytes(name).into()).collect();
        let id = u64_at(copies.bytes(), ID_AT);
        Ok((copies, Self { id, folders }))
    }

    /// Durably notes a folder, and gives the store's id. Short of room, folders that are gone give way first,
    /// and then the oldest.
    pub(crate) fn add(disk: &mut DynDisk, folder: &Path) -> io::Result<u64> {
        let (mut copies, Self { id, mut folders }) = Self::load(disk)?;
        if folders.iter().any(|known| known == folder) {
            return Ok(id);
        }
        let id = if id == 0 { RandomState::new().hash_one(folder).max(1) } else { id };
        folders.insert(0, folder.into());
        folders.sort_by_key(|folder| !folder.is_dir());
        copies.commit(disk, |block| {
            put(block, ID_AT, id.to_le_bytes());
            let mut at = FOLDERS.start;
            for name in folders.iter().map(|folder| folder.as_os_str().as_bytes()) {
                if at + name.len() < FOLDERS.end {
                    put(block, at, name);
                    at += name.len() + 1;
                }
            }
        })?;
        copies.repair(disk).map(|()| id)
    }
}
