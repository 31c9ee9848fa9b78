//! A run: a tick thread for each of the app's tasks, and the threads that serve them.

mod cadence;
mod inputs;
mod lifecycle;
mod outlet;
mod placement;
mod pumps;
mod report;
mod samples;
mod schedule;
mod task;
mod thread;
mod tick;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tickwell_log::Run;
use tickwell_store::Store;
use tickwell_tick::ModeRequest;

pub use self::outlet::{Delivery, Outlet};
use self::placement::Placement;
use self::pumps::output_queue;
use self::schedule::Timer;
use self::task::Task;
use self::tick::Ticker;
use crate::bundle::Bundle;
use crate::control::Server;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};
use crate::handle::{Handle, Signals};
use crate::io::{Sensor, Sink};
use crate::options::{Options, Pace};
use crate::summary::Summary;
use crate::sys::clock;
use crate::sys::sched::Confinement;
use crate::trace::{self, SpanProbe};
use crate::{modes, record, saving};

/// An app that is ready to run on threads of its own, against a [`Sensor`].
pub struct Runner {
    bundle: Bundle,
    /// The main task, and then the others.
    tasks: Vec<Task>,
    /// The sensor that each has been given, if any.
    sensors: Vec<Option<Box<dyn Sensor>>>,
    store: Option<Store>,
    server: Option<Server>,
    options: Options,
    /// The CPUs for every thread but the ticks'.
    other_cpus: Vec<usize>,
    /// Whether a task's ticks are on one of those too.
    is_crowded: bool,
    cleanup: Cleanup,
}

/// What is undone when a runner is dropped or its run ends.
struct Cleanup {
    signals: Arc<Signals>,
    _caller: Confinement,
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        self.signals.ticks_done.raise();
        self.signals.finished.raise();
    }
}

impl Runner {
    /// Claims a core for each task, resumes from the store, and takes all the memory that the run needs.
    ///
    /// The calling thread, and any that it starts, stay off those cores until the run ends, as far as any is left.
    /// Memory that the process has now is locked, if that is allowed, and stays locked.
    pub fn new(bundle: &Bundle, options: &Options) -> Result<Self, Error> {
        let timers =
            bundle.tasks().iter().map(|task| timer(task, options.pace)).collect::<Result<Vec<_>, _>>()?;
        let mut engines = Engine::for_tasks(bundle)?;
        let Placement { threads, teams, other_cpus, is_crowded, mut warnings } =
            Placement::new(bundle.app(), options)?;
        engines.iter_mut().zip(teams).for_each(|(engine, team)| engine.team = team);
        let cleanup = Cleanup { signals: Arc::default(), _caller: Confinement::new(&other_cpus) };
        let task = |((engine, timer), (thread, guarantees)): ((Engine, _), _)| {
            let is_main = engine.exchange.task == 0;
            let signals = if is_main { cleanup.signals.clone() } else { cleanup.signals.for_other_task() };
            let (own, shows) = (&engine.bundle, options.shows_inputs);
            let len = if is_main { bundle.output_len() } else { own.output_len() };
            let hidden = own.app().pictures().next().filter(|_| !options.shows_pictures);
            let shown = hidden.map_or(own.input_len(), |(picture, _)| picture.offset);
            let queue = (is_main || shows).then(|| output_queue(len, if shows { shown } else { 0 }));
            let (sent, outputs) = queue.unzip();
            let ticker = Box::new(Ticker::new(engine, sent, signals, timer, options));
            let start = Summary { guarantees, ..Summary::default() };
            Task { thread, start, ticker, outputs, record: None, trace: None, feeds: Vec::new() }
        };
        let tasks = engines.into_iter().zip(timers).zip(threads).map(task).collect();
        let sensors = bundle.tasks().iter().map(|_| None).collect();
        let (bundle, options) = (bundle.clone(), options.clone());
        let mut runner = Self {
            bundle,
            tasks,
            sensors,
            store: None,
            server: None,
            options,
            other_cpus,
            is_crowded,
            cleanup,
        };
        runner.open_files(&mut warnings)?;
        if let Some((link, desk)) = modes::link(&runner.tasks[0].ticker.engine) {
            _ = runner.cleanup.signals.modes.set(link);
            runner.tasks[0].ticker.modes = Some(desk);
        }
        for Task { start, ticker, .. } in &mut runner.tasks {
            (start.first_tick, start.resumed) = (ticker.engine.tick, ticker.engine.resumed);
            start.warnings = std::mem::take(&mut warnings);
        }
        Ok(runner)
    }

    /// Opens the control socket, the store, and each task's flight record and trace.
    fn open_files(&mut self, warnings: &mut Vec<String>) -> Result<(), Error> {
        let Self { bundle, tasks, options, .. } = self;
        // Opening the store may reset it, so whatever can be refused comes first.
        if let Some(path) = &options.control {
            let (server, orders) = Server::bind(path, bundle, options)?;
            tasks.iter_mut().zip(orders).for_each(|(task, orders)| task.ticker.orders = Some(orders));
            self.server = Some(server);
        }
        let (app, id, count) = (bundle.app(), RandomState::new().hash_one(()), tasks.len());
        let names: Vec<String> = (0..tasks.len()).map(|task| app.task_name(task).into()).collect();
        let mut records = Vec::new();
        for (index, Task { ticker, start, trace, .. }) in tasks.iter_mut().enumerate() {
            let run = (count > 1).then(|| Run { id, tasks: names.clone(), task: index });
            let own = |path: &Path| -> PathBuf {
                if index == 0 { path.into() } else { tickwell_log::of_task(path, &names[index]) }
            };
            let (engine, limit_bytes) = (&ticker.engine, options.record_limit_bytes);
            let record = |path| record::Plan::new(&own(path), limit_bytes, engine, run.clone());
            records.extend(options.record.as_deref().map(record).transpose()?);
            let plan =
                |path| trace::Plan::new(&own(path), options, &engine.bundle, start.guarantees.cpu, run);
            *trace = options.trace.as_deref().map(plan).transpose()?;
        }
        if let Some(path) = &options.store {
            let place = (self.other_cpus.clone(), records.first().map(record::Plan::folder));
            let engines = tasks.iter_mut().map(|task| &mut task.ticker.engine).collect();
            let (store, checkpointers) =
                saving::open(bundle, engines, path, options.on_mismatch, place, warnings)?;
            tasks.iter_mut().zip(checkpointers).for_each(|(task, own)| task.ticker.checkpointer = Some(own));
            _ = self.cleanup.signals.store.set(store.client());
            self.store = Some(store);
        }
        for (task, record) in tasks.iter_mut().zip(records) {
            let (recorder, writer) = record.create(&task.ticker.engine, self.store.as_ref())?;
            (task.ticker.recorder, task.record) = (Some(recorder), Some(writer));
        }
        Ok(())
    }

    /// The stored count of ticks that the run resumes from: 0 on a cold start.
    pub fn first_tick(&self) -> u64 {
        self.tasks[0].start.first_tick
    }

    /// Whether the state came from the store, which it may have done at tick 0 too.
    pub fn resumed(&self) -> bool {
        self.tasks[0].start.resumed
    }

    /// What the user should know before the run: missing guarantees, and anything odd about the store.
    pub fn warnings(&self) -> &[String] {
        &self.tasks[0].start.warnings
    }

    /// Fills every `recall` memory with noise, so that ticks take as long as they ever will. The noise is stored
    /// like anything learned, so this is for a run with no store, or with a copy of one.
    pub fn fill_memories(&mut self) {
        self.tasks.iter_mut().for_each(|task| task.ticker.engine.memories.fill());
    }

    /// Arms an app with a life cycle for its first tick, however late that comes. If that tick is rejected, or a
    /// guard does not pass there, the app stays disarmed.
    pub fn arm(&mut self) -> Result<(), Error> {
        self.request(ModeRequest::Arm)
    }

    /// Changes such an app's mode before its first tick. After a disarm, it does not arm itself.
    pub fn request(&mut self, request: ModeRequest) -> Result<(), Error> {
        self.tasks[0].ticker.engine.request(request)
    }

    /// Has such an app do the work of a running one, while nothing can arm it, so that it can be timed. Use no store
    /// or a copy of one.
    pub fn assume_running(&mut self) {
        self.tasks[0].ticker.engine.machine.feign_running();
    }

    /// Starts such an app as if its store were damaged. This is for a run that has had to do without its store, or
    /// to erase it, and so may have lost a stop.
    pub fn assume_stop_lost(&mut self) {
        self.tasks[0].ticker.engine.machine.resume_latch(0, true);
    }

    /// A handle that watches and stops the run.
    pub fn handle(&self) -> Handle {
        Handle(self.cleanup.signals.clone())
    }

    /// Makes `probe` run inside each tick, with the count of ticks before it, and arms the guards as a strict run
    /// does, but with no need for privileges. It is for showing that a guard or a watchdog trips.
    pub fn set_probe(&mut self, probe: fn(u64)) {
        self.set_task_probe(0, probe);
    }

    /// As [`set_probe`](Self::set_probe), for the task of this number.
    pub fn set_task_probe(&mut self, task: usize, probe: fn(u64)) {
        let ticker = &mut self.tasks[task].ticker;
        (ticker.probe, ticker.strict) = (Some(probe), true);
    }

    /// Makes `probe` run inside the spans of a traced run's ticks, to show how the trace reports a slow one.
    pub fn set_span_probe(&mut self, probe: SpanProbe) {
        self.tasks[0].trace.iter_mut().for_each(|trace| trace.probe = Some(probe));
    }

    /// The queue for one more actuator, which must be at its safe value, and go there after `timeout` without a
    /// command. State that is not marked as kept starts again, now and each such time.
    pub fn outlet(&mut self, timeout: Duration) -> Outlet {
        let timeout_ns = clock::nanoseconds(timeout);
        let (sent, outputs) = output_queue(self.bundle.output_len(), 0);
        let trace = self.tasks[0].trace.as_mut().map(trace::Plan::deliveries);
        let outlet = Outlet::new(outputs, timeout_ns, self.cleanup.signals.clone(), &self.other_cpus, trace);
        self.tasks[0].ticker.outlets.push((sent, outlet.bell.clone()));
        self.tasks.iter_mut().for_each(|task| task.ticker.engine.drive(timeout_ns));
        outlet
    }

    /// Gives a task beside the main one the sensor for its own inputs, in a [`run`](Self::run). The task is named by
    /// its place in [`Bundle::tasks`], and the sensor fills a row of that.
    ///
    /// Unless some sensor is live, all their times must be on one clock, and the outputs then depend on the samples
    /// alone. If the main task has no inputs, the run ends with the last of these.
    ///
    /// # Panics
    /// If the app has no such task.
    pub fn feed_task(&mut self, task: usize, sensor: impl Sensor + 'static) {
        self.sensors[task] = Some(Box::new(sensor));
    }

    /// Runs until the sensor ends, [`Options::ticks`] is reached or the run is stopped, then saves the state.
    ///
    /// The state is saved after a failure too, and the error then carries the summary.
    pub fn run(
        mut self,
        sensor: impl Sensor + 'static,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<Summary, Error> {
        self.feed_task(0, sensor);
        let takes_turns =
            self.options.repeatable && !self.sensors.iter().flatten().any(|sensor| sensor.is_live());
        for (task, sensor) in self.tasks.iter_mut().zip(&mut self.sensors) {
            task.set_turns(takes_turns);
            match sensor.take() {
                Some(sensor) => task.feed(sensor),
                None => task.feed_nothing()?,
            }
        }
        self.run_fed(sink)
    }

    /// As [`run`](Self::run), on one sensor for each that the app's manifest names, in its order, and under
    /// its policies for them. Each fills only its own inputs, in a row of its task.
    ///
    /// If one of them is the clock, the timer is used only if `paced`, and only if that one can wait.
    pub fn run_devices(
        mut self,
        sensors: Vec<Box<dyn Sensor>>,
        paced: bool,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<Summary, Error> {
        let app = self.bundle.app();
        if sensors.len() != app.devices.sensors.len() {
            return Err(Error::new(ErrorKind::Usage, "the runner and the devices are those of two bundles"));
        }
        let mut sensors: Vec<_> = app.devices.sensors.iter().map(|sensor| sensor.task).zip(sensors).collect();
        // Only standard input is a recording here, and only at this pace.
        let is_recorded = sensors.iter().all(|(task, sensor)| *task == 0 && !sensor.is_live());
        let takes_turns = self.options.repeatable && self.options.pace == Pace::Max && is_recorded;
        for (index, task) in self.tasks.iter_mut().enumerate() {
            task.set_turns(takes_turns);
            let own = sensors.extract_if(.., |(task, _)| *task == index).map(|(_, sensor)| sensor);
            match own.collect::<Vec<_>>() {
                own if own.is_empty() && index > 0 => task.feed_nothing()?,
                own => task.feed_devices(own, paced, app.staleness(index).0)?,
            }
        }
        self.run_fed(sink)
    }

    fn run_fed(self, sink: &mut (impl Sink + ?Sized)) -> Result<Summary, Error> {
        let Self { bundle, mut tasks, store, server, other_cpus, is_crowded, cleanup: _cleanup, .. } = self;
        let _here = Confinement::new(&other_cpus);
        tasks.iter_mut().for_each(|task| task.prioritise(&other_cpus, is_crowded));
        let tickers = tasks.iter_mut().map(|task| &mut *task.ticker);
        let saved = tickers.filter_map(|ticker| Some((ticker.checkpointer.as_mut()?, &mut ticker.engine)));
        store.as_ref().map_or(Ok(()), |store| saving::save_latch(store, saved.collect()))?;
        lifecycle::run(bundle.app(), tasks, (store, server), sink)
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("bundle", &self.bundle).finish_non_exhaustive()
    }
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
