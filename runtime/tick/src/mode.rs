//! The modes of a robot's life cycle, the requests that change them, and the rules that an app gives for them.

use core::fmt;

use serde::{Deserialize, Serialize};

/// The most guards of an app.
pub const MOST_GUARDS: usize = 32;

/// Whether an app's commands reach its actuators. Its number is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The commands are at their safe values, or on the way there.
    #[default]
    Disarmed = 0,
    /// It has been armed, and the commands are taking over.
    RampingIn = 1,
    /// The commands are the plan's.
    Running = 2,
    /// As `Disarmed`, but it cannot be armed until it is cleared.
    Stopped = 3,
}

impl Mode {
    /// In the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Disarmed, Self::RampingIn, Self::Running, Self::Stopped];

    /// Its name in a manifest and in JSON.
    pub const fn name(self) -> &'static str {
        ["disarmed", "ramping_in", "running", "stopped"][self as usize]
    }

    /// Whether it is ramping in or running.
    pub const fn is_armed(self) -> bool {
        matches!(self, Self::RampingIn | Self::Running)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a host may ask for between two ticks. Asking for what is already so succeeds. Its number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModeRequest {
    /// Start from rest, and ramp in.
    Arm = 0,
    /// Go to the safe values.
    Disarm = 1,
    /// Go to the safe values, and latch.
    Stop = 2,
    /// End a stop. The app is then disarmed.
    Clear = 3,
    /// Let nothing arm the app. It is refused unless the commands are at their safe values.
    Hold = 4,
    /// End a hold.
    Release = 5,
}

impl ModeRequest {
    /// In the order of their numbers.
    pub const ALL: [Self; 6] = [Self::Arm, Self::Disarm, Self::Stop, Self::Clear, Self::Hold, Self::Release];

    /// Its name as a command.
    pub const fn name(self) -> &'static str {
        ["arm", "disarm", "stop", "clear", "hold", "release"][self as usize]
    }
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The app has no life cycle.
    NoModes,
    /// It is stopped.
    Stopped,
    /// It is held.
    Held,
    /// It is armed.
    Armed,
    /// Its commands have yet to reach their safe values.
    RampingOut,
    /// The last tick was rejected or is too long ago, or there has been none.
    NoGoodTick,
    /// The guard of this number does not pass.
    Guard(u8),
}

/// What led to the present mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ModeCause {
    /// The run started.
    #[default]
    Start,
    /// A [`ModeRequest`].
    Request,
    /// The signal that arms, or the one that clears.
    Signal,
    /// The app arms itself.
    Automatic,
    /// There was no good tick in time.
    Timeout,
    /// The policy for faults, gaps or stale samples.
    Fault,
    /// A task that the commands depend on had no fresh result.
    Task,
    /// The run before died while it may have been armed.
    Crash,
    /// A checkpoint that may have held a stop is damaged.
    Damage,
    /// A stop from an earlier run, whose reason is no longer known.
    Earlier,
    /// An actuator was lost, or went to its safe value by itself.
    Actuator,
    /// The guard of this number.
    Guard(u8),
}

impl ModeCause {
    const PLAIN: [Self; 11] = {
        use ModeCause::*;
        [Start, Request, Signal, Automatic, Timeout, Fault, Task, Crash, Damage, Earlier, Actuator]
    };
    const FIRST_GUARD: u8 = 128;

    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Guard(guard) => Self::FIRST_GUARD | guard,
            plain => Self::PLAIN.iter().position(|&other| other == plain).unwrap_or(0) as u8,
        }
    }

    pub(crate) fn from_code(code: u8) -> Self {
        match code.checked_sub(Self::FIRST_GUARD) {
            Some(guard) => Self::Guard(guard),
            None => Self::PLAIN.get(usize::from(code)).copied().unwrap_or(Self::Earlier),
        }
    }
}

/// Where an app stands in its life cycle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ModeStatus {
    /// Its mode.
    pub mode: Mode,
    /// What led there. Running has the cause of the ramp before it.
    pub cause: ModeCause,
    /// Whether [`ModeRequest::Hold`] keeps it from being armed.
    pub is_held: bool,
    /// Whether its commands are still on the way to their safe values.
    pub is_ramping_out: bool,
}

impl ModeStatus {
    /// All of it in one number.
    pub fn to_bits(self) -> u16 {
        let flags = self.mode as u8 | u8::from(self.is_held) << 2 | u8::from(self.is_ramping_out) << 3;
        u16::from_le_bytes([flags, self.cause.code()])
    }

    /// The reverse of [`to_bits`](Self::to_bits).
    pub fn from_bits(bits: u16) -> Self {
        let [flags, cause] = bits.to_le_bytes();
        let (mode, cause) = (Mode::ALL[usize::from(flags & 3)], ModeCause::from_code(cause));
        Self { mode, cause, is_held: flags & 4 != 0, is_ramping_out: flags & 8 != 0 }
    }
}

/// An app's life cycle. A set of guards has a bit for each, by its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ModeRules {
    /// The word of the row of inputs at which the plan takes two floats: the mode's number, and the share of the
    /// ramp in that is done.
    pub input: usize,
    /// The word of the row of outputs at which it gives floats that are 0 or 1: the signal that arms, the one that
    /// clears, whether the tasks that it needs have fresh results, and whether each guard passes.
    pub checks: usize,
    /// How many guards there are.
    pub guards: u8,
    /// The guards that stop the app. The others disarm it.
    pub stops: u32,
    /// The guards that are watched in each mode, by its number.
    pub watched: [u32; 4],
    /// How long it ramps in.
    pub ramp_in_ns: u64,
    /// The longest [`Ramp::to_safe_ns`].
    pub ramp_out_ns: u64,
    /// How much of the samples' time without a good tick disarms it.
    pub timeout_ns: u64,
    /// How long the ramp in waits for the first results of those tasks, or 0 if it needs none.
    pub wait_ns: u64,
    /// Whether it arms itself at the start, and after a timeout, a fault or a task's silence.
    pub is_automatic: bool,
    /// Whether it comes back stopped from a run that may have lost a stop.
    pub stops_after_crash: bool,
}

/// How a command leaves its safe value and returns to it. Only floats take values in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ramp {
    /// Whether the step blends it in from the safe value. If not, the plan sees to that.
    pub blends_in: bool,
    /// How long it takes to return.
    pub to_safe_ns: u64,
}
