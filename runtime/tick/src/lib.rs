//! tickwell's step, for every host: time, checks, the state ring, safe values and the life cycle.
//!
//! ```text
//! sensor ─▶ Timeline ─▶ Intake ─▶ Machine::begin ─▶ Machine::finish ─────▶ Watchdog ─▶ actuator
//!           its time    run it?   gaps, dt, ages,   check ▸ plan ▸         send it, or
//!                                 staleness, rest   check ▸ commit ▸ mode  the safe value?
//! ```
//!
//! `step.rs` is the whole tick. Everything is decided from arguments: this crate reads no clock, and can
//! neither allocate nor call the system. So every host that brings the same samples gets the same bits.
#![no_std]
#![forbid(unsafe_code)]

mod gate;
mod handover;
mod intake;
mod life;
mod machine;
mod mode;
mod policy;
pub mod recall;
mod ring;
mod rules;
mod step;
#[cfg(test)]
mod tests;
mod timeline;
mod watchdog;

pub use handover::{OnStaleResult, Reading, ResultWatch, Stamp};
pub use intake::{Admission, Intake, IntakeRules, Offer};
pub use life::without_guard;
pub use machine::Machine;
pub use mode::{MOST_GUARDS, Mode, ModeCause, ModeRequest, ModeRules, ModeStatus, Ramp, Refusal};
pub use policy::{
    Action, Culprit, Escalation, Fault, FaultPolicy, Gap, GapAction, Halt, OnStale, Overrun, Rejection,
};
pub use ring::SPARE_SLOTS;
pub use rules::{
    MOST_SENSORS, MOST_TIME_INPUTS, Rules, SMALL_CORE_SENSORS, SMALL_CORE_TIME_INPUTS, SensorRule,
    TensorRule, TimeInput,
};
pub use step::{Begun, Command, Dt, Moment, Outcome};
pub use timeline::Timeline;
pub use watchdog::{Reaction, Watchdog};
