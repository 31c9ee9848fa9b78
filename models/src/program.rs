//! One tick's work as a graph, with the named tensors through which it meets the runtime.
//!
//! Models and stages add to one program, so they share one plan and one state region.

use tickwell_bundle::{Dtype, KernelInfo, Port, Precision, Recall};
use tickwell_plan::format::Region;
use tickwell_plan::{LANES, Sizes};

use crate::emit::{self, Choices};
use crate::graph::{Graph, Result, Value, require};
use crate::passes;

/// Follows the name of a signal, for the state that holds it between the ticks that compute it.
pub(crate) const HELD: &str = ".held";

#[derive(Default)]
pub(crate) struct Program {
    pub graph: Graph,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub state: Vec<Port>,
    /// For each state tensor, the signal that its next value comes from.
    pub fed_by: Vec<String>,
    /// The memories that it asks, each with its answer.
    pub memories: Vec<(Recall, Value)>,
    /// While this is set, state that is kept changes only on the ticks when this number is not 0.
    pub when: Option<Value>,
    /// The time between its ticks, if the manifest states it.
    pub period_ns: Option<u64>,
}

/// A state tensor that is still to be given its next value.
#[must_use]
pub(crate) struct Slot(usize);

impl Program {
    pub fn input(&mut self, name: &str, dtype: Dtype, shape: &[usize]) -> Result<Value> {
        let offset = append(&mut self.inputs, name, dtype, shape)?;
        self.graph.source(shape, dtype, Region::Input, offset)
    }

    pub fn output(&mut self, name: &str, dtype: Dtype, value: &Value) -> Result<()> {
        let offset = append(&mut self.outputs, name, dtype, value.shape())?;
        self.graph.sink(value, dtype, Region::Output, offset)
    }

    /// A new state tensor, as the previous tick left it.
    pub fn state(
        &mut self,
        name: &str,
        dtype: Dtype,
        shape: &[usize],
        fed_by: &str,
    ) -> Result<(Value, Slot)> {
        let offset = append(&mut self.state, name, dtype, shape)?;
        self.fed_by.push(fed_by.into());
        Ok((self.graph.source(shape, dtype, Region::State, offset)?, Slot(self.state.len() - 1)))
    }

    pub fn port(&self, slot: &Slot) -> &Port {
        &self.state[slot.0]
    }

    /// Gives a state tensor its next value.
    pub fn keep(&mut self, slot: Slot, value: &Value) -> Result<()> {
        let port = &self.state[slot.0];
        require!(
            value.elements() == port.elements(),
            "shape {:?} cannot become {:?}",
            value.shape(),
            port.shape
        );
        let mut value = value.clone();
        if let Some(when) = &self.when {
            let old = self.graph.source(value.shape(), port.dtype, Region::State, port.offset)?;
            value = self.graph.choose(when, &value, &old)?;
        }
        self.graph.sink(&value, port.dtype, Region::NextState, port.offset)
    }

    /// `value` as it was on the latest tick when the number `when` was not 0. That is state, under `name`.
    pub fn hold(&mut self, name: &str, dtype: Dtype, value: &Value, when: &Value) -> Result<Value> {
        let (old, slot) = self.state(&format!("{name}{HELD}"), dtype, value.shape(), name)?;
        let held = self.graph.choose(when, value, &old)?;
        self.graph.sink(&held, dtype, Region::NextState, self.port(&slot).offset)?;
        Ok(held)
    }

    /// The words of a verified plan, and a line about each of its calls.
    pub fn plan(&mut self, precision: Precision) -> Result<(Vec<u32>, Vec<KernelInfo>)> {
        passes::optimise(&mut self.graph)?;
        // Transformed weights would not bear being narrowed, which `f16` promises of every large matrix.
        if precision != Precision::F16 {
            passes::winograd(&mut self.graph)?;
        }
        let [input, output, state] = [&self.inputs, &self.outputs, &self.state].map(|ports| end(ports));
        emit::emit(
            std::mem::take(&mut self.graph),
            Sizes { input, output, state, scratch: 0 },
            Choices::best(precision),
        )
    }
}

fn end(ports: &[Port]) -> usize {
    ports.last().map_or(0, |last| last.words().end)
}

/// Ports start on cache lines, so that a producer that writes into one is aligned.
fn append(ports: &mut Vec<Port>, name: &str, dtype: Dtype, shape: &[usize]) -> Result<usize> {
    require!(!shape.contains(&0), "its shape {shape:?} holds no elements; give it a fixed, non-empty shape");
    require!(ports.iter().all(|port| port.name != name), "the name `{name}` is taken; choose another");
    let offset = end(ports).next_multiple_of(LANES);
    ports.push(Port::new(name, dtype, shape, offset));
    Ok(offset)
}
