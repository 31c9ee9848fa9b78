//! What is asked of a running app, and what it answers.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Number;
use tickwell_bundle::{ModeReport, Scalar, Tensor};
use tickwell_store::memory::{Change, Changed};
use tickwell_store::{SnapshotInfo, StoreError, StoreReport};

/// Why a command failed. It displays as a message that names the cause and the remedy.
#[derive(Clone, Debug)]
pub struct Error(pub(crate) String);

impl Error {
    pub(crate) fn at(path: &Path, message: impl fmt::Display) -> Self {
        Self(format!("{}: {message}", path.display()))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// A command.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs, reason = "docs/reference/control.md has them")]
pub enum Request {
    Status,
    Look,
    Checkpoint,
    Arm,
    Disarm,
    Stop,
    Clear,
    Hold,
    Release,
    /// The server's own sequel to a stop or a clear at this tick: it waits until any store has that.
    #[serde(skip)]
    SaveMode {
        tick: u64,
    },
    Rewind {
        ticks: u32,
    },
    Reset {
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        force: bool,
    },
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
    pub(crate) fn needs_disk(&self) -> bool {
        use Request::*;
        !matches!(
            self,
            Status | Look | Rewind { .. } | Reset { .. } | Arm | Disarm | Stop | Clear | Hold | Release
        )
    }

    /// Whether, needing no disk, it waits for each task to end its tick, and not only the main one.
    pub(crate) fn needs_every_task(&self) -> bool {
        matches!(self, Self::Status | Self::Look | Self::Reset { .. })
    }
}

/// The answer to a command that worked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "docs/reference/control.md has them")]
pub enum Reply {
    Status(Box<Status>),
    Look(Box<Look>),
    Snapshots { snapshots: Vec<SnapshotInfo> },
    Deleted { deleted: String },
    Taught { id: u64, label: i32, merged: bool },
    Changed(Changed),
    Done { tick: u64 },
}

/// How a run stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "docs/reference/control.md has them")]
pub struct Status {
    pub app: String,
    pub model_id: String,
    pub pid: u32,
    /// `None` if the app has no life cycle.
    #[serde(default)]
    pub mode: Option<ModeReport>,
    /// That of the main task.
    #[serde(flatten)]
    pub health: Health,
    /// That of each other, by its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<String, Health>,
    /// The tasks that are missing there, because they are stuck in a tick.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hung_tasks: Vec<String>,
    #[serde(default)]
    pub recognised: Vec<Match>,
    pub store: Option<StoreReport>,
    /// The absolute path of its trace.
    pub trace: Option<String>,
}

/// The entry that a `recall` stage matched on the last good tick.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "docs/reference/control.md has them")]
pub struct Match {
    pub stage: String,
    pub id: u64,
    pub label: Option<u32>,
}

impl Deref for Status {
    type Target = Health;

    fn deref(&self) -> &Health {
        &self.health
    }
}

/// How a task stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "docs/reference/control.md has them")]
pub struct Health {
    pub tick: u64,
    pub ticks: u64,
    pub rejected_ticks: u64,
    pub faults_in_a_row: u32,
    pub last_fault: Option<String>,
    pub deadline_misses: u64,
    pub overruns: u64,
    pub step_ns: StepTimes,
    #[serde(default)]
    pub latency_ns: Option<Latencies>,
    pub rewindable_ticks: usize,
}

/// The part of a summary's `step_ns` that is known during the run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StepTimes {
    /// The longest step.
    pub max: u64,
}

/// The times from each tick's release to its commit, which its budget is for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Latencies {
    /// Their sum, so that two looks give the mean between them.
    pub total: u64,
    /// The longest.
    pub max: u64,
}

impl Latencies {
    /// Counts a tick.
    #[inline]
    pub fn add(&mut self, latency_ns: u64) {
        (self.total, self.max) = (self.total.saturating_add(latency_ns), self.max.max(latency_ns));
    }
}

/// A run as it stood between two ticks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Look {
    /// Its health.
    pub status: Status,
    /// The absolute path of its store.
    pub store: Option<PathBuf>,
    /// Its last good outputs.
    pub outputs: Vec<Values>,
    /// Its state.
    pub state: Vec<Values>,
}

/// A tensor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Values {
    /// Its name.
    pub name: String,
    /// Its dimensions.
    pub shape: Vec<usize>,
    /// Its elements, or the first of very many. JSON has null for one that is not finite.
    pub values: Vec<Option<Number>>,
}

impl Values {
    /// Some elements of a tensor, each with the fewest digits that give it back.
    pub fn new(tensor: &Tensor, elements: impl Iterator<Item = Scalar>) -> Self {
        let values = elements.map(|element| element.to_string().parse().ok()).collect();
        Self { name: tensor.name.clone(), shape: tensor.shape.clone(), values }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            0 => writeln!(f, "app       {}", self.app)?,
            pid => writeln!(f, "app       {}, process {pid}", self.app)?,
        }
        self.mode.iter().try_for_each(|mode| writeln!(f, "mode      {mode}"))?;
        write!(f, "{}", self.health)?;
        self.store.iter().try_for_each(|store| write!(f, "\nstore     {store}"))?;
        self.hung_tasks.iter().try_for_each(|name| write!(f, "\n\ntask      {name} is stuck in a tick"))?;
        self.tasks.iter().try_for_each(|(name, health)| write!(f, "\n\ntask      {name}\n{health}"))
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "tick      {}, after {} in this run", self.tick, self.ticks)?;
        write!(f, "rejected  {}, {} in a row now", self.rejected_ticks, self.faults_in_a_row)?;
        self.last_fault.iter().try_for_each(|fault| write!(f, "; last at {fault}"))?;
        let (misses, overruns, longest) =
            (self.deadline_misses, self.overruns, Duration::from_nanos(self.step_ns.max));
        writeln!(f, "\ndeadline  {misses} missed, {overruns} releases overrun, longest step {longest:.1?}")?;
        if let Some(Latencies { total, max }) = self.latency_ns.filter(|_| self.ticks > 0) {
            let [mean, max] = [total / self.ticks, max].map(Duration::from_nanos);
            writeln!(f, "latency   {mean:.1?} on average, {max:.1?} at most")?;
        }
        write!(f, "rewind    up to {} ticks", self.rewindable_ticks)
    }
}
