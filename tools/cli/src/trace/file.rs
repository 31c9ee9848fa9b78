//! A trace file, in whatever state a run, a crash or a copy left it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::format::{Decoder, Event, Frame, Header, SEGMENT_BYTES, Trailer};
use crate::{Failure, Result};

/// Enough for the first frame of most segments.
const PEEK_BYTES: usize = 2048;
/// How many checksums may fail in the search for one frame.
const FALSE_STARTS: usize = 64;

pub struct Trace {
    pub path: PathBuf,
    pub header: Header,
    file: File,
    base: u64,
}

/// What a pass over the file found besides events.
#[derive(Default)]
pub struct Scan {
    /// The number of the frame after the last.
    pub next_frame: u64,
    /// Whether the ring has gone round, and lost its oldest events.
    pub has_wrapped: bool,
    /// Frames that should be there and are not.
    pub missing_frames: u64,
    pub trailer: Option<Trailer>,
}

/// The first whole frame in `bytes` with a number of at least `least`, and what follows it.
fn find_frame(bytes: &[u8], least: u64) -> Option<(Frame<'_>, &[u8])> {
    let starts = (0..bytes.len()).map(|at| &bytes[at..]).filter_map(|rest| {
        let (len, number) = Frame::claim(rest)?;
        (number >= least).then_some((rest, len))
    });
    starts.take(FALSE_STARTS).find_map(|(rest, len)| Some((Frame::parse(rest)?, &rest[len..])))
}

impl Trace {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            if !fs::metadata(path)?.is_file() {
                return Err(io::Error::other("not a regular file, so not a trace"));
            }
            let file = File::open(path)?;
            let (header, base) = Header::read(&file)?;
            Ok(Self { path: path.into(), header, file, base })
        };
        open().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Failure::at(path, "no such file; `tickwell run --trace FILE` writes a trace")
            }
            _ => Failure::at(path, error),
        })
    }

    /// Whether a run is writing it.
    pub fn is_live(&self) -> bool {
        let is_locked = matches!(self.file.try_lock_shared(), Err(TryLockError::WouldBlock));
        _ = self.file.unlock();
        is_locked
    }

    /// The time since the run began.
    pub fn since_start(&self, at_ns: u64) -> u64 {
        at_ns.saturating_sub(self.header.origin_ns)
    }

    /// Visits the events in the order that they were written, from the frame numbered `from`.
    pub fn scan(&self, from: u64, mut visit: impl FnMut(Event)) -> Result<Scan> {
        let failed = |error| Failure::at(&self.path, error);
        let buffer = &mut vec![0; SEGMENT_BYTES];
        let order = self.segments(buffer).map_err(failed)?;
        // Without frame 0, a ring that has every segment, or whose first is not its oldest, has gone round.
        let has_wrapped = order.first().is_some_and(|&(first, _)| first > 0)
            && (order.len() as u64 == self.header.segments
                || order[1..].iter().any(|&(_, index)| index == 0));
        let mut scan = Scan { next_frame: from, has_wrapped, ..Scan::default() };
        if has_wrapped {
            scan.next_frame = from.max(order[0].0);
        }
        let start = order.iter().rposition(|&(first, _)| first <= from).unwrap_or(0);
        for &(first, index) in &order[start..] {
            let mut rest = self.read(index, buffer).map_err(failed)?;
            // What is left of the last time round has lower numbers.
            let mut least = first;
            while let Some((frame, after)) = find_frame(rest, least) {
                (rest, least) = (after, frame.number);
                if frame.number < scan.next_frame {
                    continue;
                }
                scan.missing_frames += frame.number - scan.next_frame;
                scan.trailer = Trailer::decode(frame.contents);
                scan.next_frame = frame.number + u64::from(scan.trailer.is_none());
                if scan.trailer.is_some() {
                    break;
                }
                Decoder::new(frame.contents, self.header.spans.len()).for_each(&mut visit);
            }
        }
        Ok(scan)
    }

    /// The number of each segment's first frame, and the segment's place in the file; oldest first.
    fn segments(&self, buffer: &mut [u8]) -> io::Result<Vec<(u64, u64)>> {
        let present = self.file.metadata()?.len().saturating_sub(self.base).div_ceil(SEGMENT_BYTES as u64);
        let mut order = Vec::new();
        for index in 0..present.min(self.header.segments) {
            let first = match Frame::parse(self.read(index, &mut buffer[..PEEK_BYTES])?) {
                Some(frame) => Some(frame.number),
                None => find_frame(self.read(index, buffer)?, 0).map(|(frame, _)| frame.number),
            };
            order.extend(first.map(|first| (first, index)));
        }
        order.sort_unstable();
        Ok(order)
    }

    /// As much of a segment as the file has and the buffer holds.
    fn read<'a>(&self, segment: u64, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let (offset, mut len) = (self.base + segment * SEGMENT_BYTES as u64, 0);
        while let more @ 1.. = self.file.read_at(&mut buffer[len..], offset + len as u64)? {
            len += more;
        }
        Ok(&buffer[..len])
    }
}
