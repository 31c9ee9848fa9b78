//! Casts, and arithmetic on integers and doubles, on operands of any type.
//!
//! A block of lanes is widened to `f32`, `f64` or `i64`, worked on, and narrowed again. So the code grows with
//! the number of types and not with its square. These kernels touch nothing outside their nests.

use fearless_simd::Simd;
use half::f16;

use super::{Memory, Outer, vectorized};
use crate::format::{Call, Convert, Integer, LANE, ROW, Typed};
use crate::op::Op;
use crate::tensor::Dtype;

/// The most lanes in a block.
const BLOCK: usize = 128;

/// Evaluates `$body` with `$T` as the type that a `Dtype` is stored in.
macro_rules! with_stored {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_stored!($dtype, $T, $body, F32: f32, F16: f16, U8: u8, I8: i8, I32: i32, I64: i64, Bool: Flag, F64: f64)
    };
    ($dtype:expr, $T:ident, $body:expr, $($variant:ident: $type:ty),*) => {
        match $dtype {$(Dtype::$variant => {
            type $T = $type;
            $body
        })*}
    };
}

/// Returns false if a float is beyond the integer type that it is cast to.
///
/// # Safety
/// See [the module](super).
pub(crate) unsafe fn convert<S: Simd>(simd: S, memory: &Memory, call: &Call, k: &Convert) -> bool {
    let (out, source) = (k.out, k.source);
    let is_contiguous = out.operand.strides[LANE] == 1 && source.operand.strides[LANE] == 1;
    // SAFETY: the caller's promise.
    unsafe {
        if out.dtype == source.dtype && is_contiguous {
            with_stored!(out.dtype, T => copy::<T>(memory, call, k));
            true
        } else if out.dtype == Dtype::F64 || source.dtype == Dtype::F64 {
            convert_through::<S, f64>(simd, memory, call, k)
        } else if out.dtype.is_float() || source.dtype.is_float() {
            convert_through::<S, f32>(simd, memory, call, k)
        } else {
            convert_through::<S, i64>(simd, memory, call, k)
        }
    }
}

/// # Safety
/// As for [`convert`]. Both operands are of `T`s, and contiguous along the lanes.
unsafe fn copy<T: Copy>(memory: &Memory, call: &Call, k: &Convert) {
    for Block { outer, row, lanes, .. } in blocks(call, usize::MAX) {
        let [to, from] =
            [k.out, k.source].map(|typed| memory.typed::<T>(&typed.operand, outer).to(row, 0).at);
        // SAFETY: the row is in the nest.
        unsafe { to.cast::<u8>().copy_from(from.cast(), lanes * size_of::<T>()) };
    }
}

/// # Safety
/// As for [`convert`].
unsafe fn convert_through<S: Simd, W: Wide>(simd: S, memory: &Memory, call: &Call, k: &Convert) -> bool {
    let mut values = [W::default(); BLOCK];
    // SAFETY: blocks lie in the nest.
    blocks(call, BLOCK).all(|block| unsafe {
        vectorized!(simd, {
            block.load(memory, &k.source, &mut values);
            block.store(memory, &k.out, &values)
        })
    })
}

/// Returns false if it divides by zero.
///
/// # Safety
/// See [the module](super).
pub(crate) unsafe fn integer<S: Simd>(simd: S, memory: &Memory, call: &Call, k: &Integer) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        if k.out.dtype == Dtype::F64 {
            compute(simd, memory, call, k, apply_to_doubles)
        } else {
            compute(simd, memory, call, k, apply)
        }
    }
}

/// # Safety
/// As for [`integer`].
unsafe fn compute<S: Simd, W: Wide>(
    simd: S,
    memory: &Memory,
    call: &Call,
    k: &Integer,
    apply: impl Fn(Op, &mut [W], &[W]) -> bool,
) -> bool {
    let (mut x, mut y) = ([W::default(); BLOCK], [W::default(); BLOCK]);
    // SAFETY: blocks lie in the nest.
    blocks(call, BLOCK).all(|block| unsafe {
        vectorized!(simd, {
            block.load(memory, &k.x, &mut x);
            block.load(memory, &k.y, &mut y);
            apply(k.op, &mut x[..block.lanes], &y) && block.store(memory, &k.out, &x)
        })
    })
}

/// A [`Convert`] of one element, for code that walks the nest itself. Returns false as that call fails.
///
/// # Safety
/// Each address holds an element of its type.
#[inline(always)]
pub unsafe fn convert_element(out: (Dtype, *mut u8), source: (Dtype, *const u8)) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        if out.0 == Dtype::F64 || source.0 == Dtype::F64 {
            write(out, read::<f64>(source))
        } else if out.0.is_float() || source.0.is_float() {
            write(out, read::<f32>(source))
        } else {
            write(out, read::<i64>(source))
        }
    }
}

/// The same for an [`Integer`].
///
/// # Safety
/// Each address holds an element of its type.
#[inline(always)]
pub unsafe fn integer_element(op: Op, out: (Dtype, *mut u8), [x, y]: [(Dtype, *const u8); 2]) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        match out.0 {
            Dtype::F64 => write(out, op.apply_to_doubles(read(x), read(y), 0.0, 0.0)),
            _ => op.apply_to_integers(read(x), read(y)).is_some_and(|result| write(out, result)),
        }
    }
}

/// # Safety
/// The address holds an element of the type.
#[inline(always)]
unsafe fn read<W: Wide>((dtype, at): (Dtype, *const u8)) -> W {
    // SAFETY: the caller's promise.
    with_stored!(dtype, T => W::widen(unsafe { at.cast::<T>().read_unaligned() }))
}

/// # Safety
/// The address holds an element of the type.
#[inline(always)]
unsafe fn write<W: Wide>((dtype, at): (Dtype, *mut u8), value: W) -> bool {
    with_stored!(dtype, T => {
        // SAFETY: the caller's promise.
        unsafe { at.cast::<T>().write_unaligned(value.narrow()) };
        value.fits::<T>()
    })
}

fn apply_to_doubles(op: Op, x: &mut [f64], y: &[f64]) -> bool {
    let pairs = x.iter_mut().zip(y);
    match op {
        Op::Add => pairs.for_each(|(x, y)| *x += y),
        Op::Mul => pairs.for_each(|(x, y)| *x *= y),
        _ => pairs.for_each(|(x, &y)| *x = op.apply_to_doubles(*x, y, 0.0, 0.0)),
    }
    true
}

/// The common operations get a loop each, in which the choice of operation folds away.
#[inline(always)]
fn apply(op: Op, x: &mut [i64], y: &[i64]) -> bool {
    #[inline(always)]
    fn each(op: Op, x: &mut [i64], y: &[i64]) -> bool {
        for (x, &y) in x.iter_mut().zip(y) {
            let Some(result) = op.apply_to_integers(*x, y) else { return false };
            *x = result;
        }
        true
    }
    match op {
        Op::Add => each(Op::Add, x, y),
        Op::Sub => each(Op::Sub, x, y),
        Op::Mul => each(Op::Mul, x, y),
        Op::Less => each(Op::Less, x, y),
        Op::LessOrEqual => each(Op::LessOrEqual, x, y),
        Op::Equal => each(Op::Equal, x, y),
        _ => each(op, x, y),
    }
}

/// Neighbouring lanes of one row.
#[derive(Clone, Copy)]
struct Block {
    outer: Outer,
    row: usize,
    first: usize,
    lanes: usize,
}

/// The nest, in blocks of at most `most` lanes.
fn blocks(call: &Call, most: usize) -> impl Iterator<Item = Block> {
    let (rows, lanes) = (call.extent(ROW), call.extent(LANE));
    call.outer_loops(false).flat_map(move |outer| (0..rows).map(move |row| (outer, row))).flat_map(
        move |(outer, row)| {
            (0..lanes).step_by(most).map(move |first| Block {
                outer,
                row,
                first,
                lanes: most.min(lanes - first),
            })
        },
    )
}

impl Block {
    /// # Safety
    /// The block is in a nest over which `from` was verified.
    #[inline(always)]
    unsafe fn load<W: Wide>(self, memory: &Memory, from: &Typed, values: &mut [W; BLOCK]) {
        with_stored!(from.dtype, T => {
            let start = memory.typed::<T>(&from.operand, self.outer).to(self.row, self.first);
            // SAFETY: the caller's promise. A region is only aligned to words.
            let read = |at: isize| W::widen(unsafe { start.at.offset(at).read_unaligned() });
            match (start.lane, &mut values[..self.lanes]) {
                (0, values) => values.fill(read(0)),
                (1, values) => for (lane, value) in (0..).zip(values) { *value = read(lane) },
                (stride, values) => for (lane, value) in (0..).zip(values) { *value = read(lane * stride) },
            }
        })
    }

    /// Returns whether the type could hold every value.
    ///
    /// # Safety
    /// The block is in a nest over which `to` was verified.
    #[inline(always)]
    unsafe fn store<W: Wide>(self, memory: &Memory, to: &Typed, values: &[W; BLOCK]) -> bool {
        let values = &values[..self.lanes];
        with_stored!(to.dtype, T => {
            let start = memory.typed::<T>(&to.operand, self.outer).to(self.row, self.first);
            // SAFETY: the caller's promise. A region is only aligned to words.
            let write = |at: isize, value: &W| unsafe { start.at.offset(at).write_unaligned(value.narrow()) };
            match start.lane {
                1 => for (lane, value) in (0..).zip(values) { write(lane, value) },
                stride => for (lane, value) in (0..).zip(values) { write(lane * stride, value) },
            }
            values.iter().fold(true, |all, value| all & value.fits::<T>())
        })
    }
}

/// What a block is worked on as.
trait Wide: Copy + Default {
    fn widen<T: Stored>(element: T) -> Self;
    fn narrow<T: Stored>(self) -> T;
    fn fits<T: Stored>(self) -> bool;
}

impl Wide for f32 {
    #[inline]
    fn widen<T: Stored>(element: T) -> Self {
        element.to_float()
    }

    #[inline]
    fn narrow<T: Stored>(self) -> T {
        T::from_float(self)
    }

    #[inline]
    fn fits<T: Stored>(self) -> bool {
        T::holds(self.into())
    }
}

impl Wide for f64 {
    #[inline]
    fn widen<T: Stored>(element: T) -> Self {
        element.to_double()
    }

    #[inline]
    fn narrow<T: Stored>(self) -> T {
        T::from_double(self)
    }

    #[inline]
    fn fits<T: Stored>(self) -> bool {
        T::holds(self)
    }
}

impl Wide for i64 {
    #[inline]
    fn widen<T: Stored>(element: T) -> Self {
        element.to_integer()
    }

    #[inline]
    fn narrow<T: Stored>(self) -> T {
        T::from_integer(self)
    }

    #[inline]
    fn fits<T: Stored>(self) -> bool {
        true
    }
}

/// An element in memory. Its conversions are Rust's `as`.
trait Stored: Copy {
    fn to_float(self) -> f32;
    fn to_integer(self) -> i64;
    fn from_float(x: f32) -> Self;
    fn from_double(x: f64) -> Self;
    fn from_integer(x: i64) -> Self;

    #[inline]
    fn to_double(self) -> f64 {
        self.to_float().into()
    }

    /// Whether a cast from this float is defined.
    #[inline]
    fn holds(_: f64) -> bool {
        true
    }
}

macro_rules! stored {
    ($($type:ty: $holds:expr),*) => {$(
        impl Stored for $type {
            #[inline]
            fn to_float(self) -> f32 { self as _ }
            #[inline]
            fn to_integer(self) -> i64 { self as _ }
            #[inline]
            fn from_float(x: f32) -> Self { x as _ }
            #[inline]
            fn from_integer(x: i64) -> Self { x as _ }
            #[inline]
            fn to_double(self) -> f64 { self as _ }
            #[inline]
            fn from_double(x: f64) -> Self { x as _ }
            #[inline]
            fn holds(x: f64) -> bool { $holds(x) }
        }
    )*};
}
stored! {
    f32: |_| true,
    f64: |_| true,
    u8: |x| (x > -1.0) & (x < 256.0),
    i8: |x| (x > -129.0) & (x < 128.0),
    i32: |x| (x > i32::MIN as f64 - 1.0) & (x < -(i32::MIN as f64)),
    i64: |x| (i64::MIN as f64..-(i64::MIN as f64)).contains(&x)
}

/// Converted in software, which gives the same bits on every CPU.
impl Stored for f16 {
    /// It has no branch, so a loop over it is vectorised.
    #[inline]
    fn to_float(self) -> f32 {
        const LEAST_NORMAL: u32 = (127 - 14) << 23;
        let bits = u32::from(self.to_bits());
        let (sign, fields) = ((bits & 0x8000) << 16, (bits & 0x7fff) << 13);
        let subnormal = (f32::from_bits(fields + LEAST_NORMAL) - f32::from_bits(LEAST_NORMAL)).to_bits();
        let special = fields | f32::INFINITY.to_bits() | u32::from(fields > 31 << 23) << 22;
        let finite = if fields < 1 << 23 { subnormal } else { fields + ((127 - 15) << 23) };
        f32::from_bits(sign | if fields >= 31 << 23 { special } else { finite })
    }

    #[inline]
    fn to_integer(self) -> i64 {
        self.to_float() as i64
    }

    #[inline]
    fn from_float(x: f32) -> Self {
        Self::from_f32_const(x)
    }

    #[inline]
    fn from_double(x: f64) -> Self {
        Self::from_f64_const(x)
    }

    #[inline]
    fn from_integer(x: i64) -> Self {
        Self::from_float(x as f32)
    }
}

/// A boolean that may hold any byte, since a plan must be safe on any input.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Flag(u8);

impl Stored for Flag {
    #[inline]
    fn to_float(self) -> f32 {
        (self.0 != 0).into()
    }

    #[inline]
    fn to_integer(self) -> i64 {
        (self.0 != 0).into()
    }

    #[inline]
    fn from_float(x: f32) -> Self {
        Self((x != 0.0).into())
    }

    #[inline]
    fn from_double(x: f64) -> Self {
        Self((x != 0.0).into())
    }

    #[inline]
    fn from_integer(x: i64) -> Self {
        Self((x != 0).into())
    }
}

#[test]
fn every_half_precision_float_is_widened_exactly() {
    for half in (0..=u16::MAX).map(f16::from_bits) {
        assert_eq!(half.to_float().to_bits(), half.to_f32_const().to_bits(), "{half}");
    }
}
