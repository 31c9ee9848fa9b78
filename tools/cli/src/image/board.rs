//! A board, wherever it is: a disk or a service's folder at rest, or a running one at the end of a link.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tickwell_firmware::serial::Client;
use tickwell_firmware::update::{Mismatch, Package, Slots, Span, is_destroyed};
use tickwell_firmware::{SOCKET_FILE, Settings};
use tickwell_runtime::Stepper;
use tickwell_runtime::internal::store::offline;

use super::assemble::folder_slots;
use super::at;
use super::disk::Disk;
use crate::{Failure, Result};

#[derive(Clone, Copy, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Baud {
    /// The speed of the serial port
    #[arg(long, value_name = "N", default_value_t = 115_200, global = true, value_parser = clap::value_parser!(u32).range(300..))]
    baud: u32,
}

impl Baud {
    /// Connects to a serial port, a socket, or the service that runs in a folder.
    pub fn connect(self, port: &Path) -> Result<Client> {
        let path = if port.is_dir() { port.join(SOCKET_FILE) } else { PathBuf::from(port) };
        Client::open(&path, self.baud).map_err(at(&path))
    }
}

pub enum Board {
    Running(Client),
    AtRest { settings: Box<Settings>, slots: Box<Slots<Span>>, _lock: File },
}

impl Board {
    pub fn open(path: &Path, baud: Baud, write: bool) -> Result<Self> {
        let kind = fs::metadata(path).map_err(at(path))?.file_type();
        let (settings, slots, lock) = if kind.is_dir() {
            let (settings, lock) = (Settings::read(path)?, File::open(path).map_err(at(path))?);
            if lock.try_lock().is_err() {
                return Ok(Self::Running(baud.connect(path)?));
            }
            let slots = folder_slots(path, &settings, write);
            (settings, slots, lock)
        } else if kind.is_file() || kind.is_block_device() {
            let disk = open_disk(path, write)?;
            let slots = disk.slots();
            (disk.settings, slots, disk.file)
        } else {
            return Ok(Self::Running(baud.connect(path)?));
        };
        Ok(Self::AtRest { settings: settings.into(), slots: slots.map_err(at(path))?.into(), _lock: lock })
    }
}

/// Opens a file or a block device. One that is to be written is kept from other commands, and from being mounted.
pub fn open_file(path: &Path, write: bool) -> Result<File> {
    let kind = fs::metadata(path).map_err(at(path))?.file_type();
    if !kind.is_file() && !kind.is_block_device() {
        return Err(Failure::at(path, "it is neither a disk nor a regular file"));
    }
    let busy = || {
        Failure::at(
            path,
            "it is in use; stop the guest or the command that has it, and unmount its partitions",
        )
    };
    let flags = if write && kind.is_block_device() { libc::O_EXCL } else { 0 };
    let file = OpenOptions::new().read(true).write(write).custom_flags(flags).open(path).map_err(
        |error| match error.raw_os_error() {
            Some(libc::EBUSY) => busy(),
            Some(libc::EACCES) if kind.is_block_device() => {
                Failure::at(path, format!("{error}; run this with sudo"))
            }
            _ => Failure::at(path, error),
        },
    )?;
    let locked = if write { file.try_lock() } else { file.try_lock_shared() };
    locked.map_err(|_| busy()).map(|()| file)
}

pub fn open_disk(path: &Path, write: bool) -> Result<Disk> {
    Disk::open(open_file(path, write)?).map_err(at(path))
}

/// A copy of a board's state, where the store's own code can open it.
pub struct StateCopy(tempfile::NamedTempFile);

impl StateCopy {
    pub fn new(state: &[u8]) -> Result<Self> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, state)?;
        Ok(Self(file))
    }

    pub fn is_destroyed(&self) -> bool {
        is_destroyed(self.0.path())
    }

    /// The tick that it would resume at, if it holds a state.
    pub fn tick(&self) -> Option<u64> {
        Some(offline::survey(self.0.path()).ok()?.generations.first()?.tick)
    }

    /// Refuses an app that could not start from this state in a partition of `limit` bytes.
    pub fn check_suits(
        self,
        package: &Package,
        on_mismatch: Mismatch,
        limit: Option<u64>,
        remedy: &str,
    ) -> Result {
        let path = self.0.path();
        let opened = Stepper::with_store(&package.bundle()?, path, on_mismatch.into());
        opened.map_err(|error| {
            let text =
                error.to_string().replace(&format!("the store {}", path.display()), "the board's state");
            Failure::new(format!(
                "{}\nhelp: {remedy}",
                text.split("; use another path").next().unwrap_or(&text)
            ))
        })?;
        match (fs::metadata(path)?.len(), limit) {
            (needed, Some(limit)) if needed > limit => Err(Failure::new(format!(
                "the state needs {needed} bytes, and its partition has {limit}; flash an image with a larger --state-size"
            ))),
            _ => Ok(()),
        }
    }
}
