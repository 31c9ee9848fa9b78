//! One tick, from top to bottom.
//!
//! [`Machine::begin`] applies time to the input and the state. [`Machine::finish`] checks the input, runs
//! the plan from one slot of the ring into the next, checks the result, and commits by moving an index, so
//! a rejected tick changes no state. Last, the life cycle of an app that has one decides what its commands are.
//! A flight record is taken between the two. It holds what `begin` decided, and a replay finishes from there.

use core::ops::{Deref, DerefMut};

use tickwell_plan::{Dtype, Frame};

use crate::life::Phase;
use crate::machine::{Machine, Motion};
use crate::mode::{Mode, ModeCause};
use crate::policy::{Action, Culprit, Fault, GapAction, Halt, OnStale, Rejection};
use crate::rules::TensorRule;

/// When a tick happens.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// The time of its sample, on the sensor's clock. It gives `dt` and gaps.
    pub time_ns: u64,
    /// When it was released, or its oldest live sample arrived, on the host's clock.
    pub due_ns: u64,
    /// The present, on the host's clock.
    pub now_ns: u64,
    /// Where its `dt` inputs come from.
    pub dt: Dt,
}

/// Where a tick's `dt` inputs come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dt {
    /// The time since the last sample.
    #[default]
    FromTime,
    /// The row of inputs.
    FromRow,
    /// The row, and the time where the row has zero.
    FromTimeIfZero,
}

/// What time did to a tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Begun {
    /// Whether the state that is not kept has started again.
    pub has_restarted: bool,
    /// An input whose sensor is stale, for which the tick is rejected.
    pub stale: Option<usize>,
    /// The time of its sample.
    pub time_ns: u64,
}

/// What a tick's output is to an actuator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Command {
    /// The first good output after a cold start. Only this may follow the safe values.
    First,
    /// A later good output.
    Next,
    /// The last good output again.
    Held,
    /// The safe values.
    #[default]
    Safe,
    /// The safe values, because the app is not armed. No timeout follows them.
    Rest,
}

/// What became of a tick.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    /// Why it was rejected, if it was.
    pub rejection: Option<Rejection>,
    /// What [`Machine::output`] now is.
    pub command: Command,
    /// What its other signals are to the tasks that read them, which is the same in every mode.
    pub result: Command,
}

type Breach = (Fault, Option<Culprit>);
type Planned = Result<(), tickwell_plan::Fault>;

impl<M, B, V> Machine<M, B>
where
    M: DerefMut<Target = [f32]>,
    B: Deref<Target = [TensorRule<V>]>,
    V: Deref<Target = [f32]>,
{
    /// The first half of a tick, once the host has put its samples into [`input_mut`](Self::input_mut).
    #[inline]
    pub fn begin(&mut self, moment: Moment) -> Result<Begun, Halt> {
        self.check_sensors(moment.now_ns)?;
        let stale = self.set_ages(moment.now_ns);
        let elapsed_ns = self.last_time_ns.map(|last_ns| moment.time_ns.saturating_sub(last_ns));
        // A tick with a stale sensor takes no sample in, so the next `dt` reaches back past it.
        if stale.is_none() {
            self.last_time_ns = Some(moment.time_ns);
        }
        let gap = self.rules.gap.zip(elapsed_ns).filter(|(gap, ns)| *ns > gap.over_ns && stale.is_none());
        self.gaps += u64::from(gap.is_some());
        let (mut dt, mut dt_ns) = (moment.dt, elapsed_ns.unwrap_or(self.rules.first_dt_ns));
        let mut has_restarted = false;
        if let Some((gap, length_ns)) = gap {
            match gap.action {
                GapAction::Pass => {}
                GapAction::Clamp | GapAction::Reset => (dt, dt_ns) = (Dt::FromTime, gap.over_ns),
                GapAction::Stop => return Err(self.halt(Halt::Gap { length_ns, time_ns: moment.time_ns })),
            }
            if gap.action == GapAction::Reset {
                self.restart();
                has_restarted = true;
            }
        }
        let has_lapsed = self.has_timed_out(moment.now_ns)
            || self
                .rules
                .modes
                .as_ref()
                .is_some_and(|rules| has_restarted || self.is_overdue(rules, moment.time_ns));
        if has_lapsed {
            self.life.lapse(Mode::Disarmed, ModeCause::Timeout);
        }
        let was_interrupted = self.restarts_from_rest() && self.motion == Motion::Interrupted;
        if has_lapsed || was_interrupted || self.life.phase == Phase::Starting {
            self.come_to_rest();
            has_restarted = true;
        }
        if self.restarts_from_rest() && self.motion == Motion::AtRest {
            dt_ns = self.rules.first_dt_ns;
        }
        self.set_dt(dt, dt_ns);
        // A ramp to the safe values needs no sample, so a stale one does not make its commands late.
        self.due_ns = if self.life.phase == Phase::RampingOut { moment.now_ns } else { moment.due_ns };
        Ok(Begun { has_restarted, ..self.begin_recorded(moment.time_ns, stale) })
    }

    /// In place of [`begin`](Self::begin), where the inputs and the state are as that left them in a flight record.
    #[inline]
    pub fn begin_recorded(&mut self, time_ns: u64, stale: Option<usize>) -> Begun {
        if let Some(rules) = self.rules.modes {
            self.set_mode_input(&rules, time_ns);
        }
        Begun { has_restarted: false, stale, time_ns }
    }

    /// The second half: checks the input, calls `plan`, checks its result, and commits it or answers the fault.
    #[inline]
    pub fn finish(&mut self, begun: Begun, plan: impl FnOnce(Frame<'_>) -> Planned) -> Outcome {
        self.finish_on(None, begun, plan)
    }

    /// As [`finish`](Self::finish), but a row that is `lent` is read where it lies, in place of the machine's own.
    /// It must agree with that on the inputs that [`begin`](Self::begin) has set.
    #[inline]
    pub fn finish_on(
        &mut self,
        lent: Option<&[f32]>,
        begun: Begun,
        plan: impl FnOnce(Frame<'_>) -> Planned,
    ) -> Outcome {
        let row = lent.unwrap_or(self.input());
        let planned = match begun.stale {
            Some(input) => Err((Fault::SensorStale, culprit(&self.rules.inputs, row, input, 0))),
            None => self.check_input(row).and_then(|()| self.run(lent, plan)),
        };
        // A guard counts even in a tick whose result is rejected.
        let checks = self.rules.modes.as_ref().filter(|_| planned.is_ok()).map(|rules| self.checks(rules));
        let outcome = match planned.and_then(|()| self.check_result()) {
            Ok(()) => self.accept(),
            Err(breach) => self.reject(breach),
        };
        match self.rules.modes {
            Some(rules) => self.gate(&rules, begun.time_ns, checks, outcome),
            None => outcome,
        }
    }

    #[inline]
    fn accept(&mut self) -> Outcome {
        self.commit();
        let command =
            if matches!(self.motion, Motion::Moving { .. }) { Command::Next } else { Command::First };
        self.motion = Motion::Moving { due_ns: self.due_ns };
        Outcome { rejection: None, command, result: command }
    }

    /// Judges each sensor's silence. A host calls this between ticks too, since a silent clock releases none.
    #[inline]
    pub fn check_sensors(&mut self, now_ns: u64) -> Result<(), Halt> {
        for (index, sensor) in self.sensors.iter_mut().enumerate() {
            let is_stale = sensor.age_ns(now_ns) > sensor.rule.stale_ns;
            sensor.stalls += u64::from(is_stale && !sensor.is_stale);
            sensor.is_stale = is_stale;
            if is_stale && sensor.rule.on_stale == OnStale::Stop {
                self.life.lapse(Mode::Stopped, ModeCause::Fault);
                return Err(Halt::Stale(index));
            }
        }
        Ok(())
    }

    /// Fills the `age` inputs, and gives an input that is too old to run on.
    #[inline]
    fn set_ages(&mut self, now_ns: u64) -> Option<usize> {
        let mut stale = None;
        for sensor in &self.sensors {
            let age_ns = if sensor.rule.is_clock { 0 } else { sensor.age_ns(now_ns) };
            sensor.rule.ages.iter().for_each(|input| input.set(&mut self.memory, age_ns));
            if age_ns > sensor.rule.stale_ns && sensor.rule.on_stale == OnStale::Fault {
                stale.get_or_insert(sensor.rule.input);
            }
        }
        stale
    }

    #[inline]
    fn set_dt(&mut self, dt: Dt, dt_ns: u64) {
        for input in &self.rules.dt {
            if dt == Dt::FromTime || (dt == Dt::FromTimeIfZero && input.is_zero(&self.memory)) {
                input.set(&mut self.memory, dt_ns);
            }
        }
    }

    /// Whether the actuators have gone to their safe values for want of a command.
    #[inline]
    pub(crate) fn has_timed_out(&self, now_ns: u64) -> bool {
        let Motion::Moving { due_ns } = self.motion else { return false };
        self.timeout_ns.is_some_and(|timeout_ns| now_ns.saturating_sub(due_ns) >= timeout_ns)
    }

    #[inline]
    fn check_input(&self, row: &[f32]) -> Result<(), Breach> {
        let is_finite = self.is_all_f32 && self.isa.all_finite(row);
        check(&self.rules.inputs, row, is_finite, [Fault::InputNotFinite, Fault::InputOutOfRange])
    }

    #[inline]
    fn run(&mut self, lent: Option<&[f32]>, plan: impl FnOnce(Frame<'_>) -> Planned) -> Result<(), Breach> {
        let frame = self.frame();
        plan(Frame { input: lent.unwrap_or(frame.input), ..frame }).map_err(|fault| match fault {
            tickwell_plan::Fault::Unanswered { .. } => (Fault::RecallInput, None),
            _ => (Fault::Arithmetic, None),
        })
    }

    /// Also flushes subnormal state to zero, which would slow later ticks many times over.
    #[inline]
    fn check_result(&mut self) -> Result<(), Breach> {
        let (state, output) = (self.slot(self.ring.next()), self.output_buffer(self.good ^ 1));
        let state = &mut self.memory[state];
        let is_finite = self.is_all_f32 && (state.is_empty() || self.isa.flush_and_check(state));
        if !self.is_all_f32 {
            let floats = self.rules.state.iter().filter(|tensor| tensor.span.dtype == Dtype::F32);
            floats.for_each(|tensor| _ = self.isa.flush_and_check(&mut state[tensor.span.words()]));
        }
        check(&self.rules.state, state, is_finite, [Fault::StateNotFinite, Fault::StateOutOfRange])?;
        let output = &self.memory[output];
        let is_finite = self.is_all_f32 && self.isa.all_finite(output);
        check(&self.rules.outputs, output, is_finite, [Fault::OutputNotFinite, Fault::OutputOutOfRange])
    }

    #[cold]
    fn reject(&mut self, (fault, culprit): Breach) -> Outcome {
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
        let command =
            if matches!(self.motion, Motion::Moving { .. }) { Command::Held } else { Command::Safe };
        Outcome { rejection: Some(Rejection { fault, culprit, action }), command, result: command }
    }

    /// Makes the output the safe one, since the run ends for this reason.
    #[cold]
    pub fn halt(&mut self, halt: Halt) -> Halt {
        self.show_safe();
        self.life.lapse(Mode::Stopped, ModeCause::Fault);
        halt
    }

    /// Does the work of a tick and throws the result away, to warm caches. The last tick's output gives
    /// way to the held one.
    pub fn rehearse(&mut self, plan: impl FnOnce(Frame<'_>) -> Planned) {
        self.shown = self.good;
        // The plan is safe on any input, and only the effect on the caches matters.
        let _ = core::hint::black_box((
            self.check_input(self.input()),
            self.run(None, plan),
            self.check_result(),
        ));
    }
}

/// Finds the first value of `row` that is not finite, unless it `is_finite`, and then one that is out of range.
#[inline]
fn check<V: Deref<Target = [f32]>>(
    tensors: &[TensorRule<V>],
    row: &[f32],
    is_finite: bool,
    [not_finite, out_of_range]: [Fault; 2],
) -> Result<(), Breach> {
    for (index, tensor) in tensors.iter().enumerate().filter(|_| !is_finite) {
        if let Some(element) = tensor.span.first_invalid(row) {
            let fault = if tensor.span.dtype.is_float() { not_finite } else { out_of_range };
            return Err((fault, culprit(tensors, row, index, element)));
        }
    }
    for (index, tensor) in tensors.iter().enumerate() {
        if let Some(element) = tensor.first_out_of_range(row) {
            return Err((out_of_range, culprit(tensors, row, index, element)));
        }
    }
    Ok(())
}

#[cold]
fn culprit<V>(tensors: &[TensorRule<V>], row: &[f32], tensor: usize, element: usize) -> Option<Culprit> {
    let span = tensors.get(tensor)?.span;
    (element < span.elements).then(|| Culprit { tensor, element, value: span.get(row, element) })
}
