//! The firmware, and what the command shares with it.
//!
//! One binary is three processes, so that each outlives the faults of the next:
//!
//! | Process | Module | Job |
//! |---|---|---|
//! | PID 1, in an image only | `init` | Prepares the kernel, and keeps a supervisor running |
//! | The supervisor | `supervisor` | Slots, trials, the watchdog, the console and the serial link |
//! | The runtime | `runtime` | One run of one app |
//!
//! A board with a memory filesystem has a fourth, from `board/knowledge`, which the supervisor keeps running too.
//!
//! Only `init` changes the machine, and only as PID 1 with an image's settings at the root.

mod bytes;
mod console;
mod error;
mod init;
pub mod net;
mod process;
mod roles;
mod runtime;
pub mod serial;
mod site;
mod supervisor;
pub mod update;

pub use bytes::hex;
pub use roles::main;
pub use site::{
    KNOWLEDGE_PARTS, KNOWLEDGE_PROGRAM, PARTITION_PREFIX, PARTS, SETTINGS_FILE, SOCKET_FILE, Settings,
};
