//! The processes beside the app: the filesystem's server, and the network's. Nothing that becomes of one touches
//! the app.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::child::relay_to_console;
use super::link::AGENT_SOCKET;
use crate::console::say;
use crate::net::{BOARD_ROLE, NET_PROGRAM};
use crate::process::now;
use crate::runtime::CONTROL_SOCKET;
use crate::site::{KNOWLEDGE_PROGRAM, Site};

/// The app has the disk and the cores to itself for this long, before the filesystem is read.
const KNOWLEDGE_DELAY: Duration = Duration::from_secs(1);
/// The pause before one is started again is twice the last, within these, and the least once it has run for the most.
const LEAST_PAUSE: Duration = Duration::from_millis(500);
const MOST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Helper {
    noun: &'static str,
    command: Command,
    process: Option<Child>,
    /// When it was last started, or is to be.
    start_at: Duration,
    pause: Duration,
}

impl Helper {
    /// Those that a site has.
    pub(super) fn all(site: &Site) -> Vec<Self> {
        let mut helpers = Vec::new();
        if !site.knowledge.is_empty() {
            let mut command = Command::new(site.folder.join(KNOWLEDGE_PROGRAM));
            command.arg(site.state()).arg(site.scratch.join(CONTROL_SOCKET)).args(&site.knowledge);
            helpers.push(Self::new("the filesystem's server", command, KNOWLEDGE_DELAY));
        }
        if site.has_net() {
            let mut command = Command::new(site.folder.join(NET_PROGRAM));
            command.arg(BOARD_ROLE).arg(site.scratch.join(AGENT_SOCKET));
            helpers.push(Self::new("the network's program", command, Duration::ZERO));
        }
        helpers
    }

    /// It ends when its standard input closes, which is when the supervisor does.
    fn new(noun: &'static str, mut command: Command, delay: Duration) -> Self {
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        Self { noun, command, process: None, start_at: now() + delay, pause: LEAST_PAUSE }
    }

    /// Starts it if it should run and does not.
    pub(super) fn keep_running(&mut self) {
        let trouble = match self.process.as_mut().map(Child::try_wait) {
            Some(Ok(Some(status))) => status.to_string(),
            None if now() >= self.start_at => match self.start() {
                Ok(process) => return self.process = Some(process),
                Err(error) => error.to_string(),
            },
            _ => return,
        };
        self.pause =
            if now() - self.start_at > MOST_PAUSE { LEAST_PAUSE } else { MOST_PAUSE.min(2 * self.pause) };
        say!("warning: {} ended ({trouble}); starting it again in {} s", self.noun, self.pause.as_secs());
        (self.process, self.start_at) = (None, now() + self.pause);
    }

    fn start(&mut self) -> io::Result<Child> {
        let mut process = self.command.spawn()?;
        relay_to_console(process.stderr.take()).map(|()| process)
    }
}
