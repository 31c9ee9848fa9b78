//! All that a tick reads and writes, and what a host may do with it between ticks.
//!
//! What `finish` gives depends only on the input and on the state, the held output, the streak, the life cycle
//! and the `reach` states before the current one. Whoever saves and restores those continues a run exactly.

use core::ops::{Deref, DerefMut, Range};

use tickwell_plan::{Dtype, Frame, Isa, SLACK, Sizes};

use crate::life::{Life, Phase};
use crate::mode::{Mode, ModeCause};
use crate::ring::{Ring, SPARE_SLOTS};
use crate::rules::{MOST_SENSORS, Rules, SensorRule, TensorRule};

/// Floats in a cache line. Every region starts on one, if the memory does.
const LINE: usize = 16;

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

/// How the state stands to the actuators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Motion {
    /// They are at their safe values, and it is that of a cold start.
    AtRest,
    /// They follow the outputs. The last good tick was due at this time.
    Moving { due_ns: u64 },
    /// They are at their safe values, and it is that of a motion.
    Interrupted,
}

/// A sensor that is watched.
#[derive(Debug)]
pub(crate) struct Sensor {
    pub(crate) rule: SensorRule,
    arrival_ns: Option<u64>,
    pub(crate) is_stale: bool,
    pub(crate) stalls: u64,
}

impl Sensor {
    /// One that has yet to speak is not late.
    #[inline]
    pub(crate) fn age_ns(&self, now_ns: u64) -> u64 {
        self.arrival_ns.map_or(0, |arrival_ns| now_ns.saturating_sub(arrival_ns))
    }
}

/// An app's state, its recent history, its last good output, and what it knows of time.
#[derive(Debug)]
pub struct Machine<M, B> {
    /// It starts with the row of inputs.
    pub(crate) memory: M,
    pub(crate) rules: Rules<B>,
    layout: Layout,
    pub(crate) isa: Isa,
    /// Whether a whole row can be checked as floats in one call.
    pub(crate) is_all_f32: bool,
    pub(crate) ring: Ring,
    /// Which of the two output buffers holds the last good output. A tick writes the other.
    pub(crate) good: usize,
    /// Which holds the last tick's output.
    pub(crate) shown: usize,
    pub(crate) streak: u32,
    pub(crate) reach: usize,
    backwards: bool,
    /// The time of the last sample that was taken in.
    pub(crate) last_time_ns: Option<u64>,
    /// When the present tick was due.
    pub(crate) due_ns: u64,
    pub(crate) gaps: u64,
    /// The shortest timeout of the actuators, if there are any.
    pub(crate) timeout_ns: Option<u64>,
    pub(crate) motion: Motion,
    rests: u64,
    pub(crate) life: Life,
    /// Whether the plan is told that the app runs, whatever its mode.
    pub(crate) feigns_running: bool,
    pub(crate) sensors: heapless::Vec<Sensor, MOST_SENSORS>,
}

impl<M, B, V> Machine<M, B>
where
    M: DerefMut<Target = [f32]>,
    B: Deref<Target = [TensorRule<V>]>,
    V: Deref<Target = [f32]>,
{
    /// A machine at its `initial` state. `safe` is the row of safe outputs, with zero where there is none.
    /// Either may leave out the zeros at its end.
    ///
    /// # Panics
    /// If `memory` is shorter than [`Rules::floats`], `initial` or `safe` is longer than its region,
    /// or the ring is too short for the policy.
    pub fn new(mut memory: M, rules: Rules<B>, isa: Isa, initial: &[f32], safe: &[f32]) -> Self {
        assert!(rules.policy.rewind_ticks as usize <= rules.history, "the ring is too short for the policy");
        let layout = Layout::new(rules.sizes, rules.history);
        memory[..layout.end].fill(0.0);
        memory[layout.initial..][..rules.sizes.state][..initial.len()].copy_from_slice(initial);
        memory[layout.safe..][..rules.sizes.output][..safe.len()].copy_from_slice(safe);
        let is_f32 = |tensors: &B| tensors.iter().all(|tensor| tensor.span.dtype == Dtype::F32);
        let is_all_f32 = is_f32(&rules.inputs) && is_f32(&rules.state) && is_f32(&rules.outputs);
        let mut machine = Self {
            memory,
            is_all_f32,
            ring: Ring::new(rules.history),
            rules,
            layout,
            isa,
            good: 0,
            shown: 0,
            streak: 0,
            reach: 0,
            backwards: false,
            last_time_ns: None,
            due_ns: 0,
            gaps: 0,
            timeout_ns: None,
            motion: Motion::AtRest,
            rests: 0,
            life: Life::default(),
            feigns_running: false,
            sensors: heapless::Vec::new(),
        };
        machine.reset();
        machine.come_to_rest();
        machine
    }

    /// Says that the outputs drive an actuator, which is at its safe value now, and returns to it after
    /// `timeout_ns` without a good output. The state that is not kept starts again, now and each such time.
    pub fn drive(&mut self, timeout_ns: u64) {
        self.timeout_ns = Some(self.timeout_ns.map_or(timeout_ns, |other| other.min(timeout_ns)));
        self.streak = 0;
        self.come_to_rest();
    }

    /// The shortest timeout of the actuators that it drives.
    pub fn timeout_ns(&self) -> Option<u64> {
        self.timeout_ns
    }

    /// Whether its state starts again after the safe values: if it drives actuators, or has a life cycle.
    #[inline]
    pub fn restarts_from_rest(&self) -> bool {
        self.timeout_ns.is_some() || self.rules.modes.is_some()
    }

    /// The number of the present motion. It rises each time that the state starts from rest.
    pub fn motion(&self) -> u64 {
        self.rests
    }

    /// When the last tick's output was due. An actuator's timeout counts from then.
    #[inline]
    pub fn due_ns(&self) -> u64 {
        self.due_ns
    }

    /// Whether the next good tick will be the first of a motion.
    #[inline]
    pub fn is_at_rest(&self) -> bool {
        self.motion == Motion::AtRest
    }

    /// Says that an actuator has been at its safe value during that [`motion`](Self::motion).
    #[inline]
    pub fn interrupt(&mut self, motion: u64) {
        if motion == self.rests && self.motion != Motion::AtRest {
            self.motion = Motion::Interrupted;
            self.life.lapse(Mode::Disarmed, ModeCause::Actuator);
        }
    }

    /// As a cold start, but for the state that is kept.
    pub(crate) fn come_to_rest(&mut self) {
        self.restart();
        if self.life.phase == Phase::Moving {
            self.life.lapse(Mode::Disarmed, ModeCause::Timeout);
        }
        // Until a tick succeeds, the output to hold is the safe one, unless a command is still on its way there.
        let (safe, held) = (self.layout.safe, self.output_buffer(self.good).start);
        let is_ramping_out = self.life.phase == Phase::RampingOut;
        for output in self.rules.outputs.iter().filter(|output| !is_ramping_out || output.ramp.is_none()) {
            let words = output.span.words();
            self.memory.copy_within(safe + words.start..safe + words.end, held + words.start);
        }
        (self.shown, self.motion, self.rests) = (self.good, Motion::AtRest, self.rests + 1);
    }

    /// Watches one more sensor. They are numbered from 0.
    ///
    /// # Panics
    /// If it already watches [`MOST_SENSORS`].
    pub fn watch(&mut self, rule: SensorRule) {
        let sensor = Sensor { rule, arrival_ns: None, is_stale: false, stalls: 0 };
        assert!(self.sensors.push(sensor).is_ok(), "there are too many sensors");
    }

    /// Notes when the latest sample of a sensor came, if that one is watched.
    #[inline]
    pub fn hear(&mut self, sensor: usize, arrival_ns: u64) {
        if let Some(sensor) = self.sensors.get_mut(sensor) {
            sensor.arrival_ns = Some(arrival_ns);
        }
    }

    /// How often each sensor has gone stale.
    pub fn stalls(&self) -> impl Iterator<Item = u64> {
        self.sensors.iter().map(|sensor| sensor.stalls)
    }

    /// How many gaps there have been.
    pub fn gaps(&self) -> u64 {
        self.gaps
    }

    /// The row of inputs.
    #[inline]
    pub fn input(&self) -> &[f32] {
        &self.memory[..self.rules.sizes.input]
    }

    /// Where ticks take their input from. It keeps its values, and gaps between ports must stay zero.
    #[inline]
    pub fn input_mut(&mut self) -> &mut [f32] {
        &mut self.memory[..self.rules.sizes.input]
    }

    #[inline]
    pub(crate) fn frame(&mut self) -> Frame<'_> {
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

    /// Makes what the plan wrote the state and the last good output.
    #[inline]
    pub(crate) fn commit(&mut self) {
        self.push(|_| {});
        self.good ^= 1;
        (self.shown, self.streak) = (self.good, 0);
    }

    /// Makes the output the safe one, which stops any motion.
    pub(crate) fn show_safe(&mut self) {
        self.shown = self.good ^ 1;
        let (good, shown) = (self.output_buffer(self.good).start, self.output_buffer(self.shown).start);
        for output in self.rules.outputs.iter() {
            let (from, words) = (if output.is_kept { good } else { self.layout.safe }, output.span.words());
            self.memory.copy_within(from + words.start..from + words.end, shown + words.start);
        }
        if self.motion != Motion::AtRest {
            self.motion = Motion::Interrupted;
        }
    }

    pub(crate) fn safe_row(&self) -> Range<usize> {
        self.layout.safe..self.layout.safe + self.rules.sizes.output
    }

    #[inline]
    pub(crate) fn slot(&self, index: usize) -> Range<usize> {
        let start = self.layout.slots + index * self.layout.slot_stride;
        start..start + self.rules.sizes.state
    }

    #[inline]
    pub(crate) fn output_buffer(&self, index: usize) -> Range<usize> {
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
        self.forget();
        let (initial, head) = (self.layout.initial, self.slot(self.ring.head()));
        self.memory.copy_within(initial..initial + head.len(), head.start);
    }

    /// Returns the state that is not kept to its initial values, and forgets the history.
    pub fn restart(&mut self) {
        self.forget();
        let (initial, head) = (self.layout.initial, self.slot(self.ring.head()).start);
        for words in self.rules.state.iter().filter(|state| !state.is_kept).map(|state| state.span.words()) {
            self.memory.copy_within(initial + words.start..initial + words.end, head + words.start);
        }
    }

    /// Lets `write` replace the state, and forgets the history.
    pub fn replace(&mut self, write: impl FnOnce(&mut [f32])) {
        let head = self.slot(self.ring.head());
        write(&mut self.memory[head]);
        self.forget();
        // Actuators that are at rest must not start from it.
        if self.motion == Motion::AtRest {
            self.motion = Motion::Interrupted;
        }
    }

    fn forget(&mut self) {
        self.ring.forget();
        self.reach = 0;
    }

    /// Commits the state that `write` gives, as a good tick would. This restores a saved history.
    pub fn push(&mut self, write: impl FnOnce(&mut [f32])) {
        let next = self.slot(self.ring.next());
        write(&mut self.memory[next]);
        self.ring.commit();
        self.reach = (self.reach + 1).min(self.rules.policy.rewind_ticks as usize);
    }

    /// Restores a saved streak, and lets `write` restore the held output.
    pub fn restore_health(&mut self, streak: u32, write: impl FnOnce(&mut [f32])) {
        let held = self.output_buffer(self.good);
        write(&mut self.memory[held]);
        self.shown = self.good;
        self.streak = streak;
    }
}
