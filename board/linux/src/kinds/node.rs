//! Device nodes and pipes, opened and read so that nothing waits for long.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The longest that a read waits, so that its thread sees the end of a run.
const READ_TIMEOUT: Duration = Duration::from_millis(20);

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

/// How many bytes came within [`READ_TIMEOUT`], if any did. 0 is the end of a file, or an empty datagram.
pub(super) fn read(source: &impl AsFd, buffer: &mut [u8]) -> io::Result<Option<usize>> {
    if !is_readable(source, READ_TIMEOUT)? {
        return Ok(None);
    }
    match rustix::io::read(source, buffer).map_err(io::Error::from) {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        read => read.map(Some),
    }
}
