//! A board, wherever it is: a disk or a service's folder at rest, or a running one at the end of a link.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tickwell_firmware::serial::Client;
use tickwell_firmware::update::{Area, Package, Slots, is_destroyed};
use tickwell_firmware::{PARTS, SOCKET_FILE, Settings};
use tickwell_runtime::{OnMismatch, Stepper};
use tickwell_store::offline;

use crate::disk::Disk;
use crate::error::{Error, Result, at};
use crate::folders::own_folder;
use crate::keys::link_key;

/// How to reach a running board.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct LinkOptions {
    /// The speed of the serial port
    #[arg(long, value_name = "N", default_value_t = 115_200, global = true, value_parser = clap::value_parser!(u32).range(300..))]
    baud: u32,
    /// The secret key, which whatever changes a running board needs [default: ~/.config/tickwell/update.key]
    #[arg(long, value_name = "FILE", global = true)]
    key: Option<PathBuf>,
}

impl LinkOptions {
    /// Connects to a serial port, a socket, or the service that runs in a folder.
    pub fn connect(&self, port: &Path) -> Result<Client> {
        let path = if port.is_dir() { port.join(SOCKET_FILE) } else { PathBuf::from(port) };
        Client::open(&path, self.baud, link_key(self.key.as_deref())?).map_err(at(&path))
    }
}

/// What the stored state of a board at rest amounts to.
#[derive(Serialize)]
pub struct StateSummary {
    /// The tick that the board would resume at.
    pub tick: Option<u64>,
    /// Whether it is beyond any app's use.
    pub destroyed: bool,
}

impl StateSummary {
    /// Of the bytes of a state partition.
    pub fn of(state: &[u8]) -> Result<Self> {
        let copy = StateCopy::new(state)?;
        Ok(Self { tick: copy.tick(), destroyed: copy.is_destroyed() })
    }
}

/// A board that is open.
#[allow(missing_docs, reason = "the module's own line has them")]
pub enum Board {
    Running(Box<Client>),
    AtRest { settings: Box<Settings>, slots: Box<Slots>, _lock: File },
}

impl Board {
    /// Opens whatever is at `path`. One at rest is locked for as long as this lives.
    pub fn open(path: &Path, link: &LinkOptions, write: bool) -> Result<Self> {
        let kind = fs::metadata(path).map_err(at(path))?.file_type();
        let (settings, slots, lock) = if kind.is_dir() {
            let settings = Settings::read(path)?;
            let Some(lock) = lock_at_rest(path)? else {
                return Ok(Self::Running(link.connect(path)?.into()));
            };
            let slots = folder_slots(path, &settings, write);
            (settings, slots, lock)
        } else if kind.is_file() || kind.is_block_device() {
            let disk = open_disk(path, write)?;
            let slots = disk.slots();
            (disk.settings, slots, disk.file)
        } else {
            return Ok(Self::Running(link.connect(path)?.into()));
        };
        Ok(Self::AtRest { settings: settings.into(), slots: slots.map_err(at(path))?.into(), _lock: lock })
    }
}

/// Locks a service's folder, unless the service runs and so holds it.
fn lock_at_rest(folder: &Path) -> Result<Option<File>> {
    let lock = File::open(folder).map_err(at(folder))?;
    Ok(lock.try_lock().is_ok().then_some(lock))
}

/// If `store` is the state of a service at rest, erases what it has forgotten from the service's copy of it. A service
/// that runs does that itself.
pub fn carry_erasures(store: &Path) -> Result {
    let store = store.canonicalize().map_err(at(store))?;
    let Some((folder, settings)) = store.parent().and_then(|it| Some((it, Settings::read(it).ok()?))) else {
        return Ok(());
    };
    if let Some(_lock) = lock_at_rest(folder)? {
        folder_slots(folder, &settings, true)
            .and_then(|mut slots| slots.carry_erasures())
            .map_err(at(folder))?;
    }
    Ok(())
}

/// The slots in a service's folder.
pub fn folder_slots(folder: &Path, settings: &Settings, write: bool) -> io::Result<Slots> {
    let [choice, a, b, state, undo] = PARTS.map(|part| Area::open(&folder.join(part), write));
    Slots::open([choice?, a?, b?, state?, undo?], settings.key)
}

/// Opens a file or a block device. One that is to be written is kept from other commands, and from being mounted.
pub fn open_file(path: &Path, write: bool) -> Result<File> {
    let kind = fs::metadata(path).map_err(at(path))?.file_type();
    if !kind.is_file() && !kind.is_block_device() {
        return Err(Error::at(path, "it is neither a disk nor a regular file"));
    }
    let busy = || {
        Error::at(path, "it is in use; stop the guest or the command that has it, and unmount its partitions")
    };
    let flags = if write && kind.is_block_device() { libc::O_EXCL } else { 0 };
    let file = OpenOptions::new().read(true).write(write).custom_flags(flags).open(path).map_err(
        |error| match error.raw_os_error() {
            Some(libc::EBUSY) => busy(),
            Some(libc::EACCES) if kind.is_block_device() => {
                Error::at(path, format!("{error}; run this with sudo"))
            }
            _ => Error::at(path, error),
        },
    )?;
    let locked = if write { file.try_lock() } else { file.try_lock_shared() };
    locked.map_err(|_| busy()).map(|()| file)
}

pub fn open_disk(path: &Path, write: bool) -> Result<Disk> {
    Disk::open(open_file(path, write)?).map_err(at(path))
}

/// Puts a copy of a state where it outlasts a flash that fails, and a power cut.
pub fn rescue(state: &[u8]) -> Result<PathBuf> {
    let folder = own_folder(("XDG_STATE_HOME", ".local/state"))?;
    let mut file = tempfile::Builder::new().prefix("rescued-").suffix(".store").tempfile_in(&folder)?;
    file.write_all(state).and_then(|()| file.as_file().sync_all()).map_err(at(file.path()))?;
    // Not every filesystem can flush a folder.
    _ = File::open(&folder).and_then(|folder| folder.sync_all());
    Ok(file.keep().map_err(Error::new)?.1)
}

/// Copies the state of the image at `path` to a new file, if there is an image and it has run.
pub fn rescue_from(path: &Path) -> Result<Option<PathBuf>> {
    let Ok(disk) = open_disk(path, false) else { return Ok(None) };
    let state = disk.slots().and_then(|slots| slots.state()).map_err(at(path))?;
    StateSummary::of(&state)?.tick.map(|_| rescue(&state)).transpose()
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
        on_mismatch: OnMismatch,
        limit: Option<u64>,
        remedy: &str,
    ) -> Result {
        let path = self.0.path();
        let opened = Stepper::with_store(&package.bundle()?, path, on_mismatch);
        opened.map_err(|error| {
            let text =
                error.to_string().replace(&format!("the store {}", path.display()), "the board's state");
            Error::new(format!(
                "{}\nhelp: {remedy}",
                text.split("; use another path").next().unwrap_or(&text)
            ))
        })?;
        match (fs::metadata(path)?.len(), limit) {
            (needed, Some(limit)) if needed > limit => Err(Error::new(format!(
                "the state needs {needed} bytes, and its partition has {limit}; flash an image with a larger --state-size"
            ))),
            _ => Ok(()),
        }
    }
}
