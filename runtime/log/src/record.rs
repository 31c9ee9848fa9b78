//! The bytes of a flight record, as docs/formats/flight-record.md gives them.
//!
//! A frame's tag is its [`Kind`], and its number is that of its segment. Each segment opens with the whole state,
//! and so replays without the others. Tensors are packed in their own types, in the description's order.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tickwell_bundle::picture::Picture;
use tickwell_bundle::{Precision, Recall, Tensor};
use tickwell_disk::{BLOCK, u32_at, u64_at};
use tickwell_tick::recall::NAME_BYTES;

use crate::lease::{Ending, Format, Run, lock};
use crate::ring::{Frames, Ring, Segment, erase_from};

/// For a [`Lease`](crate::Lease) on a flight record.
pub static FORMAT: Format = Format { magic: *b"TICKWREC", noun: "a flight record", flag: "--record", ending };
const VERSION: u32 = 2;
const HEADER_BYTES: usize = 32;
const DESCRIPTION_BYTES: u32 = 16 << 20;
/// The most segments in a record.
pub const MOST_SEGMENTS: u64 = 8;
/// Every body starts with the number of this tick, or of the next one.
pub const TICK_BYTES: usize = 8;
/// State and tick frames go on with this many bytes of fields, and then tensors.
pub const FIELD_BYTES: usize = 16;
/// In an app with a life cycle, a state frame ends with this many bytes of it.
pub const LIFE_BYTES: usize = 32;

/// What a frame holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// All small state.
    State = 1,
    /// A tick's time and inputs, and the checksum of its outputs.
    Tick = 2,
    /// The end of the run.
    End = 3,
    /// The memories that go with the state before it.
    Memories = 4,
    /// A change to a memory.
    Edit = 5,
    /// The end of a run that failed.
    Failure = 6,
}

impl Kind {
    /// The kind that a frame's tag stands for.
    pub fn of(tag: u32) -> Option<Self> {
        [Self::State, Self::Tick, Self::End, Self::Memories, Self::Edit, Self::Failure]
            .into_iter()
            .find(|&kind| kind as u32 == tag)
    }
}

/// What was recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// The app's name.
    pub app: String,
    /// The identity of its model.
    pub model_id: String,
    /// That of its weights.
    pub precision: Precision,
    /// The instruction set that it ran on.
    pub simd: String,
    /// Its inputs.
    pub inputs: Vec<Tensor>,
    /// How the bytes lie in those that are pictures.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pictures: BTreeMap<String, Picture>,
    /// Its outputs.
    pub outputs: Vec<Tensor>,
    /// Its state.
    pub state: Vec<Tensor>,
    /// How many earlier states go with each state.
    pub rewind_ticks: u32,
    /// Its `recall` stages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub memories: Vec<Recall>,
    /// The names of its guards, if it has a life cycle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guards: Option<Vec<String>>,
    /// The id of its store in 16 hexadecimal digits, which are zeros if it had none. Version 1 does not say.
    pub store: Option<String>,
    /// Its place among the records of a run of several tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
}

/// The lengths of the bodies of an app's frames.
#[derive(Clone, Copy, Debug)]
pub struct BodyBytes([Option<usize>; 6]);

impl BodyBytes {
    /// `None` if the app has no such frame.
    pub fn of(&self, kind: Kind) -> Option<usize> {
        self.0[kind as usize - 1]
    }
}

impl Description {
    /// How a store's id is written.
    pub fn store_name(id: u64) -> Option<String> {
        Some(format!("{id:016x}"))
    }

    /// The lengths of its frames. The description may come from anywhere, so they saturate.
    pub fn body_bytes(&self) -> BodyBytes {
        let words =
            |tensors: &[Tensor]| tensors.iter().map(Tensor::word_count).fold(0, usize::saturating_add);
        let row = |words: usize| Some(words.saturating_mul(4).saturating_add(TICK_BYTES + FIELD_BYTES));
        let states = words(&self.state).saturating_mul(1 + self.rewind_ticks as usize);
        let sound = self.memories.iter().filter(|memory| memory.layout.misfit().is_none());
        let pages: usize = sound.map(|memory| memory.layout.shape().bytes().next_multiple_of(BLOCK)).sum();
        let [memories, edit] = [pages, 24 + NAME_BYTES].map(|len| (pages > 0).then_some(TICK_BYTES + len));
        let (state, tick) = (row(states.saturating_add(words(&self.outputs))), row(words(&self.inputs)));
        let state = state.map(|bytes| bytes.saturating_add(self.guards.as_ref().map_or(0, |_| LIFE_BYTES)));
        BodyBytes([state, tick, Some(TICK_BYTES), memories, edit, Some(TICK_BYTES)])
    }

    /// The start of a file whose segments are as in `ring`. Its length does not depend on that.
    pub fn header(&self, ring: Ring) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("a description is plain data");
        let mut bytes = FORMAT.magic.to_vec();
        bytes.extend([VERSION, json.len() as u32].map(u32::to_le_bytes).as_flattened());
        bytes.extend(ring.segment_bytes.to_le_bytes());
        bytes.extend((ring.segments as u32).to_le_bytes());
        bytes.extend(crc32fast::hash(&[&bytes[..], &json].concat()).to_le_bytes());
        bytes.extend(json);
        bytes
    }

    fn parse(json: &[u8], version: u32) -> Option<Self> {
        let mut description: Value = serde_json::from_slice(json).ok()?;
        // Version 1 holds every element as an `f32`.
        for list in ["inputs", "outputs", "state"].into_iter().filter(|_| version == 1) {
            for tensor in description.get_mut(list)?.as_array_mut()? {
                tensor.as_object_mut()?.insert("dtype".into(), "f32".into());
            }
        }
        serde_json::from_value(description).ok()
    }
}

/// A flight record, in whatever state a run, a crash or a copy left it.
#[derive(Debug)]
pub struct Record {
    file: File,
    /// Of its format.
    pub version: u32,
    /// What was recorded.
    pub description: Description,
    /// Where its segments lie.
    pub ring: Ring,
    lengths: BodyBytes,
}

impl Record {
    /// Reads the header.
    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("not a flight record, which is a regular file"));
        }
        Self::read(File::open(path)?)
    }

    fn read(file: File) -> io::Result<Self> {
        let (mut header, mut json) = (Vec::new(), Vec::new());
        (&file).take(HEADER_BYTES as u64).read_to_end(&mut header)?;
        if header.len() < HEADER_BYTES || header[..8] != FORMAT.magic {
            return Err(io::Error::other("not a flight record; `tickwell run --record FILE` makes one"));
        }
        let version = u32_at(&header, 8);
        if !(1..=VERSION).contains(&version) {
            return Err(io::Error::other(format!(
                "the record has version {version}, and this tickwell reads up to version {VERSION}; update tickwell"
            )));
        }
        (&file).take(u32_at(&header, 12).min(DESCRIPTION_BYTES).into()).read_to_end(&mut json)?;
        let (segment_bytes, segments) = (u64_at(&header, 16), u32_at(&header, 24).into());
        let is_whole = (1..=MOST_SEGMENTS).contains(&segments)
            && segment_bytes <= i64::MAX as u64 / 16
            && crc32fast::hash(&[&header[..28], &json].concat()) == u32_at(&header, 28);
        let description = is_whole.then(|| Description::parse(&json, version)).flatten();
        let description = description.ok_or_else(|| io::Error::other("the record's header is damaged"))?;
        let ring = Ring { start: (HEADER_BYTES + json.len()) as u64, segment_bytes, segments };
        Ok(Self { file, version, lengths: description.body_bytes(), description, ring })
    }

    /// The name and the record of each other task of its run, if it is the main task's and lies at `path`.
    pub fn others(&self, path: &Path) -> Vec<(String, Option<Self>)> {
        let open = |path: &Path| {
            Self::open(path).ok().and_then(|record| Some((record.description.run.clone()?, record)))
        };
        self.description.run.iter().flat_map(|run| run.others(path, open)).collect()
    }

    /// The segments that hold a whole frame, oldest first. The `first` of each is its number.
    pub fn segments(&self) -> io::Result<Vec<Segment>> {
        self.ring.find_segments(&self.file, |place, tag, number| {
            (number % self.ring.segments == place).then(|| self.lengths.of(Kind::of(tag)?))?
        })
    }

    /// Gives `visit` the kind and the body of each frame of a segment. Says whether damage cut that short.
    pub fn visit(
        &self,
        segment: u64,
        mut visit: impl FnMut(Kind, &[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut frames: Frames<'_> = self.ring.frames(&self.file, segment)?;
        // Frames with another number are what is left of an older segment.
        while let Some(frame) =
            frames.next(|tag, number| (number == segment).then(|| self.lengths.of(Kind::of(tag)?))?)?
        {
            match Kind::of(frame.tag).filter(|_| !frame.follows_damage) {
                Some(kind) => visit(kind, frame.body)?,
                None => return Ok(true),
            }
        }
        Ok(false)
    }
}

fn ending(file: &File) -> io::Result<Ending> {
    let record = Record::read(file.try_clone()?)?;
    let Some(newest) = record.segments()?.pop() else { return Ok(Ending::Tickless) };
    let (mut has_ticks, mut last) = (newest.first > 0, None);
    let is_damaged = record.visit(newest.first, |kind, _| {
        (has_ticks, last) = (has_ticks || kind == Kind::Tick, Some(kind));
        Ok(())
    })?;
    Ok(match last {
        _ if !has_ticks && !is_damaged => Ending::Tickless,
        Some(Kind::End) => Ending::Orderly,
        _ => Ending::Crashed,
    })
}

/// Overwrites and removes the flight records in `folders` that `is_doomed` picks, whatever their names, and gives
/// their paths. One that a run is writing is left to that run.
pub fn erase(folders: &[PathBuf], is_doomed: impl Fn(&Description) -> bool) -> io::Result<Vec<PathBuf>> {
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let is_picked = |path: &PathBuf| {
        Record::open(path).is_ok_and(|record| is_doomed(&record.description) && lock(&record.file).is_ok())
    };
    // All are found before any is erased, since one file may have several names.
    let mut doomed: Vec<_> = entries.map(|entry| entry.path()).filter(is_picked).collect();
    doomed.sort();
    doomed.dedup();
    for path in &doomed {
        let erased = File::options().write(true).open(path).and_then(|file| erase_from(&file, 0));
        let failed = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        erased.and_then(|()| fs::remove_file(path)).map_err(failed)?;
    }
    Ok(doomed)
}
