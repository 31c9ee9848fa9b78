//! Everything that speaks to a network: ROS 2, CAN and Zenoh devices, a fleet's two ends, and an image's wired link.
//!
//! None of it is linked into a process that ticks. A run or a firmware starts `tickwell-net`, which lies beside it,
//! in one of the [`role`]s.

pub mod devices;
pub mod fleet;
mod member;
pub mod session;
mod tcp;
mod wired;

use std::process::ExitCode;

use tickwell_firmware::net::{AGENT_ROLE, BOARD_ROLE};

/// Plays the role that this process's first argument names, if it names one.
pub fn role() -> Option<ExitCode> {
    match std::env::args_os().nth(1)?.to_str()? {
        "device" => Some(devices::main()),
        BOARD_ROLE => Some(member::on_board()),
        AGENT_ROLE => Some(member::beside_run()),
        _ => None,
    }
}
