//! The manifest's `[mode]` and `[guard.NAME]` tables.

use serde::Deserialize;
use tickwell_bundle::{Guard, MOST_GUARDS, Mode, limits};

use crate::constant::Range;
use crate::keys::{Duration, Named, within};
use crate::problem::{At, Problem};

const DEFAULT_RAMP_IN_NS: u64 = 1_000_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Keys {
    arming: Option<Arming>,
    arm: Option<At<String>>,
    clear: Option<At<String>>,
    stop: Option<At<String>>,
    dead_man: Option<At<String>>,
    ramp_in: Option<within!(Duration, limits::RAMP_NS)>,
    timeout: Option<within!(Duration, limits::PERIOD_NS)>,
    needs: Option<Vec<At<String>>>,
    after_crash: Option<Halted>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GuardKeys {
    from: Option<At<String>>,
    range: Option<Range>,
    mode: Option<Halted>,
    during: Option<At<Vec<Mode>>>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Arming {
    Required,
    Automatic,
}

/// The modes that trouble can lead to.
#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Halted {
    Disarmed,
    Stopped,
}

/// What every element of a signal must be, for a check to give 1. A NaN is none of these.
#[derive(Debug)]
pub(crate) enum Test {
    /// At least a half.
    Pressed,
    Zero,
    Within(Range),
}

/// A signal that the life cycle watches.
#[derive(Debug)]
pub(crate) struct Check {
    pub from: At<String>,
    pub test: Test,
    /// The key under `[mode]` that names it, unless a guard's table does.
    pub key: Option<&'static str>,
}

/// An app's life cycle.
#[derive(Debug)]
pub(crate) struct ModeTable {
    pub place: At<()>,
    /// The signal that arms, and the one that clears.
    pub buttons: [Option<Check>; 2],
    pub guards: Vec<(Guard, Check)>,
    /// The tasks without whose results it is not armed, in place of those that its commands and guards read.
    pub needs: Option<Vec<At<String>>>,
    pub is_automatic: bool,
    pub stops_after_crash: bool,
    pub ramp_in_ns: u64,
    pub timeout_ns: Option<u64>,
}

impl ModeTable {
    /// All that it watches.
    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.buttons.iter().flatten().chain(self.guards.iter().map(|(_, check)| check))
    }
}

/// The refusal of `what`, at `place`, in a manifest without `[mode]`.
pub(crate) fn needs_modes<T>(place: &At<T>, what: &str) -> Problem {
    place.problem(format!("{what} needs a life cycle")).help("add a [mode] table, which may be empty")
}

pub(super) fn modes(keys: Option<At<Keys>>, tables: Named<GuardKeys>) -> Result<Option<ModeTable>, Problem> {
    let Some(At { value: keys, span }) = keys else {
        return tables.0.first().map_or(Ok(None), |(name, _)| Err(needs_modes(name, "a guard")));
    };
    let check = |from: Option<At<String>>, key, test| Some(Check { from: from?, test, key: Some(key) });
    let switches = [
        ("stop", keys.stop, Test::Zero, true, &Mode::ALL[..3]),
        ("dead_man", keys.dead_man, Test::Pressed, false, &Mode::ALL[1..3]),
    ];
    let switch = |(key, from, test, stops, during): (&'static str, _, _, _, &[Mode])| {
        Some((Guard { name: key.into(), stops, during: during.into() }, check(from, key, test)?))
    };
    let mut guards: Vec<_> = switches.into_iter().filter_map(switch).collect();
    for (name, table) in tables.0 {
        if guards.len() == MOST_GUARDS {
            return Err(
                name.problem(format!("an app has at most {MOST_GUARDS} guards, with `stop` and `dead_man`"))
            );
        } else if guards.iter().any(|(other, _)| other.name == name.value) {
            return Err(name
                .problem(format!("`{}` under [mode] is a guard of this name", name.value))
                .help("rename it"));
        }
        guards.push(guard(name, table)?);
    }
    Ok(Some(ModeTable {
        place: At { value: (), span },
        buttons: [check(keys.arm, "arm", Test::Pressed), check(keys.clear, "clear", Test::Pressed)],
        guards,
        needs: keys.needs,
        is_automatic: keys.arming == Some(Arming::Automatic),
        stops_after_crash: keys.after_crash != Some(Halted::Disarmed),
        ramp_in_ns: keys.ramp_in.map_or(DEFAULT_RAMP_IN_NS, |ramp| ramp.0.value),
        timeout_ns: keys.timeout.map(|timeout| timeout.0.value),
    }))
}

fn guard(name: At<String>, keys: GuardKeys) -> Result<(Guard, Check), Problem> {
    let can_trip = |during: &[Mode]| !during.is_empty() && !during.contains(&Mode::Stopped);
    if let Some(during) = keys.during.as_ref().filter(|during| !can_trip(&during.value)) {
        return Err(during.problem("this must list some of \"disarmed\", \"ramping_in\" and \"running\""));
    }
    let during = keys.during.map_or(vec![Mode::RampingIn, Mode::Running], |during| during.value);
    let guard = Guard { name: name.value.clone(), stops: keys.mode != Some(Halted::Disarmed), during };
    Ok((
        guard,
        Check {
            from: keys.from.unwrap_or(name),
            test: keys.range.map_or(Test::Zero, Test::Within),
            key: None,
        },
    ))
}
