//! The step, and all the memory that it uses.
//!
//! What a later tick gives depends only on its input and on the state, the held output, the streak and
//! the `reach` states before the current one. Whoever saves and restores those continues a run exactly.

use core::ops::{Deref, DerefMut, Range};

use tickwell_plan::{Frame, Isa, SLACK, Sizes};

use crate::check::{Bound, first_breach};
use crate::health::{Action, Fault, Policy, Rejection};
use crate::ring::{Ring, SPARE_SLOTS};

/// Floats in a cache line. Every region starts on one, if the memory does.
const LINE: usize = 16;

/// What a machine checks, and how it answers faults.
#[derive(Clone, Debug)]
pub struct Rules<B> {
    /// The plan's sizes.
    pub sizes: Sizes,
    /// Limits on inputs, beyond being finite.
    pub input_bounds: B,
    /// Limits on state, beyond being finite.
    pub state_bounds: B,
    /// The answer to faults.
    pub policy: Policy,
    /// How many earlier states the ring holds: at least `policy.rewind_ticks`.
    pub history: usize,
}

impl<B> Rules<B> {
    /// How many floats of memory a machine needs.
    pub fn floats(&self) -> usize {
        Layout::new(self.sizes, self.history).end
    }
}

/// Where the regions start. Those that every tick uses come first, in the order that it splits them.
#[derive(Clone, Copy, Debug)]
struct Layout {
    outputs: usize,
    output_stride: usize,
    scratch: usize,
    slots: usize,
    slot_stride: usize,
    initial: usize,
    safe: usize,
    end: usize,
}

impl Layout {
    fn new(sizes: Sizes, history: usize) -> Self {
        let padded = |floats: usize| (floats + SLACK).next_multiple_of(LINE);
        let (output_stride, slot_stride) = (padded(sizes.output), padded(sizes.state));
        let outputs = padded(sizes.input);
        let scratch = outputs + 2 * output_stride;
        let slots = scratch + padded(sizes.scratch);
        let initial = slots + (history + SPARE_SLOTS) * slot_stride;
        let safe = initial + slot_stride;
        Self { outputs, output_stride, scratch, slots, slot_stride, initial, safe, end: safe + output_stride }
    }
}

/// A model's state, its recent history and its last good output.
#[derive(Debug)]
pub struct Machine<M, B> {
    memory: M,
    rules: Rules<B>,
    layout: Layout,
    isa: Isa,
    ring: Ring,
    /// Which of the two output buffers holds the last good output. A tick writes the other.
    good: usize,
    /// Which holds the last tick's output.
    shown: usize,
    streak: u32,
    reach: usize,
    backwards: bool,
}

impl<M, B, V> Machine<M, B>
where
    M: DerefMut<Target = [f32]>,
    B: Deref<Target = [Bound<V>]>,
    V: Deref<Target = [f32]>,
{
    /// A machine at its `initial` state. `safe` has each output's safe value, or NaN where there is none.
    ///
    /// # Panics
    /// If `memory` is shorter than [`Rules::floats`], `initial` or `safe` is not as long as its region,
    /// or the ring is too short for the policy.
    pub fn new(mut memory: M, rules: Rules<B>, isa: Isa, initial: &[f32], safe: &[f32]) -> Self {
        assert!(rules.policy.rewind_ticks <= rules.history, "the ring is too short for the fault policy");
        let layout = Layout::new(rules.sizes, rules.history);
        memory[..layout.end].fill(0.0);
        memory[layout.initial..][..rules.sizes.state].copy_from_slice(initial);
        memory[layout.safe..][..rules.sizes.output].copy_from_slice(safe);
        let ring = Ring::new(rules.history);
        let mut machine = Self {
            memory,
            rules,
            layout,
            isa,
            ring,
            good: 0,
            shown: 0,
            streak: 0,
            reach: 0,
            backwards: false,
        };
        machine.reset();
        // Until a tick succeeds, the output to hold is the safe one.
        machine.show_safe();
        machine.good = machine.shown;
        machine
    }

    /// Where the next step takes its input from. Gaps between ports must stay zero.
    pub fn input_mut(&mut self) -> &mut [f32] {
        &mut self.memory[..self.rules.sizes.input]
    }

    /// Checks the input, calls `plan`, checks its result, and commits it or answers the fault.
    #[inline]
    pub fn step(
        &mut self,
        plan: impl FnOnce(Frame<'_>) -> Result<(), tickwell_plan::Fault>,
    ) -> Result<(), Rejection> {
        if let Err((fault, culprit)) = self.attempt(plan) {
            return Err(Rejection { fault, culprit, action: self.answer_fault() });
        }
        self.ring.commit();
        self.good ^= 1;
        self.shown = self.good;
        self.streak = 0;
        self.reach = (self.reach + 1).min(self.rules.policy.rewind_ticks);
        Ok(())
    }

    /// Does the work of a step and throws the result away, to warm caches. The last tick's output gives
    /// way to the held one.
    pub fn rehearse(&mut self, mut plan: impl FnMut(Frame<'_>) -> Result<(), tickwell_plan::Fault>) {
        self.shown = self.good;
        if let Err((Fault::InputNotFinite | Fault::InputOutOfRange, _)) = self.attempt(&mut plan) {
            // The plan is safe on any input, and only its side effect on the caches matters.
            let _ = plan(self.frame());
        }
    }

    #[inline]
    fn attempt(
        &mut self,
        plan: impl FnOnce(Frame<'_>) -> Result<(), tickwell_plan::Fault>,
    ) -> Result<(), (Fault, Option<(usize, f32)>)> {
        let not_finite = |values: &[f32]| values.iter().copied().enumerate().find(|(_, v)| !v.is_finite());
        let input = &self.memory[..self.rules.sizes.input];
        if !self.isa.all_finite(input) {
            return Err((Fault::InputNotFinite, not_finite(input)));
        }
        if let Some(at) = first_breach(&self.rules.input_bounds, input) {
            return Err((Fault::InputOutOfRange, Some((at, input[at]))));
        }
        plan(self.frame()).map_err(|fault| match fault {
            tickwell_plan::Fault::Unanswered { .. } => (Fault::RecallInput, None),
            _ => (Fault::Arithmetic, None),
        })?;
        let (state, output) = (self.slot(self.ring.next()), self.output_buffer(self.good ^ 1));
        let state = &mut self.memory[state];
        if !state.is_empty() && !self.isa.flush_and_check(state) {
            return Err((Fault::StateNotFinite, not_finite(state)));
        }
        if let Some(at) = first_breach(&self.rules.state_bounds, state) {
            return Err((Fault::StateOutOfRange, Some((at, state[at]))));
        }
        let output = &self.memory[output];
        if !self.isa.all_finite(output) {
            return Err((Fault::OutputNotFinite, not_finite(output)));
        }
        Ok(())
    }

    #[inline]
    fn frame(&mut self) -> Frame<'_> {
        let Layout { outputs, output_stride, scratch, slots, slot_stride, .. } = self.layout;
        let (input, rest) = self.memory.split_at_mut(outputs);
        let (both_outputs, rest) = rest.split_at_mut(scratch - outputs);
        let (scratch, ring) = rest.split_at_mut(slots - scratch);
        let (head, next) = (self.ring.head() * slot_stride, self.ring.next() * slot_stride);
        let (low, high) = ring.split_at_mut(head.max(next));
        let (low, high) = (&mut low[head.min(next)..][..slot_stride], &mut high[..slot_stride]);
        let (state, next_state) = if head < next { (low, high) } else { (high, low) };
        let output = &mut both_outputs[(self.good ^ 1) * output_stride..][..output_stride];
        self.backwards = !self.backwards;
        Frame { input, state, next_state, output, scratch, backwards: self.backwards }
    }

    #[cold]
    fn answer_fault(&mut self) -> Action {
        self.streak = self.streak.saturating_add(1);
        let action = self.rules.policy.answer(self.streak);
        match action {
            Action::Rewind => _ = self.rewind(self.reach),
            Action::Reset => self.reset(),
            Action::Hold | Action::Safe | Action::Stop => {}
        }
        self.shown = self.good;
        if action != Action::Hold {
            self.show_safe();
        }
        action
    }

    fn show_safe(&mut self) {
        self.shown = self.good ^ 1;
        let (good, shown) = (self.output_buffer(self.good).start, self.output_buffer(self.shown).start);
        for at in 0..self.rules.sizes.output {
            let safe = self.memory[self.layout.safe + at];
            self.memory[shown + at] = if safe.is_nan() { self.memory[good + at] } else { safe };
        }
    }

    fn slot(&self, index: usize) -> Range<usize> {
        let start = self.layout.slots + index * self.layout.slot_stride;
        start..start + self.rules.sizes.state
    }

    fn output_buffer(&self, index: usize) -> Range<usize> {
        let start = self.layout.outputs + index * self.layout.output_stride;
        start..start + self.rules.sizes.output
    }

    /// The last tick's output.
    pub fn output(&self) -> &[f32] {
        &self.memory[self.output_buffer(self.shown)]
    }

    /// The last good output.
    pub fn held(&self) -> &[f32] {
        &self.memory[self.output_buffer(self.good)]
    }

    /// The current state.
    pub fn state(&self) -> &[f32] {
        &self.memory[self.slot(self.ring.head())]
    }

    /// The state `ticks` good ticks ago, if the ring still holds it.
    pub fn past(&self, ticks: usize) -> Option<&[f32]> {
        self.ring.back(ticks).map(|slot| &self.memory[self.slot(slot)])
    }

    /// How far [`rewind`](Self::rewind) can go.
    pub fn depth(&self) -> usize {
        self.ring.depth()
    }

    /// How far a fault would rewind.
    pub fn reach(&self) -> usize {
        self.reach
    }

    /// How many ticks in a row have been rejected.
    pub fn streak(&self) -> u32 {
        self.streak
    }

    /// Undoes `ticks` good ticks. Changes nothing, and says so, if that is more than [`depth`](Self::depth).
    pub fn rewind(&mut self, ticks: usize) -> bool {
        let done = self.ring.rewind(ticks);
        if done {
            self.reach = 0;
        }
        done
    }

    /// Returns to the initial state, and forgets the history.
    pub fn reset(&mut self) {
        self.replace(|_| {});
        let (initial, head) = (self.layout.initial, self.slot(self.ring.head()));
        self.memory.copy_within(initial..initial + head.len(), head.start);
    }

    /// Lets `write` replace the state, and forgets the history.
    pub fn replace(&mut self, write: impl FnOnce(&mut [f32])) {
        let head = self.slot(self.ring.head());
        write(&mut self.memory[head]);
        self.ring.forget();
        self.reach = 0;
    }

    /// Commits the state that `write` gives, as a good tick would. This restores a saved history.
    pub fn push(&mut self, write: impl FnOnce(&mut [f32])) {
        let next = self.slot(self.ring.next());
        write(&mut self.memory[next]);
        self.ring.commit();
        self.reach = (self.reach + 1).min(self.rules.policy.rewind_ticks);
    }

    /// Restores a saved streak, and lets `write` restore the held output.
    pub fn restore_health(&mut self, streak: u32, write: impl FnOnce(&mut [f32])) {
        let held = self.output_buffer(self.good);
        write(&mut self.memory[held]);
        self.shown = self.good;
        self.streak = streak;
    }
}
