//! Assembly text that knows what it costs to run.
//!
//! Every instruction enters through [`Code::push`], and every loop through [`Code::append`] with its count. The only
//! other branches skip forwards or end the run. So no run of the text passes its [`Bound`].

use std::ops::{Add, AddAssign, Mul};

/// The most that some code takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bound {
    /// Instructions, with those whose condition fails.
    pub instructions: u64,
    /// Cycles, by [`CYCLE_MODEL`].
    pub cycles: u64,
    /// How many of the instructions are allowances for compiled Rust. The rest are counted one by one.
    pub allowed: u64,
}

/// What [`Bound::cycles`] assumes.
pub const CYCLE_MODEL: &str = "a Cortex-M4's slowest timings, with no wait states, interrupts or overlap";

impl Bound {
    /// For so many instructions of compiled Rust, each at the cost of a load that a branch sometimes follows.
    pub(crate) fn allowance(instructions: u64) -> Self {
        Self { instructions, cycles: 3 * instructions, allowed: instructions }
    }

    /// The part of a budget that its cycles take at a clock rate: over 1 if they do not fit.
    pub fn share(self, clock_hz: u64, budget_ns: u64) -> f64 {
        self.cycles as f64 * 1e9 / (clock_hz as f64 * budget_ns as f64)
    }

    pub(crate) fn max(self, other: Self) -> Self {
        self.with(other, u64::max)
    }

    fn with(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            instructions: join(self.instructions, other.instructions),
            cycles: join(self.cycles, other.cycles),
            allowed: join(self.allowed, other.allowed),
        }
    }
}

impl Add for Bound {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.with(other, u64::saturating_add)
    }
}

impl AddAssign for Bound {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<u64> for Bound {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        self.with(Self { instructions: times, cycles: times, allowed: times }, u64::saturating_mul)
    }
}

/// The cycles of one instruction on a Cortex-M4. Every branch is taken and refills the pipeline in 3, no load overlaps
/// its neighbour, and every floating-point result is waited for.
fn cycles(instruction: &str) -> u64 {
    let (name, operands) = instruction.split_once(' ').unwrap_or((instruction, ""));
    let is = |names: &[&str]| names.iter().any(|start| name.starts_with(start));
    let refill = if operands.contains("pc") { 3 } else { 0 };
    refill
        + match name {
            _ if operands.ends_with('}') => 1 + listed(operands),
            "b" | "bl" | "bx" | "beq" | "bne" | "bhs" | "bpl" | "bvs" => 4,
            _ if is(&["vdiv", "vsqrt"]) => 15,
            _ if is(&["vfma"]) => 4,
            // These may be unaligned, or move two words.
            _ if is(&["ldr", "str"]) && !operands.contains("[sp") => 3,
            _ if is(&["ldr", "str", "vldr", "vstr", "vadd", "vsub", "vmul", "vcvt", "mla", "mls"]) => 2,
            "vmov" => operands.split(',').count() as u64 / 2,
            _ => 1,
        }
}

/// How many registers a list such as `{r4-r11, lr}` has.
fn listed(operands: &str) -> u64 {
    let list = operands.split(['{', '}']).nth(1).unwrap_or_default();
    let number =
        |register: &str| register.trim()[1..].parse::<u64>().expect("a range is of numbered registers");
    list.split(',')
        .map(|part| part.split_once('-').map_or(1, |(low, high)| number(high) - number(low) + 1))
        .sum()
}

/// Instructions, labels and literals, one to a line.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Code {
    pub lines: Vec<String>,
    pub bound: Bound,
}

/// Adds instructions, between which stands `; `, to anything that has `push`.
macro_rules! emit {
    ($code:expr, $($text:tt)*) => { $code.push(&format!($($text)*)) };
}
pub(crate) use emit;

impl Code {
    pub fn push(&mut self, instructions: &str) {
        for instruction in instructions.split("; ") {
            self.bound += Bound { instructions: 1, cycles: cycles(instruction), allowed: 0 };
            self.lines.push(instruction.into());
        }
    }

    pub fn label(&mut self, number: usize) {
        self.lines.push(format!("{number}:"));
    }

    /// Adds code that runs so many `times`.
    pub fn append(&mut self, code: Self, times: usize) {
        self.lines.extend(code.lines);
        self.bound += code.bound * times as u64;
    }

    /// Sets a register, and leaves the flags alone.
    pub fn set(&mut self, register: usize, value: u32) {
        emit!(self, "movw r{register}, #{}", value & 0xffff);
        if value > 0xffff {
            emit!(self, "movt r{register}, #{}", value >> 16);
        }
    }

    /// Adds to a register, with no other one. It may change the flags.
    pub fn advance(&mut self, register: usize, by: i64) {
        let (verb, mut rest) = (if by < 0 { "sub" } else { "add" }, by.unsigned_abs() as u32);
        while rest > 0xfff {
            // An immediate is a byte at any shift.
            let top = rest & 0xff00_0000 >> rest.leading_zeros();
            emit!(self, "{verb} r{register}, r{register}, #{top}");
            rest -= top;
        }
        match rest {
            0 => {}
            1..=0xff => emit!(self, "{verb}s r{register}, #{rest}"),
            _ => emit!(self, "{verb}w r{register}, r{register}, #{rest}"),
        }
    }
}

#[test]
fn a_loop_costs_its_body_each_time() {
    let (mut code, mut body) = (Code::default(), Code::default());
    body.push("vldmia r1!, {s16-s23}; vfma.f32 s0, s16, s24; subs r3, #1; bne 10b");
    code.append(body, 100);
    code.push("pop {r4-r11, pc}");
    assert_eq!(code.bound, Bound { instructions: 401, cycles: 100 * (9 + 4 + 1 + 4) + 13, allowed: 0 });
}
