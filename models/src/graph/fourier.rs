//! The discrete Fourier transform, as two small matrix products with a twiddle between them (Cooley
//! and Tukey's split, taken once). That needs no kernel of its own, and any length will do.

use std::f64::consts::TAU;

use tickwell_plan::Op;

use super::{Graph, Result, Value};

/// Up to this length one product is quicker than three.
const DIRECT: usize = 32;

/// `[rows, columns, parts, 2]`: multiplies by `scale·e^(sign·2πi·row·column/period)`.
fn rotations(
    g: &mut Graph,
    [rows, columns, parts]: [usize; 3],
    period: usize,
    sign: f64,
    scale: f64,
) -> Result<Value> {
    g.table(&[rows, columns, parts, 2], |at| {
        let (cell, from, to) = (at / 2 / parts, at / 2 % parts, at % 2);
        let turns = cell / columns * (cell % columns) % period;
        let (sin, cos) = (sign * TAU * turns as f64 / period as f64).sin_cos();
        let entry = [[cos, sin], [-sin, cos]][from][to];
        // At right angles the exact zero matters: it keeps the spectrum of a real signal real at its ends.
        if entry.abs() < 1e-12 { 0.0 } else { (scale * entry) as f32 }
    })
}

impl Graph {
    /// From `[batch, length, 1 or 2]` to `[batch, length, 2]`.
    pub fn fourier(&mut self, x: &Value, inverse: bool) -> Result<Value> {
        let (batch, length, parts) = (x.shape()[0], x.shape()[1], x.shape()[2]);
        let (sign, scale) = if inverse { (1.0, 1.0 / length as f64) } else { (-1.0, 1.0) };
        let short = (1..=length.isqrt()).rev().find(|factor| length % factor == 0).unwrap_or(1);
        if length <= DIRECT || short == 1 {
            let matrix = rotations(self, [length, length, parts], length, sign, scale)?;
            return self.einsum("bnc,nkcd->bkd", x, &matrix);
        }
        let long = length / short;
        let x = self.settle(x).and_then(|x| self.reshape(&x, &[batch, long, short, parts]))?;
        let first = rotations(self, [long, long, parts], long, sign, 1.0)?;
        let twiddles = rotations(self, [long, short, 2], length, sign, 1.0)?;
        let second = rotations(self, [short, short, 2], short, sign, scale)?;
        let y = self.einsum("bmnc,mkcd->bknd", &x, &first)?;
        let y = self.einsum("bknc,kncd->bknd", &y, &twiddles)?;
        let y = self.einsum("bknc,nlcd->blkd", &y, &second)?;
        self.reshape(&y, &[batch, length, 2])
    }

    /// All `length` bins of a real signal's spectrum, from the first `length / 2 + 1` along `axis`.
    pub fn mirror_spectrum(&mut self, half: &Value, axis: usize, length: usize) -> Result<Value> {
        let missing = length - half.shape()[axis];
        let (mirror, signs) =
            (self.stride(half, axis, missing, missing, -1)?, self.constant(&[2], [1.0, -1.0])?);
        let conjugate = self.binary(Op::Mul, &mirror, &signs)?;
        self.concat(&[half.clone(), conjugate], axis)
    }
}
