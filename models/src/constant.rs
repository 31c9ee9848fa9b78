//! Numbers written in a flag or a manifest, and how they are broadcast to a tensor.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tickwell_bundle::Dtype;
use tickwell_bundle::shape::{elements, squeeze};
use tickwell_bundle::text::shape_text;

use crate::Error;
use crate::problem::{At, Problem};

/// A number or a nested list of numbers, to be broadcast to a tensor's shape.
///
/// It parses from JSON, such as `16000`, `true` or `[[1, 2], [3, 4]]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Constant {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Vec<f64>,
}

impl From<f64> for Constant {
    fn from(value: f64) -> Self {
        Self { shape: Vec::new(), values: vec![value] }
    }
}

impl FromStr for Constant {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self, Error> {
        fn convert(value: &Value) -> Option<Constant> {
            match value {
                Value::Bool(value) => Some(f64::from(*value).into()),
                Value::Number(value) => Some(value.as_f64()?.into()),
                Value::Array(items) => Constant::stack(items.iter().map(convert).collect::<Option<_>>()?),
                _ => None,
            }
        }
        serde_json::from_str(json).ok().as_ref().and_then(convert).ok_or_else(|| {
            Error::new("expected a JSON number, true, false, or a rectangular list of them such as [1, 2]")
        })
    }
}

impl Constant {
    /// Joins items along a new first axis. `None` if there are none, or their shapes differ.
    pub(crate) fn stack(items: Vec<Self>) -> Option<Self> {
        let inner = &items.first()?.shape;
        if items.iter().any(|item| item.shape != *inner) {
            return None;
        }
        let shape = [items.len()].iter().chain(inner).copied().collect();
        Some(Self { shape, values: items.into_iter().flat_map(|item| item.values).collect() })
    }

    /// Values which, repeated end to end, fill `shape`.
    ///
    /// Broadcasting follows NumPy. Besides, a flat list may give every element, and axes of size 1 may differ.
    pub(crate) fn tile(&self, shape: &[usize]) -> Option<Vec<f64>> {
        if elements(&self.shape) != Some(self.values.len()) || self.values.is_empty() {
            return None;
        }
        let complete = elements(shape) == Some(self.values.len());
        if complete && (self.shape.len() == 1 || squeeze(&self.shape) == squeeze(shape)) {
            return Some(self.values.clone());
        }
        let own = &self.shape[self.shape.iter().take_while(|&&size| size == 1).count()..];
        let tail = &shape[shape.len().checked_sub(own.len())?..];
        if own.iter().zip(tail).any(|(&own, &size)| own != 1 && own != size) {
            return None;
        }
        let pick = |mut index: usize| {
            let (mut source, mut stride) = (0, 1);
            for (&own, &size) in own.iter().zip(tail).rev() {
                source += index % size % own * stride;
                (index, stride) = (index / size, stride * own);
            }
            self.values[source]
        };
        Some((0..elements(tail)?).map(pick).collect())
    }
}

impl At<Constant> {
    /// As [`Constant::tile`], for the tensor of this name.
    pub fn tile(&self, name: &str, shape: &[usize]) -> Result<Vec<f64>, Problem> {
        self.value.tile(shape).ok_or_else(|| {
            let (found, wanted) = (shape_text(&self.value.shape), shape_text(shape));
            let problem = self.problem(format!("values of shape {found} do not fit `{name}` ({wanted})"));
            problem.help("give one number, one for each column, or a list that broadcasts to that shape")
        })
    }
}

/// `[low, high]`
#[derive(Debug)]
pub(crate) struct Range {
    pub low: At<Constant>,
    pub high: At<Constant>,
}

/// Why a tensor of this type cannot hold `value`, if it cannot.
pub(crate) fn misfit(dtype: Dtype, value: f64) -> Option<&'static str> {
    match dtype {
        _ if !(value as f32).is_finite() => Some("is not a finite 32-bit float"),
        Dtype::F32 => None,
        Dtype::Bool => (value != 0.0 && value != 1.0).then_some("is neither true nor false"),
        _ if value.fract() != 0.0 => Some("is not an integer"),
        Dtype::I32 => (f64::from(value as i32) != value).then_some("does not fit a 32-bit integer"),
        _ => (value.abs() >= (1u64 << 53) as f64).then_some("is beyond 2^53"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn broadcasts() {
        type Case = (&'static str, &'static [usize], Option<&'static [f64]>);
        let cases: [Case; 9] = [
            ("7", &[2, 3], Some(&[7.])),
            ("true", &[], Some(&[1.])),
            ("[5]", &[], Some(&[5.])),
            ("[1, 2, 3]", &[2, 3], Some(&[1., 2., 3.])),
            ("[[1], [2]]", &[2, 3], Some(&[1., 1., 1., 2., 2., 2.])),
            ("[1, 2, 3, 4]", &[2, 1, 2], Some(&[1., 2., 3., 4.])),
            ("[[1, 2], [3, 4]]", &[2, 1, 2], Some(&[1., 2., 3., 4.])),
            ("[1, 2]", &[2, 3], None),
            ("[[1, 2, 3], [4, 5, 6]]", &[3, 2], None),
        ];
        for (json, shape, expected) in cases {
            let tiled = json.parse::<Constant>().unwrap().tile(shape);
            assert_eq!(tiled.as_deref(), expected, "{json} to {shape:?}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_tensor() {
        for json in ["", "[]", "[[1], [2, 3]]", "[1, [2]]", "\"a\"", "null", "{}", "1e999"] {
            assert!(json.parse::<Constant>().is_err(), "{json}");
        }
    }
}
