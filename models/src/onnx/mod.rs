//! From an ONNX file to the compiler's graph.
//!
//! The nodes are taken one at a time, with every shape known. Most go through tract, which checks
//! them, folds constants and declutters them into a few core operations ([`tract`], [`lower`]).
//! Those that tract lacks, gets wrong or takes apart have rules here ([`rules`]).

mod call;
mod control;
mod file;
mod loops;
mod lower;
mod numbers;
mod ports;
mod rules;
mod stored;
mod tensor;
mod tract;
mod vet;
mod walk;

use std::collections::BTreeMap;

use tickwell_bundle::{Blob, Dtype, Scalar};
use tract_onnx::pb::GraphProto;

use crate::graph::{Graph, Refusal, Value};

/// A parsed ONNX file.
pub(crate) struct Model {
    graph: GraphProto,
    /// For each of its initializers, the raw data if they were left in a file.
    stored: Vec<Option<Blob>>,
    functions: control::Functions,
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

/// What an input is given.
pub(crate) enum Argument<'a> {
    Value(Value),
    /// A shape, and one value for all its elements or all of them in row-major order.
    Pinned(&'a [usize], &'a [Scalar]),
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

    /// How many weights it keeps in its files.
    pub fn weight_elements(&self) -> usize {
        let large = self
            .graph
            .initializer
            .iter()
            .zip(&self.stored)
            .filter_map(|(proto, data)| Some((proto, data.as_ref()?)));
        large.map(|(proto, data)| tensor::elements_in(proto, data.size())).sum()
    }

    /// Adds the model's work to `graph`, and returns a result for each of [`Self::outputs`].
    pub fn lower(
        &self,
        graph: &mut Graph,
        arguments: BTreeMap<&str, Argument<'_>>,
    ) -> Result<Vec<(Dtype, Value)>, ModelError> {
        let mut walker = walk::Walker::new(self);
        walker.graph = std::mem::take(graph);
        ports::feed(self, arguments, &mut walker)?;
        let results = walker.run_model()?;
        *graph = walker.graph;
        ports::drain(self, graph, &results)
    }
}
