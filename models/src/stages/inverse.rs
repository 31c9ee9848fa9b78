//! Stages run backwards: what a stage must read in order to give a certain result.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tickwell_bundle::Dtype;
use tickwell_plan::Op;

use super::expr::NAN_OR_ONE;
use super::site::{Result, Signal};
use super::stage::{Kind, Stage};
use crate::constant;
use crate::graph::{self, Access, Graph, NodeId, Value};
use crate::problem::At;
use crate::program::Program;

/// How each element of a stage's result depends on the stage's sources.
pub(crate) enum Inverse {
    /// For each element, its origin; or one for each side of a choice.
    Elements(Vec<Vec<Origin>>),
    /// It is the same element of the source, while that lies in this range.
    Within { low: Tiled, high: Tiled },
    /// It is some element of a source, from this tick or an earlier one.
    Delays,
    /// It is another quantity altogether.
    Opaque,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Constant,
    /// `gain · x + offset` of one element of one source, within any limits on the way.
    Affine {
        source: usize,
        at: usize,
        gain: f64,
        offset: f64,
    },
    /// Anything else.
    Mixed,
}

/// Values that repeat along a signal.
pub(crate) struct Tiled(Vec<f64>);

impl Tiled {
    pub fn at(&self, index: usize) -> f64 {
        self.0[index % self.0.len()]
    }
}

impl Stage {
    /// The stage must have been lowered with these sources.
    pub fn inverse(&self, sources: &[Signal]) -> Result<Inverse> {
        use Kind::*;
        let Some(first) = sources.first() else { return Ok(Inverse::Opaque) };
        let one = |value: f64| Tiled(vec![value]);
        let tiled = |constant: &At<constant::Constant>| {
            constant.tile(&self.from[0].value, first.value.shape()).map(Tiled)
        };
        Ok(match &self.kind {
            Select(_) | Join { .. } | Transpose { .. } | Reshape { .. } | Scale(_) | Convert(_) | Expr(_) => {
                Inverse::Elements(self.origins(sources)?)
            }
            RateLimit { .. } | RampIn(_) => {
                Inverse::Within { low: one(f64::NEG_INFINITY), high: one(f64::INFINITY) }
            }
            Clamp { range } => Inverse::Within { low: tiled(&range.low)?, high: tiled(&range.high)? },
            Wrap { range } => {
                Inverse::Within { low: one(range.value[0].into()), high: one(range.value[1].into()) }
            }
            Previous { .. } | Window { .. } | History(_) => Inverse::Delays,
            _ => Inverse::Opaque,
        })
    }

    /// Lowers the stage by itself, with each source an input, and follows each element of its result back.
    fn origins(&self, sources: &[Signal]) -> Result<Vec<Vec<Origin>>> {
        // A phase has no origin, at whatever rate it runs.
        let mut program = Program { period_ns: Some(1), ..Program::default() };
        let (mut inputs, mut alone) = (HashMap::new(), Vec::new());
        for (index, source) in sources.iter().enumerate() {
            let value = match &source.constant {
                Some(values) => program.graph.constant(source.value.shape(), values.clone())?,
                None => program.input(&index.to_string(), Dtype::F32, source.value.shape())?,
            };
            inputs.extend(value.nodes().filter(|_| source.constant.is_none()).map(|node| (node, index)));
            alone.push(Signal { value, dtype: Dtype::F32, ..source.clone() });
        }
        let result = self.lower(&mut program, &alone)?.0.value;
        let mut walk = Walk { graph: program.graph, inputs, copies: HashMap::new(), forks: Vec::new() };
        walk.graph.list(&result)?.into_iter().map(|element| walk.origins(element)).collect()
    }
}

/// A node, and the code of one of its elements.
type Element = (NodeId, i64);

/// A way back through a graph that no pass has changed, so that each of its maps has one step.
struct Walk {
    graph: Graph,
    inputs: HashMap<NodeId, usize>,
    /// For each assembly that has been met, where its elements come from.
    copies: HashMap<NodeId, Vec<Element>>,
    /// The sides of choices that are still to be followed, with the gain and the offset so far.
    forks: Vec<(Element, f64, f64)>,
}

impl Walk {
    fn origins(&mut self, element: Element) -> Result<Vec<Origin>> {
        self.forks.push((element, 1.0, 0.0));
        std::iter::from_fn(|| self.forks.pop().map(|fork| self.origin(fork))).collect()
    }

    fn origin(
        &mut self,
        ((mut node, mut code), mut gain, mut offset): (Element, f64, f64),
    ) -> Result<Origin> {
        loop {
            if let Some(&source) = self.inputs.get(&node) {
                return Ok(Origin::Affine { source, at: code as usize, gain, offset });
            }
            let (graph, space) = (&self.graph, &self.graph[node].space);
            let follow = |access: &Access| (access.node, access.base + space.locate(code, &access.steps));
            let constant = |access: &Access| {
                let (node, code) = follow(access);
                // What only passes a NaN on is 1 otherwise.
                if matches!(&graph[node].kind, graph::Kind::Map { steps, .. } if steps[0].function == NAN_OR_ONE)
                {
                    return Some(1.0);
                }
                Some(f64::from(graph.constant_data(node)?.read(code as usize..code as usize + 1).ok()?[0]))
            };
            (node, code) = match &graph[node].kind {
                graph::Kind::Constant(_) => return Ok(Origin::Constant),
                graph::Kind::Map { source, steps } => {
                    let (step, other) = (&steps[0], steps[0].other.as_ref().and_then(constant));
                    let (times, plus) = match (step.function.op, other, step.swapped) {
                        (Op::Affine, ..) => (step.function.p.into(), step.function.q.into()),
                        (Op::Clamp, ..) | (Op::Min | Op::Max, Some(_), _) => (1.0, 0.0),
                        (Op::Add, Some(other), _) => (1.0, other),
                        (Op::Sub, Some(other), false) => (1.0, -other),
                        (Op::Sub, Some(other), true) => (-1.0, other),
                        (Op::Mul, Some(other), _) => (other, 0.0),
                        (Op::Div, Some(other), false) => (1.0 / other, 0.0),
                        _ => return Ok(Origin::Mixed),
                    };
                    if times == 0.0 {
                        return Ok(Origin::Constant);
                    }
                    (gain, offset) = (gain * times, offset + gain * plus);
                    follow(source)
                }
                graph::Kind::Choice { branches: [yes, no], .. } => {
                    self.forks.push((follow(no), gain, offset));
                    follow(yes)
                }
                graph::Kind::Lookup { table, index, .. } => {
                    let (Some(index), (node, start)) = (constant(index), follow(table)) else {
                        return Ok(Origin::Mixed);
                    };
                    (node, start + index as i64 * table.steps[space.dims.len()])
                }
                graph::Kind::Assemble(pieces) => {
                    let at = space.locate(code, &graph::row_major(&space.dims)) as usize;
                    match self.copies.entry(node) {
                        Entry::Occupied(known) => known.get()[at],
                        Entry::Vacant(new) => {
                            let whole = Value::from_pieces(&space.dims, pieces.clone());
                            new.insert(self.graph.list(&whole)?)[at]
                        }
                    }
                }
                _ => return Ok(Origin::Mixed),
            };
        }
    }
}
