//! Reductions that transform their elements first, and running totals.
//!
//! tract skips the transform when there is no axis to reduce, and its log-sum-exp overflows.

use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use crate::graph::{Graph, Result, Value, require};
use crate::onnx::call::{Attributes, Call, Outputs, distinct_axes, position};
use crate::onnx::numbers::{apply, total};
use crate::onnx::tensor::Type;

pub(super) fn transformed(c: &mut Call<'_>) -> Outputs {
    let (ty, x, node) = (c.tensor(0)?.ty, c.value(0)?, c.node);
    let stated = if c.has(1) { c.known_integers(1)? } else { c.ints("axes").unwrap_or_default() };
    let keeps_all = stated.is_empty() && c.flag("noop_with_empty_axes");
    let axes = if keeps_all { Vec::new() } else { distinct_axes(stated, x.rank())? };
    let sum_of = |g: &mut Graph, op: Op| {
        apply(g, ty, op, &x, &x).and_then(|x| total(g, ty, Combine::MulAdd, &x, &axes))
    };
    let y = match node.op_type.as_str() {
        "ReduceL1" => sum_of(c, Op::Abs)?,
        "ReduceSumSquare" => sum_of(c, Op::Square)?,
        name => {
            require!(ty.range().is_none(), "its input is of type {ty}, and only float is supported");
            match name {
                "ReduceL2" => sum_of(c, Op::Square).and_then(|sum| c.unary(Op::Sqrt, &sum))?,
                "ReduceLogSum" => c.sum(&x, &axes).and_then(|sum| c.unary(Op::Ln, &sum))?,
                _ => log_sum_exp(c, &x, &axes)?,
            }
        }
    };
    let stays = |axis: &usize| c.int("keepdims", 1) != 0 || !axes.contains(axis);
    let shape: Vec<usize> = (0..x.rank()).filter(stays).map(|axis| y.shape()[axis]).collect();
    let y = c.reshape(&y, &shape)?;
    c.one(y)
}

fn log_sum_exp(g: &mut Graph, x: &Value, axes: &[usize]) -> Result<Value> {
    // An infinite peak would leave ∞ − ∞.
    let peak = g
        .reduce(Combine::Max, x, axes)
        .and_then(|peak| g.unary(Op::Clamp.with(f32::MIN, f32::MAX), &peak))?;
    let weights = g.binary(Op::Sub, x, &peak).and_then(|below| g.unary(Op::Exp, &below))?;
    g.sum(&weights, axes).and_then(|sum| g.unary(Op::Ln, &sum)).and_then(|y| g.binary(Op::Add, &y, &peak))
}

/// Running totals along `axis`. Each round doubles the run that an element stands for.
fn running(
    g: &mut Graph,
    x: &Value,
    axis: usize,
    combine: impl Fn(&mut Graph, &Value, &Value) -> Result<Value>,
) -> Result<Value> {
    let (mut x, length, mut run) = (x.clone(), x.shape()[axis], 1);
    while run < length {
        x = g.settle(&x)?;
        let (earlier, later) = (g.slice(&x, axis, 0..length - run)?, g.slice(&x, axis, run..length)?);
        let parts = [g.slice(&x, axis, 0..run)?, combine(g, &earlier, &later)?];
        (x, run) = (g.concat(&parts, axis)?, 2 * run);
    }
    Ok(x)
}

/// `CumSum` and `CumProd`.
pub(super) fn cumulative(c: &mut Call<'_>) -> Outputs {
    let (ty, mut x) = (c.tensor(0)?.ty, c.value(0)?);
    let (axis, reverse) = (position("axis", c.known_integer(1)?, x.rank())?, c.flag("reverse"));
    let (op, identity) = if c.node.op_type == "CumSum" { (Op::Add, 0.0) } else { (Op::Mul, 1.0) };
    let length = x.shape()[axis];
    let order = |g: &mut Graph, x: Value| {
        if reverse && length > 1 { g.stride(&x, axis, length - 1, length, -1) } else { Ok(x) }
    };
    x = order(c, x)?;
    if c.flag("exclusive") {
        x = c.scalar(identity).and_then(|identity| c.pad(&x, axis, (1, -1), &identity))?;
    }
    let y = running(c, &x, axis, |g, a, b| apply(g, ty, op, a, b))?;
    let y = order(c, y)?;
    c.one(y)
}

pub(super) fn log_cum_sum_exp(c: &mut Call<'_>) -> Outputs {
    let x = c.floats(0)?;
    let axis = c.axis(-1, x.rank())?;
    let y = running(c, &x, axis, |g, a, b| {
        let (high, low) = (g.binary(Op::Max, a, b)?, g.binary(Op::Min, a, b)?);
        // Two equal infinities have no gap either.
        let (gap, level) = (g.binary(Op::Sub, &low, &high)?, g.binary(Op::Equal, a, b)?);
        let excess = g.binary(Op::DropIf, &gap, &level).and_then(|gap| g.unary(Op::Softplus, &gap))?;
        g.binary(Op::Add, &excess, &high)
    })?;
    c.one_typed(Type::Float, y)
}
