//! A run: the tick thread, and the threads that serve it.
//!
//! However a run ends, the ticks stop first, the state is saved next, and only then is the user's sink
//! waited for. A sensor that is blocked in a read is not waited for.

pub(crate) mod attach;
mod handle;
mod merge;
mod options;
mod policy;
mod pumps;
pub(crate) mod queue;
mod report;
mod schedule;
pub(crate) mod tally;
mod thread;
mod tick;

use std::sync::{Arc, mpsc};
use std::thread::{Builder, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

pub use handle::Handle;
pub(crate) use handle::Signals;
pub use options::{Options, Pace};

use tickwell_bundle::devices::Overrun;

use self::handle::RaiseOnDrop;
use self::policy::GapWatch;
use self::pumps::Feed;
use self::queue::{End, queue, rows_within};
use self::tally::{Counts, Durations};
use self::thread::{Claim, Grant, Guards, TickThread};
use self::tick::{Output, Sample, Ticker, Timer};
use crate::control::Server;
use crate::engine::Engine;
use crate::record::{self, Writer};
use crate::sys::heap;
use crate::sys::memory::touched_floats;
use crate::sys::sched::{self, Confinement};
use crate::trace::{self, Feeding, SpanProbe, TimedSink};
use crate::{Bundle, Error, ErrorKind, Guarantees, Sensor, Sink, Step, Summary, saving};
use tickwell_store::Store;

/// Above the kernel's interrupt threads, at 50, and below its watchdogs, at 99.
pub(crate) const DEFAULT_PRIORITY: u8 = 80;
/// The sample and output queues are kept small, since they pass through the tick's cache.
const QUEUE_BYTES: usize = 128 << 10;
const QUEUE_ROWS: usize = 256;
/// How long the end of a run waits for the sensor to return from its read.
const SENSOR_GRACE: Duration = Duration::from_millis(200);

/// An app that is ready to run on a thread of its own, against a [`Sensor`].
pub struct Runner {
    thread: TickThread,
    guarantees: Guarantees,
    ticker: Box<Ticker>,
    feed: Option<Feed>,
    outputs: End<Output>,
    store: Option<Store>,
    server: Option<Server>,
    writer: Option<Writer>,
    trace: Option<trace::Plan>,
    warnings: Vec<String>,
    /// The CPUs for every thread but the tick's.
    other_cpus: Vec<usize>,
    tenure: Tenure,
}

/// What is undone when a runner is dropped or its run ends.
struct Tenure {
    signals: Arc<Signals>,
    _caller: Confinement,
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.signals.ticks_done.raise();
        self.signals.finished.raise();
    }
}

impl Runner {
    /// Claims a core, resumes from the store, and takes all the memory that the run needs.
    ///
    /// The calling thread, and any that it starts, stay off that core until the run ends. Memory that the
    /// process has now is locked, if that is allowed, and stays locked.
    pub fn new(bundle: &Bundle, options: &Options) -> Result<Self, Error> {
        let timer = timer(bundle, options.pace)?;
        let mut engine = Engine::new(bundle)?;
        let (thread, (guarantees, mut warnings)) = claim_core(bundle, options)?;
        let mut other_cpus = sched::allowed_cpus();
        if other_cpus.len() > 1 {
            other_cpus.retain(|&cpu| Some(cpu) != guarantees.cpu);
        }
        let tenure = Tenure { signals: Arc::default(), _caller: Confinement::new(&other_cpus) };

        // Opening the store may reset it, so whatever can be refused comes first.
        let bind = |path| Server::bind(path, bundle, options);
        let (server, orders) = options.control.as_deref().map(bind).transpose()?.unzip();
        let record = options
            .record
            .as_deref()
            .map(|path| record::Plan::new(path, options.record_limit_bytes, &engine));
        let record = record.transpose()?;
        let plan_trace = |path| trace::Plan::new(path, options, bundle, guarantees.cpu);
        let trace = options.trace.as_deref().map(plan_trace).transpose()?;
        let place = (other_cpus.clone(), record.as_ref().map(record::Plan::folder));
        let open = |path| saving::open(&mut engine, path, options.on_mismatch, place, &mut warnings);
        let (store, tap) = options.store.as_deref().map(open).transpose()?.unzip();
        store.iter().for_each(|store| _ = tenure.signals.store.set(store.client()));
        let (recorder, writer) =
            record.map(|record| record.create(&engine, store.as_ref())).transpose()?.unzip();

        let (feed, samples) = sample_queue(bundle, timer, options.ticks.unwrap_or(u64::MAX));
        let (sent, outputs) = output_queue(bundle);
        let settings = &bundle.0.app.tick;
        let ticker = Box::new(Ticker {
            engine,
            samples,
            flow: feed.flow.clone(),
            merger: None,
            gaps: GapWatch::new(&bundle.0.app),
            stops_on_overrun: bundle.0.app.devices.clock.overrun == Some(Overrun::Stop),
            halt: None,
            outputs: sent,
            outlets: Vec::new(),
            orders,
            tap,
            recorder,
            tracer: None,
            signals: tenure.signals.clone(),
            timer,
            budget_ns: settings.budget_ns.or(settings.period_ns),
            limit: feed.limit,
            live: false,
            strict: options.strict,
            probe: None,
            counts: Counts::default(),
            step_ns: Durations::new(),
            wake_ns: Durations::new(),
        });
        Ok(Self {
            thread,
            guarantees,
            ticker,
            feed: Some(feed),
            outputs,
            store,
            server,
            writer,
            trace,
            warnings,
            other_cpus,
            tenure,
        })
    }

    /// The stored count of ticks that the run resumes from: 0 on a cold start.
    pub fn first_tick(&self) -> u64 {
        self.ticker.engine.tick
    }

    /// Whether the state came from the store, which it may have done at tick 0 too.
    pub fn resumed(&self) -> bool {
        self.ticker.engine.resumed
    }

    /// What the user should know before the run: missing guarantees, and anything odd about the store.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Fills every `recall` memory with noise, so that ticks take as long as they ever will. The noise is stored
    /// like anything learned, so this is for a run with no store, or with a copy of one.
    pub fn fill_memories(&mut self) {
        self.ticker.engine.memories.fill();
    }

    /// A handle that watches and stops the run.
    pub fn handle(&self) -> Handle {
        Handle(self.tenure.signals.clone())
    }

    /// Runs until the sensor ends, [`Options::ticks`] is reached or the run is stopped, then saves the state.
    ///
    /// The state is saved after a failure too, and the error then carries the summary.
    pub fn run(
        mut self,
        sensor: impl Sensor + 'static,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<Summary, Error> {
        let (feed, live) = (self.feed.take().expect("a runner runs once"), sensor.is_live());
        self.ticker.live = live;
        self.run_feeds(vec![(feed, sensor, live)], sink)
    }

    /// Gives the tick thread, the store and the control threads their ends of the trace, if there is one.
    fn start_trace(&mut self) -> Result<Option<trace::Writer>, Error> {
        let Some(plan) = self.trace.take() else { return Ok(None) };
        let (ticker, guarantees) = (&*self.ticker, self.guarantees);
        let guards = Guards { memory_locked: guarantees.memory_locked, ..Guards::default() };
        let (first_tick, warnings) = (ticker.engine.tick, self.warnings.clone());
        let so_far =
            report::Ending { ticker, guards, first_tick, guarantees, store: None, warnings, trace: None };
        let feeding = Feeding { is_live: ticker.live, is_merged: ticker.merger.is_some() };
        let period_ns = ticker.timer.map(|timer| timer.period_ns);
        let (tracer, writer) =
            plan.start(&ticker.engine.bundle.0.app, &so_far.summary(), period_ns, feeding)?;
        self.ticker.tracer = Some(tracer);
        self.store.iter().for_each(|store| writer.reporter().observe(store));
        let _ = self.tenure.signals.trace.set(writer.reporter());
        Ok(Some(writer))
    }

    /// Each sensor comes with its queue, and whether its samples may be dropped.
    fn run_feeds(
        mut self,
        feeds: Vec<(Feed, impl Sensor + 'static, bool)>,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<Summary, Error> {
        let mut trace = self.start_trace()?;
        let mut sink = TimedSink::new(sink, trace.as_mut());
        let Self {
            thread,
            guarantees,
            ticker,
            feed: _,
            mut outputs,
            store,
            server,
            writer,
            trace: _,
            warnings,
            other_cpus,
            tenure,
        } = self;
        let _here = Confinement::new(&other_cpus);
        let signals = &*tenure.signals;
        let first_tick = ticker.engine.tick;
        std::thread::scope(|scope| {
            // If a thread cannot start, this ends those that did.
            let _done = (RaiseOnDrop(&signals.ticks_done), RaiseOnDrop(&signals.quiet));
            let trace = trace.map(|trace| spawn(scope, "trace", || trace.run(signals))).transpose()?;
            let output = spawn(scope, "output", || pumps::drain(&mut outputs, &mut sink, signals))?;
            let control =
                server.map(|server| spawn(scope, "control", || server.serve(signals))).transpose()?;
            let record = writer.map(|writer| spawn(scope, "record", || writer.run(signals))).transpose()?;
            let start = |(feed, sensor, live)| spawn_sensor(feed, sensor, live, tenure.signals.clone());
            let sensed = feeds.into_iter().map(start).collect::<Result<Vec<_>, _>>()?;

            let (mut ticker, guards) = thread.run(ticker);
            let saved = store.zip(ticker.tap.take());
            let store = saved.map(|(store, tap)| ticker.engine.finish(store, tap));
            let since = Instant::now();
            let grace = || SENSOR_GRACE.saturating_sub(since.elapsed());
            let mut results: Vec<_> =
                sensed.iter().map(|end| end.recv_timeout(grace()).unwrap_or(Ok(()))).collect();
            control.map(join);
            results.extend([join(output), record.map_or(Ok(()), join)]);
            signals.quiet.raise();
            let trace = trace.map(join);

            let ending =
                report::Ending { ticker: &ticker, guards, first_tick, guarantees, store, warnings, trace };
            ending.conclude(results)
        })
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("bundle", &self.ticker.engine.bundle).finish_non_exhaustive()
    }
}

/// Makes `probe` run inside each tick with the count of ticks before it, so that tests can trip the guards.
/// It arms them as a strict run does, but needs no privileges.
pub fn set_probe(runner: &mut Runner, probe: fn(u64)) {
    (runner.ticker.probe, runner.ticker.strict) = (Some(probe), true);
}

/// Makes `probe` run inside the spans of a traced run's ticks, so that tests can make one slow.
pub fn set_span_probe(runner: &mut Runner, probe: SpanProbe) {
    runner.trace.iter_mut().for_each(|trace| trace.probe = Some(probe));
}

fn timer(bundle: &Bundle, pace: Pace) -> Result<Option<Timer>, Error> {
    let settings = &bundle.0.app.tick;
    match (pace, settings.period_ns) {
        (Pace::Max, _) => Ok(None),
        (Pace::Live, Some(period_ns)) => Ok(Some(Timer { period_ns, spin_ns: settings.spin_ns })),
        (Pace::Live, None) if bundle.0.app.devices.clock_sensor().is_some() => Ok(None),
        (Pace::Live, None) => Err(Error::new(
            ErrorKind::Usage,
            "the app has no rate to be paced at; set `rate_hz` under [tick], or use --rate or --pace max",
        )),
    }
}

/// Starts the tick thread, and gives the warnings about what it lacks.
fn claim_core(bundle: &Bundle, options: &Options) -> Result<(TickThread, Grant), Error> {
    let (settings, timed) = (&bundle.0.app.tick, options.pace == Pace::Live);
    let cpu = options.cpu.or(settings.cpu.map(|cpu| cpu as usize));
    let (thread, (guarantees, mut missing)) = TickThread::start(Claim {
        cpu,
        priority: timed.then(|| settings.priority.unwrap_or(DEFAULT_PRIORITY)),
    })?;
    if options.strict && !heap::is_counted() {
        missing.push("allocations are not counted: make CountingAllocator the global allocator".into());
    }
    if options.strict && !missing.is_empty() {
        return Err(strict_refusal(&missing));
    }
    // A run without a timer has no deadlines to warn about.
    Ok((thread, (guarantees, if timed { missing } else { Vec::new() })))
}

fn strict_refusal(missing: &[String]) -> Error {
    Error::new(
        ErrorKind::System,
        format!("a strict run needs every guarantee, but\n  {}", missing.join("\n  ")),
    )
}

fn sample_queue(bundle: &Bundle, timer: Option<Timer>, limit: u64) -> (Feed, End<Sample>) {
    let len = bundle.input_len();
    let sample =
        || Sample { time: Duration::ZERO, arrival_ns: 0, is_stale: false, values: touched_floats(len) };
    let (samples, taken) = queue(rows_within(QUEUE_BYTES, len, QUEUE_ROWS), sample);
    (Feed { samples, spare: touched_floats(len), timer, limit, flow: Arc::default() }, taken)
}

fn output_queue(bundle: &Bundle) -> (End<Output>, End<Output>) {
    let len = bundle.output_len();
    queue(rows_within(QUEUE_BYTES, len, QUEUE_ROWS), || Output {
        step: Step::default(),
        due_ns: 0,
        values: touched_floats(len),
    })
}

/// Starts the sensor thread. It is not scoped, because a read may never return.
fn spawn_sensor(
    mut feed: Feed,
    sensor: impl Sensor + 'static,
    live: bool,
    signals: Arc<Signals>,
) -> Result<mpsc::Receiver<Result<(), Error>>, Error> {
    let (report, result) = mpsc::channel();
    let work = move || {
        let flow = feed.flow.clone();
        let _done = RaiseOnDrop(&flow.ended);
        let _ = report.send(feed.run(sensor, live, &signals));
    };
    Builder::new().name("sensor".into()).spawn(work).map_err(cannot_spawn)?;
    Ok(result)
}

fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>, Error> {
    Builder::new().name(name.into()).spawn_scoped(scope, work).map_err(cannot_spawn)
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn cannot_spawn(error: io::Error) -> Error {
    Error::new(ErrorKind::System, format!("cannot start a thread: {error}"))
}
