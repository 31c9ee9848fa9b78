//! What the runtime tells the supervisor, on standard output, a line of JSON each.

use std::io::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickwell_runtime::StoreReport;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    Started {
        simd: String,
        period: Option<Duration>,
        is_fed_by_link: bool,
    },
    /// When the first tick's output was there, on the monotonic clock.
    FirstTick(Duration),
    /// The tick thread has just answered.
    Heartbeat(Box<Heartbeat>),
    Note(String),
    Failed(String),
}

/// Most of it is the status of `tickwell ctl`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub(crate) tick: u64,
    pub(crate) ticks: u64,
    pub(crate) rejected_ticks: u64,
    pub(crate) deadline_misses: u64,
    pub(crate) overruns: u64,
    pub(crate) step_ns: Longest,
    pub(crate) store: Option<StoreReport>,
    /// The link feeds the app, and every row has had its tick.
    #[serde(default)]
    pub(crate) is_waiting: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Longest {
    pub(crate) max: u64,
}

pub(super) fn tell(event: &Event) {
    let line = serde_json::to_string(event).unwrap_or_default() + "\n";
    // If the supervisor has gone, the run is about to stop.
    let _ = io::stdout().write_all(line.as_bytes());
}
