//! Checks a node before tract sees it.
//!
//! tract panics on an axis that is out of range, words its other complaints for its own authors, and
//! builds a constant before it looks at its size.

use super::call::{Attributes, Call, distinct_axes, position};
use super::tensor::Tensor;
use crate::graph::{Result, broadcast_shapes, checked_elements, require};

pub(super) fn node(c: &mut Call<'_>) -> Result<()> {
    let (first, node) = (c.tensor(0)?, c.node);
    let (name, shape, rank) = (node.op_type.as_str(), first.shape(), first.shape().len());
    let (least, most) = arity(name, c.opset);
    let needed = if most == usize::MAX { c.inputs.len() } else { least };
    (0..needed).try_for_each(|index| c.tensor(index).map(drop))?;
    require!(!(most..c.inputs.len()).any(|index| c.has(index)), "it has more than {most} inputs");
    // A shape that is at least as large as the result.
    let bound = match name {
        "Expand" => broadcast_shapes(shape, &list(c, 1).and_then(|_| c.known_shape(1))?)?,
        "Tile" => {
            require!(list(c, 1)?.len() == rank, "it needs a count for each of {rank} axes");
            c.known_shape(1)?.iter().zip(shape).map(|(times, length)| times * length).collect()
        }
        "Gather" | "GatherElements" => gather(c, &first)?,
        "Concat" => concat(c, &first)?,
        "Reshape" => return reshape(c, &first),
        "Split" => return split(c, shape),
        _ if attributes(c, shape)? => Vec::new(),
        _ => (0..c.inputs.len())
            .filter(|&index| c.has(index))
            .try_fold(Vec::new(), |all, index| broadcast_shapes(&all, c.tensor(index)?.shape()))?,
    };
    checked_elements(&bound).map(drop)
}

/// The least and the most inputs.
fn arity(name: &str, opset: i64) -> (usize, usize) {
    match name {
        "Min" | "Max" | "Sum" | "Mean" | "Concat" => (1, usize::MAX),
        "Add" | "Sub" | "Mul" | "Div" | "Pow" | "And" | "Or" | "Xor" => (2, 2),
        "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" => (2, 2),
        "Reshape" | "Expand" | "Tile" | "Gather" | "GatherElements" => (2, 2),
        "Where" => (3, 3),
        "Clip" => (1, 3),
        "Trilu" => (1, 2),
        "Split" | "ReduceSum" if opset >= 13 => (1, 2),
        _ if name.starts_with("Reduce") && opset >= 18 => (1, 2),
        _ => (1, 1),
    }
}

/// A constant input that has one axis.
fn list(c: &Call<'_>, index: usize) -> Result<Vec<i64>> {
    let numbers = c.known_integers(index)?;
    require!(c.tensor(index)?.shape().len() == 1, "input {index} should be a list");
    Ok(numbers)
}

/// Checks an operator whose result is no larger than its first input, of `shape`. False if it is none such.
fn attributes(c: &Call<'_>, shape: &[usize]) -> Result<bool> {
    let rank = shape.len();
    match c.node.op_type.as_str() {
        "ArgMax" | "ArgMin" => require!(shape[c.axis(0, rank)?] > 0, "its axis is empty"),
        "Flatten" => {
            let axis = c.int("axis", 1);
            require!(axis.unsigned_abs() <= rank as u64, "axis {axis} is outside a tensor of {rank} axes");
        }
        "Transpose" => {
            let order = c.ints("perm").unwrap_or_else(|| (0..rank as i64).collect());
            let is_order = order.len() == rank && (0..rank as i64).all(|axis| order.contains(&axis));
            require!(is_order, "axes {order:?} are no order of the {rank} axes of its input");
        }
        "Trilu" => {
            require!(rank >= 2, "its input has shape {shape:?}, and holds no matrix");
            c.has(1).then(|| c.known_integer(1)).transpose()?;
        }
        "DepthToSpace" => {
            let block = c.count("blocksize", 0)?;
            require!(
                rank == 4 && shape[1].is_multiple_of(block * block),
                "shape {shape:?} does not make blocks of {block}"
            );
            let mode = c.text("mode", "DCR");
            require!(mode == "DCR" || mode == "CRD", "the mode `{mode}` is not supported");
        }
        "GlobalAveragePool" | "GlobalMaxPool" => {
            require!(rank >= 2, "its input has shape {shape:?}, with no channel axis");
        }
        name if name.starts_with("Reduce") => {
            distinct_axes(if c.has(1) { list(c, 1)? } else { c.ints("axes").unwrap_or_default() }, rank)?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn gather(c: &Call<'_>, data: &Tensor) -> Result<Vec<usize>> {
    let (shape, index) = (data.shape(), c.tensor(1)?);
    let axis = c.axis(0, shape.len())?;
    require!(index.ty.range().is_some(), "its indices are of type {}, and should be integers", index.ty);
    if let Ok(known) = c.known_integers(1) {
        known.into_iter().try_for_each(|at| position("index", at, shape[axis]).map(drop))?;
    }
    if c.node.op_type == "Gather" {
        return Ok([&shape[..axis], index.shape(), &shape[axis + 1..]].concat());
    }
    let inside = |k: usize| k == axis || index.shape()[k] <= shape[k];
    let fits = index.shape().len() == shape.len() && (0..shape.len()).all(inside);
    require!(fits, "its indices, of shape {:?}, do not suit data of shape {shape:?}", index.shape());
    Ok(Vec::new())
}

fn concat(c: &Call<'_>, first: &Tensor) -> Result<Vec<usize>> {
    require!(c.attribute("axis").is_some(), "it names no axis");
    let (mut shape, axis) = (first.shape().to_vec(), c.axis(0, first.shape().len())?);
    for index in 1..c.inputs.len() {
        let part = c.tensor(index)?;
        let other = part.shape();
        let fits = other.len() == shape.len() && (0..shape.len()).all(|k| k == axis || other[k] == shape[k]);
        require!(fits, "shapes {:?} and {other:?} cannot be joined on axis {axis}", first.shape());
        shape[axis] += other[axis];
    }
    Ok(shape)
}

fn reshape(c: &Call<'_>, x: &Tensor) -> Result<()> {
    let (stated, count) = (list(c, 1)?, x.elements());
    let length = |(axis, &length): (usize, &i64)| match length {
        0 if !c.flag("allowzero") => x.shape().get(axis).copied(),
        -1 => Some(1),
        _ => usize::try_from(length).ok(),
    };
    let fixed = stated.iter().enumerate().map(length).collect::<Option<Vec<_>>>();
    let fits = match (
        fixed.map(|fixed| checked_elements(&fixed)).transpose()?,
        stated.iter().filter(|&&n| n == -1).count(),
    ) {
        (Some(fixed), 0) => fixed == count,
        (Some(fixed @ 1..), 1) => count % fixed == 0,
        _ => false,
    };
    require!(fits, "shape {:?} cannot become {stated:?}", x.shape());
    Ok(())
}

fn split(c: &Call<'_>, shape: &[usize]) -> Result<()> {
    let (length, parts) = (shape[c.axis(0, shape.len())?] as i64, c.node.output.len() as i64);
    require!(c.int("num_outputs", parts) == parts, "its num_outputs is not the number of its outputs");
    let sizes = if c.has(1) { Some(list(c, 1)?) } else { c.ints("split") };
    let fits = sizes.map_or(
        length % parts == 0 || c.opset >= 18 && (length + parts - 1) / parts * (parts - 1) <= length,
        |sizes| {
            sizes.len() as i64 == parts
                && sizes.iter().all(|size| (0..=length).contains(size))
                && sizes.iter().sum::<i64>() == length
        },
    );
    require!(fits, "its {parts} parts do not add up to the length {length}");
    Ok(())
}
