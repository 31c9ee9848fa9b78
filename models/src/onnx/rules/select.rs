//! Operators that choose elements by index, by rank or by a condition.

use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use super::indices::{self, counting};
use crate::graph::{Result, checked_elements, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, position};
use crate::onnx::tensor::{Item, Tensor, Type};

pub(super) fn gather_nd(c: &mut Call<'_>) -> Outputs {
    let (x, tuples) = (c.value(0)?, c.indices(1)?);
    let batch = position("batch_dims", c.int("batch_dims", 0), tuples.rank().min(x.rank()))?;
    let (last, batches) = (tuples.rank() - 1, &x.shape()[..batch]);
    let end = batch + tuples.shape()[last];
    require!(
        end <= x.rank() && tuples.shape().starts_with(batches),
        "its indices, of shape {:?}, do not suit data of shape {:?}",
        tuples.shape(),
        x.shape()
    );
    let mut coordinates = Vec::new();
    for (axis, &length) in batches.iter().enumerate() {
        let all = counting(c, length, axis, last + 1)?;
        coordinates.push(c.broadcast(&all, &[&tuples.shape()[..last], &[1]].concat())?);
    }
    coordinates.push(tuples);
    let rows =
        c.concat(&coordinates, last).and_then(|tuples| indices::rows(c, &tuples, &x.shape()[..end]))?;
    let flat = c.splice_axes(&x, 0..end, &[x.shape()[..end].iter().product()])?;
    let y = indices::gather(c, &flat, 0, &rows)?;
    c.one(y)
}

pub(super) fn top_k(c: &mut Call<'_>) -> Outputs {
    let x = c.value(0)?;
    let (axis, k) = (c.axis(-1, x.rank())?, if c.has(1) { c.known_integer(1)? } else { c.int("k", -1) });
    let length = x.shape()[axis];
    require!((0..=length as i64).contains(&k), "it asks for {k} of {length} elements");
    let extreme = if c.int("largest", 1) == 0 { Combine::Min } else { Combine::Max };
    let places = indices::ranking(c, &x, axis, extreme, k as usize)?;
    let values = c.gather_elements(&x, axis, &places)?;
    Ok([c.one(values)?, c.one_typed(Type::I64, places)?].concat())
}

pub(super) fn hardmax(c: &mut Call<'_>) -> Outputs {
    let x = c.floats(0)?;
    let axis = c.axis(if c.opset < 13 { 1 } else { -1 }, x.rank())?;
    // Before opset 13, all axes from the given one count as one.
    let joined = axis..if c.opset < 13 { x.rank() } else { axis + 1 };
    let length = x.shape()[joined.clone()].iter().product();
    let rows = c.splice_axes(&x, joined, &[length])?;
    let place = indices::place_of(c, &rows, axis, Combine::Max, false)?;
    let marks = counting(c, length, axis, rows.rank()).and_then(|all| c.binary(Op::Equal, &all, &place))?;
    let y = c.reshape(&marks, x.shape())?;
    c.one(y)
}

pub(super) fn one_hot(c: &mut Call<'_>) -> Outputs {
    let (index, values, ty) = (c.value(0)?, c.value(2)?, c.tensor(2)?.ty);
    let &[depth] = c.known_numbers(1)?.as_slice() else { refuse!("its depth should be one number") };
    require!(depth >= 1.0 && values.elements() == 2, "it needs a positive depth and two values");
    let (axis, depth) = (c.axis(-1, index.rank() + 1)?, depth as usize);
    let index = if c.is_wide(&index) { index } else { c.unary(Op::Trunc, &index)? };
    let index = c.splice_axes(&index, axis..axis, &[1])?;
    let all = counting(c, depth, axis, index.rank())?;
    let from_end = c.affine(&all, 1.0, -(depth as f32))?;
    let (plain, negative) = (c.binary(Op::Equal, &index, &all)?, c.binary(Op::Equal, &index, &from_end)?);
    let (marks, values) = (c.binary(Op::Max, &plain, &negative)?, c.reshape(&values, &[2])?);
    let (off, on) = (c.index(&values, 0, 0)?, c.index(&values, 0, 1)?);
    let y = c.select(&marks, &on, &off)?;
    c.one_typed(ty, y)
}

/// The row-major positions at which a constant input is not 0.
fn marked(c: &mut Call<'_>, index: usize) -> Result<Vec<usize>> {
    Ok((0..).zip(c.known_numbers(index)?).filter(|(_, mark)| *mark != 0.0).map(|(at, _)| at).collect())
}

pub(super) fn compress(c: &mut Call<'_>) -> Outputs {
    let (mut x, kept) = (c.value(0)?, marked(c, 1)?);
    if c.attribute("axis").is_none() {
        x = c.reshape(&x, &[x.elements()])?;
    }
    let axis = c.axis(0, x.rank())?;
    require!(kept.last().is_none_or(|&last| last < x.shape()[axis]), "its condition is longer than its axis");
    let y = c.take(&x, axis, &kept)?;
    c.one(y)
}

pub(super) fn non_zero(c: &mut Call<'_>) -> Outputs {
    let (x, places) = (c.tensor(0)?, marked(c, 0)?);
    let shape = [x.shape().len(), places.len()];
    c.spend(checked_elements(&shape)?)?;
    let coordinates = x.shape().iter().enumerate().flat_map(|(axis, &length)| {
        let inner: usize = x.shape()[axis + 1..].iter().product();
        places.iter().map(move |at| (at / inner % length) as i64)
    });
    Ok(vec![Item::Tensor(Tensor::integers(Type::I64, &shape, coordinates))])
}

pub(super) fn reverse_sequence(c: &mut Call<'_>) -> Outputs {
    let (x, lengths) = (c.value(0)?, c.indices(1)?);
    let (time @ 0..=1, batch @ 0..=1) = (c.int("time_axis", 0), c.int("batch_axis", 1)) else {
        refuse!("its time and batch axes should be 0 and 1");
    };
    require!(time != batch && x.rank() >= 2, "it needs a time axis and a batch axis");
    let (time, mut shape) = (time as usize, vec![1; x.rank()]);
    shape[1 - time] = x.shape()[1 - time];
    let (lengths, times) = (c.reshape(&lengths, &shape)?, counting(c, x.shape()[time], time, x.rank())?);
    let mirrored = c.binary(Op::Sub, &lengths, &times).and_then(|rest| c.affine(&rest, 1.0, -1.0))?;
    let sources =
        c.binary(Op::Less, &times, &lengths).and_then(|inside| c.select(&inside, &mirrored, &times))?;
    let y = c.broadcast(&sources, x.shape()).and_then(|sources| c.gather_elements(&x, time, &sources))?;
    c.one(y)
}
