//! An app's code joined to a machine.

use core::mem::MaybeUninit;

use bytemuck::{cast_slice, cast_slice_mut};
use tickwell_plan::Isa;
use tickwell_tick::recall::{Learned, Lesson, Recall, Unlearned};
use tickwell_tick::{Begun, Halt, Machine, Moment, Outcome};

use crate::app::{App, Tensors};
use crate::memories::Memories;

/// The RAM of an app: its rows, its ring of states, its scratch and its memories. `app::Memory` has the right size.
#[derive(Debug)]
#[repr(C, align(8))]
pub struct Memory<const WORDS: usize, const RECALLS: usize> {
    words: [f32; WORDS],
    recalls: [MaybeUninit<Recall>; RECALLS],
}

impl<const WORDS: usize, const RECALLS: usize> Memory<WORDS, RECALLS> {
    /// All zeros, so that a `static` takes no flash.
    #[allow(clippy::new_without_default, reason = "it belongs in a static, and never on the stack")]
    pub const fn new() -> Self {
        Self { words: [0.0; WORDS], recalls: [const { MaybeUninit::zeroed() }; RECALLS] }
    }
}

/// An app and its state. `app::Stepper` has the right number of `recall` stages.
#[derive(Debug)]
pub struct Stepper<'a, const RECALLS: usize> {
    /// The step: the rows of inputs, outputs and state, and all that may be done between ticks.
    pub machine: Machine<&'a mut [f32], Tensors>,
    /// The number of the next tick. Rejected ticks count.
    pub tick: u64,
    app: &'static App,
    recalls: &'a mut [Recall],
    tables: &'a mut [f32],
    lesson: Option<(usize, Lesson)>,
    learned: Option<Result<Learned, Unlearned>>,
}

impl<'a, const RECALLS: usize> Stepper<'a, RECALLS> {
    /// Starts from the initial state, with empty memories. If there are any, `seed` must be another at every boot.
    ///
    /// # Panics
    /// If `memory`, or this type, was made for another app.
    pub fn new<const WORDS: usize>(
        app: &'static App,
        memory: &'a mut Memory<WORDS, RECALLS>,
        seed: u64,
    ) -> Self {
        assert!(app.recalls.len() == RECALLS, "the stepper is another app's");
        let (rules, isa) = ((app.rules)(), Isa::baseline());
        let (own, tables) = memory.words.split_at_mut(rules.floats());
        tables.fill(0.0);
        for (at, (recall, stage)) in (0..).zip(memory.recalls.iter_mut().zip(app.recalls)) {
            recall.write(Recall::new(stage.shape, stage.policy, isa, seed ^ at << 32));
        }
        Self {
            machine: Machine::new(
                own,
                rules,
                isa,
                cast_slice(app.initial_state),
                cast_slice(app.safe_outputs),
            ),
            tick: 0,
            app,
            // SAFETY: there is a stage for each, so the loop has written them all.
            recalls: unsafe { memory.recalls.assume_init_mut() },
            tables,
            lesson: None,
            learned: None,
        }
    }

    /// Runs one tick on what [`Machine::input_mut`] holds. A bad sample is no error, but an [`Outcome::rejection`].
    /// After an error, which is a policy's order to stop, the output is the safe one.
    pub fn step(&mut self, moment: Moment) -> Result<Outcome, Halt> {
        let begun = self.machine.begin(moment)?;
        Ok(self.finish(begun))
    }

    /// The rest of a tick that [`Machine::begin`] has begun.
    #[inline(never)]
    pub fn finish(&mut self, begun: Begun) -> Outcome {
        let mut memories = Memories { stages: self.app.recalls, recalls: self.recalls, words: self.tables };
        let outcome = self.machine.finish(begun, |frame| self.app.plan.run(frame, &mut memories));
        let due = self.lesson.take();
        for memory in (0..RECALLS).filter(|_| outcome.rejection.is_none()) {
            let lesson = due.as_ref().filter(|(taught, _)| *taught == memory).map(|(_, lesson)| lesson);
            let learned = memories.commit(memory, lesson);
            self.learned = lesson.map_or(self.learned, |_| learned);
        }
        self.tick = self.tick.saturating_add(1);
        outcome
    }

    /// Has a `recall` stage learn the key of the next tick, if that is good.
    pub fn teach(&mut self, memory: usize, lesson: Lesson) {
        (self.lesson, self.learned) = (Some((memory, lesson)), None);
    }

    /// What became of the last lesson: nothing before its tick, or if that was rejected.
    pub fn learned(&self) -> Option<Result<Learned, Unlearned>> {
        self.learned
    }

    /// The table of the `recall` stage of this number, in the bytes that a store holds.
    pub fn recall(&self, memory: usize) -> &[u8] {
        cast_slice(&self.tables[self.app.recalls[memory].table.clone()])
    }

    /// The same, to restore or edit between ticks.
    pub fn recall_mut(&mut self, memory: usize) -> &mut [u8] {
        cast_slice_mut(&mut self.tables[self.app.recalls[memory].table.clone()])
    }
}
