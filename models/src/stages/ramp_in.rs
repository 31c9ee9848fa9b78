//! The `ramp_in` stage: from where the robot is when it is armed, to where it is wanted.

use serde::Deserialize;
use tickwell_bundle::shape::squeeze;
use tickwell_bundle::text::shape_text;
use tickwell_plan::Op;

use super::site::{Result, Site};
use crate::graph::Value;
use crate::problem::{At, Problem};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RampIn {
    pub start: At<String>,
    /// The signal that every such stage reads.
    #[serde(skip, default = "progress")]
    pub progress: At<String>,
}

fn progress() -> At<String> {
    At::option("mode.ramp".into())
}

/// Its sources are the target `x`, the measured start, and the ramp's progress, which is 0 on a motion's first tick.
pub(super) fn apply(s: &mut Site<'_>, x: &Value) -> Result<Value> {
    let (target, start) = (&s.sources[0], &s.sources[1]);
    if squeeze(start.value.shape()) != squeeze(x.shape()) {
        return Err(s.misshapen(1, &shape_text(x.shape())));
    } else if let Some((ours, theirs)) = target.unit.zip(start.unit).filter(|(ours, theirs)| ours != theirs) {
        let problem =
            Problem::new(format!("it ramps from a value in {} to one in {}", theirs.name, ours.name));
        return Err(problem.help("add a \"convert\" stage"));
    }
    let mut measured = s.flat(1).and_then(|flat| Ok(s.reshape(&flat, x.shape())?))?;
    if let Some((wanted, names)) =
        target.names.as_ref().zip(start.names.as_ref()).filter(|_| x.elements() > 1)
    {
        let places =
            names.places(wanted).map_err(|problem| Problem { span: s.from[1].span.clone(), ..problem })?;
        measured = s.take(&measured, x.rank() - 1, &places)?;
    }
    let progress = s.single(2).and_then(|progress| Ok(s.reshape(&progress, &[])?))?;
    let (kept, slot) = s.state("", x.shape())?;
    let start = s.select(&progress, &kept, &measured)?;
    s.program.keep(slot, &start)?;
    // Each end is exact in this form.
    let left = s.affine(&progress, -1.0, 1.0)?;
    let (from, to) = (s.binary(Op::Mul, &start, &left)?, s.binary(Op::Mul, x, &progress)?);
    Ok(s.binary(Op::Add, &from, &to)?)
}
