//! From a device's keys to its bridge's [`Setup`].

use serde_json::Value;
use tickwell_bundle::devices::{Actuator, Blame, Sensor, require, shortest_timeout_ns};
use tickwell_bundle::text::quoted;
use tickwell_bundle::{App, Input, Meaning, Port};

use crate::bridge::{Can, Carried, Network, Ros2, Setup, Side, Zenoh};
use crate::kinds::keys::{Keys, needed};

fn names(keys: Keys<'_>, key: &str) -> Result<Vec<String>, Blame> {
    Ok(keys
        .list(key, "a name in quotes, or a list of them", |name| Some(name.to_owned()))?
        .unwrap_or_default())
}

/// The files that the compiler put in the place of their paths.
fn files(keys: Keys<'_>, key: &str) -> Result<Vec<(String, String)>, Blame> {
    let Some(value) = keys.0.keys.get(key) else { return Ok(Vec::new()) };
    let file = |(name, text): (&String, &Value)| Some((name.clone(), text.as_str()?.to_owned()));
    let files = value.as_object().and_then(|files| files.iter().map(file).collect());
    files
        .ok_or_else(|| Blame::new(key, format!("`{key}` must be a file's path in quotes, or a list of them")))
}

/// A dotted key of TOML makes nested tables, which are joined again here.
fn flatten(path: &str, value: &Value, set: &mut Vec<(String, String)>) {
    match value {
        Value::Object(table) => {
            table.iter().for_each(|(name, it)| flatten(&format!("{path}.{name}"), it, set))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, it)| flatten(&format!("{path}[{at}]"), it, set))
        }
        Value::String(text) => set.push((path[1..].into(), text.clone())),
        other => set.push((path[1..].into(), other.to_string())),
    }
}

/// `set`: a table, or `NAME=VALUE` in a list.
fn constants(keys: Keys<'_>) -> Result<Vec<(String, String)>, Blame> {
    let mut set = Vec::new();
    if let Some(table @ Value::Object(_)) = keys.0.keys.get("set") {
        flatten("", table, &mut set);
    } else {
        let pair = |text: &str| text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        set = keys
            .list("set", "a table such as { mode = 1 }, or in a flag NAME=VALUE", pair)?
            .unwrap_or_default();
    }
    set.extend(keys.text("frame_id")?.map(|frame| ("header.frame_id".into(), frame)));
    Ok(set)
}

fn network(keys: Keys<'_>, app: &App, life_ns: Option<u64>) -> Result<Network, Blame> {
    let text = |key| needed(key, |key| keys.text(key));
    let bitrate = |key| keys.integer(key, 1_000..=20_000_000);
    Ok(match keys.0.kind.as_str() {
        "ros2" => Network::Ros2(Ros2 {
            topic: text("topic")?,
            kind: text("type")?,
            msg: files(keys, "msg")?,
            set: constants(keys)?,
            is_reliable: keys.choice("qos", &[("reliable", true), ("best_effort", false)])?,
            domain: keys.integer("domain", 0..=232)?,
        }),
        "zenoh" => Network::Zenoh(Zenoh {
            key: text("key")?,
            connect: names(keys, "connect")?,
            listen: names(keys, "listen")?,
            tls: [keys.text("tls_ca")?, keys.text("tls_cert")?, keys.text("tls_key")?],
            // One that listens may pass on the commands of any actuator.
            life_ns: if keys.has("listen") { shortest_timeout_ns(app) } else { life_ns },
        }),
        _ => Network::Can(Can {
            interface: text("interface")?,
            dbc: needed("dbc", |key| files(keys, key).map(|files| Some(files).filter(|it| !it.is_empty())))?,
            messages: names(keys, "message")?,
            set: constants(keys)?,
            fd: keys.parsed("fd", "true or false")?,
            bitrate: bitrate("bitrate")?,
            data_bitrate: bitrate("data_bitrate")?,
        }),
    })
}

/// Shares `fields` or `signals` out among the ports: all to the only one, an item to each, or one to each element.
fn carried(keys: Keys<'_>, inputs: Vec<Input>) -> Result<Vec<Carried>, Blame> {
    let key = if keys.has("signals") { "signals" } else { "fields" };
    let (items, ports) = (names(keys, key)?, inputs.len());
    let elements: usize = inputs.iter().map(|input| input.port.elements()).sum();
    require(ports == 1 || [0, ports, elements].contains(&items.len()), key, || {
        let names = quoted(inputs.iter().map(|input| input.port.name()));
        format!("`{key}` needs an item for each of {names}, or for each of their {elements} values")
    })?;
    let mut rest = items.iter();
    let carry = |input: Input| {
        let share = if ports == 1 {
            usize::MAX
        } else if items.len() == ports {
            1
        } else {
            input.port.elements()
        };
        let own = rest.by_ref().take(share).flat_map(|item| item.split([',', ' ']));
        let own: Vec<String> = own.filter(|name| !["", "-"].contains(name)).map(String::from).collect();
        Carried { input, chosen: Some(own).filter(|own| !own.is_empty()), has_stated_unit: false }
    };
    Ok(inputs.into_iter().map(carry).collect())
}

pub(super) fn of_sensor(keys: Keys<'_>, app: &App, sensor: &Sensor) -> Result<Setup, Blame> {
    keys.without(&["set", "frame_id", "fd"], "an actuator")?;
    let (network, mut ports) = (
        network(keys, app, sensor.life_ns(app))?,
        carried(keys, sensor.measured(app).into_iter().cloned().collect())?,
    );
    ports.iter_mut().zip(&sensor.units).for_each(|(port, unit)| port.has_stated_unit = !unit.is_empty());
    Ok(Setup { network, side: Side::Sensor, ports })
}

pub(super) fn of_actuator(keys: Keys<'_>, app: &App, actuator: &Actuator) -> Result<Setup, Blame> {
    let values = actuator.values(app);
    let taken = |name: &String| {
        let output = app.outputs.iter().find(|output| output.port.name == *name)?;
        let ((_, element), _) = values.iter().find(|((span, _), _)| *span == output.port.span())?;
        let (mut port, mut meaning) = (output.port.clone(), output.meaning.clone());
        if actuator.element.is_some() {
            port = Port::new(name, port.dtype, &[1], 0);
            let unit = meaning.effective_unit().map(|unit| unit.name.into());
            let columns = meaning.columns.get(*element).cloned().into_iter().collect();
            meaning = Meaning { unit, columns, ..Meaning::default() };
        }
        Some(Input { port, range: None, meaning })
    };
    let ports = carried(keys, actuator.from.iter().filter_map(taken).collect())?;
    let safe = values.iter().map(|(_, safe)| *safe).collect();
    Ok(Setup {
        network: network(keys, app, Some(actuator.watchdog_ns(app)))?,
        side: Side::Actuator { safe, timeout_ns: actuator.watchdog_ns(app) },
        ports,
    })
}
