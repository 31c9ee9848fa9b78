//! Matrix-vector and matrix-matrix products, convolutions and pools: one register-tiled loop.
//!
//! A tile of sums stays in registers while the depth is walked at every tap. Each sum sees its terms
//! in the same order whatever the tile's shape, so the shape can follow the instruction set.

use core::hint::black_box;
use core::marker::PhantomData;
use core::ops::Range;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;

use super::epilogue::{Epilogue, Tile, accumulate, for_tile};
use super::vector::{Element, V, for_halves, is_wide};
use super::{Cursor, Memory, ORIGIN, dot, vectorized};
use crate::LANES;
use crate::format::{Call, Combine, Contract, DEPTH, Form, LANE, ROW, Tap};
use crate::tensor::Precision;

/// Rows that all strips cover before the next ones are begun, so that their part of `a` and of the
/// result stays in cache. The tallest tiles divide it.
const BAND: usize = 48;

/// # Safety
/// See [the module](super).
pub(crate) unsafe fn contract<S: Simd>(simd: S, memory: &Memory, call: &Call, k: &Contract, taps: &[Tap]) {
    // SAFETY: the verifier has checked the strides that each form assumes.
    unsafe {
        match (k.form, k.combine, k.precision) {
            (Form::Dot, ..) => dot::dot(simd, memory, call, k, taps),
            (Form::Broadcast, _, Precision::F32) => tiled::<S, Matrix<f32>>(simd, memory, call, k, taps),
            (Form::Broadcast, _, Precision::F16) if call.extent(ROW) == 1 => {
                for_halves!(memory.halves, simd => tiled::<_, Matrix<u16>>(simd, memory, call, k, taps))
            }
            (Form::Broadcast, _, Precision::F16) => tiled::<S, Matrix<u16>>(simd, memory, call, k, taps),
            (Form::Broadcast, _, Precision::Int8) => tiled::<S, Matrix<i8>>(simd, memory, call, k, taps),
            (Form::Lanewise, Combine::MulAdd, _) => tiled::<S, Depthwise>(simd, memory, call, k, taps),
            (Form::Lanewise, ..) => tiled::<S, Pool>(simd, memory, call, k, taps),
        }
    }
}

/// One instance of the loop.
trait Variant {
    /// The type of `b`'s elements.
    type Weight: Element;
    /// Whether `a` is one value for all lanes.
    const BROADCASTS: bool;
    /// Whether it multiplies by `b`, or else does as its call says.
    const MULTIPLIES: bool = true;
    /// Whether it gets every shape of tile. Each costs code and build time.
    const TUNED: bool;
}

struct Matrix<W>(PhantomData<W>);
struct Depthwise;
struct Pool;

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

/// A column of tiles, some vectors wide, at one point of the plain loops.
struct Strip<'a, T: Variant> {
    a: Cursor<f32>,
    b: Cursor<T::Weight>,
    taps: &'a [Tap],
    depth: usize,
    rows: Range<usize>,
    lane: usize,
    /// Lanes in its last vector.
    last: usize,
    combine: Combine,
    epilogue: Epilogue<'a>,
}

/// # Safety
/// As for [`contract`], and `T` matches the call.
unsafe fn tiled<S: Simd, T: Variant>(simd: S, memory: &Memory, call: &Call, k: &Contract, taps: &[Tap]) {
    let (rows, lanes) = (call.extent(ROW), call.extent(LANE));
    let mut strip = Strip::<T> {
        a: memory.at(&k.a, ORIGIN),
        b: memory.typed(&k.b, ORIGIN),
        taps,
        depth: call.extent(DEPTH),
        rows: 0..rows,
        lane: 0,
        last: LANES,
        combine: k.combine,
        epilogue: Epilogue::new(memory, k),
    };
    let plain = strip.epilogue.is_plain();
    let widest = match rows {
        _ if !plain || !T::MULTIPLIES => 1,
        _ if is_wide(simd) => 4,
        1 => 4,
        2 if T::TUNED => 2,
        _ => 1,
    };
    // With few rows the weights are the traffic, and it pays to start where the last tick ended.
    for outer in call.outer_loops(memory.backwards && rows <= 4) {
        (strip.a.at, strip.b.at, strip.rows) =
            (memory.at(&k.a, outer).at, memory.typed(&k.b, outer).at, 0..0);
        strip.epilogue.move_to(memory, outer);
        while strip.rows.end < rows {
            let first = strip.rows.end;
            let last_band = rows - first < 2 * BAND || lanes <= widest * LANES;
            (strip.rows, strip.lane) = (first..if last_band { rows } else { first + BAND }, 0);
            while strip.lane < lanes {
                let width = (lanes - strip.lane).min(widest * LANES);
                let vectors = width.div_ceil(LANES);
                strip.last = width - (vectors - 1) * LANES;
                // SAFETY: the strip lies within the rows and lanes of the nest.
                unsafe { if plain { strip.run(simd, vectors) } else { strip.run_strided(simd) } };
                strip.lane += width;
            }
        }
    }
}

impl<T: Variant> Strip<'_, T> {
    /// Covers the rows with the tallest tiles that the registers hold, then with shorter ones.
    ///
    /// # Safety
    /// The strip is in the nest and `vectors` wide, which is at most 4. Its epilogue is plain.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S, vectors: usize) {
        macro_rules! tiles {
            ($vectors:literal: $($rows:literal)*) => { tiles!(false, $vectors: $($rows)*) };
            ($half:literal, $vectors:literal: $($rows:literal)*) => {{
                let mut row = self.rows.start;
                $(// A tile of one or two rows would wait on its own sums, so two of middling height end the strip.
                let spare = if $rows == 6 && $vectors == 1 && matches!(self.rows.len() % 6, 1 | 2) { 6 } else { 0 };
                if row + $rows + spare <= self.rows.end {
                    // SAFETY: the caller's promise.
                    row = unsafe { self.tiles::<S, $rows, $vectors, $half>(simd, row..self.rows.end - spare) };
                })*
                debug_assert_eq!(row, self.rows.end);
            }};
        }
        match (is_wide(simd), T::TUNED, vectors) {
            _ if !T::MULTIPLIES => tiles!(1: 4 1),
            (true, true, 4) => tiles!(4: 6 4 2 1),
            (true, true, 3) => tiles!(3: 8 4 2 1),
            (true, true, 2) => tiles!(2: 8 4 2 1),
            (true, true, _) => tiles!(1: 8 4 2 1),
            (true, false, 4) => tiles!(4: 4 1),
            (true, false, 3) => tiles!(3: 4 1),
            (true, false, 2) => tiles!(2: 4 1),
            (false, _, 4) => tiles!(4: 1),
            (false, _, 3) => tiles!(3: 1),
            (false, true, 2) => tiles!(2: 2 1),
            (false, false, 2) => tiles!(2: 1),
            (false, true, _) if self.last <= LANES / 2 => tiles!(true, 1: 8 4 2 1),
            (false, true, _) => tiles!(1: 6 4 3 2 1),
            (_, false, _) => tiles!(1: 4 1),
        }
    }

    /// Computes tiles while whole ones fit in `rows`, and returns the first row left.
    ///
    /// # Safety
    /// The strip is in the nest and `N` vectors wide, or at most half of one if `HALF`. It has these
    /// rows, and its epilogue is plain.
    #[inline(always)]
    unsafe fn tiles<S: Simd, const R: usize, const N: usize, const HALF: bool>(
        &self,
        simd: S,
        rows: Range<usize>,
    ) -> usize {
        vectorized!(simd, {
            let (mut row, apart) = (rows.start, self.row_offsets::<R>());
            while row + R <= rows.end {
                // SAFETY: the caller's promise, and these rows are in the nest.
                unsafe {
                    let sums = if HALF {
                        self.half_sums(simd, row, apart)
                    } else {
                        self.sums::<S, R, N>(simd, row, apart)
                    };
                    // Opaque, or the addresses of every branch of the epilogue are computed up front and spilled.
                    black_box(&self.epilogue).finish_tile(sums, (row, self.lane), self.last);
                }
                row += R;
            }
            row
        })
    }

    /// # Safety
    /// The strip is in the nest and one vector wide.
    #[inline(always)]
    unsafe fn run_strided<S: Simd>(&self, simd: S) {
        vectorized!(simd, {
            const ROWS: usize = 4;
            for row in self.rows.clone().step_by(ROWS) {
                // A tile at the end repeats its last row.
                let count = ROWS.min(self.rows.end - row);
                let apart = core::array::from_fn(|i| i.min(count - 1) as isize * self.a.row);
                // SAFETY: the caller's promise.
                unsafe {
                    let sums = self.sums::<S, ROWS, 1>(simd, row, apart);
                    for (i, sum) in sums.iter().enumerate().take(count) {
                        self.epilogue.finish_vector(sum[0], (row + i, self.lane), self.last);
                    }
                }
            }
        });
    }

    /// From a tile's first row of `a` to each of its rows.
    #[inline(always)]
    fn row_offsets<const R: usize>(&self) -> [isize; R] {
        let offsets = core::array::from_fn(|i| i as isize * self.a.row);
        // Opaque, or each row's address is added up from the one before, which takes as long as the sums.
        if R > 2 { black_box(offsets) } else { offsets }
    }

    /// As [`Self::sums`] of products, in the lower half of one vector.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    unsafe fn half_sums<S: Simd, const R: usize, const N: usize>(
        &self,
        simd: S,
        row: usize,
        apart: [isize; R],
    ) -> Tile<S, R, N> {
        let mut sums = [f32x8::splat(simd, 0.0); R];
        let (a, b) = (self.a.to(row, self.lane), self.b.to(0, self.lane));
        for tap in self.taps {
            let (mut a, mut b) = (a.shifted(tap.a as isize), b.shifted(tap.b as isize));
            for _ in 0..self.depth {
                // SAFETY: both operands were verified over the depth at every tap.
                unsafe {
                    let (weight, _) = simd.split_f32x16(T::Weight::load(simd, b.at));
                    for (i, sum) in sums.iter_mut().enumerate() {
                        let at = if i == 0 { a.at } else { a.shifted(apart[i]).at };
                        let x = if T::BROADCASTS {
                            f32x8::splat(simd, *at)
                        } else {
                            f32x8::load_array_ref(simd, &*at.cast())
                        };
                        *sum = x.mul_add(weight, *sum);
                    }
                }
                (a, b) = (a.deeper(1), b.deeper(1));
            }
        }
        let mut tile = [[V::splat(simd, 0.0); N]; R];
        for_tile!(R, N, |i, j| tile[i][j] = simd.combine_f32x8(sums[i], sums[i]));
        tile
    }

    /// # Safety
    /// The rows that lie `apart` from `row` are in the nest, and so is the first lane of each of its vectors.
    #[inline(always)]
    unsafe fn sums<S: Simd, const R: usize, const N: usize>(
        &self,
        simd: S,
        row: usize,
        apart: [isize; R],
    ) -> Tile<S, R, N> {
        let combine = if T::MULTIPLIES { Combine::MulAdd } else { self.combine };
        let mut sums = [[V::splat(simd, combine.identity()); N]; R];
        let (a, b) = (self.a.to(row, self.lane), self.b.to(0, self.lane));
        for tap in self.taps {
            let (mut a, mut b) = (a.shifted(tap.a as isize), b.shifted(tap.b as isize));
            for _ in 0..self.depth {
                // SAFETY: both operands were verified over the depth at every tap.
                unsafe {
                    let mut weights = [V::splat(simd, 0.0); N];
                    if T::MULTIPLIES {
                        for (j, weight) in weights.iter_mut().enumerate() {
                            *weight = T::Weight::load(simd, b.at.add(j * LANES));
                        }
                    }
                    for_tile!(R, N, |i, j| {
                        let at = if i == 0 { a.at } else { a.shifted(apart[i]).at };
                        let x = if T::BROADCASTS {
                            V::splat(simd, *at)
                        } else {
                            f32::load(simd, at.add(j * LANES))
                        };
                        sums[i][j] = accumulate(combine, sums[i][j], x, weights[j]);
                    });
                }
                (a, b) = (a.deeper(1), b.deeper(1));
            }
        }
        sums
    }
}
