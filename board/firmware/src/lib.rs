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
//! The supervisor also keeps a process from `board/knowledge` running on a board with a memory filesystem, and one from
//! `board/net` on a board with a network.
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
pub use supervisor::judge;
