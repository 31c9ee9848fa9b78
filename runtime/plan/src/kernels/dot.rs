//! Contractions whose vectors run along the summed axis: reductions over the last axis, and filters
//! over a history. Four results are folded across their lanes together.

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::epilogue::{Epilogue, accumulate, for_tile};
use super::vector::{V, first_lanes, is_tuned};
use super::{Cursor, Memory, vectorized};
use crate::LANES;
use crate::format::{Call, Combine, Contract, DEPTH, LANE, Operand, ROW, Tap};

/// The lanes that every instruction set shuffles well.
const BLOCK: usize = 4;

/// # Safety
/// See [the module](super).
pub(super) unsafe fn dot<S: Simd>(simd: S, memory: &Memory, call: &Call, k: &Contract, taps: &[Tap]) {
    let contiguous = |operand: &Operand| operand.strides[DEPTH] == 1;
    // SAFETY: the caller's promise.
    unsafe {
        match k.combine {
            Combine::MulAdd if contiguous(&k.a) && contiguous(&k.b) => {
                vectorized!(simd, run::<S, true>(simd, Combine::MulAdd, memory, call, k, taps));
            }
            Combine::Max if contiguous(&k.a) => {
                vectorized!(simd, run::<S, true>(simd, Combine::Max, memory, call, k, taps))
            }
            combine => vectorized!(simd, run::<S, false>(simd, combine, memory, call, k, taps)),
        }
    }
}

/// # Safety
/// As for [`dot`]. `PLAIN` says that the operands which `combine` reads are contiguous along the depth.
#[inline(always)]
unsafe fn run<S: Simd, const PLAIN: bool>(
    simd: S,
    combine: Combine,
    memory: &Memory,
    call: &Call,
    k: &Contract,
    taps: &[Tap],
) {
    let identity = V::splat(simd, combine.identity());
    let along_depth = |cursor: Cursor<f32>| Cursor { lane: if PLAIN { 1 } else { cursor.depth }, ..cursor };
    let (depth, mut epilogue) = (call.extent(DEPTH), Epilogue::new(memory, k));
    for outer in call.outer_loops(false) {
        let (a, b) = (memory.at(&k.a, outer), memory.at(&k.b, outer));
        epilogue.move_to(memory, outer, 0);
        for row in 0..call.extent(ROW) {
            let factors = |lane: usize| (along_depth(a.to(row, lane)), along_depth(b.to(row, lane)));
            for lane in (0..call.extent(LANE)).step_by(LANES) {
                let (count, mut results) = (LANES.min(call.extent(LANE) - lane), [0.0; LANES]);
                // SAFETY: these rows and lanes are in the nest, and `terms` stays within the depth.
                unsafe {
                    for first in (0..count).step_by(BLOCK) {
                        let (lane, left, mut sums) = (lane + first, count - first, [identity; BLOCK]);
                        if PLAIN && is_tuned::<S>() && combine == Combine::MulAdd && left >= BLOCK {
                            sums = terms(identity, combine, factors(lane), (a.lane, b.lane), depth, taps);
                        } else {
                            for (i, sum) in sums.iter_mut().enumerate().take(left) {
                                [*sum] = terms(identity, combine, factors(lane + i), (0, 0), depth, taps);
                            }
                        }
                        fold(combine, sums).store_slice(&mut results[first..first + BLOCK]);
                    }
                    epilogue.finish_vector(V::load_array(simd, results), (row, lane), count);
                }
            }
        }
    }
}

/// `N` results, each still spread over the lanes. The factors of one lie `apart` from those of the next.
///
/// # Safety
/// For each result, both cursors' lanes run along a verified depth of this length.
#[inline(always)]
unsafe fn terms<S: Simd, const N: usize>(
    identity: V<S>,
    combine: Combine,
    (a, b): (Cursor<f32>, Cursor<f32>),
    apart: (isize, isize),
    depth: usize,
    taps: &[Tap],
) -> [V<S>; N] {
    let (simd, whole) = (identity.simd, depth - depth % LANES);
    let mut sums = [identity; N];
    for tap in taps {
        let a = a.shifted(tap.a as isize);
        // Only a sum of products has a second operand.
        let (b, next_b) =
            if combine == Combine::MulAdd { (b.shifted(tap.b as isize), apart.1) } else { (a, apart.0) };
        /// Result `$i` with `$count` more terms, from `$at`.
        macro_rules! added {
            ($i:expr, $at:expr, $count:expr) => {{
                let (a, b) = (a.shifted($i as isize * apart.0), b.shifted($i as isize * next_b));
                // SAFETY: the caller's promise.
                let (a, b) = unsafe { (a.to(0, $at).load(simd, $count), b.to(0, $at).load(simd, $count)) };
                accumulate(combine, sums[$i], a, b)
            }};
        }
        for at in (0..whole).step_by(LANES) {
            for_tile!(N, 1, |i, _j| sums[i] = added!(i, at, LANES));
        }
        if whole < depth {
            let (rest, kept) = (depth - whole, first_lanes(simd, depth - whole));
            for_tile!(N, 1, |i, _j| sums[i] = kept.select(added!(i, whole, rest), sums[i]));
        }
    }
    sums
}

/// Lane `i` of the result combines all lanes of `sums[i]`: neighbours first, then neighbouring pairs, and so on.
#[inline(always)]
fn fold<S: Simd>(combine: Combine, [p, q, r, s]: [V<S>; BLOCK]) -> f32x4<S> {
    let (front, back) = (neighbours(combine, p, q), neighbours(combine, r, s));
    let [w, x, y, z] = blocks(neighbours(combine, front, back));
    let [low, _, high, _] = blocks(join(combine, of_blocks([w, w, y, y]), of_blocks([x, x, z, z])));
    blocks(join(combine, V::block_splat(low), V::block_splat(high)))[0]
}

/// In each block, the two pairs of `p` combined and then those of `q`. Shuffles that leave a block are slow on AVX2.
#[inline(always)]
fn neighbours<S: Simd>(combine: Combine, p: V<S>, q: V<S>) -> V<S> {
    let (mut even, mut odd) = (blocks(p), blocks(q));
    for_tile!(LANES / BLOCK, 1, |i, _j| (even[i], odd[i]) = even[i].deinterleave(odd[i]));
    join(combine, of_blocks(even), of_blocks(odd))
}

#[inline(always)]
fn join<S: Simd>(combine: Combine, first: V<S>, second: V<S>) -> V<S> {
    if combine == Combine::MulAdd { first + second } else { accumulate(combine, first, second, second) }
}

#[inline(always)]
fn blocks<S: Simd>(vector: V<S>) -> [f32x4<S>; 4] {
    let (simd, (low, high)) = (vector.simd, vector.simd.split_f32x16(vector));
    let ((w, x), (y, z)) = (simd.split_f32x8(low), simd.split_f32x8(high));
    [w, x, y, z]
}

#[inline(always)]
fn of_blocks<S: Simd>([w, x, y, z]: [f32x4<S>; 4]) -> V<S> {
    w.simd.combine_f32x8(w.simd.combine_f32x4(w, x), w.simd.combine_f32x4(y, z))
}
