//! Convolutions of any rank: grouped, depthwise, dilated and transposed.

use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use super::window::{self, Window};
use crate::graph::{Graph, Result, Term, Value, checked_elements, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats};

/// The most interleaved convolutions that a transposed one is split into.
const MAX_PHASES: usize = 4096;

/// `weights` is `[group, output, input, taps…]`. The result is `[batch, group, output, positions…]`.
fn convolve(
    g: &mut Graph,
    x: &Value,
    weights: &Value,
    bias: Option<&Value>,
    windows: &[Window],
) -> Result<Value> {
    let (groups, outputs, inputs) = (weights.shape()[0], weights.shape()[1], weights.shape()[2]);
    let framed = window::frame(g, x, windows, 0.0)?;
    let mut weights = weights.clone();
    for (axis, (&first, taps)) in (3..).zip(framed.first_taps.iter().zip(framed.taps())) {
        weights = g.slice(&weights, axis, first..first + taps)?;
    }
    let grouped = g.splice_axes(&framed.value, 1..2, &[groups, inputs])?;
    let a = framed.term(&grouped, &[(0, 1), (1, 1), Term::STILL], &[(2, 1)]);
    let still = std::iter::repeat_n(Term::STILL, windows.len());
    let walks = [Term::STILL, (0, 1), (1, 1)]
        .into_iter()
        .chain(still)
        .chain((2..weights.rank()).map(|axis| (axis, 1)));
    let b = Term { value: &weights, walks: walks.collect() };
    let shape = [vec![x.shape()[0], groups, outputs], framed.outputs()].concat();
    let sums =
        g.contract(Combine::MulAdd, (&shape, &[vec![inputs], framed.taps()].concat()), &a, Some(&b))?;
    bias.map_or(Ok(sums.clone()), |bias| g.binary(Op::Add, &sums, bias))
}

/// The input, and the weights with their first axis split by group.
fn operands(c: &mut Call<'_>) -> Result<(Value, Value)> {
    let (x, weights) = (c.floats(0)?, c.floats(1)?);
    let groups = usize::try_from(c.int("group", 1)).unwrap_or(0);
    let sound = x.rank() >= 3 && weights.rank() == x.rank() && weights.elements() > 0;
    require!(sound && groups > 0 && weights.shape()[0] % groups == 0, "{}", mismatch(&x, &weights, groups));
    Ok((x, c.splice_axes(&weights, 0..1, &[groups, weights.shape()[0] / groups])?))
}

fn mismatch(x: &Value, weights: &Value, groups: usize) -> String {
    format!(
        "an input of shape {:?} does not suit weights of shape {:?} in {groups} groups",
        x.shape(),
        weights.shape()
    )
}

/// Checks the input against weights as [`convolve`] takes them, and shapes the bias for its result.
fn bias(c: &mut Call<'_>, x: &Value, weights: &Value) -> Result<Option<Value>> {
    let (groups, given) = (weights.shape()[0], c.floats(1)?);
    require!(x.shape()[1] == groups * weights.shape()[2], "{}", mismatch(x, &given, groups));
    let shape = [&weights.shape()[..2], &vec![1; x.rank() - 2]].concat();
    c.optional(2)?.map(|bias| c.reshape(&bias, &shape)).transpose()
}

fn ungroup(g: &mut Graph, y: &Value) -> Result<Value> {
    g.splice_axes(y, 1..3, &[y.shape()[1] * y.shape()[2]])
}

pub(super) fn conv(c: &mut Call<'_>) -> Outputs {
    let (x, weights) = operands(c)?;
    let (bias, windows) = (bias(c, &x, &weights)?, window::windows(c, &x, Some(&weights.shape()[3..]))?);
    let y = convolve(c, &x, &weights, bias.as_ref(), &windows)?;
    all_floats([ungroup(c, &y)?])
}

pub(super) fn transposed(c: &mut Call<'_>) -> Outputs {
    let (x, weights) = operands(c)?;
    let weights = c.move_axis(&weights, 1, 2)?;
    let (bias, windows) = (bias(c, &x, &weights)?, transposed_windows(c, &x, &weights.shape()[3..])?);
    all_floats([spread(c, &x, &weights, bias.as_ref(), &windows)?])
}

/// A transposed convolution. Outputs a stride apart meet the same taps, so each such phase is an
/// ordinary convolution, and no inserted zero is ever multiplied.
fn spread(
    g: &mut Graph,
    x: &Value,
    weights: &Value,
    bias: Option<&Value>,
    windows: &[Window],
) -> Result<Value> {
    let strides: Vec<usize> = windows.iter().map(|w| w.stride.min(w.outputs) as usize).collect();
    let count = checked_elements(&strides)?;
    require!(count <= MAX_PHASES, "the product of its strides is over the limit of {MAX_PHASES}");
    let mut parts = Vec::new();
    for number in 0..count {
        let mut start = vec![0; 3];
        start.extend(
            (0..strides.len()).map(|k| number / strides[k + 1..].iter().product::<usize>() % strides[k]),
        );
        let (mut taps, mut phases) = (weights.clone(), Vec::new());
        for (axis, w) in (3..).zip(windows) {
            let (indices, phase) = phase(w, start[axis] as i64);
            taps = g.take(&taps, axis, &indices)?;
            phases.push(phase);
        }
        let part = if taps.elements() > 0 {
            convolve(g, x, &taps, bias, &phases)?
        } else {
            let lengths = phases.iter().map(|w| w.outputs as usize);
            let shape: Vec<usize> =
                [x.shape()[0], taps.shape()[0], taps.shape()[1]].into_iter().chain(lengths).collect();
            bias.cloned().map_or_else(|| g.scalar(0.0), Ok).and_then(|bias| g.broadcast(&bias, &shape))?
        };
        parts.push((part, start));
    }
    let shape: Vec<usize> =
        parts[0].0.shape()[..3].iter().copied().chain(windows.iter().map(|w| w.outputs as usize)).collect();
    let y = g.weave(&shape, &parts, &[vec![1; 3], strides].concat())?;
    ungroup(g, &y)
}

/// The taps that reach the outputs `first`, `first + stride` and so on, and the window that they form.
fn phase(w: &Window, first: i64) -> (Vec<usize>, Window) {
    let reach = |tap: i64| first + w.before - tap * w.dilation;
    let taps: Vec<i64> = (0..w.taps).rev().filter(|&tap| reach(tap) % w.stride == 0).collect();
    let input = |index: usize| taps.get(index).map(|&tap| reach(tap) / w.stride);
    let window = Window {
        taps: taps.len() as i64,
        stride: 1,
        dilation: input(1).zip(input(0)).map_or(1, |(second, first)| second - first),
        before: -input(0).unwrap_or(0),
        after: 0,
        outputs: (w.outputs - first + w.stride - 1) / w.stride,
    };
    (taps.into_iter().map(|tap| tap as usize).collect(), window)
}

/// Here tap `k` of input `i` adds to output `i·stride + k·dilation − before`.
fn transposed_windows(c: &Call<'_>, x: &Value, kernel: &[usize]) -> Result<Vec<Window>> {
    let (mut windows, auto_pad) = (window::stated(c, x, Some(kernel))?, c.text("auto_pad", "NOTSET"));
    let extra = window::numbers(c, "output_padding", windows.len(), 0)?;
    let wanted = c.ints("output_shape").filter(|shape| !shape.is_empty());
    let skipped = wanted.as_ref().map_or(Some(0), |shape| shape.len().checked_sub(windows.len()));
    let Some(skipped @ (0 | 2)) = skipped else { refuse!("its output_shape does not suit its input") };
    for (k, w) in windows.iter_mut().enumerate() {
        let length = x.shape()[2 + k] as i64;
        let full = (length - 1) * w.stride + w.span() + extra[k];
        let fitted = match (&wanted, auto_pad.as_str()) {
            (Some(shape), _) => Some(shape[skipped + k]),
            (None, "SAME_UPPER" | "SAME_LOWER") => Some(length * w.stride),
            (None, "VALID") => Some(full),
            (None, "NOTSET" | "") => None,
            (None, other) => refuse!("the auto_pad `{other}` is not supported"),
        };
        w.outputs = fitted.unwrap_or(full - w.before - w.after);
        require!(w.outputs > 0, "its pads leave no output");
        checked_elements(&[w.outputs as usize])?;
        if fitted.is_some() {
            let cut = (full - w.outputs).max(0);
            w.before = if auto_pad == "SAME_UPPER" { cut / 2 } else { cut - cut / 2 };
        }
    }
    Ok(windows)
}

/// `Col2Im`: a transposed convolution in which each column has one tap.
pub(super) fn fold(c: &mut Call<'_>) -> Outputs {
    let ((x, [batch, rows, _]), image, block) = (c.ranked(0)?, c.known_shape(1)?, c.known_shape(2)?);
    let taps: usize = block.iter().product();
    require!(taps > 0 && rows % taps == 0, "its {rows} rows do not make blocks of shape {block:?}");
    let result = c.fill(&[&[batch, rows / taps], image.as_slice()].concat(), 0.0)?;
    let mut windows = window::windows(c, &result, Some(&block))?;
    let mut shape = vec![batch * rows / taps, taps];
    for (w, &length) in windows.iter_mut().zip(&image) {
        shape.push(std::mem::replace(&mut w.outputs, length as i64) as usize);
    }
    let weights =
        c.table(&[&[1, 1, taps], block.as_slice()].concat(), |at| f32::from(at / taps == at % taps))?;
    let y = c.reshape(&x, &shape).and_then(|x| spread(c, &x, &weights, None, &windows))?;
    all_floats([c.reshape(&y, result.shape())?])
}

/// `CausalConvWithState`: a depthwise convolution over a cache and the new frames.
pub(super) fn causal(c: &mut Call<'_>) -> Outputs {
    let ((x, [batch, channels, frames]), (weights, [.., taps])) = (c.ranked(0)?, c.ranked::<3>(1)?);
    require!(taps > 0 && weights.shape()[..2] == [channels, 1], "{}", mismatch(&x, &weights, channels));
    let dilation = c.count("dilation", 1)?;
    let kept = [batch, channels, (taps - 1) * dilation];
    let past = c.optional(3)?.map_or_else(|| c.fill(&kept, 0.0), Ok)?;
    require!(past.shape() == kept, "its state has shape {:?}, and should have {kept:?}", past.shape());
    let (all, weights) = (c.concat(&[past, x], 2)?, c.splice_axes(&weights, 1..1, &[1])?);
    let window = Window {
        taps: taps as i64,
        stride: 1,
        dilation: dilation as i64,
        before: 0,
        after: 0,
        outputs: frames as i64,
    };
    let bias = bias(c, &all, &weights)?;
    let y = convolve(c, &all, &weights, bias.as_ref(), &[window]).and_then(|y| ungroup(c, &y))?;
    let y = match c.text("activation", "none").as_str() {
        "none" => y,
        "silu" | "swish" => c.unary(Op::Silu, &y)?,
        other => refuse!("the activation `{other}` is not supported"),
    };
    all_floats([y, c.slice(&all, 2, frames..frames + kept[2])?])
}
