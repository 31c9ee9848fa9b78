//! What tickwell's bare-metal firmware does apart from any chip. `firmware/` joins it to one.
//!
//! ```text
//! UART and alarm interrupts   bytes into and out of queues; the guardian
//!   └▶ Control::poll          sensors ▸ step ▸ actuators, released by the alarm
//!        └▶ the background    checkpoints into the Store; the link; the console
//! ```
//!
//! Each line interrupts those below it. Nothing here allocates, and all of it runs on a workstation too.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

mod actuator;
mod board;
pub mod checkpoint;
mod control;
mod history;
pub mod link;
mod sensor;
pub mod settings;
pub mod store;

pub use actuator::make_safe;
pub use board::{Board, Engine, Machine};
pub use control::{Buffers, Control, Ending, Role};
