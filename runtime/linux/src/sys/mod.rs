//! The system calls that the loop rests on, behind safe functions.
#![allow(unsafe_code)]

pub(crate) mod clock;
pub(crate) mod heap;
pub(crate) mod memory;
pub(crate) mod sched;
pub(crate) mod seccomp;

use std::io;
use std::time::{Duration, Instant};

/// Tries `take` until what it wants is not busy, for as long as a run that has just been stopped may need to end.
pub(crate) fn patiently<T>(mut take: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + Duration::from_secs(2);
    loop {
        match take() {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(20));
            }
            result => return result,
        }
    }
}

/// Turns the C convention of -1 and `errno` into a result.
fn checked(status: libc::c_int) -> io::Result<()> {
    if status == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
