//! Attention by softmax and by a recurrent state, and rotary position embeddings.
//!
//! Inside, tensors are `[batch, head, time, feature]`. Heads that share keys get an axis of their
//! own, so that no key is copied.

use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use super::indices::{self, counting};
use super::norm::softmax;
use crate::graph::{Graph, Result, Value, refuse, require};
use crate::onnx::call::{Attributes, Call, Outputs, all_floats};
use crate::onnx::tensor::Type;

/// An input by head. One of three axes has the heads that the attribute `count` states side by side.
fn heads(c: &mut Call<'_>, index: usize, count: &str) -> Result<Value> {
    match c.floats(index)? {
        x if x.rank() == 4 => Ok(x),
        _ => c.count(count, 0).and_then(|count| split_heads(c, index, count)),
    }
}

fn split_heads(c: &mut Call<'_>, index: usize, count: usize) -> Result<Value> {
    let (x, [_, _, width]) = c.ranked(index)?;
    require!(width % count == 0, "the {width} features of input {index} do not make {count} heads");
    c.splice_axes(&x, 2..3, &[count, width / count]).and_then(|x| c.move_axis(&x, 2, 1))
}

fn join_heads(g: &mut Graph, x: &Value) -> Result<Value> {
    g.move_axis(x, 1, 2).and_then(|y| g.splice_axes(&y, 2..4, &[x.shape()[1] * x.shape()[3]]))
}

/// Splits the heads' axis into one for `shared` heads, and one for those that share each.
fn grouped(g: &mut Graph, x: &Value, shared: usize) -> Result<Value> {
    let count = x.shape()[1];
    require!(shared > 0 && count.is_multiple_of(shared), "{count} heads cannot share {shared} evenly");
    g.splice_axes(x, 1..2, &[shared, count / shared])
}

pub(super) fn attention(c: &mut Call<'_>) -> Outputs {
    let (query, mut keys, mut values) =
        (heads(c, 0, "q_num_heads")?, heads(c, 1, "kv_num_heads")?, heads(c, 2, "kv_num_heads")?);
    let new = keys.shape()[2];
    if c.has(4) || c.has(5) {
        keys = c.floats(4).and_then(|past| c.concat(&[past, keys], 2))?;
        values = c.floats(5).and_then(|past| c.concat(&[past, values], 2))?;
    }
    let (&[batch, count, times, width], &[_, shared, length, _]) = (query.shape(), keys.shape()) else {
        refuse!("its inputs should have three or four axes");
    };
    require!(
        keys.shape() == [batch, shared, length, width] && values.shape()[..3] == keys.shape()[..3],
        "its queries, keys and values have the shapes {:?}, {:?} and {:?}, which do not match",
        query.shape(),
        keys.shape(),
        values.shape()
    );
    let (scale, cap) = (c.float("scale", (width as f32).sqrt().recip()), c.float("softcap", 0.0));
    let products =
        grouped(c, &query, shared).and_then(|query| c.einsum("bhgqd,bhkd->bhgqk", &query, &keys))?;
    let raw = c.scaled(&products, scale).and_then(|raw| c.splice_axes(&raw, 1..3, &[count]))?;
    let mut capped = raw.clone();
    if cap > 0.0 {
        let squashed = c.binary_with(Op::Div, &raw, cap).and_then(|x| c.unary(Op::Tanh, &x))?;
        capped = c.scaled(&squashed, cap)?;
    }
    let bias = bias(c, [batch, times, length], length - new)?;
    let biased = c.binary(Op::Add, &capped, &bias)?;
    require!(biased.shape() == raw.shape(), "its mask does not suit scores of shape {:?}", raw.shape());
    let weights = masked_softmax(c, &biased, &bias)?;
    let y =
        grouped(c, &weights, shared).and_then(|weights| c.einsum("bhgqk,bhkd->bhgqd", &weights, &values))?;
    let y = c.splice_axes(&y, 1..3, &[count])?;
    let y = if c.tensor(0)?.shape().len() == 3 { join_heads(c, &y)? } else { y };
    let Some(scores) =
        [raw, capped, biased, weights].into_iter().nth(c.int("qk_matmul_output_mode", 0) as usize)
    else {
        refuse!("its qk_matmul_output_mode should be from 0 to 3");
    };
    all_floats([y, keys, values, scores])
}

/// What the mask, the causal rule, the window and the padding add to the scores: −∞ for a hidden key.
fn bias(c: &mut Call<'_>, [batch, times, length]: [usize; 3], past: usize) -> Result<Value> {
    let (never, mut bias) = (c.scalar(f32::NEG_INFINITY)?, c.scalar(0.0)?);
    let (keys, mut queries) = (counting(c, length, 3, 4)?, counting(c, times, 2, 4)?);
    let mut conditions = Vec::new();
    if let Some(mut mask) = c.optional(3)? {
        require!(mask.rank() > 0, "its mask has no axes");
        if c.tensor(3)?.ty == Type::Bool {
            mask = c.binary(Op::DropIf, &never, &mask)?;
        }
        let last = mask.rank() - 1;
        bias = c.pad(&mask, last, (0, length.saturating_sub(mask.shape()[last]) as i64), &never)?;
    }
    if c.has(6) {
        require!(!c.has(4), "it has both a past and the lengths of a padded cache");
        let filled = c.indices(6).and_then(|filled| c.reshape(&filled, &[batch, 1, 1, 1]))?;
        conditions.push(c.binary(Op::Less, &keys, &filled)?);
        queries =
            c.affine(&queries, 1.0, -(times as f32)).and_then(|back| c.binary(Op::Add, &filled, &back))?;
    }
    let ahead =
        c.affine(&queries, 1.0, past as f32).and_then(|queries| c.binary(Op::Sub, &keys, &queries))?;
    let right = if c.flag("is_causal") { 0 } else { c.int("right_window_size", -1) };
    for (reach, sign) in [(right, 1.0), (c.int("left_window_size", -1), -1.0)] {
        require!(reach >= -1, "a window's size is {reach}");
        if reach >= 0 {
            conditions.push(
                c.scaled(&ahead, sign).and_then(|gap| c.binary_with(Op::LessOrEqual, &gap, reach as f32))?,
            );
        }
    }
    for seen in conditions {
        bias = c.binary(Op::DropIf, &never, &seen).and_then(|hidden| c.binary(Op::Add, &bias, &hidden))?;
    }
    Ok(bias)
}

/// A query that may see no key gives every key the weight 0.
fn masked_softmax(g: &mut Graph, scores: &Value, bias: &Value) -> Result<Value> {
    let best = g.reduce(Combine::Max, bias, &[bias.rank().saturating_sub(1)])?;
    if g.known(&best)?.is_some_and(|rows| rows.iter().all(|row| row.is_finite())) {
        return softmax(g, scores, &[3], false);
    }
    let peak =
        g.reduce(Combine::Max, scores, &[3]).and_then(|peak| g.binary_with(Op::Max, &peak, f32::MIN))?;
    let weights = g.binary(Op::Sub, scores, &peak).and_then(|below| g.unary(Op::Exp, &below))?;
    // Any other row holds its peak, whose weight is 1.
    let total = g.sum(&weights, &[3]).and_then(|total| g.binary_with(Op::Max, &total, 0.5))?;
    g.binary(Op::Div, &weights, &total)
}

pub(super) fn rotary(c: &mut Call<'_>) -> Outputs {
    let x = heads(c, 0, "num_heads")?;
    let (width, stated) = (x.shape()[3], c.int("rotary_embedding_dim", 0));
    let turned = if stated == 0 { width } else { c.count("rotary_embedding_dim", 0)? };
    require!(turned <= width && turned % 2 == 0, "it cannot turn {turned} of {width} features in pairs");
    let half = turned / 2;
    let [cos, sin] = [1, 2].map(|index| {
        let mut table = c.floats(index)?;
        if c.has(3) && table.rank() == 2 {
            table = c.indices(3).and_then(|positions| indices::gather(c, &table, 0, &positions))?;
        }
        require!(
            table.rank() == 3 && table.shape()[2] == half,
            "input {index} should hold {half} angles a step"
        );
        c.splice_axes(&table, 1..1, &[1])
    });
    let (cos, sin, interleaved) = (cos?, sin?, c.flag("interleaved"));
    let (second, step) = if interleaved { (1, 2) } else { (half, 1) };
    let (re, im) = (c.stride(&x, 3, 0, half, step)?, c.stride(&x, 3, second, half, step)?);
    let mut mix = |op: Op, a: &Value, b: &Value| {
        let (first, second) = (c.binary(Op::Mul, a, &cos)?, c.binary(Op::Mul, b, &sin)?);
        c.binary(op, &first, &second)
    };
    let pair = [mix(Op::Sub, &re, &im)?, mix(Op::Add, &im, &re)?];
    let front = c
        .stack(&pair, 3 + usize::from(interleaved))
        .and_then(|pair| c.splice_axes(&pair, 3..5, &[turned]))?;
    let y = c.slice(&x, 3, turned..width).and_then(|rest| c.concat(&[front, rest], 3))?;
    all_floats([if c.tensor(0)?.shape().len() == 3 { join_heads(c, &y)? } else { y }])
}

/// Input `index` by head, with each of its `count` heads repeated until there are `wanted`.
fn repeated(c: &mut Call<'_>, index: usize, count: usize, wanted: usize) -> Result<Value> {
    require!(wanted.is_multiple_of(count), "{wanted} heads cannot share {count} evenly");
    let x = split_heads(c, index, count)?;
    c.take(&x, 1, &(0..wanted).map(|head| head / (wanted / count)).collect::<Vec<_>>())
}

/// `LinearAttention`, unrolled over time. Each head's state maps keys to values.
pub(super) fn linear(c: &mut Call<'_>) -> Outputs {
    let (gated, corrects) = match c.text("update_rule", "gated_delta").as_str() {
        "linear" => (false, false),
        "gated" => (true, false),
        "delta" => (false, true),
        "gated_delta" => (true, true),
        other => refuse!("the update rule `{other}` is not supported"),
    };
    let (asking, keyed) = (c.count("q_num_heads", 0)?, c.count("kv_num_heads", 0)?);
    let count = if c.flag("v_num_heads") { c.count("v_num_heads", 0)? } else { keyed };
    let (query, keys) = (repeated(c, 0, asking, asking.max(count))?, repeated(c, 1, keyed, count)?);
    let (query, values) = (grouped(c, &query, count)?, split_heads(c, 2, count)?);
    let (times, width) = (keys.shape()[2], keys.shape()[3]);
    require!(query.shape()[3] == times && values.shape()[2] == times, "its inputs differ in length");
    let decay =
        gated.then(|| split_heads(c, 4, count).and_then(|rate| c.unary(Op::Exp, &rate))).transpose()?;
    let rate = corrects
        .then(|| c.ranked(5).and_then(|(_, [_, _, heads])| split_heads(c, 5, heads.max(1))))
        .transpose()?;
    let shape = [keys.shape()[0], count, width, values.shape()[3]];
    let mut state = c.optional(3)?.map_or_else(|| c.fill(&shape, 0.0), Ok)?;
    require!(state.shape() == shape, "its state has shape {:?}, and should have {shape:?}", state.shape());
    let (mut steps, mut states) = (Vec::new(), Vec::new());
    for time in 0..times {
        let (key, mut value) = (c.index(&keys, 2, time)?, c.index(&values, 2, time)?);
        if let Some(decay) = &decay {
            let kept = c.index(decay, 2, time).and_then(|kept| c.splice_axes(&kept, 3..3, &[1]))?;
            state = c.binary(Op::Mul, &state, &kept)?;
        }
        if let Some(rate) = &rate {
            let error =
                c.einsum("bhd,bhdm->bhm", &key, &state).and_then(|held| c.binary(Op::Sub, &value, &held))?;
            value = c.index(rate, 2, time).and_then(|rate| c.binary(Op::Mul, &error, &rate))?;
        }
        state = c.einsum("bhd,bhm->bhdm", &key, &value).and_then(|new| c.binary(Op::Add, &new, &state))?;
        steps.push(c.index(&query, 3, time).and_then(|query| c.einsum("bhgd,bhdm->bhgm", &query, &state))?);
        states.push(state.clone());
    }
    let scale =
        Some(c.float("scale", 0.0)).filter(|&scale| scale != 0.0).unwrap_or((width as f32).sqrt().recip());
    let y = c.stack(&steps, 1).and_then(|y| c.splice_axes(&y, 2..5, &[y.shape()[2..].iter().product()]))?;
    all_floats([c.scaled(&y, scale)?, state, c.stack(&states, 1)?])
}
