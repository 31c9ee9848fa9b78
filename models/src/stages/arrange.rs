//! Stages that only move elements. They cost nothing until something computes on their result.

use tickwell_bundle::shape::elements;
use tickwell_bundle::text::shape_text;

use super::{Result, Site};
use crate::graph::Value;
use crate::problem::At;

/// What `select` keeps of an axis. It is never empty.
#[derive(Debug)]
pub(crate) enum Pick {
    Slice(std::ops::Range<usize>),
    Indices(Vec<usize>),
}

fn checked_axis(s: &Site<'_>, x: &Value, axis: &At<usize>) -> Result<usize> {
    if axis.value >= x.rank() {
        let (name, shape) = (&s.stage.from[0].value, shape_text(x.shape()));
        let problem = axis.problem(format!("`{name}` has shape {shape}, with no axis {}", axis.value));
        return Err(problem.help("axes count from 0"));
    }
    Ok(axis.value)
}

pub(super) fn select(
    s: &mut Site<'_>,
    x: &Value,
    axis: Option<&At<usize>>,
    pick: &At<Pick>,
) -> Result<Value> {
    let axis = match axis {
        Some(axis) => checked_axis(s, x, axis)?,
        None => x.rank().checked_sub(1).ok_or_else(|| s.misshapen(0, "an axis to select from"))?,
    };
    let last = match &pick.value {
        Pick::Slice(range) => range.end - 1,
        Pick::Indices(indices) => indices.iter().copied().max().unwrap_or(0),
    };
    if last >= x.shape()[axis] {
        let (name, shape) = (&s.stage.from[0].value, shape_text(x.shape()));
        let problem =
            pick.problem(format!("`{name}` has shape {shape}, with no index {last} on axis {axis}"));
        return Err(problem.help("indices count from 0, and a slice leaves out its end"));
    }
    Ok(match &pick.value {
        Pick::Slice(range) => s.slice(x, axis, range.clone())?,
        Pick::Indices(indices) => s.take(x, axis, indices)?,
    })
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
        let (name, found, wanted) = (&s.stage.from[0].value, shape_text(x.shape()), shape_text(&shape.value));
        let problem = shape.problem(format!("`{name}` has shape {found}, which cannot become {wanted}"));
        return Err(problem.help(format!("give sizes whose product is {}", x.elements())));
    }
    Ok(s.reshape(x, &shape.value)?)
}

pub(super) fn transpose(s: &mut Site<'_>, x: &Value, axes: &At<Vec<usize>>) -> Result<Value> {
    if axes.value.len() != x.rank() || (0..x.rank()).any(|axis| !axes.value.contains(&axis)) {
        let (name, shape) = (&s.stage.from[0].value, shape_text(x.shape()));
        let problem = axes.problem(format!("`{name}` has shape {shape}, and this is no order of its axes"));
        return Err(problem.help("list each axis once, counting from 0"));
    }
    Ok(s.transpose(x, &axes.value)?)
}
