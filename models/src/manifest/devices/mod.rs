//! The manifest's `[clock]`, `[sensor.NAME]` and `[actuator.NAME]` tables.
//!
//! They are read before the model is, so defaults that depend on the app's ports are filled in later.

mod files;
mod flags;
mod tables;

use std::collections::BTreeMap;

use serde::Deserialize;
use tickwell_bundle::App;
use tickwell_bundle::devices::{Check, Devices, Misfit, Place};
use toml::Spanned;
use toml::de::DeTable;

pub use self::flags::attach_flags;
pub(super) use self::tables::ClockTable;
use self::tables::{ActuatorTable, SensorTable};
use crate::problem::{Problem, Span};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceTables {
    clock: ClockTable,
    sensor: BTreeMap<Spanned<String>, SensorTable>,
    actuator: BTreeMap<Spanned<String>, ActuatorTable>,
    /// The whole manifest, in which to find a key that is blamed.
    #[serde(skip)]
    text: String,
}

fn in_file_order<T>(tables: &BTreeMap<Spanned<String>, T>) -> impl Iterator<Item = (&str, &T)> + Clone {
    let mut tables: Vec<_> = tables.iter().collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    tables.into_iter().map(|(name, table)| (name.get_ref().as_str(), table))
}

impl DeviceTables {
    /// Reads these tables of a manifest, and passes over the others.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        Ok(Self { text: text.into(), ..toml::from_str(text)? })
    }

    /// Gives `app` these devices, with their defaults, and checks that they fit it.
    pub fn attach(&self, app: &mut App, check: Option<Check>, read: files::Read<'_>) -> Result<(), Problem> {
        app.devices = Devices {
            clock: self.clock.clock(),
            sensors: tables::sensors(in_file_order(&self.sensor), app),
            actuators: in_file_order(&self.actuator).map(|(name, table)| table.actuator(name, app)).collect(),
        };
        app.devices.clock.by = app.devices.clock.by.take().or(tables::audio_clock(app));
        files::embed(app, read)
            .and_then(|()| check.unwrap_or(Devices::check)(app))
            .map_err(|misfit| Problem { span: self.span(app, &misfit), ..Problem::new(misfit.message) })
    }

    /// Where the key that is blamed lies, or else the name of its table.
    fn span(&self, app: &App, Misfit { place, key, .. }: &Misfit) -> Span {
        let path: &[&str] = match *place {
            Place::Clock => &["clock", key],
            Place::TaskClock(task) => &["task", app.task_name(task), "clock", key],
            Place::Sensor(index) => &["sensor", &app.devices.sensors[index].name, key],
            Place::Actuator(index) => &["actuator", &app.devices.actuators[index].name, key],
        };
        let document = DeTable::parse(&self.text).ok()?;
        let (mut table, mut span) = (Some(document.get_ref()), None);
        for name in path {
            let Some((key, value)) = table.and_then(|table| table.get_key_value(*name)) else { break };
            table = value.get_ref().as_table();
            span = Some(if table.is_some() { key.span() } else { key.span().start..value.span().end });
        }
        span
    }
}
