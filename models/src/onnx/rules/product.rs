//! Matrix products. tract has none of two vectors, and its Gemm rounds a scale near 1 to 1.

use tickwell_plan::Op;

use super::indices;
use crate::graph::{Graph, Result, Value, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats};

/// As NumPy's.
pub(super) fn matmul(g: &mut Graph, a: &Value, b: &Value) -> Result<Value> {
    let inner = b.rank().saturating_sub(2);
    require!(
        a.rank() > 0 && a.shape().last() == b.shape().get(inner),
        "shapes {:?} and {:?} cannot be multiplied",
        a.shape(),
        b.shape()
    );
    let batch = |x: &Value| &"ABCDEFGHIJ"[10 - x.rank().saturating_sub(2)..];
    let (m, n) = (if a.rank() > 1 { "m" } else { "" }, if b.rank() > 1 { "n" } else { "" });
    let both = batch(if a.rank() > b.rank() { a } else { b });
    g.einsum(&format!("{}{m}k,{}k{n}->{both}{m}{n}", batch(a), batch(b)), a, b)
}

pub(super) fn plain(c: &mut Call<'_>) -> Outputs {
    let (a, b) = (c.floats(0)?, c.floats(1)?);
    all_floats([matmul(c, &a, &b)?])
}

/// `alpha·A·B`, with the last two axes of each swapped if the attributes say so.
pub(super) fn scaled_product(c: &mut Call<'_>) -> Result<Value> {
    let [a, b] = [(0, "transA"), (1, "transB")].map(|(index, name)| {
        let x = c.floats(index)?;
        if c.flag(name) && x.rank() > 1 { c.move_axis(&x, x.rank() - 1, x.rank() - 2) } else { Ok(x) }
    });
    let alpha = c.float("alpha", 1.0);
    matmul(c, &a?, &b?).and_then(|y| c.scaled(&y, alpha))
}

pub(super) fn gemm(c: &mut Call<'_>) -> Outputs {
    c.ranked::<2>(1)?;
    let (mut y, beta) = (scaled_product(c)?, c.float("beta", 1.0));
    if let Some(bias) = c.optional(2)?.filter(|_| beta != 0.0) {
        let bias = c
            .scaled(&bias, beta)
            .and_then(|bias| c.settle(&bias))
            .and_then(|bias| c.broadcast(&bias, y.shape()))?;
        y = c.binary(Op::Add, &y, &bias)?;
    }
    all_floats([y])
}

/// `GroupedMatMul`: each row meets the matrices that its indices choose.
pub(super) fn grouped(c: &mut Call<'_>) -> Outputs {
    let ((x, _), (weights, _), index) = (c.ranked::<2>(0)?, c.ranked::<3>(1)?, c.indices(2)?);
    let formula = if c.flag("transB") { "mk,msnk->msn" } else { "mk,mskn->msn" };
    let mut y = indices::gather(c, &weights, 0, &index).and_then(|chosen| c.einsum(formula, &x, &chosen))?;
    if c.has(3) {
        let bias = c.ranked::<2>(3).and_then(|(bias, _)| indices::gather(c, &bias, 0, &index))?;
        y = c.binary(Op::Add, &y, &bias)?;
    }
    all_floats([y])
}
