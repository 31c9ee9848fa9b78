//! Matrix-vector and matrix-matrix products, convolutions and pools: one register-tiled loop.
//!
//! A tile of sums stays in registers while the depth is walked at every tap. Each sum sees its terms
//! in the same order whatever the tile's shape, so the shape can follow the instruction set.

use core::hint::black_box;
use core::marker::PhantomData;

use fearless_simd::prelude::*;

use super::epilogue::{Epilogue, Tile, accumulate, for_tile};
use super::vector::{Element, V, for_halves, is_wide};
use super::{Cursor, Memory, ORIGIN, dot, vectorized};
use crate::LANES;
use crate::format::{Call, Combine, Contract, DEPTH, Encoding, Form, LANE, ROW, Tap};

/// # Safety
/// See [the module](super).
pub(crate) unsafe fn contract<S: Simd>(simd: S, memory: &Memory, call: &Call, k: &Contract, taps: &[Tap]) {
    // SAFETY: the verifier has checked the strides that each form assumes.
    unsafe {
        match (k.form, k.combine, k.encoding) {
            (Form::Dot, ..) => dot::dot(simd, memory, call, k, taps),
            (Form::Broadcast, _, Encoding::F32) => tiled::<S, Matrix<f32>>(simd, memory, call, k, taps),
            (Form::Broadcast, _, Encoding::F16) if call.extent(ROW) == 1 => {
                for_halves!(simd => tiled::<_, Matrix<u16>>(simd, memory, call, k, taps))
            }
            (Form::Broadcast, _, Encoding::F16) => tiled::<S, Matrix<u16>>(simd, memory, call, k, taps),
            (Form::Broadcast, _, Encoding::I8) => tiled::<S, Matrix<i8>>(simd, memory, call, k, taps),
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
    rows: usize,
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
        rows,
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
        (strip.a.at, strip.b.at, strip.lane) = (memory.at(&k.a, outer).at, memory.typed(&k.b, outer).at, 0);
        strip.epilogue.move_to(memory, outer);
        while strip.lane < lanes {
            let width = (lanes - strip.lane).min(widest * LANES);
            let vectors = width.div_ceil(LANES);
            strip.last = width - (vectors - 1) * LANES;
            // SAFETY: the strip lies within the lanes of the nest.
            unsafe { if plain { strip.run(simd, vectors) } else { strip.run_strided(simd) } };
            strip.lane += width;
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
            ($vectors:literal: $($rows:literal)*) => {{
                let mut row = 0;
                $(if self.rows - row >= $rows {
                    // SAFETY: the caller's promise.
                    row = unsafe { self.tiles::<S, $rows, $vectors>(simd, row) };
                })*
                debug_assert_eq!(row, self.rows);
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
            (false, true, _) => tiles!(1: 6 4 2 1),
            (_, false, _) => tiles!(1: 4 1),
        }
    }

    /// Computes tiles from `row` while whole ones fit, and returns the first row left.
    ///
    /// # Safety
    /// The strip is in the nest and `N` vectors wide. Its epilogue is plain.
    #[inline(always)]
    unsafe fn tiles<S: Simd, const R: usize, const N: usize>(&self, simd: S, mut row: usize) -> usize {
        vectorized!(simd, {
            while row + R <= self.rows {
                // SAFETY: the caller's promise, and these rows are in the nest.
                unsafe {
                    let sums = self.sums::<S, R, N>(simd, row);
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
            for row in 0..self.rows {
                // SAFETY: the caller's promise.
                unsafe {
                    self.epilogue.finish_vector(
                        self.sums::<S, 1, 1>(simd, row)[0][0],
                        (row, self.lane),
                        self.last,
                    );
                }
            }
        });
    }

    /// # Safety
    /// The tile's rows are in the nest, and so is the first lane of each of its vectors.
    #[inline(always)]
    unsafe fn sums<S: Simd, const R: usize, const N: usize>(&self, simd: S, row: usize) -> Tile<S, R, N> {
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
                        let at = a.to(i, 0).at;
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
