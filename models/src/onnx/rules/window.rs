//! Sliding windows: the geometry that convolutions and pools share.

use crate::graph::{Graph, MAX_ELEMENTS, Result, Term, Value, refuse, require};
use crate::onnx::call::{Attributes, Call};

/// Along one spatial axis, tap `k` of output `o` reads position `o·stride + k·dilation − before`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    pub taps: i64,
    pub stride: i64,
    pub dilation: i64,
    pub before: i64,
    pub after: i64,
    pub outputs: i64,
}

impl Window {
    pub fn span(&self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }
}

/// An attribute with `count` numbers, none under `least`.
pub(super) fn numbers(c: &Call<'_>, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let numbers = c.ints(name).filter(|numbers| !numbers.is_empty()).unwrap_or_else(|| vec![least; count]);
    let sound =
        numbers.len() == count && numbers.iter().all(|number| (least..=MAX_ELEMENTS as i64).contains(number));
    require!(sound, "its `{name}` is {numbers:?}, and should be {count} numbers of at least {least}");
    Ok(numbers)
}

/// The windows as the attributes state them, with no outputs counted yet.
pub(super) fn stated(c: &Call<'_>, x: &Value, kernel: Option<&[usize]>) -> Result<Vec<Window>> {
    require!(x.rank() >= 3, "its input has shape {:?}, with no spatial axis", x.shape());
    let count = x.rank() - 2;
    let taps = match kernel {
        Some(kernel) => kernel.iter().map(|&taps| taps as i64).collect(),
        None => numbers(c, "kernel_shape", count, 1)?,
    };
    let agrees = c.ints("kernel_shape").map_or(kernel.is_some(), |shape| shape == taps);
    require!(
        agrees && taps.len() == count,
        "its kernel's shape does not suit an input of shape {:?}",
        x.shape()
    );
    let (strides, dilations) = (numbers(c, "strides", count, 1)?, numbers(c, "dilations", count, 1)?);
    let pads = numbers(c, "pads", 2 * count, 0)?;
    let window = |k: usize| Window {
        taps: taps[k],
        stride: strides[k],
        dilation: dilations[k],
        before: pads[k],
        after: pads[count + k],
        outputs: 0,
    };
    Ok((0..count).map(window).collect())
}

/// The windows of a convolution or a pool.
pub(super) fn windows(c: &Call<'_>, x: &Value, kernel: Option<&[usize]>) -> Result<Vec<Window>> {
    let (mut windows, auto_pad) = (stated(c, x, kernel)?, c.text("auto_pad", "NOTSET"));
    for (w, &length) in windows.iter_mut().zip(&x.shape()[2..]) {
        let length = length as i64;
        let same = (((length - 1) / w.stride) * w.stride + w.span() - length).max(0);
        (w.before, w.after) = match auto_pad.as_str() {
            "NOTSET" | "" => (w.before, w.after),
            "VALID" => (0, 0),
            "SAME_UPPER" => (same / 2, same - same / 2),
            "SAME_LOWER" => (same - same / 2, same / 2),
            other => refuse!("the auto_pad `{other}` is not supported"),
        };
        let round_up = if c.flag("ceil_mode") { w.stride - 1 } else { 0 };
        w.outputs = (length + w.before + w.after - w.span() + round_up).div_euclid(w.stride) + 1;
        if round_up > 0 && (w.outputs - 1) * w.stride >= length + w.before {
            w.outputs -= 1;
        }
        require!(
            w.outputs > 0,
            "its window of {} is wider than its padded input, of shape {:?}",
            w.span(),
            x.shape()
        );
    }
    Ok(windows)
}

/// An input, padded so that its windows can be walked without a test.
pub(super) struct Framed {
    pub value: Value,
    /// Over `value`, from its origin.
    pub windows: Vec<Window>,
    /// For each axis, the first tap that is kept: those that only ever see padding are dropped.
    pub first_taps: Vec<usize>,
}

pub(super) fn frame(g: &mut Graph, x: &Value, windows: &[Window], filler: f32) -> Result<Framed> {
    let filler = g.scalar(filler)?;
    let mut framed = Framed { value: x.clone(), windows: windows.to_vec(), first_taps: Vec::new() };
    for (axis, w) in (2..).zip(&mut framed.windows) {
        let (length, travel) = (x.shape()[axis] as i64, (w.outputs - 1) * w.stride);
        let first = (w.before - travel + w.dilation - 1).div_euclid(w.dilation).clamp(0, w.taps - 1);
        let last = (w.before + length - 1).div_euclid(w.dilation).clamp(first, w.taps - 1);
        (w.taps, w.before) = (last - first + 1, w.before - first * w.dilation);
        // Cropping the end would only stop a producer from writing straight into the frame.
        let after = (travel + w.span() - w.before - length).max(0);
        if (w.before, after) != (0, 0) {
            framed.value = g.pad(&framed.value, axis, (w.before, after), &filler)?;
        }
        if w.outputs == 1 {
            // A streaming filter reads a few frames of a long cache: gather only those.
            framed.value = g.stride(&framed.value, axis, 0, w.taps as usize, w.dilation)?;
            w.dilation = 1;
        }
        framed.first_taps.push(first as usize);
    }
    framed.value = g.settle(&framed.value)?;
    Ok(framed)
}

impl Framed {
    pub fn outputs(&self) -> Vec<usize> {
        self.windows.iter().map(|w| w.outputs as usize).collect()
    }

    pub fn taps(&self) -> Vec<usize> {
        self.windows.iter().map(|w| w.taps as usize).collect()
    }

    /// The loops `outer`, the outputs, `inner` and the taps, over a value that ends with the spatial axes.
    pub fn term<'a>(&self, value: &'a Value, outer: &[(usize, i64)], inner: &[(usize, i64)]) -> Term<'a> {
        let spatial = || (value.rank() - self.windows.len()..).zip(&self.windows);
        let (outputs, taps) =
            (spatial().map(|(axis, w)| (axis, w.stride)), spatial().map(|(axis, w)| (axis, w.dilation)));
        Term {
            value,
            walks: outer.iter().copied().chain(outputs).chain(inner.iter().copied()).chain(taps).collect(),
        }
    }
}
