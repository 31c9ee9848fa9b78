//! From an ONNX file to a plan.
//!
//! The nodes are taken one at a time, with every shape known. Most go through tract, which checks
//! them, folds constants and declutters them into a few core operations ([`tract`], [`lower`]).
//! Those that tract lacks, gets wrong or takes apart have rules here ([`rules`]).

mod call;
mod control;
mod file;
mod lower;
mod ports;
mod rules;
mod tensor;
mod tract;
mod walk;

use std::collections::BTreeMap;

use tickwell_bundle::{Dtype, KernelInfo, Port};
use tract_onnx::pb::{FunctionProto, GraphProto};

pub(crate) use crate::emit::Precision;
use crate::emit::{self, Choices};
use crate::graph::Refusal;
use crate::passes;

/// A parsed ONNX file, with its external weights loaded.
pub(crate) struct Model {
    graph: GraphProto,
    functions: Vec<FunctionProto>,
    opset: i64,
}

/// An input or output as the file declares it.
pub(crate) struct Declared {
    pub name: String,
    /// `None` for a type that no plan can hold; it can still be pinned or left unread.
    pub dtype: Option<Dtype>,
    /// `None` if even the rank is unknown; a `None` dimension is symbolic.
    pub shape: Option<Vec<Option<usize>>>,
    /// Whether any output depends on it. An input that is not read needs no feed.
    pub read: bool,
}

/// What feeds an input.
pub(crate) enum Feed {
    Live,
    /// The named output feeds it on the next tick.
    State(String),
    /// Pinned: one value for all elements, or all of them in row-major order.
    Const(Vec<f64>),
}

pub(crate) struct Binding {
    /// The shape and the feed of each input.
    pub inputs: BTreeMap<String, (Vec<usize>, Feed)>,
    pub precision: Precision,
}

/// A verified plan with its ports, in the model's order.
pub(crate) struct Compiled {
    pub plan: Vec<u32>,
    pub inputs: Vec<Port>,
    /// Without those that feed state, and with none twice.
    pub outputs: Vec<Port>,
    pub state: Vec<Port>,
    pub kernels: Vec<KernelInfo>,
}

/// The whole message with its remedy, but for the file's name. It may have many lines.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ModelError(pub String);

impl From<Refusal> for ModelError {
    fn from(Refusal(reason): Refusal) -> Self {
        Self(format!("the model cannot be planned: {reason}. Use a smaller model, or smaller shapes"))
    }
}

impl Model {
    /// Names the nodes that are refused whatever the shapes, for when the inputs cannot be bound.
    pub fn unsupported(&self) -> Option<ModelError> {
        walk::Walker::survey(self).err()
    }

    pub fn compile(&self, binding: &Binding) -> Result<Compiled, ModelError> {
        let mut walker = walk::Walker::new(self);
        let (inputs, state) = ports::feed(self, binding, &mut walker)?;
        let results = walker.run_model()?;
        let mut graph = walker.graph;
        let outputs = ports::drain(self, binding, &mut graph, &results, &state)?;
        passes::optimise(&mut graph)?;
        let sizes = ports::sizes(&inputs, &outputs, &state);
        let (plan, kernels) = emit::emit(&graph, sizes, Choices::best(binding.precision))?;
        Ok(Compiled { plan, inputs, outputs, state, kernels })
    }
}
