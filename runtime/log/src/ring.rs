//! A log of bounded size: a header, then a ring of segments that hold numbered, checksummed frames.
//!
//! A frame starts with the CRC-32 of the rest of it, a tag from which its format tells its length, and a number.
//! Frames are only appended, and none crosses from one segment to the next, so a crash costs the newest and nothing
//! else. Numbers never fall, which tells a segment's frames from what is left of the last time round.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use tickwell_disk::{put, ram, u32_at, u64_at};

/// The bytes before a frame's body.
pub const PREFIX_BYTES: usize = 16;
/// The most that is written or read at once, unless a frame is longer.
const BATCH_BYTES: usize = 256 << 10;
/// Enough for the first frame of most segments.
const PEEK_BYTES: usize = 2048;
/// A search for one frame ends once what only looked like frames amounts to this much.
const FALSE_LEAD_BYTES: usize = 16 << 20;

/// Where the segments lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring {
    /// The length of the header.
    pub start: u64,
    /// The length of each segment.
    pub segment_bytes: u64,
    /// How many there are at most.
    pub segments: u64,
}

/// Appends frames to a ring. After its first failure it writes nothing more.
#[derive(Debug)]
pub struct Writer {
    file: File,
    ring: Ring,
    /// How many segments have been filled, and how much of the present one is written.
    filled: u64,
    written: u64,
    /// The frames that follow that.
    batch: Vec<u8>,
    failure: Option<io::Error>,
}

impl Writer {
    /// Writes the header to an empty file.
    pub fn new(file: File, header: &[u8], ring: Ring) -> Self {
        let failure = file.write_all_at(header, 0).err();
        Self { file, ring, filled: 0, written: 0, batch: Vec::new(), failure }
    }

    /// The number of the present segment, from 0.
    pub fn segment(&self) -> u64 {
        self.filled
    }

    /// Why it has stopped writing.
    pub fn failure(&self) -> Option<&io::Error> {
        self.failure.as_ref()
    }

    /// Whether a frame with so long a body fits in the present segment.
    pub fn has_room(&self, body_bytes: usize) -> bool {
        self.written + (self.batch.len() + PREFIX_BYTES + body_bytes) as u64 <= self.ring.segment_bytes
    }

    /// Goes on to the next segment, unless nothing is in this one.
    pub fn start_segment(&mut self) {
        self.write();
        self.filled += u64::from(std::mem::take(&mut self.written) > 0);
    }

    /// Adds a frame, for which there must be room. It may not reach the file before the next [`write`](Self::write).
    pub fn push<'a>(&mut self, tag: u32, number: u64, body: impl Iterator<Item = &'a [u8]> + Clone) {
        let (mut prefix, mut checksum) = ([0; PREFIX_BYTES], crc32fast::Hasher::new());
        put(&mut prefix, 4, tag.to_le_bytes());
        put(&mut prefix, 8, number.to_le_bytes());
        checksum.update(&prefix[4..]);
        body.clone().for_each(|part| checksum.update(part));
        put(&mut prefix, 0, checksum.finalize().to_le_bytes());
        self.batch.extend(prefix);
        for part in body {
            if self.batch.len() + part.len() > BATCH_BYTES {
                self.write();
                self.write_bytes(part);
            } else {
                self.batch.extend_from_slice(part);
            }
        }
    }

    /// Hands what has been added to the kernel, where it survives the process.
    pub fn write(&mut self) {
        let mut batch = std::mem::take(&mut self.batch);
        self.write_bytes(&batch);
        batch.clear();
        self.batch = batch;
    }

    /// Writes what has been added, and a last frame that the next one will overwrite.
    pub fn write_provisional(&mut self, tag: u32, number: u64, body: &[u8]) {
        self.push(tag, number, [body].into_iter());
        self.write();
        self.written -= (PREFIX_BYTES + body.len()) as u64;
    }

    /// Makes what has been written outlast a power cut.
    pub fn sync(&mut self) {
        self.failure = self.failure.take().or_else(|| self.file.sync_data().err());
    }

    /// Durably erases every frame, even after a failure, and starts again at segment 0.
    pub fn erase(&mut self) -> io::Result<()> {
        (self.filled, self.written) = (0, 0);
        self.batch.clear();
        erase_from(&self.file, self.ring.start)
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        let offset = self.ring.offset(self.filled) + self.written;
        self.failure = self.failure.take().or_else(|| self.file.write_all_at(bytes, offset).err());
        self.written += bytes.len() as u64;
    }
}

/// Durably overwrites a file with zeros from `start` on, and ends it there.
pub(crate) fn erase_from(file: &File, start: u64) -> io::Result<()> {
    let (len, zeros) = (file.metadata()?.len(), vec![0; BATCH_BYTES]);
    let zero = |at: u64| file.write_all_at(&zeros[..(len - at).min(BATCH_BYTES as u64) as usize], at);
    match (start..len).step_by(BATCH_BYTES).try_for_each(zero).and_then(|()| file.sync_data()) {
        // A filesystem that never writes in place may have no room for the zeros, and they would reach nothing.
        Err(error) if error.kind() != io::ErrorKind::StorageFull => Err(error),
        _ => file.set_len(start.min(len)).and_then(|()| file.sync_all()),
    }
}

/// A frame whose checksum holds.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Its tag.
    pub tag: u32,
    /// Its number.
    pub number: u64,
    /// All that follows those.
    pub body: &'a [u8],
    /// Whether bytes had to be passed over to reach it.
    pub follows_damage: bool,
}

/// A segment that holds a whole frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    /// The number of the first.
    pub first: u64,
    /// Its place in the file.
    pub place: u64,
    /// Whether that frame is not at its start.
    pub is_headless: bool,
}

impl Ring {
    /// Where a segment starts, by its number or its place.
    pub fn offset(&self, segment: u64) -> u64 {
        self.start + segment % self.segments * self.segment_bytes
    }

    /// The segments of `file`, oldest first. `body_len` is as for [`Frames::next`], after a segment's place.
    pub fn find_segments(
        &self,
        file: &File,
        body_len: impl Fn(u64, u32, u64) -> Option<usize>,
    ) -> io::Result<Vec<Segment>> {
        let present = file.metadata()?.len().saturating_sub(self.start).div_ceil(self.segment_bytes.max(1));
        let mut found = Vec::new();
        for place in 0..present.min(self.segments) {
            if let Some(frame) = self.frames(file, place)?.next(|tag, number| body_len(place, tag, number))? {
                found.push(Segment { first: frame.number, place, is_headless: frame.follows_damage });
            }
        }
        found.sort_unstable();
        Ok(found)
    }

    /// A reader of the segment at a place in `file`.
    pub fn frames<'f>(&self, file: &'f File, place: u64) -> io::Result<Frames<'f>> {
        let offset = self.offset(place);
        let end = file.metadata()?.len().clamp(offset, offset + self.segment_bytes);
        Ok(Frames { file, offset, end, window: Vec::new(), at: 0, read_ahead: PEEK_BYTES })
    }
}

/// Reads one segment, in whatever state a run, a crash or a copy left it.
#[derive(Debug)]
pub struct Frames<'f> {
    file: &'f File,
    /// The part of the segment that is not yet in the window.
    offset: u64,
    end: u64,
    window: Vec<u8>,
    /// Where the next frame should start in that.
    at: usize,
    read_ahead: usize,
}

impl Frames<'_> {
    /// The next whole frame. `body_len` takes a tag and a number, and refuses those that cannot come next.
    pub fn next(&mut self, body_len: impl Fn(u32, u64) -> Option<usize>) -> io::Result<Option<Frame<'_>>> {
        let (mut follows_damage, mut wasted) = (false, 0);
        while wasted < FALSE_LEAD_BYTES && self.reach(PREFIX_BYTES)? {
            let (tag, number) = (u32_at(&self.window, self.at + 4), u64_at(&self.window, self.at + 8));
            if let Some(len) = body_len(tag, number).and_then(|len| len.checked_add(PREFIX_BYTES))
                && self.reach(len)?
            {
                let (start, end) = (self.at, self.at + len);
                if crc32fast::hash(&self.window[start + 4..end]) == u32_at(&self.window, start) {
                    self.at = end;
                    let body = &self.window[start + PREFIX_BYTES..end];
                    return Ok(Some(Frame { tag, number, body, follows_damage }));
                }
                // One damaged frame, however long, must not end the search.
                wasted += len.min(BATCH_BYTES);
            }
            (self.at, follows_damage) = (self.at + 1, true);
        }
        Ok(None)
    }

    /// Whether the segment has `len` more bytes. If so, they are now in the window.
    #[inline]
    fn reach(&mut self, len: usize) -> io::Result<bool> {
        match len.saturating_sub(self.window.len() - self.at) {
            0 => Ok(true),
            missing if missing as u64 > self.end - self.offset => Ok(false),
            missing => self.read_more(missing),
        }
    }

    fn read_more(&mut self, missing: usize) -> io::Result<bool> {
        self.window.drain(..std::mem::take(&mut self.at));
        let (held, more) =
            (self.window.len(), (self.end - self.offset).min(missing.max(self.read_ahead) as u64));
        ram::check(more)?;
        self.window.reserve_exact(more as usize);
        self.window.resize(held + more as usize, 0);
        match self.file.read_exact_at(&mut self.window[held..], self.offset) {
            // The file has been erased meanwhile.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                (self.end, self.window) = (self.offset, Vec::new());
                return Ok(false);
            }
            result => result?,
        }
        (self.offset, self.read_ahead) = (self.offset + more, BATCH_BYTES);
        Ok(true)
    }
}
