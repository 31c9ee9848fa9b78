//! One of a board's areas as a string of bytes: a partition, a stretch of an image file, or a whole file.

use std::cell::{RefCell, RefMut};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tickwell_disk::{BLOCK, Blocks, Disk, DynDisk, FileDisk, OWNER_ONLY};

use crate::error::about;

const CHUNK_BYTES: usize = 64 << 10;

/// A disk that holds one string of bytes, from its start.
pub struct Area(RefCell<Box<DynDisk>>);

impl Area {
    /// On any disk.
    pub fn new(disk: impl Disk<Error = io::Error> + Send + 'static) -> Self {
        Self(RefCell::new(Box::new(disk)))
    }

    /// A whole partition or file. A file that is to be written is made if it is missing, and is made private.
    pub fn open(path: &Path, write: bool) -> io::Result<Self> {
        let file =
            File::options().read(true).write(write).create(write).truncate(false).mode(OWNER_ONLY).open(path);
        let mut disk = file.and_then(|file| FileDisk::unlocked(file, None)).map_err(about(path.display()))?;
        if write {
            disk.make_private();
        }
        Ok(Self::new(disk))
    }

    /// A stretch of a disk.
    pub fn within(disk: &File, window: Range<u64>) -> io::Result<Self> {
        FileDisk::unlocked(disk.try_clone()?, Some(window)).map(Self::new)
    }

    pub(super) fn disk(&self) -> RefMut<'_, Box<DynDisk>> {
        self.0.borrow_mut()
    }

    /// Its length, if that cannot change.
    pub fn limit(&self) -> Option<u64> {
        let disk = self.disk();
        disk.size().ok().filter(|_| disk.is_fixed()).map(|len| len - len % BLOCK as u64)
    }

    pub(super) fn size(&self) -> io::Result<u64> {
        self.limit().map_or_else(|| self.disk().size(), Ok)
    }

    /// Its first `len` bytes, or all if it has fewer.
    pub(super) fn read(&self, len: usize) -> io::Result<Vec<u8>> {
        let len = self.size()?.min(len as u64) as usize;
        let mut bytes = vec![0; len.next_multiple_of(BLOCK)];
        self.disk().read(0, &mut bytes)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    /// Durably makes it `len` bytes, which `fill` gives by their offset. Only what differs is written, to spare a card.
    fn replace(&self, len: u64, fill: impl Fn(u64, &mut [u8]) -> io::Result<()>) -> io::Result<()> {
        let (mut disk, mut wanted, mut found) =
            (self.disk(), Blocks::zeroed(CHUNK_BYTES), Blocks::zeroed(CHUNK_BYTES));
        for offset in (0..len).step_by(CHUNK_BYTES) {
            let count = ((len - offset).min(CHUNK_BYTES as u64) as usize).next_multiple_of(BLOCK);
            let (wanted, found) = (&mut wanted[..count], &mut found[..count]);
            fill(offset, wanted)?;
            if disk.read(offset, found).is_err() || found != wanted {
                disk.write(offset, wanted)?;
            }
        }
        if !disk.is_fixed() {
            disk.resize(len)?;
        }
        // What is read back, or compared next time, must come from the disk.
        let flushed = disk.flush();
        disk.forget_cache();
        flushed
    }

    /// Durably makes it `bytes`.
    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.replace(bytes.len() as u64, |offset, chunk| {
            let rest = &bytes[offset as usize..];
            let (own, padding) = chunk.split_at_mut(rest.len().min(chunk.len()));
            own.copy_from_slice(&rest[..own.len()]);
            padding.fill(0);
            Ok(())
        })
    }

    /// Durably makes it a copy of another.
    pub(super) fn copy(&self, from: &Self) -> io::Result<()> {
        self.replace(from.size()?, |offset, chunk| from.disk().read(offset, chunk))
    }
}
