//! A filter of linear phase has the same weights on both sides of its centre, or opposite ones. So do the cosines and
//! sines of a windowed Fourier transform that is written as a convolution. This adds or subtracts each two inputs that
//! share a weight, which halves the products and the weights to read.

use std::ops::Range;

use tickwell_plan::format::Combine;
use tickwell_plan::{LANES, Op};

use crate::graph::{Access, Contract, Graph, Kind, MAX_ELEMENTS, MAX_RANK, NodeId, Result, Value};

/// With fewer taps, or fewer filters to share the folded input, folding costs more than it saves.
const MIN_TAPS: usize = 2 * LANES;
const MIN_FILTERS: usize = 2 * LANES;
/// Half as many products pay for the further kernel calls.
const MIN_PRODUCTS: usize = 1 << 14;

/// Some neighbouring filters, and what joins two inputs that share a weight in them.
type Run = (Range<usize>, Op);

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    for id in graph.order() {
        let Kind::Contract(k) = &graph[id].kind else { continue };
        let (k, dims) = ((**k).clone(), graph[id].dims().to_vec());
        let Some((axis, depth)) = bank(graph, &k, &dims) else { continue };
        let (filters, taps) = (dims[axis], k.depth[depth]);
        let steps = vec![k.b.steps[axis], k.b.steps[dims.len() + depth]];
        let mut weights =
            |filters| graph.known(&Value::view(&[filters, taps], Access { steps: steps.clone(), ..k.b }));
        // A periodic window's first tap has no twin. One filter shows whether the rest are worth reading.
        let first = weights(1)?.unwrap_or_default();
        if !(0..2).any(|lone| symmetry(&first[lone..]) != [false; 2]) {
            continue;
        }
        let weights = weights(filters)?.unwrap_or_default();
        // Sums of whole numbers may be meant to be exact.
        if weights.iter().any(|weight| weight.fract() != 0.0)
            && let Some((lone, runs)) = (0..2).find_map(|lone| Some((lone, runs(&weights, taps, lone)?)))
        {
            let first_new = graph.nodes.len();
            let halves = halves(graph, &k, &dims, (depth, lone))?;
            let parts = runs.into_iter().map(|run| folded(graph, id, (axis, depth), &halves, run));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            graph[id].kind = Kind::Assemble(graph.concat(&parts, axis)?.pieces());
            graph.inherit(first_new, &[id]);
        }
    }
    Ok(())
}

/// The axis that counts the filters and the depth that counts their taps, if the node is a large bank on one input.
fn bank(graph: &Graph, k: &Contract, dims: &[usize]) -> Option<(usize, usize)> {
    let mut moving = (0..dims.len()).filter(|&axis| k.b.steps[axis] != 0);
    let (axis, taps) = (moving.next()?, k.depth.iter().product::<usize>());
    let depth = k.depth.iter().position(|&extent| extent == taps)?;
    let inputs = k.a.moving(dims).iter().product::<usize>() * taps;
    let is_bank = k.combine == Combine::MulAdd && moving.next().is_none() && k.a.steps[axis] == 0;
    let fits = taps >= MIN_TAPS && dims[axis] >= MIN_FILTERS && inputs.max(dims[axis] * taps) <= MAX_ELEMENTS;
    let fits = fits && dims.len() + k.depth.len() <= MAX_RANK;
    let pays = inputs.saturating_mul(dims[axis]) >= MIN_PRODUCTS;
    (is_bank && fits && pays && graph.constant_data(k.b.node).is_some()).then_some((axis, depth))
}

/// Whether these weights are even, and whether they are odd.
fn symmetry(weights: &[f32]) -> [bool; 2] {
    [1.0, -1.0].map(|sign| weights.iter().zip(weights.iter().rev()).all(|(&x, &y)| x == sign * y))
}

/// The filters as even ones and then odd ones, or the other way round, if they are so but for `lone` taps at the start.
fn runs(weights: &[f32], taps: usize, lone: usize) -> Option<Vec<Run>> {
    let kinds: Vec<[bool; 2]> = weights.chunks(taps).map(|filter| symmetry(&filter[lone..])).collect();
    [(0, 1), (1, 0)].into_iter().find_map(|(first, second)| {
        let cut = kinds.iter().take_while(|kind| kind[first]).count();
        let runs = [(0..cut, first), (cut..kinds.len(), second)];
        let runs = runs.into_iter().filter(|run| !run.0.is_empty());
        let runs = runs.map(|(filters, kind)| (filters, [Op::Add, Op::Sub][kind]));
        kinds[cut..].iter().all(|kind| kind[second]).then(|| runs.collect())
    })
}

/// The input at the first half of the taps, and a copy of it at their twins, with zeros for those that have none.
fn halves(
    graph: &mut Graph,
    k: &Contract,
    dims: &[usize],
    (depth, lone): (usize, usize),
) -> Result<[Value; 2]> {
    let (taps, along) = (k.depth[depth], dims.len() + depth);
    let input = Value::view(&k.a.moving(&[dims, &k.depth].concat()), k.a.clone());
    let (pairs, centre, zero) = ((taps - lone) / 2, (taps - lone) % 2, graph.scalar(0.0)?);
    let twins = graph.stride(&input, along, taps - 1, pairs, -1)?;
    let twins = graph.pad(&twins, along, (lone as i64, centre as i64), &zero)?;
    let twins = graph.push(twins.shape(), Kind::Assemble(twins.pieces()))?;
    Ok([graph.slice(&input, along, 0..taps - pairs)?, graph.whole(twins)])
}

/// The node's results for a run of filters, from the first half of their weights.
fn folded(
    graph: &mut Graph,
    id: NodeId,
    (axis, depth): (usize, usize),
    [near, far]: &[Value; 2],
    (filters, op): Run,
) -> Result<Value> {
    let part = graph.slice(&graph.whole(id), axis, filters)?;
    let (reader, input) = (graph.access(&part)?, graph.binary(op, near, far)?);
    let Kind::Contract(mut k) = graph[id].kind_through(&reader) else { return Ok(part) };
    (k.a, k.depth[depth]) = (graph.access(&input)?, input.shape()[part.rank() + depth]);
    let node = graph.push(part.shape(), Kind::Contract(k))?;
    Ok(graph.whole(node))
}
