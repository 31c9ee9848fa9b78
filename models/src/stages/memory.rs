//! Stages that remember earlier ticks. What each keeps is oldest first, and starts at zero.

use serde::Deserialize;
use tickwell_plan::Op;

use super::site::{Result, Site};
use super::{arithmetic, arrange};
use crate::constant::Constant;
use crate::graph::Value;
use crate::keys::Whole;
use crate::problem::{At, Problem};

/// Follows a stage's name in that of its flag for `fill = "first"`, which is 0 before the first tick.
pub(crate) const FILLED: &str = ".filled";

/// How a history of several signals is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Layout {
    /// All of the first signal's history, then all of the second's.
    Term,
    /// Every signal at one tick, then every signal at the next.
    Frame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    OldestFirst,
    NewestFirst,
}

/// What stands in for the samples before the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fill {
    First,
    Zero,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct History {
    /// Ticks, with the present one.
    length: Whole<1, { 1 << 16 }>,
    layout: Option<Layout>,
    order: Option<Order>,
    fill: Option<Fill>,
}

/// `kept`, except on the first tick after a cold start or a reset, when it is `first`.
///
/// The flag is state like any other, so a rewind or a resumed run needs no special care.
fn or_first(s: &mut Site<'_>, kept: &Value, first: &Value) -> Result<Value> {
    let (filled, slot) = s.state(FILLED, &[1])?;
    let (filled, one) = (s.reshape(&filled, &[])?, s.scalar(1.0)?);
    s.program.keep(slot, &one)?;
    Ok(s.select(&filled, kept, first)?)
}

impl History {
    pub(super) fn apply(&self, s: &mut Site<'_>) -> Result<Value> {
        let terms = arrange::flattened(s)?;
        let now = s.concat(&terms, 0)?;
        let now = s.reshape(&now, &[1, now.elements()])?;
        let mut frames = self.frames(s, now)?;
        if self.order == Some(Order::NewestFirst) {
            frames = s.stride(&frames, 0, self.length.value - 1, self.length.value, -1)?;
        }
        if let [only] = s.sources {
            return Ok(s.splice_axes(&frames, 1..2, only.value.shape())?);
        }
        // Either layout has the same size, so a wrong guess would pass unnoticed.
        let help = "add layout = \"term\" (signal by signal) or \"frame\" (tick by tick)";
        if self.layout.ok_or_else(|| Problem::new("it has no `layout`").help(help))? == Layout::Frame {
            return Ok(frames);
        }
        let (mut start, mut parts) = (0, Vec::new());
        for width in terms.iter().map(Value::elements) {
            let columns = s.slice(&frames, 1, start..start + width)?;
            parts.push(s.reshape(&columns, &[self.length.value * width])?);
            start += width;
        }
        Ok(s.concat(&parts, 0)?)
    }

    /// From this tick's row to a row for each tick, oldest first.
    fn frames(&self, s: &mut Site<'_>, now: Value) -> Result<Value> {
        if self.length.value == 1 {
            return Ok(now);
        }
        let (mut past, slot) = s.state("", &[self.length.value - 1, now.elements()])?;
        if self.fill != Some(Fill::Zero) {
            past = or_first(s, &past, &now)?;
        }
        let frames = s.concat(&[past, now], 0)?;
        let next = s.slice(&frames, 0, 1..self.length.value)?;
        s.program.keep(slot, &next)?;
        Ok(frames)
    }
}

/// For a signal that is already computed. In a loop, the app's lowering keeps the value later.
pub(super) fn previous(s: &mut Site<'_>, x: &Value) -> Result<Value> {
    let (before, slot) = s.state("", x.shape())?;
    s.program.keep(slot, x)?;
    Ok(before)
}

/// The latest `size` elements along the last axis.
pub(super) fn window(s: &mut Site<'_>, x: &Value, size: &At<usize>) -> Result<Value> {
    let x = if x.rank() == 0 { s.reshape(x, &[1])? } else { x.clone() };
    let (axis, mut shape) = (x.rank() - 1, x.shape().to_vec());
    let hop = shape[axis];
    if size.value < hop {
        let name = &s.from[0].value;
        let message =
            format!("`{name}` brings {hop} samples a tick, more than a window of {} holds", size.value);
        return Err(size.problem(message).help("`size` counts the new samples as well as their context"));
    }
    if size.value == hop {
        return Ok(x);
    }
    shape[axis] = size.value - hop;
    let (context, slot) = s.state("", &shape)?;
    let whole = s.concat(&[context, x], axis)?;
    let next = s.slice(&whole, axis, hop..size.value)?;
    s.program.keep(slot, &next)?;
    Ok(whole)
}

/// Adds `frame` to the tails of earlier frames, and gives the `hop` samples that are now complete.
pub(super) fn overlap_add(s: &mut Site<'_>, frame: &Value, hop: &At<usize>) -> Result<Value> {
    let size = frame.elements();
    let Some(overlap) = size.checked_sub(hop.value) else {
        let problem = hop.problem(format!("frames of {size} samples cannot lie {} apart", hop.value));
        return Err(problem.help("`hop` is the number of samples that each tick gives"));
    };
    if overlap == 0 {
        return Ok(frame.clone());
    }
    let (tail, slot) = s.state("", &[overlap])?;
    let (head, rest) = (s.slice(frame, 0, 0..overlap)?, s.slice(frame, 0, overlap..size)?);
    let head = s.binary(Op::Add, &head, &tail)?;
    let sum = s.concat(&[head, rest], 0)?;
    let next = s.slice(&sum, 0, hop.value..size)?;
    s.program.keep(slot, &next)?;
    s.delay = overlap;
    Ok(s.slice(&sum, 0, 0..hop.value)?)
}

/// Clamps around the last result, so that a change within the limit passes exactly.
pub(super) fn rate_limit(
    s: &mut Site<'_>,
    x: &Value,
    per_tick: &At<Constant>,
    fill: Option<Fill>,
) -> Result<Value> {
    arithmetic::require_all(per_tick, "above zero", |step| step > 0.0)?;
    let step = arithmetic::spread(s, x, per_tick)?;
    let (mut last, slot) = s.state("", x.shape())?;
    if fill == Some(Fill::First) {
        last = or_first(s, &last, x)?;
    }
    let (low, high) = (s.binary(Op::Sub, &last, &step)?, s.binary(Op::Add, &last, &step)?);
    let raised = s.binary(Op::Max, x, &low)?;
    let limited = s.binary(Op::Min, &raised, &high)?;
    s.program.keep(slot, &limited)?;
    Ok(limited)
}
