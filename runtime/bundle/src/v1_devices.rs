//! Devices as format version 1 stored them: one of a fixed set of kinds, with every setting parsed.

use std::net::SocketAddr;

use serde_json::{Map, Value};

/// The kind and the keys that a manifest gives for the same device.
pub(super) fn upgrade(mut kind: String, old: Map<String, Value>) -> (String, Map<String, Value>) {
    let mut keys = Map::new();
    for (key, value) in old {
        let Value::Object(mut inner) = value else {
            keys.insert(key, value);
            continue;
        };
        // A stream's link was its kind. A format or a bus had a kind of its own, beside its keys.
        match (key.as_str(), inner.remove("kind").unwrap_or_default()) {
            ("link", Value::String(link)) => kind = link,
            (_, name) => _ = keys.insert(key, name),
        }
        keys.extend(inner);
    }
    // The default baud rate was stored as if it had been given.
    keys.retain(|key, value| !(value.is_null() || (key == "baud" && *value == 115_200)));
    if let Some(address) =
        keys.get("address").and_then(|address| address.as_str()?.parse::<SocketAddr>().ok())
    {
        keys.remove("address");
        keys.extend([
            ("host".into(), address.ip().to_string().into()),
            ("port".into(), address.port().into()),
        ]);
    }
    for (old, new) in [("period_ns", "period"), ("pulse_ns", "pulse")] {
        keys.remove(old).map(|ns| keys.insert(new.into(), durations(&ns)));
    }
    (kind, keys)
}

fn durations(ns: &Value) -> Value {
    ns.as_array().map_or_else(|| format!("{ns}ns").into(), |list| list.iter().map(durations).collect())
}
