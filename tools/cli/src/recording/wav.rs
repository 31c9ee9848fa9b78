//! The WAV format: where a file's samples lie, and how they are coded.
//!
//! Lengths in the header are believed only as far as the file bears them out, since a recorder that writes to a pipe,
//! or loses power, never gets to fill them in.

use std::io::{self, BufReader, Read};

use super::Span;

const RATES_HZ: std::ops::RangeInclusive<u64> = 100..=768_000;
/// How many chunks may precede the samples.
const CHUNKS: usize = 4096;
/// A writer that cannot know its length gives 0, or about 2 or 4 GiB.
const UNKNOWN_LENGTH: u64 = 0x7fff_0000;
const CONVERT: &str = "convert it, as with `ffmpeg -i FILE -c:a pcm_s16le x.wav`";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Integer,
    Float,
    ALaw,
    MuLaw,
}

#[derive(Clone)]
pub struct Wav {
    pub coding: Coding,
    /// Bytes in one channel's sample.
    pub width: usize,
    pub channels: usize,
    pub rate_hz: u32,
    /// How many samples each channel has.
    pub frames: u64,
    /// How many more the header promised.
    pub missing_frames: u64,
    is_big_endian: bool,
    data: Span,
}

#[inline]
fn unsigned(bytes: &[u8], is_big_endian: bool) -> u64 {
    let push = |sum: u64, &byte: &u8| sum << 8 | u64::from(byte);
    if is_big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) }
}

impl Wav {
    pub fn open(span: &Span) -> io::Result<Self> {
        let is_big_endian = span.bytes(0, 4)? == b"RIFX";
        let (mut at, mut format, mut long_length, mut data) = (12, None, None, None);
        for _ in 0..CHUNKS {
            let head = span.bytes(at, 8)?;
            let Some((name, len)) = head.split_at_checked(4).filter(|_| head.len() == 8) else { break };
            let mut len = unsigned(len, is_big_endian);
            match name {
                b"fmt " => format = Some(span.bytes(at + 8, len.min(40))?),
                b"ds64" => long_length = Some(unsigned(&span.bytes(at + 16, 8)?, false)),
                b"data" => {
                    len = long_length.unwrap_or(len);
                    data = Some((at + 8, len));
                }
                _ => {}
            }
            if format.is_some() && data.is_some() {
                break;
            }
            at = (at + 8).saturating_add(len);
            // An odd chunk is padded with a zero, which some writers forget.
            at += u64::from(
                len % 2 == 1 && span.bytes(at, 1)?.first().is_some_and(|byte| !byte.is_ascii_alphabetic()),
            );
        }
        let Some((format, (start, len))) = format.filter(|format| format.len() >= 16).zip(data) else {
            return Err(io::Error::other("its WAV header is cut short or damaged; copy or save it again"));
        };
        let rest = span.part(start, u64::MAX);
        let is_whole = unsigned(&span.bytes(4, 4)?, is_big_endian) + 8 == span.len();
        let is_unknown = match len {
            0 => !is_whole || span.len() == start,
            _ => {
                long_length.is_none()
                    && len >= UNKNOWN_LENGTH
                    && (len > rest.len() || len >= u64::from(u32::MAX) - 64)
            }
        };
        let len = if is_unknown { rest.len() } else { len };
        Self::new(&format, is_big_endian, rest.part(0, len), len).map_err(io::Error::other)
    }

    fn new(format: &[u8], is_big_endian: bool, data: Span, promised: u64) -> Result<Self, String> {
        let field = |at: usize, len: usize| {
            format.get(at..at + len).map_or(0, |bytes| unsigned(bytes, is_big_endian))
        };
        let tag = if field(0, 2) == 0xfffe { field(24, 4) } else { field(0, 2) };
        let (channels, rate_hz, frame, bits) = (field(2, 2), field(4, 4), field(12, 2), field(14, 2));
        let coding = match (tag, bits) {
            (1, 1..=32 | 64) => Coding::Integer,
            (3, 32 | 64) => Coding::Float,
            (6, 8) => Coding::ALaw,
            (7, 8) => Coding::MuLaw,
            _ => {
                return Err(format!(
                    "its samples are not PCM or floats, but of format {tag} with {bits} bits; {CONVERT}"
                ));
            }
        };
        if channels == 0 || frame != channels * bits.div_ceil(8) {
            return Err(format!(
                "its header has {channels} channels of {bits} bits in {frame} bytes; {CONVERT}"
            ));
        } else if !RATES_HZ.contains(&rate_hz) {
            let (least, most) = RATES_HZ.into_inner();
            return Err(format!("its rate of {rate_hz} Hz is outside {least} to {most} Hz; resample it"));
        } else if data.len() < frame {
            return Err("it has no samples; record or copy it again".into());
        }
        let (width, frames) = ((frame / channels) as usize, data.len() / frame);
        let (channels, rate_hz, missing_frames) =
            (channels as usize, rate_hz as u32, promised / frame - frames);
        Ok(Self { coding, width, channels, rate_hz, frames, missing_frames, is_big_endian, data })
    }

    /// With a full scale of ±1.
    #[inline]
    fn sample(&self, bytes: &[u8]) -> f32 {
        let bits = unsigned(bytes, self.is_big_endian);
        // G.711 packs a sign, a three-bit exponent and a four-bit mantissa.
        let parts = |code: u64| (if code & 0x80 == 0 { -1.0 } else { 1.0 }, code >> 4 & 7, code & 15);
        match (self.coding, self.width) {
            (Coding::Integer, 1) => (bits as f32 - 128.0) / 128.0,
            (Coding::Integer, width) => (bits << (64 - 8 * width)) as i64 as f32 / -(i64::MIN as f32),
            (Coding::Float, 4) => f32::from_bits(bits as u32),
            (Coding::Float, _) => f64::from_bits(bits) as f32,
            (Coding::MuLaw, _) => {
                let (sign, exponent, mantissa) = parts(!bits);
                -sign * (((2 * mantissa + 33) << exponent) - 33) as f32 / 8192.0
            }
            (Coding::ALaw, _) => match parts(bits ^ 0x55) {
                (sign, 0, mantissa) => sign * (2 * mantissa + 1) as f32 / 4096.0,
                (sign, exponent, mantissa) => sign * ((2 * mantissa + 33) << (exponent - 1)) as f32 / 4096.0,
            },
        }
    }

    /// One channel, counted from 0, or the mean of all.
    pub fn mono(&self, channel: Option<usize>) -> Mono {
        Mono {
            reader: self.data.buffered(),
            left: self.frames,
            wav: self.clone(),
            channel,
            bytes: Vec::new(),
        }
    }
}

/// A file's samples, and then silence.
pub struct Mono {
    wav: Wav,
    reader: BufReader<Span>,
    channel: Option<usize>,
    left: u64,
    bytes: Vec<u8>,
}

impl Mono {
    pub fn read(&mut self, samples: &mut [f32]) -> io::Result<()> {
        let (wav, count) = (&self.wav, self.left.min(samples.len() as u64) as usize);
        let (sound, silence) = samples.split_at_mut(count);
        silence.fill(0.0);
        self.left -= count as u64;
        for sound in sound.chunks_mut(256) {
            self.bytes.resize(sound.len() * wav.channels * wav.width, 0);
            self.reader.read_exact(&mut self.bytes)?;
            for (value, frame) in sound.iter_mut().zip(self.bytes.chunks_exact(wav.channels * wav.width)) {
                *value = match self.channel {
                    Some(channel) => wav.sample(&frame[channel * wav.width..][..wav.width]),
                    None => {
                        frame.chunks(wav.width).map(|bytes| wav.sample(bytes)).sum::<f32>()
                            / wav.channels as f32
                    }
                };
            }
        }
        Ok(())
    }
}
