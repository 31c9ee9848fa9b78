//! `guarded`: a layer's correction is applied only as far as its recent ones have helped.
//!
//! Each correction c is scored as it was offered, against the r that the base turned out to need. Scoring the
//! present weights instead would flatter them, since they have by then learned from targets that overlap this one.
//! The share is the least-squares factor Σcr / Σcc, less a margin for luck. With no record yet, it is 1.

use tickwell_plan::Op;

use crate::graph::Value;
use crate::stages::site::{Result, Site};

/// The share of each score in the record, which so goes by the last 20 or so.
const SCORE_SHARE: f32 = 0.05;
/// A correlation of c and r up to this is taken for luck.
const LUCK: f32 = 0.2;
/// Added above and below the line, so that an empty record gives a share of 1.
const BENEFIT_OF_DOUBT: f32 = 1e-30;

/// The record of Σcr, Σcc and Σrr, before and after this tick's c and r, which count if `is_due`.
pub(super) fn score(s: &mut Site<'_>, offered: &Value, needed: &Value, is_due: &Value) -> Result<[Value; 2]> {
    let both = s.einsum("n,n->", offered, needed)?;
    let score = [s.reshape(&both, &[1])?, s.squares(offered)?, s.squares(needed)?];
    let score = s.concat(&score, 0)?;
    let (record, slot) = s.state(".scores", &[3])?;
    let step = s.scaled(is_due, SCORE_SHARE)?;
    let next = s.towards(&record, &score, &step)?;
    s.program.keep(slot, &next)?;
    Ok([record, next])
}

/// (Σcr − LUCK √Σcc √Σrr) / ((1 − LUCK) Σcc), from 0 to 1.
pub(super) fn share(s: &mut Site<'_>, record: &Value) -> Result<Value> {
    let (both, squares) = (s.slice(record, 0, 0..1)?, s.slice(record, 0, 1..3)?);
    let lengths = s.unary(Op::Sqrt, &squares)?;
    let (offered, needed) = (s.slice(&lengths, 0, 0..1)?, s.slice(&lengths, 0, 1..2)?);
    let luck = s.binary(Op::Mul, &offered, &needed)?;
    let luck = s.affine(&luck, -LUCK, BENEFIT_OF_DOUBT)?;
    let earned = s.binary(Op::Add, &both, &luck)?;
    let earned = s.binary_with(Op::Max, &earned, 0.0)?;
    let whole = s.slice(&squares, 0, 0..1)?;
    let whole = s.affine(&whole, 1.0 - LUCK, BENEFIT_OF_DOUBT)?;
    let earned = s.binary(Op::Min, &earned, &whole)?;
    Ok(s.binary(Op::Div, &earned, &whole)?)
}
