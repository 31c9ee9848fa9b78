//! Pooling over windows.

use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use super::window::{self, Window};
use crate::graph::{Graph, Result, Value, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats};

fn pool(g: &mut Graph, combine: Combine, x: &Value, windows: &[Window]) -> Result<Value> {
    let framed = window::frame(g, x, windows, combine.identity())?;
    let shape = [&x.shape()[..2], &framed.outputs()].concat();
    g.contract(combine, (&shape, &framed.taps()), &framed.term(&framed.value, &[(0, 1), (1, 1)], &[]), None)
}

pub(super) fn max(c: &mut Call<'_>) -> Outputs {
    let x = c.value(0)?;
    let windows = window::windows(c, &x, None)?;
    let y = pool(c, Combine::Max, &x, &windows)?;
    c.one(y)
}

pub(super) fn average(c: &mut Call<'_>) -> Outputs {
    let (x, with_pads) = (c.floats(0)?, c.flag("count_include_pad"));
    let windows = window::windows(c, &x, None)?;
    let sums = pool(c, Combine::MulAdd, &x, &windows)?;
    let mut counts = c.scalar(1.0)?;
    for (axis, w) in (2..).zip(&windows) {
        // What `ceil_mode` adds beyond the pads never counts.
        let length = x.shape()[axis] as i64;
        let counted = if with_pads { -w.before..length + w.after } else { 0..length };
        let count = |output: usize| {
            (0..w.taps)
                .filter(|tap| counted.contains(&(output as i64 * w.stride + tap * w.dilation - w.before)))
                .count()
        };
        let mut shape = vec![1; x.rank()];
        if (1..w.outputs as usize).any(|output| count(output) != count(0)) {
            shape[axis] = w.outputs as usize;
        }
        let along = c.table(&shape, |output| count(output) as f32)?;
        counts = c.binary(Op::Mul, &counts, &along)?;
    }
    all_floats([c.binary(Op::Div, &sums, &counts)?])
}

/// The `p`-norm, where `sum` adds up the powers.
fn norm(c: &mut Call<'_>, x: &Value, sum: impl FnOnce(&mut Graph, &Value) -> Result<Value>) -> Outputs {
    let p = c.int("p", 2) as f32;
    require!(p >= 1.0, "its p must be at least 1");
    let powers = c.unary(Op::Abs, x).and_then(|sizes| c.binary_with(Op::Pow, &sizes, p))?;
    all_floats([sum(c, &powers).and_then(|total| c.binary_with(Op::Pow, &total, 1.0 / p))?])
}

pub(super) fn lp(c: &mut Call<'_>) -> Outputs {
    let x = c.floats(0)?;
    let windows = window::windows(c, &x, None)?;
    norm(c, &x, |g, powers| pool(g, Combine::MulAdd, powers, &windows))
}

pub(super) fn global_lp(c: &mut Call<'_>) -> Outputs {
    let x = c.floats(0)?;
    norm(c, &x, |g, powers| g.sum(powers, &(2..powers.rank()).collect::<Vec<_>>()))
}
