//! Element types, and how a tensor lies in a row.
//!
//! A row holds a tick's inputs, its outputs or its state. It is a slice of 32-bit words, typed as `f32`
//! because most tensors are. Each tensor starts on a word, and is packed in its own type. So the words of
//! other types mean nothing as floats: copy them, compare their bits, and read them through a [`Span`].

use core::cmp::Ordering;
use core::fmt;
use core::ops::{Range, RangeInclusive};
use core::str::FromStr;

use half::f16;

const _: () = assert!(cfg!(target_endian = "little"), "rows and plans are little-endian");

/// Every whole number up to this size is exact in an `f64`.
const EXACT_IN_F64: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// The type of a tensor's elements.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, bytemuck::NoUninit, bytemuck::CheckedBitPattern,
)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "lowercase"))]
#[repr(u32)]
pub enum Dtype {
    /// 32-bit float.
    #[default]
    F32,
    /// 16-bit IEEE float.
    F16,
    /// Unsigned byte.
    U8,
    /// Signed byte.
    I8,
    /// 32-bit integer.
    I32,
    /// 64-bit integer.
    I64,
    /// A byte that is 0 or 1.
    Bool,
    /// 64-bit float.
    F64,
}

impl Dtype {
    /// Every type.
    pub const ALL: &[Self] =
        &[Self::F32, Self::F16, Self::U8, Self::I8, Self::I32, Self::I64, Self::Bool, Self::F64];

    /// Bytes in an element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::F16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// The words of a row that so many elements take, saturating.
    pub const fn words(self, elements: usize) -> usize {
        elements.saturating_mul(self.bytes()).div_ceil(4)
    }

    /// Whether it is a float of any width.
    pub const fn is_float(self) -> bool {
        self.range().is_none()
    }

    /// The values of an integer or boolean type.
    pub const fn range(self) -> Option<RangeInclusive<i64>> {
        match self {
            Self::F32 | Self::F16 | Self::F64 => None,
            Self::U8 => Some(0..=u8::MAX as i64),
            Self::I8 => Some(i8::MIN as i64..=i8::MAX as i64),
            Self::I32 => Some(i32::MIN as i64..=i32::MAX as i64),
            Self::I64 => Some(i64::MIN..=i64::MAX),
            Self::Bool => Some(0..=1),
        }
    }

    /// The low bits of `x`, as an integer type reads them. Other types leave it as it is.
    pub const fn wrap(self, x: i64) -> i64 {
        match self {
            Self::U8 => x as u8 as i64,
            Self::I8 => x as i8 as i64,
            Self::I32 => x as i32 as i64,
            Self::I64 | Self::Bool | Self::F32 | Self::F16 | Self::F64 => x,
        }
    }

    /// Its name in Rust, in JSON and in messages.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::U8 => "u8",
            Self::I8 => "i8",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::Bool => "bool",
            Self::F64 => "f64",
        }
    }

    /// `value` as this type holds it. Floats round, and the other types take only what they hold exactly.
    #[inline]
    pub fn fit(self, value: Scalar) -> Result<Scalar, Unfit> {
        let whole = match (self, value) {
            (Self::F32, _) => return Ok(value.to_f32().into()),
            (Self::F16, _) => return Ok(f16::from_f64_const(value.to_f64()).to_f64_const().into()),
            (Self::F64, _) => return Ok(value.to_f64().into()),
            (_, Scalar::Int(x)) => Some(x),
            // A larger float may be what is left of an integer that was rounded.
            (_, Scalar::Float(x)) => (x.abs() <= EXACT_IN_F64 && x as i64 as f64 == x).then_some(x as i64),
        };
        let held = whole.filter(|x| self.range().is_some_and(|range| range.contains(x)));
        held.map(Scalar::Int).ok_or(Unfit { value, dtype: self })
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How weights, or the keys of a memory, are stored. Arithmetic is in `f32` whichever is chosen.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, bytemuck::NoUninit, bytemuck::CheckedBitPattern,
)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "lowercase"))]
#[repr(u32)]
pub enum Precision {
    /// As the model has them.
    #[default]
    F32,
    /// Half-precision floats.
    F16,
    /// Scaled 8-bit integers.
    Int8,
}

impl Precision {
    /// Every precision.
    pub const ALL: &[Self] = &[Self::F32, Self::F16, Self::Int8];

    /// Bytes in an element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 => 2,
            Self::Int8 => 1,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Int8 => "int8",
        })
    }
}

/// One element of any type. It parses, prints and compares without loss.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(untagged))]
pub enum Scalar {
    /// An integer, or a boolean as 0 or 1.
    Int(i64),
    /// A float.
    Float(f64),
}

impl Scalar {
    /// The nearest `f32`.
    pub const fn to_f32(self) -> f32 {
        match self {
            Self::Int(x) => x as f32,
            Self::Float(x) => x as f32,
        }
    }

    /// The nearest `f64`.
    pub const fn to_f64(self) -> f64 {
        match self {
            Self::Int(x) => x as f64,
            Self::Float(x) => x,
        }
    }
}

impl From<f32> for Scalar {
    fn from(x: f32) -> Self {
        Self::Float(x.into())
    }
}

impl From<f64> for Scalar {
    fn from(x: f64) -> Self {
        Self::Float(x)
    }
}

impl From<i64> for Scalar {
    fn from(x: i64) -> Self {
        Self::Int(x)
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Scalar {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        // Rounding to `f64` keeps the order, and can only make ties, which the whole parts settle.
        let whole = |value: &Self| match *value {
            Self::Int(x) => i128::from(x),
            Self::Float(x) => x as i128,
        };
        Some(self.to_f64().partial_cmp(&other.to_f64())?.then_with(|| whole(self).cmp(&whole(other))))
    }
}

impl FromStr for Scalar {
    type Err = core::num::ParseFloatError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Zero is read as a float, which keeps its sign.
        match text.parse() {
            Ok(0) | Err(_) => text.parse().map(Self::Float),
            Ok(x) => Ok(Self::Int(x)),
        }
    }
}

impl fmt::Display for Scalar {
    /// A float that an `f32` holds has the fewest digits that give that `f32` back.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(x) => fmt::Display::fmt(&x, f),
            Self::Float(x) if f64::from(x as f32) == x => fmt::Debug::fmt(&(x as f32), f),
            Self::Float(x) => fmt::Debug::fmt(&x, f),
        }
    }
}

/// A value that an integer or boolean type cannot hold exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unfit {
    /// The value.
    pub value: Scalar,
    /// The type.
    pub dtype: Dtype,
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { value, dtype } = *self;
        let (least, greatest) = dtype.range().map_or((0, 0), RangeInclusive::into_inner);
        match value {
            _ if dtype == Dtype::Bool => write!(f, "{value} is neither 0 nor 1, and the tensor is boolean"),
            Scalar::Float(x)
                if value >= least.into() && value <= greatest.into() && x.abs() > EXACT_IN_F64 =>
            {
                write!(
                    f,
                    "{value} is a float beyond 2^53, so it may have been rounded; give it as an integer"
                )
            }
            _ => write!(f, "{value} is not a whole number from {least} to {greatest}, as {dtype} needs"),
        }
    }
}

impl core::error::Error for Unfit {}

mod sealed {
    pub trait Sealed {}
}

/// The Rust type of a [`Dtype`].
pub trait Element: Copy + sealed::Sealed + 'static {
    /// That type.
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;
        }
    )*};
}
elements!(f32: F32, f16: F16, u8: U8, i8: I8, i32: I32, i64: I64, bool: Bool, f64: F64);

/// Where a tensor's elements lie in a row. Its methods panic if they are given a row that is too short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Their type.
    pub dtype: Dtype,
    /// The word at which they start.
    pub offset: usize,
    /// How many there are.
    pub elements: usize,
}

impl Span {
    /// The words that it takes. Bytes that are left over in the last are zero.
    #[inline]
    pub const fn words(self) -> Range<usize> {
        self.offset..self.offset.saturating_add(self.dtype.words(self.elements))
    }

    /// Its elements, packed.
    #[inline]
    pub fn bytes(self, row: &[f32]) -> &[u8] {
        &bytemuck::cast_slice(&row[self.words()])[..self.elements * self.dtype.bytes()]
    }

    /// Its elements, packed.
    #[inline]
    pub fn bytes_mut(self, row: &mut [f32]) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut row[self.words()])[..self.elements * self.dtype.bytes()]
    }

    /// The element at `index`, in row-major order.
    #[inline]
    pub fn get(self, row: &[f32], index: usize) -> Scalar {
        use bytemuck::pod_read_unaligned as read;
        let bytes = &self.bytes(row)[index * self.dtype.bytes()..][..self.dtype.bytes()];
        match self.dtype {
            Dtype::F32 => read::<f32>(bytes).into(),
            Dtype::F16 => f16::from_bits(read(bytes)).to_f32_const().into(),
            Dtype::U8 | Dtype::Bool => Scalar::Int(bytes[0].into()),
            Dtype::I8 => Scalar::Int(bytes[0].cast_signed().into()),
            Dtype::I32 => Scalar::Int(read::<i32>(bytes).into()),
            Dtype::I64 => Scalar::Int(read(bytes)),
            Dtype::F64 => Scalar::Float(read(bytes)),
        }
    }

    /// Sets the element at `index` to what [`Dtype::fit`] makes of `value`.
    #[inline]
    pub fn set(self, row: &mut [f32], index: usize, value: Scalar) -> Result<(), Unfit> {
        let bits = match self.dtype.fit(value)? {
            Scalar::Int(x) => x,
            Scalar::Float(x) if self.dtype == Dtype::F16 => f16::from_f64_const(x).to_bits().into(),
            Scalar::Float(x) if self.dtype == Dtype::F64 => x.to_bits().cast_signed(),
            Scalar::Float(x) => (x as f32).to_bits().into(),
        };
        let width = self.dtype.bytes();
        self.bytes_mut(row)[index * width..][..width].copy_from_slice(&bits.to_le_bytes()[..width]);
        Ok(())
    }

    /// Sets each element to the nearest that it can hold to `value(index)`. This suits made-up data.
    pub fn fill(self, row: &mut [f32], mut value: impl FnMut(usize) -> f32) {
        for index in 0..self.elements {
            let nearest = match (value(index), self.dtype.range()) {
                (x, None) => x.into(),
                (x, Some(range)) => (libm::roundf(x) as i64).clamp(*range.start(), *range.end()).into(),
            };
            self.set(row, index, nearest).expect("the type holds it");
        }
    }

    /// Its elements, in row-major order.
    pub fn values(self, row: &[f32]) -> impl ExactSizeIterator<Item = Scalar> + Clone {
        (0..self.elements).map(move |index| self.get(row, index))
    }

    /// The index of the first float that is not finite, or of the first boolean that is neither 0 nor 1.
    pub fn first_invalid(self, row: &[f32]) -> Option<usize> {
        match self.dtype {
            Dtype::F32 => first(&row[self.words()], |x| !x.is_finite()),
            Dtype::F16 => first(bytemuck::cast_slice(self.bytes(row)), |x| !f16::from_bits(x).is_finite()),
            Dtype::F64 => self.values(row).position(|x| !x.to_f64().is_finite()),
            Dtype::Bool => first(self.bytes(row), |x| x > 1),
            Dtype::U8 | Dtype::I8 | Dtype::I32 | Dtype::I64 => None,
        }
    }

    /// Its elements in place. `None` if they are of another type, if a boolean is neither 0 nor 1, or if
    /// they have 8 bytes and the row does not start on a multiple of 8 bytes.
    pub fn slice<T: Element>(self, row: &[f32]) -> Option<&[T]> {
        let start = self.bytes(row).as_ptr().cast::<T>();
        let is_valid =
            T::DTYPE == self.dtype && (T::DTYPE != Dtype::Bool || self.first_invalid(row).is_none());
        // SAFETY: the bytes are `elements` aligned `T`s. Any bits are a number, and booleans were checked.
        (is_valid && start.is_aligned()).then(|| unsafe { core::slice::from_raw_parts(start, self.elements) })
    }

    /// As [`Self::slice`], for writing.
    pub fn slice_mut<T: Element>(self, row: &mut [f32]) -> Option<&mut [T]> {
        self.slice::<T>(row)?;
        // SAFETY: as for `slice`, which accepted these bytes. Whatever `T` is written leaves valid floats.
        Some(unsafe {
            core::slice::from_raw_parts_mut(self.bytes_mut(row).as_mut_ptr().cast(), self.elements)
        })
    }
}

/// A fold has no early exit, so it vectorises. The search runs only if there is something to find.
fn first<T: Copy>(values: &[T], is_bad: impl Fn(T) -> bool) -> Option<usize> {
    let any = crate::SMALL_CORE || values.iter().fold(false, |any, &x| any | is_bad(x));
    any.then(|| values.iter().position(|&x| is_bad(x)))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_holds_its_extremes_and_refuses_what_lies_beyond() {
        for (dtype, range) in Dtype::ALL.iter().filter_map(|&dtype| Some((dtype, dtype.range()?))) {
            let (span, mut row) = (Span { dtype, offset: 1, elements: 3 }, [0.0; 8]);
            let (least, greatest) = range.into_inner();
            span.set(&mut row, 0, least.into()).unwrap();
            span.set(&mut row, 2, greatest.into()).unwrap();
            assert!(span.values(&row).eq([least, 0, greatest].map(Scalar::Int)), "{dtype}");
            assert!((0..8).all(|at| span.words().contains(&at) || row[at].to_bits() == 0), "{dtype}");
            for bad in [0.5, f64::NAN, greatest as f64 + 1.0, least as f64 - 1.0] {
                assert!(span.set(&mut row, 1, bad.into()).is_err(), "{bad} as {dtype}");
            }
        }
    }

    #[test]
    fn integers_beyond_a_double_parse_and_compare_exactly() {
        let (odd, even) = ("9007199254740993".parse::<Scalar>().unwrap(), Scalar::Float(9007199254740992.0));
        assert!(odd > even && odd == Scalar::Int((1 << 53) + 1));
        assert!(Scalar::Int(i64::MAX) < Scalar::Float(i64::MAX as f64));
    }

    #[test]
    fn only_values_of_the_type_are_viewed() {
        let (span, mut row) = (Span { dtype: Dtype::Bool, offset: 0, elements: 3 }, [0.0]);
        span.slice_mut(&mut row).unwrap()[1] = true;
        assert_eq!(span.slice(&row), Some(&[false, true, false][..]));
        assert_eq!(span.slice::<u8>(&row), None);
        span.bytes_mut(&mut row)[2] = 2;
        assert_eq!((span.slice::<bool>(&row), span.first_invalid(&row)), (None, Some(2)));
    }
}
