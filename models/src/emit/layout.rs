//! Chooses the order of each node's axes in memory.
//!
//! No layout is built in: channels-last comes out where it lets a convolution fill its vectors, and
//! a model's transposes cost nothing where producer and reader can agree. Sweeps change one node at
//! a time, weighing its own cost and its readers'. They can stop short of the best, so they start
//! twice: from the model's own order, and from what suits each node given its operands.

use super::job::{Job, JobId};
use super::schedule;
use crate::graph::{Graph, Kind, NodeId, row_major};

const SWEEPS: usize = 4;

/// A node's elements lie in the buffer of `root`: itself, unless it was placed inside another.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Layout {
    pub root: NodeId,
    pub offset: i64,
    pub strides: Vec<i64>,
    /// The copy that its placement has made needless.
    pub in_place_of: Option<JobId>,
}

pub(super) struct Layouts<'a> {
    pub graph: &'a Graph,
    pub order: Vec<NodeId>,
    pub of: Vec<Layout>,
    readers: Vec<Vec<JobId>>,
    /// Whether the caller or the file sets a node's layout.
    fixed: Vec<bool>,
}

impl<'a> Layouts<'a> {
    pub fn row_major(graph: &'a Graph) -> Self {
        let plain = |id: NodeId| Layout {
            root: id,
            offset: 0,
            strides: row_major(graph[id].dims()),
            in_place_of: None,
        };
        let mut fixed: Vec<bool> = graph
            .nodes
            .iter()
            .map(|node| matches!(node.kind, Kind::Source { .. } | Kind::Constant(_)))
            .collect();
        graph.sinks.iter().for_each(|sink| fixed[sink.node.0] = true);
        let (order, mut readers) = (graph.order(), vec![Vec::new(); graph.nodes.len()]);
        for &node in &order {
            let pieced = matches!(graph[node].kind, Kind::Assemble(_));
            for (index, access) in graph[node].operands().enumerate() {
                let (job, readers) =
                    (JobId { node, piece: if pieced { index } else { 0 } }, &mut readers[access.node.0]);
                readers.extend((readers.last() != Some(&job)).then_some(job));
            }
        }
        Self { graph, order, of: (0..graph.nodes.len()).map(NodeId).map(plain).collect(), readers, fixed }
    }

    pub fn is_free(&self, id: NodeId) -> bool {
        !self.fixed[id.0] && self.of[id.0].in_place_of.is_none()
    }

    fn is_needed(&self, job: JobId) -> bool {
        match &self.graph[job.node].kind {
            Kind::Assemble(pieces) => self.of[pieces[job.piece].from.node.0].in_place_of != Some(job),
            _ => true,
        }
    }

    /// The jobs that fill a node.
    pub fn jobs_of(&self, node: NodeId) -> impl Iterator<Item = JobId> {
        let count = match &self.graph[node].kind {
            Kind::Source { .. } | Kind::Constant(_) => 0,
            Kind::Assemble(pieces) => pieces.len(),
            _ => 1,
        };
        (0..count).map(move |piece| JobId { node, piece }).filter(|&job| self.is_needed(job))
    }

    fn cost(&self, jobs: impl Iterator<Item = JobId>) -> f64 {
        jobs.map(|job| schedule::best(&Job::new(self, job), &self.graph[job.node]).cost).sum()
    }

    /// The cost of all that a node's layout bears on.
    pub fn cost_around(&self, id: NodeId) -> f64 {
        self.cost(
            self.jobs_of(id).chain(self.readers[id.0].iter().copied().filter(|&job| self.is_needed(job))),
        )
    }

    pub fn choose(&mut self) {
        let open =
            |&id: &NodeId| self.is_free(id) && self.graph[id].dims().iter().filter(|&&n| n > 1).count() > 1;
        let mut open: Vec<NodeId> = self.order.iter().copied().filter(open).collect();
        let natural = self.of.clone();
        let from_natural = (self.sweep(&mut open.clone()), std::mem::replace(&mut self.of, natural));
        for &id in &open {
            self.improve(id, |layouts| layouts.cost(layouts.jobs_of(id)));
        }
        if from_natural.0 < self.sweep(&mut open) {
            self.of = from_natural.1;
        }
    }

    /// Improves the nodes, last first and then back, and returns the cost of the whole graph.
    fn sweep(&mut self, open: &mut [NodeId]) -> f64 {
        for _ in 0..SWEEPS {
            open.reverse();
            if open.iter().filter(|&&id| self.improve(id, |layouts| layouts.cost_around(id))).count() == 0 {
                break;
            }
        }
        self.cost(self.order.iter().flat_map(|&id| self.jobs_of(id)))
    }

    /// Returns whether a cheaper layout was found.
    fn improve(&mut self, id: NodeId, cost: impl Fn(&Self) -> f64) -> bool {
        let current = self.of[id.0].strides.clone();
        let mut best = (cost(self), current.clone());
        for strides in self.candidates(id).into_iter().filter(|strides| *strides != current) {
            self.of[id.0].strides.clone_from(&strides);
            let cost = cost(self);
            if cost < best.0 {
                best = (cost, strides);
            }
        }
        self.of[id.0].strides = best.1;
        self.of[id.0].strides != current
    }

    /// The order of each operand, the model's own, and each of those with another axis innermost.
    fn candidates(&self, id: NodeId) -> Vec<Vec<i64>> {
        let dims = self.graph[id].dims();
        let natural: Vec<usize> = (0..dims.len()).filter(|&axis| dims[axis] > 1).collect();
        let mut orders = vec![natural.clone()];
        if !matches!(self.graph[id].kind, Kind::Assemble(_)) {
            let job = Job::new(self, JobId { node: id, piece: 0 });
            for walk in job.walks[1..].iter().filter(|walk| !walk.constant).take(2) {
                let mut order = natural.clone();
                order.sort_by_key(|&axis| std::cmp::Reverse(walk.strides[axis].abs()));
                orders.push(order);
            }
        }
        let mut candidates = Vec::new();
        for (order, &inner) in
            orders.iter().flat_map(|order| order.iter().rev().map(move |inner| (order, inner)))
        {
            let (mut strides, mut size) = (vec![0; dims.len()], 1);
            for axis in
                std::iter::once(inner).chain(order.iter().rev().copied().filter(|&axis| axis != inner))
            {
                strides[axis] = size;
                size *= dims[axis] as i64;
            }
            if !candidates.contains(&strides) {
                candidates.push(strides);
            }
        }
        candidates
    }
}
