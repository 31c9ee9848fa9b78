//! Writing a trace.

use std::fs::File;
use std::io;

use super::codec::Encoder;
use super::event::Event;
use super::header::{Header, SEGMENT_BYTES};
use crate::ring::{PREFIX_BYTES, Writer};

/// A frame is closed once it is this long, so that damage costs little.
const FRAME_BYTES: usize = 1000;

/// Writes a trace. After its first failure it writes nothing more, and counts what it is given.
#[derive(Debug)]
pub struct Appender {
    ring: Writer,
    segments: u64,
    open: Encoder,
    next_frame: u64,
    /// Events in closed frames that are not written, and in the open one.
    unwritten: [u64; 2],
    lost: u64,
}

impl Appender {
    /// Writes the header to an empty file.
    pub fn new(file: File, header: &Header) -> io::Result<Self> {
        let bytes = header.encode()?;
        let ring = Writer::new(file, &bytes, header.ring(bytes.len()));
        if let Some(error) = ring.failure() {
            return Err(io::Error::new(error.kind(), error.to_string()));
        }
        let (segments, open) = (header.segments, Encoder::default());
        Ok(Self { ring, segments, open, next_frame: 0, unwritten: [0; 2], lost: 0 })
    }

    /// Whether events have been overwritten.
    pub fn has_wrapped(&self) -> bool {
        self.ring.segment() >= self.segments
    }

    /// Why it has stopped writing.
    pub fn failure(&self) -> Option<&io::Error> {
        self.ring.failure()
    }

    /// How many events that has cost.
    pub fn lost(&self) -> u64 {
        self.lost
    }

    /// Adds an event, which may not be written before the next [`flush`](Self::flush).
    pub fn add(&mut self, event: &Event) {
        self.open.add(event);
        self.unwritten[1] += 1;
        if self.open.bytes().len() >= FRAME_BYTES {
            self.close_frame();
        }
    }

    /// Writes all that was added and, in the same call, `trailer`.
    pub fn flush(&mut self, trailer: Option<&[u8]>) {
        self.close_frame();
        match trailer.filter(|trailer| PREFIX_BYTES + trailer.len() <= SEGMENT_BYTES) {
            Some(trailer) => {
                self.make_room(trailer.len());
                self.ring.write_provisional(trailer.len() as u32, self.next_frame, trailer);
            }
            None => self.ring.write(),
        }
        self.count_losses();
    }

    /// Makes what was flushed outlast a power cut.
    pub fn sync(&mut self) {
        self.ring.sync();
    }

    fn close_frame(&mut self) {
        let len = self.open.bytes().len();
        if len > 0 {
            self.make_room(len);
            self.ring.push(len as u32, self.next_frame, [self.open.bytes()].into_iter());
            self.open.clear();
            self.next_frame += 1;
            self.unwritten = [self.unwritten.iter().sum(), 0];
        }
    }

    fn make_room(&mut self, body_bytes: usize) {
        if !self.ring.has_room(body_bytes) {
            self.ring.start_segment();
            self.count_losses();
        }
    }

    /// Follows a write of all closed frames.
    fn count_losses(&mut self) {
        self.lost += std::mem::take(&mut self.unwritten[0]) * u64::from(self.failure().is_some());
    }
}
