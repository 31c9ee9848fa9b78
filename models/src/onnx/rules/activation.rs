//! Activations. tract would spell these out in steps that overflow, or that hide the one kernel.

use tickwell_plan::Op;

use crate::graph::{Graph, Result, Value, refuse};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats};

/// The activation called `name`, as a node or as an attribute of a recurrent layer.
pub(super) fn apply(
    g: &mut Graph,
    name: &str,
    x: &Value,
    alpha: Option<f32>,
    beta: Option<f32>,
) -> Result<Value> {
    let (alpha, beta) = (|default: f32| alpha.unwrap_or(default), |default: f32| beta.unwrap_or(default));
    match name.to_ascii_lowercase().as_str() {
        "sigmoid" => g.unary(Op::Sigmoid, x),
        "tanh" => g.unary(Op::Tanh, x),
        "softplus" => g.unary(Op::Softplus, x),
        "hardswish" => g.unary(Op::HardSwish, x),
        "relu" => g.binary_with(Op::Max, x, 0.0),
        "leakyrelu" => g.binary_with(Op::Prelu, x, alpha(0.01)),
        "elu" => g.unary(Op::Elu.with(alpha(1.0), 0.0), x),
        "affine" => g.affine(x, alpha(1.0), beta(0.0)),
        "selu" => {
            g.unary(Op::Elu.with(alpha(1.673_263_2), 0.0), x).and_then(|y| g.scaled(&y, beta(1.050_701)))
        }
        "hardsigmoid" => {
            g.affine(x, alpha(0.2), beta(0.5)).and_then(|y| g.unary(Op::Clamp.with(0.0, 1.0), &y))
        }
        "scaledtanh" => {
            g.scaled(x, beta(1.0)).and_then(|y| g.unary(Op::Tanh, &y)).and_then(|y| g.scaled(&y, alpha(1.0)))
        }
        "softsign" => {
            g.unary(Op::Abs, x).and_then(|y| g.affine(&y, 1.0, 1.0)).and_then(|y| g.binary(Op::Div, x, &y))
        }
        "mish" => g
            .unary(Op::Softplus, x)
            .and_then(|y| g.unary(Op::Tanh, &y))
            .and_then(|y| g.binary(Op::Mul, &y, x)),
        "swish" => g
            .scaled(x, alpha(1.0))
            .and_then(|y| g.unary(Op::Sigmoid, &y))
            .and_then(|y| g.binary(Op::Mul, &y, x)),
        "thresholdedrelu" => {
            g.binary_with(Op::LessOrEqual, x, alpha(1.0)).and_then(|low| g.binary(Op::DropIf, x, &low))
        }
        "celu" => {
            let scaled = g.binary_with(Op::Div, x, alpha(1.0))?;
            let curve = g.unary(Op::Elu.with(1.0, 0.0), &scaled)?;
            if alpha(1.0) > 0.0 {
                g.scaled(&curve, alpha(1.0))
            } else {
                refuse!("its alpha must be positive")
            }
        }
        _ => refuse!("the activation `{name}` is not supported"),
    }
}

pub(super) fn activation(c: &mut Call<'_>) -> Outputs {
    let (x, node) = (c.floats(0)?, c.node);
    let parameter = |name: &str| node.attribute(name).map(|attribute| attribute.f);
    let y = apply(c, &node.op_type, &x, parameter("alpha"), parameter("beta").or(parameter("gamma")))?;
    c.one(y)
}

/// `approximation` is `none` or `tanh`.
pub(super) fn gelu_of(g: &mut Graph, x: &Value, approximation: &str) -> Result<Value> {
    match approximation {
        "none" => g.unary(Op::Gelu, x),
        "tanh" => {
            // (1 + tanh u) / 2 is sigmoid(2u).
            let twice = 2.0 * std::f32::consts::FRAC_2_PI.sqrt();
            let cubic =
                g.unary(Op::Square, x).and_then(|square| g.affine(&square, 0.044_715 * twice, twice))?;
            let gate = g.binary(Op::Mul, &cubic, x).and_then(|u| g.unary(Op::Sigmoid, &u))?;
            g.binary(Op::Mul, &gate, x)
        }
        other => refuse!("the approximation `{other}` is not supported"),
    }
}

pub(super) fn gelu(c: &mut Call<'_>) -> Outputs {
    let (x, approximation) = (c.floats(0)?, c.text("approximate", "none"));
    all_floats([gelu_of(c, &x, &approximation)?])
}

/// `SwiGLU` and `GeGLU`.
pub(super) fn gated(c: &mut Call<'_>) -> Outputs {
    let (gate, x, alpha) = (c.floats(0)?, c.floats(1)?, c.float("alpha", 1.0));
    let gate = if c.node.op_type == "GeGLU" {
        c.through(gelu, &[&gate])?
    } else {
        apply(c, "swish", &gate, Some(alpha), None)?
    };
    all_floats([c.binary(Op::Mul, &gate, &x)?])
}

pub(super) fn shrink(c: &mut Call<'_>) -> Outputs {
    let (x, bias, limit) = (c.floats(0)?, c.float("bias", 0.0), c.float("lambd", 0.5));
    let moved = c
        .unary(Op::Sign, &x)
        .and_then(|sign| c.scaled(&sign, -bias))
        .and_then(|by| c.binary(Op::Add, &by, &x))?;
    let small = c.unary(Op::Abs, &x).and_then(|size| c.binary_with(Op::LessOrEqual, &size, limit))?;
    all_floats([c.binary(Op::DropIf, &moved, &small)?])
}

pub(super) fn prelu(c: &mut Call<'_>) -> Outputs {
    let (x, slope) = (c.floats(0)?, c.floats(1)?);
    let y = c.binary(Op::Prelu, &x, &slope)?;
    c.one(y)
}
