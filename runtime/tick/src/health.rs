//! Why a tick is rejected, and what follows.

use core::fmt;

/// Why a tick was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// An input is NaN or infinite.
    InputNotFinite,
    /// An input is outside its range, or an integer input is not a whole number within ±2²⁴.
    InputOutOfRange,
    /// The model used an index outside its tensor, or an integer grew too large to be exact.
    Arithmetic,
    /// The new state holds a NaN or an infinity.
    StateNotFinite,
    /// The new state is outside its range.
    StateOutOfRange,
    /// An output is NaN or infinite.
    OutputNotFinite,
    /// A sensor's latest sample is too old.
    SensorStale,
    /// The key or value for a `recall` stage is not finite, or its label is not a whole number below 2²⁴.
    RecallInput,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InputNotFinite => "an input is not finite",
            Self::InputOutOfRange => "an input is out of range",
            Self::Arithmetic => "an index or integer in the model is out of range",
            Self::StateNotFinite => "the new state is not finite",
            Self::StateOutOfRange => "the new state is out of range",
            Self::OutputNotFinite => "an output is not finite",
            Self::SensorStale => "a sensor is stale",
            Self::RecallInput => {
                "a key or value to recall is not finite, or a label is not a whole number below 2^24"
            }
        })
    }
}

/// What follows a fault. All but `Hold` give an output its safe value, if it has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    /// Repeat the last good output.
    #[default]
    Hold,
    /// Only give the safe values.
    Safe,
    /// Undo the last [`Policy::rewind_ticks`] good ticks, going past no earlier rewind or reset.
    Rewind,
    /// Return to the initial state.
    Reset,
    /// Ask the caller to end the run.
    Stop,
}

/// A second action, for faults that do not go away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Escalation {
    /// It applies to this fault in a row, counted from 1, and to those after it.
    pub after: u32,
    /// What happens then.
    pub action: Action,
}

/// How faults are answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// The answer to a fault.
    pub action: Action,
    /// How far [`Action::Rewind`] goes.
    pub rewind_ticks: usize,
    /// The answer to many faults in a row.
    pub escalation: Option<Escalation>,
}

impl Policy {
    /// The answer to fault number `streak` in a row.
    pub(crate) fn answer(&self, streak: u32) -> Action {
        self.escalation.filter(|escalation| streak >= escalation.after).map_or(self.action, |e| e.action)
    }
}

/// A rejected tick.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rejection {
    /// What was wrong.
    pub fault: Fault,
    /// The first bad value and its place in the region that `fault` names.
    pub culprit: Option<(usize, f32)>,
    /// What was done about it.
    pub action: Action,
}
