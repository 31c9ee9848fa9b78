//! An app's clock and devices, which `tickwell image build` works out and writes as constants.

use tickwell_drivers::gpio::Switch;
use tickwell_drivers::lsm6dso::Chip;
use tickwell_drivers::pwm::Pulses;
pub use tickwell_plan::{Dtype, Span};
pub use tickwell_tick::{IntakeRules, Overrun};

/// How the loop runs.
#[derive(Debug)]
pub struct Settings {
    /// What releases the ticks.
    pub clock: Clock,
    /// The usual time between ticks.
    pub period_ns: u64,
    /// The time allowed from release to commit.
    pub budget_ns: u64,
    /// What follows when a tick is due before the last has finished.
    pub overrun: Overrun,
    /// Which samples of a sensor that is the clock get a tick.
    pub intake: IntakeRules,
    /// The longest that the background keeps the loop waiting, which it does to copy a checkpoint.
    pub pause_ns: u64,
    /// The words of the app's own outputs.
    pub output_words: usize,
    /// The sensors, in the manifest's order.
    pub sensors: &'static [Sensor],
    /// The actuators.
    pub actuators: &'static [Actuator],
    /// What stands in for the demo's sensor.
    pub simulation: Option<Simulation>,
}

/// What releases the ticks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The timer, once a period.
    Timer,
    /// The samples of the sensor of this number.
    Sensor(usize),
    /// Rows that come over the link.
    Link,
}

/// A sensor.
#[derive(Debug)]
pub struct Sensor {
    /// Its name.
    pub name: &'static str,
    /// Its device.
    pub device: Source,
    /// The inputs that take its values in turn, each with the factor into its unit.
    pub feeds: &'static [(Span, f64)],
    /// The usual time between its samples.
    pub usual_period_ns: Option<u64>,
    /// The time between samples without timestamps, if it is not the time between their arrivals.
    pub stated_period_ns: Option<u64>,
    /// The age at which its sample is stale.
    pub stale_ns: u64,
    /// Whether the actuators' timeouts count from its sample, though it is not the clock.
    pub starts_timeout: bool,
}

/// A sensor's device.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    /// Frames from the UART of this number.
    Frames(u8),
    /// An LSM6DSO.
    Imu(Imu),
}

/// How an LSM6DSO is reached and run.
#[derive(Clone, Copy, Debug)]
pub struct Imu {
    /// Its address on the I2C bus, or `None` if it is on the SPI bus.
    pub address: Option<u8>,
    /// One of the chip's rates.
    pub rate_hz: f64,
    /// Which chip it is, if that is known.
    pub chip: Option<Chip>,
    /// For each input that it feeds, whether that is the acceleration or else the angular rate.
    pub is_acceleration: &'static [bool],
}

/// An actuator.
#[derive(Debug)]
pub struct Actuator {
    /// Its device.
    pub device: Target,
    /// The tensor and the element that each of its values comes from.
    pub places: &'static [(Span, usize)],
    /// How long it may go without a good output.
    pub timeout_ns: u64,
}

/// An actuator's device, with its safe value.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// A UART, and the frame of safe values.
    Frames(u8, &'static [u8]),
    /// A PWM output.
    Pwm(u8, Pulses, f32),
    /// An output pin.
    Gpio(u8, Switch, f32),
}

/// A motion that repeats, as samples between which the ticks' own are interpolated.
#[derive(Clone, Copy, Debug)]
pub struct Simulation {
    /// The word of the row of inputs that takes each value of a sample.
    pub words: &'static [usize],
    /// The samples, end to end.
    pub samples: &'static [f32],
    /// The time between them.
    pub step_ns: u64,
}

impl Sensor {
    /// How many values a sample has.
    pub const fn values(&self) -> usize {
        let (mut count, mut index) = (0, 0);
        while index < self.feeds.len() {
            (count, index) = (count + self.feeds[index].0.elements, index + 1);
        }
        count
    }
}

impl Simulation {
    pub(crate) fn fill(&self, time_ns: u64, row: &mut [f32]) {
        let (width, step) = (self.words.len(), time_ns / self.step_ns);
        let part = (time_ns % self.step_ns) as u32 as f32 / self.step_ns as u32 as f32;
        let start = (step % (self.samples.len() / width) as u64) as usize * width;
        for (index, &word) in (start..).zip(self.words) {
            let (before, after) = (self.samples[index], self.samples[(index + width) % self.samples.len()]);
            row[word] = before + part * (after - before);
        }
    }
}
