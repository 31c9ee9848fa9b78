//! Winograd's minimal filtering, F(4, 3): four neighbouring results of a three-tap convolution from six products.
//!
//! Along one axis, a convolution becomes three contractions: a transform of each six inputs, a product with
//! transformed weights that has half the work, and a transform back. The product is a convolution along the other
//! axes, and may be rewritten in its turn. So there is no kernel for it, and its bits are the same on every CPU.
//! Each rewrite doubles the layer's weights, and makes its rounding errors about three times as large.

use tickwell_plan::LANES;
use tickwell_plan::format::Combine;

use crate::graph::{Access, Contract, Graph, Kind, MAX_RANK, NodeId, Piece, Result, Space, Term, Value};

const TAPS: usize = 3;
/// Results in a tile, and the inputs that they read.
const RESULTS: usize = 4;
const SPAN: usize = RESULTS + TAPS - 1;
/// Where the polynomials are evaluated, and at infinity. These round less than the usual 0, ±1 and ±2.
const POINTS: [f64; SPAN - 1] = [0.0, 0.625, -0.625, 1.5, -1.5];

/// What it takes to transform a vector, and to fetch a vector of weights, in multiply-adds of vectors.
const TRANSFORM: usize = 18;
const FETCH: usize = 6;
/// The most elements in a transformed tensor, and in all of a model's transformed weights.
const MAX_TENSOR: usize = 1 << 23;
const MAX_WEIGHTS: usize = 1 << 26;
/// The most elements that a bias is written out to.
const MAX_ROW: usize = 1 << 13;

/// A convolution along `axis` of its result, which is `along` in its input, with the taps at `depth`.
#[derive(Clone, Copy)]
struct Filter {
    axis: usize,
    along: usize,
    depth: usize,
    tiles: usize,
}

pub(crate) fn run(graph: &mut Graph) -> Result<()> {
    let (mut pending, mut weights, originals) = (graph.order(), 0, graph.nodes.len());
    pending.reverse();
    while let Some(id) = pending.pop() {
        let Kind::Contract(k) = &graph[id].kind else { continue };
        // A product of this pass is exact only so that its weights are not narrowed.
        if k.exact && id.0 < originals {
            continue;
        }
        let Some(filter) = filters(graph, id, k).find(|&filter| pays(graph, id, k, filter)) else { continue };
        weights += 2 * graph[k.b.node].space.elements();
        if weights > MAX_WEIGHTS {
            break;
        }
        let (k, first_new) = ((**k).clone(), graph.nodes.len());
        pending.extend(rewrite(graph, id, &k, filter)?);
        graph.inherit(first_new, &[id]);
    }
    Ok(())
}

/// The axes along which the node is a three-tap convolution with a stride of 1.
fn filters<'a>(graph: &'a Graph, id: NodeId, k: &'a Contract) -> impl Iterator<Item = Filter> + 'a {
    let (dims, input) = (graph[id].dims(), &graph[k.a.node].space);
    let suits = k.combine == Combine::MulAdd
        && graph.constant_data(k.b.node).is_some()
        && (dims.len() + k.depth.len()).max(input.dims.len()) + 2 <= MAX_RANK;
    (0..dims.len()).filter(move |&axis| suits && dims[axis] >= RESULTS && k.b.steps[axis] == 0).filter_map(
        move |axis| {
            let step = Some(k.a.steps[axis]).filter(|&step| step != 0)?;
            let along = input.units.iter().position(|&unit| unit == step)?;
            let depth =
                (0..k.depth.len()).find(|&d| k.depth[d] == TAPS && k.a.steps[dims.len() + d] == step)?;
            let moves =
                |step: &&i64| input.coordinate(k.a.base + **step, along) != input.coordinate(k.a.base, along);
            let tiles = dims[axis].div_ceil(RESULTS);
            (k.a.steps.iter().filter(moves).count() == 2).then_some(Filter { axis, along, depth, tiles })
        },
    )
}

/// Whether the rewrite saves an eighth.
fn pays(graph: &Graph, id: NodeId, k: &Contract, filter: Filter) -> bool {
    let (dims, input) = (graph[id].dims(), &graph[k.a.node].space);
    let transformed = |space: &Space, axis: usize| space.elements() / space.dims[axis] * filter.tiles * SPAN;
    let (inputs, products) = (transformed(input, filter.along), transformed(&graph[id].space, filter.axis));
    let (terms, weights) = (k.depth.iter().product::<usize>(), graph[k.b.node].space.elements());
    let channels: usize =
        (0..dims.len()).filter(|&axis| k.a.steps[axis] == 0).map(|axis| dims[axis]).product();
    let direct = graph[id].space.elements() * terms + FETCH * weights;
    let minimal = products * terms / TAPS + FETCH * 2 * weights + TRANSFORM * (inputs + products);
    channels >= LANES && inputs.max(products).max(2 * weights) <= MAX_TENSOR && 8 * minimal <= 7 * direct
}

/// Returns the product, unless the node is left as it is. Every new tensor has the six points as its first axis.
fn rewrite(graph: &mut Graph, id: NodeId, k: &Contract, filter: Filter) -> Result<Option<NodeId>> {
    let mut dims = graph[id].dims().to_vec();
    let taps = dims.len() + filter.depth;
    let Some(b) = transformed_weights(graph, &k.b, &[&dims[..], &k.depth].concat(), taps)? else {
        return Ok(None);
    };
    let mut a = transformed_input(graph, &k.a, filter)?;
    a.steps.remove(1 + taps);
    dims[filter.axis] = filter.tiles;
    dims.insert(0, SPAN);
    let mut product = Contract { a, b, addends: Vec::new(), activation: None, exact: true, ..k.clone() };
    product.depth.remove(filter.depth);
    let product = graph.push(&dims, Kind::Contract(Box::new(product)))?;
    let length = graph[id].dims()[filter.axis];
    let whole = length / RESULTS;
    let parts = [(0, whole, RESULTS), (whole, 1, length % RESULTS)].into_iter().filter(|part| part.2 > 0);
    let pieces =
        parts.map(|part| results(graph, id, k, (product, filter.axis), part)).collect::<Result<_>>()?;
    graph[id].kind = Kind::Assemble(pieces);
    Ok(Some(product))
}

/// `b` over the points and then `loops`, less the loop over the `taps`. `None` for whole numbers, whose sums may be
/// meant to be exact, and for weights that the transform would not keep finite.
fn transformed_weights(
    graph: &mut Graph,
    b: &Access,
    loops: &[usize],
    taps: usize,
) -> Result<Option<Access>> {
    let order = || (0..loops.len()).filter(|&axis| axis != taps).chain([taps]);
    let extent = |axis: usize| if b.steps[axis] != 0 || axis == taps { loops[axis] } else { 1 };
    let mut shape: Vec<usize> = order().map(extent).collect();
    let view = Value::view(&shape, Access { steps: order().map(|axis| b.steps[axis]).collect(), ..*b });
    let weights = graph.known(&view)?.unwrap_or_default();
    let mut transformed = Vec::with_capacity(2 * weights.len());
    for point in 0..SPAN {
        let gain = POINTS.get(point).map_or(1.0, |&x| {
            vanishing_but_at(point).iter().rev().fold(0.0, |sum, coefficient| sum * x + coefficient)
        });
        let [p, q, r] = [0, 1, 2].map(|tap| power(point, tap, TAPS) / gain);
        let at_point =
            |&[u, v, w]: &[f32; TAPS]| (p * f64::from(u) + q * f64::from(v) + r * f64::from(w)) as f32;
        transformed.extend(weights.as_chunks().0.iter().map(at_point));
    }
    if weights.iter().all(|weight| weight.fract() == 0.0)
        || !transformed.iter().all(|weight| weight.is_finite())
    {
        return Ok(None);
    }
    shape.pop();
    shape.insert(0, SPAN);
    let transformed = graph.constant(&shape, transformed)?;
    graph.access(&transformed).map(Some)
}

/// `a` over the points and then its own loops, in which the filter's axis now counts tiles.
fn transformed_input(graph: &mut Graph, a: &Access, Filter { along, tiles, .. }: Filter) -> Result<Access> {
    let space = graph[a.node].space.clone();
    let (first, zero) = (space.coordinate(a.base, along), graph.scalar(0.0)?);
    let missing = (first + (tiles * RESULTS + TAPS - 1) as i64 - space.dims[along] as i64).max(0);
    let input =
        graph.pad(&Value::view(&space.dims, Access::whole(a.node, &space)), along, (0, missing), &zero)?;
    let input = graph.settle(&input)?;
    let input = graph.slice(&input, along, first as usize..input.shape()[along])?;
    let matrix = graph.table(&[SPAN, SPAN], |at| vanishing_but_at(at / SPAN)[at % SPAN] as f32)?;
    let rank = space.dims.len();
    let mut shape = [&[SPAN], &space.dims[..]].concat();
    shape[1 + along] = tiles;
    let walks = (0..rank).map(|axis| (axis, if axis == along { RESULTS as i64 } else { 1 }));
    let input =
        Term { value: &input, walks: [vec![Term::STILL], walks.collect(), vec![(along, 1)]].concat() };
    let matrix =
        Term { value: &matrix, walks: [vec![(0, 1)], vec![Term::STILL; rank], vec![(1, 1)]].concat() };
    let transformed = graph.contract(Combine::MulAdd, (&shape, &[SPAN]), &input, Some(&matrix))?;
    let mut whole = graph.access(&transformed)?;
    let point = whole.steps.remove(0);
    let mut access =
        whole.through(&space, &Access { base: a.base - first * space.units[along], ..a.clone() });
    access.steps.insert(0, point);
    Ok(access)
}

/// The first `count` results of each of `tiles` tiles from `first`, with the node's epilogue, as a piece of the node.
fn results(
    graph: &mut Graph,
    id: NodeId,
    k: &Contract,
    (product, axis): (NodeId, usize),
    (first, tiles, count): (usize, usize, usize),
) -> Result<Piece> {
    let mut dims = graph[id].dims().to_vec();
    dims.splice(axis..=axis, [tiles, count]);
    // An access over the node, with its axis split into tiles and results.
    let split = |access: &Access, tile: i64, result: i64| {
        let mut steps = access.steps.clone();
        steps.splice(axis..=axis, [tile * i64::from(tiles > 1), result * i64::from(count > 1)]);
        Access { node: access.node, base: access.base + tile * first as i64, steps }
    };
    let tiled = |access: &Access| split(access, RESULTS as i64 * access.steps[axis], access.steps[axis]);
    let mut sums = Access::whole(product, &graph[product].space);
    sums.steps.rotate_left(1);
    let matrix = graph.table(&[RESULTS * SPAN], |at| power(at % SPAN, at / SPAN, RESULTS) as f32)?;
    let steps = [vec![0; dims.len() - 1], vec![1]].concat();
    let addends =
        k.addends.iter().map(|addend| written_out(graph, id, addend, axis)).collect::<Result<Vec<_>>>()?;
    let mut back = Contract {
        depth: vec![SPAN],
        a: split(&sums, sums.steps[axis], 0),
        b: split(&Access { steps, ..graph.access(&matrix)? }, 0, SPAN as i64),
        addends: addends.iter().map(tiled).collect(),
        ..k.clone()
    };
    back.activation.iter_mut().flat_map(|step| &mut step.other).for_each(|slope| *slope = tiled(slope));
    let node = graph.push(&dims, Kind::Contract(Box::new(back)))?;
    let (to, from) = (tiled(&Access::whole(id, &graph[id].space)), Access::whole(node, &graph[node].space));
    Ok(Piece { extents: dims, to_base: to.base, to_steps: to.steps, from })
}

/// A bias repeated over all the node's axes but one, so that a whole row of a picture can be one run of lanes.
fn written_out(graph: &mut Graph, id: NodeId, addend: &Access, axis: usize) -> Result<Access> {
    let mut shape = graph[id].dims().to_vec();
    shape[axis] = 1;
    let row = Value::view(&shape, addend.clone());
    if addend.steps[axis] != 0 || row.elements() > MAX_ROW {
        return Ok(addend.clone());
    }
    let Some(elements) = graph.known(&row)? else { return Ok(addend.clone()) };
    let row = graph.constant(&shape, elements)?;
    graph.access(&row)
}

/// The weight of coefficient `exponent` in a polynomial of `length` coefficients at a point. The last is infinity.
fn power(point: usize, exponent: usize, length: usize) -> f64 {
    POINTS.get(point).map_or(f64::from(exponent + 1 == length), |x| (0..exponent).map(|_| x).product())
}

/// The coefficients, lowest first, of the product of `x − p` over all the finite points but this one.
fn vanishing_but_at(point: usize) -> [f64; SPAN] {
    let one = std::array::from_fn(|exponent| f64::from(exponent == 0));
    (0..POINTS.len()).filter(|&other| other != point).fold(one, |lower: [f64; SPAN], other| {
        std::array::from_fn(|at| {
            at.checked_sub(1).map_or(0.0, |below| lower[below]) - POINTS[other] * lower[at]
        })
    })
}
