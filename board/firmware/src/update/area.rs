//! A place on a disk: a partition, a stretch of an image file, or a whole file.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::{about, refusal};

const CHUNK_BYTES: u64 = 64 << 10;

/// Bytes that can be read back at once, and that survive a power cut only after a flush.
#[allow(missing_docs, clippy::len_without_is_empty, reason = "they are those of a file")]
pub trait Area {
    fn len(&self) -> io::Result<u64>;
    /// The length, if it cannot change.
    fn limit(&self) -> Option<u64>;
    /// Does nothing if there is a limit.
    fn resize(&self, len: u64) -> io::Result<()>;
    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn flush(&self) -> io::Result<()>;
}

/// Makes `to` a durable copy of `from`. Only what differs is written, to spare a card.
pub(super) fn copy(from: &impl Area, to: &impl Area) -> io::Result<()> {
    let len = from.len()?;
    to.resize(len)?;
    for offset in (0..len).step_by(CHUNK_BYTES as usize) {
        let mut wanted = vec![0; CHUNK_BYTES.min(len - offset) as usize];
        let mut found = wanted.clone();
        from.read(offset, &mut wanted)?;
        if to.read(offset, &mut found).is_err() || found != wanted {
            to.write(offset, &wanted)?;
        }
    }
    to.flush()
}

/// A real [`Area`].
pub struct Span {
    file: File,
    /// `None` for the whole of a regular file.
    window: Option<Range<u64>>,
}

impl Span {
    /// A whole partition or file. A file that is to be written is made if it is missing.
    pub fn open(path: &Path, write: bool) -> io::Result<Self> {
        let open = || {
            let mut file =
                OpenOptions::new().read(true).write(write).create(write).truncate(false).open(path)?;
            let window =
                if file.metadata()?.is_file() { None } else { Some(0..file.seek(SeekFrom::End(0))?) };
            Ok(Self { file, window })
        };
        open().map_err(about(path.display()))
    }

    /// A stretch of a disk.
    pub fn within(disk: &File, window: Range<u64>) -> io::Result<Self> {
        Ok(Self { file: disk.try_clone()?, window: Some(window) })
    }

    fn place(&self, offset: u64, len: usize) -> io::Result<u64> {
        match &self.window {
            None => Ok(offset),
            Some(window) if offset + len as u64 <= window.end - window.start => Ok(window.start + offset),
            Some(_) => Err(refusal("the partition is too small")),
        }
    }
}

impl Area for Span {
    fn len(&self) -> io::Result<u64> {
        self.limit().map_or_else(|| Ok(self.file.metadata()?.len()), Ok)
    }

    fn limit(&self) -> Option<u64> {
        self.window.as_ref().map(|window| window.end - window.start)
    }

    fn resize(&self, len: u64) -> io::Result<()> {
        if self.window.is_none() { self.file.set_len(len) } else { Ok(()) }
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, self.place(offset, bytes.len())?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.place(offset, bytes.len())?)
    }

    fn flush(&self) -> io::Result<()> {
        self.file.sync_data()?;
        // So that what is read back comes from the disk.
        let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        Ok(())
    }
}
