//! What the compiler says about a plan: its named tensors and its kernels.

use std::ops::{Deref, Range};

use ndarray::{ArrayViewD, ArrayViewMutD};
use serde::{Deserialize, Serialize};
use tickwell_plan::{Dtype, Element, Span};

/// A tensor's name, type and shape: its one description, from the manifest to the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tensor {
    /// The model's name for it. A state tensor goes by the name of its input.
    pub name: String,
    /// The type of its elements.
    #[serde(default)]
    pub dtype: Dtype,
    /// Its dimensions. Elements lie in row-major order.
    pub shape: Vec<usize>,
}

impl Tensor {
    /// A description.
    pub fn new(name: impl Into<String>, dtype: Dtype, shape: &[usize]) -> Self {
        Self { name: name.into(), dtype, shape: shape.to_vec() }
    }

    /// How many elements it has, or `usize::MAX` if they cannot be counted.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |product, &size| product.saturating_mul(size))
    }

    /// How many words of a row it takes.
    pub fn word_count(&self) -> usize {
        self.dtype.words(self.elements())
    }

    /// Where its elements lie, if it starts at word `offset` of a row.
    pub fn span_at(&self, offset: usize) -> Span {
        Span { dtype: self.dtype, offset, elements: self.elements() }
    }

    /// Its type and shape, as in `f32 2x1x128`.
    pub fn signature(&self) -> String {
        let shape: Vec<_> = self.shape.iter().map(usize::to_string).collect();
        format!("{} {}", self.dtype, if shape.is_empty() { "scalar".into() } else { shape.join("x") })
    }
}

/// An input, an output or a state tensor of an app, and its place in a row.
///
/// A tick's inputs make one row of 32-bit words, and its outputs another. Each port is packed in its own
/// type, so only an `f32` port can be read as a [range](Self::range) of the row; any port can be
/// [viewed](Self::view). Words that belong to no port are ignored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// What it holds.
    #[serde(flatten)]
    pub tensor: Tensor,
    /// The word of its row at which it starts.
    pub offset: usize,
}

impl Deref for Port {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

/// Why a port cannot be viewed as an array.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ViewError(String);

impl Port {
    /// A tensor that starts at word `offset` of its row.
    pub fn new(name: impl Into<String>, dtype: Dtype, shape: &[usize], offset: usize) -> Self {
        Self { tensor: Tensor::new(name, dtype, shape), offset }
    }

    /// The model's name for it. State goes by the name of its input.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// Its dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Where its elements lie. The span reads and writes them one at a time, whatever their type.
    pub fn span(&self) -> Span {
        self.span_at(self.offset)
    }

    /// The words of its row that it takes, whatever its type.
    pub fn words(&self) -> Range<usize> {
        self.span().words()
    }

    /// Where the floats of an `f32` port lie in its row.
    ///
    /// # Panics
    /// If it has another type, since its words would be misread as floats.
    #[track_caller]
    pub fn range(&self) -> Range<usize> {
        let Tensor { name, dtype, .. } = &self.tensor;
        assert!(
            *dtype == Dtype::F32,
            "`{name}` holds {dtype}, not floats: in place of `row[port.range()]`, use \
             `port.view::<{dtype}>(&row)` or `port.view_mut::<{dtype}>(&mut row)`"
        );
        self.words()
    }

    /// Its elements in `row`, as an array of its shape. Nothing is copied.
    pub fn view<'a, T: Element>(&self, row: &'a [f32]) -> Result<ArrayViewD<'a, T>, ViewError> {
        let elements = (self.words().end <= row.len()).then(|| self.span().slice(row)).flatten();
        let view = elements.and_then(|elements| ArrayViewD::from_shape(self.shape(), elements).ok());
        view.ok_or_else(|| self.no_view(T::DTYPE, row.len()))
    }

    /// As [`Self::view`], for writing.
    pub fn view_mut<'a, T: Element>(&self, row: &'a mut [f32]) -> Result<ArrayViewMutD<'a, T>, ViewError> {
        let length = row.len();
        let elements = (self.words().end <= length).then(|| self.span().slice_mut(row)).flatten();
        let view = elements.and_then(|elements| ArrayViewMutD::from_shape(self.shape(), elements).ok());
        view.ok_or_else(|| self.no_view(T::DTYPE, length))
    }

    fn no_view(&self, asked: Dtype, row_length: usize) -> ViewError {
        let (Tensor { name, dtype, .. }, end) = (&self.tensor, self.words().end);
        ViewError(match dtype {
            _ if asked != *dtype => format!("`{name}` holds {dtype}, not {asked}"),
            _ if end > row_length => {
                format!("`{name}` needs a row of {end} words, and this has {row_length}")
            }
            Dtype::Bool => {
                format!("`{name}` is boolean, and the row has a byte there that is neither 0 nor 1")
            }
            _ => format!("`{name}` holds {dtype}, so its row must start on a multiple of 8 bytes"),
        })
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
