//! The flight record's file: who may write it, and what becomes of the record that was there.
//!
//! A run holds a lock on its record. An earlier record is moved aside, since a restart must not erase why it
//! happened, unless it has no tick and would only displace one that has.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::format::{MAGIC, is_tickless};
use crate::sys::patiently;
use crate::{Error, ErrorKind};

/// Where the record at `path` goes when another run records there.
pub fn previous_record(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".previous");
    name.into()
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The right to record at a path. Dropping it leaves the path as it was found.
pub(super) struct Lease {
    path: PathBuf,
    file: File,
    /// Whether the file was made only to be locked.
    made: bool,
    /// Whether it holds a record that is to be kept.
    kept: bool,
}

impl Lease {
    /// Refuses all that could stop [`Self::begin`].
    pub(super) fn take(path: &Path) -> Result<Self, Error> {
        let take = || {
            let made = path.symlink_metadata().is_err();
            let recorded = holds_record(path)?;
            let file = open_locked(path)?;
            let kept = recorded && !is_tickless(&mut BufReader::new(&file));
            if kept {
                rustix::fs::access(folder_of(path), Access::WRITE_OK)?;
            }
            Ok(Self { path: path.into(), file, made, kept })
        };
        let lease = patiently(take).map_err(|error| refusal(path, &error))?;
        lease.check_previous()?;
        Ok(lease)
    }

    fn check_previous(&self) -> Result<(), Error> {
        let previous = previous_record(&self.path);
        let check = || match self.kept && holds_record(&previous)? {
            true => lock(&File::open(&previous)?),
            false => Ok(()),
        };
        patiently(check).map_err(|error| refusal(&previous, &error))
    }

    /// Gives an empty file at the path, which is locked until it is closed.
    pub(super) fn begin(mut self) -> Result<File, Error> {
        self.check_previous()?;
        self.made = false;
        let begin = || {
            if self.kept {
                fs::rename(&self.path, previous_record(&self.path))?;
                return open_locked(&self.path);
            }
            self.file.set_len(0)?;
            self.file.try_clone()
        };
        begin().map_err(|error| refusal(&self.path, &error))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.made && self.file.metadata().is_ok_and(|file| file.len() == 0) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn refusal(path: &Path, error: &io::Error) -> Error {
    Error::at(ErrorKind::Record, path, format!("{error}; give --record another path"))
}

fn in_use() -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, "it is in use by another run")
}

fn lock(file: &File) -> io::Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(in_use()),
        // A filesystem without locks can still hold a record.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(()),
    }
}

fn open_locked(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
    lock(&file)?;
    // Whoever held the lock may have moved the file meanwhile.
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    if path.metadata().ok().map(identity) == Some(identity(file.metadata()?)) {
        Ok(file)
    } else {
        Err(in_use())
    }
}

/// Whether `path` is a flight record, as opposed to missing or empty. Anything else is an error.
fn holds_record(path: &Path) -> io::Result<bool> {
    let mut magic = Vec::new();
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Ok(found) if found.is_file() && found.len() == 0 => return Ok(false),
        Ok(found) if found.is_file() => {
            _ = File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut magic)?
        }
        other => _ = other?,
    }
    let refusal = "not a flight record, so it will not be overwritten";
    if magic == MAGIC { Ok(true) } else { Err(io::Error::other(refusal)) }
}
