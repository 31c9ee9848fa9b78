//! The tick thread's end of the flight recorder. It never waits.
//!
//! It counts the bytes that it sends, and so decides where segments start. A tick is recorded only if the
//! record already has the state that it starts from; after a loss, the state is sent again.
//!
//! Memories are too large to send whole. Their changed pages go as they come, to a copy that the writer keeps,
//! and it writes that copy out where the record needs it: at the start of a segment, and after a loss.

use tickwell_store::Checkpoint;
use tickwell_store::memory::{Edit, EditKind, Memories, Teaching};

use super::frames::{Cause, FrameBytes};
use crate::engine::Engine;
use crate::io::Step;
use crate::queue::End;

pub(super) enum Content {
    /// The next checkpoint in the other queue.
    State {
        cause: Cause,
        starts_segment: bool,
        has_memories: bool,
    },
    /// The next so many pages in their queue.
    Pages(usize),
    Edit(Edit),
    /// Erase all that has been written.
    Erase,
    /// A tick, on this entry's rows.
    Tick(Step),
}

pub(super) struct Entry {
    pub(super) content: Content,
    pub(super) input: Vec<f32>,
    pub(super) output: Vec<f32>,
}

pub(super) struct Page {
    pub(super) index: usize,
    pub(super) bytes: Vec<u8>,
}

pub(crate) struct Recorder {
    entries: End<Entry>,
    checkpoints: End<Checkpoint>,
    pages: End<Page>,
    frames: FrameBytes,
    /// Bytes for frames in a new segment, and in what is left of this one.
    capacity: u64,
    room: u64,
    /// Why the record lacks the present state, if it does.
    owed: Option<Cause>,
    /// Whether it lacks the memories too.
    owes_memories: bool,
    /// Whether the writer has yet to be told to erase the record.
    owes_erasure: bool,
    /// Whether the writer's copy of them is up to date.
    has_caught_up: bool,
    dropped: u64,
}

impl Recorder {
    pub(super) fn new(
        entries: End<Entry>,
        checkpoints: End<Checkpoint>,
        pages: End<Page>,
        frames: FrameBytes,
        capacity: u64,
    ) -> Self {
        Self {
            entries,
            checkpoints,
            pages,
            frames,
            capacity,
            room: 0,
            owed: Some(Cause::Start),
            owes_memories: true,
            owes_erasure: false,
            has_caught_up: true,
            dropped: 0,
        }
    }

    /// Whether the next tick is sure to be recorded.
    pub(crate) fn is_ready(&self) -> bool {
        self.has_room() && self.has_caught_up
    }

    /// Whether the queues take a state, a lesson and a tick.
    fn has_room(&self) -> bool {
        self.entries.waiting() >= 2 + usize::from(self.frames.edit > 0) && self.checkpoints.is_ready()
    }

    /// Ticks that were not recorded.
    pub(crate) fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Notes that a command has changed the state.
    pub(crate) fn restate(&mut self, cause: Cause, engine: &Engine) {
        self.owed = Some(cause);
        if cause == Cause::Erasure {
            (self.room, self.owes_erasure) = (0, true);
        }
        self.send_erasure();
        self.send_state(engine);
    }

    fn send_erasure(&mut self) {
        self.owes_erasure =
            self.owes_erasure && self.entries.pass(|entry| entry.content = Content::Erase).is_none();
    }

    /// Sends on what has changed in the memories. Comes after every tick and every command.
    pub(crate) fn follow(&mut self, memories: &mut Memories) {
        self.send_erasure();
        if memories.unrecorded.take().is_some_and(|edit| !self.send_edit(edit)) {
            // A replay passes over a state that only continues.
            self.owed = self.owed.filter(|&cause| cause != Cause::Continued).or(Some(Cause::Memory));
            self.owes_memories = true;
        }
        let regions = &mut memories.regions;
        let most = regions.unrecorded.turn().min(self.pages.waiting());
        if most > 0 && !regions.unrecorded.is_empty() && self.has_room() {
            let mut count = 0;
            while count < most
                && let Some(index) = regions.unrecorded.pop()
            {
                self.pages.pass(|page| {
                    page.index = index;
                    page.bytes.copy_from_slice(regions.page(index));
                });
                count += 1;
            }
            self.entries.pass(|entry| entry.content = Content::Pages(count));
        }
        self.has_caught_up = regions.unrecorded.is_empty();
    }

    /// Says whether the record now has it.
    fn send_edit(&mut self, edit: Edit) -> bool {
        let fits = self.owed.is_none() && self.room >= self.frames.step();
        let is_sent = fits && self.entries.pass(|entry| entry.content = Content::Edit(edit)).is_some();
        self.room -= if is_sent { self.frames.edit } else { 0 };
        is_sent
    }

    /// Sends the state, if the next tick needs it, and any lesson for that tick. Comes before every tick.
    pub(crate) fn prepare(&mut self, engine: &Engine) {
        if self.room < self.frames.step() {
            self.owed.get_or_insert(Cause::Continued);
        }
        self.send_state(engine);
        if let Teaching::Due(memory, lesson) = engine.memories.teaching
            && !self.send_edit(Edit { memory, kind: EditKind::Teach(lesson) })
        {
            self.owed = Some(Cause::Gap);
        }
    }

    fn send_state(&mut self, engine: &Engine) {
        let Some(cause) = self.owed.filter(|_| self.has_room() && !self.owes_erasure) else { return };
        let bytes = |has_memories: bool| self.frames.state + u64::from(has_memories) * self.frames.memories;
        let starts_segment = self.room < bytes(self.owes_memories) + self.frames.step();
        let has_memories = self.frames.memories > 0 && (starts_segment || self.owes_memories);
        if has_memories && !self.has_caught_up {
            return;
        }
        self.room = if starts_segment { self.capacity } else { self.room } - bytes(has_memories);
        self.checkpoints.pass(|checkpoint| engine.save(checkpoint));
        self.entries.pass(|entry| entry.content = Content::State { cause, starts_segment, has_memories });
        (self.owed, self.owes_memories) = (None, false);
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
            (self.owed, self.owes_memories) = (Some(Cause::Gap), true);
        }
    }
}
