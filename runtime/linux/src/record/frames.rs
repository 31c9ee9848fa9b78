//! An app's rows and checkpoints as the frames of a flight record, and back.

use std::iter::repeat_n;

use tickwell_bundle::{Port, Span, Tensor};
use tickwell_disk::{u32_at, u64_at};
use tickwell_log::record::{Description, FIELD_BYTES, Kind, TICK_BYTES};
use tickwell_log::ring::{self, PREFIX_BYTES};
use tickwell_store::Checkpoint;

use tickwell_tick::{Fault, Mode, ModeRequest};

use crate::bundle::Bundle;
use crate::engine::{LIFE, REACH, STREAK};
use crate::io::Step;
use crate::sys::clock::nanoseconds;

/// In place of 1, for a tick that was rejected for a stale sensor, which its inputs do not show.
const STALE: u32 = 2;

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
    /// It erased some of that, and all that the record holds so far must go too.
    Erasure,
    /// The mode was changed.
    Request(ModeRequest),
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
            Self::Memory | Self::Erasure => [6, 0],
            Self::Request(request) => [7, request as u32],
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
        all.into_iter()
            .chain(ModeRequest::ALL.map(Self::Request))
            .find(|cause| cause.encode() == [code, argument])
    }
}

/// The description of a record of `bundle`, with no store.
pub(super) fn describe(bundle: &Bundle) -> Description {
    let (app, tensors) =
        (&bundle.0.app, |ports: &[Port]| ports.iter().map(|port| port.tensor.clone()).collect());
    Description {
        app: app.name.clone(),
        model_id: app.model_id.to_string(),
        precision: app.precision,
        simd: bundle.0.isa.name().into(),
        inputs: tensors(bundle.inputs()),
        pictures: app.pictures().map(|(port, picture)| (port.name.clone(), picture)).collect(),
        outputs: tensors(bundle.outputs()),
        state: tensors(bundle.state()),
        rewind_ticks: app.fault.rewind_ticks,
        memories: app.memories.clone(),
        guards: app.modes.as_ref().map(|modes| modes.guards.iter().map(|guard| guard.name.clone()).collect()),
        store: Description::store_name(0),
        run: None,
    }
}

/// The lengths of an app's frames.
#[derive(Clone, Copy, Debug)]
pub(super) struct FrameBytes {
    pub(super) state: u64,
    pub(super) tick: u64,
    pub(super) end: u64,
    /// These two are 0 in an app without memories.
    pub(super) memories: u64,
    pub(super) edit: u64,
}

impl FrameBytes {
    pub(super) fn of(description: &Description) -> Self {
        let whole = |kind| description.body_bytes().of(kind).map_or(0, |body| (PREFIX_BYTES + body) as u64);
        let [state, tick, end, memories, edit] =
            [Kind::State, Kind::Tick, Kind::End, Kind::Memories, Kind::Edit].map(whole);
        Self { state, tick, end, memories, edit }
    }

    /// The most that one tick adds: its frame, after that of a lesson.
    pub(super) fn step(&self) -> u64 {
        self.edit + self.tick
    }
}

fn port_bytes<'a>(ports: &'a [Port], row: &'a [f32]) -> impl Iterator<Item = &'a [u8]> + Clone {
    ports.iter().map(|port| bytemuck::cast_slice(&row[port.words()]))
}

/// The checksum by which a row of outputs is recognised, in a record that holds them as `recorded`.
pub(super) fn fingerprint(recorded: &[Tensor], ports: &[Port], output: &[f32]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for (tensor, port) in recorded.iter().zip(ports) {
        match tensor.dtype == port.dtype {
            true => hasher.update(port.span().bytes(output)),
            false => {
                port.span().values(output).for_each(|value| hasher.update(&value.to_f32().to_le_bytes()))
            }
        }
    }
    hasher.finalize()
}

/// Appends an app's frames to the present segment.
pub(super) struct Encoder {
    pub(super) bundle: Bundle,
    pub(super) outputs: Vec<Tensor>,
    pub(super) ring: ring::Writer,
    /// The number of the tick that comes next, once there has been a state.
    pub(super) next_tick: Option<u64>,
}

impl Encoder {
    pub(super) fn state(&mut self, cause: Cause, checkpoint: &Checkpoint) {
        let counters = [STREAK, REACH].map(|counter| checkpoint.counters[counter] as u32);
        let fields = [cause.encode(), counters].map(|pair| pair.map(u32::to_le_bytes));
        let tensors = port_bytes(self.bundle.state(), &checkpoint.state);
        let fields = [fields.as_flattened().as_flattened()].into_iter();
        let life = self.bundle.app().modes.iter().map(|_| bytemuck::cast_slice(&checkpoint.counters[LIFE]));
        let parts = fields.chain(tensors).chain([bytemuck::cast_slice(&checkpoint.extra)]).chain(life);
        push(&mut self.ring, Kind::State, checkpoint.tick, parts);
        self.next_tick = Some(checkpoint.tick);
    }

    pub(super) fn tick(&mut self, step: &Step, input: &[f32], output: &[f32]) {
        let time = nanoseconds(step.time).to_le_bytes();
        let verdict = step.fault.map_or(0, |fault| if fault == Fault::SensorStale { STALE } else { 1 });
        let verdict = verdict | step.mode.map_or(0, |mode| (mode as u32) << 8);
        let result = [verdict, fingerprint(&self.outputs, self.bundle.outputs(), output)];
        let result = result.map(u32::to_le_bytes);
        let parts = [&time, result.as_flattened()].into_iter().chain(port_bytes(self.bundle.inputs(), input));
        push(&mut self.ring, Kind::Tick, step.tick, parts);
        self.next_tick = Some(step.tick.saturating_add(1));
    }

    /// A frame of any other kind, unless no state has been recorded.
    pub(super) fn plain(&mut self, kind: Kind, body: &[u8]) {
        self.next_tick.inspect(|&tick| push(&mut self.ring, kind, tick, [body].into_iter()));
    }
}

fn push<'a>(ring: &mut ring::Writer, kind: Kind, tick: u64, parts: impl Iterator<Item = &'a [u8]> + Clone) {
    let tick = tick.to_le_bytes();
    ring.push(
        kind as u32,
        ring.segment(),
        [&tick[..]].into_iter().chain(parts.map(|part| -> &[u8] { part })),
    );
}

/// The fields of a tick frame.
pub(super) struct Recorded {
    pub(super) time_ns: u64,
    pub(super) rejected: bool,
    pub(super) is_stale: bool,
    pub(super) mode: Option<Mode>,
    pub(super) fingerprint: u32,
}

/// Reads the bodies of frames into an app's own rows.
pub(super) struct Decoder<'a> {
    pub(super) bundle: &'a Bundle,
    /// It has the app's tensors, though perhaps each as `f32`.
    pub(super) recorded: &'a Description,
}

impl Decoder<'_> {
    pub(super) fn tick(&self, body: &[u8], input: &mut [f32]) -> Recorded {
        let spans = self.bundle.inputs().iter().map(Port::span);
        unpack(&mut &body[TICK_BYTES + FIELD_BYTES..], self.recorded.inputs.iter().zip(spans), input);
        let (time_ns, verdict) = (u64_at(body, 8), u32::from(body[16]));
        Recorded {
            time_ns,
            rejected: verdict != 0,
            is_stale: verdict == STALE,
            mode: self.recorded.guards.as_ref().and(Mode::ALL.get(usize::from(body[17])).copied()),
            fingerprint: u32_at(body, 20),
        }
    }

    /// `None` if the cause is unknown.
    pub(super) fn state(&self, body: &[u8], checkpoint: &mut Checkpoint) -> Option<Cause> {
        let (Self { bundle, recorded }, rest) = (self, &mut &body[TICK_BYTES + FIELD_BYTES..]);
        unpack(rest, recorded.state.iter().zip(bundle.state().iter().map(Port::span)), &mut checkpoint.state);
        let history = recorded.state.iter().zip(bundle.state());
        let history = history.flat_map(|pair| repeat_n(pair, recorded.rewind_ticks as usize));
        let extra = recorded.outputs.iter().zip(bundle.outputs()).chain(history);
        let packed = extra.scan(0, |end, (tensor, port)| {
            Some((tensor, port.span_at(std::mem::replace(end, *end + port.word_count()))))
        });
        unpack(rest, packed, &mut checkpoint.extra);
        let life = rest.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        checkpoint.counters[LIFE].iter_mut().zip(life).for_each(|(counter, word)| *counter = word);
        let [code, argument, streak, reach] = [8, 12, 16, 20].map(|at| u32_at(body, at));
        checkpoint.tick = u64_at(body, 0);
        (checkpoint.counters[STREAK], checkpoint.counters[REACH]) = (streak.into(), reach.into());
        Cause::decode(code, argument)
    }
}

/// Takes each recorded tensor from the start of `bytes` to its span of `row`.
fn unpack<'a>(bytes: &mut &[u8], tensors: impl Iterator<Item = (&'a Tensor, Span)>, row: &mut [f32]) {
    for (tensor, span) in tensors {
        let own;
        (own, *bytes) = bytes.split_at(size_of::<f32>() * tensor.word_count());
        if tensor.dtype == span.dtype {
            bytemuck::cast_slice_mut(&mut row[span.words()]).copy_from_slice(own);
        } else {
            // Whatever the type cannot hold had its tick rejected, which then shows as a difference.
            let floats = own.as_chunks().0.iter().copied().map(f32::from_le_bytes);
            floats.enumerate().for_each(|(at, value)| _ = span.set(row, at, value.into()));
        }
    }
}
