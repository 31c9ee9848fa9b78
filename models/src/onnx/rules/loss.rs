//! The classification losses.

use tickwell_plan::Op;

use super::norm::softmax;
use crate::graph::{refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats};

/// `NegativeLogLikelihoodLoss`, and `SoftmaxCrossEntropyLoss`, which takes the logarithms itself.
pub(super) fn loss(c: &mut Call<'_>) -> Outputs {
    let (mut scores, labels) = (c.floats(0)?, c.indices(1)?);
    require!(
        scores.rank() >= 2 && labels.shape() == [&scores.shape()[..1], &scores.shape()[2..]].concat(),
        "labels of shape {:?} do not suit scores of shape {:?}",
        labels.shape(),
        scores.shape()
    );
    if c.node.op_type == "SoftmaxCrossEntropyLoss" {
        scores = softmax(c, &scores, &[1], true)?;
    }
    let ignored = c.attribute("ignore_index").map_or(f32::NAN, |index| index.i as f32);
    let counted = c.binary_with(Op::NotEqual, &labels, ignored)?;
    let labels = c.binary(Op::KeepIf, &labels, &counted)?;
    let weights = if c.has(2) {
        let each = c.ranked::<1>(2).and_then(|(weights, _)| c.gather(&weights, 0, &labels))?;
        c.binary(Op::KeepIf, &each, &counted)?
    } else {
        counted.clone()
    };
    let picked =
        c.splice_axes(&labels, 1..1, &[1]).and_then(|labels| c.gather_elements(&scores, 1, &labels))?;
    let picked = c.index(&picked, 1, 0).and_then(|picked| c.binary(Op::KeepIf, &picked, &counted))?;
    let losses = c.binary(Op::Mul, &picked, &weights).and_then(|gains| c.scaled(&gains, -1.0))?;
    let all: Vec<usize> = (0..losses.rank()).collect();
    let [sum, weight] = [&losses, &weights].map(|x| c.sum(x, &all).and_then(|sum| c.reshape(&sum, &[])));
    let loss = match c.text("reduction", "mean").as_str() {
        "none" => losses,
        "sum" => sum?,
        "mean" => c.binary(Op::Div, &sum?, &weight?)?,
        other => refuse!("the reduction `{other}` is not supported"),
    };
    all_floats([loss, scores])
}
