//! The log-mel filterbank, as the three libraries that most models are trained with define it.

use std::f32::consts::LOG10_E;

use tickwell_plan::Op;

use super::{Framing, Result, Site, spectral};
use crate::graph::Value;
use crate::problem::Problem;

/// Slaney's scale is linear up to this frequency, with this many hertz to a mel.
const KNEE_HZ: f64 = 1000.0;
const LINEAR_HZ: f64 = 200.0 / 3.0;
/// Above the knee, 27 mels multiply the frequency by this.
const GROWTH: f64 = 6.4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Convention {
    /// Slaney's scale; triangles in hertz, each of unit area.
    Librosa,
    /// HTK's scale; triangles in hertz, each of unit height.
    Torchaudio,
    /// HTK's scale; triangles in mels, each of unit height. Each frame loses its mean.
    Kaldi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Log {
    Natural,
    Ten,
    Decibels,
    None,
}

#[derive(Debug)]
pub(crate) struct LogMel {
    pub convention: Convention,
    pub framing: Framing,
    pub bands: usize,
    pub sample_rate_hz: Option<u32>,
    pub low_hz: f64,
    pub high_hz: Option<f64>,
    /// Within each frame. Only Kaldi has it.
    pub preemphasis: f32,
    pub offset: f32,
    pub floor: f32,
    pub log: Log,
}

impl Convention {
    fn mel(self, hz: f64) -> f64 {
        match self {
            Self::Librosa if hz < KNEE_HZ => hz / LINEAR_HZ,
            Self::Librosa => KNEE_HZ / LINEAR_HZ + 27.0 * (hz / KNEE_HZ).log(GROWTH),
            // HTK's constant factor cancels out.
            _ => (hz / 700.0).ln_1p(),
        }
    }

    fn hz(self, mel: f64) -> f64 {
        match self {
            Self::Librosa if mel < KNEE_HZ / LINEAR_HZ => mel * LINEAR_HZ,
            Self::Librosa => KNEE_HZ * GROWTH.powf((mel - KNEE_HZ / LINEAR_HZ) / 27.0),
            _ => 700.0 * mel.exp_m1(),
        }
    }

    /// The weight of a frequency in the band with these edges and peak, which are in hertz.
    fn weight(self, hz: f64, corners: [f64; 3]) -> f64 {
        let along = |hz| if self == Self::Kaldi { self.mel(hz) } else { hz };
        let (x, [low, peak, high]) = (along(hz), corners.map(along));
        let height = ((x - low) / (peak - low)).min((high - x) / (high - peak)).max(0.0);
        if self == Self::Librosa { height * 2.0 / (high - low) } else { height }
    }
}

impl LogMel {
    pub(super) fn apply(&self, s: &mut Site<'_>) -> Result<Value> {
        let bank = self.bank(s)?;
        let mut frame = self.framing.frame(s)?;
        if self.convention == Convention::Kaldi {
            frame = self.emphasised(s, &frame)?;
        }
        let spectrum = self.framing.transform(s, &frame)?;
        let power = spectral::power(s, &spectrum)?;
        let energies = s.einsum("k,kb->b", &power, &bank)?;
        let energies = s.affine(&energies, 1.0, self.offset)?;
        let energies = s.binary_with(Op::Max, &energies, self.floor)?;
        let scale = match self.log {
            Log::Natural => 1.0,
            Log::Ten => LOG10_E,
            Log::Decibels => 10.0 * LOG10_E,
            Log::None => return Ok(energies),
        };
        let logs = s.unary(Op::Ln, &energies)?;
        Ok(s.scaled(&logs, scale)?)
    }

    /// Without its mean, and less a share of each sample before. The first sample stands in for its own.
    fn emphasised(&self, s: &mut Site<'_>, frame: &Value) -> Result<Value> {
        let mean = s.mean(frame, &[0])?;
        let centred = s.binary(Op::Sub, frame, &mean)?;
        let parts = [s.slice(&centred, 0, 0..1)?, s.slice(&centred, 0, 0..frame.elements() - 1)?];
        let before = s.concat(&parts, 0)?;
        let share = s.scaled(&before, self.preemphasis)?;
        Ok(s.binary(Op::Sub, &centred, &share)?)
    }

    fn sample_rate_hz(&self, s: &Site<'_>) -> Result<u32> {
        let name = &s.stage.from[0];
        self.sample_rate_hz.or(s.sources[0].sample_rate_hz).ok_or_else(|| {
            let problem = name.problem(format!("the sample rate of `{}` is not known", name.value));
            problem.help("add `sample_rate_hz` to this stage, or to an input with `quantity = \"audio\"`")
        })
    }

    /// `[bins, bands]`
    fn bank(&self, s: &mut Site<'_>) -> Result<Value> {
        let (rate, convention) = (f64::from(self.sample_rate_hz(s)?), self.convention);
        let (low, high) = (self.low_hz, self.high_hz.unwrap_or(rate / 2.0));
        if high < low + 1e-3 || high > rate / 2.0 {
            let problem = Problem::new(format!("there can be no bands from {low} to {high} Hz"));
            return Err(problem.help(format!("`low_hz` and `high_hz` must rise, to at most {}", rate / 2.0)));
        }
        let (first, last) = (convention.mel(low), convention.mel(high));
        let corner =
            |index: usize| convention.hz(first + (last - first) * index as f64 / (self.bands + 1) as f64);
        let corners: Vec<f64> = (0..self.bands + 2).map(corner).collect();
        let fft_size = self.framing.fft_size;
        Ok(s.table(&[fft_size / 2 + 1, self.bands], |at| {
            let (hz, band) = ((at / self.bands) as f64 * rate / fft_size as f64, at % self.bands);
            convention.weight(hz, [corners[band], corners[band + 1], corners[band + 2]]) as f32
        })?)
    }
}
