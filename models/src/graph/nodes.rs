//! The graph as a list of nodes, with the limits on its size.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use tickwell_plan::Dtype;
use tickwell_plan::format::Region;

use super::data::Data;
use super::node::{Kind, Node};
use super::refusal::{Result, require};
use super::space::{Access, NodeId, Space};

/// The most elements in one tensor.
pub(crate) const MAX_ELEMENTS: usize = 1 << 25;
/// The most axes in one tensor.
pub(crate) const MAX_RANK: usize = 12;
/// The most nodes, once loops and sequences are unrolled.
const MAX_NODES: usize = 500_000;
/// The most elements that the compiler itself may compute or rearrange.
const MAX_EFFORT: usize = 1 << 29;

/// The number of elements in a shape that is within the limits.
pub(crate) fn checked_elements(shape: &[usize]) -> Result<usize> {
    require!(shape.len() <= MAX_RANK, "a tensor has {} axes, and the limit is {MAX_RANK}", shape.len());
    let bound = shape.iter().try_fold(1_usize, |count, &n| count.checked_mul(n.max(1)));
    require!(
        bound.is_some_and(|count| count <= MAX_ELEMENTS),
        "a tensor of shape {shape:?} is over the limit of {MAX_ELEMENTS} elements"
    );
    Ok(shape.iter().product())
}

/// A node whose elements the caller receives, in row-major order from `offset`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sink {
    pub node: NodeId,
    pub region: Region,
    pub offset: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub sinks: Vec<Sink>,
    /// The name that new nodes are credited to.
    pub origin: Rc<str>,
    /// The stage or model that they belong to.
    pub stage: Rc<str>,
    /// Whether new contractions keep their weights in `f32`, whatever the precision.
    pub exact: bool,
    effort: usize,
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl std::ops::IndexMut<NodeId> for Graph {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0]
    }
}

impl Graph {
    pub fn push(&mut self, dims: &[usize], kind: Kind) -> Result<NodeId> {
        self.push_typed(dims, Dtype::F32, kind)
    }

    pub fn push_typed(&mut self, dims: &[usize], dtype: Dtype, kind: Kind) -> Result<NodeId> {
        require!(
            self.nodes.len() < MAX_NODES,
            "unrolled, the model passes the limit of {MAX_NODES} operations"
        );
        if !matches!(kind, Kind::Source { .. }) {
            checked_elements(dims)?;
        }
        let (origins, stage) = (vec![self.origin.clone()], self.stage.clone());
        self.nodes.push(Node { space: Space::new(dims), dtype, kind, origins, stage });
        Ok(NodeId(self.nodes.len() - 1))
    }

    /// Counts work on `elements` against the compiler's budget, before it is done.
    pub fn spend(&mut self, elements: usize) -> Result<()> {
        self.effort = self.effort.saturating_add(elements);
        require!(
            self.effort <= MAX_EFFORT,
            "compiling would pass the limit of {MAX_EFFORT} rearranged elements"
        );
        Ok(())
    }

    /// Gives the nodes from `first_new` on the origins and the stage of those that they take the place of.
    pub fn inherit(&mut self, first_new: usize, replaced: &[NodeId]) {
        let origins: Vec<_> = replaced.iter().flat_map(|&id| self[id].origins.clone()).collect();
        let stage = self[replaced[0]].stage.clone();
        for node in &mut self.nodes[first_new..] {
            (node.origins, node.stage) = (origins.clone(), stage.clone());
        }
    }

    /// The nodes that the sinks need, each after its operands, and otherwise in the model's order.
    pub fn order(&self) -> Vec<NodeId> {
        self.order_after(|_| [])
    }

    /// As [`Self::order`], with each node also after those that `earlier` gives for it.
    pub fn order_after<I: IntoIterator<Item = NodeId>>(&self, earlier: impl Fn(NodeId) -> I) -> Vec<NodeId> {
        let mut live = vec![false; self.nodes.len()];
        let mut pending: Vec<NodeId> = self.sinks.iter().map(|sink| sink.node).collect();
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut live[id.0], true) {
                pending.extend(self[id].operands().map(|access| access.node));
            }
        }
        // Passes add nodes at the end, so ids alone are not an order.
        let mut order = Vec::new();
        let mut stack: Vec<_> =
            (0..live.len()).rev().filter(|&i| live[i]).map(|i| (NodeId(i), false)).collect();
        while let Some((id, ready)) = stack.pop() {
            if ready {
                order.push(id);
            } else if std::mem::replace(&mut live[id.0], false) {
                stack.push((id, true));
                stack.extend(self[id].operands().map(|access| (access.node, false)));
                stack.extend(earlier(id).into_iter().map(|node| (node, false)));
            }
        }
        order
    }

    /// For each node, how many accesses of live nodes read it.
    pub fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len()];
        for id in self.order() {
            self[id].operands().for_each(|access| uses[access.node.0] += 1);
        }
        uses
    }

    pub fn constant_data(&self, id: NodeId) -> Option<&Data> {
        match &self[id].kind {
            Kind::Constant(data) => Some(data),
            _ => None,
        }
    }

    /// The elements of each of these nodes, if they are all constants.
    pub(super) fn read_all(
        &self,
        nodes: impl Iterator<Item = NodeId>,
    ) -> Result<Option<HashMap<NodeId, Cow<'_, [f32]>>>> {
        let found: Option<HashMap<_, _>> = nodes.map(|id| Some((id, self.constant_data(id)?))).collect();
        found.map(|found| found.into_iter().map(|(id, data)| Ok((id, data.all()?))).collect()).transpose()
    }

    /// The one constant that an access reads everywhere, if it does.
    pub fn uniform(&self, access: &Access) -> Option<f32> {
        let data = self.constant_data(access.node)?;
        let at = access.steps.iter().all(|&step| step == 0).then_some(access.base as usize)?;
        Some(data.read(at..at + 1).ok()?[0])
    }
}
