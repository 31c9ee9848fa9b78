//! A signal's bits in a frame, and the number that they stand for.

use std::ops::RangeInclusive;

use tickwell_bundle::Scalar;

#[derive(Clone, Copy, PartialEq)]
pub enum Coding {
    Unsigned,
    Signed,
    Float,
}

pub struct Signal {
    pub name: String,
    /// Where its bits lie, from the least significant. Bit 0 is the lowest of the first byte.
    pub bits: Vec<usize>,
    pub coding: Coding,
    pub factor: f64,
    pub offset: f64,
    pub range: Option<RangeInclusive<f64>>,
    pub unit: String,
    /// The raw value that the file gives it at the start.
    pub start: Option<f64>,
    /// The multiplexer that decides whether a frame has it, by its place in the message, and the values for which it does.
    pub selector: Option<(usize, Vec<RangeInclusive<u64>>)>,
}

/// The bits of a signal that starts at `start`. A big-endian one starts with its most significant bit.
pub fn bits(start: usize, len: usize, is_big_endian: bool) -> Vec<usize> {
    match is_big_endian {
        // Flipping the low three bits counts them from the top of each byte, which is the order on the wire.
        true => (0..len).rev().map(|at| ((start ^ 7) + at) ^ 7).collect(),
        false => (start..start + len).collect(),
    }
}

impl Signal {
    pub fn fits(&self, bytes: usize) -> bool {
        self.bits.iter().all(|bit| bit / 8 < bytes)
    }

    pub fn read(&self, data: &[u8]) -> u64 {
        self.bits.iter().rfold(0, |raw, bit| raw << 1 | u64::from(data[bit / 8] >> (bit % 8) & 1))
    }

    pub fn write(&self, raw: u64, data: &mut [u8]) {
        for (at, bit) in self.bits.iter().enumerate() {
            data[bit / 8] = data[bit / 8] & !(1 << (bit % 8)) | ((raw >> at & 1) as u8) << (bit % 8);
        }
    }

    fn is_unscaled(&self) -> bool {
        (self.factor, self.offset) == (1.0, 0.0)
    }

    pub fn decode(&self, raw: u64) -> Scalar {
        let unused = 64 - self.bits.len();
        let number = match self.coding {
            Coding::Float if unused > 0 => f32::from_bits(raw as u32).into(),
            Coding::Float => f64::from_bits(raw).into(),
            Coding::Signed => Scalar::Int((raw << unused) as i64 >> unused),
            Coding::Unsigned => i64::try_from(raw).map_or((raw as f64).into(), Scalar::Int),
        };
        if self.is_unscaled() { number } else { (number.to_f64() * self.factor + self.offset).into() }
    }

    /// Whether the file allows this value. Its limits are often rounded, so half a step beyond them passes.
    pub fn allows(&self, value: f64) -> bool {
        let slack = if self.coding == Coding::Float {
            value.abs() * f64::from(f32::EPSILON)
        } else {
            self.factor.abs() / 2.0
        };
        self.range.as_ref().is_none_or(|range| (range.start() - slack..=range.end() + slack).contains(&value))
    }

    /// The bits of the nearest value that it can have, and whether `value` lay within its reach. It never wraps round.
    pub fn encode(&self, value: Scalar) -> (u64, bool) {
        let (wanted, len) = (value.to_f64(), self.bits.len());
        let held = self.range.as_ref().map_or(wanted, |range| wanted.clamp(*range.start(), *range.end()));
        let scaled = (held - self.offset) / self.factor;
        let whole = match (self.coding, value) {
            (Coding::Float, _) if len == 32 => {
                return ((scaled as f32).clamp(f32::MIN, f32::MAX).to_bits().into(), self.allows(wanted));
            }
            (Coding::Float, _) => return (scaled.to_bits(), self.allows(wanted)),
            (_, Scalar::Int(whole)) if self.is_unscaled() && held == wanted => whole.into(),
            _ => scaled.round_ties_even() as i128,
        };
        let least = if self.coding == Coding::Signed { -(1 << (len - 1)) } else { 0 };
        let raw = whole.clamp(least, least + (1 << len) - 1);
        (raw as u64 & u64::MAX >> (64 - len), raw == whole && self.allows(wanted))
    }
}
