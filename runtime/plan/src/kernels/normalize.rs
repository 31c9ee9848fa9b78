//! The core of layer, instance, group and RMS normalisation.

use fearless_simd::prelude::*;

use super::vector::{V, first_lanes};
use super::{Cursor, Memory, vectorized};
use crate::LANES;
use crate::format::{Call, LANE, Normalize, ROW};

/// # Safety
/// See [the module](super).
pub(crate) unsafe fn normalize<S: Simd>(simd: S, memory: &Memory, call: &Call, k: &Normalize) {
    let (rows, lanes) = (call.extent(ROW), call.extent(LANE));
    vectorized!(simd, {
        for outer in call.outer_loops(false) {
            let (out, source) = (memory.at(&k.out, outer), memory.at(&k.source, outer));
            // SAFETY: all three passes walk the rows and lanes of the verified nest.
            unsafe {
                // Two passes, because the mean of squares less the squared mean cancels badly.
                let mean = if k.centred == 0 { 0.0 } else { moment::<S, false>(simd, source, call, 0.0) };
                let variance = moment::<S, true>(simd, source, call, mean);
                let scale = V::splat(simd, 1.0) / V::splat(simd, variance + k.epsilon).sqrt();
                for row in 0..rows {
                    for lane in (0..lanes).step_by(LANES) {
                        let count = LANES.min(lanes - lane);
                        out.to(row, lane)
                            .store((source.to(row, lane).load(simd, count) - mean) * scale, count);
                    }
                }
            }
        }
    });
}

/// The mean of the distances from `centre`, or of their squares.
///
/// # Safety
/// `source` is at the start of the call's rows and lanes.
#[inline(always)]
unsafe fn moment<S: Simd, const SQUARED: bool>(
    simd: S,
    source: Cursor<f32>,
    call: &Call,
    centre: f32,
) -> f32 {
    let (rows, lanes) = (call.extent(ROW), call.extent(LANE));
    let zero = V::splat(simd, 0.0);
    let mut sum = zero;
    for row in 0..rows {
        for lane in (0..lanes).step_by(LANES) {
            let count = LANES.min(lanes - lane);
            // SAFETY: the caller's promise.
            let values = unsafe { source.to(row, lane).load(simd, count) };
            let distance = first_lanes(simd, count).select(values - centre, zero);
            sum += if SQUARED { distance * distance } else { distance };
        }
    }
    sum.reduce_sum() / (rows * lanes) as f32
}
