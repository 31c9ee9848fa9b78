//! One line of JSON each way.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::protocol::Reply;

/// What goes back over the socket.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Outcome {
    Failed { error: String },
    Worked(Reply),
}

pub(crate) fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

pub(crate) fn receive<T: DeserializeOwned>(stream: &UnixStream, limit: u64) -> io::Result<T> {
    let mut line = Vec::new();
    if BufReader::new(stream.take(limit)).read_until(b'\n', &mut line)? == 0 {
        return Err(io::Error::other("the connection was closed"));
    }
    Ok(serde_json::from_slice(&line)?)
}
