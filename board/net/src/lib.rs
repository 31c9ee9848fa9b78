//! Everything that speaks to a network: ROS 2, CAN and Zenoh devices, a fleet's two ends, and an image's wired link.
//!
//! None of it is linked into a process that ticks. A run or a firmware starts `tickwell-net`, which lies beside it,
//! in one of the [`role`]s.

pub mod devices;
pub mod session;

use std::process::ExitCode;

/// Plays the role that this process's first argument names, if it names one.
pub fn role() -> Option<ExitCode> {
    match std::env::args_os().nth(1)?.to_str()? {
        "device" => Some(devices::main()),
        _ => None,
    }
}
