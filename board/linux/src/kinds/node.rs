//! Device nodes and pipes, opened so that nothing waits for long.

use std::fs::{File, OpenOptions};
use std::io::{self};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub(super) fn open(path: impl AsRef<Path>, write: bool) -> io::Result<File> {
    OpenOptions::new().read(!write).write(write).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK).open(path)
}

/// Whether a read of `source` would return at once, after waiting for up to `most`.
pub(super) fn is_readable(source: &impl AsFd, most: Duration) -> io::Result<bool> {
    match poll(&mut [PollFd::new(source, PollFlags::IN)], Timespec::try_from(most).ok().as_ref()) {
        Err(rustix::io::Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}
