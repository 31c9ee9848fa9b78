//! Commanding a running app through a Unix socket.
//!
//! A connection carries one line of JSON each way. The control threads do all the parsing and waiting;
//! the tick thread sees only an [`Order`], between two ticks.

mod learning;
mod look;
mod order;
mod server;
mod socket;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use look::{Look, Values};
pub(crate) use order::Order;
pub(crate) use server::Server;
pub use socket::{Listener, connect, socket_for};

use crate::memory::{Change, Changed};
use crate::summary::Nanoseconds;
use crate::{Error, ErrorKind, StoreReport};

/// The longest request and the longest reply.
const REQUEST_BYTES: u64 = 64 << 10;
const REPLY_BYTES: u64 = 64 << 20;
/// How long a client waits. The store gives up on its disk sooner.
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

/// A command.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs, reason = "docs/control.md has them")]
pub enum Request {
    Status,
    Look,
    Checkpoint,
    Rewind {
        ticks: u32,
    },
    Reset,
    SaveSnapshot {
        name: String,
    },
    LoadSnapshot {
        name: String,
    },
    ListSnapshots,
    DeleteSnapshot {
        name: String,
    },
    Teach {
        label: String,
        stage: Option<String>,
        #[serde(default)]
        pin: bool,
    },
    Memory {
        stage: Option<String>,
        change: Change,
    },
}

impl Request {
    /// Whether its answer waits for the disk, or for a tick.
    fn needs_disk(&self) -> bool {
        !matches!(self, Self::Status | Self::Look | Self::Rewind { .. } | Self::Reset)
    }
}

/// The answer to a command that worked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "docs/control.md has them")]
pub enum Reply {
    Status(Box<Status>),
    Look(Box<Look>),
    Snapshots { snapshots: Vec<Snapshot> },
    Deleted { deleted: String },
    Taught { id: u64, label: i32, merged: bool },
    Changed(Changed),
    Done { tick: u64 },
}

/// What goes back over the socket.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Outcome {
    Failed { error: String },
    Worked(Reply),
}

/// A named state in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    /// Its name.
    pub name: String,
    /// The count of ticks when it was saved.
    pub tick: u64,
    /// When that was, in seconds since 1970.
    pub saved_at: u64,
}

/// How a run stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    app: String,
    model_id: String,
    pid: u32,
    tick: u64,
    ticks: u64,
    rejected_ticks: u64,
    faults_in_a_row: u32,
    last_fault: Option<String>,
    deadline_misses: u64,
    overruns: u64,
    step_ns: StepTimes,
    rewindable_ticks: usize,
    store: Option<StoreReport>,
    /// The absolute path of its trace.
    pub trace: Option<String>,
}

/// The part of a summary's `step_ns` that is known during the run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct StepTimes {
    max: u64,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "app       {}, process {}", self.app, self.pid)?;
        writeln!(f, "tick      {}, after {} in this run", self.tick, self.ticks)?;
        write!(f, "rejected  {}, {} in a row now", self.rejected_ticks, self.faults_in_a_row)?;
        self.last_fault.iter().try_for_each(|fault| write!(f, "; last at {fault}"))?;
        let (misses, overruns, longest) =
            (self.deadline_misses, self.overruns, Nanoseconds(self.step_ns.max));
        writeln!(f, "\ndeadline  {misses} missed, {overruns} releases overrun, longest step {longest}")?;
        write!(f, "rewind    up to {} ticks", self.rewindable_ticks)?;
        self.store.iter().try_for_each(|store| write!(f, "\nstore     {store}"))
    }
}

/// Sends a command to the app that listens at `path`. Errors call it by `name`.
pub fn ask(path: &Path, name: &Path, request: &Request) -> Result<Reply, Error> {
    let exchange = || {
        let stream = socket::connect(path)?;
        stream.set_read_timeout(Some(ANSWER_PATIENCE))?;
        send(&stream, request)?;
        receive(&stream, REPLY_BYTES)
    };
    let problem = match exchange() {
        Ok(Outcome::Failed { error }) => return Err(Error::new(ErrorKind::Control, error)),
        Ok(Outcome::Worked(reply)) => return Ok(reply),
        Err(error) => match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                "no app is listening; start one with the same --store or --control, as the same user".into()
            }
            io::ErrorKind::PermissionDenied => "only the user who started the app can control it".into(),
            io::ErrorKind::WouldBlock => {
                format!("no answer in {ANSWER_PATIENCE:?}; the command may still take effect")
            }
            _ => format!("no answer: {error}"),
        },
    };
    Err(Error::at(ErrorKind::Control, name, problem))
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream, limit: u64) -> io::Result<T> {
    let mut line = Vec::new();
    if BufReader::new(stream.take(limit)).read_until(b'\n', &mut line)? == 0 {
        return Err(io::Error::other("the connection was closed"));
    }
    Ok(serde_json::from_slice(&line)?)
}
