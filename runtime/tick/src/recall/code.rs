//! How the elements of one key are held: each is a stored number times the key's scale.
//!
//! Floats are scaled by a power of two, which loses nothing, so that no size of key overflows a sum.

use tickwell_plan::Precision;

/// An element that is this much smaller than its key's largest is held as zero, so that no product is subnormal.
pub(super) const NEGLIGIBLE: f32 = 1e-12;
/// A key with no element this large is all zeros.
const SMALLEST_PEAK: f32 = 1e-30;
/// Puts a key's largest element high in the range of a half, so that small ones stay normal.
const HALF_PEAK: f32 = 16_384.0;
const LEAST_NORMAL_HALF: f32 = 1.0 / 16_384.0;
/// The difference between the biases of the exponents of an `f32` and a half, in a half's place.
const REBIAS: u32 = 112 << 10;

#[derive(Clone, Copy)]
pub(super) struct Code {
    pub encoding: Precision,
    /// Above zero.
    pub scale: f32,
}

/// The largest magnitude in `key`, unless that counts as zero.
pub(super) fn peak(key: &[f32]) -> Option<f32> {
    // Magnitudes are in the order of their bits, and a maximum of integers vectorises.
    let bits = key.iter().map(|value| value.abs().to_bits() as i32).max().unwrap_or(0);
    Some(f32::from_bits(bits as u32)).filter(|&peak| peak >= SMALLEST_PEAK)
}

impl Code {
    /// The code for a finite key.
    pub fn of(encoding: Precision, key: &[f32]) -> Self {
        let peak = peak(key).unwrap_or(1.0);
        let power = f32::from_bits(peak.to_bits() & 0x7f80_0000);
        let scale = match encoding {
            Precision::F32 => power,
            Precision::F16 => power / HALF_PEAK,
            Precision::Int8 => peak / 127.0,
        };
        Self { encoding, scale }
    }

    /// Writes an element's bytes, and returns the number that they hold, unscaled.
    pub fn encode(self, value: f32, bytes: &mut [u8]) -> f32 {
        let value = value / self.scale;
        match self.encoding {
            Precision::F32 if value.abs() >= NEGLIGIBLE => bytes.copy_from_slice(&value.to_le_bytes()),
            Precision::F16 if value.abs() >= LEAST_NORMAL_HALF => {
                let (sign, bits) = (value.to_bits() >> 31, value.abs().to_bits());
                let rounded = (bits + 0xfff + (bits >> 13 & 1)) >> 13;
                bytes.copy_from_slice(&((sign << 15 | (rounded - REBIAS)) as u16).to_le_bytes());
            }
            Precision::Int8 => bytes[0] = nearest(value) as u8,
            _ => bytes.fill(0),
        }
        unscaled(bytes)
    }

    pub fn decode(self, bytes: &[u8]) -> f32 {
        (unscaled(bytes) * self.scale).clamp(f32::MIN, f32::MAX)
    }

    /// What would be read back, had `value` been stored.
    pub fn rounded(self, value: f32) -> f32 {
        let bytes = &mut [0; 4][..self.encoding.bytes()];
        self.encode(value, bytes);
        self.decode(bytes)
    }
}

/// Halves go away from zero.
pub(super) fn nearest(value: f32) -> i32 {
    (value + 0.5_f32.copysign(value)) as i32
}

fn unscaled(bytes: &[u8]) -> f32 {
    match *bytes {
        [byte] => (byte as i8).into(),
        [low, high] if [low, high] != [0, 0] => {
            let half = u32::from(u16::from_le_bytes([low, high]));
            f32::from_bits(half >> 15 << 31 | ((half & 0x7fff) + REBIAS) << 13)
        }
        [a, b, c, d] => f32::from_le_bytes([a, b, c, d]),
        _ => 0.0,
    }
}
