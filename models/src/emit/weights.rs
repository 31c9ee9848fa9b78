//! The plan's constants: aligned, stored once each, and narrowed if the user asks.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use half::f16;
use tickwell_plan::{LANES, Precision, SLACK};

use crate::graph::{Result, require};

/// The most weights in a plan, in words.
const MAX_WORDS: usize = 1 << 28;
/// A smaller matrix stays in cache, so narrowing it would cost accuracy and gain no time.
const WORTH_NARROWING: usize = 4096;

/// The precision that these weights are stored in, when the user asks for `wanted`.
pub(super) fn precision_for(weights: &[f32], wanted: Precision) -> Precision {
    let narrows = weights.len() >= WORTH_NARROWING && weights.iter().all(|w| w.is_finite());
    if narrows { wanted } else { Precision::F32 }
}

/// Divides each column of `block`, whose rows are `width` long, by a scale that fits it to the
/// precision's range, and returns the scales.
pub(super) fn fit_columns(block: &mut [f32], width: usize, precision: Precision) -> Vec<f32> {
    let scale = |column: usize| {
        let largest =
            block.iter().skip(column).step_by(width).fold(0.0_f32, |largest, w| largest.max(w.abs()));
        let scale = match precision {
            Precision::F32 => 1.0,
            // A power of two, so that weights which came as f16 stay exact. The largest lands under 2¹⁵.
            Precision::F16 => f32::from_bits(largest.to_bits() & 0x7f80_0000) / 16384.0,
            Precision::Int8 => largest / 127.0,
        };
        if scale.is_normal() { scale } else { 1.0 }
    };
    let scales: Vec<f32> = (0..width).map(scale).collect();
    block.iter_mut().zip(scales.iter().cycle()).for_each(|(weight, scale)| *weight /= scale);
    scales
}

/// Subnormal factors would slow every tick, and are too small to change a sum.
pub(super) fn flush_subnormals(weights: &mut [f32]) {
    weights.iter_mut().filter(|weight| weight.is_subnormal()).for_each(|weight| *weight = 0.0);
}

/// Weights are written as floats at the end of `words`, and narrowed there, so that they are never held twice.
#[derive(Default)]
pub(super) struct Weights {
    words: Vec<u32>,
    /// Where the committed words end, and where the staged ones start.
    end: usize,
    staged: usize,
    by_hash: HashMap<u64, usize>,
    hasher: RandomState,
}

impl Weights {
    /// Room for `count` values, zeroed, until they are committed.
    pub fn stage(&mut self, count: usize) -> &mut [f32] {
        self.staged = self.end.next_multiple_of(count.next_power_of_two().min(LANES));
        let length = self.staged + count;
        // Doubling would ask for address space that is never used.
        if length > self.words.capacity() {
            self.words.reserve_exact(length - self.end + length / 16);
        }
        self.words.resize(length, 0);
        bytemuck::cast_slice_mut(&mut self.words[self.staged..])
    }

    /// Returns where the staged values start, in elements of the precision.
    pub fn commit(&mut self, precision: Precision) -> Result<i64> {
        let staged = &mut self.words[self.staged..];
        let length = match precision {
            Precision::F32 => staged.len(),
            Precision::F16 => narrow(staged, |value| f16::from_f32(value).to_bits()),
            Precision::Int8 => narrow(staged, |value| value.round() as i8),
        };
        let (earlier, words) = (&self.words[..self.end], &self.words[self.staged..][..length]);
        let hash = self.hasher.hash_one(words);
        let at = match self.by_hash.get(&hash) {
            Some(&at) if earlier[at..].starts_with(words) => at,
            _ => {
                self.end = self.staged + length;
                require!(
                    self.end <= MAX_WORDS,
                    "its packed weights pass the limit of {} MiB",
                    MAX_WORDS >> 18
                );
                self.by_hash.insert(hash, self.staged);
                self.staged
            }
        };
        self.words.truncate(self.end);
        Ok((at * 4 / precision.bytes()) as i64)
    }

    /// At least one word, for unused operands to point at, and the slack.
    pub fn finish(mut self) -> Vec<u32> {
        self.words.reserve_exact(1 + SLACK);
        self.words.resize(self.words.len().max(1) + SLACK, 0);
        self.words
    }
}

/// Converts floats in place, and returns how many words they then take.
fn narrow<T: bytemuck::Pod>(words: &mut [u32], convert: impl Fn(f32) -> T) -> usize {
    let count = words.len();
    for at in 0..count {
        let value = convert(f32::from_bits(words[at]));
        bytemuck::cast_slice_mut(words)[at] = value;
    }
    let length = (count * size_of::<T>()).div_ceil(4);
    bytemuck::cast_slice_mut(&mut words[..length])[count..].fill(T::zeroed());
    length
}
