//! The fusions that ONNX Runtime's optimiser leaves in a saved model, taken apart again.

use tickwell_plan::Op;

use super::{activation, conv, norm, product};
use crate::graph::{Result, Value, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats};

/// `first`, plus those of the inputs `addends` that are given.
fn sum(c: &mut Call<'_>, first: Value, addends: &[usize]) -> Result<Value> {
    addends.iter().try_fold(first, |sum, &index| match c.optional(index)? {
        Some(addend) => c.binary(Op::Add, &sum, &addend),
        None => Ok(sum),
    })
}

fn activate(c: &mut Call<'_>, x: Value, alpha: Option<f32>, beta: Option<f32>) -> Outputs {
    all_floats([match (c.text("activation", "").as_str(), alpha.zip(beta)) {
        ("", _) => x,
        ("Clip", Some((low, high))) => c.unary(Op::Clamp.with(low, high), &x)?,
        ("Clip", None) => refuse!("its Clip needs two bounds"),
        (name, _) => activation::apply(c, name, &x, alpha, beta)?,
    }])
}

pub(super) fn conv(c: &mut Call<'_>) -> Outputs {
    let (x, weights, bias) = (c.floats(0)?, c.floats(1)?, c.optional(2)?);
    let y = c.through(conv::conv, &[&x, &weights].into_iter().chain(&bias).collect::<Vec<_>>())?;
    let (y, node) = (sum(c, y, &[3])?, c.node);
    let parameter = |at: usize| node.attribute("activation_params")?.floats.get(at).copied();
    activate(c, y, parameter(0), parameter(1))
}

pub(super) fn gemm(c: &mut Call<'_>) -> Outputs {
    let (a, b, bias, node) = (c.floats(0)?, c.floats(1)?, c.optional(2)?, c.node);
    let y = c.through(product::gemm, &[&a, &b].into_iter().chain(&bias).collect::<Vec<_>>())?;
    let parameter = |name: &str| node.attribute(name).map(|attribute| attribute.f);
    activate(
        c,
        y,
        parameter("activation_alpha"),
        parameter("activation_beta").or(parameter("activation_gamma")),
    )
}

pub(super) fn matmul(c: &mut Call<'_>) -> Outputs {
    let [a, b] = [(0, "transBatchA"), (1, "transBatchB")].map(|(index, name)| {
        let x = c.floats(index)?;
        require!(!c.flag(name) || x.rank() >= 3, "input {index} has no batch to transpose");
        if c.flag(name) { c.move_axis(&x, 0, x.rank() - 2) } else { Ok(x) }
    });
    all_floats([c.through(|c| all_floats([product::scaled_product(c)?]), &[&a?, &b?])?])
}

/// `Gelu`, `BiasGelu`, `FastGelu` and `QuickGelu`.
pub(super) fn gelu(c: &mut Call<'_>) -> Outputs {
    let (x, alpha, node) = (c.floats(0).and_then(|x| sum(c, x, &[1]))?, c.float("alpha", 1.702), c.node);
    all_floats([match node.op_type.as_str() {
        "QuickGelu" => activation::apply(c, "swish", &x, Some(alpha), None)?,
        "FastGelu" => activation::gelu_of(c, &x, "tanh")?,
        _ => activation::gelu_of(c, &x, "none")?,
    }])
}

/// `SkipLayerNormalization`, and `SkipSimplifiedLayerNormalization`, which neither centres nor shifts.
pub(super) fn skip_norm(c: &mut Call<'_>) -> Outputs {
    let (centred, epsilon) = (c.node.op_type == "SkipLayerNormalization", c.float("epsilon", 1e-12));
    let (x, skip, scale) = (c.floats(0)?, c.floats(1)?, c.floats(2)?);
    require!(x.rank() > 0, "its input has no axes");
    let x = c.binary(Op::Add, &x, &skip).and_then(|x| sum(c, x, &[3 + usize::from(centred)]))?;
    let [standard, mean, spread] = norm::moments(c, &x, &[x.rank() - 1], centred, epsilon)?;
    let y = c.binary(Op::Mul, &standard, &scale).and_then(|y| sum(c, y, if centred { &[3] } else { &[] }))?;
    all_floats([y, mean, c.reciprocal(&spread)?, x])
}
