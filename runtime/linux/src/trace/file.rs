//! The file: a header, then a ring of segments that hold numbered, checksummed frames.
//!
//! Frames are only ever appended, so a crash or a truncation costs the newest and nothing else. The last frame
//! may be a [`Trailer`](super::Trailer), which the next write replaces.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::codec::Encoder;
use super::{Event, Finding};

pub(super) const MAGIC: [u8; 8] = *b"TWTRACE\0";
const VERSION: u32 = 1;
const HEADER_PREFIX: usize = 20;
const MOST_HEADER_BYTES: usize = 16 << 20;
pub(super) const MOST_SPANS: usize = 8192;

/// The size of a segment. No frame crosses from one to the next.
pub const SEGMENT_BYTES: usize = 256 << 10;
/// The bytes before a frame's contents: its checksum, their length, and its number.
const FRAME_PREFIX: usize = 16;
/// A petabyte of them.
const MOST_FRAMES: u64 = 1 << 40;
/// A frame is closed once it is this long, so that damage costs little.
const FRAME_BYTES: usize = 1000;

/// What was known when the run began.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Header {
    /// The app's name.
    pub app: String,
    /// When, in seconds since 1970.
    pub started_at: u64,
    /// The same moment on the monotonic clock.
    pub origin_ns: u64,
    /// The timer's period, if one paced the run.
    pub period_ns: Option<u64>,
    /// Time allowed from release to commit.
    pub budget_ns: Option<u64>,
    /// Whether only the ticks around each miss are kept.
    pub misses_only: bool,
    /// How many segments the ring may have.
    pub segments: u64,
    /// The parts of a step, in their order.
    pub spans: Vec<Span>,
    /// The board's settings.
    pub board: Vec<Finding>,
    /// The run's summary, as it stood before the first tick.
    pub summary: serde_json::Map<String, serde_json::Value>,
}

/// A part of a step that is timed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The stage or model that it belongs to, `input check`, or `commit`.
    pub stage: String,
    /// The kernel, if it is a single one.
    pub kernel: Option<String>,
    /// The first few ONNX nodes whose work that kernel does.
    pub nodes: Vec<String>,
}

#[inline]
fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

impl Header {
    /// The start of a file.
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        if json.len() > MOST_HEADER_BYTES {
            return Err(io::Error::other("the names of the app's kernels take more than 16 MiB"));
        }
        let words = [VERSION, json.len() as u32, crc32fast::hash(&json)].map(u32::to_le_bytes);
        Ok([&MAGIC, words.as_flattened(), &json].concat())
    }

    /// Reads the start of a file, and says where the first segment begins.
    pub fn read(mut file: impl Read) -> io::Result<(Self, u64)> {
        let refuse = |why: &str| Err(io::Error::new(io::ErrorKind::InvalidData, why));
        let (mut prefix, mut json) = (Vec::new(), Vec::new());
        file.by_ref().take(HEADER_PREFIX as u64).read_to_end(&mut prefix)?;
        if !prefix.starts_with(&MAGIC) {
            return refuse("not a trace; `tickwell run --trace FILE` writes one");
        }
        const CUT: &str = "the trace ends inside its header, so it holds no ticks";
        if prefix.len() < HEADER_PREFIX {
            return refuse(CUT);
        }
        let [version, len, checksum] = [8, 12, 16].map(|at| word(&prefix, at));
        if version != VERSION {
            return refuse(&format!(
                "the trace is of version {version}, and this tickwell reads version {VERSION}; use a newer one"
            ));
        }
        file.take(u64::from(len).min(MOST_HEADER_BYTES as u64)).read_to_end(&mut json)?;
        if json.len() < len as usize {
            return refuse(CUT);
        }
        let header = serde_json::from_slice::<Self>(&json).ok().filter(|header| {
            crc32fast::hash(&json) == checksum
                && header.segments > 0
                && (1..=MOST_SPANS).contains(&header.spans.len())
        });
        match header {
            Some(header) => Ok((header, (HEADER_PREFIX + json.len()) as u64)),
            None => refuse("the trace's header is damaged; copy the file again, or record another"),
        }
    }
}

/// A frame whose checksum holds.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Frames are numbered from 0. A trailer has the number of the frame that will replace it.
    pub number: u64,
    /// Events, or a trailer.
    pub contents: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The length, prefix included, and the number of the frame at the start of `bytes`, if they are plausible.
    #[inline]
    pub fn claim(bytes: &[u8]) -> Option<(usize, u64)> {
        let prefix = bytes.get(..FRAME_PREFIX)?;
        let len = FRAME_PREFIX + word(prefix, 4) as usize;
        let number = u64::from(word(prefix, 8)) | u64::from(word(prefix, 12)) << 32;
        ((FRAME_PREFIX + 1..=bytes.len()).contains(&len) && number < MOST_FRAMES).then_some((len, number))
    }

    /// The frame at the start of `bytes`, if a whole one is there.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (len, number) = Self::claim(bytes)?;
        let contents = &bytes[FRAME_PREFIX..len];
        (crc32fast::hash(&bytes[4..len]) == word(bytes, 0)).then_some(Self { number, contents })
    }

    fn append_to(self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        bytes.extend([0; 4]);
        bytes.extend((self.contents.len() as u32).to_le_bytes());
        bytes.extend(self.number.to_le_bytes());
        bytes.extend_from_slice(self.contents);
        let checksum = crc32fast::hash(&bytes[start + 4..]);
        bytes[start..start + 4].copy_from_slice(&checksum.to_le_bytes());
    }
}

/// Writes a trace. After its first failure it writes nothing more, and counts what it is given.
#[derive(Debug)]
pub struct Appender {
    file: File,
    base: u64,
    segments: u64,
    /// How many segments have been filled, and how much of the present one is written.
    filled: u64,
    written: usize,
    /// Closed frames that follow that.
    closed: Vec<u8>,
    open: Encoder,
    next_frame: u64,
    /// Events in `closed`, and in `open`.
    unwritten: [u64; 2],
    pub(super) lost: u64,
    pub(super) failure: Option<io::Error>,
}

impl Appender {
    /// Writes the header to an empty file.
    pub fn new(file: File, header: &Header) -> io::Result<Self> {
        let bytes = header.encode()?;
        file.write_all_at(&bytes, 0)?;
        Ok(Self {
            file,
            base: bytes.len() as u64,
            segments: header.segments,
            filled: 0,
            written: 0,
            closed: Vec::new(),
            open: Encoder::default(),
            next_frame: 0,
            unwritten: [0; 2],
            lost: 0,
            failure: None,
        })
    }

    /// Whether events have been overwritten.
    pub(super) fn has_wrapped(&self) -> bool {
        self.filled >= self.segments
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
        let trailer = trailer.filter(|trailer| FRAME_PREFIX + trailer.len() <= SEGMENT_BYTES);
        trailer.inspect(|trailer| self.make_room(trailer.len()));
        let lasting = self.closed.len();
        trailer.inspect(|contents| Frame { number: self.next_frame, contents }.append_to(&mut self.closed));
        self.write();
        self.written += lasting;
    }

    /// Makes what was flushed outlast a power cut.
    pub(super) fn sync(&mut self) {
        self.failure = self.failure.take().or_else(|| self.file.sync_data().err());
    }

    fn close_frame(&mut self) {
        if self.open.bytes().is_empty() {
            return;
        }
        self.make_room(self.open.bytes().len());
        Frame { number: self.next_frame, contents: self.open.bytes() }.append_to(&mut self.closed);
        self.open.clear();
        self.next_frame += 1;
        self.unwritten = [self.unwritten.iter().sum(), 0];
    }

    fn make_room(&mut self, contents: usize) {
        if self.written + self.closed.len() + FRAME_PREFIX + contents > SEGMENT_BYTES {
            self.write();
            (self.filled, self.written) = (self.filled + 1, 0);
        }
    }

    fn write(&mut self) {
        let offset = self.base + self.filled % self.segments * SEGMENT_BYTES as u64 + self.written as u64;
        self.failure = self.failure.take().or_else(|| self.file.write_all_at(&self.closed, offset).err());
        self.lost += if self.failure.is_some() { self.unwritten[0] } else { 0 };
        self.unwritten[0] = 0;
        self.closed.clear();
    }
}
