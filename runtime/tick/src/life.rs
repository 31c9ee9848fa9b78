//! The life cycle's transitions.
//!
//! ```text
//!              arm                  after the ramp
//! Disarmed ──────────▶ RampingIn ──────────────────▶ Running
//!  ▲    ▲                  └─────────────┬──────────────┘
//!  │    └─ disarm, guard, fault, timeout ┤
//!  └── clear ── Stopped ◀── stop, guard ─┘
//! ```
//!
//! Nothing but [`Life::arm`] leads to motion, and it takes effect on the very next tick or not at all.

use crate::mode::{Mode, ModeCause, ModeRequest, ModeRules, ModeStatus, Refusal};

/// A latch that says nothing, and one of a run that may be armed. Any other is a stop.
const UNLATCHED: u32 = 0;
const MAY_BE_ARMED: u32 = 1;

/// A stored latch, for an app whose guards are not those of the one that stored it.
pub fn without_guard(latch: u32) -> u32 {
    match ModeStatus::from_bits(latch as u16) {
        status @ ModeStatus { cause: ModeCause::Guard(_), .. } => {
            ModeStatus { cause: ModeCause::Earlier, ..status }.to_bits().into()
        }
        _ => latch,
    }
}

/// What the commands do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// They are at their safe values.
    #[default]
    Resting = 0,
    /// They still are, and the next tick is the first of a motion.
    Starting = 1,
    Moving = 2,
    RampingOut = 3,
}

/// What a tick's plan found.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Checks {
    /// The signal that arms, and the one that clears.
    pub(crate) pressed: [bool; 2],
    /// Whether every task that the commands depend on has a fresh result.
    pub(crate) has_results: bool,
    /// The guards that do not pass.
    pub(crate) failing: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Life {
    pub(crate) mode: Mode,
    cause: ModeCause,
    is_held: bool,
    pub(crate) phase: Phase,
    /// Whether the ramp in is held at its start, until the other tasks have given their first results.
    is_waiting: bool,
    /// How long that wait, or the present ramp, has lasted.
    pub(crate) ramp_ns: u64,
    /// The time of the last tick, and how long before it the last fresh command was given.
    pub(crate) last_ns: Option<u64>,
    pub(crate) idle_ns: u64,
    /// Whether the last tick was good, and if so, the guards that did not pass.
    failing: Option<u32>,
    /// Whether it was good and had each signal of [`Checks::pressed`] at 0. Only then is a 1 a new press.
    released: [bool; 2],
}

fn first(guards: u32) -> Option<u8> {
    (guards != 0).then_some(guards.trailing_zeros() as u8)
}

impl Life {
    pub(crate) fn status(&self) -> ModeStatus {
        let Self { mode, cause, is_held, phase, .. } = *self;
        ModeStatus { mode, cause, is_held, is_ramping_out: phase == Phase::RampingOut }
    }

    /// The mode of a good tick that comes `step_ns` after the last, and how long its ramp in has lasted.
    pub(crate) fn ahead(&self, rules: &ModeRules, step_ns: u64) -> (Mode, u64) {
        let ramp_ns = if self.is_waiting { 0 } else { self.ramp_ns.saturating_add(step_ns) };
        // Even a ramp of no length waits for the other tasks.
        let must_wait = self.is_waiting && rules.wait_ns > 0;
        let is_done = self.mode == Mode::RampingIn && ramp_ns >= rules.ramp_in_ns && !must_wait;
        (if is_done { Mode::Running } else { self.mode }, ramp_ns)
    }

    /// Takes an armed app through a good tick.
    pub(crate) fn advance(&mut self, rules: &ModeRules, step_ns: u64, has_results: bool) {
        let waited_ns = self.ramp_ns.saturating_add(step_ns);
        (self.mode, self.ramp_ns) = self.ahead(rules, step_ns);
        if has_results {
            self.is_waiting = false;
        } else if self.is_waiting && waited_ns <= rules.wait_ns {
            self.ramp_ns = waited_ns;
        } else {
            // When the results came back, nothing would ramp them in.
            self.leave(rules, Mode::Disarmed, ModeCause::Task);
        }
    }

    /// `may_be_first` is for a host whose next tick, if there has been none, is sure to come at once.
    pub(crate) fn request(
        &mut self,
        rules: &ModeRules,
        request: ModeRequest,
        may_be_first: bool,
    ) -> Result<(), Refusal> {
        match request {
            ModeRequest::Arm => return self.arm(rules, ModeCause::Request, may_be_first),
            ModeRequest::Disarm => self.leave(rules, Mode::Disarmed, ModeCause::Request),
            ModeRequest::Stop => self.leave(rules, Mode::Stopped, ModeCause::Request),
            ModeRequest::Clear => return self.clear(rules, ModeCause::Request),
            ModeRequest::Hold => match self.phase {
                Phase::Resting => self.is_held = true,
                Phase::Starting | Phase::Moving => return Err(Refusal::Armed),
                Phase::RampingOut => return Err(Refusal::RampingOut),
            },
            ModeRequest::Release => self.is_held = false,
        }
        Ok(())
    }

    fn arm(&mut self, rules: &ModeRules, cause: ModeCause, may_be_first: bool) -> Result<(), Refusal> {
        match self.mode {
            Mode::RampingIn | Mode::Running => return Ok(()),
            Mode::Stopped => return Err(Refusal::Stopped),
            Mode::Disarmed if self.is_held => return Err(Refusal::Held),
            Mode::Disarmed if self.phase == Phase::RampingOut => return Err(Refusal::RampingOut),
            Mode::Disarmed => {}
        }
        let unknown = (may_be_first && self.last_ns.is_none()).then_some(0);
        let failing = self.failing.or(unknown).ok_or(Refusal::NoGoodTick)?;
        let [disarmed, ramping_in, ..] = rules.watched;
        if let Some(guard) = first(failing & (disarmed | ramping_in)) {
            return Err(Refusal::Guard(guard));
        }
        (self.mode, self.cause, self.phase) = (Mode::RampingIn, cause, Phase::Starting);
        (self.is_waiting, self.ramp_ns) = (true, 0);
        Ok(())
    }

    fn clear(&mut self, rules: &ModeRules, cause: ModeCause) -> Result<(), Refusal> {
        if self.mode != Mode::Stopped {
            return Ok(());
        }
        let stopping = self.failing.unwrap_or(0) & rules.stops & rules.watched[Mode::Disarmed as usize];
        if let Some(guard) = first(stopping) {
            return Err(Refusal::Guard(guard));
        }
        (self.mode, self.cause) = (Mode::Disarmed, cause);
        Ok(())
    }

    /// Heads for the safe values. A stop stays as it is, with its first cause.
    pub(crate) fn leave(&mut self, rules: &ModeRules, mode: Mode, cause: ModeCause) {
        if self.mode != Mode::Stopped {
            (self.mode, self.cause) = (mode, cause);
        }
        match self.phase {
            Phase::Moving if rules.ramp_out_ns > 0 => (self.phase, self.ramp_ns) = (Phase::RampingOut, 0),
            Phase::Moving | Phase::Starting => self.phase = Phase::Resting,
            Phase::Resting | Phase::RampingOut => {}
        }
    }

    /// Says that the actuators are at their safe values already, and that what the last tick saw is out of date.
    pub(crate) fn lapse(&mut self, mode: Mode, cause: ModeCause) {
        if self.mode.is_armed() {
            (self.mode, self.cause) = (mode, cause);
        }
        *self = Self { mode: self.mode, cause: self.cause, is_held: self.is_held, ..Self::default() };
    }

    /// Acts on the guards that fail in a tick whose plan has run in this `mode`.
    pub(crate) fn guard(&mut self, rules: &ModeRules, mode: Mode, failing: u32) {
        let tripped = failing & rules.watched[mode as usize];
        // Until the first command has gone out, a guard only cancels the arming.
        let may_stop =
            if self.phase == Phase::Starting { rules.watched[Mode::Disarmed as usize] } else { !0 };
        match (first(tripped & may_stop & rules.stops), first(tripped)) {
            (Some(guard), _) => self.leave(rules, Mode::Stopped, ModeCause::Guard(guard)),
            (None, Some(guard)) if self.mode.is_armed() => {
                self.leave(rules, Mode::Disarmed, ModeCause::Guard(guard));
            }
            _ => {}
        }
    }

    /// Acts on the signals of a tick, if it was good. A press that is refused is spent.
    pub(crate) fn listen(&mut self, rules: &ModeRules, checks: Option<Checks>) {
        self.failing = checks.map(|checks| checks.failing);
        let Some(Checks { pressed, .. }) = checks else { return self.released = [false; 2] };
        let [arms, clears] = [0, 1].map(|signal| pressed[signal] && self.released[signal]);
        self.released = pressed.map(|is_pressed| !is_pressed);
        use ModeCause::{Actuator, Fault, Start, Task, Timeout};
        let may_arm_itself = matches!(self.cause, Start | Timeout | Fault | Task | Actuator);
        if arms || (rules.is_automatic && may_arm_itself) {
            _ = self.arm(rules, if arms { ModeCause::Signal } else { ModeCause::Automatic }, false);
        }
        if clears {
            _ = self.clear(rules, ModeCause::Signal);
        }
    }

    /// As at the start of a run, but for a stop and a hold.
    pub(crate) fn start_again(&mut self) {
        self.lapse(Mode::Disarmed, ModeCause::Start);
        if self.mode == Mode::Disarmed {
            self.cause = ModeCause::Start;
        }
    }

    pub(crate) fn latch(&self, rules: &ModeRules, is_last: bool) -> u32 {
        let may_be_armed = rules.is_automatic || self.mode.is_armed();
        match self.mode {
            Mode::Stopped => {
                ModeStatus { mode: self.mode, cause: self.cause, ..Default::default() }.to_bits().into()
            }
            _ if may_be_armed && rules.stops_after_crash && !is_last => MAY_BE_ARMED,
            _ => UNLATCHED,
        }
    }

    /// That of a run which finds this `latch`.
    pub(crate) fn resumed(rules: &ModeRules, latch: u32, is_damaged: bool) -> Self {
        let cause = match latch {
            MAY_BE_ARMED if rules.stops_after_crash => ModeCause::Crash,
            UNLATCHED if rules.stops_after_crash && is_damaged => ModeCause::Damage,
            UNLATCHED | MAY_BE_ARMED => return Self::default(),
            _ => match ModeStatus::from_bits(latch as u16).cause {
                ModeCause::Guard(guard) if guard >= rules.guards => ModeCause::Earlier,
                cause => cause,
            },
        };
        Self { mode: Mode::Stopped, cause, ..Self::default() }
    }

    /// All of it, as docs/formats/flight-record.md has it.
    pub(crate) fn to_words(self) -> [u64; 4] {
        let [arm, clear] = self.released;
        let flags = [arm, clear, self.failing.is_some(), self.last_ns.is_some(), self.is_waiting];
        let flags = flags.iter().rfold(0, |bits, &flag| bits << 1 | u64::from(flag));
        let small = u64::from(self.status().to_bits()) | (self.phase as u64) << 16 | flags << 18;
        let failing = u64::from(self.failing.unwrap_or(0));
        [small | failing << 32, self.ramp_ns, self.last_ns.unwrap_or(0), self.idle_ns]
    }

    pub(crate) fn from_words([small, ramp_ns, last_ns, idle_ns]: [u64; 4]) -> Self {
        let ModeStatus { mode, cause, is_held, .. } = ModeStatus::from_bits(small as u16);
        let phases = [Phase::Resting, Phase::Starting, Phase::Moving, Phase::RampingOut];
        let [arm, clear, was_good, has_ticked, is_waiting] =
            [18, 19, 20, 21, 22].map(|bit| small >> bit & 1 != 0);
        Self {
            mode,
            cause,
            is_held,
            phase: phases[(small >> 16) as usize & 3],
            is_waiting,
            ramp_ns,
            last_ns: has_ticked.then_some(last_ns),
            idle_ns,
            failing: was_good.then_some((small >> 32) as u32),
            released: [arm, clear],
        }
    }
}
