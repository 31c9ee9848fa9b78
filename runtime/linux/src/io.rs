//! Where a run's inputs come from, and where its outputs go.

use std::io;
use std::time::Duration;

use crate::Fault;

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
    /// Whether the app's fault policy asks for the run to end here.
    pub stop: bool,
}

/// A source of inputs. It has a thread of its own, so it may block and allocate.
pub trait Sensor: Send {
    /// Fills every port of `input` with the next sample, and gives that sample's time on the sensor's own
    /// clock, or `None` if there are no more. `input` may still hold some earlier sample.
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>>;

    /// Whether samples come at the world's pace, so that `read` blocks until the next one exists.
    ///
    /// A live run never waits: what does not fit a queue is dropped and counted. Any other run, such as
    /// one from a file or a simulation, waits instead and loses no row.
    fn is_live(&self) -> bool {
        false
    }
}

impl<S: Sensor + ?Sized> Sensor for Box<S> {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        (**self).read(input)
    }

    fn is_live(&self) -> bool {
        (**self).is_live()
    }
}

/// A destination for outputs. It has a thread of its own, so it may block and allocate. `()` discards them.
pub trait Sink: Send {
    /// Takes one tick's row of outputs. Rejected ticks have one too.
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()>;
}

impl Sink for () {
    fn write(&mut self, _: &Step, _: &[f32]) -> io::Result<()> {
        Ok(())
    }
}
