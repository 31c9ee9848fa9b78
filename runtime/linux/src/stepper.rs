//! Stepping an app from a loop of the user's own.
//!
//! Its tasks take turns on the caller's thread, in the order that a repeatable run gives them on theirs.

mod modes;
mod state;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use tickwell_bundle::devices::is_measured;
use tickwell_bundle::{App, Bases, Port};
use tickwell_store::{Checkpointer, OnMismatch, Store, StoreReport};
use tickwell_tick::{Action, Admission, Begun, Dt, Fault, Halt, Intake, Moment, Offer, Rejection};

use crate::bundle::Bundle;
use crate::engine::{Engine, describe};
use crate::error::{Error, ErrorKind};
use crate::io::Step;
use crate::saving;
use crate::sys::{clock, memory};
use crate::tasks::{exchanges, thinning};

/// An input of fewer words is always copied. That covers `dt`, which the step may have to set.
const WORTH_LENDING: usize = 1024;

fn is_small(port: &Port) -> bool {
    port.word_count() < WORTH_LENDING
}

/// A task, with its part of the app's rows.
struct Task {
    engine: Engine,
    /// Its own inputs, and where they and its state start in the app's rows.
    inputs: Vec<Port>,
    bases: Bases,
    checkpointer: Option<Checkpointer>,
    /// For a task beside the main one that has samples: what thins them to its rate.
    thinning: Option<Intake>,
    /// Whether they come through [`Stepper::sample`], and so not through [`Stepper::step`].
    is_sampled_apart: bool,
    /// The time of the one that waits for its tick.
    sampled_ns: Option<u64>,
    /// Where its `dt` inputs come from, if it is the main task.
    dt: Dt,
}

impl Task {
    fn new(engine: Engine, app: &App) -> Self {
        let index = engine.exchange.task;
        let (own, bases) = (app.task(index), app.bases(index));
        let thinning = (index > 0 && own.inputs.iter().any(is_measured)).then(|| thinning(&own));
        let inputs = own.inputs.into_iter().map(|input| input.port).collect();
        Self {
            engine,
            inputs,
            bases,
            checkpointer: None,
            thinning,
            is_sampled_apart: false,
            sampled_ns: None,
            dt: Dt::FromTimeIfZero,
        }
    }

    /// Takes some of its inputs from a row of the app's.
    #[inline]
    fn copy_inputs(&mut self, row: &[f32], which: impl Fn(&Port) -> bool) {
        for words in self.inputs.iter().filter(|port| which(port)).map(Port::words) {
            self.engine.machine.input_mut()[words.clone()].copy_from_slice(&row[self.bases.input..][words]);
        }
    }

    /// Takes a sample from a row of the app's, if it has samples and one is due.
    fn sample(&mut self, time_ns: u64, row: &[f32]) {
        let offer = Offer { stamp_ns: Some(time_ns), arrival_ns: None, has_newer: false };
        if self.thinning.as_mut().is_some_and(|intake| intake.admit(offer, 0) == Admission::Run) {
            self.copy_inputs(row, |_| true);
            self.sampled_ns = Some(time_ns);
        }
    }

    /// The time of its next tick, if that has its turn. No further sample comes from before `now_ns`.
    fn turn(&mut self, now_ns: u64) -> Option<u64> {
        match self.thinning {
            Some(_) => self
                .engine
                .exchange
                .may_tick(self.sampled_ns.unwrap_or(now_ns))
                .then(|| self.sampled_ns.take())?,
            None => self.engine.exchange.timer_turn(),
        }
    }

    /// Begins a tick, or gives the step of one that a policy has refused.
    #[inline]
    fn begin(&mut self, time_ns: u64, dt: Dt) -> Result<Begun, Step> {
        let (engine, moment) = (&mut self.engine, Moment { time_ns, due_ns: time_ns, now_ns: time_ns, dt });
        engine.exchange.begin(&mut engine.machine, moment, || true).map_err(|halt| {
            let fault = if matches!(halt, Halt::Gap { .. }) { Fault::Gap } else { Fault::SensorStale };
            engine.rejection = Some(Rejection { fault, culprit: None, action: Action::Stop });
            let mode = engine.machine.mode().map(|status| status.mode);
            Step {
                tick: engine.tick,
                time: Duration::from_nanos(time_ns),
                fault: Some(fault),
                stop: true,
                mode,
            }
        })
    }

    /// Copies its state into the app's row, if that is not simply its own.
    #[inline]
    fn show_state(&self, row: &mut [f32]) {
        let own = self.engine.machine.state();
        row.get_mut(self.bases.state..self.bases.state + own.len())
            .into_iter()
            .for_each(|row| row.copy_from_slice(own));
    }
}

/// An app and its state, for a program that has its own loop.
///
/// A step does not allocate, call the system or wait for the store. Pinning and priority are left to the
/// caller. Dropping a stepper saves its state; [`finish`](Self::finish) also says whether that worked.
pub struct Stepper {
    bundle: Bundle,
    /// The main task, and then the others.
    tasks: Vec<Task>,
    /// The state of them all, if there are several.
    state: Vec<f32>,
    /// The latest time that it was given, and whether a policy of a task beside the main one has asked to stop.
    latest_ns: u64,
    must_stop: bool,
    store: Option<Store>,
    warnings: Vec<String>,
}

impl Stepper {
    /// Starts from the initial state, and stores nothing.
    pub fn new(bundle: &Bundle) -> Result<Self, Error> {
        let mut engines = Engine::for_tasks(bundle)?;
        memory::touch_code();
        engines.iter_mut().for_each(Engine::warm_up);
        let state = vec![0.0; if engines.len() > 1 { bundle.state_len() } else { 0 }];
        let tasks = engines.into_iter().map(|engine| Task::new(engine, bundle.app())).collect();
        let (bundle, warnings) = (bundle.clone(), unused_cores(bundle.app()));
        let mut stepper =
            Self { bundle, tasks, state, latest_ns: 0, must_stop: false, store: None, warnings };
        stepper.change(|_| {});
        Ok(stepper)
    }

    fn main(&self) -> &Engine {
        &self.tasks[0].engine
    }

    /// Does something to every task's state.
    fn change(&mut self, mut change: impl FnMut(&mut Engine)) {
        for task in &mut self.tasks {
            change(&mut task.engine);
            task.show_state(&mut self.state);
        }
    }

    /// Resumes from the store at `path`, or makes one, and keeps it up to date from another thread.
    ///
    /// That thread inherits the caller's CPUs and priority, so call this before pinning.
    pub fn with_store(
        bundle: &Bundle,
        path: impl AsRef<Path>,
        on_mismatch: OnMismatch,
    ) -> Result<Self, Error> {
        let mut stepper = Self::new(bundle)?;
        let (engines, warnings) =
            (stepper.tasks.iter_mut().map(|task| &mut task.engine), &mut stepper.warnings);
        let (store, checkpointers) = saving::open(
            bundle,
            engines.collect(),
            path.as_ref(),
            on_mismatch,
            Default::default(),
            warnings,
        )?;
        stepper.tasks.iter_mut().zip(checkpointers).for_each(|(task, own)| task.checkpointer = Some(own));
        let saved =
            stepper.tasks.iter_mut().filter_map(|task| Some((task.checkpointer.as_mut()?, &mut task.engine)));
        saving::save_latch(&store, saved.collect())?;
        stepper.store = Some(store);
        stepper.change(|_| {});
        Ok(stepper)
    }

    /// What the user should know about how the app and its store were opened.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether the state came from the store, which it may have done at tick 0 too.
    pub fn resumed(&self) -> bool {
        self.main().resumed
    }

    /// Says that the caller drives actuators with the outputs: they are at their safe values now, and go
    /// there after `timeout` without a good tick, by the samples' times, or when the output is the safe one.
    ///
    /// State that is not marked as kept starts again, now and each such time, so that no command jumps.
    /// The only error is that of [`Bundle::check_ramps`].
    pub fn drive_actuators(&mut self, timeout: Duration) -> Result<(), Error> {
        self.bundle.check_ramps()?;
        self.change(|engine| engine.drive(clock::nanoseconds(timeout)));
        Ok(())
    }

    /// Runs one tick on a row of inputs sampled at `time`. A `dt` input that is zero there gets the time since
    /// the last sample, and the app's policy for gaps applies.
    ///
    /// A row from [`Bundle::input_row`] is lent: its large inputs are read where they lie. They are copied
    /// only when the step has to set `dt`, so give that yourself beside a large input.
    ///
    /// In an app of several tasks this is a tick of the main one. It first runs each tick of another that is due by
    /// `time`, so times must rise. A task with inputs of its own takes them from such rows, at its rate, unless
    /// it has been given a [`sample`](Self::sample).
    ///
    /// A bad sample is not an error but a [`Step::fault`]. The only error is a row of the wrong length.
    pub fn step(&mut self, time: Duration, input: &[f32]) -> Result<Step, Error> {
        self.check_length(input)?;
        let (time_ns, is_alone) = (clock::nanoseconds(time), self.tasks.len() == 1);
        self.run_others(time_ns);
        self.tasks[1..]
            .iter_mut()
            .filter(|task| !task.is_sampled_apart)
            .for_each(|task| task.sample(time_ns, input));
        let may_lend = is_alone && input.len() >= WORTH_LENDING && input.len() == self.bundle.input_reach();
        // The step writes the mode into its own row.
        let may_lend = may_lend && self.bundle.app().modes.is_none();
        let main = &mut self.tasks[0];
        main.copy_inputs(input, |port| !may_lend || is_small(port));
        let begun = match main.begin(time_ns, main.dt) {
            Ok(begun) => begun,
            Err(refused) => return Ok(refused),
        };
        let lent = if may_lend { lend(main, input) } else { None };
        let (step, _) = main.engine.finish_tick_on(lent, time_ns, begun, None);
        main.show_state(&mut self.state);
        offer(&mut self.tasks);
        Ok(Step { stop: step.stop || std::mem::take(&mut self.must_stop), ..step })
    }

    /// Says whether the rows of later steps give the `dt` inputs, so that zero there means zero.
    pub fn give_dt(&mut self, is_given: bool) {
        self.tasks[0].dt = if is_given { Dt::FromRow } else { Dt::FromTimeIfZero };
    }

    /// Why the main task's last tick was rejected, or else another task's.
    pub fn fault(&self) -> Option<Fault> {
        self.tasks.iter().find_map(|task| Some(task.engine.rejection?.fault))
    }

    /// That [`fault`](Self::fault) in words, with the tensor and the value to blame. This allocates.
    pub fn describe_fault(&self) -> Option<String> {
        self.tasks.iter().find_map(|Task { engine, .. }| {
            let words = describe(&engine.bundle, &engine.rejection?);
            let task = &engine.exchange;
            Some(if task.task == 0 { words } else { format!("in task `{}`, {words}", task.name) })
        })
    }

    /// Says that a task's own inputs come only through [`sample`](Self::sample), even before the first does.
    pub fn sample_apart(&mut self, task: &str) -> Result<(), Error> {
        self.sampled_apart(task).map(drop)
    }

    fn sampled_apart(&mut self, task: &str) -> Result<usize, Error> {
        let has_samples = |own: &Task| own.engine.exchange.name == task && own.thinning.is_some();
        let index = self.tasks.iter().position(has_samples).ok_or_else(|| {
            Error::new(ErrorKind::Usage, format!("the app has no [task.{task}] with `inputs` of its own"))
        })?;
        self.tasks[index].is_sampled_apart = true;
        Ok(index)
    }

    /// Gives a task beside the main one a sample of its own inputs, such as a camera's frame, in a row of the app's.
    /// Its tick runs in the first step with a later time. Samples that come faster than its rate are passed over.
    pub fn sample(&mut self, task: &str, time: Duration, input: &[f32]) -> Result<(), Error> {
        self.check_length(input)?;
        let index = self.sampled_apart(task)?;
        let time_ns = clock::nanoseconds(time);
        self.run_others(time_ns);
        self.tasks[index].sample(time_ns, input);
        Ok(())
    }

    #[inline]
    fn check_length(&self, input: &[f32]) -> Result<(), Error> {
        let (found, wanted) = (input.len(), self.bundle.input_len());
        if found == wanted || found == self.bundle.input_reach() {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Usage,
            format!("the input has {found} floats, but Bundle::input_len is {wanted}"),
        ))
    }

    /// Runs the other tasks' ticks until it is the main one's turn at `time_ns`.
    #[inline]
    fn run_others(&mut self, time_ns: u64) {
        self.latest_ns = self.latest_ns.max(time_ns);
        while !self.tasks[0].engine.exchange.may_tick(time_ns) {
            for task in &mut self.tasks[1..] {
                let Some(time_ns) = task.turn(self.latest_ns) else { continue };
                let step = task
                    .begin(time_ns, Dt::FromTime)
                    .map(|begun| task.engine.finish_tick(time_ns, begun, None).0);
                self.must_stop |= step.unwrap_or_else(|refused| refused).stop;
                task.show_state(&mut self.state);
            }
        }
    }

    /// The last tick's row of outputs.
    pub fn output(&self) -> &[f32] {
        &self.main().machine.output()[..self.bundle.output_len()]
    }

    /// The state, as a row that [`Bundle::state`] describes.
    pub fn state(&self) -> &[f32] {
        if self.tasks.len() == 1 { self.main().machine.state() } else { &self.state }
    }

    /// The number of the next tick.
    pub fn tick(&self) -> u64 {
        self.main().tick
    }

    /// Undoes `ticks` good ticks of the main task. Returns `false`, and changes nothing, if the ring does not hold
    /// that many or the app is armed. What `recall` stages have learned stays.
    #[must_use]
    pub fn rewind(&mut self, ticks: usize) -> bool {
        let is_done = !self.is_armed() && self.tasks[0].engine.machine.rewind(ticks);
        self.tasks[0].show_state(&mut self.state);
        is_done
    }

    /// Returns to the initial state. Ticks go on being counted, and `recall` stages keep their entries.
    /// Tasks forget each other's results, so times may start again, as for a simulator's next episode. An app with a
    /// life cycle is disarmed at once, unless it is stopped.
    pub fn reset(&mut self) {
        self.change(|engine| {
            engine.machine.reset();
            engine.machine.start_again();
        });
        if self.tasks.len() > 1 {
            for (task, exchange) in self.tasks.iter_mut().zip(exchanges(self.bundle.app())) {
                task.thinning = task.thinning.map(|_| thinning(task.engine.bundle.app()));
                (task.engine.exchange, task.sampled_ns, self.latest_ns) = (exchange, None, 0);
            }
        }
    }

    /// How the store stands, if there is one. This never waits for the disk, but it allocates and takes a lock.
    pub fn store_report(&self) -> Option<StoreReport> {
        self.store.as_ref().map(|store| store.client().report())
    }

    /// Saves the state, if there is a store, and waits until it is durable.
    pub fn finish(mut self) -> Result<Option<StoreReport>, Error> {
        self.close().map(|report| saving::check(&report).map(|()| report)).transpose()
    }

    fn close(&mut self) -> Option<StoreReport> {
        let store = self.store.take()?;
        if self.tasks[1..].iter().any(|task| task.engine.exchange.has_begun()) {
            self.run_others(self.latest_ns.saturating_add(1));
        }
        let tasks =
            self.tasks.iter_mut().filter_map(|task| Some((task.checkpointer.take()?, &mut task.engine)));
        Some(saving::finish(store, tasks))
    }
}

/// A warning for each task that asks for several cores.
fn unused_cores(app: &App) -> Vec<String> {
    let warn = |task| {
        let (name, cores) = (app.task_name(task), app.task(task).tick.cores.filter(|&cores| cores > 1)?);
        Some(format!(
            "task `{name}` has `cores = {cores}`, but in your own loop it runs on the calling thread alone; it gives \
             the same bits, and may take longer than under `tickwell run`"
        ))
    };
    (0..app.task_count()).filter_map(warn).collect()
}

/// The row, unless the machine has changed its copy of a small input. It then needs the large ones too.
fn lend<'a>(task: &mut Task, row: &'a [f32]) -> Option<&'a [f32]> {
    let mut small = task.inputs.iter().filter(|port| is_small(port)).map(Port::span);
    if small.all(|span| span.bytes(task.engine.machine.input()) == span.bytes(row)) {
        return Some(row);
    }
    task.copy_inputs(row, |port| !is_small(port));
    None
}

/// Offers the store every task's state. Those that were ready before the last have a second turn, at the same moment.
#[inline]
fn offer(tasks: &mut [Task]) {
    for is_first_turn in [true, false] {
        for Task { engine, checkpointer, .. } in &mut *tasks {
            checkpointer
                .iter_mut()
                .filter(|own| is_first_turn || own.is_due())
                .for_each(|own| engine.offer(own));
        }
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for Stepper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stepper").field("tick", &self.tick()).finish_non_exhaustive()
    }
}
