//! Making, booting, updating and flashing disk images. `docs/flash.md` is the manual.

pub mod assemble;
pub mod board;
mod debian;
pub mod device;
pub mod disk;
pub mod firmware;
mod kernel;
mod preload;
pub mod profile;
pub mod qemu;
pub mod signing;

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tickwell_models::internal::units::size_text;

use crate::{Failure, Result, note};

pub const MIB: u64 = 1 << 20;

/// For `map_err`: says which file an error is about.
pub fn at(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::at(path, error)
}

/// The user's own `tickwell` folder under `variable`, or else under `default` in their home.
fn own_folder(variable: &str, default: &str) -> Result<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = absolute(variable).or_else(|| Some(absolute("HOME")?.join(default)));
    let folder =
        base.ok_or_else(|| Failure::new(format!("HOME is not set; set it, or {variable}")))?.join("tickwell");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(at(&folder))?;
    Ok(folder)
}

/// Where a state is kept while it is nowhere else.
pub fn state_folder() -> Result<PathBuf> {
    own_folder("XDG_STATE_HOME", ".local/state")
}

/// A folder of the cache, which no other command uses for as long as this lives.
struct Cache {
    path: PathBuf,
    _lock: File,
}

impl Cache {
    fn open(name: &str) -> Result<Self> {
        let path = own_folder("XDG_CACHE_HOME", ".cache")?.join(name);
        let lock = fs::create_dir_all(&path).and_then(|()| File::open(&path)).map_err(at(&path))?;
        if lock.try_lock().is_err() {
            note!("waiting for another tickwell to finish with {}", path.display());
            lock.lock().map_err(at(&path))?;
        }
        Ok(Self { path, _lock: lock })
    }
}

/// Progress through some bytes: a bar on a terminal, and an occasional line anywhere else.
pub struct Transfer {
    bar: ProgressBar,
    said: Duration,
}

impl Transfer {
    const LINE_INTERVAL: Duration = Duration::from_secs(10);

    pub fn new(doing: &str, bytes: u64) -> Self {
        note!("{doing} {}", size_text(bytes));
        let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
        Self {
            bar: ProgressBar::new(bytes).with_style(style.expect("a valid template")),
            said: Duration::ZERO,
        }
    }

    pub fn advance(&mut self, bytes: usize) {
        self.bar.inc(bytes as u64);
        if !io::stderr().is_terminal() && self.bar.elapsed() > self.said + Self::LINE_INTERVAL {
            self.said = self.bar.elapsed();
            note!("progress: {}%", 100 * self.bar.position() / self.bar.length().unwrap_or(1).max(1));
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
