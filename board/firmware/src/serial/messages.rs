//! Requests, and the heads of their answers.

use serde::{Deserialize, Serialize};
use tickwell_bundle::App;

use crate::update::Overview;

/// About how much a packet carries. A line with noise gets short packets through.
pub const CHUNK_BYTES: usize = 4096;
/// The most rows that one request may feed.
pub const BATCH_ROWS: usize = 256;

/// Why a fleet cannot change some apps.
pub const NEVER_DISARMED: &str = "its app drives actuators and has no [mode], so it is never disarmed; \
                                  update it once with `tickwell image update`, to an app that has one";

/// What the laptop asks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the manual has them")]
pub enum Request {
    Hello,
    Show,
    Ctl {
        command: tickwell_control::Request,
    },
    Upload {
        offset: u64,
    },
    Uploaded,
    Stage,
    Switch,
    Revert {
        id: String,
    },
    Describe,
    BeginFeed,
    Feed,
    EndFeed,
    Outputs {
        from_tick: Option<u64>,
    },
    Fetch {
        file: Fetched,
        previous: bool,
        #[serde(default)]
        crashed: bool,
        /// The task whose file it is, unless that is the main one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        task: Option<String>,
        offset: u64,
        /// The most bytes to answer with, unless that is [`CHUNK_BYTES`].
        #[serde(default, skip_serializing_if = "Option::is_none")]
        chunk: Option<usize>,
    },
    Drill {
        fault: Drill,
    },
    Fs {
        connection: u64,
        step: Tunnel,
    },
    CortexM,
}

impl Request {
    /// Whether it needs the board's key. Only those that are known to change nothing, and to show no document, do not.
    pub(super) fn needs_key(&self) -> bool {
        use tickwell_control::Request::{ListSnapshots, Look, Status};
        let reads = matches!(
            self,
            Self::Hello
                | Self::Show
                | Self::Describe
                | Self::Outputs { .. }
                | Self::Fetch { file: Fetched::Trace | Fetched::Record | Fetched::Log, .. }
        );
        !reads && !matches!(self, Self::Ctl { command: Status | Look | ListSnapshots })
    }
}

/// The answer to [`Request::Hello`].
#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub(super) firmware: String,
    /// What requests that need the key are signed with. There is none if the other end checks no key.
    pub(super) challenge: Option<String>,
    /// Whether it takes only [`Request::CortexM`] besides.
    #[serde(default, skip_serializing)]
    pub(super) is_cortex_m: bool,
}

/// What can be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the manual has them")]
pub enum Fetched {
    Trace,
    Record,
    Log,
    #[serde(alias = "learned", alias = "memory")]
    State,
}

impl Fetched {
    /// How the name of such a file ends, usually and otherwise.
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Trace => &["trace"],
            Self::Record => &["rec", "record"],
            Self::Log => &["log", "txt"],
            Self::State => &["store"],
        }
    }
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

/// What to do with a connection to the board's filesystem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the manual has them")]
pub enum Tunnel {
    Open,
    Send,
    Exchange,
    Close,
}

/// The answer to [`Request::Show`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BoardStatus {
    /// The name of its profile.
    pub board: String,
    /// Its slots.
    #[serde(flatten)]
    pub overview: Overview,
    /// The latest health line, or why no app runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<String>,
    /// Whether the app that runs has actuators to drive.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drives_actuators: bool,
}

/// The answer to [`Request::Describe`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// The running app.
    pub app: App,
    /// Words in a row of inputs.
    pub input_len: usize,
    /// Words in a row of outputs.
    pub output_len: usize,
    /// Whether the run keeps its state.
    pub is_stored: bool,
    /// Whether a row holds each port in its own type, and the board works out a `dt` that is 0.
    #[serde(default)]
    pub is_typed: bool,
}
