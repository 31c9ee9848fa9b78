//! Settings, and noticing that one has changed.

use serde::Deserialize;
use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use super::site::{Result, Site};
use crate::constant::{Constant, Range};
use crate::graph::Value;
use crate::keys::Shape;
use crate::problem::At;

/// `constant`: values that the manifest or `--const` gives.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Setting {
    shape: Shape,
    pub value: Option<At<Constant>>,
    range: Option<Range>,
}

impl Setting {
    pub(super) fn apply(&self, s: &mut Site<'_>) -> Result<Value> {
        let (name, shape) = (&s.name.value, &self.shape.0.value);
        let Some(given) = &self.value else { return Ok(s.fill(shape, 0.0)?) };
        let values = given.held(name, s.dtype, shape)?;
        let value = |at: usize| values[at % values.len()].to_f32();
        let table = s.table(shape, value)?;
        let Some(Range { low, high }) = &self.range else { return Ok(table) };
        let (lows, highs) = (low.tile(name, shape)?, high.tile(name, shape)?);
        for at in 0..table.elements() {
            let (value, low, high) =
                (value(at), lows[at % lows.len()] as f32, highs[at % highs.len()] as f32);
            if !(low..=high).contains(&value) {
                return Err(given.problem(format!(
                    "element {at} of `{name}` is {value}, and must be from {low} to {high}"
                )));
            }
        }
        Ok(table)
    }
}

/// 1 on a tick when the source differs from what it last was. All zeros stand for no news, and are passed over.
pub(super) fn changed(s: &mut Site<'_>) -> Result<Value> {
    let x = s.flat(0)?;
    let ((last, slot), zero) = (s.state("", x.shape())?, s.scalar(0.0)?);
    let [is_given, differs] = [&zero, &last]
        .map(|other| s.binary(Op::NotEqual, &x, other).and_then(|each| s.reduce(Combine::Max, &each, &[0])));
    let is_new = s.mul(&is_given?, &differs?)?;
    let next = s.select(&is_new, &x, &last)?;
    s.program.keep(slot, &next)?;
    Ok(is_new)
}
