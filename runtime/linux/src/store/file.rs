//! A real file or partition: opening, locking, and the fallbacks from `O_DIRECT` and io_uring.

use std::fs::{File, OpenOptions};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::fs::{Advice, FallocateFlags, FlockOperation, OFlags};
use rustix::io::Errno;

use super::disk::{BLOCK, Backend, Disk, Extent};
use super::error::Cause;
use super::uring::Ring;

/// io_uring can keep a dead process's file open, and so locked, for a moment.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// What a disk is opened for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Takes no lock, so that it works beside a running app.
    Read,
    /// Takes the lock.
    Write,
    /// Takes the lock, and makes the file if there is none.
    Create,
}

/// What the environment asks for.
#[derive(Clone, Copy)]
pub(super) struct Tuning {
    pub uring: bool,
    pub direct: bool,
    /// Added to every flush of the store thread, to rehearse a slow or dead card.
    pub stall: Duration,
}

impl Tuning {
    pub fn from_environment() -> Result<Self, Cause> {
        fn read<T>(name: &str, allowed: &str, default: T, parse: fn(&str) -> Option<T>) -> Result<T, Cause> {
            let Some(text) = env::var_os(name).filter(|text| !text.is_empty()) else { return Ok(default) };
            let wrong = || Cause::Request(format!("{name} is {text:?}; set it to {allowed}, or unset it"));
            text.to_str().and_then(parse).ok_or_else(wrong)
        }
        Ok(Self {
            uring: read("TICKWELL_STORE_BACKEND", "io_uring or pwrite", true, |text| {
                matches!(text, "io_uring" | "pwrite").then(|| text == "io_uring")
            })?,
            direct: read("TICKWELL_STORE_DIRECT", "0 or 1", true, |text| {
                matches!(text, "0" | "1").then(|| text == "1")
            })?,
            stall: read("TICKWELL_STORE_STALL_MS", "a whole number", Duration::ZERO, |text| {
                text.parse().ok().map(Duration::from_millis)
            })?,
        })
    }
}

pub(super) struct FileDisk {
    file: File,
    partition: bool,
    /// Whether it had a name when it was opened. Without that, no restart can find what is flushed.
    named: bool,
    tuning: Tuning,
    direct: bool,
    attached: bool,
    ring: Option<Ring>,
    fallback: Option<String>,
    bytes_written: u64,
}

impl FileDisk {
    pub fn open(path: &Path, access: Access, tuning: Tuning) -> Result<Self, Cause> {
        // Looked at first, because opening a FIFO waits and opening a character device may act.
        let kind = path.metadata().map(|metadata| metadata.file_type()).ok();
        let partition = kind.is_some_and(|kind| kind.is_block_device());
        if kind.is_some_and(|kind| !kind.is_file() && !partition) {
            return Err(Cause::NotAFile);
        }
        let writes = access != Access::Read;
        let mut options = OpenOptions::new();
        options.read(true).write(writes).create(access == Access::Create && !partition);
        if partition && writes {
            // The kernel then refuses a partition that is mounted or otherwise claimed.
            options.custom_flags(libc::O_EXCL);
        }
        let file = patiently(|| {
            let file = options.open(path)?;
            if writes {
                rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive)?;
            }
            Ok(file)
        })?;
        let disk = Self::new(file, partition, tuning);
        // Not only when this call made the file: whoever did may have died before this step.
        if writes && !partition && disk.len()? == 0 {
            flush_folder_of(path)?;
        }
        Ok(disk)
    }

    pub fn new(file: File, partition: bool, tuning: Tuning) -> Self {
        let direct = tuning.direct && rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_ok();
        let named = !partition && file.metadata().is_ok_and(|metadata| metadata.nlink() > 0);
        Self {
            file,
            partition,
            named,
            tuning,
            direct,
            attached: false,
            ring: None,
            fallback: None,
            bytes_written: 0,
        }
    }

    /// Some filesystems accept `O_DIRECT` and then refuse the I/O. Says whether to try again.
    fn leave_direct(&mut self, error: &io::Error) -> bool {
        let refused = self.direct && error.raw_os_error() == Some(libc::EINVAL);
        let left = refused && rustix::fs::fcntl_setfl(&self.file, OFlags::empty()).is_ok();
        self.direct &= !left;
        left
    }

    /// Runs `work` on the ring, if there is one. A ring that cannot be entered is given up.
    fn on_ring<T>(
        &mut self,
        work: impl FnOnce(Ring, &File) -> io::Result<(Ring, T)>,
    ) -> Option<io::Result<T>> {
        let result = work(self.ring.take()?, &self.file).map(|(ring, value)| {
            self.ring = Some(ring);
            value
        });
        Some(result.inspect_err(|error| self.fallback = Some(error.to_string())))
    }
}

/// Tries `open` until it is not refused as busy.
fn patiently(open: impl Fn() -> io::Result<File>) -> Result<File, Cause> {
    let start = Instant::now();
    loop {
        match open() {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EWOULDBLOCK | libc::EBUSY)) => {
                if start.elapsed() > LOCK_PATIENCE {
                    return Err(Cause::Locked);
                }
                thread::sleep(Duration::from_millis(5));
            }
            result => return result.map_err(Cause::Open),
        }
    }
}

/// Makes a new file's name durable.
fn flush_folder_of(path: &Path) -> io::Result<()> {
    let path = path.canonicalize()?;
    match File::open(path.parent().unwrap_or(&path)).and_then(|folder| folder.sync_all()) {
        // Some filesystems have no such step, and a folder may be writable but not readable.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EACCES)) => Ok(()),
        result => result,
    }
}

impl Disk for FileDisk {
    fn len(&self) -> io::Result<u64> {
        // A partition's metadata gives no length.
        (&self.file).seek(SeekFrom::End(0))
    }

    fn is_fixed(&self) -> bool {
        self.partition
    }

    fn resize(&mut self, len: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), 0, len) {
            Ok(()) | Err(Errno::OPNOTSUPP | Errno::NOSYS) => self.file.set_len(len),
            Err(errno) => Err(errno.into()),
        }
    }

    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.file.read_at(&mut bytes[done..], offset + done as u64) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted || self.leave_direct(&error) => {}
                Err(error) => return Err(error),
            }
            if done % BLOCK != 0 && offset + done as u64 >= self.len()? {
                break;
            }
        }
        bytes[done..].fill(0);
        Ok(())
    }

    fn read_many(&mut self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        let results = self.on_ring(|ring, file| ring.read(file, reads)).and_then(Result::ok);
        let mut counts = results.into_iter().flatten();
        for (offset, bytes) in reads {
            // A plain read knows what to do about anything but a whole one.
            if counts.next().and_then(Result::ok) != Some(bytes.len()) {
                self.read(*offset, bytes)?;
            }
        }
        Ok(())
    }

    fn write(&mut self, extents: &[Extent<'_>]) -> Vec<io::Result<usize>> {
        let results = match self.on_ring(|ring, file| ring.write(file, extents)) {
            Some(Ok(results)) => results,
            _ => extents.iter().map(|extent| self.file.write_at(extent.bytes, extent.offset)).collect(),
        };
        self.bytes_written += results.iter().flatten().sum::<usize>() as u64;
        let again = results.iter().any(|result| result.as_ref().is_err_and(|error| self.leave_direct(error)));
        if again { self.write(extents) } else { results }
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.attached && !self.tuning.stall.is_zero() {
            thread::sleep(self.tuning.stall);
        }
        // If the ring broke, its flush may have failed unseen, and a second one would hide that.
        self.on_ring(Ring::flush).map_or_else(|| self.file.sync_data(), |result| result?)?;
        if self.named && self.file.metadata()?.nlink() == 0 {
            return Err(io::Error::new(io::ErrorKind::NotFound, "the file has been deleted or replaced"));
        }
        Ok(())
    }

    fn forget_cache(&mut self) {
        if !self.direct {
            // After a failed flush the page cache keeps, as clean, what the disk never got.
            let _ = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
        }
    }

    fn attach(&mut self, cpus: &[usize]) {
        self.attached = true;
        if self.tuning.uring {
            self.ring = Ring::new(cpus).inspect_err(|error| self.fallback = Some(error.to_string())).ok();
        }
    }

    fn backend(&self) -> Backend {
        let name = if self.ring.is_some() { "io_uring" } else { "pwrite" };
        Backend { name, direct: self.direct, fallback: self.fallback.clone() }
    }

    fn bytes_written(&self) -> u64 {
        self.bytes_written
    }
}
