//! What the end-to-end tests have in common: the command, a folder to run it in, tiny models and arrays.
//!
//! Arrays are written and read here by code that shares nothing with the product's.

mod command;
pub mod npz;
pub mod onnx;
mod wait;

pub use command::{Outcome, Sandbox, binary};
pub use wait::{eventually, within};
