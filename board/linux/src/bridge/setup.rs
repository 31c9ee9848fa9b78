//! All that a bridge is told of its device. `docs/reference/network-devices.md` gives the meaning of each key.
#![allow(missing_docs, reason = "most items are keys of the manifest, under the same names")]

use serde::{Deserialize, Serialize};
use tickwell_bundle::Input;

#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    pub network: Network,
    pub side: Side,
    /// In the order of their values.
    pub ports: Vec<Carried>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Network {
    Ros2(Ros2),
    Zenoh(Zenoh),
    Can(Can),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Side {
    Sensor,
    Actuator { safe: Vec<f32>, timeout_ns: u64 },
}

/// An input that a sensor feeds, or an output that an actuator takes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Carried {
    /// An output is described as an input too.
    pub input: Input,
    /// Its `fields` or `signals`, if the user chose them.
    pub chosen: Option<Vec<String>>,
    /// Whether the sensor's `units` have it, so that the run converts it and the bridge must not.
    pub has_stated_unit: bool,
}

/// Pairs of a name and a text: a file and its content, or a field and its constant value.
type Texts = Vec<(String, String)>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Ros2 {
    pub topic: String,
    /// The manifest's `type`.
    pub kind: String,
    pub msg: Texts,
    pub set: Texts,
    pub is_reliable: Option<bool>,
    pub domain: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Zenoh {
    pub key: String,
    pub connect: Vec<String>,
    pub listen: Vec<String>,
    /// `tls_ca`, `tls_cert` and `tls_key`.
    pub tls: [Option<String>; 3],
    /// The age beyond which what its connections carry must not be delivered.
    pub life_ns: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Can {
    pub interface: String,
    pub dbc: Texts,
    pub messages: Vec<String>,
    pub set: Texts,
    pub fd: Option<bool>,
    pub bitrate: Option<u32>,
    pub data_bitrate: Option<u32>,
}
