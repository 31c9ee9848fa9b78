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

#[derive(Default)]
pub(super) struct Weights {
    words: Vec<u32>,
    by_hash: HashMap<u64, usize>,
    hasher: RandomState,
}

impl Weights {
    /// Returns where the values start, in elements of the precision.
    pub fn add(&mut self, values: &[f32], precision: Precision) -> Result<i64> {
        let mut words = vec![0_u32; (values.len() * precision.bytes()).div_ceil(4)];
        match precision {
            Precision::F32 => words.copy_from_slice(bytemuck::cast_slice(values)),
            Precision::F16 => fill(&mut words, values, |value| f16::from_f32(value).to_bits()),
            Precision::Int8 => fill(&mut words, values, |value| value.round() as i8),
        }
        Ok((self.add_words(words)? * 4 / precision.bytes()) as i64)
    }

    /// Returns the word at which they start, which is aligned for their type.
    pub fn add_words(&mut self, words: Vec<u32>) -> Result<usize> {
        let hash = self.hasher.hash_one(&words);
        let at = match self.by_hash.get(&hash) {
            Some(&at) if self.words[at..].starts_with(&words) => at,
            _ => {
                let at = self.words.len().next_multiple_of(words.len().next_power_of_two().min(LANES));
                require!(
                    at + words.len() <= MAX_WORDS,
                    "its packed weights pass the limit of {} MiB",
                    MAX_WORDS >> 18
                );
                self.words.resize(at, 0);
                self.words.extend(words);
                self.by_hash.insert(hash, at);
                at
            }
        };
        Ok(at)
    }

    /// At least one word, for unused operands to point at, and the slack.
    pub fn finish(mut self) -> Vec<u32> {
        self.words.resize(self.words.len().max(1) + SLACK, 0);
        self.words
    }
}

fn fill<T: bytemuck::Pod>(words: &mut [u32], values: &[f32], narrow: impl Fn(f32) -> T) {
    bytemuck::cast_slice_mut(words).iter_mut().zip(values).for_each(|(slot, &value)| *slot = narrow(value));
}
