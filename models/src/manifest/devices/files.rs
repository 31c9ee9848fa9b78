//! The files that devices name. Their text takes the place of their names, so a bundle needs nothing beside it.

use std::io;
use std::path::Path;

use serde_json::{Map, Value};
use tickwell_bundle::devices::{Blame, Device, Misfit, Place};
use tickwell_bundle::{App, Blob, text};

/// The keys that name a file, or a list of them.
const KEYS: [&str; 2] = ["dbc", "msg"];
/// An app's description has room for one such file in each direction.
const FILE_BYTES: usize = 7 << 20;

/// Reads a file, given a name for its place in the app and its path as the user wrote it.
pub(crate) type Read<'a> = &'a mut dyn FnMut(&str, &str) -> io::Result<Blob>;

fn text_of(blob: &Blob) -> io::Result<String> {
    if blob.size() > FILE_BYTES {
        return Err(io::Error::other(format!(
            "it has {} bytes, over the limit of {FILE_BYTES}",
            blob.size()
        )));
    }
    let (bytes, is_whole) = (blob.to_vec()?, |text: &String| !text.contains('\u{fffd}'));
    // CAN tools save Windows-1252, whose `°` and `²` matter in units and are Latin-1's.
    let latin = || bytes.iter().copied().map(char::from).collect();
    Ok(Some(text::decode(&bytes)?)
        .filter(|text| is_whole(text) || bytes.starts_with(b"\xef\xbb\xbf"))
        .unwrap_or_else(latin))
}

fn embed_in(device: &mut Device, place: &str, read: Read<'_>) -> Result<(), Blame> {
    for key in KEYS {
        let paths: Vec<&str> = match device.keys.get(key) {
            Some(Value::String(path)) => vec![path],
            Some(Value::Array(paths)) => paths.iter().map(|path| path.as_str().unwrap_or_default()).collect(),
            _ => continue,
        };
        let mut texts = Map::new();
        for (index, path) in paths.into_iter().enumerate() {
            let text = read(&format!("{place}/{key}/{index}"), path).and_then(|blob| text_of(&blob));
            let text = text.map_err(|error| Blame::new(key, format!("cannot read {path}: {error}")))?;
            let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
            if texts.insert(name.to_string(), text.into()).is_some() {
                return Err(Blame::new(key, format!("two of its files are called {name}; keep one")));
            }
        }
        device.keys.insert(key.into(), texts.into());
    }
    Ok(())
}

/// Turns each such key into a table of texts by their files' names, unless it is one already.
pub(super) fn embed(app: &mut App, read: Read<'_>) -> Result<(), Misfit> {
    for index in 0..app.devices.sensors.len() {
        embed_in(&mut app.devices.sensors[index].device, &format!("sensor/{index}"), read)
            .map_err(|blame| blame.at(app, Place::Sensor(index)))?;
    }
    for index in 0..app.devices.actuators.len() {
        embed_in(&mut app.devices.actuators[index].device, &format!("actuator/{index}"), read)
            .map_err(|blame| blame.at(app, Place::Actuator(index)))?;
    }
    Ok(())
}
