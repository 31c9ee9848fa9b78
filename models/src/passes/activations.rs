//! Recognises SiLU, hard swish and GELU written out as `x` times a gate of `x`.

use std::f32::consts::FRAC_1_SQRT_2;

use tickwell_plan::Op;

use super::pattern::is_about;
use crate::graph::{Access, Graph, Kind, NodeId, Result, Step};

/// The longest of these patterns has this many products and scalings.
const MAX_DEPTH: usize = 4;

pub(super) fn run(graph: &mut Graph) -> Result<()> {
    let uses = graph.uses();
    // Readers first, so that a product is met from its outermost factor.
    for id in graph.order().into_iter().rev() {
        let mut product = Product { graph, uses: &uses, root: id, scale: 1.0, factors: Vec::new() };
        product.expand(Access::whole(id, &graph[id].space), MAX_DEPTH);
        let [first, second] = product.factors.as_slice() else { continue };
        let Some((x, op, gain)) = gate(graph, first, second).or_else(|| gate(graph, second, first)) else {
            continue;
        };
        let scale = product.scale * gain;
        let mut steps = vec![Step::unary(op)];
        steps.extend((!is_about(scale, 1.0)).then(|| Step::unary(Op::Affine.with(scale, -0.0))));
        graph[id].kind = Kind::Map { source: x, steps };
    }
    Ok(())
}

/// A tensor as a number times its factors, however the exporter bracketed them.
struct Product<'a> {
    graph: &'a Graph,
    uses: &'a [usize],
    root: NodeId,
    scale: f32,
    factors: Vec<Access>,
}

impl Product<'_> {
    fn expand(&mut self, access: Access, depth: usize) {
        let private = depth > 0 && (access.node == self.root || self.uses[access.node.0] == 1);
        if private && let Some((x, scale)) = self.graph.match_multiple(&access) {
            self.scale *= scale;
            self.expand(x, depth - 1);
        } else if private && let Some((x, y)) = self.graph.match_binary(&access, Op::Mul) {
            self.expand(x, depth - 1);
            self.expand(y, depth - 1);
        } else {
            self.factors.push(access);
        }
    }
}

/// `x`, `op` and `gain` such that `x · gate = gain · op(x)`.
fn gate(graph: &Graph, x: &Access, gate: &Access) -> Option<(Access, Op, f32)> {
    let hard = |top: f32| {
        let ramp = graph.match_function(gate, Op::Clamp.with(0.0, top))?;
        Some((graph.match_function(&ramp, Op::Affine.with(top / 6.0, top / 2.0))?, Op::HardSwish, top))
    };
    let gaussian = || {
        let erf = graph.match_function(gate, Op::Affine.with(1.0, 1.0))?;
        let (argument, scale) = graph.match_multiple(&graph.match_function(&erf, Op::Erf.into())?)?;
        is_about(scale, FRAC_1_SQRT_2).then_some((argument, Op::Gelu, 2.0))
    };
    let logistic = graph.match_function(gate, Op::Sigmoid.into()).map(|argument| (argument, Op::Silu, 1.0));
    logistic
        .or_else(|| hard(1.0))
        .or_else(|| hard(6.0))
        .or_else(gaussian)
        .filter(|(argument, ..)| argument == x)
}
