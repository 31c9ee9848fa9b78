//! Arithmetic on one element, written as Rust and traced into instructions.
//!
//! The functions in [`math`] are the vector kernels' own source. Compiled against the stand-ins in [`vector`], they
//! record each operation in place of doing it. So a microcontroller does the same operations in the same order.

mod functions;
#[allow(dead_code, reason = "the vector kernels may use more of it")]
#[path = "../../../../runtime/plan/src/kernels/math.rs"]
mod math;
mod registers;
pub(crate) mod vector;

use std::cell::RefCell;

pub(crate) use self::functions::{activation, apply, gru, lstm};
use self::vector::{Simd, V, i32x16};

pub(crate) type Float<'a> = V<&'a Trace>;
type Function = for<'a> fn(Float<'a>, f32) -> Float<'a>;

/// The letter of a kind of register.
pub(crate) type Bank = char;
const FLOAT: Bank = 's';
const INTEGER: Bank = 'r';

pub(crate) enum Work {
    /// It is in this register already.
    Given(usize),
    /// It must end up in this one.
    Leave(usize),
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
        let mut nodes = self.0.borrow_mut();
        let is_same = |old: &Node| match (&old.0, &node.0) {
            (Work::Constant(a), Work::Constant(b)) => a == b && old.2 == node.2,
            (Work::Given(a), Work::Given(b)) => a == b,
            _ => false,
        };
        nodes.iter().position(is_same).unwrap_or_else(|| {
            nodes.push(node);
            nodes.len() - 1
        })
    }
}

impl Trace {
    pub fn given(&self, register: usize) -> Float<'_> {
        V::new(self, Work::Given(register), &[])
    }

    pub fn leave(&self, register: usize, value: Float<'_>) {
        self.record(Node(Work::Leave(register), vec![value.id], None));
    }

    /// Whether it has so few operations, and calls nothing.
    pub fn is_short(&self, most: usize) -> bool {
        let nodes = self.0.borrow();
        nodes.len() <= most
            && !nodes.iter().any(|node| matches!(node.0, Work::Subroutine(..) | Work::Helper(..)))
    }

    pub fn loads(&self, tensor: usize) -> bool {
        self.0.borrow().iter().any(|node| matches!(node.0, Work::Load(other, _) if other == tensor))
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
