//! The three engines, behind one interface.

pub mod onnxruntime;
pub mod tickwell;
pub mod tract;

use std::borrow::Cow;

use anyhow::Result;
use tickwell_runtime::{Dtype, Span};

/// A loaded model, whose state starts at zero.
pub trait Engine {
    /// Does whatever a tick needs that is neither timed nor counted.
    fn prepare(&mut self, _row: &[f32]) -> Result<()> {
        Ok(())
    }

    /// Runs a tick on the row that was prepared.
    fn step(&mut self, row: &[f32]) -> Result<()>;

    /// The last tick's output of that name.
    fn output(&self, name: &str) -> Result<Vec<f32>>;
}

/// One of a model's inputs, as a peer has to feed it.
#[derive(Clone)]
pub struct Input {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub source: Source,
}

#[derive(Clone)]
pub enum Source {
    /// This part of each row.
    Live(Span),
    /// The output of this name, from the tick before.
    State(String),
    /// This value in every element.
    Constant(f32),
}

/// A tensor of a row, as floats. One that holds floats is not copied.
fn floats(span: Span, row: &[f32]) -> Cow<'_, [f32]> {
    span.slice(row).map_or_else(|| span.values(row).map(|value| value.to_f32()).collect(), Cow::Borrowed)
}

impl Input {
    /// Its elements before the first tick.
    fn initial(&self) -> Vec<f32> {
        let value = if let Source::Constant(value) = self.source { value } else { 0.0 };
        vec![value; self.shape.iter().product()]
    }
}
