//! How a run is to go, beyond what its bundle says.

use std::path::PathBuf;

use tickwell_store::OnMismatch;

/// The tick thread's: above the kernel's interrupt threads, at 50, and below its watchdogs, at 99.
pub(crate) const DEFAULT_PRIORITY: u8 = 80;
/// Those of the threads around it. A command on its way out goes before a sample on its way in, and both before a
/// camera, whose frame may take milliseconds to decode.
pub(crate) const ACTUATOR_PRIORITY: u8 = 70;
pub(crate) const SENSOR_PRIORITY: u8 = 69;
pub(crate) const SINK_PRIORITY: u8 = 61;
pub(crate) const CAMERA_PRIORITY: u8 = 60;

/// What releases a tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pace {
    /// A timer, at the app's rate; or, where its devices feed it, the sensor that is its clock.
    #[default]
    Live,
    /// The next sample, at once. The tick thread keeps its normal priority, since it may never sleep.
    Max,
}

/// How a run is to go. Start from `Options::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What releases a tick.
    pub pace: Pace,
    /// End after this many ticks of the main task.
    pub ticks: Option<u64>,
    /// The file or partition to resume from and save to.
    pub store: Option<PathBuf>,
    /// What to do if that store belongs to another model.
    pub on_mismatch: OnMismatch,
    /// Where to open a socket for `tickwell ctl`.
    pub control: Option<PathBuf>,
    /// Where to keep a flight record.
    pub record: Option<PathBuf>,
    /// The most that the flight record may take. 64 MiB by default.
    pub record_limit_bytes: u64,
    /// Where to keep a trace of each tick's timing, for `tickwell trace`.
    pub trace: Option<PathBuf>,
    /// The most that the trace may take. 64 MiB by default.
    pub trace_limit_bytes: u64,
    /// Whether the trace times each kernel, and not only each stage.
    pub trace_kernels: bool,
    /// Whether the trace keeps only the ticks around each missed deadline.
    pub trace_misses_only: bool,
    /// Refuse to run without a pinned core, locked memory and, at [`Pace::Live`], SCHED_FIFO. Fail if the tick
    /// thread allocates, faults or calls the system.
    pub strict: bool,
    /// Whether [`Sink::see_input`](crate::Sink::see_input) is called. Each tick then copies its inputs, after its commit.
    pub shows_inputs: bool,
    /// Whether the rows that it is shown have their pictures, as by default, or end before the first.
    pub shows_pictures: bool,
    /// Whether tasks that recordings feed wait for each other's results, so that the outputs depend on the samples
    /// alone. That is the default. Otherwise each reads the latest, as it does among live sensors.
    pub repeatable: bool,
    /// The CPU to pin the main task to, in place of the app's.
    pub cpu: Option<usize>,
    /// How many cores share each step of the main task, in place of the app's number.
    pub cores: Option<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            pace: Pace::Live,
            ticks: None,
            store: None,
            on_mismatch: OnMismatch::Refuse,
            control: None,
            record: None,
            record_limit_bytes: 64 << 20,
            trace: None,
            trace_limit_bytes: 64 << 20,
            trace_kernels: false,
            trace_misses_only: false,
            strict: false,
            repeatable: true,
            shows_inputs: false,
            shows_pictures: true,
            cpu: None,
            cores: None,
        }
    }
}
