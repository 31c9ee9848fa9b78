//! Blocks of audio from raw PCM, or from PCM behind a WAV header, as `arecord` writes either.
//!
//! Channels are averaged.

use std::io::ErrorKind;

use super::reader::Decoder;
use crate::driver::Reading;
use crate::pcm::{Coding, Header};

/// A header is held until it is whole. It may have a cover picture in it.
const LONGEST_HEADER: usize = 16 << 20;
const MOST_CHANNELS: usize = 64;

/// How a little-endian sample is held.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    U8,
    S16,
    S24,
    S32,
    F32,
}

#[derive(Clone)]
pub(crate) struct Pcm {
    encoding: Encoding,
    channels: usize,
    rate_hz: u32,
    /// Whether a last part of a block is filled up with silence, rather than dropped.
    pads: bool,
    /// How many bytes of samples are left, once any header has been read.
    left: Option<u64>,
    blocks: u64,
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// Whether `bytes` start as a file of some other kind of audio does.
fn is_other_container(bytes: &[u8]) -> bool {
    // The sync word of a bare MP3 frame is also a plausible sample, so its bit rate and sample rate must be valid too.
    let is_mp3 =
        matches!(bytes, [0xff, 0xfb | 0xf3 | 0xf2 | 0xe3, rates @ 0x10..0xf0, ..] if rates & 0x0c != 0x0c);
    is_mp3
        || ["RF64", "RIFX", "fLaC", "OggS", "ID3", ".snd", "FORM"]
            .iter()
            .any(|magic| bytes.starts_with(magic.as_bytes()))
}

impl Pcm {
    pub(super) fn new(encoding: Encoding, channels: u16, rate_hz: u32, pads: bool) -> Self {
        Self { encoding, channels: channels.into(), rate_hz, pads, left: None, blocks: 0 }
    }

    fn width(&self) -> usize {
        match self.encoding {
            Encoding::U8 => 1,
            Encoding::S16 => 2,
            Encoding::S24 => 3,
            Encoding::S32 | Encoding::F32 => 4,
        }
    }

    fn sample(&self, bytes: &[u8]) -> f32 {
        let top = (number(bytes) as u32) << (32 - 8 * bytes.len());
        match self.encoding {
            Encoding::F32 => f32::from_bits(top),
            Encoding::U8 => (top ^ 1 << 31) as i32 as f32 / -(i32::MIN as f32),
            _ => top as i32 as f32 / -(i32::MIN as f32),
        }
    }

    /// Takes the settings of the header that `bytes` start with. Gives its length, or 0 if more must come.
    fn adopt(&mut self, bytes: &[u8], is_last: bool) -> Result<usize, String> {
        let (mut rest, wanted) = (bytes, self.rate_hz);
        let Header { coding, channels, rate_hz, width, kept, len, .. } = match Header::wav(&mut rest, None) {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error.to_string()),
            Err(_) if is_last => return Err("it ends inside its WAV header".into()),
            Err(_) if bytes.len() > LONGEST_HEADER => {
                return Err(format!("its WAV header has over {LONGEST_HEADER} bytes"));
            }
            Err(_) => return Ok(0),
            Ok(header) => header,
        };
        let remedy = format!("record with `arecord -f S16_LE -c 1 -r {wanted}`");
        self.encoding = match (coding, width, kept.len()) {
            (Coding::Unsigned, 1, 1) => Encoding::U8,
            (Coding::Signed, 2, 2) => Encoding::S16,
            (Coding::Signed, 3, 3) => Encoding::S24,
            (Coding::Signed, 4, 4) => Encoding::S32,
            (Coding::Float, 4, 4) => Encoding::F32,
            _ => return Err(format!("its WAV header names {coding:?} samples in {width} bytes; {remedy}")),
        };
        if channels > MOST_CHANNELS {
            return Err(format!("its WAV header has {channels} channels; {remedy}"));
        } else if rate_hz != wanted {
            return Err(format!("its WAV header says {rate_hz} Hz, and the app takes {wanted} Hz; {remedy}"));
        }
        (self.channels, self.left) = (channels, Some(len.unwrap_or(u64::MAX)));
        Ok(bytes.len() - rest.len())
    }

    fn block(&mut self, bytes: &[u8], left: u64, is_last: bool, values: &mut [f32]) -> (usize, Reading) {
        let (width, frame) = (self.width(), self.width() * self.channels);
        let len = (bytes.len().min(frame * values.len()) as u64).min(left) as usize;
        let is_whole = len == frame * values.len();
        if !is_whole && !is_last && len as u64 != left {
            return (0, Reading::Nothing);
        }
        if !is_whole && (len < frame || !self.pads) {
            self.left = Some(0);
            return (bytes.len(), Reading::Nothing);
        }
        values.fill(0.0);
        for (value, frame) in values.iter_mut().zip(bytes[..len].chunks_exact(frame)) {
            *value = frame.chunks(width).map(|bytes| self.sample(bytes)).sum::<f32>() / self.channels as f32;
        }
        let time_ns =
            i128::from(self.blocks) * values.len() as i128 * 1_000_000_000 / i128::from(self.rate_hz);
        (self.left, self.blocks) = (Some(left - len as u64), self.blocks + 1);
        (len, Reading::Sample(Some(time_ns)))
    }
}

impl Decoder for Pcm {
    fn next(&mut self, bytes: &[u8], is_last: bool, values: &mut [f32]) -> (usize, Reading) {
        match self.left {
            Some(left) => self.block(bytes, left, is_last, values),
            None if bytes.len() < 12 && !is_last => (0, Reading::Nothing),
            None if bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WAVE") => self
                .adopt(bytes, is_last)
                .map_or_else(|why| (0, Reading::Refused(why)), |used| (used, Reading::Nothing)),
            None if is_other_container(bytes) => {
                (0, Reading::Refused("it is neither raw PCM nor plain WAV; convert it, as with `sox`".into()))
            }
            None => {
                self.left = Some(u64::MAX);
                self.next(bytes, is_last, values)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::stream::reader::tests::decode;

    fn header(tag: u16, channels: u16, rate: u32, bits: u16, data: u32) -> Vec<u8> {
        let halves = |halves: [u16; 2]| halves.map(u16::to_le_bytes).concat();
        let format = [
            halves([tag, channels]),
            rate.to_le_bytes().into(),
            vec![0; 4],
            halves([channels * bits / 8, bits]),
        ];
        [
            b"RIFF\x24\0\0\x80WAVEfmt \x10\0\0\0",
            &format.concat()[..],
            b"LIST\x03\0\0\0abc\0data",
            &data.to_le_bytes(),
        ]
        .concat()
    }

    fn heard(parts: &[&[u8]], pads: bool) -> (Vec<f32>, Vec<String>) {
        let results =
            (0..20).map(|seed| decode(Pcm::new(Encoding::S16, 1, 8000, pads), &parts.concat(), 2, seed));
        let (samples, complaints) =
            results.reduce(|a, b| if a == b { a } else { panic!("{a:?} {b:?}") }).unwrap();
        assert!(samples.iter().zip(0..).all(|((time, _), block)| *time == Some(block * 250_000)));
        (samples.into_iter().flat_map(|(_, values)| values).collect(), complaints)
    }

    #[test]
    fn a_header_changes_nothing_but_the_encoding() {
        let raw: &[u8] = &[0, 0x40, 0, 0x80, 0, 0xe0];
        assert_eq!(heard(&[raw], false).0, [0.5, -1.0]);
        let cases: [&[&[u8]]; 6] = [
            &[raw],
            &[&header(1, 1, 8000, 16, 0x8000_0000), raw],
            &[&header(1, 1, 8000, 16, 6), raw, b"LIST\x04\0\0\0tail"],
            &[&header(1, 1, 8000, 8, 0), &[0xc0, 0, 0x60]],
            &[&header(1, 1, 8000, 24, u32::MAX), &[0, 0, 0x40, 0, 0, 0x80, 0, 0, 0xe0]],
            &[&header(3, 2, 8000, 32, 0), &[1f32, 0., -1., -1., 0., -0.5].map(f32::to_le_bytes).concat()],
        ];
        for parts in cases {
            assert_eq!(heard(parts, true), (vec![0.5, -1.0, -0.25, 0.0], vec![]), "{parts:?}");
        }
    }

    #[test]
    fn a_header_that_does_not_fit_is_refused() {
        let cases = [
            (header(1, 1, 44_100, 16, 0), "44100 Hz"),
            (header(7, 1, 8000, 8, 0), "MuLaw"),
            (header(1, 0, 8000, 16, 0), "damaged"),
            (header(1, 1, 8000, 16, 0)[..30].into(), "ends inside"),
        ];
        for (bytes, word) in cases {
            assert!(heard(&[&bytes], true).1[0].contains(word), "{word}");
        }
    }
}
