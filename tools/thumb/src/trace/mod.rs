//! Arithmetic on one element, written as Rust and traced into instructions.
//!
//! The functions in [`math`] are the vector kernels' own source. Compiled against the stand-ins in [`vector`], they
//! record each operation in place of doing it. So a microcontroller does the same operations in the same order.

mod functions;
#[allow(dead_code, reason = "the vector kernels may use more of it")]
#[path = "../../../../runtime/plan/src/kernels/math.rs"]
mod math;
pub(crate) mod vector;

use std::cell::RefCell;
use std::ops::Range;

pub(crate) use self::functions::{activation, apply, gru, lstm};
use self::vector::{Simd, V, i32x16};
use crate::code::emit;
use crate::routine::{Routine, TEMPORARIES};

/// The registers of a kernel's floats, which outlast any call, and those of a subroutine's.
const KEPT: Range<usize> = 16..32;
const CLOBBERED: Range<usize> = 0..16;

pub(crate) type Float<'a> = V<&'a Trace>;
type Function = for<'a> fn(Float<'a>, f32) -> Float<'a>;

/// The letter of a kind of register.
pub(crate) type Bank = char;
const FLOAT: Bank = 's';
const INTEGER: Bank = 'r';

pub(crate) enum Work {
    /// It is in this register already.
    Given(usize),
    Constant(u32),
    /// Instructions in which `$d` is the result, and `$0` to `$3` are the arguments.
    Text(String),
    /// The same, which find their first argument in the result's register.
    Update(String),
    /// Of a tensor, at an offset: a float, or a byte.
    Load(usize, i64),
    Store(usize),
    /// With the argument and the result in `s0`.
    Subroutine(Function, f32),
    /// A Rust function of two floats, with the most instructions that it takes.
    Helper(String, u64),
}

/// An operation, the nodes that it takes, and where its result goes if it has one.
pub(crate) struct Node(pub Work, pub Vec<usize>, pub Option<Bank>);

#[derive(Default)]
pub(crate) struct Trace(RefCell<Vec<Node>>);

impl Simd for &Trace {
    fn record(self, node: Node) -> usize {
        self.0.borrow_mut().push(node);
        self.0.borrow().len() - 1
    }
}

impl Trace {
    pub fn given(&self, register: usize) -> Float<'_> {
        V::new(self, Work::Given(register), &[])
    }

    pub fn load(&self, tensor: usize, offset: i64) -> Float<'_> {
        V::new(self, Work::Load(tensor, offset), &[])
    }

    pub fn load_byte(&self, tensor: usize) -> Float<'_> {
        i32x16::new(self, Work::Load(tensor, 0), &[]).to_float()
    }

    pub fn store(&self, tensor: usize, value: Float<'_>) {
        self.record(Node(Work::Store(tensor), vec![value.id], None));
    }

    /// Stores a float rounded to even, moved by `zero`, and held within a byte.
    pub fn store_byte(&self, tensor: usize, value: Float<'_>, zero: u8) {
        let rounded = V::new(self, Work::Text("vcvtr.s32.f32 $d, $0".into()), &[value.id]);
        let text = format!("vmov $d, $0; ssat $d, #16, $d; add $d, $d, #{zero}; usat $d, #8, $d");
        let byte = i32x16::new(self, Work::Text(text), &[rounded.id]);
        self.record(Node(Work::Store(tensor), vec![byte.id], None));
    }

    /// Instructions with no result.
    pub fn effect(&self, text: String, arguments: &[Float<'_>]) {
        self.record(Node(Work::Text(text), arguments.iter().map(|x| x.id).collect(), None));
    }
}

impl Routine<'_> {
    /// Writes the instructions for what `body` does.
    pub fn compute(&mut self, body: impl FnOnce(&Trace)) {
        self.compute_in(KEPT, body);
    }

    fn compute_in(&mut self, floats: Range<usize>, body: impl FnOnce(&Trace)) {
        let trace = Trace::default();
        body(&trace);
        let nodes = trace.0.into_inner();
        // The register of each node, and the last node that reads it.
        let mut places: Vec<(Bank, usize, usize)> = Vec::new();
        for (id, Node(work, arguments, bank)) in nodes.iter().enumerate() {
            let last_use = nodes.iter().rposition(|node| node.1.contains(&id)).unwrap_or(id);
            let bank = bank.unwrap_or(' ');
            let free_at = |moment: usize| {
                let is_free = |&register: &usize| {
                    !places.iter().any(|&(b, r, last)| (b, r) == (bank, register) && last >= moment)
                };
                let mut pool = if bank == INTEGER { TEMPORARIES..13 } else { floats.clone() };
                pool.find(is_free).expect("no function has so many values at once")
            };
            let register = match work {
                &Work::Given(register) => register,
                Work::Update(_) if places[arguments[0]].2 == id => places[arguments[0]].1,
                // Its first argument is copied before the others are read.
                Work::Update(_) => free_at(id),
                _ => free_at(id + 1),
            };
            let arguments: Vec<_> = arguments.iter().map(|&node| (places[node].0, places[node].1)).collect();
            self.perform(work, &arguments, (bank, register));
            places.push((bank, register, last_use));
        }
    }

    fn perform(&mut self, work: &Work, arguments: &[(Bank, usize)], (bank, result): (Bank, usize)) {
        match work {
            Work::Given(_) => {}
            &Work::Constant(bits) if bank == FLOAT => self.constant(result, f32::from_bits(bits)),
            &Work::Constant(bits) => self.code.set(result, bits),
            Work::Text(text) | Work::Update(text) => {
                if matches!(work, Work::Update(_)) {
                    self.copy(result, arguments[0].1);
                }
                let name = |text: String, (at, (bank, register))| {
                    text.replace(&format!("${at}"), &format!("{bank}{register}"))
                };
                self.push(
                    &arguments
                        .iter()
                        .copied()
                        .enumerate()
                        .fold(text.replace("$d", &format!("{bank}{result}")), name),
                );
            }
            &Work::Load(tensor, offset) if bank == FLOAT => self.floats("ld", (tensor, offset), result, 1),
            &Work::Load(tensor, offset) => self.integers(&format!("ldrb r{result}"), (tensor, offset), 1),
            &Work::Store(tensor) => match arguments[0] {
                (FLOAT, register) => self.floats("st", (tensor, 0), register, 1),
                (_, register) => self.integers(&format!("strb r{register}"), (tensor, 0), 1),
            },
            &Work::Subroutine(function, parameter) => {
                let mut callee = Routine::new(self.library, Vec::new());
                callee.compute_in(CLOBBERED, |trace| {
                    trace.effect("vmov.f32 s0, $0".into(), &[function(trace.given(0), parameter)]);
                });
                let call = callee.finish();
                self.copy(0, arguments[0].1);
                self.code.append(call, 1);
                self.copy(result, 0);
            }
            Work::Helper(source, allowance) => {
                arguments.iter().enumerate().for_each(|(at, argument)| self.copy(at, argument.1));
                self.call_helper(source.clone(), *allowance, "");
                self.copy(result, 0);
            }
        }
    }

    fn copy(&mut self, to: usize, from: usize) {
        if to != from {
            emit!(self, "vmov.f32 s{to}, s{from}");
        }
    }
}
