//! Copies, fills and transposes.

use fearless_simd::prelude::*;

use super::vector::{Element, V, store_first};
use super::{Cursor, Memory, vectorized};
use crate::LANES;
use crate::format::{Call, LANE, ROW, Transfer};

/// Below this many elements in a block, moving them one by one beats shuffling 16 vectors.
const WORTH_SHUFFLING: usize = 96;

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
                    (1, 0 | 1, _) => by_vectors(simd, out, source, rows, lanes),
                    (1, _, 1) => by_blocks(simd, out, source, rows, lanes),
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
            if whole < lanes {
                store_first(to.add(whole), from.to(0, whole).load(simd, lanes - whole), lanes - whole);
            }
        }
    }
}

/// # Safety
/// The rectangle is in the nest, `out` is contiguous along the lanes and `source` along the rows.
#[inline(always)]
unsafe fn by_blocks<S: Simd>(simd: S, out: Cursor<f32>, source: Cursor<f32>, rows: usize, lanes: usize) {
    for row in (0..rows).step_by(LANES) {
        for lane in (0..lanes).step_by(LANES) {
            let (height, width) = (LANES.min(rows - row), LANES.min(lanes - lane));
            let (out, source) = (out.to(row, lane), source.to(row, lane));
            // SAFETY: the block is in the rectangle; columns past its width repeat its last one.
            unsafe {
                if height * width < WORTH_SHUFFLING {
                    by_elements(out, source, height, width);
                    continue;
                }
                let mut block = [V::splat(simd, 0.0); LANES];
                for (column, vector) in block.iter_mut().enumerate() {
                    *vector = f32::load(simd, source.to(0, column.min(width - 1)).at);
                }
                // Four perfect shuffles transpose 16 by 16.
                let block = shuffle(shuffle(shuffle(shuffle(block))));
                for (i, vector) in block.into_iter().enumerate().take(height) {
                    store_first(out.to(i, 0).at, vector, width);
                }
            }
        }
    }
}

#[inline(always)]
fn shuffle<S: Simd>(block: [V<S>; LANES]) -> [V<S>; LANES] {
    let mut shuffled = block;
    for i in 0..LANES / 2 {
        (shuffled[2 * i], shuffled[2 * i + 1]) = block[i].interleave(block[i + LANES / 2]);
    }
    shuffled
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
