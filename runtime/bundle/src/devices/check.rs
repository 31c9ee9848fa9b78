//! Whether devices fit their app. A manifest, a flag and a bundle are all held to this one check.

use std::collections::BTreeSet;

use super::{
    Actuator, ActuatorKind, Devices, Format, LSM6DSO_RATES_HZ, Link, MOST_DEVICES, MOST_VALUES, OnStale,
    Overrun, Sensor, SensorKind, TIMER,
};
use crate::units::{self, Dimension};
use crate::{App, Input, Quantity, limits};

/// The table that a [`Misfit`] is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Clock,
    Sensor(usize),
    Actuator(usize),
}

/// A setting that cannot be obeyed.
#[derive(Debug)]
pub struct Misfit {
    pub place: Place,
    /// The manifest's key to blame, or "" for the whole table.
    pub key: &'static str,
    pub message: String,
}

/// The key to blame, and why.
type Checked = Result<(), (&'static str, String)>;

fn require(holds: bool, key: &'static str, message: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err((key, message())) }
}

fn duration(key: &'static str, ns: Option<u64>) -> Checked {
    let fits = ns.is_none_or(|ns| limits::PERIOD_NS.contains(&ns));
    require(fits, key, || format!("`{key}` must be from 1 µs to a day"))
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.take(24).map(|name| format!("`{name}`")).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

impl Devices {
    /// Checks the devices of `app`, whose ports must be valid.
    pub fn check(app: &App) -> Result<(), Misfit> {
        let Self { sensors, actuators, .. } = &app.devices;
        let blame = |place, kind: &str, name: &str, (key, why): (&'static str, String)| Misfit {
            place,
            key,
            message: format!("{kind} `{name}`: {why}"),
        };
        let mut fed = BTreeSet::new();
        for (index, this) in sensors.iter().enumerate() {
            let checked = name(&this.name, sensors[..index].iter().map(|other| &other.name));
            let checked = checked.and_then(|()| sensor(app, index, &mut fed));
            checked.map_err(|why| blame(Place::Sensor(index), "sensor", &this.name, why))?;
        }
        let needs_feed = |input: &&Input| input.meaning.quantity != Some(Quantity::Dt);
        let unfed = app.inputs.iter().filter(needs_feed).find(|input| !fed.contains(&input.port.name));
        if let (Some(input), Some(last)) = (unfed, sensors.len().checked_sub(1)) {
            let message = format!("no sensor feeds the input `{}`; add it to one's `feeds`", input.port.name);
            return Err(Misfit { place: Place::Sensor(last), key: "feeds", message });
        }
        for (index, this) in actuators.iter().enumerate() {
            let checked = name(&this.name, actuators[..index].iter().map(|other| &other.name));
            let checked = checked.and_then(|()| actuator(app, this));
            checked.map_err(|why| blame(Place::Actuator(index), "actuator", &this.name, why))?;
        }
        clock(app).map_err(|(key, message)| Misfit { place: Place::Clock, key, message })
    }
}

fn name<'a>(name: &str, mut earlier: impl ExactSizeIterator<Item = &'a String>) -> Checked {
    let plain = name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_' || c == b'-');
    require(earlier.len() < MOST_DEVICES, "", || format!("an app has at most {MOST_DEVICES} of them"))?;
    require(plain && (1..=64).contains(&name.len()) && name != TIMER, "", || {
        format!("a name has 1 to 64 ASCII letters, digits, `_` and `-`, and is not `{TIMER}`")
    })?;
    require(earlier.all(|other| other != name), "name", || "another has this name".into())
}

fn clock(app: &App) -> Checked {
    let Devices { clock, sensors, .. } = &app.devices;
    duration("gap", clock.gap.map(|gap| gap.over_ns))?;
    if app.devices.clock_sensor().is_some() {
        return Ok(());
    }
    require(clock.by.as_deref().is_none_or(|by| by == TIMER), "by", || {
        let names = listed(sensors.iter().map(|sensor| &sensor.name));
        format!("`by` must be \"{TIMER}\" or a sensor's name; the sensors are {names}")
    })?;
    require(sensors.is_empty() || app.tick.period_ns.is_some(), "by", || {
        "the timer has no rate; give `rate_hz` under [tick] or --rate, or name a sensor in `by` under [clock]"
            .into()
    })?;
    require(sensors.is_empty() || clock.overrun != Some(Overrun::Queue), "overrun", || {
        "a timer never catches up; \"queue\" is for ticks that a sensor clocks".into()
    })
}

fn sensor<'a>(app: &'a App, index: usize, fed: &mut BTreeSet<&'a String>) -> Checked {
    let sensor = &app.devices.sensors[index];
    for name in &sensor.feeds {
        let input = app.inputs.iter().find(|input| input.port.name == *name).ok_or_else(|| {
            let names = listed(app.inputs.iter().map(|input| &input.port.name));
            ("feeds", format!("there is no input `{name}`; the inputs are {names}"))
        })?;
        require(input.meaning.quantity != Some(Quantity::Dt), "feeds", || {
            format!("`{name}` comes from the clock; leave it out of `feeds`")
        })?;
        require(fed.insert(name), "feeds", || {
            format!("`{name}` is fed twice; say in `feeds` which feeds what")
        })?;
    }
    let inputs = sensor.measured(app);
    require(!inputs.is_empty(), "feeds", || "it feeds no input; list some in `feeds`".into())?;
    require(sensor.units.is_empty() || sensor.units.len() == inputs.len(), "units", || {
        format!("`units` needs one for each of {}", listed(inputs.iter().map(|input| &input.port.name)))
    })?;
    for (index, (unit, input)) in sensor.units.iter().zip(&inputs).enumerate() {
        require(unit.is_empty() || sensor.unit(index, input).is_some(), "units", || {
            let to = input
                .meaning
                .effective_unit()
                .map_or("which has no `unit`".into(), |to| format!("in {}", to.name));
            format!("\"{unit}\" cannot be converted for `{}`, {to}", input.port.name)
        })?;
    }
    duration("rate_hz", sensor.period_ns)?;
    duration("stale_after", sensor.stale_after_ns)?;
    let is_clock = app.devices.clock_sensor() == Some(index);
    require(!is_clock || sensor.on_stale != OnStale::Keep, "on_stale", || {
        "while the clock is silent there is no tick to keep its sample for; set `by = \"timer\"` under [clock]".into()
    })?;
    require(is_clock || !sensor.is_pcm(), "format", || {
        "PCM would lose or repeat blocks unless it is the clock; name it in `by` under [clock]".into()
    })?;
    let shares_stdin = sensor.is_stdin() && app.devices.sensors[..index].iter().any(Sensor::is_stdin);
    require(!shares_stdin, "kind", || "another sensor reads standard input".into())?;
    sensor_kind(sensor, &inputs)
}

fn sensor_kind(sensor: &Sensor, inputs: &[&Input]) -> Checked {
    let is = |input: &Input, quantity| input.meaning.quantity == Some(quantity);
    let values: usize = inputs.iter().map(|input| input.port.elements()).sum();
    match &sensor.device {
        SensorKind::Stream { format: Format::Pcm { channels, .. }, .. } => {
            require((1..=64).contains(channels), "channels", || "`channels` must be from 1 to 64".into())?;
            require(matches!(inputs, [only] if is(only, Quantity::Audio)), "format", || {
                "PCM feeds one input, which has `quantity = \"audio\"` and a `sample_rate_hz`".into()
            })
        }
        SensorKind::Stream { format: Format::Text { time: Some(unit) }, .. }
            if units::find(unit, Some(Dimension::Time)).is_none() =>
        {
            Err(("time", "`time` must be \"s\", \"ms\", \"us\" or \"ns\"".into()))
        }
        SensorKind::Stream { .. } => fits_message("feeds", values),
        SensorKind::Lsm6dso { .. } => {
            let fits = |input: &&Input| {
                input.port.elements() == 3
                    && (is(input, Quantity::Acceleration) || is(input, Quantity::AngularRate))
            };
            require(inputs.iter().all(fits), "feeds", || {
                "it feeds inputs of 3 values whose `quantity` is \"acceleration\" or \"angular_rate\"".into()
            })?;
            let is_near =
                |period: u64| LSM6DSO_RATES_HZ.iter().any(|hz| (hz * period as f64 / 1e9 - 1.0).abs() < 0.01);
            require(sensor.period_ns.is_none_or(is_near), "rate_hz", || {
                format!("`rate_hz` must be one of {LSM6DSO_RATES_HZ:?}")
            })
        }
        SensorKind::Iio { channels, .. } => {
            let plain = |name: &String| !name.is_empty() && !name.contains('/');
            require(!channels.is_empty() && channels.iter().all(plain), "channels", || {
                "list its scan elements in `channels`, such as [\"voltage0\", \"voltage1\"]".into()
            })
        }
        SensorKind::Driver {} => Ok(()),
    }
}

fn fits_message(key: &'static str, values: usize) -> Checked {
    require(values <= MOST_VALUES, key, || {
        format!("it has {values} values, and a line or frame holds {MOST_VALUES}")
    })
}

fn actuator(app: &App, actuator: &Actuator) -> Checked {
    let names = || app.outputs.iter().map(|output| &output.port.name);
    for (index, name) in actuator.from.iter().enumerate() {
        require(names().any(|other| other == name), "from", || {
            format!("there is no output `{name}`; the outputs are {}", listed(names()))
        })?;
        require(!actuator.from[..index].contains(name), "from", || format!("`{name}` is listed twice"))?;
    }
    duration("timeout", actuator.timeout_ns)?;
    let all: usize = actuator.outputs(app).iter().map(|output| output.port.elements()).sum();
    require(all > 0, "from", || "it takes no output".into())?;
    require(actuator.element.is_none_or(|element| element < all), "element", || {
        format!("`element` counts from 0, and there are {all} values")
    })?;
    let values = actuator.element.map_or(all, |_| 1);
    let single = || {
        require(values == 1, "from", || {
            format!("it takes one value of these {all}; choose it with `element`")
        })
    };
    match &actuator.device {
        ActuatorKind::Stream { link, format } => {
            let can_send =
                *link != Link::Stdin {} && matches!(format, Format::Text { time: None } | Format::Frames {});
            require(can_send, "format", || "it sends \"text\" or \"frames\" to a port or a pipe".into())?;
            fits_message("from", values)
        }
        ActuatorKind::Pwm { period_ns, range: [low, high], pulse_ns, .. } => {
            duration("period", Some(*period_ns))?;
            require((high - low).is_finite() && low < high, "range", || {
                "`range` must be finite and rising".into()
            })?;
            require(pulse_ns.iter().all(|pulse| pulse <= period_ns), "pulse", || {
                "a pulse cannot be longer than the `period`".into()
            })?;
            single()?;
            let safe = actuator.values(app)[0].1;
            require((*low..=*high).contains(&safe), "range", || {
                format!("its safe value of {safe} is outside `range`; set `safe` for the output")
            })
        }
        ActuatorKind::Gpio { threshold, .. } => {
            require(threshold.is_finite(), "threshold", || "`threshold` must be finite".into())?;
            single()
        }
        ActuatorKind::Driver {} => Ok(()),
    }
}
