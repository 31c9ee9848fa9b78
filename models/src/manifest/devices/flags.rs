//! `--sensor` and `--actuator`. Each is turned into the table that it stands for, so both obey one parser.

use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use tickwell_bundle::devices::{Check, Place, TIMER};
use tickwell_bundle::{App, Task};
use toml::{Table, Value};

use super::files;
use super::tables::{self, ActuatorTable};
use crate::problem::Problem;

/// A flag's value in TOML. A kind's own keys stay text, which the kind reads.
fn value(key: &str, text: &str) -> Value {
    match key {
        "feeds" | "units" | "from" | "dbc" | "msg" => text.split('+').collect::<Vec<_>>().into(),
        "rate_hz" => text.parse::<f64>().map_or(text.into(), Value::from),
        "element" => text.parse::<i64>().map_or(text.into(), Value::from),
        _ => text.into(),
    }
}

/// The table that `KIND[:WHERE][,KEY=VALUE]...` stands for, with its `name` if it gives one.
fn table(flag: &str) -> Result<Table, String> {
    let mut parts = flag.split(',');
    let first = parts.next().unwrap_or_default();
    let (kind, target) = first.split_once(':').unwrap_or((first, ""));
    let mut table = Table::from_iter([("kind".into(), kind.into())]);
    let mut set = |key: &str, text: &str| match table.insert(key.into(), value(key, text)) {
        Some(_) => Err(format!("`{key}` is given twice")),
        None => Ok(()),
    };
    match (kind, target.parse::<SocketAddr>()) {
        _ if target.is_empty() => {}
        ("udp", Ok(address)) => {
            set("host", &address.ip().to_string()).and(set("port", &address.port().to_string()))?
        }
        ("udp", Err(_)) => set("port", target)?,
        ("ros2", _) => set("topic", target)?,
        ("zenoh", _) => set("key", target)?,
        ("can", _) => set("interface", target)?,
        _ => set("path", target)?,
    }
    for part in parts {
        let (key, text) = part.split_once('=').ok_or(format!("expected KEY=VALUE, not `{part}`"))?;
        set(key, text)?;
    }
    Ok(table)
}

/// A name and a table for each flag. A device is named after its kind unless it says otherwise.
fn read<T: DeserializeOwned>(side: &str, flags: &[String]) -> Result<Vec<(String, T)>, String> {
    let mut devices: Vec<(String, T)> = Vec::new();
    for flag in flags {
        let blame = |why: String| format!("--{side} {flag}: {why}");
        let mut table = table(flag).map_err(blame)?;
        let kind = table["kind"].as_str().unwrap_or_default();
        let mut names = (1..).map(|n| if n == 1 { kind.into() } else { format!("{kind}{n}") });
        let free: Option<String> = names.find(|name| devices.iter().all(|(other, _)| other != name));
        let name = table.remove("name").and_then(|name| name.try_into().ok()).or(free).unwrap_or_default();
        devices.push((name, table.try_into().map_err(|error| blame(Problem::from(error).message))?));
    }
    Ok(devices)
}

/// Replaces the app's sensors with those of the flags, if there are any, and likewise its actuators.
pub fn attach_flags(
    app: &mut App,
    sensors: &[String],
    actuators: &[String],
    check: Check,
) -> Result<(), String> {
    if !sensors.is_empty() {
        let (given, had_clock) = (read("sensor", sensors)?, app.devices.clock_sensor().is_some());
        app.devices.sensors = tables::sensors(given.iter().map(|(name, table)| (name.as_str(), table)), app);
        // The sensor that was the manifest's clock may be gone.
        if app.devices.clock_sensor().is_none() && (had_clock || app.devices.clock.by.is_none()) {
            let first = app.devices.sensors.iter().find(|sensor| had_clock && sensor.task == 0);
            app.devices.clock.by = tables::audio_clock(app).or(first.map(|sensor| sensor.name.clone()));
        }
        for Task { clock, .. } in &mut app.tasks {
            clock.by.take_if(|by| by != TIMER && given.iter().all(|(name, _)| name != by));
        }
    }
    if !actuators.is_empty() {
        let given = read::<ActuatorTable>("actuator", actuators)?;
        app.devices.actuators = given.iter().map(|(name, table)| table.actuator(name, app)).collect();
    }
    let embedded = files::embed(app, &mut |_, file| crate::app::read_definition(file.as_ref()));
    embedded.and_then(|()| check(app)).map_err(|misfit| {
        let flag = match misfit.place {
            Place::Sensor(index) => sensors.get(index).map(|flag| format!("--sensor {flag}: ")),
            Place::Actuator(index) => actuators.get(index).map(|flag| format!("--actuator {flag}: ")),
            Place::Clock | Place::TaskClock(_) => None,
        };
        flag.unwrap_or_default() + &misfit.message
    })
}
