//! Chains of element-wise operations. A few vectors go through the whole chain in registers.

use core::ptr::null_mut;

use fearless_simd::prelude::*;

use super::math::{self, splat};
use super::vector::{Element, V, first_lanes, is_wide};
use super::{Cursor, Memory, vectorized};
use crate::format::{Call, Function, LANE, MAX_STEPS, Map, ROW, Step};
use crate::{EXACT_INTEGERS, LANES, Op};

/// Returns false if an [`Op::Exact`] failed.
///
/// # Safety
/// See [the module](super).
pub(crate) unsafe fn map<S: Simd>(simd: S, memory: &Memory, call: &Call, k: &Map, steps: &[Step]) -> bool {
    let (rows, lanes) = (call.extent(ROW), call.extent(LANE));
    let group = if is_wide(simd) { 4 } else { 2 };
    // Groups run along the lanes while they can, then down the rows; single vectors take the rest.
    let grouped_lanes = lanes - lanes % (group * LANES);
    let grouped_rows = rows - rows % group;
    let mut exact = true;
    let mut chain = Chain { k, steps, out: null_mut(), source: null_mut(), others: [null_mut(); MAX_STEPS] };
    for outer in call.outer_loops(false) {
        (chain.out, chain.source) = (memory.at(&k.out, outer).at, memory.at(&k.source, outer).at);
        for (other, step) in chain.others.iter_mut().zip(steps) {
            *other = memory.at(&step.other, outer).at;
        }
        let along = Area { rows: 0..rows, lanes: 0..grouped_lanes, down: false };
        let down = Area { rows: 0..grouped_rows, lanes: grouped_lanes..lanes, down: true };
        let rest = Area { rows: grouped_rows..rows, lanes: grouped_lanes..lanes, down: true };
        // SAFETY: the three areas tile the verified rows and lanes, in whole groups.
        unsafe {
            for area in [along, down] {
                exact &=
                    if is_wide(simd) { chain.run::<S, 4>(simd, area) } else { chain.run::<S, 2>(simd, area) };
            }
            exact &= chain.run::<S, 1>(simd, rest);
        }
    }
    exact
}

/// A map, and where each of its operands starts at one point of the plain loops.
struct Chain<'a> {
    k: &'a Map,
    steps: &'a [Step],
    out: *mut f32,
    source: *mut f32,
    others: [*mut f32; MAX_STEPS],
}

struct Area {
    rows: core::ops::Range<usize>,
    lanes: core::ops::Range<usize>,
    /// Whether a group's vectors lie in successive rows, and not side by side.
    down: bool,
}

/// Where a group of vectors lies. Each has `count` lanes.
#[derive(Clone, Copy)]
struct Group {
    row: usize,
    lane: usize,
    count: usize,
    down: bool,
}

impl Group {
    /// The first vector's cursor, and the distance to each next one.
    #[inline(always)]
    fn within(self, cursor: Cursor<f32>) -> (Cursor<f32>, isize) {
        (cursor.to(self.row, self.lane), if self.down { cursor.row } else { cursor.lane * LANES as isize })
    }

    /// # Safety
    /// The group is in the nest.
    #[inline(always)]
    unsafe fn load<S: Simd, const N: usize>(self, simd: S, cursor: Cursor<f32>) -> [V<S>; N] {
        let (first, apart) = self.within(cursor);
        let mut vectors = [V::splat(simd, 0.0); N];
        // SAFETY: the caller's promise.
        unsafe {
            if first.lane == 1 {
                for (i, vector) in vectors.iter_mut().enumerate() {
                    *vector = f32::load(simd, first.shifted(i as isize * apart).at);
                }
            } else if first.lane == 0 {
                for (i, vector) in vectors.iter_mut().enumerate() {
                    *vector = V::splat(simd, *first.shifted(i as isize * apart).at);
                }
            } else {
                for (i, vector) in vectors.iter_mut().enumerate() {
                    *vector = first.shifted(i as isize * apart).load(simd, self.count);
                }
            }
        }
        vectors
    }
}

impl Chain<'_> {
    /// # Safety
    /// The area is in the nest, and is made of whole groups of `N` vectors.
    #[inline(always)]
    unsafe fn run<S: Simd, const N: usize>(&self, simd: S, area: Area) -> bool {
        if area.rows.is_empty() || area.lanes.is_empty() {
            return true;
        }
        let (row_step, lane_step) = if area.down { (N, LANES) } else { (1, N * LANES) };
        vectorized!(simd, {
            let mut exact = true;
            let mut row = area.rows.start;
            while row < area.rows.end {
                let mut lane = area.lanes.start;
                while lane < area.lanes.end {
                    let group = Group { row, lane, count: LANES.min(area.lanes.end - lane), down: area.down };
                    // SAFETY: the caller's promise.
                    exact &= unsafe { self.run_group::<S, N>(simd, group) };
                    lane += lane_step;
                }
                row += row_step;
            }
            exact
        })
    }

    /// # Safety
    /// The group is in the nest.
    #[inline(always)]
    unsafe fn run_group<S: Simd, const N: usize>(&self, simd: S, group: Group) -> bool {
        let mut exact = true;
        // SAFETY: the caller's promise, for each operand of the call.
        unsafe {
            let mut x = group.load::<S, N>(simd, Cursor::new(self.source, &self.k.source));
            for (step, &other) in self.steps.iter().zip(&self.others) {
                if step.function.op.is_binary() {
                    let y = group.load::<S, N>(simd, Cursor::new(other, &step.other));
                    let (left, right) = if step.swapped == 0 { (x, y) } else { (y, x) };
                    x = binary(step.function, left, right, group.count);
                } else if step.function.op == Op::Exact {
                    for value in x {
                        exact &= (value.abs().simd_lt(EXACT_INTEGERS) | !first_lanes(simd, group.count))
                            .all_true();
                    }
                } else {
                    x = unary(step.function, x, group.count);
                }
            }
            let (first, apart) = group.within(Cursor::new(self.out, &self.k.out));
            for (i, value) in x.into_iter().enumerate() {
                first.shifted(i as isize * apart).store(value, group.count);
            }
        }
        exact
    }
}

/// Matches on an operation once, and then loops over the group.
macro_rules! for_group {
    ($op:expr, $all:ident, |$i:ident, $x:ident| { $($pattern:pat => $value:expr,)* }) => {
        match $op {
            $($pattern => {
                for ($i, slot) in $all.iter_mut().enumerate() {
                    let $x = *slot;
                    *slot = $value;
                }
            })*
        }
    };
}

#[inline(always)]
fn unary<S: Simd, const N: usize>(f: Function, mut all: [V<S>; N], count: usize) -> [V<S>; N] {
    let (zero, one) = (splat(all[0], 0.0), splat(all[0], 1.0));
    for_group!(f.op, all, |_i, x| {
        Op::Affine => x.mul_add(f.p, f.q),
        Op::Clamp => math::clamp(x, f.p, f.q),
        Op::HardSwish => math::hard_swish(x),
        Op::Elu => math::elu(x, f.p),
        Op::Silu => x * math::sigmoid(x),
        Op::Gelu => math::gelu(x),
        Op::Power => math::exp(math::ln(x) * f.p),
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
        Op::Sign => x.simd_gt(zero).select(one, x.simd_lt(zero).select(-one, x)),
        Op::IsNan => x.is_nan().select(one, zero),
        _ => V::load_array(x.simd, by_lanes(f, &x.to_array(), &[0.0; LANES], count)),
    });
    all
}

#[inline(always)]
fn binary<S: Simd, const N: usize>(f: Function, mut all: [V<S>; N], y: [V<S>; N], count: usize) -> [V<S>; N] {
    let (zero, one) = (splat(all[0], 0.0), splat(all[0], 1.0));
    for_group!(f.op, all, |i, x| {
        Op::Add => x + y[i],
        Op::Sub => x - y[i],
        Op::Mul => x * y[i],
        Op::Div => x / y[i],
        Op::Min => math::min(x, y[i]),
        Op::Max => math::max(x, y[i]),
        Op::Less => x.simd_lt(y[i]).select(one, zero),
        Op::LessOrEqual => x.simd_le(y[i]).select(one, zero),
        Op::Equal => x.simd_eq(y[i]).select(one, zero),
        Op::NotEqual => x.simd_eq(y[i]).select(zero, one),
        Op::Prelu => math::prelu(x, y[i]),
        Op::KeepIf => y[i].simd_eq(zero).select(splat(x, -0.0), x),
        Op::DropIf => y[i].simd_eq(zero).select(x, splat(x, -0.0)),
        _ => V::load_array(x.simd, by_lanes(f, &x.to_array(), &y[i].to_array(), count)),
    });
    all
}

#[cold]
#[inline(never)]
fn by_lanes(f: Function, x: &[f32; LANES], y: &[f32; LANES], count: usize) -> [f32; LANES] {
    core::array::from_fn(|i| if i < count { f.op.apply(x[i], y[i], f.p, f.q) } else { 0.0 })
}
