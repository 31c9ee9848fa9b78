//! The serial protocol, as `docs/image-format.md` specifies it.
//!
//! The laptop asks and the board answers. A request that gets no answer is sent again, and the board answers a
//! repeated request from memory, so each takes effect once however many bytes the line loses.

mod auth;
mod client;
mod packet;
pub(super) mod server;

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tickwell_bundle::App;
use tickwell_runtime::Fault;

pub use client::Client;

use super::update::Overview;
use super::{field, refusal};

/// About how much a packet carries. A line with noise gets short packets through.
pub const CHUNK_BYTES: usize = 4096;
/// The most rows that one request may feed.
pub const BATCH_ROWS: usize = 256;

/// What the laptop asks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the manual has them")]
pub enum Request {
    Hello,
    Show,
    Ctl { command: tickwell_runtime::internal::Request },
    Upload { offset: u64 },
    Stage,
    Describe,
    BeginFeed,
    Feed,
    EndFeed,
    Outputs { from_tick: Option<u64> },
    Fetch { file: Fetched, previous: bool, offset: u64 },
    Drill { fault: Drill },
}

impl Request {
    /// Whether it needs the board's key. Only those that are known to change nothing do not.
    fn needs_key(&self) -> bool {
        use tickwell_runtime::internal::Request::{ListSnapshots, Look, Status};
        let reads = matches!(self, Self::Hello | Self::Show | Self::Describe | Self::Outputs { .. } | Self::Fetch { .. });
        !reads && !matches!(self, Self::Ctl { command: Status | Look | ListSnapshots })
    }
}

/// The answer to [`Request::Hello`].
#[derive(Serialize, Deserialize)]
struct Greeting {
    firmware: String,
    /// What requests that need the key are signed with. There is none if the other end checks no key.
    challenge: Option<String>,
}

/// What can be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the manual has them")]
pub enum Fetched {
    Trace,
    Record,
    Log,
}

/// A fault that is made on purpose, to see the board recover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the manual has them")]
pub enum Drill {
    Crash,
    Hang,
    Supervisor,
}

/// The answer to [`Request::Show`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Showing {
    /// The name of its profile.
    pub board: String,
    /// Its slots.
    #[serde(flatten)]
    pub overview: Overview,
    /// The latest health line, or why no app runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<String>,
}

/// The answer to [`Request::Describe`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// The running app.
    pub app: App,
    /// Floats in a row of inputs.
    pub input_len: usize,
    /// Floats in a row of outputs.
    pub output_len: usize,
    /// Whether the run keeps its state.
    pub is_stored: bool,
}

/// A fault's code is one more than its place here.
const FAULTS: [Fault; 8] = [
    Fault::InputNotFinite,
    Fault::InputOutOfRange,
    Fault::Arithmetic,
    Fault::StateNotFinite,
    Fault::StateOutOfRange,
    Fault::OutputNotFinite,
    Fault::SensorStale,
    Fault::RecallInput,
];

pub(super) fn get_u64(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(field(bytes, at))
}

pub(super) fn get_floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float)).collect()
}

pub(super) fn put_floats(bytes: &mut Vec<u8>, values: &[f32]) {
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
}

fn rows(bytes: &[u8], row_bytes: usize) -> io::Result<impl Iterator<Item = &[u8]>> {
    match bytes.len() % row_bytes {
        0 => Ok(bytes.chunks(row_bytes)),
        _ => Err(refusal(format!("the rows do not have the running app's {row_bytes} bytes each"))),
    }
}

/// Appends a row of inputs.
pub fn put_input(bytes: &mut Vec<u8>, time: Duration, values: &[f32]) {
    bytes.extend((time.as_nanos() as u64).to_le_bytes());
    put_floats(bytes, values);
}

pub(super) fn get_inputs(bytes: &[u8], len: usize) -> io::Result<Vec<(Duration, Vec<f32>)>> {
    let row = |row: &[u8]| (Duration::from_nanos(get_u64(row, 0)), get_floats(&row[8..]));
    Ok(rows(bytes, 8 + 4 * len)?.map(row).collect())
}

pub(super) fn output_row(step: &tickwell_runtime::Step, values: &[f32]) -> Vec<u8> {
    let code = |fault| FAULTS.iter().position(|&known| known == fault).unwrap_or(FAULTS.len()) as u32 + 1;
    let mut bytes = step.tick.to_le_bytes().to_vec();
    bytes.extend((step.time.as_nanos() as u64).to_le_bytes());
    bytes.extend(step.fault.map_or(0, code).to_le_bytes());
    put_floats(&mut bytes, values);
    bytes
}

/// The rows of outputs in an answer, each of `len` floats.
pub fn get_outputs(bytes: &[u8], len: usize) -> io::Result<Vec<(tickwell_runtime::Step, Vec<f32>)>> {
    let row = |row: &[u8]| {
        let mut step = tickwell_runtime::Step::default();
        (step.tick, step.time) = (get_u64(row, 0), Duration::from_nanos(get_u64(row, 8)));
        let place = u32::from_le_bytes(field(row, 16)).checked_sub(1);
        step.fault = place.map(|place| FAULTS.get(place as usize).copied().unwrap_or(Fault::Arithmetic));
        (step, get_floats(&row[20..]))
    };
    Ok(rows(bytes, 20 + 4 * len)?.map(row).collect())
}
