//! A parsed model, and what its importer is given and gives back.

use std::collections::{BTreeMap, HashMap};

use tickwell_bundle::{Blob, Dtype, Scalar};
use tract_onnx::pb::{AttributeProto, FunctionProto, GraphProto};

use crate::graph::{Refusal, Value};

/// A parsed ONNX file.
pub(crate) struct Model {
    pub(super) graph: GraphProto,
    /// For each of its initializers, the raw data if they were left in a file.
    pub(super) stored: Vec<Option<Blob>>,
    pub(super) functions: Functions,
    pub(super) opset: i64,
    /// Its `metadata_props`.
    pub metadata: BTreeMap<String, String>,
}

/// An input or output as the file declares it.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Declared {
    /// The model's name for it.
    pub name: String,
    /// `None` for a type that no plan can hold; it can still be pinned or left unread.
    pub dtype: Option<Dtype>,
    /// `None` if even the rank is unknown; a `None` dimension is symbolic.
    pub shape: Option<Vec<Option<usize>>>,
    /// For each dimension, its name if it has one. Dimensions of one name are equal.
    #[serde(skip)]
    pub symbols: Vec<Option<String>>,
    /// Whether any output depends on it. An input that is not read needs no feed.
    #[serde(skip)]
    pub read: bool,
}

impl Declared {
    /// Its shape, for people.
    pub fn shape_text(&self) -> String {
        self.shape.as_deref().map_or("any shape".into(), pattern_text)
    }
}

/// As `--shape` spells it, with `?` for a symbolic dimension.
pub(crate) fn pattern_text(pattern: &[Option<usize>]) -> String {
    let sizes: Vec<String> = pattern.iter().map(|size| size.map_or("?".into(), |n| n.to_string())).collect();
    tickwell_bundle::text::shape_text(&sizes)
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

/// A function of the model's own, with the defaults of its attributes.
pub(super) struct Function {
    pub proto: FunctionProto,
    pub defaults: Vec<AttributeProto>,
}

/// By domain and name.
pub(super) type Functions = HashMap<(String, String), Vec<Function>>;
