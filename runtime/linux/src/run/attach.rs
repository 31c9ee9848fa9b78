//! Where the board's sensors and actuators join a run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use tickwell_bundle::App;

use super::handle::Signals;
use super::merge::{Merger, Source};
use super::pumps::output_nap_ns;
use super::queue::End;
use super::tick::Output;
use super::{Handle, Runner, output_queue, sample_queue};
use crate::sys::{clock, sched};
use crate::{Bundle, Error, ErrorKind, Sensor, Sink, Step, Summary};

/// The description of a bundle's app.
pub fn app(bundle: &Bundle) -> &App {
    &bundle.0.app
}

/// The instruction set that a bundle runs on.
pub fn simd(bundle: &Bundle) -> &'static str {
    bundle.0.isa.name()
}

/// Whether the last tick of the run has been.
pub fn are_ticks_done(handle: &Handle) -> bool {
    handle.0.ticks_done.is_raised()
}

/// An error that a device caused.
pub fn error(kind: ErrorKind, message: String) -> Error {
    Error::new(kind, message)
}

/// Lets `change` add to the summary of a run, and fail a run that had not failed.
pub fn amend(
    outcome: Result<Summary, Error>,
    change: impl FnOnce(&mut Summary) -> Result<(), Error>,
) -> Result<Summary, Error> {
    let (mut summary, failure) = match outcome {
        Ok(summary) => (summary, None),
        Err(error) => match error.summary() {
            Some(summary) => (summary.clone(), Some(error)),
            None => return Err(error),
        },
    };
    let mut errors = failure.into_iter().chain(change(&mut summary).err());
    let Some(first) = errors.next() else { return Ok(summary) };
    summary.warnings.extend(errors.map(|error| error.to_string()));
    Err(first.with_summary(summary))
}

/// Runs on one sensor for each that the app names, in its order. Each fills only its own inputs.
///
/// If one of them is the clock, the timer is used only if `paced`, and only if that one can wait.
pub fn run_merged(
    mut runner: Runner,
    sensors: Vec<Box<dyn Sensor>>,
    paced: bool,
    sink: &mut (impl Sink + ?Sized),
) -> Result<Summary, Error> {
    let bundle = runner.ticker.engine.bundle.clone();
    let (app, ticker) = (app(&bundle), &mut runner.ticker);
    let clock = app.devices.clock_sensor();
    if sensors.len() != app.devices.sensors.len() {
        return Err(Error::new(ErrorKind::Usage, "the runner and the devices are those of two bundles"));
    }
    if clock.is_none() && ticker.timer.is_none() {
        let message =
            "a timer clocks these sensors, so they cannot run at --pace max; name one in `by` under [clock]";
        return Err(Error::new(ErrorKind::Usage, message));
    }
    ticker.live = clock.is_none_or(|clock| sensors[clock].is_live());
    ticker.timer = ticker.timer.filter(|_| clock.is_none() || (paced && !ticker.live));
    let (mut sources, mut feeds) = (Vec::new(), Vec::new());
    for (index, (sensor, described)) in sensors.into_iter().zip(&app.devices.sensors).enumerate() {
        let (feed, samples) = sample_queue(&bundle, ticker.timer, ticker.limit);
        sources.push(Source::new(app, described, samples, feed.flow.clone()));
        feeds.push((feed, sensor, ticker.live || clock != Some(index)));
    }
    let rows = runner.feed.take().expect("a runner runs once").samples;
    ticker.merger = Some(Merger::new(app, sources, ticker.live, rows, bundle.input_len()));
    runner.run_feeds(feeds, sink)
}

/// A queue of outputs straight from the tick thread, which drops what does not fit.
pub struct Outlet {
    outputs: End<Output>,
    signals: Arc<Signals>,
    other_cpus: Vec<usize>,
}

/// One tick's result.
pub struct Delivery<'a> {
    /// What became of the tick.
    pub step: &'a Step,
    /// Its outputs.
    pub row: &'a [f32],
    /// The time since it was due: since its release, or the arrival of the live sample that clocked it.
    pub age: Duration,
    /// Whether no later one waits.
    pub is_newest: bool,
}

impl Outlet {
    /// One more outlet of `runner`.
    pub fn new(runner: &mut Runner) -> Self {
        let (sent, outputs) = output_queue(&runner.ticker.engine.bundle);
        runner.ticker.outlets.push(sent);
        Self { outputs, signals: runner.tenure.signals.clone(), other_cpus: runner.other_cpus.clone() }
    }

    /// Moves the calling thread, which may be older than the runner, off the tick's core.
    pub fn leave_tick_core(&self) {
        _ = sched::confine(&self.other_cpus);
    }

    /// Gives `work` the oldest result that waits, if any does.
    pub fn take<R>(&mut self, work: impl FnOnce(Delivery<'_>) -> R) -> Option<R> {
        let is_newest = self.outputs.waiting() <= 1;
        self.outputs.pass(|output| {
            let age = Duration::from_nanos(clock::now_ns().saturating_sub(output.due_ns));
            work(Delivery { step: &output.step, row: &output.values, age, is_newest })
        })
    }

    /// Whether no result will be added.
    pub fn is_closed(&self) -> bool {
        self.signals.ticks_done.is_raised()
    }

    /// Sleeps until another result may have come, but for no longer than `most`.
    pub fn wait(&self, most: Duration) {
        let release_ns = self.signals.next_release_ns.load(Acquire);
        if !self.outputs.is_ready() {
            clock::nap(output_nap_ns(release_ns).min(clock::nanoseconds(most)));
        }
    }
}
