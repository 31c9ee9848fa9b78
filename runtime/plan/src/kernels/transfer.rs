//! Copies, fills and transposes.

use fearless_simd::f32x4;
use fearless_simd::prelude::*;

use super::vector::{Element, copy_first, store_first};
use super::{Cursor, Memory, vectorized};
use crate::LANES;
use crate::format::{Call, LANE, ROW, Transfer};

/// The side of the squares that are transposed in registers. Every instruction set shuffles four floats well.
const SIDE: usize = 4;

/// # Safety
/// See [the module](super).
pub(crate) unsafe fn transfer<S: Simd>(simd: S, memory: &Memory, call: &Call, k: &Transfer) {
    let (rows, lanes) = (call.extent(ROW), call.extent(LANE));
    vectorized!(simd, {
        for outer in call.outer_loops(false) {
            let (out, source) = (memory.at(&k.out, outer), memory.at(&k.source, outer));
            // SAFETY: each branch stays within the rows and lanes of the verified nest.
            unsafe {
                match (out.lane, source.lane, source.row) {
                    (1, 1, _) => by_vectors(simd, out, Cursor { lane: 1, ..source }, rows, lanes),
                    (1, 0, _) => by_vectors(simd, out, Cursor { lane: 0, ..source }, rows, lanes),
                    (1, -1 | 2, _) if lanes >= LANES => by_shuffles(simd, out, source, rows, lanes),
                    (1, _, 1) if rows.min(lanes) >= SIDE => by_squares(simd, out, source, rows, lanes),
                    _ => by_elements(out, source, rows, lanes),
                }
            }
        }
    });
}

/// # Safety
/// The rectangle is in the nest, and `out` is contiguous along the lanes.
#[inline(always)]
unsafe fn by_vectors<S: Simd>(simd: S, out: Cursor<f32>, source: Cursor<f32>, rows: usize, lanes: usize) {
    let whole = lanes / LANES * LANES;
    for row in 0..rows {
        let (to, from) = (out.to(row, 0).at, source.to(row, 0));
        // SAFETY: the caller's promise.
        unsafe {
            for lane in (0..whole).step_by(LANES) {
                store_first(to.add(lane), from.to(0, lane).load(simd, LANES), LANES);
            }
            if whole < lanes && source.lane == 1 {
                copy_first(&*from.to(0, whole).at.cast(), to.add(whole), lanes - whole);
            } else if whole < lanes {
                store_first(to.add(whole), from.to(0, whole).load(simd, lanes - whole), lanes - whole);
            }
        }
    }
}

/// Takes every other element, or reverses them. Where the lanes are not whole vectors, the last overlaps the one before.
///
/// # Safety
/// The rectangle is in the nest and holds a vector. Along the lanes `out` has a stride of 1, and `source` of 2
/// or −1.
#[inline(always)]
unsafe fn by_shuffles<S: Simd>(simd: S, out: Cursor<f32>, source: Cursor<f32>, rows: usize, lanes: usize) {
    for row in 0..rows {
        for lane in (0..lanes).step_by(LANES).map(|lane| lane.min(lanes - LANES)) {
            let from = source.to(row, lane).at;
            // SAFETY: the loads end at most one float after the vector's elements, which the slack allows.
            unsafe {
                let vector = match source.lane {
                    2 => f32::load(simd, from).deinterleave(f32::load(simd, from.add(LANES))).0,
                    _ => f32::load(simd, from.sub(LANES - 1)).reverse(),
                };
                store_first(out.to(row, lane).at, vector, LANES);
            }
        }
    }
}

/// Transposes. Where a length is no multiple of the side, the last square overlaps the one before.
///
/// # Safety
/// The rectangle is in the nest and holds a square. `out` is contiguous along the lanes, and
/// `source` along the rows.
#[inline(always)]
unsafe fn by_squares<S: Simd>(simd: S, out: Cursor<f32>, source: Cursor<f32>, rows: usize, lanes: usize) {
    // In bands, so that each cache line of the result is written at once.
    for band in 0..lanes.div_ceil(LANES) {
        let squares = band * LANES / SIDE..lanes.min((band + 1) * LANES).div_ceil(SIDE);
        for row in (0..rows.div_ceil(SIDE)).map(|square| (square * SIDE).min(rows - SIDE)) {
            for lane in squares.clone().map(|square| (square * SIDE).min(lanes - SIDE)) {
                // SAFETY: the square is in the rectangle.
                unsafe {
                    let mut square = [f32x4::splat(simd, 0.0); SIDE];
                    for (i, column) in square.iter_mut().enumerate() {
                        *column = f32x4::load_array_ref(simd, &*source.to(row, lane + i).at.cast());
                    }
                    // Two perfect shuffles transpose 4 by 4.
                    for _ in 0..2 {
                        let (front, back) =
                            (square[0].interleave(square[2]), square[1].interleave(square[3]));
                        square = [front.0, front.1, back.0, back.1];
                    }
                    for (i, vector) in square.iter().enumerate() {
                        vector.store_array(&mut *out.to(row + i, lane).at.cast());
                    }
                }
            }
        }
    }
}

/// Kept out of the vectorised code, where it would become slow gathers and scatters.
///
/// # Safety
/// The rectangle is in the nest.
#[inline(never)]
unsafe fn by_elements(out: Cursor<f32>, source: Cursor<f32>, rows: usize, lanes: usize) {
    let turned = |c: Cursor<f32>| Cursor { lane: c.row, row: c.lane, ..c };
    let (out, source, rows, lanes) =
        if rows > lanes { (turned(out), turned(source), lanes, rows) } else { (out, source, rows, lanes) };
    for row in 0..rows {
        for lane in 0..lanes {
            // SAFETY: the caller's promise.
            unsafe { *out.to(row, lane).at = *source.to(row, lane).at };
        }
    }
}
