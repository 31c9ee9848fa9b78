//! `rotation`: the rotation vector that a run of angular rates adds up to. Turns are composed as quaternions.

use tickwell_plan::Op;

use super::site::{Result, Site};
use crate::graph::Value;

const MOST_SAMPLES: usize = 256;
/// Stands in for a shorter length, so that no turn divides by zero.
const LEAST_SQUARED: f32 = 1e-24;
/// For each element of Hamilton's product `a · b` and each of `b`: the element of `a`, from 1, with its sign.
const PRODUCT: [[i8; 4]; 4] = [[1, -2, -3, -4], [2, 1, -4, 3], [3, 4, 1, -2], [4, -3, 2, 1]];

/// The first source has the rates, and the second their durations. Either may have one row for all.
pub(super) fn rotation(s: &mut Site<'_>) -> Result<Value> {
    let (rates, durations) = (s.flat(0)?, s.flat(1)?);
    let rows = rates.elements() / 3;
    if s.sources[0].value.shape().last() != Some(&3) || rows > MOST_SAMPLES {
        return Err(s.misshapen(0, &format!("1 to {MOST_SAMPLES} rows of three rates")));
    }
    let count = rows.max(durations.elements());
    if count > MOST_SAMPLES || ![rows, durations.elements()].iter().all(|n| [1, count].contains(n)) {
        return Err(s.misshapen(1, &format!("one duration, or one for each row, up to {MOST_SAMPLES}")));
    }
    let in_si = |source: usize| s.sources[source].unit.map_or(1.0, |unit| unit.si);
    let half = (0.5 * in_si(0) * in_si(1)) as f32;
    let (rates, durations) =
        (s.reshape(&rates, &[rows, 3])?, s.reshape(&durations, &[durations.elements(), 1])?);
    let turns = s.binary(Op::Mul, &rates, &durations)?;
    let halves = s.scaled(&turns, half)?;
    let angles = lengths(s, &halves)?;
    let (cosines, sines) = (s.unary(Op::Cos, &angles)?, s.unary(Op::Sin, &angles)?);
    let ratios = s.binary(Op::Div, &sines, &angles)?;
    let vectors = s.binary(Op::Mul, &halves, &ratios)?;
    let mut turns = s.concat(&[cosines, vectors], 1)?;

    let table = s.table(&[4, 4, 4], |at| {
        let term = PRODUCT[at / 16][at / 4 % 4];
        if usize::from(term.unsigned_abs()) == at % 4 + 1 { term.signum().into() } else { 0.0 }
    })?;
    // Neighbours are multiplied in pairs, and an odd one out waits at the end.
    while let count @ 2.. = turns.shape()[0] {
        let (earlier, later) = (s.stride(&turns, 0, 0, count / 2, 2)?, s.stride(&turns, 0, 1, count / 2, 2)?);
        let matrices = s.einsum("na,oba->nob", &earlier, &table)?;
        let products = s.einsum("nob,nb->no", &matrices, &later)?;
        let odd = s.slice(&turns, 0, count - count % 2..count)?;
        turns = s.concat(&[products, odd], 0)?;
    }

    let (cosine, vector) = (s.slice(&turns, 1, 0..1)?, s.slice(&turns, 1, 1..4)?);
    let sine = lengths(s, &vector)?;
    let tangent = s.binary(Op::Div, &sine, &cosine)?;
    let angle = s.unary(Op::Atan, &tangent)?;
    let angle = s.scaled(&angle, 2.0)?;
    let ratio = s.binary(Op::Div, &angle, &sine)?;
    let result = s.binary(Op::Mul, &vector, &ratio)?;
    Ok(s.reshape(&result, &[3])?)
}

/// The length of each row, as a column.
fn lengths(s: &mut Site<'_>, rows: &Value) -> Result<Value> {
    let squares = s.einsum("nk,nk->n", rows, rows)?;
    let squares = s.binary_with(Op::Max, &squares, LEAST_SQUARED)?;
    let lengths = s.unary(Op::Sqrt, &squares)?;
    Ok(s.reshape(&lengths, &[lengths.elements(), 1])?)
}
