//! The inner loops of a contraction. A tile of sums stays in registers while the depth is walked at every tap.

use core::hint::{assert_unchecked, black_box};
use core::marker::PhantomData;
use core::ops::Range;

use fearless_simd::prelude::*;

use super::band::Rows;
use super::epilogue::{Epilogue, Tile, accumulate, for_tile};
use super::vector::{Element, Part, V, is_tuned, prefetch};
use super::{Cursor, Memory, ORIGIN, Outer, vectorized};
use crate::LANES;
use crate::format::{Call, Combine, Contract, DEPTH, Tap};

/// A tile of one or two rows waits for its weights, so it asks for those that lie this many bytes further on.
const AHEAD: usize = 1024;

/// One instance of the loops.
pub(super) trait Variant {
    /// The type of `b`'s elements.
    type Weight: Element;
    /// Whether `a` is one value for all lanes.
    const BROADCASTS: bool;
    /// Whether it multiplies by `b`, or else does as its call says.
    const MULTIPLIES: bool = true;
    /// Whether it gets every shape of tile. Each costs code and build time.
    const TUNED: bool;
}

pub(super) struct Matrix<W>(PhantomData<W>);
pub(super) struct Depthwise;
pub(super) struct Pool;

impl<W: Element> Variant for Matrix<W> {
    type Weight = W;
    const BROADCASTS: bool = true;
    const TUNED: bool = size_of::<W>() == 4;
}

impl Variant for Depthwise {
    type Weight = f32;
    const BROADCASTS: bool = false;
    const TUNED: bool = true;
}

impl Variant for Pool {
    type Weight = f32;
    const BROADCASTS: bool = false;
    const MULTIPLIES: bool = false;
    const TUNED: bool = false;
}

/// The operands of a contraction, at one [band](super::band).
pub(super) struct Band<'a, T: Variant> {
    k: &'a Contract,
    a: Rows<'a>,
    b: Cursor<T::Weight>,
    taps: &'a [Tap],
    depth: usize,
    pub rows: usize,
    pub epilogue: Epilogue<'a>,
}

impl<'a, T: Variant> Band<'a, T> {
    #[inline(always)]
    pub fn new(memory: &Memory, call: &Call, k: &'a Contract, taps: &'a [Tap]) -> Self {
        let (a, b, depth) = (Rows::new(memory, &k.a), memory.typed(&k.b, ORIGIN), call.extent(DEPTH));
        Self { k, a, b, taps, depth, rows: 0, epilogue: Epilogue::new(memory, k) }
    }

    #[inline(always)]
    pub fn lay_out(&mut self, rows: usize, lines: usize) {
        self.a.lay_out(rows, lines);
        self.epilogue.lay_out(rows, lines);
    }

    #[inline(always)]
    pub fn move_to(&mut self, memory: &Memory, outer: Outer, row: usize) {
        self.a.move_to(memory, outer, row);
        self.b.at = memory.typed(&self.k.b, outer).at;
        self.epilogue.move_to(memory, outer, row);
    }

    /// Computes these rows and lanes, in strips of `width`. The last tile of a strip may repeat earlier rows.
    ///
    /// # Safety
    /// They are in the band, and its epilogue is plain. The lanes are whole strips, and a strip ends in the tile's last
    /// part.
    #[inline(never)]
    pub unsafe fn tiles<S: Simd, P: Part<S>, const R: usize, const N: usize>(
        &self,
        simd: S,
        rows: Range<usize>,
        lanes: Range<usize>,
        width: usize,
    ) {
        vectorized!(simd, {
            let (factors, rows, lanes, width) = (self.factors(), rows.clone(), lanes.clone(), width);
            let (mut next, last_start, last) =
                (rows.start, self.rows.saturating_sub(R), width - (N - 1) * P::LANES);
            while next < rows.end {
                let (row, mut lane) = (next.min(last_start), lanes.start);
                while lane < lanes.end {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let sums = factors.sums::<S, P, R, N>(simd, self.apart(row), lane);
                        // Opaque, or the addresses of every branch of the epilogue are computed up front and spilled.
                        black_box(&self.epilogue).finish_tile(simd, sums, (row, lane), last);
                    }
                    lane += width;
                }
                next += R;
            }
        });
    }

    /// Computes the band, whatever the epilogue's strides.
    ///
    /// # Safety
    /// The band is in one line of the nest, which has this many lanes.
    #[inline(never)]
    pub unsafe fn strided<S: Simd>(&self, simd: S, lanes: usize) {
        const ROWS: usize = 4;
        vectorized!(simd, {
            for lane in (0..lanes).step_by(LANES) {
                for row in (0..self.rows).step_by(ROWS).map(|row| row.min(self.rows.saturating_sub(ROWS))) {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let sums = self.factors().sums::<S, V<S>, ROWS, 1>(simd, self.apart(row), lane);
                        for (i, sum) in sums.iter().enumerate().take(self.rows) {
                            self.epilogue.finish_vector(sum[0], (row + i, lane), LANES.min(lanes - lane));
                        }
                    }
                }
            }
        });
    }

    /// From the band's first row of `a` to each row of a tile.
    ///
    /// # Safety
    /// The table has those rows.
    #[inline(always)]
    unsafe fn apart<const R: usize>(&self, row: usize) -> [isize; R] {
        let mut apart = [0; R];
        // SAFETY: the caller's promise.
        for_tile!(R, 1, |i, _j| apart[i] = unsafe { self.a.offset(row + i) });
        apart
    }

    #[inline(always)]
    fn factors(&self) -> Factors<'a, T> {
        let combine = if T::MULTIPLIES { Combine::MulAdd } else { self.k.combine };
        Factors { a: self.a.first, b: self.b, taps: self.taps, depth: self.depth, combine }
    }
}

/// What the inner loops read. A copy of it stays in registers from tile to tile.
struct Factors<'a, T: Variant> {
    a: Cursor<f32>,
    b: Cursor<T::Weight>,
    taps: &'a [Tap],
    depth: usize,
    combine: Combine,
}

impl<T: Variant> Factors<'_, T> {
    /// # Safety
    /// The rows that lie `apart` are in the nest, and so is the first lane of each part. If `a` is broadcast, the
    /// tile starts a vector of the nest.
    #[inline(always)]
    unsafe fn sums<S: Simd, P: Part<S>, const R: usize, const N: usize>(
        &self,
        simd: S,
        apart: [isize; R],
        lane: usize,
    ) -> Tile<P, R, N> {
        const UNROLLED: usize = 4;
        let mut sums = [[P::of(V::splat(simd, self.combine.identity())); N]; R];
        let (a, b) = (self.a.shifted(if T::BROADCASTS { 0 } else { lane as isize }), self.b.to(0, lane));
        // Channels-last times packed weights. A loop with constant strides has a sixth fewer instructions, but on
        // NEON the largest tile would spill in it.
        let most = if cfg!(target_arch = "aarch64") { 5 * LANES } else { 6 * LANES };
        let unrolls = T::BROADCASTS && T::TUNED && is_tuned::<S>() && R > 2 && R * N * P::LANES <= most;
        let rounds =
            if unrolls && (a.depth, b.depth) == (1, LANES as isize) { self.depth / UNROLLED } else { 0 };
        // SAFETY: the verifier has seen a tap, and has checked both operands over the depth at each.
        unsafe {
            assert_unchecked(!self.taps.is_empty());
            for tap in self.taps {
                let (mut a, mut b) = (a.shifted(tap.a as isize), b.shifted(tap.b as isize));
                for _ in 0..rounds {
                    self.add_term(simd, &mut sums, (a, apart), b);
                    self.add_term(simd, &mut sums, (a.shifted(1), apart), b.shifted(LANES as isize));
                    self.add_term(simd, &mut sums, (a.shifted(2), apart), b.shifted(2 * LANES as isize));
                    self.add_term(simd, &mut sums, (a.shifted(3), apart), b.shifted(3 * LANES as isize));
                    (a, b) = (a.shifted(UNROLLED as isize), b.shifted((UNROLLED * LANES) as isize));
                }
                for _ in rounds * UNROLLED..self.depth {
                    self.add_term(simd, &mut sums, (a, apart), b);
                    (a, b) = (a.deeper(1), b.deeper(1));
                }
            }
        }
        sums
    }

    /// # Safety
    /// The term is in the nest, for the whole tile.
    #[inline(always)]
    unsafe fn add_term<S: Simd, P: Part<S>, const R: usize, const N: usize>(
        &self,
        simd: S,
        sums: &mut Tile<P, R, N>,
        (a, apart): (Cursor<f32>, [isize; R]),
        b: Cursor<T::Weight>,
    ) {
        let mut weights = [V::splat(simd, 0.0); N];
        // SAFETY: the caller's promise.
        unsafe {
            if T::MULTIPLIES {
                for_tile!(1, N, |_i, j| {
                    let (vector, within) = (j * P::LANES / LANES, j * P::LANES % LANES);
                    let at = b.to(0, vector * LANES).at.add(within);
                    weights[j] = T::Weight::load(simd, at);
                    if T::BROADCASTS && R <= 2 && (j * P::LANES * size_of::<T::Weight>()).is_multiple_of(64) {
                        prefetch(at.wrapping_byte_add(AHEAD));
                    }
                });
            }
            for_tile!(R, N, |i, j| {
                let at = a.shifted(apart[i]).at;
                let x =
                    if T::BROADCASTS { V::splat(simd, *at) } else { f32::load(simd, at.add(j * P::LANES)) };
                sums[i][j] = P::of(accumulate(self.combine, sums[i][j].vector(), x, weights[j]));
            });
        }
    }
}
