//! A stretch of an open file, with a position of its own, so that several readers can share the file.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::Arc;

const BUFFER_BYTES: usize = 64 << 10;

/// Reading moves its start. What is added to the file later is no part of it.
#[derive(Clone)]
pub struct Span {
    file: Arc<File>,
    start: u64,
    end: u64,
}

impl Span {
    /// A whole file. A pipe is read to its end first, into a nameless file.
    pub fn open(path: &Path) -> io::Result<Self> {
        match fs::metadata(path)?.file_type() {
            kind if kind.is_file() => Self::whole(File::open(path)?),
            kind if kind.is_fifo() => Self::copy_of(File::open(path)?),
            _ => Err(io::Error::other("it is not a regular file; save the recording to one")),
        }
    }

    /// All that `reader` gives.
    pub fn copy_of(mut reader: impl Read) -> io::Result<Self> {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut reader, &mut file)?;
        Self::whole(file)
    }

    pub(super) fn whole(file: File) -> io::Result<Self> {
        Ok(Self { end: file.metadata()?.len(), start: 0, file: Arc::new(file) })
    }

    /// The whole file, for a reader that seeks.
    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn len(&self) -> u64 {
        self.end - self.start
    }

    /// As much as there is of the `len` bytes at `offset`.
    pub fn part(&self, offset: u64, len: u64) -> Self {
        let start = self.start.saturating_add(offset).min(self.end);
        Self { file: self.file.clone(), start, end: start.saturating_add(len).min(self.end) }
    }

    /// The bytes of [`Self::part`].
    pub fn bytes(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.part(offset, len).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn buffered(&self) -> BufReader<Self> {
        BufReader::with_capacity(BUFFER_BYTES, self.clone())
    }
}

impl Read for Span {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(usize::try_from(self.len()).unwrap_or(usize::MAX));
        let count = self.file.read_at(&mut buffer[..wanted], self.start)?;
        self.start += count as u64;
        Ok(count)
    }
}
