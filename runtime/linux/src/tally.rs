//! What the tick thread counts, in memory of a fixed size.

use std::hint::black_box;

use hdrhistogram::Histogram;
use tickwell_control::Latencies;
use tickwell_tick::{Action, Rejection};

use crate::summary::Percentiles;
use crate::sys::clock::NS_PER_SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) ticks: u64,
    pub(crate) rejected_ticks: u64,
    pub(crate) stale_ticks: u64,
    pub(crate) deadline_misses: u64,
    pub(crate) latency_ns: Latencies,
    pub(crate) overruns: u64,
    pub(crate) idle_releases: u64,
    pub(crate) throttled: u64,
    pub(crate) stale_inputs: u64,
    pub(crate) dropped_outputs: u64,
    /// The first and the latest rejected tick, with their numbers.
    pub(crate) first_rejection: Option<(u64, Rejection)>,
    pub(crate) last_rejection: Option<(u64, Rejection)>,
}

impl Counts {
    /// Whether the fault policy has asked for the run to end.
    pub(crate) fn is_stopped_by_fault(&self) -> bool {
        self.last_rejection.is_some_and(|(_, rejection)| rejection.action == Action::Stop)
    }
}

/// A distribution of durations.
#[derive(Debug)]
pub(crate) struct Durations {
    histogram: Histogram<u64>,
    max_ns: u64,
}

impl Durations {
    pub(crate) fn new() -> Self {
        let mut histogram = Histogram::new_with_max(60 * NS_PER_SECOND, 3).expect("the bounds are valid");
        // Clearing it touches its pages.
        black_box(&mut histogram).clear();
        Self { histogram, max_ns: 0 }
    }

    #[inline]
    pub(crate) fn add(&mut self, duration_ns: u64) {
        self.histogram.saturating_record(duration_ns);
        self.max_ns = self.max_ns.max(duration_ns);
    }

    pub(crate) fn max_ns(&self) -> u64 {
        self.max_ns
    }

    pub(crate) fn percentiles(&self) -> Percentiles {
        let [p50, p99, p999] =
            [0.5, 0.99, 0.999].map(|q| self.histogram.value_at_quantile(q).min(self.max_ns));
        Percentiles { p50, p99, p999, max: self.max_ns }
    }
}
