//! The runtime process: one run of the app in one slot, or its self-test.
//!
//! It tells the supervisor of [`Event`]s as they happen. It stops in order when its standard input ends, so it
//! also stops if the supervisor dies.

mod events;
mod rows;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickwell_board::{Devices, SimulatedImu};
use tickwell_control::{Reply, Request, ask};
use tickwell_runtime::{Bundle, ErrorKind, Handle, Mode, ModeRequest, Options, Pace, Runner, Sensor};
use tickwell_store::offline;

pub(crate) use self::events::Event;
use self::events::tell;
use self::rows::Rows;
use crate::error::{about, refusal};
use crate::process::spawn;
use crate::update::{Area, Package, PublicKey, Source, is_destroyed, self_test};

// The files of a run, in the scratch folder.
pub(super) const CONTROL_SOCKET: &str = "control.sock";
pub(super) const ROWS_SOCKET: &str = "rows.sock";
pub(super) const RECORD_FILE: &str = "record";
pub(super) const TRACE_FILE: &str = "trace";

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// For each task. They lie in memory, and are fetched over a slow line.
const DIAGNOSTIC_BYTES: u64 = 1 << 20;
/// A flight record has room for this many rows of inputs all the same, as it needs for pictures.
const LEAST_RECORDED_ROWS: u64 = 8;
/// In a drill, the tick that never ends.
const HUNG_TICK: u64 = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) slot: PathBuf,
    pub(super) key: PublicKey,
    pub(super) state: PathBuf,
    pub(super) scratch: PathBuf,
    pub(super) task: Task,
    /// The mode that the app before this one was held in, which this one starts in.
    pub(super) rest: Option<Mode>,
    /// Whether nobody may be there to see it start, so that it must not arm itself if it drives actuators.
    pub(super) is_unattended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Task {
    /// If the store cannot be used, the app runs without it.
    Run,
    /// If the store cannot be used, that is a failure.
    Trial,
    /// The state belongs to an update that could not be rolled back.
    Unstored,
    /// From a cold start, on rows from the link, with no store.
    Replay,
    /// As `Run`, until a tick never ends.
    Hang,
    SelfTest,
}

macro_rules! note {
    ($($argument:tt)*) => { tell(&Event::Note(format!($($argument)*))) };
}

pub(super) fn main(job: &str) -> ExitCode {
    let result = serde_json::from_str(job).map_err(Into::into).and_then(|job| run(&job));
    let failed = |error: &io::Error| tell(&Event::Failed(error.to_string()));
    result.inspect_err(failed).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(job: &Job) -> io::Result<()> {
    let package = Package::read(&Area::open(&job.slot, false)?, job.key)?;
    let (bundle, terms) = (package.bundle()?, package.terms());
    if job.task == Task::SelfTest {
        return self_test(&package, &bundle).map(|ticks| note!("its self-test matched on {ticks} ticks"));
    }
    drop(package);
    let source = if job.task == Task::Replay { Source::Link } else { terms.source };
    // As in `tickwell run`, neither a recording nor a simulation moves anything.
    let open = || tickwell_board::open(Devices::new(&bundle)).map_err(refusal);
    let devices = matches!(source, Source::Sensors | Source::Timer).then(open).transpose()?;

    let mut options = Options::default();
    options.pace = if source == Source::Link { Pace::Max } else { Pace::Live };
    options.store = (!matches!(job.task, Task::Unstored | Task::Replay)).then(|| job.state.clone());
    options.on_mismatch =
        if job.task == Task::Trial { terms.on_mismatch } else { terms.on_mismatch_outside_trial() };
    options.control = Some(job.scratch.join(CONTROL_SOCKET));
    let record_bytes =
        DIAGNOSTIC_BYTES.max(LEAST_RECORDED_ROWS * (size_of::<f32>() * bundle.input_len()) as u64);
    let limit_bytes = DIAGNOSTIC_BYTES * bundle.tasks().len() as u64;
    (options.record, options.record_limit_bytes) = (Some(job.scratch.join(RECORD_FILE)), record_bytes);
    (options.trace, options.trace_limit_bytes) = (Some(job.scratch.join(TRACE_FILE)), limit_bytes);
    let mut runner = start(&bundle, &mut options, job.task)?;
    let drives_actuators = devices.is_some() && !bundle.app().devices.actuators.is_empty();
    let rest = job.rest.or((job.is_unattended && drives_actuators).then_some(Mode::Disarmed));
    if let Some(mode) = rest.filter(|_| bundle.app().modes.is_some()) {
        let request = if mode == Mode::Stopped { ModeRequest::Stop } else { ModeRequest::Disarm };
        runner.request(request).map_err(refusal)?;
    }
    if job.task == Task::Hang {
        runner.set_probe(hang);
    }

    let (mut rows, fed) =
        Rows::serve(&job.scratch.join(ROWS_SOCKET), &bundle, source, options.store.is_some())?;
    let sensor: Option<Box<dyn Sensor>> = match source {
        Source::Sensors => None,
        Source::Simulation => {
            Some(Box::new(SimulatedImu::new(&bundle, runner.first_tick()).map_err(refusal)?))
        }
        Source::Timer => {
            Some(Box::new(Timer { period: bundle.period().unwrap_or_default(), time: Duration::ZERO }))
        }
        Source::Link => Some(Box::new(fed)),
    };
    let (simd, is_fed_by_link) = (bundle.simd().into(), source == Source::Link);
    tell(&Event::Started { simd, period: bundle.period(), is_fed_by_link, drives_actuators });
    let is_remote = |index| source == Source::Sensors && tickwell_board::is_remote(bundle.app(), index);
    // The first tick waits for every sensor, and the others only for the clock.
    let starts_remotely = (0..bundle.app().devices.sensors.len()).any(is_remote);
    let (ticks_remotely, link) = (bundle.app().devices.clock_sensor().is_some_and(is_remote), rows.clone());
    let is_waiting = move |ticks| link.is_waiting() || ticks_remotely || (starts_remotely && ticks == 0);
    start_monitors(runner.handle(), job.scratch.join(CONTROL_SOCKET), is_waiting)?;
    let outcome = match (devices, sensor) {
        (Some(devices), sensor) => devices.run(runner, sensor, false, &mut rows),
        (None, Some(sensor)) => runner.run(sensor, &mut rows),
        (None, None) => unreachable!("sensors are devices"),
    };
    outcome.map(drop).map_err(refusal)
}

/// Makes the runner, doing without what an app can do without, and says where its state came from.
fn start(bundle: &Bundle, options: &mut Options, task: Task) -> io::Result<Runner> {
    let (mut why_cold, mut may_erase) = ("no state was stored for this model", true);
    let mut runner = loop {
        let error = match Runner::new(bundle, options) {
            Ok(runner) => break runner,
            Err(error) => error,
        };
        match (error.kind(), &options.store) {
            (ErrorKind::Store, Some(path)) if may_erase && is_destroyed(path) => {
                offline::reset(path, true)
                    .map_err(refusal)
                    .map_err(about("the stored state is destroyed"))?;
                (why_cold, may_erase) = ("the stored state was destroyed, and has been erased", false);
            }
            (ErrorKind::Store, Some(_)) if task != Task::Trial => {
                note!("warning: {error}");
                options.store = None;
            }
            (ErrorKind::Record, _) if options.record.take().is_some() => {
                note!("warning: no flight record: {error}")
            }
            (ErrorKind::Trace | ErrorKind::Usage, _) if options.trace.take().is_some() => {
                note!("warning: no trace: {error}")
            }
            _ => return Err(refusal(error)),
        }
    };
    if !may_erase || (options.store.is_none() && task != Task::Replay) {
        runner.assume_stop_lost();
    }
    runner.warnings().iter().for_each(|warning| note!("warning: {warning}"));
    match (&options.store, runner.resumed()) {
        (_, true) => note!("resumed at tick {}", runner.first_tick()),
        (Some(_), false) => note!("cold start: {why_cold}"),
        (None, false) => note!("cold start: this run leaves the stored state alone, and stores none"),
    }
    Ok(runner)
}

/// Starts the threads that stop the run and report on it. `is_waiting` is given the number of ticks so far.
fn start_monitors(
    run: Handle,
    control: PathBuf,
    is_waiting: impl Fn(u64) -> bool + Send + 'static,
) -> io::Result<()> {
    spawn("stop", move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        run.stop();
    })?;
    let beat = move || {
        loop {
            // Only the tick threads can answer this, so a hung one is not spoken for.
            if let Ok(Reply::Status(status)) = ask(&control, &control, &Request::Status) {
                tell(&Event::Heartbeat { is_waiting: is_waiting(status.ticks), status });
            }
            std::thread::sleep(HEARTBEAT_INTERVAL);
        }
    };
    spawn("beat", beat).map(drop)
}

fn hang(ticks: u64) {
    while std::hint::black_box(ticks) >= HUNG_TICK {}
}

/// The sensor of an app with no input.
struct Timer {
    period: Duration,
    time: Duration,
}

impl Sensor for Timer {
    fn read(&mut self, _: &mut [f32]) -> io::Result<Option<Duration>> {
        let next = self.time + self.period;
        Ok(Some(std::mem::replace(&mut self.time, next)))
    }
}
