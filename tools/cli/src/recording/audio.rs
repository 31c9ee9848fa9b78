//! A WAV file as blocks of an app's audio input, at the app's sample rate and with no shift in time.

use std::io;
use std::time::Duration;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};
use tickwell_bundle::{App, Dtype, Input, Quantity};
use tickwell_models::internal::quoted;
use tickwell_runtime::Sensor;

use super::input::{Clock, Remarks};
use super::wav::{Coding, Mono, Wav};
use super::{ReadFlags, Rows};

/// The least length of the resampler's filter, in samples at the lower of the two rates.
const FILTER: usize = 512;
/// How many samples a file is judged by.
const JUDGED: u64 = 1 << 16;
/// Floats may overshoot full scale, but not by this much.
const LOUDEST: f32 = 8.0;

/// The audio that feeds a run, as the app gets it.
#[derive(Clone, Copy)]
pub struct Clip {
    pub rate_hz: u32,
    pub samples: u64,
    /// Samples in a tick.
    pub block: u64,
    /// How the file has them.
    pub coding: Coding,
    pub width: usize,
}

pub fn rows(wav: &Wav, app: &App, flags: &ReadFlags, remarks: &mut Remarks) -> io::Result<Rows> {
    let Input { port, meaning, .. } = listener(app).map_err(io::Error::other)?;
    let (channels, rate_hz) = (wav.channels, meaning.sample_rate_hz.unwrap_or(wav.rate_hz));
    let mixing = match flags.channel {
        Some(channel) if (1..=channels).contains(&channel) => format!("channel {channel} of {channels}"),
        Some(channel) => {
            return Err(io::Error::other(format!("it has no channel {channel}; give 1 to {channels}")));
        }
        None if channels == 1 => "one channel".into(),
        None => format!("the mean of {channels} channels"),
    };
    let is_resampled = rate_hz != wav.rate_hz;
    let resampling = if is_resampled { format!(", resampled to {rate_hz} Hz") } else { String::new() };
    let samples = (u128::from(wav.frames) * u128::from(rate_hz) / u128::from(wav.rate_hz)) as u64;
    let block = port.elements() as u64;
    remarks.notes.push(format!(
        "{} from {mixing} at {} Hz{resampling}, {block} samples a tick",
        port.name, wav.rate_hz
    ));
    if wav.missing_frames > 0 {
        let (found, promised) = (wav.frames, wav.frames + wav.missing_frames);
        remarks.warnings.push(format!("it is cut off after {found} of its {promised} samples"));
    }
    remarks.warnings.extend(doubt(wav, flags.channel.map(|channel| channel - 1))?);
    // A verdict on a block that is mostly padding would mislead, but audio that is passed on must all come out.
    let passes_audio = app.outputs.iter().any(|output| output.meaning.quantity == Some(Quantity::Audio));
    let ticks = if passes_audio { samples.div_ceil(block) } else { samples / block };
    if ticks == 0 {
        return Err(io::Error::other(format!(
            "it has {samples} samples, and one tick takes {block}; give a longer one"
        )));
    }
    let blocks = Blocks {
        mono: wav.mono(flags.channel.map(|channel| channel - 1)),
        resampler: is_resampled
            .then(|| Resampled::new(wav.rate_hz as usize, rate_hz as usize))
            .transpose()?,
        slots: port.offset..port.offset + port.elements(),
        rate_hz,
        given: 0,
    };
    let mut rows = Rows::new(blocks, ticks, Clock::ZERO);
    rows.period_ns = Some(block * 1_000_000_000 / u64::from(rate_hz));
    rows.clip = Some(Clip { rate_hz, samples, block, coding: wav.coding, width: wav.width });
    Ok(rows)
}

/// A warning, if the start of the file is far beyond full scale, or its channels cancel in their mean.
fn doubt(wav: &Wav, channel: Option<usize>) -> io::Result<Option<String>> {
    let peak = |channel| {
        let mut samples = vec![0.0; wav.frames.min(JUDGED) as usize];
        wav.mono(channel).read(&mut samples)?;
        io::Result::Ok(
            samples
                .iter()
                .filter(|sample| sample.is_finite())
                .fold(0.0_f32, |peak, sample| peak.max(sample.abs())),
        )
    };
    let heard = peak(channel)?;
    Ok(if heard > LOUDEST {
        Some(format!(
            "its samples reach {heard:.0}, where full scale is 1; scale them to ±1, or save them as integers"
        ))
    } else if channel.is_none() && wav.channels == 2 && peak(Some(0))? > 10.0 * heard {
        Some("its two channels cancel each other; choose one, with --channel 1".into())
    } else {
        None
    })
}

/// The input that takes the audio.
fn listener(app: &App) -> Result<&Input, String> {
    let may_listen =
        |input: &Input| input.meaning.quantity == Some(Quantity::Audio) || input.meaning.is_empty();
    match app.inputs.as_slice() {
        [only] if may_listen(only) && only.port.dtype == Dtype::F32 => Ok(only),
        inputs => Err(format!(
            "a WAV file feeds one input of audio, and the app takes {}\nhelp: give a CSV, MCAP or .npz file that has \
             them all; or bind the others with --state or --const",
            quoted(inputs.iter().map(|input| input.port.name.as_str()))
        )),
    }
}

struct Resampled {
    fft: Fft<f32>,
    before: Vec<f32>,
    after: Vec<f32>,
    /// How far into `after` the next sample lies. It starts beyond the end, by the filter's delay.
    at: usize,
}

impl Resampled {
    fn new(from_hz: usize, to_hz: usize) -> io::Result<Self> {
        let (mut divisor, mut rest) = (from_hz, to_hz);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        // The delay is half a chunk, which must be a whole number of samples at both rates.
        let chunk = from_hz / divisor * FILTER.div_ceil(from_hz.min(to_hz) / divisor).next_multiple_of(2);
        let fft = Fft::new(from_hz, to_hz, chunk, 1, FixedSync::Both).map_err(io::Error::other)?;
        let (before, after) = (vec![0.0; fft.input_frames_next()], vec![0.0; fft.output_frames_next()]);
        Ok(Self { at: after.len() + fft.output_delay(), fft, before, after })
    }

    fn read(&mut self, mono: &mut Mono, samples: &mut [f32]) -> io::Result<()> {
        let (taken, given) = (self.before.len(), self.after.len());
        for sample in samples {
            while self.at >= given {
                mono.read(&mut self.before)?;
                let before = InterleavedSlice::new(&self.before, 1, taken).map_err(io::Error::other)?;
                let mut after =
                    InterleavedSlice::new_mut(&mut self.after, 1, given).map_err(io::Error::other)?;
                self.fft.process_into_buffer(&before, &mut after, None).map_err(io::Error::other)?;
                self.at -= given;
            }
            *sample = self.after[self.at];
            self.at += 1;
        }
        Ok(())
    }
}

/// Endless, since silence follows the file. A block's time is that of its first sample.
struct Blocks {
    mono: Mono,
    resampler: Option<Resampled>,
    slots: std::ops::Range<usize>,
    rate_hz: u32,
    given: u64,
}

impl Sensor for Blocks {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        let (block, time) = (&mut input[self.slots.clone()], Duration::from_secs(self.given) / self.rate_hz);
        self.given += block.len() as u64;
        match &mut self.resampler {
            Some(resampler) => resampler.read(&mut self.mono, block)?,
            None => self.mono.read(block)?,
        }
        Ok(Some(time))
    }
}
