//! Stages that only move elements. They cost nothing until something computes on their result.

use serde::Deserialize;
use tickwell_bundle::shape::elements;
use tickwell_bundle::text::shape_text;

use super::site::{Result, Site};
use crate::graph::Value;
use crate::keys::{Indices, Whole};
use crate::problem::{At, Problem};

pub(super) type Axis = Whole<0, { 1 << 25 }>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Select {
    slice: Option<Indices>,
    indices: Option<Indices>,
    axis: Option<Axis>,
}

fn checked_axis(s: &Site<'_>, x: &Value, axis: &At<usize>) -> Result<usize> {
    if axis.value >= x.rank() {
        let (name, shape) = (&s.from[0].value, shape_text(x.shape()));
        let problem = axis.problem(format!("`{name}` has shape {shape}, with no axis {}", axis.value));
        return Err(problem.help("axes count from 0"));
    }
    Ok(axis.value)
}

impl Select {
    pub(super) fn apply(&self, s: &mut Site<'_>, x: &Value) -> Result<Value> {
        let axis = match &self.axis {
            Some(axis) => checked_axis(s, x, axis)?,
            None => x.rank().checked_sub(1).ok_or_else(|| s.misshapen(0, "an axis to select from"))?,
        };
        let reaches = |key: &At<Vec<usize>>, last: usize| {
            let (name, shape) = (&s.from[0].value, shape_text(x.shape()));
            let problem =
                key.problem(format!("`{name}` has shape {shape}, with no index {last} on axis {axis}"));
            let problem = problem.help("indices count from 0, and a slice leaves out its end");
            if last < x.shape()[axis] { Ok(()) } else { Err(problem) }
        };
        match (&self.slice, &self.indices) {
            (Some(_), Some(Indices(indices))) => Err(indices.problem("give `slice` or `indices`, not both")),
            (None, None) => {
                Err(Problem::new("it selects nothing").help("add slice = [0, 3], or indices = [2, 0]"))
            }
            (None, Some(Indices(indices))) => {
                reaches(indices, indices.value.iter().copied().max().unwrap_or(0))?;
                Ok(s.take(x, axis, &indices.value)?)
            }
            (Some(Indices(slice)), None) => match slice.value[..] {
                [start, end] if start < end => {
                    reaches(slice, end - 1).and_then(|()| Ok(s.slice(x, axis, start..end)?))
                }
                _ => Err(slice.problem("this must be [start, end], with the end after the start")),
            },
        }
    }
}

/// Every source, flattened.
pub(super) fn flattened(s: &mut Site<'_>) -> Result<Vec<Value>> {
    s.sources.iter().map(|source| Ok(s.reshape(&source.value, &[source.value.elements()])?)).collect()
}

pub(super) fn join(s: &mut Site<'_>, axis: Option<&At<usize>>) -> Result<Value> {
    let Some(axis) = axis else {
        let parts = flattened(s)?;
        return Ok(s.concat(&parts, 0)?);
    };
    let parts: Vec<Value> = s.sources.iter().map(|source| source.value.clone()).collect();
    let (axis, first) = (checked_axis(s, &parts[0], axis)?, parts[0].shape());
    let fits = |part: &Value| {
        part.rank() == first.len() && (0..first.len()).all(|k| k == axis || part.shape()[k] == first[k])
    };
    if let Some(odd) = parts.iter().position(|part| !fits(part)) {
        let problem = s.misshapen(odd, &format!("{}, but for axis {axis}", shape_text(first)));
        return Err(problem.help("without `axis`, signals of any shapes are joined end to end"));
    }
    Ok(s.concat(&parts, axis)?)
}

pub(super) fn reshape(s: &mut Site<'_>, x: &Value, shape: &At<Vec<usize>>) -> Result<Value> {
    if elements(&shape.value) != Some(x.elements()) {
        let (name, found, wanted) = (&s.from[0].value, shape_text(x.shape()), shape_text(&shape.value));
        let problem = shape.problem(format!("`{name}` has shape {found}, which cannot become {wanted}"));
        return Err(problem.help(format!("give sizes whose product is {}", x.elements())));
    }
    Ok(s.reshape(x, &shape.value)?)
}

pub(super) fn transpose(s: &mut Site<'_>, x: &Value, axes: &At<Vec<usize>>) -> Result<Value> {
    if axes.value.len() != x.rank() || (0..x.rank()).any(|axis| !axes.value.contains(&axis)) {
        let (name, shape) = (&s.from[0].value, shape_text(x.shape()));
        let problem = axes.problem(format!("`{name}` has shape {shape}, and this is no order of its axes"));
        return Err(problem.help("list each axis once, counting from 0"));
    }
    Ok(s.transpose(x, &axes.value)?)
}
