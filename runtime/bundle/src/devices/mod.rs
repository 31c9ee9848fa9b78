//! The sensors and actuators that an app names, and how its ticks are clocked.
//!
//! A device is a kind and its keys, which only the host that has that kind can read.
//! `docs/reference/devices.md` gives the meaning of each setting. One that is `None` was not given.
#![allow(missing_docs, reason = "each item is a key of the manifest, under the same name")]

mod check;

pub use check::{Blame, Check, Misfit, Place, require};
pub use tickwell_tick::{Gap, GapAction, OnStale, Overrun};

pub use crate::device::{Actuator, Clock, Device, Devices, MOST_DEVICES, Sensor, TIMER};
use crate::{App, Input, Output, Quantity, Span, units};

/// The keys of a sensor of any kind.
pub const SENSOR_KEYS: &[&str] = &["kind", "feeds", "units", "rate_hz", "stale_after", "on_stale"];
/// The keys of an actuator of any kind.
pub const ACTUATOR_KEYS: &[&str] = &["kind", "from", "element", "timeout"];

/// Whether a sensor has to supply the input's values, rather than the loop.
pub fn is_measured(input: &Input) -> bool {
    !matches!(input.meaning.quantity, Some(Quantity::Dt | Quantity::Age))
}

impl Sensor {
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

    /// How many values a sample has.
    pub fn value_count(&self, app: &App) -> usize {
        self.measured(app).iter().map(|input| input.port.elements()).sum()
    }

    /// The sample rate of the audio that it gives, if it gives nothing else.
    pub fn audio_rate_hz(&self, app: &App) -> Option<u32> {
        let [only] = self.measured(app)[..] else { return None };
        only.meaning.sample_rate_hz.filter(|_| only.meaning.quantity == Some(Quantity::Audio))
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
        let usual_ns = default_timeout_ns(self.usual_period_ns(app));
        self.stale_after_ns.unwrap_or(usual_ns.min(self.timeout_ns(app).unwrap_or(u64::MAX)))
    }

    /// The age beyond which its sample must not become a command, if there is one.
    pub fn life_ns(&self, app: &App) -> Option<u64> {
        let timeout = shortest_timeout_ns(app).filter(|_| self.on_stale != OnStale::Keep)?;
        Some(if self.is_clock(app) { timeout } else { self.stale_ns(app) })
    }

    fn is_clock(&self, app: &App) -> bool {
        app.devices.clock_sensor().is_some_and(|at| app.devices.sensors[at].name == self.name)
    }

    /// The shortest timeout of the actuators, if only staleness keeps an older sample of it from them.
    fn timeout_ns(&self, app: &App) -> Option<u64> {
        shortest_timeout_ns(app).filter(|_| {
            !self.is_clock(app) && self.on_stale != OnStale::Keep && self.stale_after_ns.is_none()
        })
    }
}

/// The shortest timeout of an app's actuators, if it has any.
pub fn shortest_timeout_ns(app: &App) -> Option<u64> {
    app.devices.actuators.iter().map(|actuator| actuator.watchdog_ns(app)).min()
}

/// How long to wait for something that comes once a period.
pub(crate) fn default_timeout_ns(period_ns: Option<u64>) -> u64 {
    period_ns.map_or(1_000_000_000, |period| (5 * period).max(100_000_000))
}

impl Actuator {
    fn outputs<'a>(&self, app: &'a App) -> Vec<&'a Output> {
        self.from
            .iter()
            .filter_map(|name| app.outputs.iter().find(|output| output.port.name == *name))
            .collect()
    }

    /// For each value that it is sent, the tensor and the element in a row of outputs, and the safe value.
    pub fn values(&self, app: &App) -> Vec<((Span, usize), f32)> {
        let all = self.outputs(app).into_iter().flat_map(|output| {
            let safe = move |at| output.safe.as_ref().map_or(0.0, |safe| safe.at(at));
            (0..output.port.elements()).map(move |at| ((output.port.span(), at), safe(at)))
        });
        all.skip(self.element.unwrap_or(0)).take(self.element.map_or(usize::MAX, |_| 1)).collect()
    }

    /// How long it goes without a good output before it is made safe.
    pub fn watchdog_ns(&self, app: &App) -> u64 {
        let clock = app.devices.clock_sensor().map(|index| &app.devices.sensors[index]);
        let period_ns = clock.map_or(app.tick.period_ns, |sensor| sensor.usual_period_ns(app));
        self.timeout_ns.unwrap_or_else(|| default_timeout_ns(period_ns.max(app.least_period_ns())))
    }
}
