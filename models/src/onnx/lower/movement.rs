//! tract's operations that move elements.

use tickwell_plan::Op;
use tract_onnx::tract_core::internal::{AxisOp, DimLike};
use tract_onnx::tract_core::ops::{array, change_axes, identity};

use super::Core;
use crate::graph::{Result, Value, offsets, refuse, row_major};
use crate::onnx::call::position;
use crate::onnx::tensor::Body;

pub(super) fn lower(core: &mut Core<'_>) -> Result<Option<Vec<Value>>> {
    let (node, shape) = (core.node, core.shape.clone());
    let x = |core: &mut Core<'_>| core.value(0);
    let result = if let Some(&AxisOp::Move(from, to)) = node.op_as::<AxisOp>() {
        x(core).and_then(|x| core.graph.move_axis(&x, from, to))
    } else if node.op_is::<AxisOp>()
        || node.op_is::<change_axes::IntoShape>()
        || node.op_is::<identity::Identity>()
    {
        x(core).and_then(|x| core.graph.reshape(&x, &shape))
    } else if let Some(slice) = node.op_as::<array::Slice>() {
        let Ok(start) = slice.start.to_usize() else { return Ok(None) };
        let range = start..start + shape[slice.axis];
        x(core).and_then(|x| core.graph.slice(&x, slice.axis, range))
    } else if let Some(concat) = node.op_as::<array::TypedConcat>() {
        let parts = (0..core.inputs.len()).map(|index| core.value(index)).collect::<Result<Vec<_>>>()?;
        core.graph.concat(&parts, concat.axis)
    } else if node.op_is::<array::MultiBroadcastTo>() {
        x(core).and_then(|x| core.graph.broadcast(&x, &shape))
    } else if node.op_is::<array::Tile>() {
        tile(core)
    } else if let Some(op) = node.op_as::<array::Gather>() {
        gather(core, op.axis)
    } else if let Some(op) = node.op_as::<array::GatherElements>() {
        gather_elements(core, op.axis)
    } else if let Some(op) = node.op_as::<array::Trilu>() {
        triangle(core, op.upper)
    } else {
        return Ok(None);
    };
    Ok(Some(vec![result?]))
}

fn known_indices(core: &Core<'_>) -> Option<Vec<i64>> {
    if let Body::Integers(_, data) = &core.inputs[1].body { Some(data.to_vec()) } else { None }
}

fn tile(core: &mut Core<'_>) -> Result<Value> {
    let mut x = core.value(0)?;
    for (axis, &extent) in core.shape.iter().enumerate() {
        let own = x.shape()[axis];
        x = core.graph.take(&x, axis, &(0..extent).map(|at| at % own).collect::<Vec<_>>())?;
    }
    Ok(x)
}

fn gather(core: &mut Core<'_>, axis: usize) -> Result<Value> {
    let x = core.value(0)?;
    let Some(indices) = known_indices(core) else {
        let index = core.value(1)?;
        return core.graph.gather(&x, axis, &index);
    };
    let indices =
        indices.into_iter().map(|at| position("index", at, x.shape()[axis])).collect::<Result<Vec<_>>>()?;
    let taken = core.graph.take(&x, axis, &indices)?;
    core.graph.reshape(&taken, &core.shape)
}

fn gather_elements(core: &mut Core<'_>, axis: usize) -> Result<Value> {
    let (x, index) = (core.value(0)?, core.value(1)?);
    // This checks the shapes; with constant indices its lookup is left unread.
    let looked_up = core.graph.gather_elements(&x, axis, &index)?;
    let Some(indices) = known_indices(core) else { return Ok(looked_up) };
    let mut strides = row_major(x.shape());
    let along = std::mem::take(&mut strides[axis]);
    let source = |(start, at): (i64, i64)| {
        Ok(start as usize + position("index", at, x.shape()[axis])? * along as usize)
    };
    let positions =
        offsets(0, &strides, &core.shape).into_iter().zip(indices).map(source).collect::<Result<Vec<_>>>()?;
    core.graph.pick(&x, &core.shape, positions.into_iter())
}

fn triangle(core: &mut Core<'_>, upper: bool) -> Result<Value> {
    let (x, Some(&[k]), &[.., rows, columns]) =
        (core.value(0)?, known_indices(core).as_deref(), core.shape.as_slice())
    else {
        refuse!("it needs a matrix and a constant diagonal");
    };
    let keeps = |at: usize| {
        let above = (at % columns) as i64 - (at / columns) as i64;
        f32::from(if upper { above >= k } else { above <= k })
    };
    let mask = core.graph.table(&[rows, columns], keeps)?;
    let kept = core.graph.binary(Op::KeepIf, &x, &mask)?;
    // A float that is dropped becomes −0.
    if core.graph.is_wide(&kept) { Ok(kept) } else { core.graph.unary(Op::Affine.with(1.0, 0.0), &kept) }
}
