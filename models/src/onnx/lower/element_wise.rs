//! tract's element-wise operations.

use tickwell_plan::Op;
use tract_onnx::tract_core::ops::binary::TypedBinOp;
use tract_onnx::tract_core::ops::element_wise::ElementWiseOp;
use tract_onnx::tract_core::ops::{cast, logic, math};

use super::Core;
use crate::graph::{Graph, Result, Value};
use crate::onnx::rules::{convert, exact};

pub(super) fn lower(core: &mut Core<'_>) -> Result<Option<Vec<Value>>> {
    let node = core.node;
    let result = if let Some(op) = node.op_as::<ElementWiseOp>() {
        unary(core, op)?
    } else if let Some(op) = node.op_as::<TypedBinOp>() {
        binary(core, op.0.name())?
    } else if node.op_is::<logic::Iff>() {
        let (condition, yes, no) = (core.value(0)?, core.value(1)?, core.value(2)?);
        Some(core.graph.select(&condition, &yes, &no)?)
    } else if node.op_is::<cast::Cast>() {
        Some(convert(core.graph, &core.inputs[0], core.ty)?.value(core.graph)?)
    } else {
        None
    };
    Ok(result.map(|value| vec![value]))
}

const UNARY: &[(&str, Op)] = &[
    ("Abs", Op::Abs),
    ("Exp", Op::Exp),
    ("Ln", Op::Ln),
    ("Square", Op::Square),
    ("Sqrt", Op::Sqrt),
    ("Ceil", Op::Ceil),
    ("Floor", Op::Floor),
    ("RoundHalfToEven", Op::Round),
    ("Sign", Op::Sign),
    ("IsNan", Op::IsNan),
    ("Erf", Op::Erf),
    ("Sigmoid", Op::Sigmoid),
    ("Tanh", Op::Tanh),
    ("Sin", Op::Sin),
    ("Cos", Op::Cos),
    ("Tan", Op::Tan),
    ("Asin", Op::Asin),
    ("Acos", Op::Acos),
    ("Atan", Op::Atan),
    ("Sinh", Op::Sinh),
    ("Cosh", Op::Cosh),
    ("Asinh", Op::Asinh),
    ("Acosh", Op::Acosh),
    ("Atanh", Op::Atanh),
];

fn unary(core: &mut Core<'_>, op: &ElementWiseOp) -> Result<Option<Value>> {
    let (x, name, ty) = (core.value(0)?, op.0.name(), core.ty);
    let graph = &mut *core.graph;
    let result = match &*name {
        "Neg" => graph.scaled(&x, -1.0).and_then(|x| exact(graph, ty, &x)),
        "Square" => graph.unary(Op::Square, &x).and_then(|x| exact(graph, ty, &x)),
        "Not" => graph.binary_with(Op::Equal, &x, 0.0),
        "Recip" => graph.reciprocal(&x),
        _ => {
            if let Some(&(_, op)) = UNARY.iter().find(|(known, _)| *known == name) {
                graph.unary(op, &x)
            } else if let Some(test) = op.0.downcast_ref::<math::IsInf>() {
                is_infinite(graph, &x, test)
            } else {
                return Ok(None);
            }
        }
    };
    result.map(Some)
}

fn is_infinite(graph: &mut Graph, x: &Value, test: &math::IsInf) -> Result<Value> {
    let wanted = |detect: bool, infinity: f32| if detect { infinity } else { f32::NAN };
    let above = graph.binary_with(Op::Equal, x, wanted(test.detect_positive, f32::INFINITY))?;
    let below = graph.binary_with(Op::Equal, x, wanted(test.detect_negative, f32::NEG_INFINITY))?;
    graph.binary(Op::Max, &above, &below)
}

fn binary(core: &mut Core<'_>, name: &str) -> Result<Option<Value>> {
    let (x, y) = (core.value(0)?, core.value(1)?);
    let is_float = core.ty.range().is_none();
    let (op, x, y) = match name {
        "Add" => (Op::Add, x, y),
        "Sub" => (Op::Sub, x, y),
        "SubF" => (Op::Sub, y, x),
        "Mul" => (Op::Mul, x, y),
        // Decluttering turns an integer's product with a power of two into this.
        "ShiftLeft" if core.graph.is_known(&y) => {
            let two = core.graph.scalar(2.0)?;
            (Op::Mul, x, core.graph.binary(Op::Pow, &two, &y)?)
        }
        "Div" if is_float => (Op::Div, x, y),
        "Pow" if is_float => (Op::Pow, x, y),
        "Min" | "And" => (Op::Min, x, y),
        "Max" | "Or" => (Op::Max, x, y),
        "Eq" => (Op::Equal, x, y),
        "NE" | "Xor" => (Op::NotEqual, x, y),
        "LT" => (Op::Less, x, y),
        "GT" => (Op::Less, y, x),
        "LTE" => (Op::LessOrEqual, x, y),
        "GTE" => (Op::LessOrEqual, y, x),
        _ => return Ok(None),
    };
    let result = core.graph.binary(op, &x, &y)?;
    let grows = matches!(op, Op::Add | Op::Sub | Op::Mul);
    Ok(Some(if grows { exact(core.graph, core.ty, &result)? } else { result }))
}
