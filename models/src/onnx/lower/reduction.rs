//! tract's products, reductions and normalisations.

use tickwell_plan::Op;
use tickwell_plan::format::Combine;
use tract_onnx::tract_core::ops::einsum::EinSum;
use tract_onnx::tract_core::ops::nn::{self, Reducer};

use super::Core;
use crate::graph::{Graph, Result, Value, refuse, require};
use crate::onnx::rules::{exact, softmax, standardize};
use crate::onnx::tensor::Type;

pub(super) fn lower(core: &mut Core<'_>) -> Result<Option<Vec<Value>>> {
    let node = core.node;
    let norm = |core: &mut Core<'_>, axis: usize, centred: bool, epsilon: f32| {
        core.value(0).and_then(|x| standardize(core.graph, &x, &[axis], centred, epsilon))
    };
    let result = if let Some(op) = node.op_as::<EinSum>() {
        product(core, op)
    } else if let Some(op) = node.op_as::<nn::Reduce>() {
        reduce(core, op)
    } else if let Some(op) = node.op_as::<nn::Softmax>() {
        core.value(0).and_then(|x| softmax(core.graph, &x, &op.axes, op.kind == nn::SoftmaxKind::LogSoftmax))
    } else if let Some(op) = node.op_as::<nn::RmsNorm>() {
        norm(core, op.axis, false, op.eps.cast_to_scalar()?)
    } else if let Some(op) = node.op_as::<nn::LayerNorm>() {
        norm(core, op.axis, true, op.eps.cast_to_scalar()?)
    } else {
        return Ok(None);
    };
    Ok(Some(vec![result?]))
}

fn product(core: &mut Core<'_>, op: &EinSum) -> Result<Value> {
    require!(core.ty == Type::Float && op.q_params.is_none(), "only products of floats are supported");
    let (names, results) = op.axes.to_strs();
    let (mut left, mut x) = (names[0].clone(), core.value(0)?);
    if names.len() == 1 {
        let one = core.graph.scalar(1.0)?;
        return core.graph.einsum(&format!("{left},->{}", results[0]), &x, &one);
    }
    for (index, right) in names.iter().enumerate().skip(1) {
        // A partial product keeps the axes that the result or a later factor has.
        let mut kept = results[0].clone();
        kept.extend(names[index + 1..].concat().chars().filter(|name| !results[0].contains(*name)));
        let mut seen = Vec::new();
        kept.retain(|name| {
            let is_new = !seen.contains(&name);
            seen.push(name);
            is_new && (index + 1 == names.len() || left.contains(name) || right.contains(name))
        });
        let y = core.value(index)?;
        (x, left) = (core.graph.einsum(&format!("{left},{right}->{kept}"), &x, &y)?, kept);
    }
    Ok(x)
}

fn reduce(core: &mut Core<'_>, op: &nn::Reduce) -> Result<Value> {
    let (x, axes, ty) = (core.value(0)?, op.axes.as_slice(), core.inputs[0].ty);
    let graph = &mut *core.graph;
    match op.reducer {
        Reducer::Max | Reducer::Any => graph.reduce(Combine::Max, &x, axes),
        Reducer::Min | Reducer::All => graph.reduce(Combine::Min, &x, axes),
        Reducer::ArgMax(last) => place_of(graph, &x, axes[0], Combine::Max, last),
        Reducer::ArgMin(last) => place_of(graph, &x, axes[0], Combine::Min, last),
        Reducer::Prod => {
            graph.reduce(Combine::Product, &x, axes).and_then(|product| exact(graph, ty, &product))
        }
        Reducer::Sum if ty == Type::Float => graph.sum(&x, axes),
        Reducer::Sum => {
            // Each sign apart, so that no partial sum can be larger than one that is checked.
            let mut part = |op: Op| {
                graph
                    .binary_with(op, &x, 0.0)
                    .and_then(|x| graph.sum(&x, axes))
                    .and_then(|x| exact(graph, ty, &x))
            };
            let (gains, losses) = (part(Op::Max)?, part(Op::Min)?);
            graph.binary(Op::Add, &gains, &losses)
        }
        _ if ty != Type::Float => refuse!("only means of floats are supported"),
        Reducer::Mean => graph.mean(&x, axes),
        Reducer::MeanOfSquares => graph.unary(Op::Square, &x).and_then(|squares| graph.mean(&squares, axes)),
    }
}

/// The first or last index of the extreme. A NaN equals nothing, which gives an index that fails the tick.
fn place_of(graph: &mut Graph, x: &Value, axis: usize, extreme: Combine, last: bool) -> Result<Value> {
    let mut shape = vec![1; x.rank()];
    shape[axis] = x.shape()[axis];
    let (indices, best) = (graph.table(&shape, |at| at as f32)?, graph.reduce(extreme, x, &[axis])?);
    let combine = if last { Combine::Max } else { Combine::Min };
    let (found, none) = (graph.binary(Op::Equal, x, &best)?, graph.scalar(combine.identity())?);
    let candidates = graph.select(&found, &indices, &none)?;
    let index = graph.reduce(combine, &candidates, &[axis])?;
    graph.unary(Op::Exact, &index)
}
