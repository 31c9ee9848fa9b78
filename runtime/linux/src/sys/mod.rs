//! The system calls that the loop rests on, behind safe functions.
#![allow(unsafe_code)]

pub(crate) mod bell;
pub(crate) mod clock;
pub(crate) mod cores;
pub(crate) mod faults;
pub(crate) mod heap;
pub(crate) mod memory;
pub(crate) mod sched;
pub(crate) mod seccomp;
pub(crate) mod team;

use std::io;

/// Turns the C convention of -1 and `errno` into a result.
fn checked(status: libc::c_int) -> io::Result<()> {
    if status == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
