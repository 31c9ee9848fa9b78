//! Folds what follows a contraction into it: scales go into its weights, and biases, residuals and
//! cheap activations are applied while its sums are still in registers.

use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use crate::graph::{Access, Contract, Graph, Kind, NodeId, Result, Step, Value};

/// How many addends the kernel takes.
const MAX_ADDENDS: usize = 2;

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let uses = graph.uses();
    for id in graph.order() {
        let Kind::Map { source, steps } = graph[id].kind.clone() else { continue };
        let [step] = steps.as_slice() else { continue };
        let turned = step.other.clone().map(|other| {
            (other, Step { other: Some(source.clone()), swapped: !step.swapped, function: step.function })
        });
        for (sums, step) in std::iter::once((source, step.clone())).chain(turned) {
            if uses.get(sums.node.0) == Some(&1) && absorb(graph, id, &sums, step)? {
                break;
            }
        }
    }
    Ok(())
}

/// Makes `id`, which applies `step` to `sums`, the contraction that computes both.
fn absorb(graph: &mut Graph, id: NodeId, sums: &Access, step: Step) -> Result<bool> {
    let (producer, dims) = (&graph[sums.node], graph[id].dims().to_vec());
    let open = matches!(&producer.kind, Kind::Contract(k) if k.activation.is_none());
    if !open || !producer.space.is_bijective(sums, &dims) {
        return Ok(false);
    }
    let (Kind::Contract(mut k), origins) = (producer.kind_through(sums), producer.origins.clone()) else {
        return Ok(false);
    };
    let f = step.function;
    let absorbed = match (f.op, &step.other) {
        (Op::Add, Some(other)) => add(graph, &mut k, other.clone(), &dims)?,
        (Op::Mul, Some(other)) => scale(graph, &mut k, other, &dims)?,
        (Op::Affine, None) => {
            let (p, q) = (graph.fill(&dims, f.p)?, graph.fill(&dims, f.q)?);
            let (p, q) = (graph.access(&p)?, graph.access(&q)?);
            (f.p == 1.0 || scale(graph, &mut k, &p, &dims)?) && (f.q == 0.0 || add(graph, &mut k, q, &dims)?)
        }
        (op, _) if op.is_activation() && !step.swapped => k.activation.replace(step).is_none(),
        _ => false,
    };
    if absorbed {
        graph[id].kind = Kind::Contract(k);
        graph[id].credit(&origins);
    }
    Ok(absorbed)
}

fn add(graph: &mut Graph, k: &mut Contract, addend: Access, dims: &[usize]) -> Result<bool> {
    if let Some(last) = k.addends.last_mut()
        && let Some(sum) = fold(graph, Op::Add, last, &addend, dims)?
    {
        *last = sum;
        return Ok(true);
    }
    k.addends.push(addend);
    Ok(k.addends.len() <= MAX_ADDENDS)
}

fn scale(graph: &mut Graph, k: &mut Contract, factor: &Access, dims: &[usize]) -> Result<bool> {
    let factors = graph.constant_data(factor.node).map(|data| data.all()).transpose()?;
    let finite = factors.is_some_and(|data| data.iter().all(|x| x.is_finite()));
    if k.combine != Combine::MulAdd || !finite {
        return Ok(false);
    }
    for addend in &mut k.addends {
        let Some(scaled) = fold(graph, Op::Mul, addend, factor, dims)? else { return Ok(false) };
        *addend = scaled;
    }
    let mut deep = factor.clone();
    deep.steps.resize(k.b.steps.len(), 0);
    let weights = fold(graph, Op::Mul, &k.b, &deep, &[dims, &k.depth].concat())?;
    Ok(weights.map(|weights| k.b = weights).is_some())
}

/// `op` of two constants over the same loops, unless that is larger than both.
fn fold(graph: &mut Graph, op: Op, x: &Access, y: &Access, loops: &[usize]) -> Result<Option<Access>> {
    let varying = |of: &[&Access]| -> Vec<usize> {
        (0..loops.len()).filter(|&axis| of.iter().any(|access| access.steps[axis] != 0)).collect()
    };
    let axes = varying(&[x, y]);
    let known = graph.constant_data(x.node).zip(graph.constant_data(y.node));
    let shape: Vec<usize> = axes.iter().map(|&axis| loops[axis]).collect();
    if known.is_none_or(|(x, y)| shape.iter().product::<usize>() > x.len().max(y.len())) {
        return Ok(None);
    }
    let [x, y] = [x, y]
        .map(|of| Value::view(&shape, Access { steps: axes.iter().map(|&k| of.steps[k]).collect(), ..*of }));
    let result = graph.binary(op, &x, &y)?;
    let dense = graph.access(&result)?;
    let mut steps = vec![0; loops.len()];
    axes.iter().zip(&dense.steps).for_each(|(&axis, &step)| steps[axis] = step);
    Ok(Some(Access { steps, ..dense }))
}
