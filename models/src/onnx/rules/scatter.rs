//! Scatters. With constant indices one only moves elements, so a model's in-place cache updates
//! become producers that write straight into the next state.

use std::collections::HashMap;

use tickwell_plan::Op;

use super::exact;
use crate::graph::{Result, Value, offsets, refuse, require, row_major};
use crate::onnx::call::{Attributes, Call, Outputs, position};

pub(super) fn elements(c: &mut Call<'_>) -> Outputs {
    let (data, updates, indices) = (c.value(0)?, c.value(2)?, c.known_integers(1)?);
    let axis = c.axis(0, data.rank())?;
    let inside = |k: usize| k == axis || updates.shape()[k] <= data.shape()[k];
    let fits = c.tensor(1)?.shape() == updates.shape()
        && updates.rank() == data.rank()
        && (0..data.rank()).all(inside);
    require!(fits, "its indices and updates do not suit data of shape {:?}", data.shape());
    let mut strides = row_major(data.shape());
    let along = std::mem::take(&mut strides[axis]) as usize;
    let target =
        |(start, at): (i64, i64)| Ok(start as usize + position("index", at, data.shape()[axis])? * along);
    let targets = offsets(0, &strides, updates.shape())
        .into_iter()
        .zip(indices)
        .map(target)
        .collect::<Result<Vec<_>>>()?;
    write(c, &data, &targets, &updates)
}

pub(super) fn nd(c: &mut Call<'_>) -> Outputs {
    let (data, updates, indices, shape) =
        (c.value(0)?, c.value(2)?, c.known_integers(1)?, c.tensor(1)?.shape().to_vec());
    let Some((&tuple, list)) = shape.split_last().filter(|(tuple, _)| (1..=data.rank()).contains(tuple))
    else {
        refuse!("its indices, of shape {shape:?}, do not suit data of shape {:?}", data.shape());
    };
    let (indexed, block) = data.shape().split_at(tuple);
    require!(
        updates.shape() == [list, block].concat(),
        "its updates, of shape {:?}, do not suit its indices",
        updates.shape()
    );
    let (size, mut targets) = (block.iter().product::<usize>(), Vec::new());
    for tuple in indices.chunks(tuple) {
        let step = |row: usize, (&at, &extent): (&i64, &usize)| {
            position("index", at, extent).map(|at| row * extent + at)
        };
        let row = tuple.iter().zip(indexed).try_fold(0, step)?;
        targets.extend(row * size..(row + 1) * size);
    }
    write(c, &data, &targets, &updates)
}

fn reduction(c: &Call<'_>) -> Result<Option<Op>> {
    Ok(match c.text("reduction", "none").as_str() {
        "none" => None,
        "add" => Some(Op::Add),
        "mul" => Some(Op::Mul),
        "max" => Some(Op::Max),
        "min" => Some(Op::Min),
        other => refuse!("the reduction `{other}` is not supported"),
    })
}

/// Update `i` goes to the row-major position `targets[i]`.
fn write(c: &mut Call<'_>, data: &Value, targets: &[usize], updates: &Value) -> Outputs {
    let (mut elements, updates, ty) = (c.list(data)?, c.list(updates)?, c.tensor(0)?.ty);
    if let Some(op) = reduction(c)? {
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
            let combined = c.binary(op, &old, &new).and_then(|combined| exact(c, ty, &combined))?;
            round
                .iter()
                .zip(c.list(&combined)?)
                .for_each(|(&index, element)| elements[targets[index]] = element);
        }
    } else {
        targets.iter().zip(updates).for_each(|(&target, update)| elements[target] = update);
    }
    let result = c.unlist(data.shape(), &elements)?;
    c.one(result)
}
