//! Slice, Squeeze and Unsqueeze. tract misreads the extreme bounds that stand for "to the end", and
//! axes that are negative and out of order.

use tickwell_plan::Op;

use super::indices::{counting, sliding_run};
use crate::graph::{Graph, MAX_RANK, Result, Value, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, distinct_axes, position};
use crate::onnx::tensor::{Body, Item, Tensor};

/// Moves the first input's elements. The graph holds no doubles, so for those it moves their places.
fn moved(c: &mut Call<'_>, movement: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Outputs {
    let Tensor { ty, body: Body::Doubles(shape, data) } = c.tensor(0)? else {
        return c.value(0).and_then(|x| movement(c, x)).and_then(|y| c.one(y));
    };
    let places = counting(c, data.len(), 0, 1).and_then(|all| c.reshape(&all, &shape))?;
    let places = movement(c, places)?;
    let moved = c.known(&places)?.unwrap_or_default().into_iter().map(|at| data[at as usize]);
    Ok(vec![Item::Tensor(Tensor { ty, body: Body::Doubles(places.shape().to_vec(), moved.collect()) })])
}

/// A list that is an attribute in older opsets, and input `index` in newer ones.
fn list(c: &Call<'_>, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
    if c.has(index) { c.known_integers(index).map(Some) } else { Ok(c.ints(name)) }
}

pub(super) fn slice(c: &mut Call<'_>) -> Outputs {
    if c.has(1) && !c.tensor(1)?.is_known(c) {
        return sliding_slice(c);
    }
    let [starts, ends] = [list(c, "starts", 1)?, list(c, "ends", 2)?].map(Option::unwrap_or_default);
    let count = starts.len();
    let axes = list(c, "axes", 3)?.unwrap_or_else(|| (0..count as i64).collect());
    let steps = list(c, "steps", 4)?.unwrap_or_else(|| vec![1; count]);
    require!(
        (c.has(1) || count > 0) && [ends.len(), axes.len(), steps.len()] == [count; 3],
        "it needs as many ends, axes and steps as it has starts"
    );
    require!(!steps.contains(&0), "one of its steps is 0");
    moved(c, |g, mut x| {
        for (k, axis) in distinct_axes(axes, x.rank())?.into_iter().enumerate().take(count) {
            let length = x.shape()[axis] as i64;
            let step = steps[k].clamp(-length - 1, length + 1);
            let [start, end] = [starts[k], ends[k]].map(|at| if at < 0 { at + length } else { at });
            let (start, end) = match step {
                _ if length == 0 => (0, 0),
                1.. => (start.clamp(0, length), end.clamp(0, length)),
                _ => (start.clamp(0, length - 1), end.clamp(-1, length - 1)),
            };
            let taken = ((end - start + step - step.signum()) / step).max(0);
            x = g.stride(&x, axis, start as usize, taken as usize, step)?;
        }
        Ok(x)
    })
}

/// A window of constant length at a live place. Where ONNX would cut it short, the tick fails.
fn sliding_slice(c: &mut Call<'_>) -> Outputs {
    let (x, start, end) = (c.value(0)?, c.whole_numbers(1)?, c.whole_numbers(2)?);
    let (axes, steps) = (list(c, "axes", 3)?.unwrap_or(vec![0]), list(c, "steps", 4)?.unwrap_or(vec![1]));
    let (&[axis], &[step], 1, 1) = (axes.as_slice(), steps.as_slice(), start.elements(), end.elements())
    else {
        return Err(c.not_constant(1));
    };
    let Some(run) = sliding_run(c, &start, &end, step)? else {
        refuse!("its length changes from tick to tick; its end must be its start plus a constant");
    };
    // Bounds on both sides of 0 count from different ends.
    let (backward, reaches) = (c.binary_with(Op::Less, &start, 0.0)?, c.binary_with(Op::Less, &end, 0.0)?);
    let (agree, nowhere) = (c.binary(Op::Equal, &backward, &reaches)?, c.scalar(f32::INFINITY)?);
    let index = c.reshape(&agree, &[]).and_then(|agree| c.select(&agree, &run, &nowhere))?;
    let y = c.gather(&x, position("axis", axis, x.rank())?, &index)?;
    c.one(y)
}

pub(super) fn squeeze(c: &mut Call<'_>) -> Outputs {
    let (stated, shape) = (list(c, "axes", 1)?.unwrap_or_default(), c.tensor(0)?.shape().to_vec());
    let (takes_any, axes) = (stated.is_empty(), distinct_axes(stated, shape.len())?);
    require!(
        takes_any || axes.iter().all(|&axis| shape[axis] == 1),
        "axes {axes:?} of shape {shape:?} are not all of length 1"
    );
    let kept =
        (0..shape.len()).filter(|axis| shape[*axis] != 1 || !axes.contains(axis)).map(|axis| shape[axis]);
    moved(c, |g, x| g.reshape(&x, &kept.collect::<Vec<_>>()))
}

pub(super) fn unsqueeze(c: &mut Call<'_>) -> Outputs {
    let (stated, mut shape) = (list(c, "axes", 1)?.unwrap_or_default(), c.tensor(0)?.shape().to_vec());
    require!((1..=MAX_RANK).contains(&stated.len()), "it names {} axes", stated.len());
    let rank = shape.len() + stated.len();
    let mut axes = distinct_axes(stated, rank)?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    moved(c, |g, x| g.reshape(&x, &shape))
}
