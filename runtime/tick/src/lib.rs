//! Internal to tickwell: one step, with its guards and the state ring.
//!
//! A step checks its input, runs the plan from one slot of the ring into the next, checks the result,
//! and commits by moving an index. A rejected step therefore changes no state, and what follows it is
//! decided by counting ticks, never by a clock. This crate can neither allocate nor call the system.
#![no_std]
#![forbid(unsafe_code)]

mod check;
mod health;
mod machine;
pub mod recall;
mod ring;
#[cfg(test)]
mod tests;

pub use check::Bound;
pub use health::{Action, Escalation, Fault, Policy, Rejection};
pub use machine::{Machine, Rules};
pub use ring::SPARE_SLOTS;
