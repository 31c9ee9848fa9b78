//! Looking at the producer behind an access, from the loops of the node that reads it.
//!
//! Every access that these return is over the same loops as the one given, so two of them are the
//! same tensor exactly when they are equal, whatever reshapes and transposes lie between.

use std::collections::HashMap;

use tickwell_plan::Op;
use tickwell_plan::format::Function;

use crate::graph::{Access, Graph, Kind, NodeId, Space, Step};

/// Sends the readers of some nodes elsewhere. Each has its old space, and an access over it to the new place.
pub(super) fn redirect(graph: &mut Graph, moved: &HashMap<NodeId, (Space, Access)>) {
    for access in graph.nodes.iter_mut().flat_map(|node| node.kind.operands_mut()) {
        if let Some((space, new)) = moved.get(&access.node) {
            *access = new.through(space, access);
        }
    }
}

pub(super) fn is_about(x: f32, y: f32) -> bool {
    (x - y).abs() <= 4e-7 * y.abs()
}

impl Graph {
    fn single_step(&self, access: &Access) -> Option<(Access, Step)> {
        let node = &self[access.node];
        if !matches!(&node.kind, Kind::Map { steps, .. } if steps.len() == 1) {
            return None;
        }
        let Kind::Map { source, mut steps } = node.kind_through(access) else { return None };
        Some((source, steps.pop()?))
    }

    /// The argument and the function, if the tensor is `op(argument)`.
    pub(super) fn match_unary(&self, access: &Access, op: Op) -> Option<(Access, Function)> {
        self.single_step(access)
            .filter(|(_, step)| step.function.op == op)
            .map(|(x, step)| (x, step.function))
    }

    /// The argument, if the tensor is this function of it.
    pub(super) fn match_function(&self, access: &Access, f: Function) -> Option<Access> {
        let (x, found) = self.match_unary(access, f.op)?;
        (is_about(found.p, f.p) && is_about(found.q, f.q)).then_some(x)
    }

    /// The left and right arguments, if the tensor is `op` of two.
    pub(super) fn match_binary(&self, access: &Access, op: Op) -> Option<(Access, Access)> {
        let (x, step) = self.single_step(access).filter(|(_, step)| step.function.op == op)?;
        Some(if step.swapped { (step.other?, x) } else { (x, step.other?) })
    }

    /// The argument and the factor, if the tensor is a multiple of another, by product or quotient.
    pub(super) fn match_multiple(&self, access: &Access) -> Option<(Access, f32)> {
        if let Some((x, f)) = self.match_unary(access, Op::Affine) {
            return (f.q == 0.0).then_some((x, f.p));
        }
        let (x, divisor) = self.match_binary(access, Op::Div)?;
        Some((x, 1.0 / self.uniform(&divisor)?))
    }
}
