//! Where a recording's bytes lie: in a file that several readers share, and perhaps in a pipe that is still open.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tickwell_board::Inlet;

pub const BUFFER_BYTES: usize = 64 << 10;
pub const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";

pub type Reader = Box<dyn Read + Send + Sync>;

/// Returns an error with this message.
macro_rules! refuse {
    ($($argument:tt)*) => { return Err(std::io::Error::other(format!($($argument)*))) };
}
pub(crate) use refuse;

/// An error about the file at `path`.
pub fn at(path: &Path, why: impl Display) -> io::Error {
    io::Error::other(format!("{}: {why}", path.display()))
}

pub fn damaged(why: impl Display) -> io::Error {
    io::Error::other(format!("it is cut short or damaged ({why}); copy or save it again"))
}

/// A stretch of an open file, with a position of its own. What is added to the file later is no part of it.
#[derive(Clone)]
pub struct Extent {
    file: Arc<File>,
    start: u64,
    len: u64,
    position: u64,
}

impl Extent {
    /// A whole file. A pipe is read to its end first.
    pub fn open(path: &Path) -> io::Result<Self> {
        match fs::metadata(path)?.file_type() {
            kind if kind.is_file() => Self::whole(File::open(path)?),
            kind if kind.is_fifo() => Self::copy_of(File::open(path)?),
            _ => refuse!("it is not a regular file; save the recording to one"),
        }
    }

    /// All that `reader` gives, in a nameless file.
    pub fn copy_of(mut reader: impl Read) -> io::Result<Self> {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut reader, &mut file)?;
        Self::whole(file)
    }

    pub fn whole(file: File) -> io::Result<Self> {
        Ok(Self { len: file.metadata()?.len(), start: 0, position: 0, file: Arc::new(file) })
    }

    /// What it unpacks to, if it is packed with gzip or zstd.
    pub fn unpacked(self) -> io::Result<Self> {
        match self.head(4)?.as_slice() {
            [0x1f, 0x8b, ..] => Self::copy_of(flate2::bufread::MultiGzDecoder::new(self.buffered())),
            ZSTD => Self::copy_of(zstd::Decoder::new(self)?),
            _ => return Ok(self),
        }
        .map_err(|error| io::Error::other(format!("it cannot be unpacked ({error}); copy it again")))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// As much as there is of the `len` bytes at `offset`.
    pub fn part(&self, offset: u64, len: u64) -> Self {
        let offset = offset.min(self.len);
        Self {
            file: self.file.clone(),
            start: self.start + offset,
            len: len.min(self.len - offset),
            position: 0,
        }
    }

    /// Its first bytes, up to `len`.
    pub fn head(&self, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.part(0, len).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn buffered(&self) -> BufReader<Self> {
        BufReader::with_capacity(BUFFER_BYTES, self.clone())
    }
}

impl Read for Extent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.len.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.start + self.position.min(self.len))?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Extent {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.len.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// A file; or the start of a pipe, which can be read many times, and the rest, which can be read once.
#[derive(Clone)]
pub struct Bytes {
    pub start: Extent,
    rest: Option<Arc<Mutex<Option<Reader>>>>,
}

impl From<Extent> for Bytes {
    fn from(start: Extent) -> Self {
        Self { start, rest: None }
    }
}

impl Bytes {
    pub fn piped(start: &[u8], rest: impl Read + Send + Sync + 'static) -> io::Result<Self> {
        Ok(Self { start: Extent::copy_of(start)?, rest: Some(Arc::new(Mutex::new(Some(Box::new(rest))))) })
    }

    pub fn is_piped(&self) -> bool {
        self.rest.is_some()
    }

    /// From the beginning. Only a reader that `follows` goes on beyond the start of a pipe.
    pub fn reader(&self, follows: bool) -> io::Result<Reader> {
        let Some(rest) = self.rest.as_ref().filter(|_| follows) else {
            return Ok(Box::new(self.start.clone()));
        };
        match rest.lock().ok().and_then(|mut rest| rest.take()) {
            Some(rest) => Ok(Box::new(self.start.clone().chain(rest))),
            None => {
                refuse!("its rows are of several sensors, which a pipe cannot give apart; save it to a file")
            }
        }
    }
}

/// Standard input. The standard library's handle has a buffer, which `poll` cannot see.
pub fn stdin() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

/// When the latest bytes of a pipe reached the machine, if it has a writer that still runs.
#[derive(Clone, Default)]
pub struct Arrival(Arc<Mutex<Option<Instant>>>);

impl Arrival {
    pub fn get(&self) -> Option<Instant> {
        *self.0.lock().ok()?
    }

    fn set(&self, inlet: &Inlet) {
        self.0.lock().into_iter().for_each(|mut arrival| *arrival = inlet.arrival());
    }

    /// The rest of standard input, whose reads keep this up to date.
    pub fn follow_stdin(&self) -> io::Result<impl Read + use<>> {
        Inlet::stdin().inspect(|inlet| self.set(inlet)).map(|inlet| Followed(inlet, self.clone()))
    }
}

struct Followed(Inlet, Arrival);

impl Read for Followed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(count) = self.0.read(buffer)? {
                self.1.set(&self.0);
                return Ok(count);
            }
        }
    }
}

/// Whether `file` is ready for this within `time`.
pub fn is_ready(file: &File, events: PollFlags, time: Duration) -> io::Result<bool> {
    let time = Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ };
    Ok(rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(file, events)], Some(&time)))? > 0)
}

/// Adds to `bytes` what a pipe gives within `time`, until they are `enough`. Says whether more may come.
pub fn gather(pipe: &mut File, bytes: &mut Vec<u8>, time: Duration, enough: usize) -> io::Result<bool> {
    let (since, mut block) = (Instant::now(), vec![0; BUFFER_BYTES]);
    while let Some(left) = time.checked_sub(since.elapsed()).filter(|_| bytes.len() < enough) {
        if is_ready(pipe, PollFlags::IN, left)? {
            match pipe.read(&mut block)? {
                0 => return Ok(false),
                count => bytes.extend_from_slice(&block[..count]),
            }
        }
    }
    Ok(true)
}

/// `first`, and then `rest`.
pub fn after(first: Vec<u8>, rest: impl Read + Send + Sync + 'static) -> Reader {
    Box::new(Cursor::new(first).chain(rest))
}
