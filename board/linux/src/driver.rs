//! What an open device does for a run, whether a [kind](crate::kinds) or a program supplies it.

use std::io;
use std::time::{Duration, Instant};

use tickwell_bundle::Scalar;
use tickwell_runtime::LentRow;

use crate::guardian::SafeWrite;

/// An open sensor. It has a thread of its own, so it may block and allocate.
pub trait SensorDriver: Send {
    /// Fills `values` with a new sample and returns `true`, or returns `false` if there is none yet.
    ///
    /// The values are the elements of the sensor's `feeds`, in order and in its `units`. After `false`, it is
    /// asked again within an eighth of its period. After an error, it is dropped and opened again.
    fn read(&mut self, values: &mut [f32]) -> io::Result<bool>;
}

/// An open actuator. It has a thread of its own, at a real-time priority if that is allowed.
pub trait ActuatorDriver: Send {
    /// Applies the elements of the actuator's `from`, or their safe values. They are always finite.
    ///
    /// After an error, it is dropped and opened again.
    fn write(&mut self, values: &[f32]) -> io::Result<()>;

    /// The system call that does what `write(safe)` does. A guardian process makes it if this process is stopped
    /// or killed, or `write` blocks. Without one, the actuator then keeps its last command.
    fn safe_write(&self, safe: &[f32]) -> io::Result<Option<SafeWrite>> {
        _ = safe;
        Ok(None)
    }
}

/// What came of one attempt to read.
pub(crate) enum Reading {
    /// The values are filled. They may have a time on the device's own clock, in nanoseconds.
    Sample(Option<i128>),
    Nothing,
    /// The device made this many samples that were never read.
    Lost(u64),
    /// Something that is no sample, and is passed over.
    Malformed(String),
    /// Something that shows that no sample will be right, and ends the run.
    Refused(String),
    End,
}

/// An open sensor. An error means that it is lost, and is to be dropped and opened again.
pub(crate) trait Source: Send {
    /// Returns within some tens of milliseconds, whether or not there is a sample.
    fn read(&mut self, values: &mut [f32]) -> io::Result<Reading>;

    /// A value of the last sample with all its digits, if it came as an integer.
    fn integer(&self, _index: usize) -> Option<i64> {
        None
    }

    /// When the last sample reached the machine, if it may have waited there.
    fn arrival(&self) -> Option<Instant> {
        None
    }

    /// Itself, if its samples are frames. `read` is then given no values to fill.
    fn camera(&mut self) -> Option<&mut dyn Camera> {
        None
    }
}

/// A [`Source`] of frames, which are too large to go through a list of values.
pub(crate) trait Camera {
    /// Gives the frame that was just read: in a row of its own, or else in `row`. An error names a malformed one.
    fn deliver(&mut self, row: &mut [f32]) -> Result<Option<LentRow>, String>;

    /// What the user should know of how its frames are taken.
    fn remark(&self) -> Option<String>;
}

/// An open actuator. An error means that it is lost, and is to be dropped and opened again.
pub(crate) trait Target: Send {
    /// A command has the time of its tick, and a safe value has none.
    fn write(&mut self, time: Option<Duration>, values: &[f32]) -> io::Result<()>;

    /// As [`Self::write`], for a command with an integer that a float would round.
    fn write_exactly(&mut self, _values: &[Scalar]) -> io::Result<()> {
        Err(io::Error::other(
            "it takes 32-bit floats, which would round an integer output; send that as text",
        ))
    }

    /// As [`ActuatorDriver::safe_write`].
    fn safe_write(&self, safe: &[f32]) -> io::Result<Option<SafeWrite>>;

    /// Whether commands reach anything. While they do not, it is held at its safe value.
    fn is_heard(&mut self) -> bool {
        true
    }

    /// Whether the last safe value has reached anything, as far as it can tell. No write follows this.
    fn flush(&mut self) -> bool {
        true
    }

    /// Whether it can be given an output that a newer one waits behind, without making that one late.
    fn takes_backlog(&self) -> bool {
        false
    }
}

pub(crate) type OpenSource = Box<dyn FnMut() -> io::Result<Box<dyn Source>> + Send>;
pub(crate) type OpenTarget = Box<dyn FnMut() -> io::Result<Box<dyn Target>> + Send>;

impl<D: ActuatorDriver> Target for D {
    fn write(&mut self, _: Option<Duration>, values: &[f32]) -> io::Result<()> {
        ActuatorDriver::write(self, values)
    }

    fn safe_write(&self, safe: &[f32]) -> io::Result<Option<SafeWrite>> {
        ActuatorDriver::safe_write(self, safe)
    }
}

/// The pause between two polls of a sensor that has this period.
pub(crate) fn poll_interval(period_ns: Option<u64>) -> Duration {
    Duration::from_nanos(period_ns.map_or(1_000_000, |period| (period / 8).clamp(20_000, 5_000_000)))
}

/// A program's driver, and its [`poll_interval`].
pub(crate) struct Polled<D>(pub(crate) D, pub(crate) Duration);

impl<D: SensorDriver> Source for Polled<D> {
    fn read(&mut self, values: &mut [f32]) -> io::Result<Reading> {
        if self.0.read(values)? {
            return Ok(Reading::Sample(None));
        }
        std::thread::sleep(self.1);
        Ok(Reading::Nothing)
    }
}
