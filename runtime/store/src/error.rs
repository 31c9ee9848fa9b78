//! Why a store was refused, or a request to it failed. Every message ends with what to do.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use tickwell_disk::superblock;

/// A store could not be opened, or could not do what was asked.
#[derive(Debug)]
pub struct StoreError {
    path: PathBuf,
    pub(crate) cause: Cause,
}

#[derive(Debug)]
pub(crate) enum Cause {
    Open(io::Error),
    Io(io::Error),
    Foreign,
    Empty,
    Newer(String),
    Damaged(String),
    /// The stored state is another model's. `carriable` if all of it has a place in the new one.
    Mismatch {
        difference: String,
        carriable: bool,
    },
    TooSmall {
        needs: u64,
        has: u64,
    },
    /// The request is wrong in itself. The text includes the remedy.
    Request(String),
    /// The request was withdrawn before the store thread began it.
    Unanswered,
    /// The store thread began the request, and has not finished it.
    Unfinished,
}

impl StoreError {
    /// Whether the bytes are no store, or one that is damaged beyond repair.
    pub fn is_destroyed(&self) -> bool {
        matches!(self.cause, Cause::Foreign | Cause::Damaged(_))
    }
}

impl Cause {
    pub fn at(self, path: &Path) -> StoreError {
        StoreError { path: path.into(), cause: self }
    }
}

impl From<superblock::Error<io::Error>> for Cause {
    fn from(error: superblock::Error<io::Error>) -> Self {
        match error {
            superblock::Error::Disk(error) => Self::Io(error),
            superblock::Error::Damaged => Self::Damaged("neither copy of its label is whole".into()),
            superblock::Error::Version(version) => Self::Newer(format!("format version {version}")),
        }
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.display();
        let erase = format!("erase it with `tickwell state reset --force {path}`");
        match &self.cause {
            Cause::Open(error) if error.kind() == io::ErrorKind::ResourceBusy => write!(
                f,
                "the store {path} is in use by another process, or mounted; stop that, or use another path"
            ),
            Cause::Open(error) if error.kind() == io::ErrorKind::InvalidInput => write!(f, "{path}: {error}"),
            Cause::Io(error) if error.kind() == io::ErrorKind::OutOfMemory => write!(
                f,
                "cannot open the store {path}: {error}; free some, or lower the `capacity` of its memories"
            ),
            Cause::Open(error) => {
                write!(f, "cannot open the store {path}: {error}; check the path and its permissions")
            }
            Cause::Io(error) => {
                write!(f, "cannot use the store {path}: {error}; check the disk and its free space")
            }
            Cause::Foreign => write!(
                f,
                "{path} is not a tickwell store, and was left as it is; use another path, or {erase}"
            ),
            Cause::Empty => {
                write!(f, "the store {path} holds no state; run an app with `--store {path}` first")
            }
            Cause::Newer(what) => {
                write!(f, "the store {path} uses {what}, which this tickwell does not know; upgrade tickwell")
            }
            Cause::Damaged(what) => {
                write!(f, "the store {path} is damaged: {what}; put back a copy of it, or {erase}")
            }
            Cause::Mismatch { difference, carriable } => {
                write!(
                    f,
                    "the store {path} belongs to another model: {difference}; use another path, or pass "
                )?;
                if *carriable {
                    f.write_str("`--on-mismatch carry` to keep the state, or ")?;
                }
                f.write_str("`--on-mismatch reset` to discard the state and all that was learned")
            }
            Cause::TooSmall { needs, has } => write!(
                f,
                "the store {path} needs {needs} bytes but the partition has {has}; \
                 enlarge it, or lower `generations` or `snapshots` in [store]"
            ),
            Cause::Request(what) => write!(f, "store {path}: {what}"),
            Cause::Unanswered => write!(
                f,
                "the store {path} did not answer in time, and the request was dropped; \
                 check that the app is ticking and the disk works"
            ),
            Cause::Unfinished => write!(
                f,
                "the store {path} did not answer in time, and the request may still take effect; \
                 check the disk, and look again once it answers"
            ),
        }
    }
}

impl std::error::Error for StoreError {}
