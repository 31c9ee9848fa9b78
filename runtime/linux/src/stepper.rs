//! Stepping an app from a loop of the user's own.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use tickwell_bundle::Port;
use tickwell_store::{Checkpointer, OnMismatch, Store, StoreReport};
use tickwell_tick::{Dt, Fault, Moment};

use crate::bundle::Bundle;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};
use crate::io::Step;
use crate::saving;
use crate::sys::{clock, memory};

/// An input of fewer words is always copied. That covers `dt`, which the step may have to set.
const WORTH_LENDING: usize = 1024;

fn is_small(port: &Port) -> bool {
    port.word_count() < WORTH_LENDING
}

/// An app and its state, for a program that has its own loop.
///
/// A step does not allocate, call the system or wait for the store. Pinning and priority are left to the
/// caller. Dropping a stepper saves its state; [`finish`](Self::finish) also says whether that worked.
pub struct Stepper {
    engine: Engine,
    store: Option<(Store, Checkpointer)>,
    warnings: Vec<String>,
}

impl Stepper {
    /// Starts from the initial state, and stores nothing.
    pub fn new(bundle: &Bundle) -> Result<Self, Error> {
        let mut engine = Engine::new(bundle)?;
        memory::touch_code();
        engine.warm_up();
        Ok(Self { engine, store: None, warnings: Vec::new() })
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
        let (engine, warnings) = (&mut stepper.engine, &mut stepper.warnings);
        stepper.store = Some(saving::open(engine, path.as_ref(), on_mismatch, Default::default(), warnings)?);
        Ok(stepper)
    }

    /// What the user should know about how the store was opened.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether the state came from the store, which it may have done at tick 0 too.
    pub fn resumed(&self) -> bool {
        self.engine.resumed
    }

    /// Says that the caller drives actuators with the outputs: they are at their safe values now, and go
    /// there after `timeout` without a good tick, by the samples' times, or when the output is the safe one.
    ///
    /// State that is not marked as kept starts again, now and each such time, so that no command jumps.
    /// The only error is that of [`Bundle::check_ramps`].
    pub fn drive_actuators(&mut self, timeout: Duration) -> Result<(), Error> {
        self.engine.bundle.check_ramps()?;
        self.engine.machine.drive(clock::nanoseconds(timeout));
        Ok(())
    }

    /// Runs one tick on a row of inputs sampled at `time`. A `dt` input that is zero there gets the time since
    /// the last sample, and the app's policy for gaps applies.
    ///
    /// A row from [`Bundle::input_row`] is lent: its large inputs are read where they lie. They are copied
    /// only when the step has to set `dt`, so give that yourself beside a large input.
    ///
    /// A bad sample is not an error but a [`Step::fault`]. The only error is a row of the wrong length.
    pub fn step(&mut self, time: Duration, input: &[f32]) -> Result<Step, Error> {
        let (wanted, reach) = (self.engine.bundle.input_len(), self.engine.bundle.0.plan.input_reach());
        if input.len() != wanted && input.len() != reach {
            let message = format!("the input has {} floats, but Bundle::input_len is {wanted}", input.len());
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let may_lend = wanted >= WORTH_LENDING && input.len() == reach;
        self.copy_inputs(input, |port| !may_lend || is_small(port));
        let time_ns = clock::nanoseconds(time);
        let moment = Moment { time_ns, due_ns: time_ns, now_ns: time_ns, dt: Dt::FromTimeIfZero };
        // With no sensors to watch, only a gap can halt it.
        let Ok(begun) = self.engine.machine.begin(moment) else {
            return Ok(Step { tick: self.tick(), time, fault: Some(Fault::Gap), stop: true });
        };
        let lent = if may_lend { self.lend(input) } else { None };
        let (step, _) = self.engine.finish_tick_on(lent, time_ns, begun, None);
        if let Some((_, checkpointer)) = &mut self.store {
            self.engine.offer(checkpointer);
        }
        Ok(step)
    }

    fn copy_inputs(&mut self, row: &[f32], which: impl Fn(&Port) -> bool) {
        for words in self.engine.bundle.inputs().iter().filter(|port| which(port)).map(Port::words) {
            self.engine.machine.input_mut()[words.clone()].copy_from_slice(&row[words]);
        }
    }

    /// The row, unless the machine has changed its copy of a small input. It then needs the large ones too.
    fn lend<'a>(&mut self, row: &'a [f32]) -> Option<&'a [f32]> {
        let mut small = self.engine.bundle.inputs().iter().filter(|port| is_small(port)).map(Port::span);
        if small.all(|span| span.bytes(self.engine.machine.input()) == span.bytes(row)) {
            return Some(row);
        }
        self.copy_inputs(row, |port| !is_small(port));
        None
    }

    /// The last tick's row of outputs.
    pub fn output(&self) -> &[f32] {
        self.engine.machine.output()
    }

    /// The state, as a row that [`Bundle::state`] describes.
    pub fn state(&self) -> &[f32] {
        self.engine.machine.state()
    }

    /// The number of the next tick.
    pub fn tick(&self) -> u64 {
        self.engine.tick
    }

    /// Undoes `ticks` good ticks. Returns `false`, and changes nothing, if the ring does not hold that many.
    /// What `recall` stages have learned stays.
    #[must_use]
    pub fn rewind(&mut self, ticks: usize) -> bool {
        self.engine.machine.rewind(ticks)
    }

    /// Returns to the initial state. Ticks go on being counted, and `recall` stages keep their entries.
    pub fn reset(&mut self) {
        self.engine.machine.reset();
    }

    /// Saves the state now, and waits until it is durable. It fails without a store, or if the disk does not
    /// answer in about five seconds. Stepping may go on either way.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        let Some((store, checkpointer)) = &mut self.store else {
            return Err(Error::new(ErrorKind::Usage, "the stepper has no store; make it with `with_store`"));
        };
        let offer = || self.engine.offer(checkpointer);
        store
            .client()
            .checkpoint_offering(offer)
            .map(drop)
            .map_err(|error| Error::new(ErrorKind::Store, error))
    }

    /// How the store stands, if there is one. This never waits for the disk, but it allocates and takes a lock.
    pub fn store_report(&self) -> Option<StoreReport> {
        self.store.as_ref().map(|(store, _)| store.client().report())
    }

    /// Saves the state, if there is a store, and waits until it is durable.
    pub fn finish(mut self) -> Result<Option<StoreReport>, Error> {
        self.close().map(|report| saving::check(&report).map(|()| report)).transpose()
    }

    fn close(&mut self) -> Option<StoreReport> {
        self.store.take().map(|(store, checkpointer)| self.engine.finish(store, checkpointer))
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
