//! A streaming filter joins its cache to the new frame, and sums over the whole of that. This sums
//! over each part where it lies, so the join is never built. The next cache is already read from
//! the parts, and is then the only copy.

use tickwell_plan::format::Combine;

use crate::graph::{Access, Contract, Graph, Kind, NodeId, Result, Value};

/// A smaller join is cheaper to build than a second kernel is to call.
const MIN_ELEMENTS: usize = 256;
const MAX_PARTS: usize = 3;

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let uses = graph.uses();
    for id in graph.order() {
        let Kind::Contract(k) = &graph[id].kind else { continue };
        if k.combine != Combine::MulAdd || uses[k.a.node.0] != 1 {
            continue;
        }
        let k = (**k).clone();
        if let Some((depth, axis)) = summed_axis(graph, id, &k)
            && let Some(parts) = parts(graph, k.a.node, axis)?
        {
            split(graph, id, &k, (depth, axis), &parts)?;
        }
    }
    Ok(())
}

/// A depth axis that runs over all of an axis of the join, along which no other loop moves.
fn summed_axis(graph: &Graph, id: NodeId, k: &Contract) -> Option<(usize, usize)> {
    let (join, rank) = (&graph[k.a.node], graph[id].dims().len());
    let Kind::Assemble(pieces) = &join.kind else { return None };
    if join.space.elements() < MIN_ELEMENTS || !(2..=MAX_PARTS).contains(&pieces.len()) {
        return None;
    }
    let space = &join.space;
    let axis = (0..space.dims.len())
        .find(|&axis| pieces.iter().any(|piece| space.coordinate(piece.to_base, axis) > 0))?;
    let moves = |step: &i64| space.coordinate(k.a.base + step, axis) != 0;
    let depth = (0..k.depth.len())
        .find(|&d| k.a.steps[rank + d] == space.units[axis] && k.depth[d] == space.dims[axis])?;
    (k.a.steps.iter().filter(|step| moves(step)).count() == 1).then_some((depth, axis))
}

/// The join as views that follow each other along `axis`, each with its start.
fn parts(graph: &mut Graph, join: NodeId, axis: usize) -> Result<Option<Vec<(usize, Value)>>> {
    let (space, Kind::Assemble(pieces)) = (graph[join].space.clone(), graph[join].kind.clone()) else {
        return Ok(None);
    };
    let mut cuts: Vec<usize> =
        pieces.iter().map(|piece| space.coordinate(piece.to_base, axis) as usize).collect();
    cuts.push(space.dims[axis]);
    cuts.sort_unstable();
    cuts.dedup();
    let whole = Value::from_pieces(&space.dims, pieces);
    let parts = cuts.windows(2).map(|cut| Ok((cut[0], graph.slice(&whole, axis, cut[0]..cut[1])?)));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    Ok(parts.iter().all(|(_, part)| part.as_view().is_some() && !graph.is_known(part)).then_some(parts))
}

/// The first part takes the addends, each later one adds the part before, and the last is `id`.
fn split(
    graph: &mut Graph,
    id: NodeId,
    k: &Contract,
    axes: (usize, usize),
    parts: &[(usize, Value)],
) -> Result<()> {
    let ((depth, axis), dims, join) = (axes, graph[id].dims().to_vec(), graph[k.a.node].space.clone());
    let mut addends = k.addends.clone();
    for (number, (start, part)) in parts.iter().enumerate() {
        let mut sum =
            Contract { addends, activation: None, a: graph.access(part)?.through(&join, &k.a), ..k.clone() };
        sum.depth[depth] = part.shape()[axis];
        sum.b.base += *start as i64 * k.b.steps[dims.len() + depth];
        if sum.depth[depth] == 1 {
            sum.b.steps[dims.len() + depth] = 0;
        }
        if number + 1 == parts.len() {
            graph[id].kind = Kind::Contract(Box::new(Contract { activation: k.activation.clone(), ..sum }));
            break;
        }
        let partial = graph.push(&dims, Kind::Contract(Box::new(sum)))?;
        graph[partial].origins = graph[id].origins.clone();
        graph[partial].stage = graph[id].stage.clone();
        addends = vec![Access::whole(partial, &graph[partial].space)];
    }
    Ok(())
}
