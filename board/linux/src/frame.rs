//! Checksummed binary frames, as `docs/devices.md` specifies them.
//!
//! The receiver knows how many values a frame has, so a damaged count cannot make it wait or skip.

use crate::sensors::Reading;
use crate::sensors::stream::Decoder;

const SYNC: [u8; 2] = [0xa5, 0x5a];
const HEADER_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;

fn opening(values: usize) -> [u8; 4] {
    let [low, high] = (values as u16).to_le_bytes();
    [SYNC[0], SYNC[1], low, high]
}

pub(crate) fn encode(time_ns: u64, values: &[f32], bytes: &mut Vec<u8>) {
    let start = bytes.len();
    bytes.extend(opening(values.len()));
    bytes.extend(time_ns.to_le_bytes());
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    bytes.extend(crc32fast::hash(&bytes[start..]).to_le_bytes());
}

#[derive(Default)]
pub(crate) struct Frames {
    /// Whether bytes have been skipped since the last frame. A run of them is reported once.
    is_hunting: bool,
}

impl Decoder for Frames {
    fn next(&mut self, bytes: &[u8], is_last: bool, values: &mut [f32]) -> (usize, Reading) {
        let (opening, len) = (opening(values.len()), HEADER_BYTES + 4 * values.len() + CHECKSUM_BYTES);
        let is_sound = |frame: &[u8]| {
            let (body, checksum) = frame.split_at(len - CHECKSUM_BYTES);
            body.starts_with(&opening) && crc32fast::hash(body).to_le_bytes() == checksum
        };
        let undecided = if is_last { bytes.len() } else { bytes.len().saturating_sub(len - 1) };
        match bytes.windows(len).position(is_sound) {
            Some(0) => {
                let floats = bytes[HEADER_BYTES..].as_chunks().0;
                values.iter_mut().zip(floats).for_each(|(value, float)| *value = f32::from_le_bytes(*float));
                self.is_hunting = false;
                let time_ns = u64::from_le_bytes(std::array::from_fn(|at| bytes[4 + at]));
                (len, Reading::Sample(Some(time_ns.into())))
            }
            None if undecided == 0 => (0, Reading::Nothing),
            found => (
                found.unwrap_or(undecided),
                match std::mem::replace(&mut self.is_hunting, true) {
                    true => Reading::Nothing,
                    false => Reading::Malformed(format!(
                        "bytes that are no sound frame of {} values",
                        values.len()
                    )),
                },
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sensors::stream::tests::decode;

    #[test]
    fn a_frame_has_the_documented_bytes() {
        // From Python's struct.pack("<2sHQ2f", ...) and zlib.crc32.
        let mut bytes = Vec::new();
        encode(1_000_000, &[1.0, -2.5], &mut bytes);
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "a55a020040420f00000000000000803f000020c01da96f5a");
    }

    #[test]
    fn every_sound_frame_is_found_and_no_other() {
        for seed in 0..200 {
            let (mut random, mut bytes, mut sound) = (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
            for time in 0..40 {
                let (start, values) = (bytes.len(), vec![random.f32(), random.f32()]);
                encode(time, &values, &mut bytes);
                let at = random.usize(start..bytes.len());
                match random.u8(..6) {
                    0 => bytes[at] ^= 1 << random.u8(..8),
                    1 => bytes.truncate(at.min(start + 19)),
                    2 => {
                        bytes.splice(start..start, (0..random.usize(..60)).map(|_| random.u8(..)));
                        sound.push((Some(time.into()), values));
                    }
                    _ => sound.push((Some(time.into()), values)),
                }
            }
            assert_eq!(decode(Frames::default(), &bytes, 2, seed).0, sound, "seed {seed}");
        }
    }
}
