//! Connections to the filesystem's server, carried over the link. The firmware knows nothing of what they say.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use crate::error::refusal;
use crate::serial::server::Answer;
use crate::serial::{CHUNK_BYTES, Tunnel};

/// Beyond these the one that was used longest ago is closed, since a client may vanish without a word.
const MOST_CONNECTIONS: usize = 16;
/// How long the line is held for the server to say something, and to take something.
const READ_PATIENCE: Duration = Duration::from_millis(50);
const WRITE_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Tunnels {
    /// `None` if the board has no volume.
    volume: Option<PathBuf>,
    open: VecDeque<(u64, UnixStream)>,
}

/// Each conversation has connections of its own.
impl Clone for Tunnels {
    fn clone(&self) -> Self {
        Self::new(self.volume.clone())
    }
}

impl Tunnels {
    pub(super) fn new(volume: Option<PathBuf>) -> Self {
        Self { volume, open: VecDeque::new() }
    }

    /// The head of the answer says whether the connection is still open.
    pub(super) fn carry(&mut self, connection: u64, step: Tunnel, bytes: &[u8]) -> Answer {
        let known =
            self.open.iter().position(|open| open.0 == connection).and_then(|at| self.open.remove(at));
        let mut stream = match (step, known) {
            (Tunnel::Open, _) => self.connect()?,
            (Tunnel::Send | Tunnel::Exchange, Some((_, stream))) => stream,
            _ => return Ok((false.into(), Vec::new())),
        };
        let received = stream.write_all(bytes).and_then(|()| match step {
            Tunnel::Exchange => receive(&mut stream),
            _ => Ok(Vec::new()),
        });
        if received.is_ok() {
            self.open.truncate(MOST_CONNECTIONS - 1);
            self.open.push_front((connection, stream));
        }
        Ok((received.is_ok().into(), received.unwrap_or_default()))
    }

    fn connect(&self) -> io::Result<UnixStream> {
        let volume = self.volume.as_ref().filter(|volume| volume.exists());
        let volume =
            volume.ok_or_else(|| refusal("the board serves no filesystem; build its image with --fs, or import one beside its run's store"))?;
        let stream = tickwell_control::connect(&tickwell_control::socket_for(volume).map_err(refusal)?).map_err(|_| {
            refusal("the board's filesystem is not being served yet; try again, or see `tickwell serial PORT fetch log`")
        })?;
        stream.set_read_timeout(Some(READ_PATIENCE))?;
        stream.set_write_timeout(Some(WRITE_PATIENCE))?;
        Ok(stream)
    }
}

/// What has come, if anything. The end of the stream is an error.
fn receive(stream: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut chunk = [0; CHUNK_BYTES];
    match stream.read(&mut chunk) {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(Vec::new())
        }
        read => Ok(chunk[..read?].into()),
    }
}
