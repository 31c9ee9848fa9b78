//! Quantised tensors and their products. The integers are held in floats, and every one is exact.

use tickwell_plan::format::Combine;
use tickwell_plan::{EXACT_INTEGERS, Op};

use super::{conv, product};
use crate::graph::{Graph, Result, Value, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats};
use crate::onnx::numbers::convert;
use crate::onnx::tensor::Type;

const U8: Type = Type::Integer { bits: 8, signed: false };
const I32: Type = Type::Integer { bits: 32, signed: true };

/// A scale or a zero point, to broadcast over `x`: one for all, one for each index of an axis, or
/// one for each block of it.
fn parameter(c: &mut Call<'_>, index: usize, x: &Value) -> Result<Value> {
    let Some(given) = c.optional(index)? else { return c.scalar(0.0) };
    if given.elements() == 1 {
        return c.reshape(&given, &[]);
    }
    let axis = c.axis(1, x.rank())?;
    let (length, mut shape) = (x.shape()[axis], x.shape().to_vec());
    if !c.flag("block_size") {
        require!(
            given.shape() == [length],
            "input {index} should have one value, or {length} for axis {axis}"
        );
        return c.splice_axes(&given, 1..1, &vec![1; x.rank() - axis - 1]);
    }
    let block = c.count("block_size", 0)?;
    shape[axis] = length.div_ceil(block);
    require!(
        given.shape() == shape,
        "input {index} has shape {:?}, and should have {shape:?}",
        given.shape()
    );
    c.take(&given, axis, &(0..length).map(|at| at / block).collect::<Vec<_>>())
}

/// Rounds `steps`, moves it by `zero` and holds it within the type.
fn saturate(g: &mut Graph, steps: &Value, zero: &Value, ty: Type) -> Result<Value> {
    let (Type::Integer { bits: ..=16, .. }, Some((least, greatest))) = (ty, ty.range()) else {
        refuse!("it quantises to {ty}, and only integers of up to 16 bits are supported");
    };
    let moved = g.unary(Op::Round, steps).and_then(|whole| g.binary(Op::Add, &whole, zero))?;
    g.unary(Op::Clamp.with(least as f32, greatest as f32), &moved)
}

pub(super) fn quantize(c: &mut Call<'_>) -> Outputs {
    let x = c.tensor(0).and_then(|x| convert(c, &x, Type::Float))?.value(c)?;
    let ty = match c.int("output_dtype", 0) {
        _ if c.has(2) => c.tensor(2)?.ty,
        0 => U8,
        code => Type::from_code(code)?,
    };
    c.tensor(1)?;
    let (scale, zero) = (parameter(c, 1, &x)?, parameter(c, 2, &x)?);
    let y = c.binary(Op::Div, &x, &scale).and_then(|steps| saturate(c, &steps, &zero, ty))?;
    c.one_typed(ty, y)
}

/// An integer input as floats. A 32-bit bias may be rounded, as any runtime would round it.
fn widened(c: &mut Call<'_>, index: usize) -> Result<Value> {
    let x = c.tensor(index)?;
    require!(x.ty.range().is_some(), "input {index} is a {}, and should be an integer", x.ty);
    convert(c, &x, Type::Float)?.value(c)
}

pub(super) fn dequantize(c: &mut Call<'_>) -> Outputs {
    let x = widened(c, 0)?;
    c.floats(1)?;
    let (scale, zero) = (parameter(c, 1, &x)?, parameter(c, 2, &x)?);
    all_floats([c.binary(Op::Sub, &x, &zero).and_then(|steps| c.binary(Op::Mul, &steps, &scale))?])
}

/// `x` as bytes, with the scale and the zero point that cover its range and 0.
fn fitted(g: &mut Graph, x: &Value) -> Result<[Value; 3]> {
    let all: Vec<usize> = (0..x.rank()).collect();
    let [low, high] = [(Combine::Min, Op::Min), (Combine::Max, Op::Max)].map(|(combine, op)| {
        g.reduce(combine, x, &all)
            .and_then(|end| g.reshape(&end, &[]))
            .and_then(|end| g.binary_with(op, &end, 0.0))
    });
    let (low, one, zero) = (low?, g.scalar(1.0)?, g.scalar(0.0)?);
    let span = g.binary(Op::Sub, &high?, &low)?;
    let scale = g.binary_with(Op::Div, &span, 255.0).and_then(|scale| g.select(&span, &scale, &one))?;
    let below = g.binary(Op::Div, &low, &scale).and_then(|steps| g.scaled(&steps, -1.0))?;
    let zero = saturate(g, &below, &zero, U8)?;
    Ok([g.binary(Op::Div, x, &scale).and_then(|steps| saturate(g, &steps, &zero, U8))?, scale, zero])
}

pub(super) fn dynamic(c: &mut Call<'_>) -> Outputs {
    let [y, scale, zero] = c.floats(0).and_then(|x| fitted(c, &x))?;
    Ok([c.one_typed(U8, y)?, all_floats([scale])?, c.one_typed(U8, zero)?].concat())
}

/// A parameter of a product's operand. A list of them runs along the axis that has `after` axes after it.
fn listed(c: &mut Call<'_>, index: usize, after: usize) -> Result<Value> {
    match c.optional(index)? {
        None => c.scalar(0.0),
        Some(given) if given.elements() == 1 => c.reshape(&given, &[]),
        Some(given) if given.rank() == 1 => c.splice_axes(&given, 1..1, &vec![1; after]),
        Some(given) => Ok(given),
    }
}

/// An input of bytes, less its zero point.
fn centred(c: &mut Call<'_>, index: usize, zero: usize, after: usize) -> Result<Value> {
    let ty = c.tensor(index)?.ty;
    require!(matches!(ty, Type::Integer { bits: 8, .. }), "input {index} is a {ty}, and should hold bytes");
    let (x, zero) = (c.value(index)?, listed(c, zero, after)?);
    c.binary(Op::Sub, &x, &zero)
}

/// The product of two tensors of centred bytes, where `depth` lists the axes of `b` that are summed.
/// Unless the weights rule it out, the tick checks that no partial sum can have passed 2^24.
fn exact_product(
    c: &mut Call<'_>,
    [a, b]: [&Value; 2],
    depth: &[usize],
    multiply: fn(&mut Call<'_>, &Value, &Value) -> Result<Value>,
) -> Result<Value> {
    let (mut y, sizes) = (multiply(c, a, b)?, c.unary(Op::Abs, b)?);
    let largest = match c.sum(&sizes, depth).and_then(|sums| c.known(&sums))? {
        Some(sums) => sums.into_iter().fold(0.0, f32::max),
        None => 255.0 * depth.iter().map(|&axis| b.shape()[axis] as f32).product::<f32>(),
    };
    if 255.0 * largest >= EXACT_INTEGERS {
        let bound = c.unary(Op::Abs, a).and_then(|a| multiply(c, &a, &sizes))?;
        y = c.unary(Op::Exact, &bound).and_then(|bound| c.binary(Op::Min, &y, &bound))?;
    }
    // This also keeps a later scale from being folded into the weights, which would round them.
    c.unary(Op::Exact, &y)
}

fn matrix_product(c: &mut Call<'_>, a: &Value, b: &Value) -> Result<Value> {
    require!(b.rank() > 0, "its second factor has no axes");
    exact_product(c, [a, b], &[b.rank().saturating_sub(2)], |c, a, b| product::matmul(c, a, b))
}

/// `inputs` are where the data, their zero point, the weights and theirs stand.
fn integer_product(c: &mut Call<'_>, inputs: [usize; 4]) -> Result<Value> {
    if !c.node.op_type.contains("Conv") {
        let (a, b) = (centred(c, inputs[0], inputs[1], 1)?, centred(c, inputs[2], inputs[3], 0)?);
        return matrix_product(c, &a, &b);
    }
    let rank = c.tensor(inputs[2])?.shape().len();
    let (x, weights) =
        (centred(c, inputs[0], inputs[1], 0)?, centred(c, inputs[2], inputs[3], rank.saturating_sub(1))?);
    exact_product(c, [&x, &weights], &(1..rank).collect::<Vec<_>>(), |c, x, w| c.through(conv::conv, &[x, w]))
}

/// `MatMulInteger` and `ConvInteger`.
pub(super) fn integer(c: &mut Call<'_>) -> Outputs {
    let y = integer_product(c, [0, 2, 1, 3])?;
    c.one_typed(I32, y)
}

/// `QLinearMatMul` and `QLinearConv`.
pub(super) fn linear(c: &mut Call<'_>) -> Outputs {
    [1, 4, 6].into_iter().try_for_each(|index| c.floats(index).map(drop))?;
    let (mut sums, ty) = (integer_product(c, [0, 2, 3, 5])?, c.tensor(7)?.ty);
    let after = if c.node.op_type == "QLinearConv" { sums.rank() - 2 } else { 0 };
    if c.has(8) {
        let bias = widened(c, 8)
            .and_then(|bias| c.reshape(&bias, &[vec![bias.elements()], vec![1; after]].concat()))?;
        sums = c.binary(Op::Add, &sums, &bias)?;
    }
    let (first, second, own, zero) =
        (listed(c, 1, 1)?, listed(c, 4, after)?, listed(c, 6, 1)?, listed(c, 7, 1)?);
    let scale = c.binary(Op::Mul, &first, &second).and_then(|both| c.binary(Op::Div, &both, &own))?;
    let y = c.binary(Op::Mul, &sums, &scale).and_then(|steps| saturate(c, &steps, &zero, ty))?;
    c.one_typed(ty, y)
}

/// ONNX Runtime's `DynamicQuantizeMatMul` and `MatMulIntegerToFloat`.
pub(super) fn to_float(c: &mut Call<'_>) -> Outputs {
    let (sums, first, second, bias) = if c.node.op_type == "DynamicQuantizeMatMul" {
        let [bytes, scale, zero] = c.floats(0).and_then(|x| fitted(c, &x))?;
        let (a, b) = (c.binary(Op::Sub, &bytes, &zero)?, centred(c, 1, 3, 0)?);
        (matrix_product(c, &a, &b)?, scale, c.floats(2)?, c.optional(4)?)
    } else {
        c.floats(2)?;
        (integer_product(c, [0, 4, 1, 5])?, listed(c, 2, 1)?, c.floats(3)?, c.optional(6)?)
    };
    let y = c.binary(Op::Mul, &first, &second).and_then(|scale| c.binary(Op::Mul, &sums, &scale))?;
    all_floats([bias.map_or(Ok(y.clone()), |bias| c.binary(Op::Add, &y, &bias))?])
}
