//! What the runtime tells the supervisor, on standard output, a line of JSON each.

use std::io::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickwell_control::Status;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    Started {
        simd: String,
        period: Option<Duration>,
        is_fed_by_link: bool,
        drives_actuators: bool,
    },
    /// When the first tick's output was there, on the monotonic clock.
    FirstTick(Duration),
    /// The tick thread has just answered. It `is_waiting` if it may have nothing to do: the link feeds it and every row
    /// has had its tick, or its ticks need samples from another program or machine.
    Heartbeat {
        status: Box<Status>,
        is_waiting: bool,
    },
    Note(String),
    Failed(String),
}

pub(super) fn tell(event: &Event) {
    let line = serde_json::to_string(event).unwrap_or_default() + "\n";
    // If the supervisor has gone, the run is about to stop.
    let _ = io::stdout().write_all(line.as_bytes());
}
