//! Internal to tickwell: the plan format, its verifier and the SIMD executor.
//!
//! A plan is a flat list of kernel calls on fixed offsets, followed by its weights. [`Plan::verify`]
//! proves once that every call stays inside its memory, so [`Plan::run`] checks no bounds. A run
//! allocates nothing, makes no system call, and gives the same bits on AVX2, AVX-512 and NEON.
#![no_std]

pub mod format;
mod isa;
mod kernels;
mod op;
mod plan;
mod tensor;
mod verify;
mod vision;
mod words;

pub use half::f16;
pub use isa::Isa;
pub use kernels::ask::Oracle;
pub use kernels::cores::{Cores, OneCore, for_each_row};
pub use kernels::keys::{KEY_GROUP, Keys};
#[cfg(not(target_os = "none"))]
pub use kernels::transformer;
pub use kernels::{convert_element, integer_element};
pub use op::{EXACT_INTEGERS, Op};
pub use plan::{Fault, Frame, Plan, Sizes};
pub use tensor::{Dtype, Element, Precision, Scalar, Span, Unfit};
pub use verify::Invalid;

/// Version of the plan format. Each has added kinds of call, so the plans of earlier ones still run.
pub const VERSION: u32 = 2;

/// Whether this is a build for a microcontroller, which has no vectors and little memory.
pub const SMALL_CORE: bool = cfg!(all(target_arch = "arm", target_os = "none"));

/// Floats in a vector, on every instruction set: one cache line.
pub const LANES: usize = 16;

/// Each slice of a [`Frame`] is this many words longer than [`Sizes`] says, because kernels read
/// whole vectors. They never write there, and what they read there reaches no result.
/// The input may do with less: see [`Plan::input_reach`].
pub const SLACK: usize = LANES;
