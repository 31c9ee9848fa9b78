//! Bytes that may be too many to hold: a model, or a section of a bundle. Large ones stay in their file.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::time::SystemTime;

/// A file of up to this many bytes is read at once. Larger ones are copied in pieces of this size.
const PIECE: usize = 1 << 20;

/// A range of bytes in memory or in an open file. Clones and slices share them.
#[derive(Clone)]
pub struct Blob {
    home: Home,
    range: Range<usize>,
}

#[derive(Clone)]
enum Home {
    Memory(Arc<dyn AsRef<[u8]> + Send + Sync + RefUnwindSafe>),
    /// With the time of its last change, so that two versions of it are never mixed.
    File(Arc<File>, SystemTime),
}

impl Blob {
    /// Bytes in memory.
    pub fn new(bytes: impl AsRef<[u8]> + Send + Sync + RefUnwindSafe + 'static) -> Self {
        Self { range: 0..bytes.as_ref().len(), home: Home::Memory(Arc::new(bytes)) }
    }

    /// The whole of a regular file.
    pub fn from_file(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let length = usize::try_from(metadata.len()).map_err(io::Error::other)?;
        let blob = Self { range: 0..length, home: Home::File(file.into(), metadata.modified()?) };
        Ok(if length <= PIECE { Self::new(blob.to_vec()?) } else { blob })
    }

    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// `length` bytes from `start`, if it has them.
    pub fn slice(&self, start: usize, length: usize) -> Option<Self> {
        let end = start.checked_add(length).filter(|&end| end <= self.size())?;
        Some(Self { home: self.home.clone(), range: self.range.start + start..self.range.start + end })
    }

    /// Fills `buffer` with the bytes from `start` on.
    pub fn read_at(&self, start: usize, buffer: &mut [u8]) -> io::Result<()> {
        let Self { range, .. } = self.slice(start, buffer.len()).ok_or(io::ErrorKind::UnexpectedEof)?;
        match &self.home {
            Home::Memory(bytes) => buffer.copy_from_slice(&(**bytes).as_ref()[range]),
            Home::File(file, modified) => {
                let read = file.read_exact_at(buffer, range.start as u64);
                if file.metadata()?.modified()? != *modified {
                    return Err(io::Error::other("the file changed while it was in use; try again"));
                }
                read?;
            }
        }
        Ok(())
    }

    /// Its first `most` bytes, or all if it has fewer.
    pub fn head(&self, most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; most.min(self.size())];
        self.read_at(0, &mut bytes).map(|()| bytes)
    }

    /// A copy of it.
    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        self.head(usize::MAX)
    }

    /// Writes all of it, without holding all of it.
    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        let mut buffer = vec![0; PIECE.min(self.size())];
        for start in (0..self.size()).step_by(PIECE) {
            let piece = &mut buffer[..PIECE.min(self.size() - start)];
            self.read_at(start, piece)?;
            out.write_all(piece)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({} bytes)", self.size())
    }
}
