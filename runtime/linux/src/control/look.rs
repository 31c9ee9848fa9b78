//! One tick's outputs and state, for the filesystem's `/live`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Status;
use crate::Port;

/// The most values given of one tensor, and of all outputs or all state.
const TENSOR_VALUES: usize = 1 << 16;
const ROW_VALUES: usize = 1 << 20;

/// A run as it stood between two ticks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Look {
    /// Its health.
    pub status: Status,
    /// The absolute path of its store.
    pub store: Option<PathBuf>,
    /// Its last good outputs.
    pub outputs: Vec<Values>,
    /// Its state.
    pub state: Vec<Values>,
}

/// A tensor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Values {
    /// Its name.
    pub name: String,
    /// Its dimensions.
    pub shape: Vec<usize>,
    /// Its elements, or the first of very many. JSON has null for one that is not finite.
    pub values: Vec<Option<f32>>,
}

pub(super) fn tensors(ports: &[Port], row: &[f32]) -> Vec<Values> {
    let mut left = ROW_VALUES;
    let tensor = |port: &Port| {
        let given = row[port.range()].iter().take(TENSOR_VALUES.min(left));
        left -= given.len();
        let values = given.copied().map(Some).collect();
        Values { name: port.name().to_owned(), shape: port.shape().to_vec(), values }
    };
    ports.iter().map(tensor).collect()
}
