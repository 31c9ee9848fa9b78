//! What the compiler says about a plan: its named tensors and its kernels.

use serde::{Deserialize, Serialize};

/// The element type that the model declares for a port.
///
/// A plan holds every element as an `f32`: booleans as 0 and 1, and integers exactly, within ±2²⁴.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dtype {
    /// 32-bit float.
    F32,
    /// 32-bit integer, or a narrower one.
    I32,
    /// 64-bit integer.
    I64,
    /// Boolean.
    Bool,
}

/// A named input, output or state tensor, and its place in that region of the plan's memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// The model's name for it. A state tensor goes by the name of its input.
    pub name: String,
    /// Its element type.
    pub dtype: Dtype,
    /// Its dimensions. Elements lie in row-major order.
    pub shape: Vec<usize>,
    /// Where it starts in its region, in floats.
    pub offset: usize,
}

impl Port {
    /// How many elements it has.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }
}

/// What one kernel call of a plan does, for profiles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelInfo {
    /// The kind of kernel and its dimensions, such as `matmul 1x512x480`.
    pub kernel: String,
    /// The ONNX nodes whose work it does.
    pub nodes: Vec<String>,
    /// The app's stage or model that it belongs to, if any.
    #[serde(default)]
    pub stage: String,
    /// Multiply-adds per call.
    pub multiply_adds: u64,
    /// Bytes of weights read per call.
    pub weight_bytes: u64,
}
