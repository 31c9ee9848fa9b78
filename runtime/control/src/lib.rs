//! Commanding a running app through a Unix socket. docs/reference/control.md lists the commands.
//!
//! A connection carries one line of JSON each way: a [`Request`], and a [`Reply`] or an error. [`ask`] is the
//! client and [`serve`] the server, which does all the parsing and waiting and leaves the answers to its caller.
#![forbid(unsafe_code)]

mod client;
pub mod http;
pub mod memory;
mod protocol;
mod server;
mod socket;
mod wire;

pub use client::ask;
pub use protocol::{Error, Health, Latencies, Look, Match, Reply, Request, Status, StepTimes, Values};
pub use server::{Answer, ENDED, serve};
pub use socket::{Listener, connect, socket_for};
