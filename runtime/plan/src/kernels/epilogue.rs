//! What happens to a tile of sums before it leaves the registers: scale, addends, activation, store.

use fearless_simd::prelude::*;

use super::vector::{Element, V, store_first};
use super::{Cursor, Memory, ORIGIN, Outer, math};
use crate::format::{Combine, Contract};
use crate::{LANES, Op};

/// `R` rows of `N` vectors.
pub(super) type Tile<S, const R: usize, const N: usize> = [[V<S>; N]; R];

/// Runs `$body` for every row `$i` and vector `$j` of a tile.
macro_rules! for_tile {
    ($rows:expr, $vectors:expr, |$i:ident, $j:ident| $body:expr) => {{
        #[allow(clippy::needless_range_loop, reason = "the indices serve several arrays and addresses")]
        for $i in 0..$rows {
            for $j in 0..$vectors {
                $body
            }
        }
    }};
}
pub(super) use for_tile;

#[inline(always)]
pub(super) fn accumulate<S: Simd>(combine: Combine, sum: V<S>, a: V<S>, b: V<S>) -> V<S> {
    match combine {
        Combine::MulAdd => a.mul_add(b, sum),
        Combine::Max => math::max(sum, a),
        Combine::Min => math::min(sum, a),
        Combine::Product => sum * a,
    }
}

/// The operands of the epilogue at one point of the plain loops.
pub(super) struct Epilogue<'a> {
    k: &'a Contract,
    out: Cursor<f32>,
    scale: Cursor<f32>,
    addends: [Cursor<f32>; 2],
    slope: Cursor<f32>,
}

impl<'a> Epilogue<'a> {
    #[inline(always)]
    pub(super) fn new(memory: &Memory, k: &'a Contract) -> Self {
        let at = |operand| memory.at(operand, ORIGIN);
        let addends = [at(&k.first_addend), at(&k.second_addend)];
        Self { k, out: at(&k.out), scale: at(&k.scale), addends, slope: at(&k.slope) }
    }

    #[inline(always)]
    pub(super) fn move_to(&mut self, memory: &Memory, outer: Outer) {
        let (k, at) = (self.k, |operand| memory.at(operand, outer).at);
        (self.out.at, self.addends[0].at) = (at(&k.out), at(&k.first_addend));
        if k.scaled != 0 || k.addend_count > 1 || k.activation.op == Op::Prelu {
            (self.scale.at, self.addends[1].at, self.slope.at) =
                (at(&k.scale), at(&k.second_addend), at(&k.slope));
        }
    }

    /// Whether [`Self::finish_tile`] can do the work: nothing is gathered or scattered.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.out.lane == 1
            && [self.scale, self.addends[0], self.addends[1], self.slope]
                .iter()
                .all(|c| matches!(c.lane, 0 | 1))
    }

    /// Finishes a tile whose last vector in each row has `last` lanes.
    ///
    /// # Safety
    /// The tile is in the nest, and [`Self::is_plain`] holds.
    #[inline(always)]
    pub(super) unsafe fn finish_tile<S: Simd, const R: usize, const N: usize>(
        &self,
        mut sums: Tile<S, R, N>,
        (row, lane): (usize, usize),
        last: usize,
    ) {
        let simd = sums[0][0].simd;
        /// Sets each sum `$x` to `$value`, with `$y` from an operand.
        macro_rules! with {
            ($cursor:expr, |$x:ident, $y:ident| $value:expr) => {{
                let cursor = $cursor.to(row, lane);
                if cursor.lane == 1 {
                    for_tile!(R, N, |i, j| {
                        let ($x, $y) = (sums[i][j], f32::load(simd, cursor.to(i, 0).at.add(j * LANES)));
                        sums[i][j] = $value;
                    });
                } else {
                    for_tile!(R, N, |i, j| {
                        let ($x, $y) = (sums[i][j], V::splat(simd, *cursor.to(i, 0).at));
                        sums[i][j] = $value;
                    });
                }
            }};
        }
        // SAFETY: the caller's promise.
        unsafe {
            if self.k.scaled != 0 {
                with!(self.scale, |x, y| x * y);
            }
            for addend in self.addends.iter().take(self.k.addend_count as usize) {
                with!(addend, |x, y| x + y);
            }
            let f = self.k.activation;
            match f.op {
                Op::Clamp => for_tile!(R, N, |i, j| sums[i][j] = math::clamp(sums[i][j], f.p, f.q)),
                Op::HardSwish => for_tile!(R, N, |i, j| sums[i][j] = math::hard_swish(sums[i][j])),
                Op::Prelu => with!(self.slope, |x, y| math::prelu(x, y)),
                _ => {}
            }
            let out = self.out.to(row, lane);
            if last == LANES {
                for_tile!(R, N, |i, j| store_first(out.to(i, 0).at.add(j * LANES), sums[i][j], LANES));
            } else {
                for_tile!(R, N, |i, j| {
                    store_first(
                        out.to(i, 0).at.add(j * LANES),
                        sums[i][j],
                        if j + 1 < N { LANES } else { last },
                    );
                });
            }
        }
    }

    /// Finishes one vector of `count` lanes, whatever the strides.
    ///
    /// # Safety
    /// The vector is in the nest.
    #[inline(always)]
    pub(super) unsafe fn finish_vector<S: Simd>(
        &self,
        mut x: V<S>,
        (row, lane): (usize, usize),
        count: usize,
    ) {
        let (simd, f) = (x.simd, self.k.activation);
        // SAFETY: the caller's promise.
        unsafe {
            if self.k.scaled != 0 {
                x *= self.scale.to(row, lane).load(simd, count);
            }
            for addend in self.addends.iter().take(self.k.addend_count as usize) {
                x += addend.to(row, lane).load(simd, count);
            }
            x = match f.op {
                Op::Clamp => math::clamp(x, f.p, f.q),
                Op::HardSwish => math::hard_swish(x),
                Op::Prelu => math::prelu(x, self.slope.to(row, lane).load(simd, count)),
                _ => x,
            };
            self.out.to(row, lane).store(x, count);
        }
    }
}
