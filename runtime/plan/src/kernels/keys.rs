//! Compares one query with rows of keys, for memories that learn.
//!
//! Each row is as long as the query, which is a whole number of vectors. Rows go in groups, so that
//! their sums are in flight together and are folded across the lanes together.

use fearless_simd::prelude::*;

use super::vector::{Element, V, for_halves};
use super::vectorized;
use crate::LANES;

/// Keys are compared in whole groups of this many.
pub const KEY_GROUP: usize = 8;
const FLOAT_GROUP: usize = 4;

/// Rows of keys in floating point.
#[derive(Clone, Copy, Debug)]
pub enum Keys<'a> {
    /// Single precision.
    F32(&'a [f32]),
    /// The bits of finite half-precision floats.
    F16(&'a [u16]),
}

/// Dot products, or with `scales` the squared distances to the scaled keys.
pub(crate) fn floats<S: Simd>(
    simd: S,
    halves: bool,
    keys: Keys<'_>,
    scales: Option<&[f32]>,
    query: &[f32],
    out: &mut [f32],
) {
    match (keys, scales) {
        (Keys::F32(keys), None) => vectorized!(simd, rows::<S, _, false>(simd, keys, &[], query, out)),
        (Keys::F32(keys), Some(by)) => vectorized!(simd, rows::<S, _, true>(simd, keys, by, query, out)),
        (Keys::F16(keys), None) => {
            for_halves!(halves, simd => vectorized!(simd, rows::<_, _, false>(simd, keys, &[], query, out)))
        }
        (Keys::F16(keys), Some(by)) => {
            for_halves!(halves, simd => vectorized!(simd, rows::<_, _, true>(simd, keys, by, query, out)))
        }
    }
}

#[inline(always)]
fn check(keys: usize, query: usize, out: usize) {
    assert!(query > 0 && query.is_multiple_of(LANES) && out.is_multiple_of(KEY_GROUP));
    assert!(query.checked_mul(out) == Some(keys));
}

#[inline(always)]
fn rows<S: Simd, E: Element, const DISTANCE: bool>(
    simd: S,
    keys: &[E],
    scales: &[f32],
    query: &[f32],
    out: &mut [f32],
) {
    check(keys.len(), query.len(), out.len());
    let (len, zero) = (query.len(), V::splat(simd, 0.0));
    let groups = keys.chunks_exact(FLOAT_GROUP * len).zip(out.as_chunks_mut::<FLOAT_GROUP>().0);
    for (index, (group, out)) in groups.enumerate() {
        let mut sums = [zero; FLOAT_GROUP];
        for (row, sum) in sums.iter_mut().enumerate() {
            let scale = V::splat(simd, if DISTANCE { -scales[index * FLOAT_GROUP + row] } else { 0.0 });
            let key = group[row * len..][..len].as_chunks::<LANES>().0;
            for (key, wanted) in key.iter().zip(query.as_chunks::<LANES>().0) {
                // SAFETY: `key` is an array of 16 elements.
                let key = unsafe { E::load(simd, key.as_ptr()) };
                let wanted = V::load_array_ref(simd, wanted);
                let gap = key.mul_add(scale, wanted);
                *sum = if DISTANCE { gap.mul_add(gap, *sum) } else { key.mul_add(wanted, *sum) };
            }
        }
        let quarters = halved(halved(sums[0], sums[1]), halved(sums[2], sums[3])).to_array();
        for (out, [a, b, c, d]) in out.iter_mut().zip(quarters.as_chunks().0) {
            *out = (a + b) + (c + d);
        }
    }
}

/// The sums of neighbouring lanes: those of `a`, then those of `b`.
#[inline(always)]
fn halved<S: Simd>(a: V<S>, b: V<S>) -> V<S> {
    let (even, odd) = a.deinterleave(b);
    even + odd
}

/// Dot products in integers, which wrap if they pass 32 bits.
pub(crate) fn bytes<S: Simd>(simd: S, keys: &[i8], query: &[i16], out: &mut [f32]) {
    check(keys.len(), query.len(), out.len());
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        // SAFETY: the token proves AVX2.
        return unsafe { bytes_avx2(keys, query, out) };
    }
    vectorized!(simd, {
        for (key, out) in keys.chunks_exact(query.len()).zip(out) {
            let products = key.iter().zip(query).map(|(&a, &b)| i32::from(a) * i32::from(b));
            *out = products.fold(0, i32::wrapping_add) as f32;
        }
    });
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn bytes_avx2(keys: &[i8], query: &[i16], out: &mut [f32]) {
    use core::arch::x86_64::*;

    use bytemuck::cast;

    let len = query.len();
    for (group, out) in keys.chunks_exact(KEY_GROUP * len).zip(out.as_chunks_mut::<KEY_GROUP>().0) {
        let mut sums = [_mm256_setzero_si256(); KEY_GROUP];
        for (at, &wanted) in query.as_chunks::<LANES>().0.iter().enumerate() {
            for (row, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the group has eight rows of `len` bytes, and this vector lies within a row.
                let key = unsafe { _mm_loadu_si128(group.as_ptr().add(row * len + at * LANES).cast()) };
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(_mm256_cvtepi8_epi16(key), cast(wanted)));
            }
        }
        let [a, b, c, d, e, f, g, h] = sums;
        let first = _mm256_hadd_epi32(_mm256_hadd_epi32(a, b), _mm256_hadd_epi32(c, d));
        let second = _mm256_hadd_epi32(_mm256_hadd_epi32(e, f), _mm256_hadd_epi32(g, h));
        let low = _mm256_permute2x128_si256::<0x20>(first, second);
        let high = _mm256_permute2x128_si256::<0x31>(first, second);
        *out = cast(_mm256_cvtepi32_ps(_mm256_add_epi32(low, high)));
    }
}
