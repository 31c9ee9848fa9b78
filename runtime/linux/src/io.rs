//! Where a run's inputs come from, and where its outputs go.

use std::io;
use std::ops::DerefMut;
use std::time::{Duration, Instant};

use tickwell_tick::{Fault, Mode};

/// What became of one tick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// Its number, counted from the cold start and across restarts.
    pub tick: u64,
    /// The time of its sample.
    pub time: Duration,
    /// Why it was rejected, if it was.
    pub fault: Option<Fault>,
    /// Whether the app's policy for faults or gaps asks for the run to end here.
    pub stop: bool,
    /// The mode that it left the app in, if that has a life cycle and this is its main task.
    pub mode: Option<Mode>,
}

/// What a sensor knows about its latest sample, beyond its values and its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// When it reached the machine, if that may have been before it was read. Its age counts from then.
    pub arrival: Option<Instant>,
    /// Whether its time comes from a timestamp or a stated rate, and not from its arrival.
    pub is_self_timed: bool,
}

/// A row of inputs in a sensor's own memory. It is dropped on the sensor's thread, once no tick reads it.
pub type LentRow = Box<dyn DerefMut<Target = [f32]> + Send>;

/// A source of inputs. It has a thread of its own, so it may block and allocate.
pub trait Sensor: Send {
    /// Fills every port of `input` with the next sample, and gives that sample's time on the sensor's own
    /// clock, or `None` if there are no more. `input` may still hold some earlier sample.
    ///
    /// A `dt` input that is left at zero gets the time since the last sample.
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>>;

    /// Whether samples come at the world's pace, so that `read` blocks until the next one exists.
    ///
    /// A live run never waits: what does not fit a queue is dropped and counted. Any other run, such as
    /// one from a file or a simulation, waits instead and loses no row.
    fn is_live(&self) -> bool {
        false
    }

    /// Whether `read` always gives the `dt` inputs, so that zero there means zero.
    fn gives_dt(&self) -> bool {
        false
    }

    /// Where the sample that was just read came from. The samples of a sensor that is not live grow old only if it
    /// gives an arrival before its first read too, and only in a run with actuators and no timer.
    fn origin(&self) -> Origin {
        Origin::default()
    }

    /// Whether a live sensor's samples are frames. A tick then takes only the newest, counts those that it has
    /// skipped, and reads its pictures where they lie.
    fn is_camera(&self) -> bool {
        false
    }

    /// The row that holds the frame that was just read, if `read` left `input` alone. It has
    /// [`Bundle::input_reach`](crate::Bundle::input_reach) words, and the tick writes its other inputs there.
    /// A run keeps two of them at most.
    fn lend(&mut self) -> Option<LentRow> {
        None
    }
}

impl<S: Sensor + ?Sized> Sensor for Box<S> {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        (**self).read(input)
    }

    fn is_live(&self) -> bool {
        (**self).is_live()
    }

    fn gives_dt(&self) -> bool {
        (**self).gives_dt()
    }

    fn origin(&self) -> Origin {
        (**self).origin()
    }

    fn is_camera(&self) -> bool {
        (**self).is_camera()
    }

    fn lend(&mut self) -> Option<LentRow> {
        (**self).lend()
    }
}

/// A destination for outputs. It has a thread of its own, so it may block and allocate. `()` discards them.
pub trait Sink: Send {
    /// Takes one tick's row of outputs. Rejected ticks have one too.
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()>;

    /// Takes the row of inputs of the tick that is written next, in a replay or with
    /// [`Options::shows_inputs`](crate::Options::shows_inputs).
    fn see_input(&mut self, _input: &[f32]) {}

    /// Likewise takes a tick of a task beside the main one, with that task's number and its own rows.
    fn see_task(&mut self, _task: usize, _step: &Step, _input: &[f32], _output: &[f32]) -> io::Result<()> {
        Ok(())
    }

    /// Whether its thread is to have a real-time priority at [`Pace::Live`](crate::Pace::Live), so that other programs
    /// cannot delay an output. Say so only if `write` takes far less than a period.
    fn is_urgent(&self) -> bool {
        false
    }
}

impl Sink for () {
    fn write(&mut self, _: &Step, _: &[f32]) -> io::Result<()> {
        Ok(())
    }

    fn is_urgent(&self) -> bool {
        true
    }
}

/// A sink that may be absent.
impl<S: Sink> Sink for Option<S> {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        self.iter_mut().try_for_each(|sink| sink.write(step, output))
    }

    fn see_input(&mut self, input: &[f32]) {
        self.iter_mut().for_each(|sink| sink.see_input(input));
    }

    fn see_task(&mut self, task: usize, step: &Step, input: &[f32], output: &[f32]) -> io::Result<()> {
        self.iter_mut().try_for_each(|sink| sink.see_task(task, step, input, output))
    }

    fn is_urgent(&self) -> bool {
        self.as_ref().is_none_or(Sink::is_urgent)
    }
}

/// Two sinks, which both get every tick.
impl<A: Sink, B: Sink> Sink for (A, B) {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        self.0.write(step, output).and_then(|()| self.1.write(step, output))
    }

    fn see_input(&mut self, input: &[f32]) {
        self.0.see_input(input);
        self.1.see_input(input);
    }

    fn see_task(&mut self, task: usize, step: &Step, input: &[f32], output: &[f32]) -> io::Result<()> {
        self.0.see_task(task, step, input, output).and_then(|()| self.1.see_task(task, step, input, output))
    }

    fn is_urgent(&self) -> bool {
        self.0.is_urgent() && self.1.is_urgent()
    }
}
