//! Scatters. With constant indices one only moves elements, so a model's in-place cache updates
//! become producers that write straight into the next state. With live ones, every place in the
//! result is compared with every index.

use std::collections::HashMap;

use tickwell_plan::format::Combine;
use tickwell_plan::{LANES, Op};

use super::indices::{self, counting};
use crate::graph::{Result, Value, offsets, refuse, require, row_major};
use crate::onnx::call::{Attributes, Call, Outputs};
use crate::onnx::numbers::{apply, total};
use crate::onnx::tensor::Type;

pub(super) fn elements(c: &mut Call<'_>) -> Outputs {
    let (data, index, updates) = (c.value(0)?, c.indices(1)?, c.value(2)?);
    let axis = c.axis(0, data.rank())?;
    let inside = |k: usize| k == axis || updates.shape()[k] <= data.shape()[k];
    let fits =
        index.shape() == updates.shape() && updates.rank() == data.rank() && (0..data.rank()).all(inside);
    require!(fits, "its indices and updates do not suit data of shape {:?}", data.shape());
    let index = indices::resolved(c, &index, data.shape()[axis])?;
    let y = along(c, &data, axis, &index, &updates)?;
    c.one(y)
}

pub(super) fn nd(c: &mut Call<'_>) -> Outputs {
    let (data, tuples, updates) = (c.value(0)?, c.indices(1)?, c.value(2)?);
    let Some((&tuple, list)) = tuples.shape().split_last().filter(|(tuple, _)| **tuple <= data.rank()) else {
        refuse!("its indices, of shape {:?}, do not suit data of shape {:?}", tuples.shape(), data.shape());
    };
    let (indexed, block) = data.shape().split_at(tuple);
    require!(
        updates.shape() == [list, block].concat(),
        "its updates, of shape {:?}, do not suit its indices",
        updates.shape()
    );
    let rows = indices::rows(c, &tuples, indexed)?;
    let index = c.reshape(&rows, &[vec![rows.elements()], vec![1; block.len()]].concat())?;
    let flat = c.splice_axes(&data, 0..tuple, &[indexed.iter().product()])?;
    let updates = c.splice_axes(&updates, 0..list.len(), &[rows.elements()])?;
    let y = along(c, &flat, 0, &index, &updates).and_then(|y| c.reshape(&y, data.shape()))?;
    c.one(y)
}

/// `TensorScatter`: each row of the batch writes a run of its cache.
pub(super) fn cache(c: &mut Call<'_>) -> Outputs {
    let (cache, update) = (c.value(0)?, c.value(1)?);
    let (axis, rank) = (c.axis(-2, cache.rank())?, cache.rank());
    let (length, mut shape) = (cache.shape()[axis], vec![1; rank]);
    let fits = |k: usize| {
        if k == axis { update.shape()[k] <= length } else { update.shape()[k] == cache.shape()[k] }
    };
    require!(
        axis > 0 && update.rank() == rank && (0..rank).all(fits),
        "an update of shape {:?} does not suit a cache of shape {:?} on axis {axis}",
        update.shape(),
        cache.shape()
    );
    shape[0] = cache.shape()[0];
    let starts = if c.has(2) {
        c.whole_numbers(2).and_then(|starts| c.reshape(&starts, &shape))?
    } else {
        c.scalar(0.0)?
    };
    let index = counting(c, update.shape()[axis], axis, rank)
        .and_then(|run| apply(c, Type::I64, Op::Add, &starts, &run))?;
    let index = match c.text("mode", "linear").as_str() {
        "linear" => index,
        "circular" => {
            c.scalar(length as f32).and_then(|length| apply(c, Type::I64, Op::Fmod, &index, &length))?
        }
        other => refuse!("the mode `{other}` is not supported"),
    };
    let y = indices::resolved(c, &index, length).and_then(|index| along(c, &cache, axis, &index, &update))?;
    c.one(y)
}

/// Each update goes to its own coordinates, but to its `index` on `axis`. The indices are in range,
/// have the updates' rank, and broadcast to their shape.
fn along(c: &mut Call<'_>, data: &Value, axis: usize, index: &Value, updates: &Value) -> Result<Value> {
    if updates.elements() == 0 {
        return Ok(data.clone());
    }
    if let Some(known) = c.broadcast(index, updates.shape()).and_then(|index| c.known(&index))? {
        let mut strides = row_major(data.shape());
        let step = std::mem::take(&mut strides[axis]) as usize;
        let starts = offsets(0, &strides, updates.shape()).into_iter();
        let targets: Vec<usize> =
            starts.zip(known).map(|(start, at)| start as usize + at as usize * step).collect();
        return write(c, data, &targets, updates);
    }
    // Updates that cover only a corner of the data are filled out with ones that go nowhere.
    let (mut index, mut updates, nowhere) = (index.clone(), updates.clone(), c.scalar(-1.0)?);
    for k in (0..data.rank()).filter(|&k| k != axis) {
        let missing = (0, (data.shape()[k] - updates.shape()[k]) as i64);
        if missing.1 > 0 {
            (index, updates) = (c.pad(&index, k, missing, &nowhere)?, c.pad(&updates, k, missing, &nowhere)?);
        }
    }
    compare(c, data, axis, &index, &updates)
}

fn compare(c: &mut Call<'_>, data: &Value, axis: usize, index: &Value, updates: &Value) -> Result<Value> {
    let (count, rank, ty) = (updates.shape()[axis], data.rank(), c.tensor(0)?.ty);
    // The updates lie along a new first axis, and the places along `axis`.
    let ahead = |c: &mut Call<'_>, x: &Value| {
        c.splice_axes(x, 0..0, &[1]).and_then(|x| {
            let order = (0..=rank).map(|k| {
                if k == 0 {
                    axis + 1
                } else if k == axis + 1 {
                    0
                } else {
                    k
                }
            });
            c.transpose(&x, &order.collect::<Vec<_>>())
        })
    };
    let places = counting(c, data.shape()[axis], axis + 1, rank + 1)?;
    let hits = ahead(c, index).and_then(|index| c.binary(Op::Equal, &index, &places))?;
    if let Some(combine) = reduction(c)? {
        let (updates, nothing) = (ahead(c, updates)?, c.scalar(combine.identity())?);
        let met = c.select(&hits, &updates, &nothing).and_then(|met| total(c, ty, combine, &met, &[0]))?;
        return c.index(&met, 0, 0).and_then(|met| apply(c, ty, combine.op(), data, &met));
    }
    // Where each index stands for a long run of elements, copying runs beats choosing element by element.
    let length = data.shape()[axis];
    let by_runs = data.elements() >= LANES * (hits.elements() / count).max(1)
        && data.elements() + updates.elements() < 1 << 24;
    if count == 1 && !by_runs {
        return c.index(&hits, 0, 0).and_then(|hit| c.select(&hit, updates, data));
    }
    // The last update to hit a place, counting from 1.
    let numbers = counting(c, count, 0, rank + 1).and_then(|all| c.affine(&all, 1.0, 1.0))?;
    let last = c.binary(Op::Mul, &hits, &numbers).and_then(|hits| c.reduce(Combine::Max, &hits, &[0]))?;
    let last = c.index(&last, 0, 0)?;
    if by_runs {
        let (own, new) = (c.index(&places, 0, 0)?, c.affine(&last, 1.0, length as f32 - 1.0)?);
        let sources = c.select(&last, &new, &own).and_then(|sources| c.broadcast(&sources, data.shape()))?;
        return c
            .concat(&[data.clone(), updates.clone()], axis)
            .and_then(|both| c.gather_elements(&both, axis, &sources));
    }
    let sources = c.affine(&last, 1.0, -1.0).and_then(|sources| c.broadcast(&sources, data.shape()))?;
    c.gather_elements(updates, axis, &sources).and_then(|new| c.select(&last, &new, data))
}

fn reduction(c: &Call<'_>) -> Result<Option<Combine>> {
    Ok(match c.text("reduction", "none").as_str() {
        "none" => None,
        "add" => Some(Combine::MulAdd),
        "mul" => Some(Combine::Product),
        "max" => Some(Combine::Max),
        "min" => Some(Combine::Min),
        other => refuse!("the reduction `{other}` is not supported"),
    })
}

/// Update `i` goes to the row-major position `targets[i]`.
fn write(c: &mut Call<'_>, data: &Value, targets: &[usize], updates: &Value) -> Result<Value> {
    let (mut elements, updates, ty) = (c.list(data)?, c.list(updates)?, c.tensor(0)?.ty);
    if let Some(combine) = reduction(c)? {
        // Updates that meet at one place go in successive rounds.
        let (mut rounds, mut met) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (index, target) in targets.iter().enumerate() {
            let round: usize = *met.entry(target).and_modify(|round| *round += 1).or_default();
            rounds.resize_with(rounds.len().max(round + 1), Vec::new);
            rounds[round].push(index);
        }
        for round in rounds {
            let (old, new): (Vec<_>, Vec<_>) =
                round.iter().map(|&index| (elements[targets[index]], updates[index])).unzip();
            let (old, new) = (c.unlist(&[round.len()], &old)?, c.unlist(&[round.len()], &new)?);
            let combined = apply(c, ty, combine.op(), &old, &new)?;
            round
                .iter()
                .zip(c.list(&combined)?)
                .for_each(|(&index, element)| elements[targets[index]] = element);
        }
    } else {
        targets.iter().zip(updates).for_each(|(&target, update)| elements[target] = update);
    }
    c.unlist(data.shape(), &elements)
}
