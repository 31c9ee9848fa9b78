//! The kernels, written once over a vector of 16 floats.
//!
//! That vector is one register on AVX-512, two on AVX2 and four on NEON, so every instruction set
//! adds in the same order. Only the number of vectors in flight differs.
//!
//! # Safety
//! Each kernel is `unsafe` for the same reason: its call must have passed the verifier, and
//! [`Memory`] must hold regions of the verified lengths, each followed by its slack. A kernel then
//! touches only elements of its nest, and up to 15 floats after one when it loads a vector.

pub(crate) mod ask;
mod band;
mod contract;
pub(crate) mod cores;
mod dot;
mod epilogue;
pub(crate) mod keys;
mod lookup;
mod map;
mod math;
mod normalize;
pub(crate) mod parts;
mod quantized;
mod recurrent;
pub(crate) mod roofs;
pub(crate) mod scalar;
pub(crate) mod scan;
mod slide;
mod suppress;
mod tile;
mod transfer;
#[cfg(not(target_os = "none"))]
pub mod transformer;
mod typed;
mod vector;
mod warp;

pub(crate) use ask::ask;
pub(crate) use contract::contract;
pub(crate) use lookup::lookup;
pub(crate) use map::map;
pub(crate) use normalize::normalize;
pub(crate) use quantized::{byte_product, quantize, translate};
pub(crate) use recurrent::recurrent;
pub(crate) use suppress::suppress;
pub(crate) use transfer::transfer;
pub(crate) use typed::{convert, integer};
pub use typed::{convert_element, integer_element};
pub(crate) use warp::warp;

use crate::format::{Call, Condition, DEPTH, LANE, OUTER, OUTER_AXES, Operand, ROW, Region};

/// The start of each [`Region`].
pub(crate) struct Memory {
    pub regions: [*mut f32; Region::ALL.len()],
    pub backwards: bool,
    /// As in [`crate::Isa`].
    pub halves: bool,
    /// As in [`crate::Isa`].
    pub dot_product: bool,
}

/// Whether the calls under these conditions run.
///
/// # Safety
/// See [the module](self).
pub(crate) unsafe fn are_met(memory: &Memory, conditions: &[Condition]) -> bool {
    // SAFETY: an operand's first element is in the nest.
    conditions.iter().all(|k| (unsafe { *memory.at(&k.value, ORIGIN).at } != 0.0) == (k.wanted != 0))
}

/// The indices of the plain loops.
type Outer = [isize; OUTER_AXES];

const ORIGIN: Outer = [0; OUTER_AXES];

impl Memory {
    /// An operand of floats at one point of the plain loops.
    #[inline(always)]
    fn at(&self, operand: &Operand, outer: Outer) -> Cursor<f32> {
        self.typed(operand, outer)
    }

    #[inline(always)]
    fn typed<T: Copy>(&self, operand: &Operand, outer: Outer) -> Cursor<T> {
        let stride = |axis: usize| operand.strides[axis] as isize;
        let offset = outer[0] * stride(OUTER) + outer[1] * stride(OUTER + 1) + outer[2] * stride(OUTER + 2);
        let start = self.regions[operand.region as usize].cast::<T>().wrapping_add(operand.offset as usize);
        Cursor::new(start.wrapping_offset(offset), operand)
    }
}

/// A position in an operand, with the strides of the axes that kernels walk themselves.
#[derive(Clone, Copy)]
struct Cursor<T> {
    at: *mut T,
    lane: isize,
    row: isize,
    depth: isize,
}

impl<T: Copy> Cursor<T> {
    #[inline(always)]
    fn new(at: *mut T, operand: &Operand) -> Self {
        let stride = |axis: usize| operand.strides[axis] as isize;
        Self { at, lane: stride(LANE), row: stride(ROW), depth: stride(DEPTH) }
    }

    #[inline(always)]
    fn to(self, row: usize, lane: usize) -> Self {
        self.shifted(row as isize * self.row + lane as isize * self.lane)
    }

    #[inline(always)]
    fn deeper(self, depth: usize) -> Self {
        self.shifted(depth as isize * self.depth)
    }

    #[inline(always)]
    fn shifted(self, elements: isize) -> Self {
        Self { at: self.at.wrapping_offset(elements), ..self }
    }
}

/// Counts through the plain loops of a call, up or down.
struct OuterLoops {
    last: Outer,
    next: Outer,
    backwards: bool,
}

impl Iterator for OuterLoops {
    type Item = Outer;

    #[inline(always)]
    fn next(&mut self) -> Option<Outer> {
        let ([i, j, k], last) = (self.next, self.last);
        if k > last[2] {
            return None;
        }
        self.next = match (i < last[0], j < last[1]) {
            (true, _) => [i + 1, j, k],
            (false, true) => [0, j + 1, k],
            (false, false) => [0, 0, k + 1],
        };
        Some(if self.backwards { [last[0] - i, last[1] - j, last[2] - k] } else { [i, j, k] })
    }
}

impl Call {
    #[inline(always)]
    fn extent(&self, axis: usize) -> usize {
        self.extents[axis] as usize
    }

    #[inline(always)]
    fn outer_loops(&self, backwards: bool) -> OuterLoops {
        let last = |axis: usize| self.extents[OUTER + axis] as isize - 1;
        OuterLoops { last: [last(0), last(1), last(2)], next: ORIGIN, backwards }
    }
}

/// Runs a block with the token's instructions enabled, as a function of its own.
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {
        $simd.vectorize(
            #[inline(always)]
            || $body,
        )
    };
}
use vectorized;
