//! The client's side: one command, and a bounded wait for its answer.

use std::io;
use std::path::Path;
use std::time::Duration;

use crate::protocol::{Error, Reply, Request};
use crate::socket;
use crate::wire::{Outcome, receive, send};

/// The longest reply.
const REPLY_BYTES: u64 = 64 << 20;
/// How long a client waits. The store gives up on its disk sooner.
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

/// Sends a command to the app that listens at `path`. Errors call it by `name`.
pub fn ask(path: &Path, name: &Path, request: &Request) -> Result<Reply, Error> {
    let exchange = || {
        let stream = socket::connect(path)?;
        stream.set_read_timeout(Some(ANSWER_PATIENCE))?;
        send(&stream, request)?;
        receive(&stream, REPLY_BYTES)
    };
    let problem = match exchange() {
        Ok(Outcome::Failed { error }) => return Err(Error(error)),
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
    Err(Error::at(name, problem))
}
