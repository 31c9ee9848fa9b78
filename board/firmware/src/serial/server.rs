//! The answering end of a link.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use tickwell_control::Listener;

use super::auth::Verifier;
use super::messages::{Greeting, Request};
use super::packet::{Decoder, Kind, Packet};
use crate::error::{about, refusal};
use crate::process::spawn;
use crate::update::PublicKey;

const ACCEPT_TIMEOUT: Duration = Duration::from_secs(1);

/// The head and the body of an answer.
pub type Answer = io::Result<(serde_json::Value, Vec<u8>)>;

/// An answer with no body.
pub(crate) fn answer(head: impl Serialize) -> Answer {
    Ok((serde_json::to_value(head)?, Vec::new()))
}

/// Opens a serial port for both directions, for this process alone. Reads and writes do not wait.
pub(crate) fn open_port(path: &Path, baud: u32) -> io::Result<File> {
    let not_a_port = || refusal("it is neither a serial port nor a socket");
    if !fs::metadata(path)?.file_type().is_char_device() {
        return Err(not_a_port());
    }
    let port = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK)
        .open(path)?;
    if !port.is_terminal() {
        return Err(not_a_port());
    }
    port.try_lock().map_err(|_| refusal("it is in use by another process"))?;
    tickwell_board::configure_port(&port, baud).map(|()| port)
}

fn respond(
    mut packet: Packet,
    verifier: Option<&mut Verifier>,
    handle: impl FnOnce(Request, Vec<u8>) -> Answer,
) -> Answer {
    let unknown = |error| refusal(format!("the firmware does not know that request ({error})"));
    let request: Request = serde_json::from_slice(&packet.head).map_err(unknown)?;
    if matches!(request, Request::Hello) {
        let challenge = verifier.map(|verifier| verifier.challenge(packet.id)).transpose()?;
        return answer(Greeting {
            firmware: env!("CARGO_PKG_VERSION").into(),
            challenge,
            is_cortex_m: false,
        });
    }
    if let Some(verifier) = verifier.filter(|_| request.needs_key()) {
        verifier.verify(&mut packet)?;
    }
    handle(request, packet.body)
}

/// Answers requests until the stream ends. With a `key`, only its holder can change anything.
pub(crate) fn serve(
    mut stream: impl Read + Write,
    key: Option<PublicKey>,
    mut handle: impl FnMut(Request, Vec<u8>) -> Answer,
) -> io::Result<()> {
    let (mut decoder, mut chunk, mut last) = (Decoder::default(), vec![0; 64 << 10], (None, Vec::new()));
    let mut verifier = key.map(Verifier::new);
    loop {
        let len = match stream.read(&mut chunk) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            len => len?,
        };
        for packet in decoder.take(&chunk[..len]).into_iter().filter(|packet| packet.kind.is_request()) {
            let id = packet.id;
            if last.0 != Some(id) {
                let (kind, head, body) = match respond(packet, verifier.as_mut(), &mut handle) {
                    Ok((head, body)) => (Kind::Answer, head.to_string(), body),
                    Err(error) => (Kind::Refusal, error.to_string(), Vec::new()),
                };
                last = (Some(id), Packet { kind, id, head: head.into(), body }.encode());
            }
            stream.write_all(&last.1)?;
        }
    }
}

/// Serves each connection to a socket that only its owner can open, with a copy of `handle`.
pub(crate) fn listen(
    path: &Path,
    key: Option<PublicKey>,
    handle: impl FnMut(Request, Vec<u8>) -> Answer + Clone + Send + 'static,
) -> io::Result<()> {
    let listener = Listener::bind(path).map_err(about(path.display()))?;
    let accept = move || {
        loop {
            if let Some(stream) = listener.accept(ACCEPT_TIMEOUT) {
                let handle = handle.clone();
                _ = spawn("link", move || _ = serve(stream, key, handle));
            }
        }
    };
    spawn("listen", accept).map(drop)
}
