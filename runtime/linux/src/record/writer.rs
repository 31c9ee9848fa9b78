//! The thread that writes the flight record.
//!
//! Frames reach the kernel within milliseconds, where they survive the process, and the disk within about
//! a second. A write that fails ends the record but not the run.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::file::{Lease, RECORD, folder_of};
use super::format::{Description, Encoder, FrameBytes, Geometry, MOST_SEGMENTS, PREFIX_BYTES};
use super::recorder::{Content, Entry, Page, Recorder};
use crate::engine::Engine;
use crate::run::Signals;
use crate::run::queue::{End, queue, rows_within};
use crate::store::{Cut, Regions};
use crate::sys::clock::{self, NS_PER_SECOND};
use crate::sys::memory::touched_floats;
use crate::{Bundle, Error, ErrorKind, Step};

/// The queue rides out a stall of the disk: 8 s of a small app at 1 kHz.
const QUEUE_BYTES: usize = 4 << 20;
const QUEUE_ROWS: usize = 8192;
const QUEUED_CUTS: usize = 3;
/// Changed pages of memories. While this queue is full, they wait where they are.
const QUEUED_PAGES: usize = 1024;
const BATCH_BYTES: usize = 256 << 10;
const POLL_NS: u64 = 2_000_000;
/// No limit beyond this makes a difference, and offsets stay far from overflow.
const LARGEST_FILE_BYTES: u64 = 1 << 40;

/// A record that has been checked to fit its limit and its path, and has changed no file yet.
pub(crate) struct Plan {
    path: PathBuf,
    lease: Lease,
    description: Vec<u8>,
    geometry: Geometry,
}

impl Plan {
    pub(crate) fn new(path: &Path, limit_bytes: u64, engine: &Engine) -> Result<Self, Error> {
        let failed = |error| Error::at(ErrorKind::Record, path, error);
        let description =
            serde_json::to_vec(&Description::of(&engine.bundle)).map_err(|e| failed(e.into()))?;
        let (start, frames) = (Geometry::start_after(&description), FrameBytes::of(&engine.bundle));
        let least = frames.state + frames.memories + frames.step() + PREFIX_BYTES as u64;
        let space = limit_bytes.min(LARGEST_FILE_BYTES).saturating_sub(start);
        if space < 2 * least {
            let message =
                format!("a record of this app needs {} bytes; raise --record-limit", start + 2 * least);
            return Err(failed(io::Error::other(message)));
        }
        let lease = Lease::take(path, &RECORD)?;
        // More segments lose less when the oldest goes, but spend more on states.
        let segments = (space / (4 * least)).clamp(2, MOST_SEGMENTS.into());
        let geometry = Geometry { start, segment_bytes: space / segments, segments: segments as u32 };
        Ok(Self { path: path.into(), lease, description, geometry })
    }

    /// Starts the file.
    pub(crate) fn create(self, engine: &Engine) -> Result<(Recorder, Writer), Error> {
        let Self { path, lease, description, geometry } = self;
        let file = lease.begin()?;
        let failure = file.write_all_at(&geometry.header(&description), 0).err();
        let bundle = engine.bundle.clone();
        let (inputs, outputs) = (bundle.input_len(), bundle.output_len());
        let memories = engine.memories.regions.pages().to_vec();
        let page = || Page { index: 0, bytes: vec![u8::MAX; Regions::PAGE] };
        let (sent_pages, pages) = queue(if memories.is_empty() { 0 } else { QUEUED_PAGES }, page);
        // With memories, a tick takes one more entry for their pages.
        let rows =
            rows_within(QUEUE_BYTES, inputs + outputs, QUEUE_ROWS) * if memories.is_empty() { 1 } else { 2 };
        let (sent_entries, entries) = queue(rows, || Entry {
            content: Content::Tick(Step::default()),
            input: touched_floats(inputs),
            output: touched_floats(outputs),
        });
        let (sent_cuts, cuts) = queue(QUEUED_CUTS, || engine.cut());
        let capacity = geometry.segment_bytes - PREFIX_BYTES as u64;
        let recorder = Recorder::new(sent_entries, sent_cuts, sent_pages, FrameBytes::of(&bundle), capacity);
        let file = Appender { file, geometry, segment: None, offset: 0, batch: Vec::new(), failure };
        Ok((recorder, Writer { path, bundle, entries, cuts, pages, memories, file, next_tick: engine.tick }))
    }
}

/// Batches frames into their segment. After a failure it discards them.
struct Appender {
    file: File,
    geometry: Geometry,
    segment: Option<u64>,
    offset: u64,
    batch: Vec<u8>,
    failure: Option<io::Error>,
}

impl Appender {
    fn encoder<'a>(&'a mut self, bundle: &'a Bundle) -> Encoder<'a> {
        if self.batch.len() >= BATCH_BYTES {
            self.write();
        }
        Encoder { bundle, segment: self.segment.unwrap_or(0), bytes: &mut self.batch }
    }

    fn start_segment(&mut self) {
        self.write();
        let segment = self.segment.map_or(0, |segment| segment + 1);
        (self.segment, self.offset) = (Some(segment), self.geometry.offset(segment));
    }

    fn write(&mut self) {
        self.failure = self.failure.take().or_else(|| self.file.write_all_at(&self.batch, self.offset).err());
        self.offset += self.batch.len() as u64;
        self.batch.clear();
    }

    fn sync(&mut self) {
        self.failure = self.failure.take().or_else(|| self.file.sync_data().err());
    }
}

pub(crate) struct Writer {
    path: PathBuf,
    bundle: Bundle,
    entries: End<Entry>,
    cuts: End<Cut>,
    pages: End<Page>,
    /// A copy of the app's, as of the latest entry.
    memories: Vec<u8>,
    file: Appender,
    next_tick: u64,
}

impl Writer {
    /// Writes what the recorder sends, until the ticks end.
    pub(crate) fn run(mut self, signals: &Signals) -> Result<(), Error> {
        // Best effort at making the file's name durable. Its contents are checked below.
        let _ = File::open(folder_of(&self.path)).and_then(|folder| folder.sync_all());
        let mut synced_ns = clock::now_ns();
        while !signals.ticks_done.is_raised() {
            if self.drain() == 0 {
                clock::nap(POLL_NS);
            }
            if clock::now_ns() - synced_ns >= NS_PER_SECOND {
                self.file.sync();
                synced_ns = clock::now_ns();
            }
        }
        self.drain();
        if self.file.segment.is_some() {
            self.file.encoder(&self.bundle).end(self.next_tick);
        }
        self.file.write();
        self.file.sync();
        let failed =
            |error| Error::at(ErrorKind::Record, &self.path, format!("the record ends early: {error}"));
        self.file.failure.take().map(failed).map_or(Ok(()), Err)
    }

    /// Writes the entries that wait now, and says how many there were.
    fn drain(&mut self) -> usize {
        let waiting = self.entries.waiting();
        for _ in 0..waiting {
            self.entries.pass(|entry| match entry.content {
                Content::State { cause, starts_segment, has_memories } => {
                    if starts_segment {
                        self.file.start_segment();
                    }
                    self.cuts.pass(|cut| {
                        self.file.encoder(&self.bundle).state(cause, cut);
                        self.next_tick = cut.tick;
                    });
                    if has_memories {
                        self.file.encoder(&self.bundle).memories(self.next_tick, &self.memories);
                    }
                }
                Content::Pages(count) => {
                    for _ in 0..count {
                        self.pages.pass(|Page { index, bytes }| {
                            self.memories[*index * Regions::PAGE..][..Regions::PAGE].copy_from_slice(bytes);
                        });
                    }
                }
                Content::Edit(edit) => self.file.encoder(&self.bundle).edit(self.next_tick, &edit),
                Content::Tick(step) => {
                    self.file.encoder(&self.bundle).tick(&step, &entry.input, &entry.output);
                    self.next_tick = step.tick.saturating_add(1);
                }
            });
        }
        self.file.write();
        waiting
    }
}
