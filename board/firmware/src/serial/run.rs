//! The requests that need only a run, and no supervisor: its control socket, its files and its filesystem.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tickwell_control::ask;

use super::messages::{CHUNK_BYTES, Fetched, Request};
use super::server::{Answer, answer};
use super::tunnel::Tunnels;
use crate::error::refusal;

pub(crate) const NOT_RUNNING: &str = "no app is running; `tickwell image show` says why";
/// The most that one answer carries of a file, whatever is asked for.
const MOST_CHUNK_BYTES: usize = 1 << 20;

/// Where a run has its files, if it has them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the flags of `tickwell run` have the same names")]
pub struct RunFiles {
    pub control: PathBuf,
    pub store: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub record: Option<PathBuf>,
    pub fs: Option<PathBuf>,
}

/// One conversation with a run.
#[derive(Clone)]
pub struct RunLink {
    files: RunFiles,
    /// Gives the console's lines, where there is a console.
    log: Option<fn() -> String>,
    /// The file being fetched, as it was when the fetch began.
    download: Option<(Fetched, Vec<u8>)>,
    tunnels: Tunnels,
}

impl RunLink {
    /// With a run that has no firmware around it.
    pub fn new(files: RunFiles) -> Self {
        Self { tunnels: Tunnels::new(files.fs.clone()), files, log: None, download: None }
    }

    pub(crate) fn with_log(self, log: fn() -> String) -> Self {
        Self { log: Some(log), ..self }
    }

    /// Answers `ctl`, `fetch` and `fs`.
    pub fn handle(&mut self, request: Request, body: &[u8]) -> Answer {
        match request {
            Request::Ctl { .. } if !self.files.control.exists() => Err(refusal(NOT_RUNNING)),
            Request::Ctl { command } => {
                answer(ask(&self.files.control, "the board".as_ref(), &command).map_err(refusal)?)
            }
            Request::Fetch { file, previous, crashed, task, offset, chunk } => {
                if offset == 0 {
                    self.download = None;
                    self.download = Some((file, self.read(file, task, previous, crashed)?));
                }
                // The state needs the key, so a request for another file must not go on with it.
                let whole = self.download.as_ref().filter(|(held, _)| *held == file).map(|(_, bytes)| bytes);
                let (whole, rest) = whole
                    .and_then(|whole| Some((whole, whole.get(offset as usize..)?)))
                    .ok_or_else(|| refusal("the fetch was interrupted; try again"))?;
                let most = chunk.unwrap_or(CHUNK_BYTES).min(MOST_CHUNK_BYTES);
                Ok((whole.len().into(), rest[..rest.len().min(most)].into()))
            }
            Request::Fs { connection, step } => self.tunnels.carry(connection, step, body),
            _ => Err(refusal("that needs a firmware, and this is a plain `tickwell run`")),
        }
    }

    fn read(
        &self,
        file: Fetched,
        task: Option<String>,
        previous: bool,
        crashed: bool,
    ) -> std::io::Result<Vec<u8>> {
        let (path, name) = match file {
            Fetched::Log => {
                let log = self.log.ok_or_else(|| refusal("a plain `tickwell run` keeps no log"))?;
                return Ok(log().into());
            }
            Fetched::Trace => (&self.files.trace, "trace"),
            Fetched::Record => (&self.files.record, "record"),
            Fetched::State => (&self.files.store, "store"),
        };
        let path = path.as_ref().ok_or_else(|| refusal(format!("the run was started without --{name}")))?;
        let path = task.map_or(path.clone(), |task| tickwell_log::of_task(path, &task));
        let (path, run) = match (crashed, previous) {
            (true, _) => (path.with_added_extension("crash"), "no crash since the board started has left a"),
            (_, true) => (tickwell_log::previous(&path), "no earlier run since the board started has left a"),
            _ => (path, "the run has no"),
        };
        std::fs::read(path).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => refusal(format!("{run} {name}")),
            _ => refusal(format!("its {name} cannot be read: {error}")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_needs_no_key_cannot_go_on_with_a_copy_of_the_state() {
        let store = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&store, "learned").unwrap();
        let (control, store) = (PathBuf::new(), Some(store.path().into()));
        let mut link = RunLink::new(RunFiles { control, store, trace: None, record: None, fs: None });
        let fetch = |file, offset| Request::Fetch {
            file,
            previous: false,
            crashed: false,
            task: None,
            offset,
            chunk: Some(4),
        };
        assert!(fetch(Fetched::State, 4).needs_key() && !fetch(Fetched::Trace, 4).needs_key());
        assert_eq!(link.handle(fetch(Fetched::State, 0), &[]).unwrap(), (7.into(), b"lear".into()));
        assert!(link.handle(fetch(Fetched::Trace, 4), &[]).is_err());
        assert_eq!(link.handle(fetch(Fetched::State, 4), &[]).unwrap().1, b"ned");
    }
}
