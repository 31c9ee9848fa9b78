//! `--sensor` and `--actuator`. Each is turned into the table that it stands for, so both obey one parser.

use std::net::SocketAddr;

use tickwell_bundle::App;
use tickwell_bundle::devices::Devices;
use toml::de::DeTable;

use super::{DeviceTables, parse};
use crate::manifest::table::Table;
use crate::problem::Problem;

/// A flag's value in TOML. Lists are joined by `+`.
fn toml_value(key: &str, value: &str) -> String {
    let is_name = ["kind", "path", "node", "trigger", "feeds", "from", "host"].contains(&key);
    let one = |text: &str| {
        let is_hex = text.strip_prefix("0x").is_some_and(|digits| u8::from_str_radix(digits, 16).is_ok());
        match text.parse::<f64>().ok().filter(|number| number.is_finite()) {
            Some(number) if !is_name => number.to_string(),
            _ if !is_name && (is_hex || text.parse::<bool>().is_ok()) => text.into(),
            _ => format!("\"{}\"", text.chars().map(|c| format!("\\U{:08x}", c as u32)).collect::<String>()),
        }
    };
    match ["feeds", "units", "from", "channels", "range", "pulse"].contains(&key) && value.contains('+') {
        true => format!("[{}]", value.split('+').map(one).collect::<Vec<_>>().join(", ")),
        false => one(value),
    }
}

/// The tables that flags of the form `KIND[:WHERE][,KEY=VALUE]...` stand for.
fn toml_tables(side: &str, flags: &[String]) -> Result<String, String> {
    let (mut text, mut names) = (format!("[{side}]\n"), Vec::new());
    for flag in flags {
        let mut parts = flag.split(',');
        let first = parts.next().unwrap_or_default();
        let (kind, target) = first.split_once(':').unwrap_or((first, ""));
        let mut entries = vec![("kind", kind.to_owned())];
        match (kind, target.parse::<SocketAddr>()) {
            _ if target.is_empty() => {}
            ("udp", Ok(address)) => {
                entries.extend([("host", address.ip().to_string()), ("port", address.port().to_string())])
            }
            ("udp", Err(_)) => entries.push(("port", target.into())),
            _ => entries.push(("path", target.into())),
        }
        let mut name = (1..).map(|n| if n == 1 { kind.into() } else { format!("{kind}{n}") });
        let mut name: String = name.find(|name| !names.contains(name)).unwrap_or_default();
        for part in parts {
            match part.split_once('=').ok_or(format!("expected KEY=VALUE, not `{part}`"))? {
                ("name", value) => name = value.into(),
                (key, value) => entries.push((key, value.into())),
            }
        }
        text += &format!("[{side}.{}]\n", toml_value("kind", &name));
        for (key, value) in entries {
            text += &format!("{} = {}\n", toml_value("kind", key), toml_value(key, &value));
        }
        names.push(name);
    }
    Ok(text)
}

fn read(text: &str) -> Result<DeviceTables, String> {
    let document = DeTable::parse(text).map_err(|_| "a key, or a device's name, is given twice")?;
    let keys = Table::new(document.get_ref()).keys(["sensor", "actuator"]);
    keys.and_then(|[sensors, actuators]| parse(&None, &sensors, &actuators)).map_err(
        |Problem { message, help, .. }| {
            message + &help.map(|help| format!("\nhelp: {help}")).unwrap_or_default()
        },
    )
}

/// Replaces the app's sensors with those of the flags, if there are any, and likewise its actuators.
pub fn attach_flags(app: &mut App, sensors: &[String], actuators: &[String]) -> Result<(), String> {
    // Each is read alone first, so that a mistake is blamed on its own flag.
    for (side, flags) in [("sensor", sensors), ("actuator", actuators)] {
        for flag in flags {
            let alone = toml_tables(side, std::slice::from_ref(flag)).and_then(|text| read(&text));
            alone.map_err(|why| format!("--{side} {flag}: {why}"))?;
        }
    }
    let given =
        read(&(toml_tables("sensor", sensors)? + &toml_tables("actuator", actuators)?))?.completed(app);
    let devices = &mut app.devices;
    if !sensors.is_empty() {
        let was_sensor = devices.clock_sensor().is_some();
        devices.sensors = given.sensors;
        // The sensor that the manifest named as its clock may be gone.
        if was_sensor && devices.clock_sensor().is_none() {
            devices.clock.by = Some(devices.sensors[0].name.clone());
        }
    }
    if !actuators.is_empty() {
        devices.actuators = given.actuators;
    }
    Devices::check(app).map_err(|misfit| misfit.message)
}
