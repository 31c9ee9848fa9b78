//! Moves a number that multiplies a product's factor to after the product, where there are fewer
//! elements. Exports of attention scale the whole cache of keys in this way.

use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use crate::graph::{Access, Graph, Kind, Result, Step};

/// Sums that are scaled by less than this, or by more than its reciprocal, could leave the range of floats unscaled.
const LEAST: f32 = 1.0 / 65536.0;

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let uses = graph.uses();
    for id in graph.order() {
        let Kind::Contract(mut k) = graph[id].kind.clone() else { continue };
        if k.combine != Combine::MulAdd || !k.addends.is_empty() || k.activation.is_some() {
            continue;
        }
        let (mut scale, mut origins) = (1.0, graph[id].origins.clone());
        for factor in [&mut k.a, &mut k.b] {
            let producer = &graph[factor.node];
            if uses[factor.node.0] == 1
                && producer.space.elements() > graph[id].space.elements()
                && let Some((x, by)) = graph.match_multiple(factor)
                && (LEAST..=1.0 / LEAST).contains(&by.abs())
            {
                origins.splice(0..0, producer.origins.iter().cloned());
                (*factor, scale) = (x, scale * by);
            }
        }
        if scale != 1.0 {
            let dims = graph[id].dims().to_vec();
            let product = graph.push(&dims, Kind::Contract(k))?;
            graph[product].origins = origins;
            let source = Access::whole(product, &graph[product].space);
            graph[id].kind = Kind::Map { source, steps: vec![Step::unary(Op::Affine.with(scale, -0.0))] };
        }
    }
    Ok(())
}
