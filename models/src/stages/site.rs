//! What a stage is lowered with: the program, and the signals that it reads.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use tickwell_bundle::Dtype;
use tickwell_bundle::picture::Picture;
use tickwell_bundle::shape::squeeze;
use tickwell_bundle::text::shape_text;
use tickwell_bundle::units::Unit;
use tickwell_plan::Op;

use super::names::Names;
use super::view::View;
use crate::graph::{Graph, Value};
use crate::problem::{At, Problem};
use crate::program::{Program, Slot};

pub(super) type Result<T> = std::result::Result<T, Problem>;

/// An app's input, or the result of a stage or a model.
#[derive(Clone)]
pub(crate) struct Signal {
    pub value: Value,
    pub dtype: Dtype,
    pub unit: Option<&'static Unit>,
    /// That of the audio which it was computed from.
    pub sample_rate_hz: Option<u32>,
    /// By how many samples overlap-add has made it lag that audio.
    pub delay: u32,
    /// How its bytes lie, if it is a picture input.
    pub picture: Option<Picture>,
    /// Where it lies in its source, if it is a `picture` stage's.
    pub view: Option<View>,
    pub names: Option<Names>,
    /// Whether an output must agree with those names. An input's own `columns` are only its labels, until an expression reads it.
    pub binds_names: bool,
    /// Its elements, if they are the same on every tick.
    pub constant: Option<Rc<[f32]>>,
}

impl Signal {
    /// Floats computed from `sources`.
    pub fn derived<'a>(value: Value, sources: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let sample_rate_hz = sources.clone().find_map(|source| source.sample_rate_hz);
        let delay = sources.map(|source| source.delay).max().unwrap_or(0);
        let (unit, picture, view, names, binds_names, constant) = Default::default();
        Self {
            value,
            dtype: Dtype::F32,
            unit,
            sample_rate_hz,
            delay,
            picture,
            view,
            names,
            binds_names,
            constant,
        }
    }
}

/// A stage that is being lowered.
pub(super) struct Site<'a> {
    pub program: &'a mut Program,
    pub name: &'a At<String>,
    pub from: &'a [At<String>],
    /// The type of its result and its state.
    pub dtype: Dtype,
    /// One for each of `from`.
    pub sources: &'a [Signal],
    /// The samples of lag that the stage adds.
    pub delay: usize,
    /// Its further results, in the order of [`super::Kind::parts`].
    pub parts: Vec<Value>,
    /// Those of its result's elements.
    pub names: Option<Names>,
    pub view: Option<View>,
}

impl Deref for Site<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.program.graph
    }
}

impl DerefMut for Site<'_> {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.program.graph
    }
}

impl Site<'_> {
    /// State under the stage's name and `suffix`.
    pub fn state(&mut self, suffix: &str, shape: &[usize]) -> Result<(Value, Slot)> {
        let from: Vec<&str> = self.from.iter().map(|name| name.value.as_str()).collect();
        let name = format!("{}{suffix}", self.name.value);
        Ok(self.program.state(&name, self.dtype, shape, &from.join(", "))?)
    }

    /// A source with one axis.
    pub fn flat(&mut self, source: usize) -> Result<Value> {
        let value = &self.sources[source].value;
        Ok(self.reshape(value, &[value.elements()])?)
    }

    /// A source that must be one number.
    pub fn single(&mut self, source: usize) -> Result<Value> {
        if self.sources[source].value.elements() != 1 {
            return Err(self.misshapen(source, "one number"));
        }
        self.flat(source)
    }

    /// The sum of squares of a vector, with one axis.
    pub fn squares(&mut self, x: &Value) -> Result<Value> {
        let sum = self.einsum("n,n->", x, x)?;
        Ok(self.reshape(&sum, &[1])?)
    }

    /// 1 where `x` is above `limit`, and 0 elsewhere.
    pub fn above(&mut self, x: &Value, limit: f32) -> Result<Value> {
        let limit = self.scalar(limit)?;
        Ok(self.binary(Op::Less, &limit, x)?)
    }

    /// `mean`, moved by `share` of the way to `x`.
    pub fn towards(&mut self, mean: &Value, x: &Value, share: &Value) -> Result<Value> {
        let change = self.binary(Op::Sub, x, mean)?;
        let change = self.binary(Op::Mul, &change, share)?;
        Ok(self.binary(Op::Add, mean, &change)?)
    }

    /// `matrix + column · rowᵀ`.
    pub fn plus_outer(&mut self, matrix: &Value, column: &Value, row: &Value) -> Result<Value> {
        let column = self.reshape(column, &[column.elements(), 1])?;
        let outer = self.binary(Op::Mul, row, &column)?;
        Ok(self.binary(Op::Add, &outer, matrix)?)
    }

    /// Says that a source has the wrong shape, at its name.
    pub fn misshapen(&self, source: usize, wanted: &str) -> Problem {
        let (name, shape) = (&self.from[source], shape_text(self.sources[source].value.shape()));
        let stage = &self.name.value;
        name.problem(format!("`{}` has shape {shape}, and stage `{stage}` needs {wanted}", name.value))
    }

    /// Which of the sources a key names, if it is given.
    pub fn source(&self, key: &Option<At<String>>) -> Option<usize> {
        self.from.iter().position(|name| Some(&name.value) == key.as_ref().map(|key| &key.value))
    }

    /// Which of the sources a required key names.
    pub fn named(&self, key: &At<String>) -> usize {
        self.from.iter().position(|name| name.value == key.value).expect("a kind lists its further sources")
    }

    /// The first source, which must be one run of samples, with one axis.
    pub fn samples(&mut self) -> Result<Value> {
        let x = &self.sources[0].value;
        if squeeze(x.shape()).len() > 1 {
            let problem = self.misshapen(0, "one run of samples");
            return Err(problem.help("pick a channel with a \"select\" stage"));
        }
        Ok(self.reshape(x, &[x.elements()])?)
    }
}
