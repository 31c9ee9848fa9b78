//! Runs narrow recurrent layers side by side in one vector, such as the two directions of a layer, or its groups.
//!
//! A step of such a layer only waits for the step before, and takes as long for 16 units as for 4. The joined layer's
//! weights are block-diagonal, so its results are those of the separate layers.

use std::collections::HashMap;

use tickwell_plan::LANES;

use super::pattern::redirect;
use crate::graph::{Access, Graph, Kind, NodeId, Recurrent, Result, Value};

/// A layer, with its units.
type Member = (NodeId, Recurrent, usize);

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    // How many layers lie on the longest path to each node. Two layers of one rank cannot depend on each other.
    let (mut rank, conditions) = (vec![0; graph.nodes.len()], graph.conditions());
    let (mut groups, mut open) = (Vec::<Vec<Member>>::new(), HashMap::new());
    for id in graph.order() {
        rank[id.0] = graph[id].operands().map(|access| rank[access.node.0]).max().unwrap_or(0);
        let (Kind::Recurrent(layer), &[times, batch, units]) = (&graph[id].kind, graph[id].dims()) else {
            continue;
        };
        rank[id.0] += 1;
        // With more rows, there is other work to do while a step is awaited.
        if layer.times(graph[id].dims()) == 1 || batch > 2 || units > LANES / 2 {
            continue;
        }
        let group =
            open.entry((rank[id.0], layer.cell, times, batch, &conditions[id.0])).or_insert(groups.len());
        if groups.get(*group).is_none_or(|members| width(members) + units > LANES) {
            *group = groups.len();
            groups.push(Vec::new());
        }
        groups[*group].push((id, (**layer).clone(), units));
    }
    let mut slices = HashMap::new();
    for members in groups.iter().filter(|members| members.len() > 1) {
        let joined = join(graph, members)?;
        for (index, (id, ..)) in members.iter().enumerate() {
            let mut slice =
                Access { base: width(&members[..index]) as i64 * joined.steps[2], ..joined.clone() };
            slice.steps[2] *= i64::from(members[index].2 > 1);
            slices.insert(*id, (graph[*id].space.clone(), slice));
        }
    }
    redirect(graph, &slices);
    Ok(())
}

fn width(members: &[Member]) -> usize {
    members.iter().map(|member| member.2).sum()
}

fn join(graph: &mut Graph, members: &[Member]) -> Result<Access> {
    let ((first, layer, _), all, first_new) = (&members[0], width(members), graph.nodes.len());
    let (times, batch, gates) =
        (layer.times(graph[*first].dims()), graph[*first].dims()[1], layer.cell.gates());
    let (mut given, mut hidden, mut extra) = (Vec::new(), Vec::new(), Vec::new());
    let mut weights = vec![0.0; gates * all * all];
    for (index, &(_, ref layer, units)) in members.iter().enumerate() {
        given.push(Value::view(&[times, batch, units, gates], layer.gates.clone()));
        hidden.push(Value::view(&[batch, units], layer.first_hidden.clone()));
        extra.push(Value::view(&[batch, units], layer.extra.clone()));
        let start = width(&members[..index]);
        for (row, own) in layer.weights.chunks(units).enumerate() {
            weights[(row / units * all + start + row % units) * all + start..][..units].copy_from_slice(own);
        }
    }
    let (given, hidden, extra) =
        (graph.concat(&given, 2)?, graph.concat(&hidden, 1)?, graph.concat(&extra, 1)?);
    let joined = graph.recurrent(layer.cell, &given, weights, [&hidden, &extra])?;
    graph.inherit(first_new, &members.iter().map(|member| member.0).collect::<Vec<_>>());
    graph.access(&joined)
}
