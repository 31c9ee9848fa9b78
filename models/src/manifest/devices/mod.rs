//! The manifest's `[clock]`, `[sensor.NAME]` and `[actuator.NAME]` tables.
//!
//! A table is read before the model is, so defaults that depend on the app's ports are filled in later.

mod flags;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use tickwell_bundle::devices::{
    Actuator, ActuatorKind, Bus, Clock, Devices, Encoding, Format, Gap, GapAction, Link, OnStale, Overrun,
    Place, Sensor, SensorKind,
};
use tickwell_bundle::text;
use tickwell_bundle::text::suggest;
use tickwell_bundle::{App, Input, Quantity, limits};

pub use self::flags::attach_flags;
use super::table::{Item, optional};
use crate::problem::{At, Problem};

const SENSOR_KEYS: &str = "kind feeds rate_hz stale_after on_stale";
/// Each kind, with its own keys.
const SENSOR_KINDS: [(&str, &str); 7] = [
    ("serial", "path baud format units time encoding channels"),
    ("pipe", "path format units time encoding channels"),
    ("udp", "port host format units time encoding channels"),
    ("stdin", "format units time encoding channels"),
    ("lsm6dso", "path bus address"),
    ("iio", "path node channels trigger units"),
    ("driver", "units"),
];
const ACTUATOR_KEYS: &str = "kind from element timeout";
const ACTUATOR_KINDS: [(&str, &str); 6] = [
    ("serial", "path baud format"),
    ("pipe", "path format"),
    ("udp", "port host format"),
    ("pwm", "path channel period range pulse"),
    ("gpio", "path line threshold active_low"),
    ("driver", ""),
];
const ENCODINGS: [(&str, Encoding); 5] = [
    ("u8", Encoding::U8),
    ("s16", Encoding::S16),
    ("s24", Encoding::S24),
    ("s32", Encoding::S32),
    ("f32", Encoding::F32),
];
const ANY: std::ops::RangeInclusive<u64> = 0..=u32::MAX as u64;

/// The tables as they were written.
#[derive(Debug, Default)]
pub(crate) struct DeviceTables {
    devices: Devices,
    /// Where each key's value is. The key "" stands for the table.
    keys: Vec<(Place, At<String>)>,
}

/// A device's table, whose keys are those of its kind.
struct Keys<'a> {
    table: Item<'a>,
    kind: &'static str,
    items: Vec<Item<'a>>,
}

impl<'a> Keys<'a> {
    fn new(table: &Item<'a>, common: &str, kinds: &[(&'static str, &'static str)]) -> Result<Self, Problem> {
        let items = table.table().map_err(|_| {
            (table.key.problem(format!("`{}` is outside any device's table", table.key.value)))
                .help("name the device in its table, as in [sensor.imu] or [actuator.motor]")
        })?;
        let mut keys = Self { table: table.clone(), kind: "", items: items.0 };
        let choices: Vec<_> = kinds.iter().map(|kind| (kind.0, *kind)).collect();
        let (kind, own) = keys.needed("kind")?.choice(&choices)?;
        keys.kind = kind;
        let known = || common.split(' ').chain(own.split_whitespace());
        match keys.items.iter().find(|item| known().all(|key| key != item.key.value)) {
            Some(Item { key, .. }) => Err((key
                .problem(format!("unknown key `{}` for kind \"{kind}\"", key.value)))
            .help(suggest(&key.value, "keys here", known()))),
            None => Ok(keys),
        }
    }

    fn get(&self, key: &str) -> Option<Item<'a>> {
        self.items.iter().find(|item| item.key.value == key).cloned()
    }

    fn needed(&self, key: &str) -> Result<Item<'a>, Problem> {
        self.get(key)
            .ok_or_else(|| self.table.key.problem(format!("`{}` needs a `{key}`", self.table.key.value)))
    }

    fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Item<'a>) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        optional(&self.get(key), read)
    }

    fn path(&self) -> Result<String, Problem> {
        text(&self.needed("path")?)
    }

    /// Refuses keys that other settings leave without effect.
    fn without(&self, keys: &[&str], only_for: &str) -> Result<(), Problem> {
        let stray = keys.iter().find_map(|key| self.get(key));
        stray.map_or(Ok(()), |Item { key, .. }| {
            Err(key.problem(format!("`{}` is only for {only_for}", key.value)))
        })
    }
}

fn text(item: &Item<'_>) -> Result<String, Problem> {
    item.text().map(String::from)
}

/// One name, or a list of them.
fn names(item: &Item<'_>) -> Result<Vec<String>, Problem> {
    item.list().unwrap_or_else(|| vec![item.clone()]).iter().map(text).collect()
}

/// As [`names`], with "-" for an input that needs no conversion.
fn unit_names(item: &Item<'_>) -> Result<Vec<String>, Problem> {
    Ok(names(item)?.into_iter().map(|name| if name == "-" { String::new() } else { name }).collect())
}

fn pair<'a, T>(item: &Item<'a>, read: impl Fn(&Item<'a>) -> Result<T, Problem>) -> Result<[T; 2], Problem> {
    match item.list().as_deref() {
        Some([first, second]) => Ok([read(first)?, read(second)?]),
        _ => Err(item.expected("a list of two")),
    }
}

fn duration(item: &Item<'_>) -> Result<u64, Problem> {
    item.duration_ns(limits::PERIOD_NS)
}

fn clock(table: &Item<'_>) -> Result<Clock, Problem> {
    let [by, overrun, gap] = table.table()?.keys(["by", "overrun", "gap"])?;
    let overruns = [("skip", Overrun::Skip), ("queue", Overrun::Queue), ("stop", Overrun::Stop)];
    let gap = optional(&gap, |table| {
        let [Some(over), Some(action)] = table.table()?.keys(["over", "action"])? else {
            return Err(
                table.expected("a table with both keys, such as { over = \"50ms\", action = \"reset\" }")
            );
        };
        use GapAction::{Clamp, Pass, Reset, Stop};
        let action = action.choice(&[("pass", Pass), ("clamp", Clamp), ("reset", Reset), ("stop", Stop)])?;
        Ok(Gap { over_ns: duration(&over)?, action })
    })?;
    Ok(Clock { by: optional(&by, text)?, overrun: optional(&overrun, |item| item.choice(&overruns))?, gap })
}

fn link(keys: &Keys<'_>) -> Result<Link, Problem> {
    Ok(match keys.kind {
        "serial" => {
            let baud = keys.read("baud", |item| item.integer(300..=4_000_000))?.unwrap_or(115_200);
            Link::Serial { path: keys.path()?, baud }
        }
        "pipe" => Link::Pipe { path: keys.path()? },
        "udp" => {
            let address = |item: &Item<'_>| {
                let parsed = item.text().ok().and_then(|text| text.parse::<IpAddr>().ok());
                parsed.ok_or_else(|| item.expected("an IP address in quotes, such as \"0.0.0.0\""))
            };
            let host = keys.read("host", address)?.unwrap_or(Ipv4Addr::LOCALHOST.into());
            Link::Udp { address: SocketAddr::new(host, keys.needed("port")?.integer(1..=65_535)?) }
        }
        _ => Link::Stdin {},
    })
}

fn format(keys: &Keys<'_>) -> Result<Format, Problem> {
    let given =
        keys.read("format", |item| item.choice(&["text", "frames", "pcm"].map(|name| (name, name))))?;
    let format =
        given.unwrap_or(if keys.get("encoding").or(keys.get("channels")).is_some() { "pcm" } else { "text" });
    keys.without(if format == "text" { &[] } else { &["time"] }, "format \"text\"")?;
    keys.without(if format == "pcm" { &[] } else { &["encoding", "channels"] }, "format \"pcm\"")?;
    Ok(match format {
        "text" => Format::Text { time: keys.read("time", text)? },
        "frames" => Format::Frames {},
        _ => Format::Pcm {
            encoding: keys.read("encoding", |item| item.choice(&ENCODINGS))?.unwrap_or(Encoding::S16),
            channels: keys.read("channels", |item| item.integer(1..=64))?.unwrap_or(1),
        },
    })
}

fn lsm6dso(keys: &Keys<'_>) -> Result<SensorKind, Problem> {
    let path = keys.path()?;
    let is_spi = keys.read("bus", |item| item.choice(&[("i2c", false), ("spi", true)]))?;
    let bus = if is_spi.unwrap_or(path.contains("spidev")) {
        keys.without(&["address"], "an I2C bus").map(|()| Bus::Spi {})?
    } else {
        Bus::I2c { address: keys.read("address", |item| item.integer(0x08..=0x77))?.unwrap_or(0x6a) }
    };
    Ok(SensorKind::Lsm6dso { path, bus })
}

fn sensor(keys: &Keys<'_>) -> Result<Sensor, Problem> {
    let device = match keys.kind {
        "lsm6dso" => lsm6dso(keys)?,
        "iio" => SensorKind::Iio {
            path: keys.path()?,
            node: keys.read("node", text)?,
            channels: keys.read("channels", names)?.unwrap_or_default(),
            trigger: keys.read("trigger", text)?,
        },
        "driver" => SensorKind::Driver {},
        _ => SensorKind::Stream { link: link(keys)?, format: format(keys)? },
    };
    let actions = [("fault", OnStale::Fault), ("keep", OnStale::Keep), ("stop", OnStale::Stop)];
    Ok(Sensor {
        name: keys.table.key.value.clone(),
        device,
        feeds: keys.read("feeds", names)?.unwrap_or_default(),
        units: keys.read("units", unit_names)?.unwrap_or_default(),
        period_ns: keys
            .read("rate_hz", |item| text::period_ns(item.number()?).map_err(|why| item.problem(why)))?,
        stale_after_ns: keys.read("stale_after", duration)?,
        on_stale: keys.read("on_stale", |item| item.choice(&actions))?.unwrap_or_default(),
    })
}

fn actuator(keys: &Keys<'_>) -> Result<Actuator, Problem> {
    let number = |item: &Item<'_>| item.number().map(|value| value as f32);
    let device = match keys.kind {
        "pwm" => {
            let period_ns = duration(&keys.needed("period")?)?;
            let pulse_ns = keys.read("pulse", |item| pair(item, |end| end.duration_ns(0..=period_ns)))?;
            ActuatorKind::Pwm {
                path: keys.path()?,
                channel: keys.needed("channel")?.integer(ANY)?,
                period_ns,
                range: keys.read("range", |item| pair(item, number))?.unwrap_or([0.0, 1.0]),
                pulse_ns: pulse_ns.unwrap_or([0, period_ns]),
            }
        }
        "gpio" => ActuatorKind::Gpio {
            path: keys.path()?,
            line: keys.needed("line")?.integer(ANY)?,
            threshold: keys.read("threshold", number)?.unwrap_or(0.5),
            active_low: keys.read("active_low", Item::flag)?.unwrap_or(false),
        },
        "driver" => ActuatorKind::Driver {},
        _ => ActuatorKind::Stream { link: link(keys)?, format: format(keys)? },
    };
    Ok(Actuator {
        name: keys.table.key.value.clone(),
        device,
        from: keys.read("from", names)?.unwrap_or_default(),
        element: keys.read("element", |item| item.integer(ANY))?,
        timeout_ns: keys.read("timeout", duration)?,
    })
}

pub(super) fn parse(
    clock_table: &Option<Item<'_>>,
    sensors: &Option<Item<'_>>,
    actuators: &Option<Item<'_>>,
) -> Result<DeviceTables, Problem> {
    let mut tables = DeviceTables::default();
    if let Some(table) = clock_table {
        tables.devices.clock = clock(table)?;
        tables.note(Place::Clock, table)?;
    }
    for (index, table) in optional(sensors, Item::table)?.iter().flat_map(|all| &all.0).enumerate() {
        tables.devices.sensors.push(sensor(&Keys::new(table, SENSOR_KEYS, &SENSOR_KINDS)?)?);
        tables.note(Place::Sensor(index), table)?;
    }
    for (index, table) in optional(actuators, Item::table)?.iter().flat_map(|all| &all.0).enumerate() {
        tables.devices.actuators.push(actuator(&Keys::new(table, ACTUATOR_KEYS, &ACTUATOR_KINDS)?)?);
        tables.note(Place::Actuator(index), table)?;
    }
    Ok(tables)
}

impl DeviceTables {
    fn note(&mut self, place: Place, table: &Item<'_>) -> Result<(), Problem> {
        self.keys.push((place, At { value: String::new(), span: table.key.span.clone() }));
        self.keys.extend(table.table()?.0.iter().map(|item| (place, item.at(item.key.value.clone()))));
        Ok(())
    }

    fn find(&self, place: Place, key: &str) -> Option<&At<String>> {
        self.keys.iter().find(|(other, at)| *other == place && at.value == key).map(|(_, at)| at)
    }

    /// Gives `app` these devices, with their defaults, and checks that they fit it.
    pub fn attach(&self, app: &mut App) -> Result<(), Problem> {
        app.devices = self.completed(app);
        Devices::check(app).map_err(|misfit| {
            match self.find(misfit.place, misfit.key).or(self.find(misfit.place, "")) {
                Some(at) => at.problem(misfit.message),
                None => Problem::new(misfit.message),
            }
        })
    }

    fn completed(&self, app: &App) -> Devices {
        let mut devices = self.devices.clone();
        let claimed: Vec<&String> = self.devices.sensors.iter().flat_map(|sensor| &sensor.feeds).collect();
        let is_free = |input: &&Input| {
            input.meaning.quantity != Some(Quantity::Dt) && !claimed.contains(&&input.port.name)
        };
        for (index, sensor) in devices.sensors.iter_mut().enumerate() {
            let given = |key| self.find(Place::Sensor(index), key).is_some();
            if !given("feeds") {
                sensor.feeds =
                    app.inputs.iter().filter(is_free).map(|input| input.port.name.clone()).collect();
            }
            let inputs = sensor.measured(app);
            let is_audio = matches!(inputs[..], [only] if only.meaning.quantity == Some(Quantity::Audio));
            match &mut sensor.device {
                SensorKind::Stream { format: format @ Format::Text { time: None }, .. }
                    if is_audio && !given("format") =>
                {
                    *format = Format::Pcm { encoding: Encoding::S16, channels: 1 };
                }
                SensorKind::Iio { channels, .. } if !given("channels") => *channels = iio_channels(&inputs),
                _ => {}
            }
        }
        for (index, actuator) in devices.actuators.iter_mut().enumerate() {
            if self.find(Place::Actuator(index), "from").is_none() {
                actuator.from = app.commands().map(|output| output.port.name.clone()).collect();
            }
        }
        devices
    }
}

/// The usual scan elements for `inputs`, or none unless all have some.
fn iio_channels(inputs: &[&Input]) -> Vec<String> {
    let kind = |input: &&Input| match input.meaning.quantity.filter(|_| input.port.elements() == 3)? {
        Quantity::Acceleration => Some("accel"),
        Quantity::AngularRate => Some("anglvel"),
        Quantity::MagneticField => Some("magn"),
        _ => None,
    };
    let kinds: Vec<_> = inputs.iter().map(kind).collect::<Option<_>>().unwrap_or_default();
    kinds.iter().flat_map(|kind| ['x', 'y', 'z'].map(|axis| format!("{kind}_{axis}"))).collect()
}
