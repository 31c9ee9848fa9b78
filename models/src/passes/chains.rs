//! Fuses element-wise nodes into chains, so that the values between them never reach memory.

use tickwell_plan::format::MAX_STEPS;

use crate::graph::{Access, Graph, Kind, Result};

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let uses = graph.uses();
    for id in graph.order() {
        let Kind::Map { mut source, mut steps } = graph[id].kind.clone() else { continue };
        // A producer that is broadcast, or has another reader, would be computed more than once.
        let fusable = |access: &Access| {
            let producer = &graph[access.node];
            matches!(&producer.kind, Kind::Map { steps: earlier, .. } if earlier.len() + steps.len() <= MAX_STEPS)
                && uses[access.node.0] == 1
                && producer.space.is_injective(access, graph[id].dims())
        };
        let (source_fuses, other_fuses) = (fusable(&source), steps[0].other.as_ref().is_some_and(fusable));
        match &mut steps[0].other {
            _ if source_fuses => {}
            Some(other) if other_fuses => {
                std::mem::swap(other, &mut source);
                steps[0].swapped ^= true;
            }
            _ => continue,
        }
        let producer = &graph[source.node];
        if let (Kind::Map { source, steps: earlier }, origins) =
            (producer.kind_through(&source), producer.origins.clone())
        {
            graph[id].kind = Kind::Map { source, steps: [earlier, steps].concat() };
            graph[id].credit(&origins);
        }
    }
    Ok(())
}
