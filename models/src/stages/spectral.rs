//! Stages that go to and from a one-sided spectrum, whose last axis holds the real and imaginary parts.

use std::f64::consts::TAU;

use serde::Deserialize;
use tickwell_bundle::shape::squeeze;
use tickwell_plan::Op;

use super::memory;
use super::site::{Result, Site};
use crate::graph::Value;
use crate::keys::{Whole, number};
use crate::problem::At;

/// Below this sum of squared windows, a sample cannot be recovered. PyTorch's `istft` has the same bound.
const LEAST_COVER: f64 = 1e-11;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Taper {
    Rectangular,
    Hann,
    SqrtHann,
    Hamming,
    Povey,
}

pub(super) type Frame = Whole<2, { 1 << 16 }>;
pub(super) type Hop = Whole<1, { 1 << 16 }>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Framing {
    /// Samples in a frame.
    pub size: Frame,
    pub fft_size: Option<Frame>,
    pub window: Taper,
    /// Whether the window ends as it starts, or else one sample short of that.
    pub symmetric: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Istft {
    hop: Hop,
    size: Frame,
    fft_size: Option<Frame>,
    window: Taper,
    symmetric: Option<bool>,
}

impl Framing {
    /// The length of the transform. Zeros follow the frame.
    pub(super) fn length(&self) -> Result<usize> {
        match self.fft_size.as_ref().unwrap_or(&self.size) {
            length if length.value >= self.size.value => Ok(length.value),
            length => Err(length.problem(format!("this must be at least the `size` of {}", self.size.value))),
        }
    }

    fn weights(&self) -> Vec<f64> {
        let period = self.size.value - usize::from(self.symmetric == Some(true));
        let value = |at: usize| {
            let cosine = (TAU * at as f64 / period as f64).cos();
            let hann = 0.5 - 0.5 * cosine;
            match self.window {
                Taper::Rectangular => 1.0,
                Taper::Hann => hann,
                Taper::SqrtHann => hann.sqrt(),
                Taper::Hamming => 0.54 - 0.46 * cosine,
                Taper::Povey => hann.powf(0.85),
            }
        };
        (0..self.size.value).map(value).collect()
    }

    /// The latest frame of the stage's source.
    pub(super) fn frame(&self, s: &mut Site<'_>) -> Result<Value> {
        s.samples().and_then(|samples| memory::window(s, &samples, &self.size))
    }

    /// From a frame to `[bins, 2]`.
    pub(super) fn transform(&self, s: &mut Site<'_>, frame: &Value) -> Result<Value> {
        let (size, length, zero) = (self.size.value, self.length()?, s.scalar(0.0)?);
        let tapered = weighted(s, frame, &self.weights())?;
        let padded = s.pad(&tapered, 0, (0, (length - size) as i64), &zero)?;
        let padded = s.reshape(&padded, &[1, length, 1])?;
        let spectrum = s.fourier(&padded, false)?;
        let half = s.slice(&spectrum, 1, 0..length / 2 + 1)?;
        Ok(s.index(&half, 0, 0)?)
    }
}

fn weighted(s: &mut Site<'_>, x: &Value, weights: &[f64]) -> Result<Value> {
    if weights.iter().all(|&weight| weight == 1.0) {
        return Ok(x.clone());
    }
    let weights = s.table(x.shape(), |at| weights[at] as f32)?;
    Ok(s.binary(Op::Mul, x, &weights)?)
}

/// The first source, as `[bins, 2]`.
fn spectrum(s: &mut Site<'_>) -> Result<Value> {
    let x = &s.sources[0].value;
    match squeeze(x.shape())[..] {
        [bins, 2] => Ok(s.reshape(x, &[bins, 2])?),
        _ => Err(s
            .misshapen(0, "a spectrum of shape BINSx2")
            .help("the last axis holds the real and imaginary parts, as an \"stft\" stage gives them")),
    }
}

/// The `length` samples whose spectrum the first source is.
fn inverse(s: &mut Site<'_>, length: usize) -> Result<Value> {
    let (half, bins) = (spectrum(s)?, length / 2 + 1);
    if half.shape()[0] != bins {
        return Err(s.misshapen(0, &format!("the {bins} bins of a transform of {length} samples")));
    }
    let whole = s.mirror_spectrum(&half, 0, length)?;
    let whole = s.reshape(&whole, &[1, length, 2])?;
    let samples = s.fourier(&whole, true)?;
    let real = s.index(&samples, 2, 0)?;
    Ok(s.index(&real, 0, 0)?)
}

pub(super) fn ifft(s: &mut Site<'_>, size: Option<&At<usize>>) -> Result<Value> {
    let bins = spectrum(s)?.shape()[0];
    inverse(s, size.map_or(2 * (bins - 1), |size| size.value))
}

impl Istft {
    /// Windows again, and divides by the sum of the squared windows that meet at each sample.
    pub(super) fn apply(&self, s: &mut Site<'_>) -> Result<Value> {
        let &Self { ref hop, window, symmetric, .. } = self;
        let framing = Framing { size: self.size.clone(), fft_size: self.fft_size.clone(), window, symmetric };
        let (size, window) = (framing.size.value, framing.weights());
        let cover = |phase: usize| window.iter().skip(phase).step_by(hop.value).map(|w| w * w).sum();
        let covers: Vec<f64> = (0..hop.value).map(cover).collect();
        if covers.iter().any(|&cover| cover < LEAST_COVER) {
            let problem = hop.problem(format!("windows that lie {} apart leave some samples out", hop.value));
            return Err(problem.help(format!("use a shorter `hop`, such as {}", size / 2)));
        }
        let weights: Vec<f64> =
            window.iter().zip(covers.iter().cycle()).map(|(w, cover)| w / cover).collect();
        let samples = inverse(s, framing.length()?)?;
        let frame = s.slice(&samples, 0, 0..size)?;
        let frame = weighted(s, &frame, &weights)?;
        memory::overlap_add(s, &frame, hop)
    }
}

/// From `[bins, 2]` to the squared magnitude of each bin.
pub(super) fn power(s: &mut Site<'_>, spectrum: &Value) -> Result<Value> {
    let squares = s.unary(Op::Square, spectrum)?;
    let (real, imaginary) = (s.index(&squares, 1, 0)?, s.index(&squares, 1, 1)?);
    Ok(s.binary(Op::Add, &real, &imaginary)?)
}

pub(super) fn magnitude(s: &mut Site<'_>, exponent: &Option<At<f64>>) -> Result<Value> {
    let exponent = number(exponent, 0.01..=4.0)?.unwrap_or(1.0) as f32;
    let squared = spectrum(s).and_then(|spectrum| power(s, &spectrum))?;
    Ok(s.binary_with(Op::Pow, &squared, exponent / 2.0)?)
}

pub(super) fn mask(s: &mut Site<'_>) -> Result<Value> {
    let (x, by) = (spectrum(s)?, &s.sources[1].value);
    let (bins, shape) = (x.shape()[0], squeeze(by.shape()));
    if shape == [bins] {
        let gains = s.reshape(by, &[bins, 1])?;
        return Ok(s.binary(Op::Mul, &x, &gains)?);
    }
    if shape != [bins, 2] {
        return Err(s.misshapen(1, &format!("{bins} real gains, or {bins}x2 complex ones")));
    }
    // (a + bi)(c + di) = (a, b)·c + (−b, a)·d
    let by = s.reshape(by, &[bins, 2])?;
    let (c, d) = (s.slice(&by, 1, 0..1)?, s.slice(&by, 1, 1..2)?);
    let (swapped, signs) = (s.stride(&x, 1, 1, 2, -1)?, s.constant(&[2], [-1.0, 1.0])?);
    let turned = s.binary(Op::Mul, &swapped, &signs)?;
    let (along, across) = (s.binary(Op::Mul, &x, &c)?, s.binary(Op::Mul, &turned, &d)?);
    Ok(s.binary(Op::Add, &along, &across)?)
}
