//! Stand-ins for the vector types, under the same names. Each holds one element, and records what is done to it.

use std::ops::{Add, BitAnd, BitXor, Div, Mul, Neg, Shl, Shr, Sub, SubAssign};

use super::{Bank, FLOAT, INTEGER, Node, Work};

pub(crate) trait Simd: Copy {
    /// Returns the node's number.
    fn record(self, node: Node) -> usize;
}

/// The result of a node, in a register of one bank.
#[derive(Clone, Copy)]
pub(crate) struct Value<S, const BANK: Bank> {
    pub simd: S,
    pub id: usize,
}

pub(crate) type V<S> = Value<S, FLOAT>;
#[allow(non_camel_case_types, reason = "it stands in for the type of this name")]
pub(crate) type i32x16<S> = Value<S, INTEGER>;

/// A value, or a number that becomes one.
pub(crate) trait Argument<S, const BANK: Bank>: Copy {
    fn node(self, simd: S) -> usize;
    fn bits(self) -> Option<u32>;
}

impl<S: Simd, const BANK: Bank> Argument<S, BANK> for Value<S, BANK> {
    fn node(self, _: S) -> usize {
        self.id
    }

    fn bits(self) -> Option<u32> {
        None
    }
}

macro_rules! numbers {
    ($($type:ty: $bank:ident),*) => {$(
        impl<S: Simd> Argument<S, $bank> for $type {
            fn node(self, simd: S) -> usize {
                Value::<S, $bank>::new(simd, Work::Constant(bytemuck::cast(self)), &[]).id
            }

            fn bits(self) -> Option<u32> {
                Some(bytemuck::cast(self))
            }
        }
    )*};
}
numbers!(f32: FLOAT, i32: INTEGER);

/// What a conversion gives.
pub(crate) trait Converted<S> {
    fn from_text(simd: S, text: &str, from: usize) -> Self;
}

impl<S: Simd, const BANK: Bank> Converted<S> for Value<S, BANK> {
    fn from_text(simd: S, text: &str, from: usize) -> Self {
        Self::new(simd, Work::Text(text.into()), &[from])
    }
}

impl<S: Simd, const BANK: Bank> Value<S, BANK> {
    pub fn new(simd: S, work: Work, arguments: &[usize]) -> Self {
        Self { simd, id: simd.record(Node(work, arguments.into(), Some(BANK))) }
    }

    pub fn bitcast<T: Converted<S>>(self) -> T {
        T::from_text(self.simd, "vmov $d, $0", self.id)
    }

    fn unary(self, name: &str) -> Self {
        Self::new(self.simd, Work::Text(format!("{name} $d, $0")), &[self.id])
    }

    fn binary(self, name: &str, other: impl Argument<S, BANK>) -> Self {
        match other.bits() {
            Some(byte @ 0..=255) if BANK == INTEGER => {
                Self::new(self.simd, Work::Text(format!("{name} $d, $0, #{byte}")), &[self.id])
            }
            _ => Self::new(
                self.simd,
                Work::Text(format!("{name} $d, $0, $1")),
                &[self.id, other.node(self.simd)],
            ),
        }
    }

    fn compare(self, condition: &'static str, other: impl Argument<S, BANK>) -> Mask<S> {
        let other = (other.bits() != Some(0)).then(|| other.node(self.simd));
        Mask { simd: self.simd, bank: BANK, condition, left: self.id, right: other }
    }

    pub fn simd_eq(self, other: impl Argument<S, BANK>) -> Mask<S> {
        self.compare("eq", other)
    }
}

impl<S: Simd> V<S> {
    pub fn splat(simd: S, value: f32) -> Self {
        Self { simd, id: value.node(simd) }
    }

    pub fn mul_add(self, factor: impl Argument<S, FLOAT>, addend: impl Argument<S, FLOAT>) -> Self {
        let arguments = [addend.node(self.simd), self.id, factor.node(self.simd)];
        Self::new(self.simd, Work::Update("vfma.f32 $d, $1, $2".into()), &arguments)
    }

    pub fn abs(self) -> Self {
        self.unary("vabs.f32")
    }

    pub fn sqrt(self) -> Self {
        self.unary("vsqrt.f32")
    }

    pub fn copysign(self, sign: Self) -> Self {
        let (size, sign): (i32x16<S>, i32x16<S>) = (self.abs().bitcast(), sign.bitcast());
        (size ^ ((sign >> 31) << 31)).bitcast()
    }

    pub fn simd_lt(self, other: impl Argument<S, FLOAT>) -> Mask<S> {
        self.compare("mi", other)
    }

    pub fn simd_le(self, other: impl Argument<S, FLOAT>) -> Mask<S> {
        self.compare("ls", other)
    }

    pub fn simd_gt(self, other: impl Argument<S, FLOAT>) -> Mask<S> {
        self.compare("gt", other)
    }

    pub fn is_nan(self) -> Mask<S> {
        self.compare("vs", 0.0)
    }
}

impl<S: Simd> i32x16<S> {
    pub fn to_float<T: Converted<S>>(self) -> T {
        T::from_text(self.simd, "vmov $d, $0; vcvt.f32.s32 $d, $d", self.id)
    }
}

/// A comparison, which is made where it is used. Without a right side it is with zero.
#[derive(Clone, Copy)]
pub(crate) struct Mask<S> {
    simd: S,
    bank: Bank,
    condition: &'static str,
    left: usize,
    right: Option<usize>,
}

impl<S: Simd> Mask<S> {
    /// It takes as many instructions either way.
    pub fn select(self, yes: V<S>, no: V<S>) -> V<S> {
        let (condition, right) = (self.condition, if self.right.is_some() { "$3" } else { "#0" });
        let test = match self.bank {
            FLOAT => format!("vcmp.f32 $2, {right}; vmrs APSR_nzcv, fpscr"),
            _ => format!("cmp $2, {right}"),
        };
        let arguments: Vec<usize> = [no.id, yes.id, self.left].into_iter().chain(self.right).collect();
        V::new(
            self.simd,
            Work::Update(format!("{test}; it {condition}; vmov{condition}.f32 $d, $1")),
            &arguments,
        )
    }
}

pub(super) fn greater_or_second<S: Simd>(first: V<S>, second: V<S>) -> V<S> {
    first.simd_gt(second).select(first, second)
}

pub(super) fn less_or_second<S: Simd>(first: V<S>, second: V<S>) -> V<S> {
    first.simd_lt(second).select(first, second)
}

macro_rules! operators {
    ($bank:ident: $($trait:ident $method:ident $name:literal),*) => {$(
        impl<S: Simd, A: Argument<S, $bank>> $trait<A> for Value<S, $bank> {
            type Output = Self;

            fn $method(self, other: A) -> Self {
                self.binary($name, other)
            }
        }
    )*};
}
operators!(FLOAT: Add add "vadd.f32", Sub sub "vsub.f32", Mul mul "vmul.f32", Div div "vdiv.f32");
operators!(INTEGER: Add add "add", Sub sub "sub", BitAnd bitand "and", BitXor bitxor "eor", Shl shl "lsl", Shr shr "asr");

impl<S: Simd> Neg for V<S> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary("vneg.f32")
    }
}

impl<S: Simd> SubAssign for V<S> {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}
