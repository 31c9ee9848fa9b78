//! The actuators of a run.
//!
//! Each has a thread, and a queue straight from the tick thread. So its watchdog depends on neither the
//! ticks, the sink nor another actuator. It is given its safe value before the run and after it, and
//! by its [guardian](crate::guardian) if this process stops.

mod watchdog;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use tickwell_bundle::App;
use tickwell_bundle::devices::Devices;
use tickwell_runtime::{ActuatorReport, Error, ErrorKind, Outlet, Runner, Summary};

use self::watchdog::{Counts, Guarded};
use crate::driver::OpenTarget;
use crate::kinds;
use crate::report::Reporter;

/// How long a device may block over its first safe value, and over its last.
const GRACE: Duration = Duration::from_secs(5);

/// The other threads' end of an actuator's.
struct Worker {
    name: String,
    timeout: Duration,
    counts: Arc<Counts>,
    /// Gives the thread its queue. Dropping this unused ends the thread.
    start: Sender<Outlet>,
    /// How the first safe value went, and then how the last did.
    results: Receiver<io::Result<()>>,
}

fn work(mut guarded: Guarded, start: &Receiver<Outlet>, results: &Sender<io::Result<()>>) {
    _ = results.send(guarded.make_safe());
    let Ok(mut outlet) = start.recv() else { return };
    outlet.adopt_thread();
    let served = catch_unwind(AssertUnwindSafe(|| guarded.serve(&mut outlet)));
    let safe = guarded.finish();
    _ = guarded.counts.latency_ns.set(outlet.latency_ns());
    _ = results.send(served.map_err(|_| io::Error::other("its driver panicked")).and(safe));
}

impl Worker {
    fn open(app: &App, index: usize, own: Option<OpenTarget>) -> Result<Self, String> {
        let (actuator, setup) =
            (&app.devices.actuators[index], kinds::actuator(app, index).map_err(|misfit| misfit.message)?);
        let (reporter, timeout) =
            (|| Reporter::new("actuator", &actuator.name), Duration::from_nanos(actuator.watchdog_ns(app)));
        let guarded = Guarded::new(reporter(), own.unwrap_or(setup.open), actuator.values(app), timeout);
        let (counts, (start, started), (report, results)) =
            (guarded.counts.clone(), mpsc::channel(), mpsc::channel());
        let thread = std::thread::Builder::new()
            .name("actuator".into())
            .spawn(move || work(guarded, &started, &report));
        let worker = Self { name: actuator.name.clone(), timeout, counts, start, results };
        match thread.and_then(|_| worker.result(Instant::now() + GRACE)) {
            Err(error) if error.kind() == io::ErrorKind::NotConnected => {
                reporter().note("waits for a reader")
            }
            opened => opened.map_err(|error| reporter().cannot_open(&setup.description, &error))?,
        }
        Ok(worker)
    }

    fn result(&self, deadline: Instant) -> io::Result<()> {
        let result = self.results.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        result.unwrap_or_else(|why| match why {
            mpsc::RecvTimeoutError::Timeout => Err(io::Error::other("the write is blocked")),
            mpsc::RecvTimeoutError::Disconnected => Err(io::Error::other("its driver panicked")),
        })
    }
}

/// Actuators that are open, and hold their safe values until they are started.
#[derive(Default)]
pub(crate) struct Actuators {
    workers: Vec<Worker>,
    is_running: bool,
}

impl Actuators {
    /// `own` has a program's opener for each actuator, where it gave one.
    pub(crate) fn open(app: &App, own: Vec<Option<OpenTarget>>) -> Result<Self, Error> {
        Devices::check_driving(app).map_err(|misfit| Error::new(ErrorKind::Usage, misfit.message))?;
        // All are tried, so that one that is missing does not keep another from its safe value.
        let opened: Vec<_> =
            own.into_iter().enumerate().map(|(index, own)| Worker::open(app, index, own)).collect();
        let workers =
            opened.into_iter().collect::<Result<_, _>>().map_err(|why| Error::new(ErrorKind::Sink, why))?;
        Ok(Self { workers, is_running: false })
    }

    pub(crate) fn start(&mut self, runner: &mut Runner) {
        self.workers.iter().for_each(|worker| _ = worker.start.send(runner.outlet(worker.timeout)));
        self.is_running = true;
    }

    /// Waits for each last safe value, and adds the reports. The ticks must have ended.
    pub(crate) fn finish(&mut self, summary: &mut Summary) -> Result<(), Error> {
        let (deadline, mut failures) = (Instant::now() + GRACE, Vec::new());
        for worker in self.workers.drain(..) {
            let (result, mut report) = (worker.result(deadline), ActuatorReport::default());
            let Counts { outputs, timeouts, reopens, latency_ns } = &*worker.counts;
            report.sensor_to_actuator_ns = latency_ns.get().copied().flatten();
            [report.outputs, report.timeouts, report.reopens] =
                [outputs, timeouts, reopens].map(|n| n.load(Relaxed));
            (report.name, report.left_safe) = (worker.name, result.is_ok());
            // A reader or a subscriber that ends first is no fault of the run.
            let failure = result.err().filter(|error| error.kind() != io::ErrorKind::NotConnected);
            failures.extend(failure.map(|why| format!("actuator `{}` may not be safe: {why}", report.name)));
            summary.actuators.push(report);
        }
        if failures.is_empty() { Ok(()) } else { Err(Error::new(ErrorKind::Sink, failures.join("\n"))) }
    }
}

/// A run that panics, or fails without a summary, still gives its actuators the time to go safe.
impl Drop for Actuators {
    fn drop(&mut self) {
        let deadline = Instant::now() + GRACE;
        self.workers.iter().filter(|_| self.is_running).for_each(|worker| _ = worker.result(deadline));
    }
}
