//! Each element-wise operation and recurrent cell, as the vector kernels compute it. None has a branch.

use tickwell_plan::format::Function;
use tickwell_plan::{EXACT_INTEGERS, Op};

use super::math::{self, splat};
use super::vector::{V, greater_or_second, less_or_second};
use super::{Float, Work};
use crate::{allowance, frame};

/// A function that is too long to write out at each use. It gets `parameter` as a constant.
fn shared(x: Float<'_>, parameter: f32, function: super::Function) -> Float<'_> {
    V::new(x.simd, Work::Subroutine(function, parameter), &[x.id])
}

/// A Rust expression in `x` and `y`.
fn in_rust<'a>(op: Op, expression: String, x: Float<'a>, y: Float<'a>) -> Float<'a> {
    let source = format!("(x: f32, y: f32) -> f32 {{ {expression} }}");
    V::new(x.simd, Work::Helper(source, allowance::on_doubles(op)), &[x.id, y.id])
}

/// A step of a map. A unary one ignores `y`.
pub(crate) fn apply<'a>(Function { op, p, q }: Function, x: Float<'a>, y: Float<'a>) -> Float<'a> {
    let (one, zero) = (|| splat(x, 1.0), || splat(x, 0.0));
    let exactly = format!("tickwell_embedded::Op::{op:?}.apply(x, y, 0.0, 0.0)");
    match op {
        Op::Identity => x,
        // Adding −0 changes no number.
        Op::Affine if q.to_bits() == (-0.0_f32).to_bits() => x * p,
        Op::Affine if p == 1.0 => x + q,
        Op::Affine => x.mul_add(p, q),
        Op::Clamp => {
            let x = if p == f32::NEG_INFINITY { x } else { greater_or_second(splat(x, p), x) };
            if q == f32::INFINITY { x } else { less_or_second(splat(x, q), x) }
        }
        Op::HardSwish => math::hard_swish(x),
        #[allow(clippy::redundant_closure, reason = "the function itself would have one lifetime only")]
        Op::Elu => shared(x, p, |x, alpha| math::elu(x, alpha)),
        Op::Silu => x * sigmoid(x),
        Op::Gelu => shared(x, 0.0, |x, _| math::gelu(x)),
        Op::Power => apply(Op::Exp.into(), apply(Op::Ln.into(), x, x) * p, x),
        Op::Exact => {
            let check = format!("vcmp.f32 $0, $1; vmrs APSR_nzcv, fpscr; bpl {}b", frame::FAILED);
            x.simd.effect(check, &[x.abs(), splat(x, EXACT_INTEGERS)]);
            x
        }
        Op::Abs => x.abs(),
        Op::Square => x * x,
        Op::Sqrt => x.sqrt(),
        Op::Exp => shared(x, 0.0, |x, _| math::exp(x)),
        Op::Ln => shared(x, 0.0, |x, _| math::ln(x)),
        Op::Sigmoid => sigmoid(x),
        Op::Tanh => tanh(x),
        Op::Erf => shared(x, 0.0, |x, _| math::erf(x)),
        Op::Softplus => shared(x, 0.0, |x, _| math::softplus(x)),
        Op::Floor => shared(x, 0.0, |x, _| floor(x)),
        Op::Ceil => -apply(Op::Floor.into(), -x, x),
        Op::Trunc => shared(x, 0.0, |x, _| floor(x.abs()).copysign(x)),
        Op::Round => shared(x, 0.0, |x, _| round(x)),
        Op::Sign => x.simd_gt(0.0).select(one(), x.simd_lt(0.0).select(splat(x, -1.0), x)),
        Op::IsNan => x.is_nan().select(one(), zero()),
        Op::Sin | Op::Cos => {
            let near = shared(x, f32::from(op == Op::Cos), |x, quarters| math::sine(x, quarters as i32));
            in_rust(op, format!("if x.abs() > {:?} {{ {exactly} }} else {{ y }}", math::SINE_RANGE), x, near)
        }
        Op::Atan => shared(x, 0.0, |x, _| math::atan(x)),
        Op::Add => x + y,
        Op::Sub => x - y,
        Op::Mul => x * y,
        Op::Div => x / y,
        Op::Min => math::min(x, y),
        Op::Max => math::max(x, y),
        Op::Less => x.simd_lt(y).select(one(), zero()),
        Op::LessOrEqual => x.simd_le(y).select(one(), zero()),
        Op::Equal => x.simd_eq(y).select(one(), zero()),
        Op::NotEqual => x.simd_eq(y).select(zero(), one()),
        Op::Prelu => math::prelu(x, y),
        Op::KeepIf => y.simd_eq(0.0).select(splat(x, -0.0), x),
        Op::DropIf => y.simd_eq(0.0).select(x, splat(x, -0.0)),
        _ => in_rust(op, exactly, x, y),
    }
}

/// The last step of a contraction, which has a quicker SiLU of its own.
pub(crate) fn activation<'a>(function: Function, x: Float<'a>, slope: Float<'a>) -> Float<'a> {
    if function.op == Op::Silu { shared(x, 0.0, |x, _| math::silu(x)) } else { apply(function, x, slope) }
}

fn sigmoid(x: Float<'_>) -> Float<'_> {
    shared(x, 0.0, |x, _| math::sigmoid(x))
}

fn tanh(x: Float<'_>) -> Float<'_> {
    shared(x, 0.0, |x, _| math::tanh(x))
}

/// A Cortex-M4 has no instruction for it.
fn round(x: Float<'_>) -> Float<'_> {
    /// A float of this size has no bits for a fraction.
    const WHOLE: f32 = 8_388_608.0;
    let size = x.abs();
    size.simd_lt(WHOLE).select((size + WHOLE - WHOLE).copysign(x), x)
}

fn floor(x: Float<'_>) -> Float<'_> {
    let nearest = round(x);
    nearest.simd_gt(x).select(nearest - 1.0, nearest)
}

/// The next hidden value, from the input's and the last step's share of each gate.
pub(crate) fn gru<'a>(
    given: &[Float<'a>],
    back: &[Float<'a>],
    bias: Float<'a>,
    previous: Float<'a>,
) -> Float<'a> {
    let (update, reset) = (sigmoid(given[0] + back[0]), sigmoid(given[1] + back[1]));
    let candidate = tanh(reset.mul_add(back[2] + bias, given[2]));
    candidate.mul_add(-update + 1.0, update * previous)
}

/// The next hidden value and the next cell.
pub(crate) fn lstm<'a>(given: &[Float<'a>], back: &[Float<'a>], cell: Float<'a>) -> (Float<'a>, Float<'a>) {
    let (input, forget) = (sigmoid(given[0] + back[0]), sigmoid(given[2] + back[2]));
    let cell = input.mul_add(tanh(given[3] + back[3]), forget * cell);
    (sigmoid(given[1] + back[1]) * tanh(cell), cell)
}
