//! Finding frames in a stream of bytes.

use tickwell_drivers::frame;

use super::reader::Decoder;
use crate::driver::Reading;

#[derive(Default)]
pub(crate) struct Frames {
    /// Whether bytes have been skipped since the last frame. A run of them is reported once.
    is_hunting: bool,
}

impl Decoder for Frames {
    fn next(&mut self, bytes: &[u8], is_last: bool, values: &mut [f32]) -> (usize, Reading) {
        let len = frame::len(values.len());
        let undecided = if is_last { bytes.len() } else { bytes.len().saturating_sub(len - 1) };
        match frame::find(bytes, values.len()) {
            Some(0) => {
                self.is_hunting = false;
                (len, Reading::Sample(Some(frame::decode(bytes, values).into())))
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
    use crate::kinds::stream::reader::tests::decode;

    #[test]
    fn every_sound_frame_is_found_and_no_other() {
        for seed in 0..200 {
            let (mut random, mut bytes, mut sound) = (fastrand::Rng::with_seed(seed), Vec::new(), Vec::new());
            for time in 0..40 {
                let (start, values) = (bytes.len(), vec![random.f32(), random.f32()]);
                bytes.resize(start + frame::len(2), 0);
                frame::encode(time, &values, &mut bytes[start..]);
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
