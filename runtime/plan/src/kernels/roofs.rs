//! Loops that do nothing but read, or nothing but multiply: the two limits that a plan is held to.

use core::hint::black_box;

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use super::vector::{V, is_wide};
use super::vectorized;
use crate::LANES;

/// Words that are read upwards before a backward sweep takes its next step down, as with a panel of weights.
const BLOCK: usize = 16 << 10;

pub(crate) fn stream<S: Simd>(simd: S, words: &[u32], backwards: bool) {
    vectorized!(simd, {
        let mut blocks = words.chunks(BLOCK);
        let mut sums = [u32x16::splat(simd, 0); 2];
        while let Some(block) = if backwards { blocks.next_back() } else { blocks.next() } {
            for [first, second] in block.as_chunks::<LANES>().0.as_chunks().0 {
                sums = [
                    sums[0] ^ u32x16::load_array_ref(simd, first),
                    sums[1] ^ u32x16::load_array_ref(simd, second),
                ];
            }
        }
        black_box(sums);
    });
}

pub(crate) fn multiply_add<S: Simd>(simd: S, rounds: usize) -> usize {
    if is_wide(simd) { chains::<S, 16>(simd, rounds) } else { chains::<S, 6>(simd, rounds) }
}

/// `N` independent chains, enough to hide the latency and few enough to stay in registers.
#[inline(always)]
fn chains<S: Simd, const N: usize>(simd: S, rounds: usize) -> usize {
    vectorized!(simd, {
        let (factor, mut sums) = (V::splat(simd, black_box(0.5)), black_box([V::splat(simd, 1.0); N]));
        for _ in 0..rounds {
            for sum in &mut sums {
                *sum = sum.mul_add(factor, factor);
            }
        }
        black_box(sums);
    });
    rounds * N * LANES
}
