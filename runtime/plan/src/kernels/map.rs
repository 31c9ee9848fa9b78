//! Chains of element-wise operations. A block of vectors goes through the whole chain in the nearest
//! cache: each step is decoded once for the block, and is then a loop of its own.

use core::mem::MaybeUninit;

use fearless_simd::prelude::*;

use super::math::{self, splat};
use super::vector::{Element, V, first_lanes, store_first};
use super::{Cursor, Memory, Outer, vectorized};
use crate::format::{Call, Function, LANE, Map, Operand, ROW, Step};
use crate::{EXACT_INTEGERS, LANES, Op};

/// The most vectors in a block.
const BLOCK: usize = 32;
/// Rows of at least this many vectors are walked one by one.
const LONG_ROW: usize = 8;

/// Room for a block.
#[repr(align(64))]
struct Buffer([MaybeUninit<f32>; BLOCK * LANES]);

/// Returns false if an [`Op::Exact`] failed.
///
/// # Safety
/// See [the module](super).
pub(crate) unsafe fn map<S: Simd>(simd: S, memory: &Memory, call: &Call, k: &Map, steps: &[Step]) -> bool {
    let (rows, lanes) = (call.extent(ROW), call.extent(LANE));
    // Blocks run along the rows where those are long. What is left is walked down, column by column.
    let along = if lanes / LANES >= LONG_ROW.min(rows) { lanes / LANES } else { 0 };
    let mut buffers = [const { Buffer([MaybeUninit::uninit(); BLOCK * LANES]) }; 2];
    let [own, spare] = buffers.each_mut().map(|buffer| Run::packed(buffer.0.as_mut_ptr().cast()));
    let mut exact = true;
    for outer in call.outer_loops(false) {
        let chain = Chain { memory, k, steps, outer, own, spare };
        for row in 0..if along > 0 { rows } else { 0 } {
            let mut first = 0;
            while first < along {
                let vectors = BLOCK.min(along - first);
                let block = Block { row, lane: first * LANES, vectors, count: LANES, down: false };
                // SAFETY: the block is in the verified nest.
                exact &= unsafe { chain.run(simd, block) };
                first += vectors;
            }
        }
        let mut row = 0;
        while row < rows {
            let (vectors, mut lane) = (BLOCK.min(rows - row), along * LANES);
            while lane < lanes {
                let block = Block { row, lane, vectors, count: LANES.min(lanes - lane), down: true };
                // SAFETY: the block is in the verified nest.
                exact &= unsafe { chain.run(simd, block) };
                lane += LANES;
            }
            row += vectors;
        }
    }
    exact
}

/// Some vectors of a nest, side by side or in successive rows. Each has `count` lanes.
#[derive(Clone, Copy)]
struct Block {
    row: usize,
    lane: usize,
    vectors: usize,
    count: usize,
    down: bool,
}

/// Where a block's vectors lie, each in one piece.
#[derive(Clone, Copy)]
struct Run {
    at: *mut f32,
    apart: isize,
}

impl Run {
    #[inline(always)]
    fn packed(at: *mut f32) -> Self {
        Self { at, apart: LANES as isize }
    }

    /// # Safety
    /// The vector is readable.
    #[inline(always)]
    unsafe fn get<S: Simd>(self, simd: S, index: usize) -> V<S> {
        // SAFETY: the caller's promise.
        unsafe { f32::load(simd, self.at.offset(index as isize * self.apart)) }
    }

    /// # Safety
    /// All lanes of the vector are writable.
    #[inline(always)]
    unsafe fn set<S: Simd>(self, index: usize, value: V<S>) {
        // SAFETY: the caller's promise.
        unsafe { store_first(self.at.offset(index as isize * self.apart), value, LANES) }
    }
}

/// A map at one point of the plain loops.
struct Chain<'a> {
    memory: &'a Memory,
    k: &'a Map,
    steps: &'a [Step],
    outer: Outer,
    /// A buffer for the values between steps.
    own: Run,
    /// A buffer for a step's second argument.
    spare: Run,
}

impl Chain<'_> {
    /// The block's first vector in an operand, and the distance to each next one.
    #[inline(always)]
    fn find(&self, operand: &Operand, block: Block) -> (Cursor<f32>, isize) {
        let first = self.memory.at(operand, self.outer).to(block.row, block.lane);
        (first, if block.down { first.row } else { first.lane * LANES as isize })
    }

    /// An operand where it lies, or else gathered or broadcast into `buffer`.
    ///
    /// # Safety
    /// The block is in the nest, and `buffer` is one of the chain's.
    #[inline(always)]
    unsafe fn fetch<S: Simd>(&self, simd: S, operand: &Operand, block: Block, buffer: Run) -> Run {
        let (first, apart) = self.find(operand, block);
        if first.lane == 1 {
            return Run { at: first.at, apart };
        }
        // One vector can stand for all, but not in the buffer that the steps write.
        let shared = apart == 0 && buffer.at != self.own.at;
        for index in 0..if shared { 1 } else { block.vectors } {
            // SAFETY: the caller's promise.
            unsafe { buffer.set(index, first.shifted(index as isize * apart).load(simd, block.count)) };
        }
        if shared { Run { apart, ..buffer } } else { buffer }
    }

    /// # Safety
    /// The block is in the nest, and has 1 to [`BLOCK`] vectors.
    #[inline(never)]
    unsafe fn run<S: Simd>(&self, simd: S, block: Block) -> bool {
        vectorized!(simd, {
            let (out, apart) = self.find(&self.k.out, block);
            let direct = out.lane == 1 && block.count == LANES && !self.steps.is_empty();
            let mut exact = true;
            // SAFETY: the caller's promise. A buffer is read only where it was just written, and the
            // last step writes to the result only if its vectors are whole.
            unsafe {
                let mut x = self.fetch(simd, &self.k.source, block, self.own);
                for (index, step) in self.steps.iter().enumerate() {
                    let to = if direct && index + 1 == self.steps.len() {
                        Run { at: out.at, apart }
                    } else {
                        self.own
                    };
                    if step.function.op.is_binary() {
                        let y = self.fetch(simd, &step.other, block, self.spare);
                        let arguments = if step.swapped == 0 { (x, y) } else { (y, x) };
                        binary(simd, step.function, arguments, to, block);
                    } else {
                        exact &= unary(simd, step.function, x, to, block);
                    }
                    x = to;
                }
                for index in 0..if direct { 0 } else { block.vectors } {
                    out.shifted(index as isize * apart).store(x.get(simd, index), block.count);
                }
            }
            exact
        })
    }
}

/// Matches on an operation once, and then loops over the block.
macro_rules! for_block {
    ($op:expr, $block:ident, $to:ident, $index:ident, let $x:pat = $get:expr; { $($pattern:pat => $value:expr,)* }) => {
        match $op {
            $($pattern => {
                for $index in 0..$block.vectors {
                    let $x = $get;
                    $to.set($index, $value);
                }
            })*
        }
    };
}

/// Returns false if an [`Op::Exact`] failed.
///
/// # Safety
/// The block's vectors are readable in `from`, and writable in `to`.
#[inline(always)]
unsafe fn unary<S: Simd>(simd: S, f: Function, from: Run, to: Run, block: Block) -> bool {
    let mut exact = true;
    // SAFETY: the caller's promise.
    unsafe {
        for_block!(f.op, block, to, index, let x = from.get(simd, index); {
            Op::Affine => x.mul_add(f.p, f.q),
            Op::Clamp => math::clamp(x, f.p, f.q),
            Op::HardSwish => math::hard_swish(x),
            Op::Elu => math::elu(x, f.p),
            Op::Silu => x * math::sigmoid(x),
            Op::Gelu => math::gelu(x),
            Op::Power => math::exp(math::ln(x) * f.p),
            Op::Exact => {
                exact &= (x.abs().simd_lt(EXACT_INTEGERS) | !first_lanes(simd, block.count)).all_true();
                x
            },
            Op::Abs => x.abs(),
            Op::Square => x * x,
            Op::Sqrt => x.sqrt(),
            Op::Exp => math::exp(x),
            Op::Ln => math::ln(x),
            Op::Sigmoid => math::sigmoid(x),
            Op::Tanh => math::tanh(x),
            Op::Erf => math::erf(x),
            Op::Softplus => math::softplus(x),
            Op::Floor => x.floor(),
            Op::Ceil => x.ceil(),
            Op::Trunc => x.trunc(),
            Op::Round => x.round_ties_even(),
            Op::Sign => x.simd_gt(0.0).select(splat(x, 1.0), x.simd_lt(0.0).select(splat(x, -1.0), x)),
            Op::IsNan => x.is_nan().select(splat(x, 1.0), splat(x, 0.0)),
            Op::Sin | Op::Cos => {
                let near = math::sine(x, i32::from(f.op == Op::Cos));
                let far = x.abs().simd_gt(math::SINE_RANGE) & first_lanes(simd, block.count);
                if far.any_true() { far.select(by_lanes(f, x, x, block.count), near) } else { near }
            },
            Op::Atan => math::atan(x),
            _ => by_lanes(f, x, x, block.count),
        });
    }
    exact
}

/// # Safety
/// The block's vectors are readable in both arguments, and writable in `to`.
#[inline(always)]
unsafe fn binary<S: Simd>(simd: S, f: Function, (left, right): (Run, Run), to: Run, block: Block) {
    let (zero, one) = (V::splat(simd, 0.0), V::splat(simd, 1.0));
    // SAFETY: the caller's promise.
    unsafe {
        for_block!(f.op, block, to, index, let (x, y) = (left.get(simd, index), right.get(simd, index)); {
            Op::Add => x + y,
            Op::Sub => x - y,
            Op::Mul => x * y,
            Op::Div => x / y,
            Op::Min => math::min(x, y),
            Op::Max => math::max(x, y),
            Op::Less => x.simd_lt(y).select(one, zero),
            Op::LessOrEqual => x.simd_le(y).select(one, zero),
            Op::Equal => x.simd_eq(y).select(one, zero),
            Op::NotEqual => x.simd_eq(y).select(zero, one),
            Op::Prelu => math::prelu(x, y),
            Op::KeepIf => y.simd_eq(zero).select(splat(x, -0.0), x),
            Op::DropIf => y.simd_eq(zero).select(x, splat(x, -0.0)),
            _ => by_lanes(f, x, y, block.count),
        });
    }
}

#[inline(always)]
fn by_lanes<S: Simd>(f: Function, x: V<S>, y: V<S>, count: usize) -> V<S> {
    #[cold]
    #[inline(never)]
    fn apply(f: Function, x: &[f32; LANES], y: &[f32; LANES], count: usize) -> [f32; LANES] {
        core::array::from_fn(|i| if i < count { f.op.apply(x[i], y[i], f.p, f.q) } else { 0.0 })
    }
    V::load_array(x.simd, apply(f, &x.to_array(), &y.to_array(), count))
}
