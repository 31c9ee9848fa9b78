//! What a trace tells. Times are on the monotonic clock.

use tickwell_tick::{Fault, Mode};

/// Something that happened during a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "docs/formats/trace.md has the fields")]
pub enum Event {
    Tick(Tick),
    /// The sink took an output too late for its tick's own event to say so.
    Output {
        at_ns: u64,
        tick: u64,
        since_sample_ns: u64,
    },
    Count {
        at_ns: u64,
        counter: Counter,
        amount: u64,
    },
    StoreWrite {
        at_ns: u64,
        duration_ns: u64,
        bytes: u64,
    },
    StoreFlush {
        at_ns: u64,
        duration_ns: u64,
    },
    Command {
        at_ns: u64,
        duration_ns: u64,
        name: String,
    },
    /// The app's mode from the tick of this number on.
    Mode {
        at_ns: u64,
        tick: u64,
        mode: Mode,
        cause: String,
    },
}

impl Event {
    /// When it began.
    pub fn at_ns(&self) -> u64 {
        match *self {
            Self::Tick(Tick { release_ns: at_ns, .. })
            | Self::Output { at_ns, .. }
            | Self::Count { at_ns, .. }
            | Self::StoreWrite { at_ns, .. }
            | Self::StoreFlush { at_ns, .. }
            | Self::Command { at_ns, .. }
            | Self::Mode { at_ns, .. } => at_ns,
        }
    }
}

/// One tick, from its sample to its output.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tick {
    /// Counted from the cold start.
    pub number: u64,
    /// Its sample's time, on the sensor's own clock.
    pub sensor_ns: u64,
    /// When it was due. Without a timer, when it started.
    pub release_ns: u64,
    /// From its release to its start.
    pub wake_ns: u64,
    /// From its sample's arrival to its start. A sample that was read ahead counts as arriving at the release.
    pub age_ns: u64,
    /// How much later than expected that sample came.
    pub sensor_late_ns: u64,
    /// The length of each of the header's spans. They follow one another from its start to its commit.
    pub spans_ns: Vec<u64>,
    /// From its commit until its output had left, by the last actuator or else the sink, if that is known.
    pub output_ns: Option<u64>,
    /// Its share of the time for which the thread was ready while its core ran something else.
    pub waited_ns: u64,
    /// The page faults that are laid to it.
    pub page_faults: u64,
    /// Whether the kernel's counts could be read. If not, the last two fields say nothing.
    pub has_evidence: bool,
    /// Whether the kernel seems to have throttled it.
    pub throttled: bool,
    /// Whether its output found the queue full.
    pub output_dropped: bool,
    /// 0, or why it was rejected, as its stored number.
    pub rejection: u8,
}

impl Tick {
    /// From its start to its commit.
    #[inline]
    pub fn step_ns(&self) -> u64 {
        self.spans_ns.iter().sum()
    }

    /// From its release to its commit. This is what the budget bounds.
    #[inline]
    pub fn latency_ns(&self) -> u64 {
        self.wake_ns + self.step_ns()
    }

    /// When it committed.
    #[inline]
    pub fn commit_ns(&self) -> u64 {
        self.release_ns + self.latency_ns()
    }

    /// From its sample's arrival until its output had left.
    #[inline]
    pub fn sensor_to_output_ns(&self) -> Option<u64> {
        Some(self.age_ns + self.step_ns() + self.output_ns?)
    }

    /// Whether it committed later than the budget allows.
    #[inline]
    pub fn missed(&self, budget_ns: Option<u64>) -> bool {
        budget_ns.is_some_and(|budget_ns| self.latency_ns() > budget_ns)
    }

    /// Why it was rejected, if it was.
    pub fn rejected_for(&self) -> Option<&'static str> {
        (self.rejection > 0).then(|| *REJECTIONS.get(usize::from(self.rejection)).unwrap_or(&REJECTIONS[1]))
    }
}

/// The names of the reasons for a rejection, by their stored numbers.
const REJECTIONS: [&str; 9] = [
    "",
    "other",
    "input_not_finite",
    "input_out_of_range",
    "arithmetic",
    "state_not_finite",
    "state_out_of_range",
    "output_not_finite",
    "sensor_stale",
];
pub(super) const SENSOR_STALE: u8 = 8;

/// The stored number of the reason for a rejection.
pub fn rejection_number(fault: Fault) -> u8 {
    match fault {
        Fault::InputNotFinite => 2,
        Fault::InputOutOfRange => 3,
        Fault::Arithmetic => 4,
        Fault::StateNotFinite => 5,
        Fault::StateOutOfRange => 6,
        Fault::OutputNotFinite => 7,
        Fault::SensorStale => SENSOR_STALE,
        _ => 1,
    }
}

/// Something that is counted between ticks. Its number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is a key of the summary")]
pub enum Counter {
    Overruns = 0,
    IdleReleases = 1,
    DroppedInputs = 2,
    PageFaults = 3,
    DroppedEvents = 4,
}

impl Counter {
    /// In the order of their numbers.
    pub const ALL: [Self; 5] =
        [Self::Overruns, Self::IdleReleases, Self::DroppedInputs, Self::PageFaults, Self::DroppedEvents];

    /// Its key in the summary.
    pub fn key(self) -> &'static str {
        ["overruns", "idle_releases", "dropped_inputs", "page_faults", "dropped_events"][self as usize]
    }
}
