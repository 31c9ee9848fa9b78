//! Casts, and the arithmetic that tract would round differently: it divides by multiplying.

use half::{bf16, f16};
use tickwell_plan::Op;
use tickwell_plan::format::Combine;
use tract_onnx::pb::tensor_proto::DataType;

use crate::graph::{Graph, Result, Value, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats};
use crate::onnx::tensor::{Body, Item, Tensor, Type, wrap};

/// A result of arithmetic in type `ty`. An integer that is no longer exact fails the tick.
pub(in crate::onnx) fn exact(graph: &mut Graph, ty: Type, x: &Value) -> Result<Value> {
    match ty {
        Type::Float | Type::Double | Type::Bool => Ok(x.clone()),
        Type::Integer { bits, signed } => {
            require!(
                signed && bits >= 32,
                "arithmetic in {ty} wraps around, which is not supported; cast it to int32"
            );
            graph.unary(Op::Exact, x)
        }
    }
}

/// Combines numbers of type `ty` over `axes`, which stay.
pub(in crate::onnx) fn total(
    graph: &mut Graph,
    ty: Type,
    combine: Combine,
    x: &Value,
    axes: &[usize],
) -> Result<Value> {
    match combine {
        Combine::Max | Combine::Min => graph.reduce(combine, x, axes),
        Combine::MulAdd if ty.range().is_some() => {
            // Each sign apart, so that no partial sum can be larger than one that is checked.
            let mut part = |op: Op| {
                graph
                    .binary_with(op, x, 0.0)
                    .and_then(|x| graph.sum(&x, axes))
                    .and_then(|x| exact(graph, ty, &x))
            };
            let (gains, losses) = (part(Op::Max)?, part(Op::Min)?);
            graph.binary(Op::Add, &gains, &losses)
        }
        _ => graph.reduce(combine, x, axes).and_then(|total| exact(graph, ty, &total)),
    }
}

pub(in crate::onnx) fn convert(graph: &mut Graph, x: &Tensor, to: Type) -> Result<Tensor> {
    match (&x.body, to) {
        _ if x.ty == to => return Ok(x.clone()),
        (Body::Integers(shape, data), Type::Integer { .. }) => {
            return Ok(Tensor::integers(to, shape, data.iter().map(|&x| wrap(x, to))));
        }
        _ => {}
    }
    if let Some(data) = x.doubles(graph)? {
        return Tensor::from_doubles(graph, to, x.shape(), data);
    }
    let value = x.value(graph)?;
    let value = match (x.ty.range(), to.range()) {
        _ if to == Type::Bool => graph.binary_with(Op::NotEqual, &value, 0.0)?,
        (_, None) => value,
        (Some(from), Some((least, greatest))) if least <= from.0 && from.1 <= greatest => value,
        (from, Some((least, greatest))) => {
            let whole = if from.is_some() { value } else { graph.unary(Op::Trunc, &value)? };
            // Out of its type's range a cast wraps or is undefined: make that fail the tick.
            let inside = graph.unary(Op::Clamp.with(least as f32, greatest as f32), &whole)?;
            let (fits, failure) = (graph.binary(Op::Equal, &whole, &inside)?, graph.scalar(f32::INFINITY)?);
            let wide = least <= -(1 << 24);
            let checked = if wide { whole } else { graph.select(&fits, &whole, &failure)? };
            graph.unary(Op::Exact, &checked)?
        }
    };
    Tensor::typed(graph, to, value)
}

pub(super) fn cast(c: &mut Call<'_>) -> Outputs {
    let (x, code) = (c.tensor(0)?, c.int("to", 0));
    let to = if c.node.op_type == "CastLike" { c.tensor(1)?.ty } else { Type::from_code(code)? };
    let mut result = convert(c, &x, to)?;
    // Constants are rounded as the file says. What the tick computes stays wide.
    let narrow: Option<fn(f64) -> f64> = match code {
        _ if code == DataType::Float16 as i64 => Some(|x| f16::from_f64(x).into()),
        _ if code == DataType::Bfloat16 as i64 => Some(|x| bf16::from_f64(x).into()),
        _ => None,
    };
    if let Some(narrow) = narrow
        && let Some(data) = result.doubles(c)?
    {
        result = Tensor::from_doubles(c, to, x.shape(), data.into_iter().map(narrow).collect())?;
    }
    Ok(vec![Item::Tensor(result)])
}

pub(super) fn divide(c: &mut Call<'_>) -> Outputs {
    let (ty, mut x, y) = (c.tensor(0)?.ty, c.value(0)?, c.value(1)?);
    if ty.range().is_some() {
        let rest = c.binary(Op::Fmod, &x, &y)?;
        x = c.binary(Op::Sub, &x, &rest)?;
    }
    let quotient = c.binary(Op::Div, &x, &y).and_then(|quotient| exact(c, ty, &quotient))?;
    c.one(quotient)
}

pub(super) fn remainder(c: &mut Call<'_>) -> Outputs {
    let (ty, x, y) = (c.tensor(0)?.ty, c.value(0)?, c.value(1)?);
    let mut rest = c.binary(Op::Fmod, &x, &y)?;
    if !c.flag("fmod") {
        // It takes the divisor's sign.
        let signs = c.unary(Op::Sign, &y).and_then(|sign| c.binary(Op::Mul, &rest, &sign))?;
        let shift =
            c.binary_with(Op::Less, &signs, 0.0).and_then(|opposed| c.binary(Op::KeepIf, &y, &opposed))?;
        rest = c.binary(Op::Add, &rest, &shift)?;
    }
    let rest = exact(c, ty, &rest)?;
    c.one(rest)
}

pub(super) fn power(c: &mut Call<'_>) -> Outputs {
    let (ty, x, y) = (c.tensor(0)?.ty, c.value(0)?, c.value(1)?);
    let mut power = c.binary(Op::Pow, &x, &y)?;
    if ty.range().is_some() {
        require!(c.tensor(1)?.ty.range().is_some(), "an integer's power must be an integer");
        power = c.unary(Op::Trunc, &power).and_then(|power| exact(c, ty, &power))?;
    }
    c.one(power)
}

pub(super) fn clip(c: &mut Call<'_>) -> Outputs {
    let mut x = c.value(0)?;
    let mut bounds = [c.float("min", f32::NEG_INFINITY), c.float("max", f32::INFINITY)];
    let both_known = (1..=2).all(|index| c.tensor(index).map_or(true, |bound| bound.is_known(c)));
    for (index, op) in
        [(1, Op::Max), (2, Op::Min)].into_iter().filter(|(index, _)| c.has(*index)).collect::<Vec<_>>()
    {
        match c.tensor(index)?.doubles(c)?.as_deref() {
            Some(&[bound]) if both_known => bounds[index - 1] = bound as f32,
            _ => {
                x = c
                    .value(index)
                    .and_then(|bound| c.reshape(&bound, &[]))
                    .and_then(|bound| c.binary(op, &x, &bound))?
            }
        }
    }
    if bounds != [f32::NEG_INFINITY, f32::INFINITY] {
        x = c.unary(Op::Clamp.with(bounds[0], bounds[1]), &x)?;
    }
    c.one(x)
}

/// Near 0, where `1 + x` would lose the digits of `x`, it is `2·atanh(x / (2 + x))`.
pub(super) fn log1p(c: &mut Call<'_>) -> Outputs {
    let x = c.floats(0)?;
    let ratio = c.affine(&x, 1.0, 2.0).and_then(|sum| c.binary(Op::Div, &x, &sum))?;
    let near = c.unary(Op::Atanh, &ratio).and_then(|half| c.scaled(&half, 2.0))?;
    let far = c.affine(&x, 1.0, 1.0).and_then(|sum| c.unary(Op::Ln, &sum))?;
    let is_near = c.unary(Op::Abs, &x).and_then(|size| c.binary_with(Op::Less, &size, 0.5))?;
    all_floats([c.select(&is_near, &near, &far)?])
}

/// As `2·sinh(x/2)·exp(x/2)`, in which nothing cancels. Below −40 the result is −1 in any case.
pub(super) fn expm1(c: &mut Call<'_>) -> Outputs {
    let half = c.floats(0).and_then(|x| c.binary_with(Op::Max, &x, -40.0)).and_then(|x| c.scaled(&x, 0.5))?;
    let (odd, growth) = (c.unary(Op::Sinh, &half)?, c.unary(Op::Exp, &half)?);
    all_floats([c.binary(Op::Mul, &odd, &growth).and_then(|y| c.scaled(&y, 2.0))?])
}
