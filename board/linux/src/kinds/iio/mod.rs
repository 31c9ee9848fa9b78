//! `kind = "iio"`: a Linux IIO device, read through its buffer.

mod attributes;
mod buffer;
mod scan;

use std::path::{Path, PathBuf};

use tickwell_bundle::devices::{Blame, Sensor, require};
use tickwell_bundle::units::{self, Dimension};
use tickwell_bundle::{App, Input, Quantity};

use self::buffer::{Buffer, Settings};
use super::keys::Keys;
use super::kind::{Kind, SensorSetup};

pub(super) const KIND: Kind = Kind {
    name: "iio",
    keys: &["path", "node", "channels", "trigger"],
    sensor: Some(set_up),
    actuator: None,
};

fn set_up(keys: Keys<'_>, app: &App, sensor: &Sensor) -> Result<SensorSetup, Blame> {
    const CHANNELS: &str = "its scan elements, such as [\"voltage0\", \"voltage1\"]";
    let name = |name: &str| (!name.is_empty() && !name.contains('/')).then(|| name.to_owned());
    let channels: Vec<String> =
        keys.list("channels", CHANNELS, name)?.unwrap_or_else(|| usual_channels(&sensor.measured(app)));
    require(!channels.is_empty(), "channels", || format!("`channels` must list {CHANNELS}"))?;
    let folder = PathBuf::from(keys.path()?);
    let node = keys
        .text("node")?
        .map_or_else(|| Path::new("/dev").join(folder.file_name().unwrap_or_default()), PathBuf::from);
    let description = format!("IIO device {}", folder.display());
    let rate_hz = sensor.period_ns.map(|period_ns| 1e9 / period_ns as f64);
    let settings = Settings {
        folder,
        node,
        channels,
        trigger: keys.text("trigger")?,
        rate_hz,
        len: sensor.value_count(app),
    };
    let native_unit = |dimension| match dimension {
        Dimension::MagneticField => units::find("gauss", None),
        _ => Some(dimension.si()),
    };
    Ok(SensorSetup {
        native_unit,
        ..SensorSetup::new(description, move || Ok(Box::new(Buffer::open(&settings)?)))
    })
}

/// The usual scan elements for `inputs`, or none unless all have some.
fn usual_channels(inputs: &[&Input]) -> Vec<String> {
    let kind = |input: &&Input| match input.meaning.quantity.filter(|_| input.port.elements() == 3)? {
        Quantity::Acceleration => Some("accel"),
        Quantity::AngularRate => Some("anglvel"),
        Quantity::MagneticField => Some("magn"),
        _ => None,
    };
    let kinds: Vec<_> = inputs.iter().map(kind).collect::<Option<_>>().unwrap_or_default();
    kinds.iter().flat_map(|kind| ['x', 'y', 'z'].map(|axis| format!("{kind}_{axis}"))).collect()
}
