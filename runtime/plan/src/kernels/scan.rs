//! The scans before and after a tick. They work on bits, so subnormals cannot slow them.

use fearless_simd::i32x16;
use fearless_simd::prelude::*;

use super::vector::V;
use super::vectorized;
use crate::LANES;

const EXPONENT: i32 = 0x7f80_0000;

pub(crate) fn all_finite<S: Simd>(simd: S, values: &[f32]) -> bool {
    vectorized!(simd, {
        let (vectors, rest) = values.as_chunks::<LANES>();
        let mut highest = i32x16::splat(simd, 0);
        for vector in vectors {
            highest = highest.max(V::load_array_ref(simd, vector).bitcast::<i32x16<S>>() & EXPONENT);
        }
        highest.reduce_max() < EXPONENT && rest.iter().all(|value| value.is_finite())
    })
}

pub(crate) fn flush_and_check<S: Simd>(simd: S, values: &mut [f32]) -> bool {
    let (finite, subnormal) = vectorized!(simd, {
        let (vectors, rest) = values.as_chunks::<LANES>();
        let (mut highest, mut lowest) = (i32x16::splat(simd, 0), i32x16::splat(simd, i32::MAX));
        for vector in vectors {
            let magnitude = V::load_array_ref(simd, vector).bitcast::<i32x16<S>>() & i32::MAX;
            highest = highest.max(magnitude);
            // Less one, zero wraps to the top, and only subnormals stay under the least normal.
            lowest = lowest.min((magnitude - 1) & i32::MAX);
        }
        (
            highest.reduce_max() < EXPONENT && rest.iter().all(|value| value.is_finite()),
            lowest.reduce_min() < 0x007f_ffff || rest.iter().any(|value| value.is_subnormal()),
        )
    });
    if subnormal {
        vectorized!(simd, {
            for value in values.iter_mut() {
                *value = if value.is_subnormal() { 0.0 } else { *value };
            }
        });
    }
    finite
}
