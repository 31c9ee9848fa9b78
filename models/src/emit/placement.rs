//! Has producers write straight into the concatenation, padded buffer, output or state slot that
//! they would be copied to, unless the strides there cost more than the copy.

use super::axis_order::cost_around;
use super::job::Job;
use super::layout::{JobId, Layout, Layouts};
use crate::graph::Kind;

/// Calling a kernel at all, in the scheduler's cycles.
const CALL: f64 = 40.0;

pub(super) fn run(layouts: &mut Layouts<'_>) {
    // Readers first, so that a buffer has its final place before anything is put inside it.
    for id in layouts.order.clone().into_iter().rev() {
        for copy in layouts.jobs_of(id).collect::<Vec<_>>() {
            let Some((producer, inside)) = layout_inside(layouts, copy) else { continue };
            let before = cost_around(layouts, producer) + CALL;
            let own = std::mem::replace(&mut layouts.of[producer.0], inside);
            if cost_around(layouts, producer) > before {
                layouts.of[producer.0] = own;
            }
        }
    }
}

/// If the job copies all of a movable node: that node, and the layout that the copy would have.
fn layout_inside(layouts: &Layouts<'_>, copy: JobId) -> Option<(crate::graph::NodeId, Layout)> {
    let Kind::Assemble(pieces) = &layouts.graph[copy.node].kind else { return None };
    let (from, extents) = (&pieces[copy.piece].from, &pieces[copy.piece].extents);
    let space = &layouts.graph[from.node].space;
    let converts = layouts.graph[from.node].dtype != layouts.graph[copy.node].dtype;
    if converts || !layouts.is_free(from.node) || from.base != 0 || !space.is_bijective(from, extents) {
        return None;
    }
    let to = Job::new(layouts, copy).walks.swap_remove(0);
    let stride = |&unit: &i64| match unit {
        0 => Some(0),
        _ => from.steps.iter().position(|&step| step == unit).map(|index| to.strides[index]),
    };
    let strides: Vec<i64> = space.units.iter().map(stride).collect::<Option<_>>()?;
    let root = layouts.of[copy.node.0].root;
    (space.resolve(0, &from.steps, &strides).1 == to.strides)
        .then_some((from.node, Layout { root, offset: to.offset, strides, in_place_of: Some(copy) }))
}
