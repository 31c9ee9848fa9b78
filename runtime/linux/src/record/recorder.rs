//! The tick thread's end of the flight recorder. It never waits.
//!
//! It counts the bytes that it sends, and so decides where segments start. A tick is recorded only if the
//! record already has the state that it starts from; after a loss, the state is sent again.

use super::format::{Cause, FrameBytes};
use crate::Step;
use crate::engine::Engine;
use crate::run::queue::End;
use crate::store::Cut;

pub(super) enum Content {
    /// The next cut in the other queue.
    State { cause: Cause, starts_segment: bool },
    /// A tick, on this entry's rows.
    Tick(Step),
}

pub(super) struct Entry {
    pub(super) content: Content,
    pub(super) input: Vec<f32>,
    pub(super) output: Vec<f32>,
}

pub(crate) struct Recorder {
    entries: End<Entry>,
    cuts: End<Cut>,
    frames: FrameBytes,
    /// Bytes for frames in a new segment, and in what is left of this one.
    capacity: u64,
    room: u64,
    /// Why the record lacks the present state, if it does.
    owed: Option<Cause>,
    dropped: u64,
}

impl Recorder {
    pub(super) fn new(entries: End<Entry>, cuts: End<Cut>, frames: FrameBytes, capacity: u64) -> Self {
        Self { entries, cuts, frames, capacity, room: 0, owed: Some(Cause::Start), dropped: 0 }
    }

    /// Whether the next tick is sure to be recorded.
    pub(crate) fn is_ready(&self) -> bool {
        self.entries.waiting() >= 2 && self.cuts.is_ready()
    }

    /// Ticks that were not recorded.
    pub(crate) fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Notes that a command has changed the state.
    pub(crate) fn restate(&mut self, cause: Cause, engine: &Engine) {
        self.owed = Some(cause);
        self.prepare(engine);
    }

    /// Sends the state, if the next tick needs it. Comes before every tick.
    pub(crate) fn prepare(&mut self, engine: &Engine) {
        if self.room < self.frames.tick {
            self.owed.get_or_insert(Cause::Continued);
        }
        let Some(cause) = self.owed.filter(|_| self.is_ready()) else { return };
        let starts_segment = self.room < self.frames.state + self.frames.tick;
        self.room = if starts_segment { self.capacity } else { self.room } - self.frames.state;
        self.cuts.pass(|cut| engine.save(cut));
        self.entries.pass(|entry| entry.content = Content::State { cause, starts_segment });
        self.owed = None;
    }

    pub(crate) fn record(&mut self, step: Step, input: &[f32], output: &[f32]) {
        let fill = |entry: &mut Entry| {
            entry.content = Content::Tick(step);
            entry.input.copy_from_slice(input);
            entry.output.copy_from_slice(output);
        };
        if self.owed.is_none() && self.entries.pass(fill).is_some() {
            self.room -= self.frames.tick;
        } else {
            self.dropped += 1;
            self.owed = Some(Cause::Gap);
        }
    }
}
