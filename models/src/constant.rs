//! Numbers written in a flag or a manifest, and how they are broadcast to a tensor.

use std::str::FromStr;

use ndarray::ArrayViewD;
use serde::{Deserialize, Deserializer};
use tickwell_bundle::shape::{elements, squeeze};
use tickwell_bundle::text::shape_text;
use tickwell_bundle::{Dtype, Scalar};

use crate::error::Error;
use crate::keys::checked;
use crate::problem::{At, Problem};

/// A number or a nested list of numbers, to be broadcast to a tensor's shape.
///
/// It parses from JSON, such as `16000`, `true` or `[[1, 2], [3, 4]]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Constant {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Vec<Scalar>,
}

impl From<f64> for Constant {
    fn from(value: f64) -> Self {
        Scalar::Float(value).into()
    }
}

impl From<Scalar> for Constant {
    fn from(value: Scalar) -> Self {
        Self { shape: Vec::new(), values: vec![value] }
    }
}

const FORMS: &str = "this must be a number, true, false, or a rectangular list of them such as [1, 2]";

#[derive(Deserialize)]
#[serde(untagged)]
enum Written {
    Flag(bool),
    Number(Scalar),
    List(Vec<Constant>),
    Other(serde::de::IgnoredAny),
}

impl TryFrom<Written> for Constant {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Flag(flag) => Ok(f64::from(flag).into()),
            Written::Number(number) if !number.to_f64().is_nan() => Ok(number.into()),
            Written::List(items) => Self::stack(items).ok_or(FORMS),
            _ => Err(FORMS),
        }
    }
}

impl FromStr for Constant {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self, Error> {
        serde_json::from_str(json).map_err(|_| Error::new(FORMS))
    }
}

impl Constant {
    /// Joins items along a new first axis. `None` if there are none, or their shapes differ.
    fn stack(items: Vec<Self>) -> Option<Self> {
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
    fn tile(&self, shape: &[usize]) -> Option<Vec<Scalar>> {
        if elements(&self.shape) != Some(self.values.len()) || self.values.is_empty() {
            return None;
        }
        let complete = elements(shape) == Some(self.values.len());
        if complete && (self.shape.len() == 1 || squeeze(&self.shape) == squeeze(shape)) {
            return Some(self.values.clone());
        }
        let own = &self.shape[self.shape.iter().take_while(|&&size| size == 1).count()..];
        let tail = &shape[shape.len().checked_sub(own.len())?..];
        Some(ArrayViewD::from_shape(own, &self.values).ok()?.broadcast(tail)?.iter().copied().collect())
    }
}

impl At<Constant> {
    /// As [`Constant::tile`], for arithmetic on the tensor of this name.
    pub fn tile(&self, name: &str, shape: &[usize]) -> Result<Vec<f64>, Problem> {
        Ok(self.scalars(name, shape)?.into_iter().map(Scalar::to_f64).collect())
    }

    /// As [`Constant::tile`], for a tensor that is to hold the values. They must be finite, and fit its type.
    pub fn held(&self, name: &str, dtype: Dtype, shape: &[usize]) -> Result<Vec<Scalar>, Problem> {
        let hold = |value: Scalar| match dtype.fit(value) {
            Ok(held) if held.to_f64().is_finite() => Ok(held),
            Ok(_) => {
                Err(self.problem(format!("`{name}` cannot hold {value}, which is not a finite {dtype}")))
            }
            Err(_) if value.to_f64().fract() != 0.0 => {
                Err(self.problem(format!("`{name}` cannot hold {value}, which is not an integer")))
            }
            Err(unfit) => Err(self.problem(format!("`{name}` cannot hold this: {unfit}"))),
        };
        self.scalars(name, shape)?.into_iter().map(hold).collect()
    }

    fn scalars(&self, name: &str, shape: &[usize]) -> Result<Vec<Scalar>, Problem> {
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

impl<'de> Deserialize<'de> for Range {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let ends =
            |ends: Vec<At<Constant>>| ends.try_into().ok().map(|[low, high]: [_; 2]| Self { low, high });
        Ok(checked(deserializer, "[low, high], where each is a number or a list", ends)?.value)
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
            let tiled = At::option(json.parse::<Constant>().unwrap()).tile("x", shape).ok();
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
