//! Whether devices fit their app. A manifest, a flag and a bundle are all held to this one check, which
//! leaves the keys of each kind to the host.

use std::collections::BTreeSet;

use tickwell_tick::{OnStale, Overrun};

use crate::device::{Actuator, Devices, MOST_DEVICES, TIMER};
use crate::text::{duration_text, quoted};
use crate::{App, Input, Quantity, limits};

/// A check of an app's devices that includes [`Devices::check`], by a host that knows their kinds.
pub type Check = fn(&App) -> Result<(), Misfit>;

/// The table that a [`Misfit`] is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Clock,
    /// The clock of the task of this number, which is not the main one.
    TaskClock(usize),
    Sensor(usize),
    Actuator(usize),
}

/// A setting that cannot be obeyed.
#[derive(Debug)]
pub struct Misfit {
    pub place: Place,
    /// The manifest's key to blame, or "" for the whole table.
    pub key: String,
    pub message: String,
}

/// A [`Misfit`] that is yet to be told its table.
#[derive(Debug)]
pub struct Blame {
    key: String,
    why: String,
}

impl Blame {
    pub fn new(key: &str, why: impl Into<String>) -> Self {
        Self { key: key.into(), why: why.into() }
    }

    pub fn at(self, app: &App, place: Place) -> Misfit {
        let message = match place {
            Place::Clock => self.why,
            Place::TaskClock(task) => format!("task `{}`: {}", app.task_name(task), self.why),
            Place::Sensor(index) => format!("sensor `{}`: {}", app.devices.sensors[index].name, self.why),
            Place::Actuator(index) => {
                format!("actuator `{}`: {}", app.devices.actuators[index].name, self.why)
            }
        };
        Misfit { place, key: self.key, message }
    }
}

type Checked = Result<(), Blame>;

/// Blames `key` unless the condition `holds`.
pub fn require(holds: bool, key: &str, why: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(Blame::new(key, why())) }
}

fn duration(key: &'static str, ns: Option<u64>) -> Checked {
    let fits = ns.is_none_or(|ns| limits::PERIOD_NS.contains(&ns));
    require(fits, key, || format!("`{key}` must be from 1 µs to a day"))
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    Some(quoted(names.map(String::as_str))).filter(|names| !names.is_empty()).unwrap_or("none".into())
}

impl Devices {
    /// Checks the devices of `app`, whose ports must be valid.
    pub fn check(app: &App) -> Result<(), Misfit> {
        let Self { sensors, actuators, .. } = &app.devices;
        let mut fed = BTreeSet::new();
        for (index, this) in sensors.iter().enumerate() {
            let checked = name(&this.name, sensors[..index].iter().map(|other| &other.name));
            let checked = checked.and_then(|()| sensor(app, index, &mut fed));
            checked.map_err(|blame| blame.at(app, Place::Sensor(index)))?;
        }
        let needs_feed = |input: &&Input| input.meaning.quantity != Some(Quantity::Dt);
        let unfed = app.inputs.iter().filter(needs_feed).find(|input| !fed.contains(&input.port.name));
        if let (Some(input), Some(last)) = (unfed, sensors.len().checked_sub(1)) {
            let message = format!("no sensor feeds the input `{}`; add it to one's `feeds`", input.port.name);
            return Err(Misfit { place: Place::Sensor(last), key: "feeds".into(), message });
        }
        for (index, this) in actuators.iter().enumerate() {
            let checked = name(&this.name, actuators[..index].iter().map(|other| &other.name));
            let checked = checked.and_then(|()| actuator(app, this));
            checked.map_err(|blame| blame.at(app, Place::Actuator(index)))?;
        }
        (0..app.task_count()).try_for_each(|task| {
            let place = if task == 0 { Place::Clock } else { Place::TaskClock(task) };
            clock(&app.task(task)).map_err(|blame| blame.at(app, place))
        })
    }

    /// Checks that every actuator of `app` has stated safe values, and that no sensor is too slow for it.
    /// Otherwise it is never driven, but the app can still run on recordings.
    pub fn check_driving(app: &App) -> Result<(), Misfit> {
        for (index, sensor) in app.devices.sensors.iter().enumerate().filter(|(_, sensor)| sensor.task == 0) {
            if let Some((period_ns, timeout_ns)) = sensor.period_ns.zip(sensor.timeout_ns(app))
                && period_ns.saturating_add(app.tick.period_ns.unwrap_or(0)) >= timeout_ns
            {
                let [period, timeout] = [period_ns, timeout_ns].map(duration_text);
                let why = format!(
                    "its samples are {period} apart, which is too slow for an actuator's timeout of {timeout}\n\
                     help: say in its `stale_after` how old a sample may be, beyond that"
                );
                return Err(Blame::new("rate_hz", why).at(app, Place::Sensor(index)));
            }
        }
        for (index, actuator) in app.devices.actuators.iter().enumerate() {
            if let Some(output) = actuator.outputs(app).into_iter().find(|output| output.safe.is_none()) {
                let name = &output.port.name;
                let why = format!(
                    "the output `{name}` has no safe value to send when the app stops\nhelp: state `safe` under \
                     [output.{name}] in a manifest, or choose other outputs with `from`"
                );
                return Err(Blame::new("from", why).at(app, Place::Actuator(index)));
            }
        }
        Ok(())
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
            Blame::new("feeds", format!("there is no input `{name}`; the inputs are {names}"))
        })?;
        require(input.meaning.quantity != Some(Quantity::Dt), "feeds", || {
            format!("`{name}` comes from the clock; leave it out of `feeds`")
        })?;
        let (own, other) = (app.task_name(sensor.task), app.task_name(app.task_of_input(name)));
        require(own == other, "feeds", || {
            format!(
                "it feeds task `{own}`, and `{name}` is sampled by task `{other}`; a sensor feeds one task, so list all \
                 its inputs in that task's `inputs` or in none, and the other task can still read them"
            )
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
    let mut switches = app.modes.iter().flat_map(|modes| &modes.switches);
    if let Some(name) = switches.find(|name| sensor.on_stale == OnStale::Keep && sensor.feeds.contains(name))
    {
        let why = format!(
            "`{name}` must be able to halt the robot, so an old sample cannot stand for it; remove `on_stale`"
        );
        return Err(Blame::new("on_stale", why));
    }
    let (task, own_index) = app.sensor_in_task(index);
    let is_clock = task.devices.clock_sensor() == Some(own_index);
    require(!is_clock || sensor.on_stale != OnStale::Keep, "on_stale", || {
        "while the clock is silent there is no tick to keep its sample for; set `by = \"timer\"` under [clock]".into()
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
    })
}
