//! The bytes of a flight record. All numbers are little-endian, and tensors are packed in the model's order.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickwell_bundle::{Precision, Recall};

use crate::bundle::elements;
use crate::engine::{REACH, STREAK, unpack};
use crate::memory::{self, Edit};
use crate::store::{Cut, Regions};
use crate::sys::clock::nanoseconds;
use crate::{Bundle, Port, Step};

pub(super) const MAGIC: [u8; 8] = *b"TICKWREC";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 32;
const DESCRIPTION_BYTES: usize = 16 << 20;
pub(super) const MOST_SEGMENTS: u32 = 8;
/// Every frame starts with its checksum, kind, segment number and tick.
pub(super) const PREFIX_BYTES: usize = 24;
/// State and tick frames go on with this many bytes of fields, and then floats.
const FIELD_BYTES: usize = 16;

/// How many things that only look like frames a search passes over, which bounds its work.
const FALSE_LEADS: usize = 1024;

const STATE: u32 = 1;
const TICK: u32 = 2;
const END: u32 = 3;
const MEMORIES: u32 = 4;
const EDIT: u32 = 5;

/// Why a state is in the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The run started.
    Start,
    /// A segment started. The state is what the tick before left.
    Continued,
    /// Ticks before it were not recorded.
    Gap,
    Rewind(u32),
    Reset,
    Load,
    /// `tickwell memory` changed what had been learned.
    Memory,
}

impl Cause {
    fn encode(self) -> [u32; 2] {
        match self {
            Self::Start => [0, 0],
            Self::Continued => [1, 0],
            Self::Gap => [2, 0],
            Self::Rewind(ticks) => [3, ticks],
            Self::Reset => [4, 0],
            Self::Load => [5, 0],
            Self::Memory => [6, 0],
        }
    }

    fn decode(code: u32, argument: u32) -> Option<Self> {
        let all = [
            Self::Start,
            Self::Continued,
            Self::Gap,
            Self::Rewind(argument),
            Self::Reset,
            Self::Load,
            Self::Memory,
        ];
        all.into_iter().find(|cause| cause.encode() == [code, argument])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tensor {
    pub(super) name: String,
    pub(super) shape: Vec<usize>,
}

/// What was recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Description {
    pub(super) app: String,
    pub(super) model_id: String,
    pub(super) precision: Precision,
    pub(super) simd: String,
    pub(super) inputs: Vec<Tensor>,
    pub(super) outputs: Vec<Tensor>,
    pub(super) state: Vec<Tensor>,
    pub(super) rewind_ticks: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) memories: Vec<Recall>,
}

impl Description {
    pub(super) fn of(bundle: &Bundle) -> Self {
        let tensor = |port: &Port| Tensor { name: port.name().into(), shape: port.shape().into() };
        Self {
            app: bundle.name().into(),
            model_id: bundle.0.app.model_id.to_string(),
            precision: bundle.0.app.precision,
            simd: bundle.0.isa.name().into(),
            inputs: bundle.inputs().iter().map(tensor).collect(),
            outputs: bundle.outputs().iter().map(tensor).collect(),
            state: bundle.state().iter().map(tensor).collect(),
            rewind_ticks: bundle.0.app.fault.rewind_ticks,
            memories: bundle.0.app.memories.clone(),
        }
    }
}

/// Where the segments lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub(super) start: u64,
    pub(super) segment_bytes: u64,
    pub(super) segments: u32,
}

impl Geometry {
    /// Where the segments start after a description of this JSON.
    pub(super) fn start_after(description: &[u8]) -> u64 {
        (HEADER_BYTES + description.len()) as u64
    }

    pub(super) fn offset(&self, segment: u64) -> u64 {
        self.start + segment % u64::from(self.segments) * self.segment_bytes
    }

    pub(super) fn header(&self, description: &[u8]) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend([VERSION, description.len() as u32].map(u32::to_le_bytes).as_flattened());
        bytes.extend(self.segment_bytes.to_le_bytes());
        bytes.extend(self.segments.to_le_bytes());
        bytes.extend(crc32fast::hash(&[&bytes, description].concat()).to_le_bytes());
        bytes.extend(description);
        bytes
    }

    pub(super) fn read(file: &mut impl Read) -> io::Result<(Self, Description)> {
        let (mut header, mut json) = (Vec::new(), Vec::new());
        file.take(HEADER_BYTES as u64).read_to_end(&mut header)?;
        if header.len() < HEADER_BYTES || header[..8] != MAGIC {
            return Err(io::Error::other("not a flight record; `tickwell run --record FILE` makes one"));
        }
        if let version @ (0 | 2..) = u32_at(&header, 8) {
            let message =
                format!("the record has version {version}, and this tickwell reads version {VERSION}");
            return Err(io::Error::other(message + "; update tickwell"));
        }
        file.take(u32_at(&header, 12).min(DESCRIPTION_BYTES as u32).into()).read_to_end(&mut json)?;
        let (segment_bytes, segments) = (u64_at(&header, 16), u32_at(&header, 24));
        let geometry = Self { start: Self::start_after(&json), segment_bytes, segments };
        let sane = (1..=MOST_SEGMENTS).contains(&segments) && segment_bytes <= i64::MAX as u64 / 16;
        let whole = sane && geometry.header(&json)[..HEADER_BYTES] == header;
        let description = serde_json::from_slice(&json).ok().filter(|_| whole);
        Ok((geometry, description.ok_or_else(|| io::Error::other("the record's header is damaged"))?))
    }
}

/// Whether a record is sure to hold no tick: it ends after its header and any states.
pub(super) fn is_tickless(file: &mut BufReader<impl Read + Seek>) -> bool {
    let Ok((_, app)) = Geometry::read(file) else { return false };
    let floats = |tensors: &[Tensor]| {
        let elements = |tensor: &Tensor| tensor.shape.iter().map(|&size| size as f64).product::<f64>();
        tensors.iter().map(elements).sum::<f64>()
    };
    let floats = (1.0 + f64::from(app.rewind_ticks)) * floats(&app.state) + floats(&app.outputs);
    let rest_of_state = (FIELD_BYTES as f64 + size_of::<f32>() as f64 * floats) as i64;
    let mut prefix = [0; PREFIX_BYTES];
    loop {
        if let Err(error) = file.read_exact(&mut prefix) {
            return error.kind() == io::ErrorKind::UnexpectedEof;
        }
        match (u32_at(&prefix, 4), u64_at(&prefix, 8)) {
            (STATE, 0) if file.seek_relative(rest_of_state).is_ok() => {}
            (END, 0) => return true,
            _ => return false,
        }
    }
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}

fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}

/// The lengths of an app's frames.
#[derive(Clone, Copy, Debug)]
pub(super) struct FrameBytes {
    pub(super) state: u64,
    pub(super) tick: u64,
    /// These two are 0 in an app without memories.
    pub(super) memories: u64,
    pub(super) edit: u64,
}

impl FrameBytes {
    pub(super) fn of(bundle: &Bundle) -> Self {
        let states = 1 + bundle.0.app.fault.rewind_ticks as usize;
        let bytes = |floats| (PREFIX_BYTES + FIELD_BYTES + size_of::<f32>() * floats) as u64;
        let state = bytes(states * elements(bundle.state()) + elements(bundle.outputs()));
        let regions = Regions::bytes_for(&memory::specs(&bundle.0.app));
        let [memories, edit] =
            [regions, Edit::BYTES].map(|len| if regions == 0 { 0 } else { (PREFIX_BYTES + len) as u64 });
        Self { state, tick: bytes(elements(bundle.inputs())), memories, edit }
    }

    /// The most that one tick adds: its frame, after that of a lesson.
    pub(super) fn step(&self) -> u64 {
        self.edit + self.tick
    }
}

fn port_bytes<'a>(ports: &'a [Port], row: &'a [f32]) -> impl Iterator<Item = &'a [u8]> {
    const { assert!(cfg!(target_endian = "little")) };
    ports.iter().map(|port| bytemuck::cast_slice(&row[port.range()]))
}

/// The checksum by which a row of outputs is recognised.
pub(super) fn fingerprint(bundle: &Bundle, output: &[f32]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    port_bytes(bundle.outputs(), output).for_each(|bytes| hasher.update(bytes));
    hasher.finalize()
}

/// Appends the frames of one segment to a buffer.
pub(super) struct Encoder<'a> {
    pub(super) bundle: &'a Bundle,
    pub(super) segment: u64,
    pub(super) bytes: &'a mut Vec<u8>,
}

impl Encoder<'_> {
    pub(super) fn state(self, cause: Cause, cut: &Cut) {
        let counters = [STREAK, REACH].map(|counter| cut.counters[counter] as u32);
        let fields = [cause.encode(), counters].map(|pair| pair.map(u32::to_le_bytes));
        let floats = port_bytes(self.bundle.state(), &cut.state).chain([bytemuck::cast_slice(&cut.extra)]);
        self.frame(STATE, cut.tick, [fields.as_flattened().as_flattened()].into_iter().chain(floats));
    }

    pub(super) fn tick(self, step: &Step, input: &[f32], output: &[f32]) {
        let time = nanoseconds(step.time).to_le_bytes();
        let result = [step.fault.is_some().into(), fingerprint(self.bundle, output)].map(u32::to_le_bytes);
        let floats = port_bytes(self.bundle.inputs(), input);
        self.frame(TICK, step.tick, [&time, result.as_flattened()].into_iter().chain(floats));
    }

    pub(super) fn memories(self, tick: u64, pages: &[u8]) {
        self.frame(MEMORIES, tick, [pages].into_iter());
    }

    pub(super) fn edit(self, tick: u64, edit: &Edit) {
        self.frame(EDIT, tick, [&edit.encode()[..]].into_iter());
    }

    pub(super) fn end(self, tick: u64) {
        self.frame(END, tick, [].into_iter());
    }

    fn frame<'p>(self, kind: u32, tick: u64, parts: impl Iterator<Item = &'p [u8]>) {
        let start = self.bytes.len();
        self.bytes.extend([0, kind].map(u32::to_le_bytes).as_flattened());
        self.bytes.extend([self.segment, tick].map(u64::to_le_bytes).as_flattened());
        parts.for_each(|part| self.bytes.extend_from_slice(part));
        let (checksum, rest) = self.bytes[start..].split_at_mut(4);
        checksum.copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
    }
}

/// What a frame holds, besides the floats that its [`Decoder`] keeps.
#[derive(Clone, Copy, Debug)]
pub(super) enum Frame {
    State(Cause),
    Tick {
        time: Duration,
        rejected: bool,
        fingerprint: u32,
    },
    End,
    /// The memories that go with the state before it.
    Memories,
    Edit(Edit),
}

/// Reads frames into buffers that fit an app.
pub(super) struct Decoder {
    bundle: Bundle,
    sizes: FrameBytes,
    bytes: Vec<u8>,
    floats: Vec<f32>,
    /// The latest state frame's state.
    pub(super) cut: Cut,
    /// The latest tick frame's input.
    pub(super) input: Vec<f32>,
}

impl Decoder {
    pub(super) fn new(bundle: &Bundle, cut: Cut) -> Self {
        let input = vec![0.0; bundle.input_len()];
        Self {
            bundle: bundle.clone(),
            sizes: FrameBytes::of(bundle),
            bytes: Vec::new(),
            floats: Vec::new(),
            cut,
            input,
        }
    }

    /// The next frame, with its segment number and tick, or `None` if no whole one follows.
    pub(super) fn next(&mut self, file: &mut impl Read) -> io::Result<Option<(u64, u64, Frame)>> {
        let Some(kind) = self.read_checked(file)? else { return Ok(None) };
        let (segment, tick) = (u64_at(&self.bytes, 8), u64_at(&self.bytes, 16));
        let plain = |frame: Option<Frame>| Ok(frame.map(|frame| (segment, tick, frame)));
        match kind {
            END => return plain(Some(Frame::End)),
            MEMORIES => return plain(Some(Frame::Memories)),
            EDIT => {
                return plain(Edit::decode(self.body(), self.bundle.0.app.memories.len()).map(Frame::Edit));
            }
            _ => {}
        }
        let (fields, floats) = self.bytes[PREFIX_BYTES..].split_at(FIELD_BYTES);
        self.floats.clear();
        self.floats.extend(floats.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        let [first, second, third, fourth] = [0, 4, 8, 12].map(|at| u32_at(fields, at));
        if kind == TICK {
            unpack(self.bundle.inputs(), &self.floats, 1, 0, &mut self.input);
            let time = Duration::from_nanos(u64_at(fields, 0));
            return Ok(Some((
                segment,
                tick,
                Frame::Tick { time, rejected: third != 0, fingerprint: fourth },
            )));
        }
        unpack(self.bundle.state(), &self.floats, 1, 0, &mut self.cut.state);
        self.cut.extra.copy_from_slice(&self.floats[elements(self.bundle.state())..]);
        (self.cut.tick, self.cut.counters[STREAK], self.cut.counters[REACH]) =
            (tick, third.into(), fourth.into());
        Ok(Cause::decode(first, second).map(|cause| (segment, tick, Frame::State(cause))))
    }

    /// The latest frame, after its prefix.
    pub(super) fn body(&self) -> &[u8] {
        &self.bytes[PREFIX_BYTES..]
    }

    /// The segment number of the first whole frame in `span` whose number is `wanted`, wherever it starts.
    pub(super) fn search(
        &mut self,
        file: &mut BufReader<impl Read + Seek>,
        span: Range<u64>,
        wanted: impl Fn(u64) -> bool,
    ) -> io::Result<Option<u64>> {
        // Every frame's length is a multiple of this.
        const STEP: usize = 4;
        let (mut window, mut leads) = ([0; PREFIX_BYTES], 0);
        file.seek(SeekFrom::Start(span.start))?;
        for end in (span.start + STEP as u64..=span.end).step_by(STEP) {
            window.copy_within(STEP.., 0);
            match file.read_exact(&mut window[PREFIX_BYTES - STEP..]) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                other => other?,
            }
            let is_lead = matches!(u32_at(&window, 4), STATE..=EDIT) && wanted(u64_at(&window, 8));
            if is_lead && end - span.start >= PREFIX_BYTES as u64 && leads < FALSE_LEADS {
                leads += 1;
                file.seek(SeekFrom::Start(end - PREFIX_BYTES as u64))?;
                if self.read_checked(file)?.is_some() {
                    return Ok(Some(u64_at(&window, 8)));
                }
                file.seek(SeekFrom::Start(end))?;
            }
        }
        Ok(None)
    }

    /// Reads a frame's bytes, and gives its kind if its checksum holds.
    fn read_checked(&mut self, file: &mut impl Read) -> io::Result<Option<u32>> {
        self.bytes.clear();
        if file.take(PREFIX_BYTES as u64).read_to_end(&mut self.bytes)? < PREFIX_BYTES {
            return Ok(None);
        }
        let (kind, sizes) = (u32_at(&self.bytes, 4), self.sizes);
        let len = match kind {
            STATE => sizes.state,
            TICK => sizes.tick,
            END => PREFIX_BYTES as u64,
            MEMORIES if sizes.memories > 0 => sizes.memories,
            EDIT if sizes.edit > 0 => sizes.edit,
            _ => return Ok(None),
        };
        file.take(len - PREFIX_BYTES as u64).read_to_end(&mut self.bytes)?;
        let whole =
            self.bytes.len() as u64 == len && crc32fast::hash(&self.bytes[4..]) == u32_at(&self.bytes, 0);
        Ok(whole.then_some(kind))
    }
}
