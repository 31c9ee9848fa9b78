//! An audio output as a WAV file that lines up with the input: the app's delay is taken out, and the length kept.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::Ordering::Acquire;

use hound::{SampleFormat, WavSpec, WavWriter};
use tickwell_bundle::text::quoted;
use tickwell_bundle::{App, Output, Quantity, Span};
use tickwell_runtime::Step;

use super::{Draft, Format};
use crate::bytes::{BUFFER_BYTES, refuse};
use crate::flags::Remark;
use crate::rows::{Clip, Rows};

/// Bits in a sample that is a float. Narrower ones are integers.
const FLOAT: u16 = 32;
/// The most data that the lengths in a header can count. Readers take what follows from the file's size.
const COUNTED_BYTES: u64 = u32::MAX as u64 - 128;

pub struct Wav {
    writer: WavWriter<BufWriter<File>>,
    /// For samples beyond those that are counted.
    beyond: BufWriter<File>,
    span: Span,
    bits: u16,
    clip: Option<Clip>,
    /// Samples that are still to be dropped, since they precede the input's first.
    early: u64,
    ticks: u64,
    written: u64,
    clipped: u64,
}

/// The output that is audio. A bare model says nothing of its ports, so one that gives a block for a block is.
fn speaker(app: &App, block: Option<u64>) -> io::Result<&Output> {
    let mut audio = app.outputs.iter().filter(|output| output.meaning.quantity == Some(Quantity::Audio));
    match (audio.next(), audio.next(), app.outputs.as_slice()) {
        (Some(only), None, _) => Ok(only),
        (None, _, [only]) if only.meaning.is_empty() && block == Some(only.port.elements() as u64) => {
            Ok(only)
        }
        _ => refuse!(
            "a WAV file holds one output of audio, and the app gives {}; name the file .csv or .npz, or give one \
             output `quantity = \"audio\"` in the manifest",
            quoted(app.outputs.iter().map(|output| output.port.name.as_str()))
        ),
    }
}

fn failure(error: hound::Error) -> io::Error {
    if let hound::Error::IoError(error) = error { error } else { io::Error::other(error) }
}

impl Wav {
    pub fn new(app: &App, rows: Option<&mut Rows>, is_stored: bool, file: File) -> io::Result<Self> {
        let clip = rows.as_ref().and_then(|rows| rows.clip.clone());
        let Output { port, meaning, .. } = speaker(app, clip.as_ref().map(|clip| clip.block))?;
        let (sample_rate, bits) = clip.as_ref().map_or((1, 16), |clip| (clip.rate_hz, clip.bits));
        let early = u64::from(meaning.delay);
        if let Some((rows, clip)) = rows.zip(clip.as_ref()) {
            _ = clip.tail.set(if is_stored {
                0
            } else {
                (early * clip.block).div_ceil(port.elements() as u64)
            });
            rows.ticks = rows.ticks.map(|_| clip.ticks(true));
        }
        let sample_format = if bits == FLOAT { SampleFormat::Float } else { SampleFormat::Int };
        let sample_rate = meaning.sample_rate_hz.unwrap_or(sample_rate);
        let (spec, beyond) =
            (WavSpec { channels: 1, sample_rate, bits_per_sample: bits, sample_format }, file.try_clone()?);
        let writer = WavWriter::new(BufWriter::with_capacity(BUFFER_BYTES, file), spec).map_err(failure)?;
        Ok(Self {
            writer,
            beyond: BufWriter::new(beyond),
            span: port.span(),
            bits,
            clip,
            early,
            ticks: 0,
            written: 0,
            clipped: 0,
        })
    }

    /// How many samples are still to come, once the input's length is known.
    fn due(&self) -> Option<u64> {
        let Clip { samples, block, .. } = self.clip.as_ref()?;
        let samples = Some(samples.load(Acquire)).filter(|&samples| samples < u64::MAX)?;
        Some(
            ((u128::from(samples) * self.span.elements as u128 / u128::from(*block)) as u64)
                .saturating_sub(self.written),
        )
    }

    fn push(&mut self, value: f32) -> io::Result<()> {
        let (scale, width) = ((1_u32 << (self.bits - 1)) as f32, u64::from(self.bits / 8));
        let whole = (value * scale).round().clamp(-scale, scale - 1.0) as i32;
        self.clipped += u64::from(self.bits < FLOAT && value.abs() > 1.0);
        self.written += 1;
        match (self.written * width).checked_sub(COUNTED_BYTES) {
            None if self.bits == FLOAT => self.writer.write_sample(value).map_err(failure),
            None => self.writer.write_sample(whole).map_err(failure),
            Some(excess) => {
                if excess < width {
                    self.writer.flush().map_err(failure)?;
                }
                let bits = if self.bits == FLOAT { value.to_bits() } else { whole as u32 };
                self.beyond.write_all(&bits.to_le_bytes()[..width as usize])
            }
        }
    }
}

impl Format for Wav {
    fn write(&mut self, _: &mut Draft, _: &Step, output: &[f32]) -> io::Result<()> {
        let (early, due) = (self.early, self.due().unwrap_or(u64::MAX));
        (self.early, self.ticks) = (early.saturating_sub(self.span.elements as u64), self.ticks + 1);
        self.span
            .values(output)
            .skip(early as usize)
            .take(due as usize)
            .try_for_each(|value| self.push(value.to_f32()))
    }

    fn flush(&mut self, _: &mut Draft) -> io::Result<()> {
        self.writer.flush().map_err(failure).and_then(|()| self.beyond.flush())
    }

    fn finish(&mut self, draft: &mut Draft) -> io::Result<Vec<Remark>> {
        // A run that was stopped early gives a shorter file.
        let is_whole = self.clip.as_ref().is_some_and(|clip| self.ticks == clip.ticks(true));
        let (silent, clipped) = (self.due().filter(|_| is_whole).unwrap_or(0), self.clipped);
        (0..silent).try_for_each(|_| self.push(0.0))?;
        self.flush(draft)?;
        let remarks = [
            (
                silent,
                Remark::Note(format!(
                    "the last {silent} samples are still in the stored state, so the output ends in silence"
                )),
            ),
            (
                clipped,
                Remark::Warning(format!(
                    "{clipped} samples of the output were clipped; an .npz file keeps them as they are"
                )),
            ),
        ];
        Ok(remarks.into_iter().filter(|it| it.0 > 0).map(|it| it.1).collect())
    }
}
