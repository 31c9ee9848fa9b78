//! The hardware watchdog.
//!
//! It is armed at the first sign of life. So a board whose app cannot start stays up, and can be mended over
//! the link, instead of rebooting for ever.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::console::say;
use crate::process::lock;
use crate::site::Settings;

/// `_IOWR('W', 6, int)`, in linux/watchdog.h.
const WDIOC_SETTIMEOUT: u32 = 0xc004_5706;

enum State {
    Unarmed(PathBuf),
    Armed(File),
    Absent,
}

pub(super) struct Watchdog {
    state: Mutex<State>,
    seconds: u32,
}

impl Watchdog {
    pub(super) fn new(settings: &Settings) -> Self {
        let state = settings.watchdog.clone().map_or(State::Absent, State::Unarmed);
        Self { state: Mutex::new(state), seconds: settings.hang_seconds }
    }

    pub(super) fn is_armed(&self) -> bool {
        matches!(*lock(&self.state), State::Armed(_))
    }

    /// For a loop that is alive.
    pub(super) fn feed(&self) {
        let mut state = lock(&self.state);
        if let State::Unarmed(path) = &*state {
            *state = self.arm(path);
        }
        drop(state);
        self.feed_if_armed();
    }

    /// For one step that the supervisor takes with the loop stopped. It does not arm the watchdog.
    pub(super) fn feed_if_armed(&self) {
        if let State::Armed(device) = &mut *lock(&self.state) {
            let _ = device.write(b".");
        }
    }

    /// For an orderly end. Closing the device in any other way leaves it running.
    pub(super) fn disarm(&self) {
        if let State::Armed(mut device) = std::mem::replace(&mut *lock(&self.state), State::Absent) {
            let _ = device.write(b"V");
        }
    }

    fn arm(&self, path: &Path) -> State {
        let device = match OpenOptions::new().write(true).open(path) {
            Ok(device) => device,
            Err(error) => {
                say!("warning: no watchdog at {} ({error}), so a hung kernel stays hung", path.display());
                return State::Absent;
            }
        };
        let mut seconds = self.seconds as libc::c_int;
        // SAFETY: the file is open, and this request reads and writes the one `int` that it is given.
        match unsafe { libc::ioctl(device.as_raw_fd(), WDIOC_SETTIMEOUT as _, &raw mut seconds) } {
            0 => say!("the watchdog is armed, at {seconds} s"),
            _ => say!(
                "warning: the watchdog is armed, but keeps its own timeout: {}",
                io::Error::last_os_error()
            ),
        }
        State::Armed(device)
    }
}
