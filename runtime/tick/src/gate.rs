//! The life cycle's part in a tick: it stands between the plan's results and the actuators.
//!
//! The plan runs in every mode, since the guards and the signal that arms are its results. Each *command*, an output
//! with a [`Ramp`], is then replaced by what the mode allows. So the last good output holds the commands that were last
//! given, and a ramp to the safe values goes on from those.

use core::ops::{Deref, DerefMut};

use crate::life::{Checks, Life, Phase};
use crate::machine::{Machine, Motion};
use crate::mode::{Mode, ModeCause, ModeRequest, ModeRules, ModeStatus, Ramp, Refusal};
use crate::policy::Action;
use crate::rules::TensorRule;
use crate::step::{Command, Outcome};

/// Where a command lies on the way between its safe value and another.
enum Way {
    Safe,
    /// At this share of the way to the plan's result.
    Fresh(f32),
    /// At this share of the way to the command before.
    Last(f32),
}

impl<M, B, V> Machine<M, B>
where
    M: DerefMut<Target = [f32]>,
    B: Deref<Target = [TensorRule<V>]>,
    V: Deref<Target = [f32]>,
{
    /// Where it stands in its life cycle, if it has one.
    #[inline]
    pub fn mode(&self) -> Option<ModeStatus> {
        self.rules.modes.is_some().then(|| self.life.status())
    }

    /// The rules of that life cycle.
    pub fn mode_rules(&self) -> Option<ModeRules> {
        self.rules.modes
    }

    /// Changes the mode between two ticks. The next tick gives the first output that follows from it.
    ///
    /// A host that waits for its samples gives its clock, and can arm the app only while good ticks come. One that
    /// gives none may also arm it before the first tick.
    pub fn request(&mut self, request: ModeRequest, now_ns: Option<u64>) -> Result<(), Refusal> {
        let rules = self.rules.modes.ok_or(Refusal::NoModes)?;
        if self.feigns_running && request == ModeRequest::Release {
            return Err(Refusal::Held);
        }
        now_ns.into_iter().for_each(|now_ns| self.check_timeout(now_ns));
        self.life.request(&rules, request, now_ns.is_none())
    }

    /// Disarms the app if its actuators have timed out. A host calls this between ticks, since a silent clock
    /// releases none.
    #[inline]
    pub fn check_timeout(&mut self, now_ns: u64) {
        if self.rules.modes.is_some() && self.has_timed_out(now_ns) {
            self.life.lapse(Mode::Disarmed, ModeCause::Timeout);
            self.interrupt(self.motion());
        }
    }

    /// What a host must keep across a restart, whatever becomes of the model: 0, or that the app is stopped or may
    /// be armed. The host stores it before the first tick and whenever it changes. It `is_last` in an orderly end.
    ///
    /// A stop may come too late to be stored, so a run that dies while it may be armed counts as stopped.
    #[inline]
    pub fn latch(&self, is_last: bool) -> u32 {
        self.rules.modes.as_ref().map_or(0, |rules| self.life.latch(rules, is_last))
    }

    /// Starts from rest, disarmed or stopped as a stored [`latch`](Self::latch) says. A newer one may have been
    /// lost if the store `is_damaged`.
    pub fn resume_latch(&mut self, latch: u32, is_damaged: bool) {
        if let Some(rules) = &self.rules.modes {
            (self.life, self.streak) = (Life::resumed(rules, latch, is_damaged), 0);
            self.come_to_rest();
        }
    }

    /// Lets time and the life cycle start again, as for a simulator's next episode. A stop and a hold stay.
    pub fn start_again(&mut self) {
        self.last_time_ns = None;
        if self.rules.modes.is_some() {
            self.life.start_again();
            self.come_to_rest();
        }
    }

    /// Has the app run from the next tick on, whatever its guards say. This is for comparing its
    /// outputs on made-up samples, and never for driving anything.
    pub fn assume_running(&mut self) {
        if let Some(rules) = &mut self.rules.modes {
            let ModeRules { input, checks, timeout_ns, .. } = *rules;
            *rules = ModeRules { input, checks, timeout_ns, is_automatic: true, ..ModeRules::default() };
            self.resume_latch(0, false);
            _ = self.request(ModeRequest::Arm, None);
        }
    }

    /// Has the plan do the work of a running app, which stays held at its safe values for good. This is for timing it.
    pub fn feign_running(&mut self) {
        self.start_again();
        self.feigns_running = true;
        _ = self.request(ModeRequest::Hold, None);
    }

    /// The whole state of the life cycle, for a flight record.
    pub fn life_words(&self) -> [u64; 4] {
        self.life.to_words()
    }

    /// The reverse of [`life_words`](Self::life_words), for a replay.
    pub fn restore_life(&mut self, words: [u64; 4]) {
        if self.rules.modes.is_some() {
            self.life = Life::from_words(words);
        }
    }

    /// The time since the last tick. One that does not rise counts as a period, so that every ramp ends.
    fn step_ns(&self, time_ns: u64) -> u64 {
        let elapsed_ns = self.life.last_ns.map(|last_ns| time_ns.saturating_sub(last_ns));
        elapsed_ns.filter(|&ns| ns > 0).unwrap_or(self.rules.first_dt_ns.max(1))
    }

    /// Whether there has been no fresh command for the timeout, by the samples' times.
    pub(crate) fn is_overdue(&self, rules: &ModeRules, time_ns: u64) -> bool {
        let idle_ns = self.life.idle_ns.saturating_add(self.step_ns(time_ns));
        self.life.last_ns.is_some() && idle_ns >= rules.timeout_ns
    }

    /// Gives the plan the mode of the tick at `time_ns`.
    pub(crate) fn set_mode_input(&mut self, rules: &ModeRules, time_ns: u64) {
        let (mode, ramp_ns) = self.life.ahead(rules, self.step_ns(time_ns));
        let mode = if self.feigns_running { Mode::Running } else { mode };
        self.memory[rules.input..][..2]
            .copy_from_slice(&[f32::from(mode as u8), share_in(rules, mode, ramp_ns)]);
    }

    /// What the plan has just found, before its tick is committed.
    pub(crate) fn checks(&self, rules: &ModeRules) -> Checks {
        let found = &self.memory[self.output_buffer(self.good ^ 1)][rules.checks..];
        let guards = found[3..][..rules.guards.into()].iter();
        let failing = guards.rfold(0, |failing, &passes| failing << 1 | u32::from(passes != 1.0));
        let has_results = found[2] == 1.0 || rules.wait_ns == 0;
        Checks { pressed: [found[0] == 1.0, found[1] == 1.0], has_results, failing }
    }

    /// The end of a tick that has been committed or rejected. It has `checks` if its plan ran.
    pub(crate) fn gate(
        &mut self,
        rules: &ModeRules,
        time_ns: u64,
        checks: Option<Checks>,
        tick: Outcome,
    ) -> Outcome {
        let (step_ns, action) = (self.step_ns(time_ns), tick.rejection.map(|rejection| rejection.action));
        let life = &mut self.life;
        let (mode, ramp_ns) = life.ahead(rules, step_ns);
        if let Some(checks) = checks {
            life.guard(rules, mode, checks.failing);
            if action.is_none() && life.mode.is_armed() {
                life.advance(rules, step_ns, checks.has_results);
            }
        }
        match (action, life.phase) {
            (Some(Action::Stop), _) => life.lapse(Mode::Stopped, ModeCause::Fault),
            (None, Phase::Starting) => life.phase = Phase::Moving,
            (None, _) | (Some(Action::Hold), Phase::Moving) | (_, Phase::Resting | Phase::RampingOut) => {}
            (Some(_), _) => life.leave(rules, Mode::Disarmed, ModeCause::Fault),
        }
        let command = self.give_commands(rules, step_ns, share_in(rules, mode, ramp_ns), tick);
        let life = &mut self.life;
        let is_fresh = action.is_none() || life.phase == Phase::RampingOut;
        life.idle_ns = if is_fresh { 0 } else { life.idle_ns.saturating_add(step_ns) };
        life.last_ns = Some(time_ns);
        life.listen(rules, checks.filter(|_| action.is_none()));
        Outcome { command, ..tick }
    }

    fn give_commands(&mut self, rules: &ModeRules, step_ns: u64, share_in: f32, tick: Outcome) -> Command {
        let (Life { phase, ramp_ns, .. }, is_good) = (self.life, tick.rejection.is_none());
        let after_ns = ramp_ns.saturating_add(step_ns);
        self.place_commands(is_good, |Ramp { blends_in, to_safe_ns }| match phase {
            Phase::Moving if !is_good => Way::Last(1.0),
            Phase::Moving => Way::Fresh(if blends_in { share_in } else { 1.0 }),
            Phase::RampingOut if after_ns < to_safe_ns => {
                Way::Last((to_safe_ns - after_ns) as f32 / (to_safe_ns - ramp_ns) as f32)
            }
            _ => Way::Safe,
        });
        match phase {
            Phase::Moving => tick.command,
            Phase::RampingOut if after_ns < rules.ramp_out_ns => {
                self.life.ramp_ns = after_ns;
                // Even a rejected tick has now given the actuators a command.
                if let Motion::Moving { due_ns } = &mut self.motion {
                    *due_ns = self.due_ns;
                }
                Command::Next
            }
            _ => {
                self.life.phase = Phase::Resting;
                Command::Rest
            }
        }
    }

    /// Writes each command into the last good output and the one that is shown.
    fn place_commands(&mut self, is_committed: bool, way: impl Fn(Ramp) -> Way) {
        let [good, shown, last] = [self.good, self.shown, self.good ^ usize::from(is_committed)]
            .map(|buffer| self.output_buffer(buffer).start);
        let safe = self.safe_row().start;
        for (span, ramp) in self.rules.outputs.iter().filter_map(|output| Some((output.span, output.ramp?))) {
            let (from, share) = match way(ramp) {
                Way::Safe => (safe, 1.0),
                Way::Fresh(share) => (good, share),
                Way::Last(share) => (last, share),
            };
            let words = span.words();
            self.memory.copy_within(from + words.start..from + words.end, good + words.start);
            for at in (0..span.elements).filter(|_| share < 1.0 && span.dtype.is_float()) {
                let [safe, other] = [safe, good].map(|row| span.get(&self.memory[row..], at).to_f32());
                // Rounding must not take it beyond either end, where its range may end too.
                let value = (safe * (1.0 - share) + other * share).max(safe.min(other)).min(safe.max(other));
                _ = span.set(&mut self.memory[good..], at, value.into());
            }
            self.memory.copy_within(good + words.start..good + words.end, shown + words.start);
        }
    }
}

/// How much of the ramp in is done.
fn share_in(rules: &ModeRules, mode: Mode, ramp_ns: u64) -> f32 {
    match mode {
        Mode::RampingIn => ramp_ns as f32 / rules.ramp_in_ns.max(1) as f32,
        Mode::Running => 1.0,
        Mode::Disarmed | Mode::Stopped => 0.0,
    }
}
