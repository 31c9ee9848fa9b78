//! What a kind of device provides.

use std::io;

use tickwell_bundle::App;
use tickwell_bundle::devices::{Actuator, Blame, Sensor, require};
use tickwell_bundle::units::{Dimension, Unit};

use super::keys::Keys;
use crate::driver::{OpenSource, OpenTarget, Source, Target};

/// Checks a sensor's keys against its app, and opens nothing.
pub(super) type SetUpSensor = fn(Keys<'_>, &App, &Sensor) -> Result<SensorSetup, Blame>;
/// Checks an actuator's keys against its app, and opens nothing.
pub(super) type SetUpActuator = fn(Keys<'_>, &App, &Actuator) -> Result<ActuatorSetup, Blame>;

pub(super) struct Kind {
    /// What `kind` says in a manifest.
    pub(super) name: &'static str,
    /// Its keys, besides those that every sensor or actuator has.
    pub(super) keys: &'static [&'static str],
    pub(super) sensor: Option<SetUpSensor>,
    pub(super) actuator: Option<SetUpActuator>,
}

/// How a sensor's samples reach the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    /// Each as it is taken.
    Direct,
    /// Over a serial line or a network, and so in bursts.
    Link,
    /// Through a named pipe, whose writers come and go.
    Pipe,
    /// From standard input, which cannot be opened again.
    Stdin,
}

pub(crate) struct SensorSetup {
    pub(crate) description: String,
    /// Called at the start, and again after each loss.
    pub(crate) open: OpenSource,
    pub(crate) transport: Transport,
    /// Whether it waits for the loop, so that a writer faster than real time loses nothing.
    pub(crate) is_lossless: bool,
    /// The unit that the device itself gives a dimension in, if it has one.
    pub(crate) native_unit: fn(Dimension) -> Option<&'static Unit>,
}

impl SensorSetup {
    /// A direct sensor that gives the app's own units.
    pub(super) fn new(
        description: String,
        open: impl FnMut() -> io::Result<Box<dyn Source>> + Send + 'static,
    ) -> Self {
        Self {
            description,
            open: Box::new(open),
            transport: Transport::Direct,
            is_lossless: false,
            native_unit: |_| None,
        }
    }
}

pub(crate) struct ActuatorSetup {
    pub(crate) description: String,
    /// Called at the start, and again after each loss.
    pub(crate) open: OpenTarget,
}

impl ActuatorSetup {
    pub(super) fn new(
        description: String,
        open: impl FnMut() -> io::Result<Box<dyn Target>> + Send + 'static,
    ) -> Self {
        Self { description, open: Box::new(open) }
    }
}

/// The safe value of an actuator that takes just one value.
pub(super) fn only_safe_value(app: &App, actuator: &Actuator) -> Result<f32, Blame> {
    let values = actuator.values(app);
    require(values.len() == 1, "from", || {
        format!("it takes one value of these {}; choose it with `element`", values.len())
    })?;
    Ok(values[0].1)
}
