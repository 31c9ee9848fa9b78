//! Bytes that wait for the end of a run, in a nameless file beside their destination.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// How much waits in memory.
const PENDING_BYTES: usize = 256 << 10;

pub struct Spool {
    folder: PathBuf,
    file: Option<File>,
    spilled: u64,
    /// What is added goes here.
    pub pending: Vec<u8>,
}

impl Spool {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), file: None, spilled: 0, pending: Vec::new() }
    }

    pub fn len(&self) -> u64 {
        self.spilled + self.pending.len() as u64
    }

    /// Comes before each row is added, so that a failure leaves whole rows.
    pub fn make_room(&mut self) -> io::Result<()> {
        if self.pending.len() < PENDING_BYTES {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            empty => empty.insert(tempfile::tempfile_in(&self.folder)?),
        };
        file.write_all_at(&self.pending, self.spilled)
            .or_else(|error| file.set_len(self.spilled).and(Err(error)))?;
        self.spilled = self.len();
        self.pending.clear();
        Ok(())
    }

    pub fn copy_to(&mut self, writer: &mut (impl Write + ?Sized)) -> io::Result<()> {
        if let Some(mut file) = self.file.take() {
            file.rewind()?;
            io::copy(&mut io::BufReader::with_capacity(PENDING_BYTES, file.take(self.spilled)), writer)?;
        }
        writer.write_all(&self.pending)
    }
}
