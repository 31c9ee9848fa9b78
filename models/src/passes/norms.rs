//! Recognises `d / sqrt(mean(d²) + ε)`, where `d` may be `x − mean(x)`, as one normalisation.

use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use super::pattern::is_about;
use crate::graph::{Access, Graph, Kind, Result};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    for id in graph.order() {
        if let Some(kind) = recognise(graph, &Access::whole(id, &graph[id].space), graph[id].dims()) {
            graph[id].kind = kind;
        }
    }
    Ok(())
}

fn recognise(graph: &Graph, result: &Access, dims: &[usize]) -> Option<Kind> {
    let by_reciprocal = |deviation: Access, factor: &Access| {
        let (one, root) = graph.match_binary(factor, Op::Div)?;
        (graph.uniform(&one)? == 1.0).then_some((deviation, root))
    };
    let (deviation, root) = graph.match_binary(result, Op::Div).or_else(|| {
        let (x, y) = graph.match_binary(result, Op::Mul)?;
        by_reciprocal(x.clone(), &y).or_else(|| by_reciprocal(y, &x))
    })?;
    let padded = graph.match_function(&root, Op::Sqrt.into())?;
    let (variance, shift) = graph.match_unary(&padded, Op::Affine).filter(|(_, f)| f.p == 1.0)?;
    let (squares, depth) = mean(graph, &variance)?;
    let axes = averaged_axes(&graph.match_function(&squares, Op::Square.into())?, &depth, &deviation, dims)?;
    let uncentred = graph.match_binary(&deviation, Op::Sub).and_then(|(x, centre)| {
        let (terms, depth) = mean(graph, &centre)?;
        (averaged_axes(&terms, &depth, &x, dims)? == axes).then_some(x)
    });
    let centred = uncentred.is_some();
    // The kernel sums over its lanes and its rows.
    (axes.len() <= 2).then(|| Kind::Normalize {
        source: uncentred.unwrap_or(deviation),
        axes,
        centred,
        epsilon: shift.q,
    })
}

/// The terms, with their further steps, and the depth, if the tensor is a mean.
fn mean(graph: &Graph, access: &Access) -> Option<(Access, Vec<usize>)> {
    let (sum, scale) = graph.match_multiple(access)?;
    let node = Some(&graph[sum.node]).filter(|node| matches!(node.kind, Kind::Contract(_)))?;
    let Kind::Contract(k) = node.kind_through(&sum) else { return None };
    let plain = k.combine == Combine::MulAdd && k.addends.is_empty() && k.activation.is_none();
    let count = k.depth.iter().product::<usize>() as f32;
    (plain && is_about(graph.uniform(&k.b)? * scale * count, 1.0)).then_some((k.a, k.depth))
}

/// The axes of `x` that `terms` runs over, if it is all of `x` along them and `x` itself along the rest.
fn averaged_axes(terms: &Access, depth: &[usize], x: &Access, dims: &[usize]) -> Option<Vec<usize>> {
    let axes: Vec<usize> = (0..dims.len()).filter(|&axis| terms.steps[axis] != x.steps[axis]).collect();
    let mut walked: Vec<_> = axes.iter().map(|&axis| (dims[axis], x.steps[axis])).collect();
    let mut summed: Vec<_> = depth.iter().copied().zip(terms.steps[dims.len()..].iter().copied()).collect();
    walked.sort_unstable();
    summed.sort_unstable();
    let same_origin = (terms.node, terms.base) == (x.node, x.base);
    (same_origin && walked == summed && axes.iter().all(|&axis| terms.steps[axis] == 0)).then_some(axes)
}
