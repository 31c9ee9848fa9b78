//! A channel's attributes in sysfs: its rate, its scale, its offset and its mount matrix.

use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::kinds::sysfs::{get, set};

const AXES: [&str; 3] = ["x", "y", "z"];

/// An attribute is the channel's own, or is shared by its type, by all inputs, or by the whole device.
fn find(folder: &Path, channel: &str, name: &str) -> Option<PathBuf> {
    // `accel_x` has the type `accel`, and the differential `voltage0-voltage1` the type `voltage-voltage`.
    let kind = channel.split('_').next().unwrap_or(channel).replace(|c: char| c.is_ascii_digit(), "");
    let prefixes = [format!("in_{channel}_"), format!("in_{kind}_"), "in_".into(), String::new()];
    prefixes.iter().map(|prefix| folder.join(format!("{prefix}{name}"))).find(|path| path.exists())
}

fn attribute<T: FromStr>(folder: &Path, channel: &str, name: &str) -> io::Result<Option<T>> {
    find(folder, channel, name).map(|path| get(&path)).transpose()
}

/// Brings a channel that has a rate of its own to within a tenth of `hz`.
pub(super) fn set_rate(folder: &Path, channel: &str, hz: f64) -> io::Result<()> {
    let Some(path) = find(folder, channel, "sampling_frequency") else { return Ok(()) };
    let is_near = || get::<f64>(&path).map(|found| (found / hz - 1.0).abs() <= 0.1);
    if is_near()? || (set(&path, (hz * 1e3).round() / 1e3).is_ok() && is_near()?) {
        return Ok(());
    }
    let rates: Option<String> = attribute(folder, channel, "sampling_frequency_available")?;
    let rates = rates.map(|rates| format!(": {rates}")).unwrap_or_default();
    Err(io::Error::other(format!("{channel} cannot run at {hz:.1} Hz; give a `rate_hz` that it has{rates}")))
}

/// The offset and the scale, by which a value is `(raw + offset) * scale`.
pub(super) fn offset_and_scale(folder: &Path, channel: &str) -> io::Result<(f64, f64)> {
    Ok((
        attribute(folder, channel, "offset")?.unwrap_or(0.0),
        attribute(folder, channel, "scale")?.unwrap_or(1.0),
    ))
}

/// Turns the chip's axes into the board's. Its text has commas between numbers, and semicolons between rows.
struct MountMatrix([[f64; 3]; 3]);

impl FromStr for MountMatrix {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let numbers = text.split([',', ';']).map(|number| number.trim().parse().map_err(drop));
        match numbers.collect::<Result<Vec<f64>, ()>>()?.as_chunks() {
            (&[x, y, z], []) => Ok(Self([x, y, z])),
            _ => Err(()),
        }
    }
}

/// The channels whose weighted sum is `channel` on the board's axes. Without a mount matrix, that is itself.
pub(super) fn mounted(folder: &Path, channel: &str) -> io::Result<Vec<(String, f64)>> {
    let axis = channel
        .rsplit_once('_')
        .and_then(|(stem, axis)| Some((stem, AXES.iter().position(|name| *name == axis)?)));
    if let Some((stem, row)) = axis
        && let Some(MountMatrix(matrix)) = attribute(folder, channel, "mount_matrix")?
    {
        let terms = AXES.iter().zip(matrix[row]).filter(|(_, weight)| *weight != 0.0);
        return Ok(terms.map(|(axis, weight)| (format!("{stem}_{axis}"), weight)).collect());
    }
    Ok(vec![(channel.into(), 1.0)])
}
