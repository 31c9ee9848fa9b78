//! Sequences of tensors. They exist only while compiling: every length and position is a constant.

use crate::graph::{Result, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, position};
use crate::onnx::tensor::{Item, Tensor, Type};

/// The most tensors in a sequence.
const MAX_LENGTH: usize = 1 << 16;

fn sequence(c: &mut Call<'_>) -> Result<Vec<Tensor>> {
    let Some(Some(Item::Sequence(tensors))) = c.inputs.first() else {
        refuse!("its first input is not a sequence")
    };
    c.graph.spend(tensors.len() * 16)?;
    Ok(tensors.to_vec())
}

pub(super) fn split(c: &mut Call<'_>) -> Outputs {
    let (ty, x) = (c.tensor(0)?.ty, c.value(0)?);
    let axis = c.axis(0, x.rank())?;
    let length = x.shape()[axis] as i64;
    let stated = if c.has(1) { c.known_integers(1)? } else { vec![1] };
    let sizes = match stated.as_slice() {
        &[size] if size > 0 && (!c.has(1) || c.tensor(1)?.shape().is_empty()) => {
            (0..length).step_by(size as usize).map(|start| size.min(length - start)).collect()
        }
        _ => stated,
    };
    let fits = sizes.iter().all(|size| (0..=length).contains(size)) && sizes.iter().sum::<i64>() == length;
    require!(fits, "its parts do not add up to the length {length}");
    require!(sizes.len() <= MAX_LENGTH, "it makes {} tensors, and the limit is {MAX_LENGTH}", sizes.len());
    let (x, drops_axis) = (c.settle(&x)?, !c.has(1) && c.int("keepdims", 1) == 0);
    let (mut parts, mut start) = (Vec::new(), 0);
    for size in sizes {
        let part = if drops_axis {
            c.index(&x, axis, start)?
        } else {
            c.slice(&x, axis, start..start + size as usize)?
        };
        parts.push(Tensor::typed(c, ty, part)?);
        start += size as usize;
    }
    Ok(vec![Item::Sequence(parts.into())])
}

pub(super) fn concat(c: &mut Call<'_>) -> Outputs {
    let (tensors, new_axis) = (sequence(c)?, c.flag("new_axis"));
    let Some(first) = tensors.first() else { refuse!("its sequence is empty") };
    let axis = c.axis(0, first.shape().len() + usize::from(new_axis))?;
    let parts = tensors.iter().map(|tensor| tensor.value(c)).collect::<Result<Vec<_>>>()?;
    let joined = if new_axis { c.stack(&parts, axis)? } else { c.concat(&parts, axis)? };
    c.one_typed(first.ty, joined)
}

pub(super) fn construct(c: &mut Call<'_>) -> Outputs {
    Ok(vec![Item::Sequence((0..c.inputs.len()).map(|index| c.tensor(index)).collect::<Result<_>>()?)])
}

pub(super) fn at(c: &mut Call<'_>) -> Outputs {
    let Some(Some(Item::Sequence(tensors))) = c.inputs.first() else {
        refuse!("its first input is not a sequence")
    };
    Ok(vec![Item::Tensor(tensors[position("position", c.known_integer(1)?, tensors.len())?].clone())])
}

pub(super) fn insert(c: &mut Call<'_>) -> Outputs {
    let mut tensors = sequence(c)?;
    let end = tensors.len();
    let at = if c.has(2) { c.known_integer(2)? } else { end as i64 };
    tensors.insert(if at == end as i64 { end } else { position("position", at, end)? }, c.tensor(1)?);
    Ok(vec![Item::Sequence(tensors.into())])
}

pub(super) fn erase(c: &mut Call<'_>) -> Outputs {
    let mut tensors = sequence(c)?;
    tensors.remove(position("position", if c.has(1) { c.known_integer(1)? } else { -1 }, tensors.len())?);
    Ok(vec![Item::Sequence(tensors.into())])
}

pub(super) fn length(c: &mut Call<'_>) -> Outputs {
    Ok(vec![Item::Tensor(Tensor::integers(Type::I64, &[], [sequence(c)?.len() as i64]))])
}
