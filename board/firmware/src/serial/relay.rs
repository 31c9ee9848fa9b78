//! The laptop's end of connections to a board's filesystem: a local socket whose bytes go over the link.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tickwell_control::Listener;

use super::client::Client;
use super::messages::{CHUNK_BYTES, Request, Tunnel};

/// How long it waits for a connection when it has none to carry.
const IDLE: Duration = Duration::from_millis(10);

/// A way to a board.
pub trait Carrier {
    /// How many bytes a request should carry.
    const CHUNK_BYTES: usize;

    /// A request and its answer, each with a body. The board's refusal is an error.
    fn carry<T: DeserializeOwned>(&mut self, request: &Request, body: &[u8]) -> io::Result<(T, Vec<u8>)>;

    /// Fails unless the board serves a filesystem, and to this key.
    fn check_filesystem(&mut self) -> io::Result<()> {
        [Tunnel::Open, Tunnel::Close].into_iter().try_for_each(|step| tunnel(self, 0, step, &[]).map(drop))
    }

    /// Carries each connection to `listener` to the board's filesystem, by turns, for as long as `goes_on`.
    fn relay(&mut self, listener: &Listener, goes_on: &mut dyn FnMut() -> bool) -> io::Result<()> {
        let mut open: Vec<(u64, UnixStream)> = Vec::new();
        while goes_on() {
            if let Some(stream) = listener.accept(if open.is_empty() { IDLE } else { Duration::ZERO }) {
                // The board may still hold connections of an earlier client.
                let connection = fastrand::u64(1..);
                tunnel(self, connection, Tunnel::Open, &[])?;
                open.push((connection, stream));
            }
            for (connection, mut stream) in std::mem::take(&mut open) {
                match take_turn(self, connection, &mut stream)? {
                    true => open.push((connection, stream)),
                    false => _ = tunnel(self, connection, Tunnel::Close, &[])?,
                }
            }
        }
        open.into_iter()
            .try_for_each(|(connection, _)| tunnel(self, connection, Tunnel::Close, &[]).map(drop))
    }
}

impl Carrier for Client {
    const CHUNK_BYTES: usize = CHUNK_BYTES;

    fn carry<T: DeserializeOwned>(&mut self, request: &Request, body: &[u8]) -> io::Result<(T, Vec<u8>)> {
        self.exchange(request, body)
    }
}

/// Moves a chunk each way, and says whether both ends are still there.
fn take_turn<C: Carrier + ?Sized>(
    link: &mut C,
    connection: u64,
    stream: &mut UnixStream,
) -> io::Result<bool> {
    let mut chunk = vec![0; C::CHUNK_BYTES];
    stream.set_nonblocking(true)?;
    let len = match stream.read(&mut chunk) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
        Ok(0) | Err(_) => return Ok(false),
        Ok(len) => len,
    };
    // After a full chunk more is likely to follow, so no answer is waited for.
    let step = if len == chunk.len() { Tunnel::Send } else { Tunnel::Exchange };
    let (is_open, bytes) = tunnel(link, connection, step, &chunk[..len])?;
    stream.set_nonblocking(false)?;
    Ok(is_open && stream.write_all(&bytes).is_ok())
}

fn tunnel(
    link: &mut (impl Carrier + ?Sized),
    connection: u64,
    step: Tunnel,
    bytes: &[u8],
) -> io::Result<(bool, Vec<u8>)> {
    link.carry(&Request::Fs { connection, step }, bytes)
}
