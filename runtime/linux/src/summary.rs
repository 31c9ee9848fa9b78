//! What a run did.

use std::fmt;

use serde::Serialize;

use tickwell_bundle::ModeReport;
use tickwell_store::StoreReport;

/// What a run did. It serialises to the JSON of `tickwell run --json`, and displays for people.
///
/// Its figures for ticks are the main task's. Any other task has a summary of its own, in [`tasks`](Self::tasks).
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Which task it is of, unless that is the main one.
    #[serde(flatten)]
    pub task: Option<TaskReport>,
    /// Ticks in this run, rejected ones included.
    pub ticks: u64,
    /// The stored count of ticks that it resumed from.
    pub first_tick: u64,
    /// Whether its state came from the store, which it may have done at tick 0 too.
    pub resumed: bool,
    /// Ticks whose input or result failed a check.
    pub rejected_ticks: u64,
    /// Those of the rejected ticks that had a stale sensor.
    pub stale_ticks: u64,
    /// Gaps between samples that were longer than the app's `gap` allows.
    pub gaps: u64,
    /// The mode that it ended in, if the app has a life cycle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<ModeReport>,
    /// Ticks that committed later than the budget allows.
    pub deadline_misses: u64,
    /// The tick thread's calls to the allocator, if a [`CountingAllocator`](crate::CountingAllocator) saw them.
    pub allocations: Option<u64>,
    /// The tick thread's page faults, on memory that had not been made ready.
    pub page_faults: u64,
    /// Its faults on memory that was ready, and that the kernel was moving or had taken back.
    pub kernel_page_faults: u64,
    /// The instruction set: `avx512`, `avx2`, `sse`, `neon` or `scalar`.
    pub simd: &'static str,
    /// Time from input check to commit.
    pub step_ns: Percentiles,
    /// Time from release to the start of the tick, if a timer paced the run.
    pub wake_ns: Option<Percentiles>,
    /// Time allowed from release to commit, if the app has a budget or a rate.
    pub budget_ns: Option<u64>,
    /// Releases skipped because the tick before had not finished.
    pub overruns: u64,
    /// Releases skipped because there was no sample, or no room for the output.
    pub idle_releases: u64,
    /// Stalls that look like the kernel throttling a real-time thread.
    pub throttled: u64,
    /// A live sensor's samples that were lost, or grew too old. Not those of a sensor that is faster than the app.
    pub dropped_inputs: u64,
    /// Outputs that the sink was too slow to take.
    pub dropped_outputs: u64,
    /// Ticks that the flight recorder was too slow to take.
    pub dropped_records: u64,
    /// Events that the trace was too slow to take, or failed to write.
    pub dropped_events: u64,
    /// What each of the app's sensors did, if they fed the run.
    pub sensors: Vec<SensorReport>,
    /// What each of the app's actuators did, if the run drove them.
    pub actuators: Vec<ActuatorReport>,
    /// What each task beside the main one did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Summary>,
    /// What the system granted the tick thread.
    pub guarantees: Guarantees,
    /// What the store did, if there is one.
    pub store: Option<StoreReport>,
    /// All that the user should know, starting with [`Runner::warnings`](crate::Runner::warnings).
    pub warnings: Vec<String>,
    /// How many warnings were known at the start. `Display` leaves those out.
    #[serde(skip)]
    pub(crate) early_warnings: usize,
}

/// A task beside the main one, and how its results reached that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TaskReport {
    /// Its name in the manifest.
    pub name: String,
    /// Times that its result went stale.
    pub stalls: u64,
    /// Time from a sample, such as a frame's exposure, to the main task's first output with its result. A repeatable
    /// run goes by its recordings' times, and has none.
    pub sample_to_output_ns: Option<Percentiles>,
}

/// What one sensor did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SensorReport {
    /// Its name in the manifest.
    pub name: String,
    /// Samples that it gave.
    pub samples: u64,
    /// Samples that gave way to a newer one, or found the queue full.
    pub unused: u64,
    /// Samples that it made faster than they were read.
    pub lost: u64,
    /// Lines, frames and runs of other bytes that were no sample.
    pub malformed: u64,
    /// Times that it went stale.
    pub stalls: u64,
    /// Times that it was lost and opened again.
    pub reopens: u64,
}

/// What one actuator did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ActuatorReport {
    /// Its name in the manifest.
    pub name: String,
    /// Ticks whose output it was given.
    pub outputs: u64,
    /// Times that its watchdog made it safe.
    pub timeouts: u64,
    /// Times that it was lost and opened again.
    pub reopens: u64,
    /// Whether it took its safe value at the end.
    pub left_safe: bool,
    /// Time from a sample's arrival until the command that it led to was written, if any was.
    pub sensor_to_actuator_ns: Option<Percentiles>,
}

/// A distribution of durations, in nanoseconds. The maximum is exact, and the rest are within 0.1%.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Percentiles {
    /// The median.
    pub p50: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The 99.9th percentile.
    pub p999: u64,
    /// The longest.
    pub max: u64,
}

/// What the system granted the tick thread, as read back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Guarantees {
    /// The CPU that it was pinned to.
    pub cpu: Option<usize>,
    /// Whether the kernel keeps other work off that CPU.
    pub isolated: bool,
    /// How many further cores shared its steps.
    pub helpers: usize,
    /// Its SCHED_FIFO priority.
    pub priority: Option<u8>,
    /// Whether its memory was locked.
    pub memory_locked: bool,
    /// Whether it ran under the seccomp filter.
    pub seccomp: bool,
}

/// Nanoseconds in the unit that suits them.
pub(crate) struct Nanoseconds(pub(crate) u64);

impl fmt::Display for Nanoseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.0 {
            ns @ ..1_000 => format!("{ns} ns"),
            ns @ ..1_000_000 => format!("{:.1} µs", ns as f64 / 1e3),
            ns @ ..1_000_000_000 => format!("{:.2} ms", ns as f64 / 1e6),
            ns => format!("{:.2} s", ns as f64 / 1e9),
        })
    }
}

impl fmt::Display for Guarantees {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cpu {
            Some(cpu) => {
                write!(f, "CPU {cpu} ({})", if self.isolated { "isolated" } else { "not isolated" })?
            }
            None => f.write_str("not pinned")?,
        }
        if self.helpers > 0 {
            write!(f, " and {} more", self.helpers)?;
        }
        match self.priority {
            Some(priority) => write!(f, ", SCHED_FIFO {priority}")?,
            None => f.write_str(", normal priority")?,
        }
        f.write_str(if self.memory_locked { ", memory locked" } else { ", memory not locked" })?;
        f.write_str(if self.seccomp { ", seccomp" } else { "" })
    }
}

impl Summary {
    /// Itself, for the main task, and then the summary of each other.
    pub fn each_task(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.tasks)
    }

    fn write_latencies(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "latency   {:>10}{:>10}{:>10}{:>10}", "p50", "p99", "p99.9", "max")?;
        let to_output = self.task.as_ref().and_then(|task| task.sample_to_output_ns);
        let own = [("step", Some(self.step_ns)), ("wake-up", self.wake_ns), ("output", to_output)];
        let commands = self.actuators.iter().map(|actuator| ("actuator", actuator.sensor_to_actuator_ns));
        let slowest = commands.max_by_key(|(_, times)| times.map(|times| times.p99));
        for (name, times) in own.into_iter().chain(slowest) {
            let Some(Percentiles { p50, p99, p999, max }) = times else { continue };
            let [p50, p99, p999, max] = [p50, p99, p999, max].map(Nanoseconds);
            writeln!(f, "  {name:8}{p50:>10}{p99:>10}{p999:>10}{max:>10}")?;
        }
        if let Some(budget) = self.budget_ns.map(Nanoseconds) {
            writeln!(f, "deadline  {} missed, with a budget of {budget}", self.deadline_misses)?;
        }
        let losses = [
            (self.stale_ticks, "ticks stale"),
            (self.task.as_ref().map_or(0, |task| task.stalls), "results stale"),
            (self.gaps, "gaps"),
            (self.overruns, "releases overrun"),
            (self.idle_releases, "releases idle"),
            (self.dropped_inputs, "samples dropped"),
            (self.dropped_outputs, "outputs dropped"),
            (self.dropped_records, "ticks not recorded"),
            (self.dropped_events, "events not traced"),
        ];
        let losses: Vec<_> =
            losses.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}")).collect();
        if losses.is_empty() { Ok(()) } else { writeln!(f, "skipped   {}", losses.join(", ")) }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ticks, first_tick, rejected_ticks, page_faults, simd, guarantees, .. } = self;
        self.task.iter().try_for_each(|task| writeln!(f, "task      {}", task.name))?;
        writeln!(f, "ticks     {ticks} from tick {first_tick}, {rejected_ticks} rejected")?;
        self.mode.iter().try_for_each(|mode| writeln!(f, "mode      {mode}"))?;
        if *ticks > 0 {
            self.write_latencies(f)?;
        }
        let allocations =
            self.allocations.map_or("allocations unknown".into(), |n| format!("{n} allocations"));
        writeln!(f, "hot path  {allocations}, {page_faults} page faults, {simd}")?;
        write!(f, "thread    {guarantees}")?;
        for SensorReport { name, samples, unused, lost, malformed, stalls, reopens } in &self.sensors {
            write!(f, "\nsensor    {name}: {samples} samples, {unused} unused, {malformed} malformed, ")?;
            write!(f, "{stalls} stalls, {reopens} reopens, {lost} lost")?;
        }
        for ActuatorReport { name, outputs, timeouts, reopens, left_safe, .. } in &self.actuators {
            let end = if *left_safe { "left safe" } else { "NOT left safe" };
            write!(
                f,
                "\nactuator  {name}: {outputs} outputs, {timeouts} timeouts, {reopens} reopens, {end}"
            )?;
        }
        if let Some(store) = &self.store {
            write!(f, "\nstore     {store}")?;
        }
        self.tasks.iter().try_for_each(|task| write!(f, "\n\n{task}"))?;
        self.warnings.iter().skip(self.early_warnings).try_for_each(|text| write!(f, "\nwarning: {text}"))
    }
}
