//! Stages that work on each element by itself, and remember nothing.

use tickwell_bundle::text::suggest;
use tickwell_bundle::units::{self, Unit};
use tickwell_plan::Op;

use super::{Result, Signal, Site, Stage};
use crate::constant::{Constant, Range};
use crate::graph::Value;
use crate::problem::At;

/// `(x − subtract) / divide · multiply + add`
#[derive(Debug)]
pub(crate) struct Scale {
    pub subtract: Option<At<Constant>>,
    pub divide: Option<At<Constant>>,
    pub multiply: Option<At<Constant>>,
    pub add: Option<At<Constant>>,
}

impl Scale {
    pub(super) fn apply(&self, s: &mut Site<'_>, x: &Value) -> Result<Value> {
        let steps = [
            (Op::Sub, &self.subtract),
            (Op::Div, &self.divide),
            (Op::Mul, &self.multiply),
            (Op::Add, &self.add),
        ];
        let mut y = x.clone();
        for (op, operand) in steps {
            if let Some(operand) = operand {
                let operand = spread(s, x, operand)?;
                y = s.binary(op, &y, &operand)?;
            }
        }
        Ok(y)
    }
}

/// Values which, repeated end to end, give one for each element of `x`.
fn tile(s: &Site<'_>, x: &Value, constant: &At<Constant>) -> Result<Vec<f64>> {
    constant.tile(&s.stage.from[0].value, x.shape())
}

/// A constant that broadcasts to `x`.
pub(super) fn spread(s: &mut Site<'_>, x: &Value, constant: &At<Constant>) -> Result<Value> {
    let values = tile(s, x, constant)?;
    let is_uniform = values.iter().all(|value| value.to_bits() == values[0].to_bits());
    Ok(s.table(if is_uniform { &[] } else { x.shape() }, |at| values[at % values.len()] as f32)?)
}

/// The units that a `convert` stage goes between.
pub(super) fn units(
    stage: &Stage,
    sources: &[Signal],
    stated: Option<&'static Unit>,
    to: &At<String>,
) -> Result<(&'static Unit, &'static Unit)> {
    let source = &stage.from[0];
    let from = match (sources[0].unit, stated) {
        (Some(known), Some(stated)) if known != stated => {
            let message = format!("`{}` is in {}, not {}", source.value, known.name, stated.name);
            return Err(source.problem(message).help("remove `from_unit`"));
        }
        (Some(unit), _) | (None, Some(unit)) => unit,
        (None, None) => {
            let problem = source.problem(format!("the unit of `{}` is not known", source.value));
            return Err(problem.help("add `from_unit` to this stage"));
        }
    };
    let to = units::find(&to.value, Some(from.dimension)).ok_or_else(|| {
        let help = suggest(&to.value, "units that fit", from.dimension.units().map(|unit| unit.name));
        to.problem(format!("{} cannot be converted to `{}`", from.name, to.value)).help(help)
    })?;
    Ok((from, to))
}

pub(super) fn clamp(s: &mut Site<'_>, x: &Value, Range { low, high }: &Range) -> Result<Value> {
    let (lows, highs) = (tile(s, x, low)?, tile(s, x, high)?);
    let mut pairs = lows.iter().cycle().zip(highs.iter().cycle()).take(lows.len().max(highs.len()));
    let is_empty = |&(&low, &high): &(&f64, &f64)| {
        low > high || low as f32 == f32::INFINITY || high as f32 == f32::NEG_INFINITY
    };
    if let Some((least, most)) = pairs.find(is_empty) {
        let problem = low.problem(format!("no finite number lies from {least} to {most}"));
        return Err(problem.help("write the range as [low, high]"));
    }
    let (low, high) = (spread(s, x, low)?, spread(s, x, high)?);
    let raised = s.binary(Op::Max, x, &low)?;
    Ok(s.binary(Op::Min, &raised, &high)?)
}

/// Takes off whole turns, so that a value which is well inside the range keeps every bit.
pub(super) fn wrap(s: &mut Site<'_>, x: &Value, low: f32, high: f32) -> Result<Value> {
    let above = s.affine(x, 1.0, -low)?;
    let turns = s.binary_with(Op::Div, &above, high - low)?;
    let turns = s.unary(Op::Floor, &turns)?;
    let excess = s.scaled(&turns, high - low)?;
    let wrapped = s.binary(Op::Sub, x, &excess)?;
    // Rounding can leave it just outside.
    Ok(s.unary(Op::Clamp.with(low, high.next_down()), &wrapped)?)
}
