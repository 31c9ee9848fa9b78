//! The element-wise operations, and their scalar definitions.
//!
//! [`Op::apply`] is the reference: the compiler folds constants with it, the vector code is tested
//! against it, and operations too rare to vectorise run through it lane by lane.

use crate::words::{word_enum, word_struct};

/// Integers of smaller magnitude than this are exact in an `f32`, as is the test for it.
pub const EXACT_INTEGERS: f32 = 16_777_216.0;

word_enum! {
    /// A function of `x`, of `y` if it is binary, and of the parameters `p` and `q`. Comparisons give 0 or 1.
    #[allow(missing_docs, reason = "the rest are named as in C")]
    Op {
        Identity,
        /// `p·x + q`.
        Affine,
        /// `x`, held between `p` and `q`.
        Clamp,
        /// `x · clamp(x/6 + ½, 0, 1)`.
        HardSwish,
        /// `x`, or `p·(eˣ − 1)` below zero.
        Elu,
        /// `x · sigmoid(x)`.
        Silu,
        /// `x · (1 + erf(x/√2)) / 2`.
        Gelu,
        /// `x` to the power `p`, which is not a whole number.
        Power,
        /// `x`, but the run fails unless its magnitude is under [`EXACT_INTEGERS`].
        Exact,
        Abs, Square, Sqrt, Exp, Ln, Sigmoid, Tanh, Erf, Softplus, Floor, Ceil, Trunc, Sign, IsNan,
        /// To the nearest whole number, and from a half to the even one.
        Round,
        Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh,
        // The binary operations start here.
        Add, Sub, Mul, Div, Min, Max, Pow, Fmod, Less, LessOrEqual, Equal, NotEqual,
        /// `x`, or `x·y` below zero.
        Prelu,
        /// `x` where `y` is not 0; elsewhere −0, which adds nothing to any number.
        KeepIf,
        /// `x` where `y` is 0; elsewhere −0.
        DropIf,
    }
}

word_struct! {
    /// An operation with its two parameters.
    Function {
        op: Op,
        p: f32,
        q: f32,
    }
}

impl Op {
    /// Whether it takes a second tensor.
    pub const fn is_binary(self) -> bool {
        self as u32 >= Self::Add as u32
    }

    /// Whether a contraction can apply it to its sums before they leave the registers or the nearest cache.
    pub const fn is_activation(self) -> bool {
        matches!(self, Self::Identity | Self::Clamp | Self::HardSwish | Self::Prelu | Self::Silu)
    }

    /// Whether it gives 0 or 1 for how its arguments compare.
    pub const fn compares(self) -> bool {
        matches!(self, Self::Less | Self::LessOrEqual | Self::Equal | Self::NotEqual)
    }

    /// Whether its result is one of its arguments, 0 or 1, and so is exact in any type that they are.
    pub const fn only_picks(self) -> bool {
        self.compares() || matches!(self, Self::Min | Self::Max | Self::KeepIf | Self::DropIf)
    }

    /// This operation with parameters.
    pub const fn with(self, p: f32, q: f32) -> Function {
        Function { op: self, p, q }
    }

    /// The result for one element, computed in double precision. NaN goes in and comes out.
    #[cfg_attr(target_os = "none", inline(always))]
    pub fn apply(self, x: f32, y: f32, p: f32, q: f32) -> f32 {
        self.apply_to_doubles(x.into(), y.into(), p.into(), q.into()) as f32
    }

    /// As [`Self::apply`], without the rounding. Firmware has it inlined, to link only the operations that it names.
    #[cfg_attr(target_os = "none", inline(always))]
    pub fn apply_to_doubles(self, x: f64, y: f64, p: f64, q: f64) -> f64 {
        let pick = |condition: bool, yes: f64, no: f64| if condition { yes } else { no };
        let clamp =
            |x: f64, low: f64, high: f64| pick(pick(x < low, low, x) > high, high, pick(x < low, low, x));
        match self {
            Self::Identity | Self::Exact => x,
            Self::Affine => p * x + q,
            Self::Clamp => clamp(x, p, q),
            Self::HardSwish => x * clamp(x / 6.0 + 0.5, 0.0, 1.0),
            Self::Elu => pick(x < 0.0, p * libm::expm1(x), x),
            Self::Silu => x / (1.0 + libm::exp(-x)),
            Self::Gelu => 0.5 * x * libm::erfc(-x * core::f64::consts::FRAC_1_SQRT_2),
            Self::Power => libm::pow(x, p),
            Self::Abs => x.abs(),
            Self::Square => x * x,
            Self::Sqrt => libm::sqrt(x),
            Self::Exp => libm::exp(x),
            Self::Ln => libm::log(x),
            Self::Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
            Self::Tanh => libm::tanh(x),
            Self::Erf => libm::erf(x),
            Self::Softplus => x.max(0.0) + libm::log1p(libm::exp(-x.abs())),
            Self::Floor => libm::floor(x),
            Self::Ceil => libm::ceil(x),
            Self::Trunc => libm::trunc(x),
            Self::Sign => pick(x > 0.0, 1.0, pick(x < 0.0, -1.0, x)),
            Self::IsNan => f64::from(x.is_nan()),
            Self::Round => libm::roundeven(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Tan => libm::tan(x),
            Self::Asin => libm::asin(x),
            Self::Acos => libm::acos(x),
            Self::Atan => libm::atan(x),
            Self::Sinh => libm::sinh(x),
            Self::Cosh => libm::cosh(x),
            Self::Asinh => libm::asinh(x),
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
            Self::Add => x + y,
            Self::Sub => x - y,
            Self::Mul => x * y,
            Self::Div => x / y,
            Self::Min => pick(y < x || y.is_nan(), y, x),
            Self::Max => pick(y > x || y.is_nan(), y, x),
            Self::Pow => libm::pow(x, y),
            Self::Fmod => libm::fmod(x, y),
            Self::Less => f64::from(x < y),
            Self::LessOrEqual => f64::from(x <= y),
            Self::Equal => f64::from(x == y),
            Self::NotEqual => f64::from(x != y),
            Self::Prelu => pick(x < 0.0, x * y, x),
            Self::KeepIf => pick(y == 0.0, -0.0, x),
            Self::DropIf => pick(y == 0.0, x, -0.0),
        }
    }

    /// The result for two integers, which wraps around. Quotients are truncated. `None` for a division by
    /// zero, and for an operation that only floats have.
    #[inline(always)]
    pub fn apply_to_integers(self, x: i64, y: i64) -> Option<i64> {
        Some(match self {
            Self::Identity => x,
            Self::Abs => x.wrapping_abs(),
            Self::Square => x.wrapping_mul(x),
            Self::Sign => x.signum(),
            Self::Add => x.wrapping_add(y),
            Self::Sub => x.wrapping_sub(y),
            Self::Mul => x.wrapping_mul(y),
            Self::Div if y != 0 => x.wrapping_div(y),
            Self::Fmod if y != 0 => x.wrapping_rem(y),
            Self::Pow => return integer_power(x, y),
            Self::Min => x.min(y),
            Self::Max => x.max(y),
            Self::Less => (x < y).into(),
            Self::LessOrEqual => (x <= y).into(),
            Self::Equal => (x == y).into(),
            Self::NotEqual => (x != y).into(),
            Self::KeepIf => x * i64::from(y != 0),
            Self::DropIf => x * i64::from(y == 0),
            _ => return None,
        })
    }
}

fn integer_power(base: i64, exponent: i64) -> Option<i64> {
    // The reciprocal truncates to 0 unless the base is ±1, and is then the base.
    let base = if exponent < 0 { 1_i64.checked_div(base)? } else { base };
    let bits = exponent.unsigned_abs();
    let step = |power: i64, bit: u32| {
        power.wrapping_mul(power).wrapping_mul(if bits >> bit & 1 == 1 { base } else { 1 })
    };
    Some((0..u64::BITS - bits.leading_zeros()).rev().fold(1, step))
}

impl From<Op> for Function {
    fn from(op: Op) -> Self {
        op.with(0.0, 0.0)
    }
}
