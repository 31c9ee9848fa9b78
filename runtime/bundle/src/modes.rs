//! An app's life cycle: its description, the rules that follow for the step, and its words for people.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tickwell_tick::{MOST_GUARDS, Mode, ModeCause, ModeRequest, ModeRules, ModeStatus, Ramp, Refusal};

use crate::devices::{default_timeout_ns, shortest_timeout_ns};
use crate::{App, Dtype, Port, limits};

const STARTED: &str = "the run started";
/// Why an app without a life cycle refuses every request.
pub const NO_MODES: &str = "the app has no life cycle; add [mode] to its manifest";

/// The manifest's `[mode]` and `[guard.NAME]` tables. They belong to the main task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Modes {
    /// Where the plan takes the mode: see [`ModeRules::input`]. It is none of the app's inputs.
    pub input: Port,
    /// Where it gives what it has found: see [`ModeRules::checks`]. It is none of the app's outputs.
    pub checks: Port,
    /// Whether the app arms itself.
    pub is_automatic: bool,
    /// Whether it comes back stopped from a run that died while it was armed.
    pub stops_after_crash: bool,
    /// How long it ramps in.
    pub ramp_in_ns: u64,
    /// The time without a good tick that disarms it.
    pub timeout_ns: Option<u64>,
    /// How long the ramp in waits for the first results of the tasks that it needs.
    pub wait_ns: u64,
    /// Its guards, with the dead man's switch and the signal that stops.
    pub guards: Vec<Guard>,
    /// The ramps of each output that has a safe value, by its name.
    pub ramps: BTreeMap<String, Ramp>,
    /// The inputs behind the dead man's switch and the signal that stops. No old sample may stand for them.
    pub switches: Vec<String>,
}

/// A condition that must hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Guard {
    /// What messages call it.
    pub name: String,
    /// Whether it stops the app. Otherwise it disarms it.
    pub stops: bool,
    /// The modes in which it is watched.
    pub during: Vec<Mode>,
}

/// Where an app stands in its life cycle, for people and for JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModeReport {
    /// Its mode.
    pub mode: Mode,
    /// What led there, in words.
    pub cause: String,
    /// Whether a hold keeps it from being armed.
    pub held: bool,
    /// Whether its commands are still on the way to their safe values.
    pub ramping_out: bool,
}

impl ModeReport {
    /// Whether the mode has not changed since the run started disarmed.
    pub fn is_as_started(&self) -> bool {
        self.cause == STARTED
    }
}

impl fmt::Display for ModeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.mode, self.cause)?;
        f.write_str(if self.ramping_out { ", ramping to the safe values" } else { "" })?;
        f.write_str(if self.held { ", held" } else { "" })
    }
}

impl Modes {
    /// The rules for the step of `app`, whose life cycle this is.
    pub fn rules(&self, app: &App) -> ModeRules {
        let set = |has: &dyn Fn(&Guard) -> bool| {
            self.guards.iter().rfold(0, |set, guard| set << 1 | u32::from(has(guard)))
        };
        ModeRules {
            input: self.input.offset,
            checks: self.checks.offset,
            guards: self.guards.len() as u8,
            stops: set(&|guard| guard.stops),
            watched: Mode::ALL.map(|mode| set(&|guard| guard.during.contains(&mode))),
            ramp_in_ns: self.ramp_in_ns,
            ramp_out_ns: self.ramps.values().map(|ramp| ramp.to_safe_ns).max().unwrap_or(0),
            timeout_ns: self
                .timeout_ns
                .or(shortest_timeout_ns(app))
                .unwrap_or(default_timeout_ns(app.tick.period_ns)),
            wait_ns: self.wait_ns,
            is_automatic: self.is_automatic,
            stops_after_crash: self.stops_after_crash,
        }
    }

    /// Tells one app's list of guards from another's, since a latch has only the number of the one that tripped.
    pub fn guards_id(&self) -> u32 {
        let bytes = self.guards.iter().flat_map(|guard| guard.name.bytes().chain([0]));
        bytes.fold(0, |id, byte| id.wrapping_mul(31).wrapping_add(byte.into()))
    }

    fn guard_name(&self, guard: u8) -> &str {
        self.guards.get(usize::from(guard)).map_or("?", |guard| &guard.name)
    }

    /// Words a status.
    pub fn report(&self, ModeStatus { mode, cause, is_held, is_ramping_out }: ModeStatus) -> ModeReport {
        let cause = match cause {
            ModeCause::Start => STARTED,
            ModeCause::Request => "by request",
            ModeCause::Signal => "by its signal",
            ModeCause::Automatic => "it arms itself",
            ModeCause::Timeout => "no good tick in time",
            ModeCause::Fault => "a fault",
            ModeCause::Task => "a task had no fresh result",
            ModeCause::Actuator => "an actuator was lost or timed out",
            ModeCause::Crash => "an earlier run died while armed",
            ModeCause::Damage => "the store was damaged or lost",
            ModeCause::Earlier => "in an earlier run",
            ModeCause::Guard(guard) => &format!("guard `{}`", self.guard_name(guard)),
        };
        ModeReport { mode, cause: cause.into(), held: is_held, ramping_out: is_ramping_out }
    }

    /// Checks it against the description of its task. Its ports are checked with the others.
    pub(crate) fn check(&self, app: &App) -> Result<(), String> {
        let has_floats = |port: &Port, count| port.dtype == Dtype::F32 && port.elements() == count;
        let commands = app.outputs.iter().filter(|output| output.safe.is_some());
        let mut durations = self.ramps.values().map(|ramp| ramp.to_safe_ns).chain([self.ramp_in_ns]);
        let is_sound = self.guards.len() <= MOST_GUARDS
            && has_floats(&self.input, 2)
            && has_floats(&self.checks, 3 + self.guards.len())
            && commands.clone().all(|output| self.ramps.contains_key(&output.port.name))
            && commands.count() == self.ramps.len()
            && durations.all(|ns| limits::RAMP_NS.contains(&ns))
            && self.timeout_ns.is_none_or(|ns| limits::PERIOD_NS.contains(&ns))
            && app.tick.period_ns.is_some();
        if is_sound { Ok(()) } else { Err("its life cycle does not fit it".into()) }
    }
}

impl App {
    /// Says why a request was refused in this `status`, and what to do about it.
    pub fn refusal_text(&self, request: ModeRequest, refusal: Refusal, status: Option<ModeStatus>) -> String {
        let why = match (self.modes.as_ref().zip(status), refusal) {
            (None, _) | (_, Refusal::NoModes) => NO_MODES,
            (Some((modes, status)), Refusal::Stopped) => {
                &format!("the app is stopped ({}); `clear` it first", modes.report(status).cause)
            }
            (Some((modes, _)), Refusal::Guard(guard)) => {
                &format!("guard `{}` does not pass; put that right first", modes.guard_name(guard))
            }
            (_, Refusal::Held) => "the app is held, as it is for an update; `release` it first",
            (_, Refusal::Armed) => "the app is armed; `disarm` it first",
            (_, Refusal::RampingOut) => {
                "its outputs are still ramping to their safe values; try again after that"
            }
            (_, Refusal::NoGoodTick) => "its ticks are rejected, or no sample comes; see to its sensors",
        };
        format!("cannot {}: {why}", request.name())
    }
}
