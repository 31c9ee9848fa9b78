//! The sensors and actuators that an app names, and how its ticks are clocked.
//!
//! `docs/devices.md` gives the meaning of each setting. One that is `None` was not given.
#![allow(missing_docs, reason = "each item is a key of the manifest, under the same name")]

mod check;

use std::fmt;
use std::net::SocketAddr;

pub use check::{Misfit, Place};
use serde::{Deserialize, Serialize};

use crate::{App, Input, Output, Quantity, units};

/// What `by` says when no sensor is the clock.
pub const TIMER: &str = "timer";
/// The most sensors in an app, and the most actuators.
pub const MOST_DEVICES: usize = 32;
/// The most values in one line, frame or datagram.
pub const MOST_VALUES: usize = 2048;
/// The output data rates of an LSM6DSO, in the order of their register codes from 1.
pub const LSM6DSO_RATES_HZ: [f64; 10] = [12.5, 26., 52., 104., 208., 416., 833., 1666., 3332., 6664.];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Devices {
    pub clock: Clock,
    pub sensors: Vec<Sensor>,
    pub actuators: Vec<Actuator>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Clock {
    /// A sensor's name, or [`TIMER`].
    pub by: Option<String>,
    pub overrun: Option<Overrun>,
    pub gap: Option<Gap>,
}

/// What follows when a tick is due before the one ahead of it has finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overrun {
    Skip,
    Queue,
    Stop,
}

/// What follows when two samples lie more than `over_ns` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gap {
    pub over_ns: u64,
    pub action: GapAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GapAction {
    Pass,
    Clamp,
    Reset,
    Stop,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sensor {
    pub name: String,
    pub device: SensorKind,
    /// Inputs, in the order that their values arrive. One of quantity `age` gets this sensor's age.
    pub feeds: Vec<String>,
    /// The unit that each input with values arrives in, or "" for the app's own. May be empty.
    pub units: Vec<String>,
    pub period_ns: Option<u64>,
    pub stale_after_ns: Option<u64>,
    pub on_stale: OnStale,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnStale {
    #[default]
    Fault,
    Keep,
    Stop,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum SensorKind {
    Stream { link: Link, format: Format },
    Lsm6dso { path: String, bus: Bus },
    Iio { path: String, node: Option<String>, channels: Vec<String>, trigger: Option<String> },
    Driver {},
}

/// What carries a stream of bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum Link {
    Stdin {},
    Serial { path: String, baud: u32 },
    Pipe { path: String },
    Udp { address: SocketAddr },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum Format {
    /// `time` is the unit of a leading timestamp.
    Text {
        time: Option<String>,
    },
    Frames {},
    Pcm {
        encoding: Encoding,
        channels: u16,
    },
}

/// How a little-endian PCM sample is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    U8,
    S16,
    S24,
    S32,
    F32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum Bus {
    I2c { address: u8 },
    Spi {},
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Actuator {
    pub name: String,
    pub device: ActuatorKind,
    /// Outputs, in the order that their values are sent.
    pub from: Vec<String>,
    /// Which one of those values is sent, if not all.
    pub element: Option<usize>,
    pub timeout_ns: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum ActuatorKind {
    Stream {
        link: Link,
        format: Format,
    },
    /// The ends of `range` give pulses of `pulse_ns`.
    Pwm {
        path: String,
        channel: u32,
        period_ns: u64,
        range: [f32; 2],
        pulse_ns: [u64; 2],
    },
    Gpio {
        path: String,
        line: u32,
        threshold: f32,
        active_low: bool,
    },
    Driver {},
}

impl Devices {
    /// Whether it says nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The sensor whose samples release the ticks, or `None` if the timer does.
    pub fn clock_sensor(&self) -> Option<usize> {
        let mut sensors = self.sensors.iter();
        match &self.clock.by {
            Some(by) => sensors.position(|sensor| sensor.name == *by),
            None if sensors.len() == 1 => Some(0),
            None => sensors.position(Sensor::is_pcm),
        }
    }
}

/// Whether a sensor has to supply the input's values, rather than the loop.
pub fn is_measured(input: &Input) -> bool {
    !matches!(input.meaning.quantity, Some(Quantity::Dt | Quantity::Age))
}

impl Sensor {
    pub fn is_pcm(&self) -> bool {
        matches!(self.device, SensorKind::Stream { format: Format::Pcm { .. }, .. })
    }

    pub fn is_stdin(&self) -> bool {
        matches!(self.device, SensorKind::Stream { link: Link::Stdin {}, .. })
    }

    /// The inputs that it feeds, ages included.
    pub fn inputs<'a>(&self, app: &'a App) -> Vec<&'a Input> {
        self.feeds
            .iter()
            .filter_map(|name| app.inputs.iter().find(|input| input.port.name == *name))
            .collect()
    }

    /// The inputs that take its values, in order.
    pub fn measured<'a>(&self, app: &'a App) -> Vec<&'a Input> {
        self.inputs(app).into_iter().filter(|input| is_measured(input)).collect()
    }

    /// The unit that the values of `input`, number `index` of [`Self::measured`], arrive in, if one is stated.
    pub fn unit(&self, index: usize, input: &Input) -> Option<&'static units::Unit> {
        units::find(self.units.get(index)?, Some(input.meaning.effective_unit()?.dimension))
    }

    /// The usual time between its samples, if that is known.
    pub fn usual_period_ns(&self, app: &App) -> Option<u64> {
        let block = self.measured(app).into_iter().find_map(|input| {
            Some(input.port.elements() as u64 * 1_000_000_000 / u64::from(input.meaning.sample_rate_hz?))
        });
        self.period_ns.or(block).or(app.tick.period_ns)
    }

    /// The age beyond which its sample is stale.
    pub fn stale_ns(&self, app: &App) -> u64 {
        self.stale_after_ns.unwrap_or_else(|| patience_ns(self.usual_period_ns(app)))
    }
}

/// How long to wait for something that comes once a period.
fn patience_ns(period_ns: Option<u64>) -> u64 {
    period_ns.map_or(1_000_000_000, |period| (5 * period).max(100_000_000))
}

impl Actuator {
    fn outputs<'a>(&self, app: &'a App) -> Vec<&'a Output> {
        self.from
            .iter()
            .filter_map(|name| app.outputs.iter().find(|output| output.port.name == *name))
            .collect()
    }

    /// For each value that it is sent, the place in a row of outputs and the safe value.
    pub fn values(&self, app: &App) -> Vec<(usize, f32)> {
        let all = self.outputs(app).into_iter().flat_map(|output| {
            let safe = move |at| output.safe.as_ref().map_or(0.0, |safe| safe.at(at));
            (0..output.port.elements()).map(move |at| (output.port.offset + at, safe(at)))
        });
        all.skip(self.element.unwrap_or(0)).take(self.element.map_or(usize::MAX, |_| 1)).collect()
    }

    /// How long it goes without a good output before it is made safe.
    pub fn watchdog_ns(&self, app: &App) -> u64 {
        let clock = app.devices.clock_sensor().map(|index| &app.devices.sensors[index]);
        let period_ns = clock.map_or(app.tick.period_ns, |sensor| sensor.usual_period_ns(app));
        self.timeout_ns.unwrap_or_else(|| patience_ns(period_ns))
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin {} => f.write_str("standard input"),
            Self::Serial { path, baud } => write!(f, "{path} at {baud} baud"),
            Self::Pipe { path } => write!(f, "the pipe {path}"),
            Self::Udp { address } => write!(f, "UDP {address}"),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text { .. } => "text",
            Self::Frames {} => "frames",
            Self::Pcm { .. } => "PCM",
        })
    }
}

impl fmt::Display for SensorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream { link, format } => write!(f, "{format} from {link}"),
            Self::Lsm6dso { path, bus: Bus::I2c { address } } => {
                write!(f, "LSM6DSO at {address:#x} on {path}")
            }
            Self::Lsm6dso { path, bus: Bus::Spi {} } => write!(f, "LSM6DSO on {path}"),
            Self::Iio { path, .. } => write!(f, "IIO device {path}"),
            Self::Driver {} => f.write_str("a program's own driver"),
        }
    }
}

impl fmt::Display for ActuatorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stream { link, format } => write!(f, "{format} to {link}"),
            Self::Pwm { path, channel, .. } => write!(f, "PWM channel {channel} of {path}"),
            Self::Gpio { path, line, .. } => write!(f, "GPIO line {line} of {path}"),
            Self::Driver {} => f.write_str("a program's own driver"),
        }
    }
}
