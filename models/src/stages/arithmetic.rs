//! Stages that work on each element by itself, and remember nothing.

use serde::Deserialize;
use tickwell_bundle::text::suggest;
use tickwell_bundle::units::{self, Unit};
use tickwell_plan::Op;

use super::site::{Result, Signal, Site};
use crate::constant::{Constant, Range};
use crate::graph::Value;
use crate::keys;
use crate::problem::{At, Problem};

/// `(x − subtract) / divide · multiply + add`
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scale {
    subtract: Option<At<Constant>>,
    divide: Option<At<Constant>>,
    multiply: Option<At<Constant>>,
    add: Option<At<Constant>>,
}

impl Scale {
    pub(super) fn apply(&self, s: &mut Site<'_>, x: &Value) -> Result<Value> {
        let steps = [
            (Op::Sub, &self.subtract),
            (Op::Div, &self.divide),
            (Op::Mul, &self.multiply),
            (Op::Add, &self.add),
        ];
        if steps.iter().all(|(_, operand)| operand.is_none()) {
            return Err(Problem::new("it does nothing")
                .help("add multiply = 0.5, or give `subtract`, `divide` or `add`"));
        }
        let mut y = x.clone();
        for (op, operand) in steps {
            if let Some(operand) = operand {
                match op {
                    Op::Div => require_all(operand, "finite, and not zero", f32::is_normal)?,
                    _ => require_all(operand, "finite", f32::is_finite)?,
                }
                let operand = spread(s, x, operand)?;
                y = s.binary(op, &y, &operand)?;
            }
        }
        Ok(y)
    }
}

/// Every value must pass `test` as a 32-bit float.
pub(super) fn require_all(constant: &At<Constant>, wanted: &str, test: fn(f32) -> bool) -> Result<()> {
    let passes = constant.value.values.iter().all(|value| test(value.to_f32()));
    if passes { Ok(()) } else { Err(constant.problem(format!("this must be {wanted}"))) }
}

/// A constant that broadcasts to `x`.
pub(super) fn spread(s: &mut Site<'_>, x: &Value, constant: &At<Constant>) -> Result<Value> {
    let values = constant.tile(&s.from[0].value, x.shape())?;
    let is_uniform = values.iter().all(|value| value.to_bits() == values[0].to_bits());
    Ok(s.table(if is_uniform { &[] } else { x.shape() }, |at| values[at % values.len()] as f32)?)
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Convert {
    unit: At<String>,
    from_unit: Option<At<String>>,
}

impl Convert {
    /// The units that it goes between, when it reads `signal` by the name `source`.
    pub(super) fn units(
        &self,
        source: &At<String>,
        signal: &Signal,
    ) -> Result<(&'static Unit, &'static Unit)> {
        // `g` and `mg` are also spellings of gauss.
        let (to, dimension) = (&self.unit, keys::unit(&self.unit, None)?.dimension);
        let stated = self
            .from_unit
            .as_ref()
            .map(|from| keys::unit(from, Some(dimension)).or_else(|_| keys::unit(from, None)));
        let from = match (signal.unit, stated.transpose()?) {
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
}

pub(super) fn clamp(s: &mut Site<'_>, x: &Value, Range { low, high }: &Range) -> Result<Value> {
    let (lows, highs) = (low.tile(&s.from[0].value, x.shape())?, high.tile(&s.from[0].value, x.shape())?);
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
pub(super) fn wrap(s: &mut Site<'_>, x: &Value, range: &At<Vec<f32>>) -> Result<Value> {
    let (low, high) = match range.value[..] {
        [low, high] if low < high && (high - low).is_normal() => (low, high),
        _ => return Err(range.problem("this must be [low, high], two finite numbers that rise")),
    };
    let above = s.affine(x, 1.0, -low)?;
    let turns = s.binary_with(Op::Div, &above, high - low)?;
    let turns = s.unary(Op::Floor, &turns)?;
    let excess = s.scaled(&turns, high - low)?;
    let wrapped = s.binary(Op::Sub, x, &excess)?;
    // Rounding can leave it just outside.
    Ok(s.unary(Op::Clamp.with(low, high.next_down()), &wrapped)?)
}
