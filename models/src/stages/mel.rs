//! The log-mel filterbank, as the three libraries that most models are trained with define it.

use std::f32::consts::LOG10_E;

use serde::Deserialize;
use tickwell_plan::Op;

use super::site::{Result, Site};
use super::spectral::{self, Frame, Framing, Taper};
use crate::graph::Value;
use crate::keys::{SampleRate, Whole, number};
use crate::problem::{At, Problem};

/// Slaney's scale is linear up to this frequency, with this many hertz to a mel.
const KNEE_HZ: f64 = 1000.0;
const LINEAR_HZ: f64 = 200.0 / 3.0;
/// Above the knee, 27 mels multiply the frequency by this.
const GROWTH: f64 = 6.4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Convention {
    /// Slaney's scale; triangles in hertz, each of unit area.
    Librosa,
    /// HTK's scale; triangles in hertz, each of unit height.
    Torchaudio,
    /// HTK's scale; triangles in mels, each of unit height. Each frame loses its mean.
    Kaldi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Log {
    Ln,
    Log10,
    Db,
    None,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LogMel {
    convention: Convention,
    bands: Whole<1, 1024>,
    sample_rate_hz: Option<SampleRate>,
    low_hz: Option<At<f64>>,
    high_hz: Option<At<f64>>,
    /// Within each frame. Only Kaldi has it.
    preemphasis: Option<At<f64>>,
    offset: Option<At<f64>>,
    floor: Option<At<f64>>,
    log: Option<Log>,
    size: Frame,
    fft_size: Option<Frame>,
    window: Option<Taper>,
    symmetric: Option<bool>,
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
    fn is_kaldi(&self) -> bool {
        self.convention == Convention::Kaldi
    }

    fn framing(&self) -> Framing {
        let padded = self.is_kaldi().then(|| Whole(self.size.with(self.size.value.next_power_of_two())));
        Framing {
            size: self.size.clone(),
            fft_size: self.fft_size.clone().or(padded),
            window: self.window.unwrap_or(if self.is_kaldi() { Taper::Povey } else { Taper::Hann }),
            symmetric: self.symmetric.or(Some(self.is_kaldi())),
        }
    }

    pub(super) fn apply(&self, s: &mut Site<'_>) -> Result<Value> {
        let framing = self.framing();
        let bank = self.bank(s, framing.length()?)?;
        let mut frame = framing.frame(s)?;
        if self.is_kaldi() {
            frame = self.emphasised(s, &frame)?;
        } else if let Some(key) = &self.preemphasis {
            return Err(key
                .problem("only the \"kaldi\" convention has pre-emphasis")
                .help("remove this key"));
        }
        let floor = number(&self.floor, 0.0..=1e9)?.unwrap_or(if self.is_kaldi() {
            f32::EPSILON.into()
        } else {
            1e-10
        });
        let spectrum = framing.transform(s, &frame)?;
        let power = spectral::power(s, &spectrum)?;
        let energies = s.einsum("k,kb->b", &power, &bank)?;
        let energies = s.affine(&energies, 1.0, number(&self.offset, 0.0..=1e9)?.unwrap_or(0.0) as f32)?;
        let energies = s.binary_with(Op::Max, &energies, floor as f32)?;
        let scale = match self.log.unwrap_or(Log::Ln) {
            Log::Ln => 1.0,
            Log::Log10 => LOG10_E,
            Log::Db => 10.0 * LOG10_E,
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
        let share = s.scaled(&before, number(&self.preemphasis, 0.0..=1.0)?.unwrap_or(0.97) as f32)?;
        Ok(s.binary(Op::Sub, &centred, &share)?)
    }

    fn sample_rate_hz(&self, s: &Site<'_>) -> Result<u32> {
        let name = &s.from[0];
        self.sample_rate_hz.as_ref().map(|rate| rate.value as u32).or(s.sources[0].sample_rate_hz).ok_or_else(
            || {
                let problem = name.problem(format!("the sample rate of `{}` is not known", name.value));
                problem.help("add `sample_rate_hz` to this stage, or to an input with `quantity = \"audio\"`")
            },
        )
    }

    /// `[bins, bands]`
    fn bank(&self, s: &mut Site<'_>, fft_size: usize) -> Result<Value> {
        let (rate, convention) = (f64::from(self.sample_rate_hz(s)?), self.convention);
        let low = number(&self.low_hz, 0.0..=1e7)?.unwrap_or(if self.is_kaldi() { 20.0 } else { 0.0 });
        let (high, bands) = (number(&self.high_hz, 0.0..=1e7)?.unwrap_or(rate / 2.0), self.bands.value);
        if high < low + 1e-3 || high > rate / 2.0 {
            let problem = Problem::new(format!("there can be no bands from {low} to {high} Hz"));
            return Err(problem.help(format!("`low_hz` and `high_hz` must rise, to at most {}", rate / 2.0)));
        }
        let (first, last) = (convention.mel(low), convention.mel(high));
        let corner = |index: usize| convention.hz(first + (last - first) * index as f64 / (bands + 1) as f64);
        let corners: Vec<f64> = (0..bands + 2).map(corner).collect();
        Ok(s.table(&[fft_size / 2 + 1, bands], |at| {
            let (hz, band) = ((at / bands) as f64 * rate / fft_size as f64, at % bands);
            convention.weight(hz, [corners[band], corners[band + 1], corners[band + 2]]) as f32
        })?)
    }
}
