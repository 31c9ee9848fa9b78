//! The file of a flight record or a trace: who may write it, and what becomes of the record that was there.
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

/// A kind of file that a run writes as it goes.
pub(crate) struct Format {
    pub(crate) magic: &'static [u8],
    pub(crate) noun: &'static str,
    /// The flag that names its path.
    pub(crate) flag: &'static str,
    pub(crate) kind: ErrorKind,
    pub(crate) is_tickless: fn(&File) -> bool,
}

pub(super) const RECORD: Format = Format {
    magic: MAGIC.as_slice(),
    noun: "a flight record",
    flag: "--record",
    kind: ErrorKind::Record,
    is_tickless: |file| is_tickless(&mut BufReader::new(file)),
};

impl Format {
    fn refusal(&self, path: &Path, error: &io::Error) -> Error {
        Error::at(self.kind, path, format!("{error}; give {} another path", self.flag))
    }
}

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
pub(crate) struct Lease {
    format: &'static Format,
    path: PathBuf,
    file: File,
    /// Whether the file was made only to be locked.
    made: bool,
    /// Whether it holds a record that is to be kept.
    kept: bool,
}

impl Lease {
    /// Refuses all that could stop [`Self::begin`].
    pub(crate) fn take(path: &Path, format: &'static Format) -> Result<Self, Error> {
        let take = || {
            let made = path.symlink_metadata().is_err();
            let recorded = holds_record(path, format)?;
            let file = open_locked(path)?;
            let kept = recorded && !(format.is_tickless)(&file);
            if kept {
                rustix::fs::access(folder_of(path), Access::WRITE_OK)?;
            }
            Ok(Self { format, path: path.into(), file, made, kept })
        };
        let lease = patiently(take).map_err(|error| format.refusal(path, &error))?;
        lease.check_previous()?;
        Ok(lease)
    }

    fn check_previous(&self) -> Result<(), Error> {
        let previous = previous_record(&self.path);
        let check = || match self.kept && holds_record(&previous, self.format)? {
            true => lock(&File::open(&previous)?),
            false => Ok(()),
        };
        patiently(check).map_err(|error| self.format.refusal(&previous, &error))
    }

    /// Gives an empty file at the path, which is locked until it is closed.
    pub(crate) fn begin(mut self) -> Result<File, Error> {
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
        begin().map_err(|error| self.format.refusal(&self.path, &error))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.made && self.file.metadata().is_ok_and(|file| file.len() == 0) {
            let _ = fs::remove_file(&self.path);
        }
    }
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

/// Whether `path` is of that format, as opposed to missing or empty. Anything else is an error.
fn holds_record(path: &Path, format: &Format) -> io::Result<bool> {
    let mut magic = Vec::new();
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        Ok(found) if found.is_file() && found.len() == 0 => return Ok(false),
        Ok(found) if found.is_file() => {
            _ = File::open(path)?.take(format.magic.len() as u64).read_to_end(&mut magic)?
        }
        other => _ = other?,
    }
    let refusal = format!("not {}, so it will not be overwritten", format.noun);
    if magic == format.magic { Ok(true) } else { Err(io::Error::other(refusal)) }
}
