//! The compiler's own graph: a few kinds of loop nest, whose operands are affine accesses.
//!
//! Moving data makes no node. A [`Value`] only says which element of which node stands at each of
//! its positions, so any chain of reshapes, transposes, slices, pads and constant scatters collapses
//! into one view, or into one list of boxes that is copied when something must compute on it.
//! Nodes have coordinates but no layout; that is chosen last.

mod compute;
mod data;
pub(crate) mod eval;
mod fourier;
mod movement;
mod node;
mod pieces;
mod space;
mod typed;
mod value;

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

pub(crate) use compute::Term;
pub(crate) use data::Data;
pub(crate) use node::{Contract, Kind, Node, Piece, Recurrent, Step};
pub(crate) use space::{Access, NodeId, Space, offsets, row_major};
use tickwell_plan::Dtype;
use tickwell_plan::format::Region;
pub(crate) use value::{Value, broadcast_shapes};

/// The most elements in one tensor.
pub(crate) const MAX_ELEMENTS: usize = 1 << 25;
/// The most axes in one tensor.
pub(crate) const MAX_RANK: usize = 12;
/// The most nodes, once loops and sequences are unrolled.
const MAX_NODES: usize = 500_000;
/// The most elements that the compiler itself may compute or rearrange.
const MAX_EFFORT: usize = 1 << 29;

/// Why a node cannot be planned, as a clause that follows its name.
#[derive(Debug)]
pub(crate) struct Refusal(pub String);

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        Self(format!("its weights cannot be read: {error}"))
    }
}

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

/// Returns a [`Refusal`].
macro_rules! refuse {
    ($($text:tt)*) => { return Err($crate::graph::Refusal(format!($($text)*))) };
}
/// Returns a [`Refusal`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)*) => { if $condition {} else { $crate::graph::refuse!($($text)*) } };
}
pub(crate) use {refuse, require};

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

    fn push_typed(&mut self, dims: &[usize], dtype: Dtype, kind: Kind) -> Result<NodeId> {
        require!(
            self.nodes.len() < MAX_NODES,
            "unrolled, the model passes the limit of {MAX_NODES} operations"
        );
        checked_elements(dims)?;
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

    /// A tensor that lies in row-major order at word `offset` of a region that the caller fills.
    pub fn source(&mut self, shape: &[usize], dtype: Dtype, region: Region, offset: usize) -> Result<Value> {
        self.flat(shape, dtype, Kind::Source { region, offset })
    }

    pub fn constant(&mut self, shape: &[usize], data: impl Into<Rc<[f32]>>) -> Result<Value> {
        self.flat(shape, Dtype::F32, Kind::Constant(Data::Held(data.into())))
    }

    /// A constant that may still be in its file.
    pub fn weights(&mut self, shape: &[usize], data: Data) -> Result<Value> {
        self.spend(data.len())?;
        self.flat(shape, Dtype::F32, Kind::Constant(data))
    }

    /// A constant whose element at each row-major position is `element(position)`.
    pub fn table(&mut self, shape: &[usize], element: impl FnMut(usize) -> f32) -> Result<Value> {
        let count = checked_elements(shape)?;
        self.spend(count)?;
        self.constant(shape, (0..count).map(element).collect::<Rc<[f32]>>())
    }

    pub fn scalar(&mut self, value: f32) -> Result<Value> {
        self.constant(&[], [value])
    }

    /// Nodes with a fixed layout have one axis, so that every reshape of them is a view.
    fn flat(&mut self, shape: &[usize], dtype: Dtype, kind: Kind) -> Result<Value> {
        let count = checked_elements(shape)?;
        if count == 0 {
            return Ok(Value::empty(shape));
        }
        let node = self.push_typed(&[count], dtype, kind)?;
        Ok(Value::view(shape, Access { node, base: 0, steps: row_major(shape) }))
    }

    /// Hands `value` to the caller at word `offset` of a region.
    pub fn sink(&mut self, value: &Value, dtype: Dtype, region: Region, offset: usize) -> Result<()> {
        if value.elements() > 0 {
            let value =
                if dtype.is_float() && self.is_wide(value) { self.floats(value)? } else { value.clone() };
            let pieces = self.few_pieces(&value)?;
            let node = self.push_typed(value.shape(), dtype, Kind::Assemble(pieces))?;
            self.sinks.push(Sink { node, region, offset });
        }
        Ok(())
    }

    /// The nodes that the sinks need, each after its operands, and otherwise in the model's order.
    pub fn order(&self) -> Vec<NodeId> {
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
    fn read_all(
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
