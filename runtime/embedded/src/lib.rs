//! Steps a tickwell app on a Cortex-M, in static memory, with no operating system or allocator.
//!
//! `tickwell embed` turns a bundle into `app.rs` and `weights.bin`. The first has the app's code and its [`App`], and
//! takes the second with `include_bytes!`, so the weights stay in flash. The step around that code is
//! [`tick::Machine`], the one that Linux runs, and gives the same bits. `docs/reference/embedded.md` is the manual, and
//! `tools/thumb/example` is a whole firmware.
#![no_std]

mod app;
mod memories;
mod stepper;

pub use app::{App, Plan, Port, Tensors};
pub use memories::{Memories, RecallStage};
pub use stepper::{Memory, Stepper};
pub use tickwell_plan::{Dtype, Op, Precision, Scalar, Sizes, Span, convert_element, integer_element};
pub use tickwell_tick as tick;
pub use tickwell_tick::{Command, Dt, Halt, Moment, Outcome};
