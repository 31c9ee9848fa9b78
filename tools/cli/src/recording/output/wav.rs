//! An audio output as a WAV file that lines up with the input: the app's delay is taken out, and the length kept.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use tickwell_bundle::{App, Output, Port, Quantity};
use tickwell_models::internal::quoted;
use tickwell_runtime::{Sink, Step};

use super::spool::Spool;
use super::{Format, Rows, values};
use crate::atomic::Draft;
use crate::note;
use crate::recording::wav::Coding;

/// Bytes in a sample that is a float. Narrower ones are integers.
const FLOAT: usize = 4;

pub struct Wav {
    port: Port,
    rate_hz: u32,
    width: usize,
    /// Samples that are still to be dropped, since they precede the input's first.
    early: u64,
    /// Samples that are still to come, if the input's length is known.
    due: Option<u64>,
    /// Ticks that are still to come.
    ticks: u64,
    clipped: u64,
    spool: Spool,
}

/// The output that is audio. A bare model says nothing of its ports, so one that gives a block for a block is.
fn speaker(app: &App, block: Option<u64>) -> Result<&Output, String> {
    let mut audio = app.outputs.iter().filter(|output| output.meaning.quantity == Some(Quantity::Audio));
    let names = quoted(app.outputs.iter().map(|output| output.port.name.as_str()));
    match (audio.next(), audio.next(), app.outputs.as_slice()) {
        (Some(only), None, _) => Ok(only),
        (None, _, [only]) if only.meaning.is_empty() && block == Some(only.port.elements() as u64) => {
            Ok(only)
        }
        _ => Err(format!(
            "a WAV file holds one output of audio, and the app gives {names}; name the file .csv or .npz, or give \
             one output `quantity = \"audio\"` in the manifest"
        )),
    }
}

impl Wav {
    pub fn new(app: &App, rows: Option<&mut Rows>, is_stored: bool, folder: &Path) -> Result<Self, String> {
        let clip = rows.as_ref().and_then(|rows| rows.clip);
        let Output { port, meaning, .. } = speaker(app, clip.map(|clip| clip.block))?;
        let rate_hz = meaning.sample_rate_hz.or(clip.map(|clip| clip.rate_hz)).unwrap_or(1);
        let width = match clip.map(|clip| (clip.coding, clip.width)) {
            Some((Coding::Float, _) | (_, 4..)) => FLOAT,
            Some((_, 3)) => 3,
            _ => 2,
        };
        let (early, block) = (u64::from(meaning.delay), port.elements() as u64);
        let due =
            clip.map(|clip| (u128::from(clip.samples) * u128::from(block) / u128::from(clip.block)) as u64);
        let mut ticks = u64::MAX;
        if let Some((rows, due)) = rows.zip(due) {
            ticks = (due + if is_stored { 0 } else { early }).div_ceil(block);
            rows.ticks = ticks;
        }
        Ok(Self {
            port: port.clone(),
            rate_hz,
            width,
            early,
            due,
            ticks,
            clipped: 0,
            spool: Spool::new(folder),
        })
    }

    fn header(&self, data_bytes: u64) -> Vec<u8> {
        let (width, samples) = (self.width as u32, data_bytes / self.width as u64);
        let chunk = |name: &[u8], body: &[u8]| [name, &(body.len() as u32).to_le_bytes(), body].concat();
        let (tag, short) =
            (if self.width == FLOAT { 3 } else { 1 }, |count| u32::try_from(count).unwrap_or(u32::MAX));
        // Pairs of 16-bit fields: the format and one channel, and the bytes and bits of a sample.
        let fields =
            [tag | 1 << 16, self.rate_hz, self.rate_hz.saturating_mul(width), width | (8 * width) << 16];
        let fields = fields.map(u32::to_le_bytes).concat();
        let format = match self.width {
            FLOAT => [
                chunk(b"fmt ", &[&fields[..], &[0, 0]].concat()),
                chunk(b"fact", &short(samples).to_le_bytes()),
            ]
            .concat(),
            _ => chunk(b"fmt ", &fields),
        };
        let size = 12 + format.len() as u64 + data_bytes.next_multiple_of(2);
        let (magic, lengths, data_length) = match u32::try_from(size) {
            Ok(_) => (b"RIFF", Vec::new(), short(data_bytes)),
            Err(_) => (
                b"RF64",
                chunk(b"ds64", &[size + 36, data_bytes, samples, 0].map(u64::to_le_bytes).concat()[..28]),
                u32::MAX,
            ),
        };
        [
            magic,
            &short(size).to_le_bytes()[..],
            b"WAVE",
            &lengths,
            &format,
            b"data",
            &data_length.to_le_bytes(),
        ]
        .concat()
    }
}

impl Sink for Wav {
    fn write(&mut self, _: &Step, output: &[f32]) -> io::Result<()> {
        self.spool.make_room()?;
        let block = values(&self.port, output);
        let block = &block[self.early.min(block.len() as u64) as usize..];
        let block = &block[..self.due.unwrap_or(u64::MAX).min(block.len() as u64) as usize];
        self.early = self.early.saturating_sub(self.port.elements() as u64);
        self.due = self.due.map(|due| due - block.len() as u64);
        self.ticks = self.ticks.saturating_sub(1);
        let scale = (1_u32 << (8 * self.width - 1)) as f32;
        for &value in block {
            let bits = match self.width {
                FLOAT => value.to_bits(),
                _ => {
                    self.clipped += u64::from(value.abs() > 1.0);
                    (value * scale).round().clamp(-scale, scale - 1.0) as i32 as u32
                }
            };
            self.spool.pending.extend_from_slice(&bits.to_le_bytes()[..self.width]);
        }
        Ok(())
    }
}

impl Format for Wav {
    fn finish(&mut self, file: &mut BufWriter<Draft<'_>>) -> io::Result<()> {
        // A run that was stopped early gives a shorter file.
        let silent = self.due.filter(|_| self.ticks == 0).unwrap_or(0);
        if silent > 0 {
            note!(
                "note: the last {silent} samples are still in the stored state, so the output ends in silence"
            );
        }
        if self.clipped > 0 {
            note!(
                "warning: {} samples of the output were clipped; an .npz file keeps them as they are",
                self.clipped
            );
        }
        let data_bytes = self.spool.len() + silent * self.width as u64;
        file.write_all(&self.header(data_bytes))?;
        self.spool.copy_to(file)?;
        io::copy(&mut io::repeat(0).take(data_bytes.next_multiple_of(2) - self.spool.len()), file).map(drop)
    }
}
