//! `phase`: how far a cycle has come, from 0 up to 1.
//!
//! The count is an integer that wraps around at the end of each cycle, so it is as exact after years as at the start.

use tickwell_bundle::Dtype;
use tickwell_plan::Op;

use super::lower::{Item, matched};
use crate::graph::Value;
use crate::problem::{At, Problem};
use crate::stages::site::{Result, Site};

/// Follows a stage's name in those of its counts. The second of a stage has `2` after it, and so on.
pub(crate) const PHASE: &str = ".phase";
/// The count of a whole cycle, where its length or the time of a tick varies.
const TURN: i64 = 1 << 48;
const MAX_SECONDS: f64 = 1e9;

/// The arguments are the period, and perhaps the time that this tick stands for.
pub(super) fn phase(s: &mut Site<'_>, arguments: &[At<Item>]) -> Result<Item> {
    let in_seconds = |item: &At<Item>| match &item.value {
        Item::Tensor(operand) => operand.unit.map_or(1.0, |unit| unit.si),
        _ => 1.0,
    };
    let (values, names) = matched(s, arguments)?;
    let constants: Option<Vec<f64>> = match arguments[0].value {
        Item::Number(seconds) => Some(vec![seconds]),
        // The shortest decimal that gives an `f32` is what was written.
        _ => s.known(&values[0])?.and_then(|all| all.iter().map(|it| it.to_string().parse().ok()).collect()),
    };
    if constants.iter().flatten().any(|seconds| !(1e-6..=MAX_SECONDS).contains(seconds)) {
        return Err(
            arguments[0].problem(format!("a period is from a microsecond to {MAX_SECONDS:e} seconds"))
        );
    }
    let tick_ns = s.program.period_ns.ok_or_else(|| {
        let help = "add `rate_hz` under [tick], or give the time of each tick, as in phase(0.8, dt)";
        Problem::new("a phase counts ticks, and the app has no rate").help(help)
    });
    let (step, cycle) = match (&values[..], constants) {
        ([period], Some(seconds)) => {
            let cycles = seconds.iter().map(|seconds| (seconds * 1e9).round() as i64).collect();
            (s.integers(&[], [tick_ns? as i64].into())?, s.integers(period.shape(), cycles)?)
        }
        ([period, dt], _) => {
            let dt = s.scaled(dt, (in_seconds(&arguments[1]) / in_seconds(&arguments[0])) as f32)?;
            varying(s, &dt, period)?
        }
        _ => {
            let dt = s.scalar((tick_ns? as f64 * 1e-9 / in_seconds(&arguments[0])) as f32)?;
            varying(s, &dt, &values[0])?
        }
    };
    Ok(Item::tensor(count(s, &step, &cycle)?, names))
}

/// The step and the cycle, in parts of a turn.
fn varying(s: &mut Site<'_>, dt: &Value, period: &Value) -> Result<(Value, Value)> {
    let turns = s.binary(Op::Div, dt, period)?;
    let whole = s.unary(Op::Floor, &turns)?;
    let step = s.sub(&turns, &whole).and_then(|part| Ok(s.scaled(&part, TURN as f32)?))?;
    Ok((s.convert(&step, Dtype::I64)?, s.integers(&[], [TURN].into())?))
}

/// The share of `cycle` that the earlier ticks' steps add up to.
fn count(s: &mut Site<'_>, step: &Value, cycle: &Value) -> Result<Value> {
    let (stage, shape) = (&s.name.value, if step.rank() > 0 { step.shape() } else { cycle.shape() });
    let stem = format!("{stage}{PHASE}");
    let name = match s.program.state.iter().filter(|port| port.name.starts_with(&stem)).count() {
        0 => stem,
        earlier => format!("{stem}{}", earlier + 1),
    };
    let (kept, slot) = s.program.state(&name, Dtype::I64, shape, stage)?;
    // Stored state may come from a longer period.
    let now = s.integer(Op::Fmod, Dtype::I64, &kept, cycle)?;
    let next = s.integer(Op::Add, Dtype::I64, &now, step)?;
    let next = s.integer(Op::Fmod, Dtype::I64, &next, cycle)?;
    s.program.keep(slot, &next)?;
    let (now, cycle) = (s.convert(&now, Dtype::F32)?, s.convert(cycle, Dtype::F32)?);
    let share = s.binary(Op::Div, &now, &cycle)?;
    Ok(s.binary_with(Op::Min, &share, 1_f32.next_down())?)
}
