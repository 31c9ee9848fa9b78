//! Padding, in every mode, and cropping by negative pads.

use crate::graph::{MAX_ELEMENTS, Result, checked_elements, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, position};

pub(super) fn pad(c: &mut Call<'_>) -> Outputs {
    let (mut x, mode) = (c.value(0)?, c.text("mode", "constant"));
    let pads = c.ints("pads").map_or_else(|| c.known_integers(1), Ok)?;
    let axes = if c.has(3) { c.known_integers(3)? } else { (0..x.rank() as i64).collect() };
    let axes = axes.into_iter().map(|axis| position("axis", axis, x.rank())).collect::<Result<Vec<_>>>()?;
    require!(pads.len() == 2 * axes.len(), "it has {} pads for {} axes", pads.len(), axes.len());
    require!(
        pads.iter().all(|pad| pad.unsigned_abs() <= MAX_ELEMENTS as u64),
        "its pads {pads:?} are too large"
    );
    let filler = match (c.optional(2)?.filter(|filler| filler.elements() > 0), c.float("value", 0.0)) {
        (Some(filler), _) => filler,
        (None, value) => c.scalar(value)?,
    };
    for (index, &axis) in axes.iter().enumerate() {
        let (before, after) = (pads[index], pads[index + axes.len()]);
        if mode == "constant" {
            x = c.pad(&x, axis, (before, after), &filler)?;
            continue;
        }
        // What is cropped is gone before the rest is mirrored or repeated.
        x = c.pad(&x, axis, (before.min(0), after.min(0)), &filler)?;
        let length = x.shape()[axis] as i64;
        require!(length > 0, "nothing is left of axis {axis} to pad with");
        let source: fn(i64, i64) -> i64 = match mode.as_str() {
            "edge" => |at, length| at.clamp(0, length - 1),
            "wrap" => i64::rem_euclid,
            "reflect" => {
                |at, length| length - 1 - (at.rem_euclid((2 * length - 2).max(1)) - (length - 1)).abs()
            }
            _ => refuse!("the mode `{mode}` is not supported"),
        };
        let (mut parts, mut shape) = (Vec::new(), x.shape().to_vec());
        shape[axis] += (before.max(0) + after.max(0)) as usize;
        checked_elements(&shape)?;
        for range in [-before.max(0)..0, 0..length, length..length + after.max(0)] {
            parts.push(c.take(&x, axis, &range.map(|at| source(at, length) as usize).collect::<Vec<_>>())?);
        }
        x = c.concat(&parts, axis)?;
    }
    c.one(x)
}

pub(super) fn center_crop(c: &mut Call<'_>) -> Outputs {
    let (mut x, lengths, zero) = (c.value(0)?, c.known_shape(1)?, c.scalar(0.0)?);
    let axes = c.axes(x.rank())?;
    require!(lengths.len() == axes.len(), "it has {} lengths for {} axes", lengths.len(), axes.len());
    for (axis, length) in axes.into_iter().zip(lengths) {
        let growth = length as i64 - x.shape()[axis] as i64;
        x = c.pad(&x, axis, (growth / 2, growth - growth / 2), &zero)?;
    }
    c.one(x)
}
