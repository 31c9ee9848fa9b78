//! Softmax and the normalisations, spelled out so that the passes can fold or recognise them.

use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use crate::graph::{Graph, Result, Term, Value, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats, distinct_axes};

pub(super) fn softmax(g: &mut Graph, x: &Value, axes: &[usize], logarithm: bool) -> Result<Value> {
    let peak = g.reduce(Combine::Max, x, axes)?;
    let below = g.binary(Op::Sub, x, &peak)?;
    let weights = g.unary(Op::Exp, &below)?;
    let total = g.sum(&weights, axes)?;
    if logarithm {
        g.unary(Op::Ln, &total).and_then(|total| g.binary(Op::Sub, &below, &total))
    } else {
        g.binary(Op::Div, &weights, &total)
    }
}

pub(super) fn softmax_node(c: &mut Call<'_>) -> Outputs {
    let (x, logarithm) = (c.floats(0)?, c.node.op_type == "LogSoftmax");
    // Before opset 13, all axes from the given one count as one.
    let axes: Vec<usize> =
        if c.opset < 13 { (c.axis(1, x.rank())?..x.rank()).collect() } else { vec![c.axis(-1, x.rank())?] };
    all_floats([softmax(c, &x, &axes, logarithm)?])
}

/// The standardised tensor, the mean that was taken off, and the spread that it was divided by.
pub(super) fn moments(
    g: &mut Graph,
    x: &Value,
    axes: &[usize],
    centred: bool,
    epsilon: f32,
) -> Result<[Value; 3]> {
    let mean = g.mean(x, axes)?;
    let deviation = if centred { g.binary(Op::Sub, x, &mean)? } else { x.clone() };
    let variance = g.unary(Op::Square, &deviation).and_then(|squares| g.mean(&squares, axes))?;
    let spread =
        g.unary(Op::Affine.with(1.0, epsilon), &variance).and_then(|padded| g.unary(Op::Sqrt, &padded))?;
    Ok([g.binary(Op::Div, &deviation, &spread)?, mean, spread])
}

pub(super) fn layer(c: &mut Call<'_>) -> Outputs {
    let (x, scale, centred) = (c.floats(0)?, c.floats(1)?, c.node.op_type == "LayerNormalization");
    let (axes, epsilon): (Vec<usize>, _) =
        ((c.axis(-1, x.rank())?..x.rank()).collect(), c.float("epsilon", 1e-5));
    let [standard, mean, spread] = moments(c, &x, &axes, centred, epsilon)?;
    let mut y = c.binary(Op::Mul, &standard, &scale)?;
    if let Some(bias) = c.optional(2)? {
        y = c.binary(Op::Add, &y, &bias)?;
    }
    require!(y.shape() == x.shape(), "its scale or bias does not suit an input of shape {:?}", x.shape());
    all_floats([Some(y), centred.then_some(mean), Some(c.reciprocal(&spread)?)].into_iter().flatten())
}

/// Input `index`, which has `count` values, to broadcast along axis 1 of a tensor of `rank` axes.
fn per_channel(c: &mut Call<'_>, index: usize, count: usize, rank: usize) -> Result<Value> {
    let mut shape = vec![1; rank - 1];
    shape[0] = count;
    c.floats(index).and_then(|values| c.reshape(&values, &shape))
}

/// Group normalisation, and instance normalisation, which has a group for each channel.
pub(super) fn group(c: &mut Call<'_>) -> Outputs {
    let (x, epsilon) = (c.floats(0)?, c.float("epsilon", 1e-5));
    require!(x.rank() >= 2, "its input has no channel axis");
    let (channels, rank) = (x.shape()[1], x.rank());
    let groups = usize::try_from(c.int("num_groups", channels as i64)).unwrap_or(0);
    require!(groups > 0 && channels % groups == 0, "{channels} channels do not make {groups} groups");
    let grouped = c.splice_axes(&x, 1..2, &[groups, channels / groups])?;
    let [mut y, ..] = moments(c, &grouped, &(2..=rank).collect::<Vec<_>>(), true, epsilon)?;
    for (index, op) in [(1, Op::Mul), (2, Op::Add)] {
        // Opset 18 has one value for each group, and later ones for each channel.
        let count = if c.tensor(index)?.elements() == groups { groups } else { channels };
        let values = per_channel(c, index, count, rank)?;
        let values = c.splice_axes(&values, 0..1, &[groups, count / groups])?;
        y = c.binary(op, &y, &values)?;
    }
    all_floats([c.reshape(&y, x.shape())?])
}

pub(super) fn batch(c: &mut Call<'_>) -> Outputs {
    require!(
        !c.flag("training_mode") && !c.wants(1),
        "it is in training mode; export the model in evaluation mode"
    );
    let (x, epsilon) = (c.floats(0)?, c.float("epsilon", 1e-5));
    require!(x.rank() >= 2 && c.int("spatial", 1) == 1, "it must normalise by channel");
    let [scale, bias, mean, variance] =
        [1, 2, 3, 4].map(|index| per_channel(c, index, x.shape()[1], x.rank()));
    let spread = c.affine(&variance?, 1.0, epsilon).and_then(|padded| c.unary(Op::Sqrt, &padded))?;
    let gain = c.binary(Op::Div, &scale?, &spread)?;
    let shift = c.binary(Op::Mul, &mean?, &gain).and_then(|centre| c.binary(Op::Sub, &bias?, &centre))?;
    all_floats([c.binary(Op::Mul, &x, &gain).and_then(|y| c.binary(Op::Add, &y, &shift))?])
}

/// A vector of zeros stays as it is.
pub(super) fn lp(c: &mut Call<'_>) -> Outputs {
    let x = c.floats(0)?;
    let axis = c.axis(-1, x.rank())?;
    let norm = match c.int("p", 2) {
        1 => c.unary(Op::Abs, &x).and_then(|sizes| c.sum(&sizes, &[axis]))?,
        2 => c
            .unary(Op::Square, &x)
            .and_then(|x| c.sum(&x, &[axis]))
            .and_then(|sum| c.unary(Op::Sqrt, &sum))?,
        p => refuse!("its p is {p}, and should be 1 or 2"),
    };
    all_floats([c.binary(Op::Div, &x, &norm).and_then(|y| c.binary(Op::KeepIf, &y, &norm))?])
}

pub(super) fn mean_variance(c: &mut Call<'_>) -> Outputs {
    let (x, epsilon) = (c.floats(0)?, c.float("epsilon", 1e-9));
    let axes = distinct_axes(c.ints("axes").unwrap_or(vec![0, 2, 3]), x.rank())?;
    let [_, mean, spread] = moments(c, &x, &axes, true, 0.0)?;
    let (deviation, spread) = (c.binary(Op::Sub, &x, &mean)?, c.affine(&spread, 1.0, epsilon)?);
    all_floats([c.binary(Op::Div, &deviation, &spread)?])
}

/// `LRN`.
pub(super) fn local_response(c: &mut Call<'_>) -> Outputs {
    let (x, size, zero) = (c.floats(0)?, c.count("size", 0)?, c.scalar(0.0)?);
    require!(x.rank() >= 2, "its input has no channel axis");
    let (alpha, beta, bias) = (c.float("alpha", 1e-4), c.float("beta", 0.75), c.float("bias", 1.0));
    let pads = ((size as i64 - 1) / 2, size as i64 / 2);
    let squares = c.unary(Op::Square, &x).and_then(|squares| c.pad(&squares, 1, pads, &zero))?;
    let window = Term { value: &squares, walks: (0..x.rank()).chain([1]).map(|axis| (axis, 1)).collect() };
    let sums = c.contract(Combine::MulAdd, (x.shape(), &[size]), &window, None)?;
    let gain =
        c.affine(&sums, alpha / size as f32, bias).and_then(|base| c.binary_with(Op::Pow, &base, -beta))?;
    all_floats([c.binary(Op::Mul, &gain, &x)?])
}
