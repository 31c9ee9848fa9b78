//! The asking end of a link.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::auth;
use super::messages::{Greeting, Request};
use super::packet::{Decoder, Kind, PACKET_BYTES, Packet};
use super::server::open_port;
use crate::error::refusal;
use crate::update::SecretKey;

/// After this much silence, a request is sent again.
const RESEND: Duration = Duration::from_secs(1);
/// How long a board that has never answered is waited for.
const FIRST_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a self-test, a slow command or a reboot.
const TIMEOUT: Duration = Duration::from_secs(90);

/// A link to a board.
pub struct Client {
    port: File,
    decoder: Decoder,
    id: u64,
    key: Option<SecretKey>,
    /// The board's challenge, if it gave one, and when that was last used.
    challenge: Option<(String, Instant)>,
    /// How long a byte takes on the line.
    byte_time: Duration,
    timeout: Duration,
    is_cortex_m: bool,
}

impl Client {
    /// Opens a serial port or a Unix socket, and waits for the board to answer. Without its `key`, the board
    /// can only be read.
    pub fn open(path: &Path, baud: u32, key: Option<SecretKey>) -> io::Result<Self> {
        let (port, byte_time) = if fs::metadata(path)?.file_type().is_socket() {
            let stream = tickwell_control::connect(path)?;
            stream.set_nonblocking(true)?;
            (OwnedFd::from(stream).into(), Duration::ZERO)
        } else {
            (open_port(path, baud)?, Duration::from_secs(10) / baud.max(1))
        };
        // Far from any number that an earlier client used.
        let id = fastrand::u64(..1 << 63);
        let decoder = Decoder::default();
        let mut client = Self {
            port,
            decoder,
            id,
            key,
            challenge: None,
            byte_time,
            timeout: FIRST_TIMEOUT,
            is_cortex_m: false,
        };
        client.greet()?;
        client.timeout = TIMEOUT;
        Ok(client)
    }

    fn greet(&mut self) -> io::Result<()> {
        let Greeting { challenge, is_cortex_m, .. } = self.ask(&Request::Hello)?;
        (self.challenge, self.is_cortex_m) = (challenge.map(|text| (text, Instant::now())), is_cortex_m);
        Ok(())
    }

    /// Whether the board is a microcontroller, whose orders are [`Request::CortexM`].
    pub fn is_cortex_m(&self) -> bool {
        self.is_cortex_m
    }

    /// A request whose answer says nothing more than that it worked.
    pub fn tell(&mut self, request: &Request, body: &[u8]) -> io::Result<()> {
        self.exchange::<IgnoredAny>(request, body).map(drop)
    }

    /// A request and its answer, neither with a body.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        Ok(self.exchange(request, &[])?.0)
    }

    /// A request and its answer, each with a body. The board's refusal is an error.
    pub fn exchange<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        body: &[u8],
    ) -> io::Result<(T, Vec<u8>)> {
        if body.len() > PACKET_BYTES - 1024 {
            return Err(refusal("a row of this app is over a packet's limit of 16 MiB"));
        }
        if request.needs_key()
            && self.challenge.as_ref().is_some_and(|(_, used)| used.elapsed() > auth::LIFETIME / 4)
        {
            self.greet()?;
        }
        self.id += 1;
        let mut packet = Packet {
            kind: Kind::Request,
            id: self.id,
            head: serde_json::to_vec(request)?,
            body: body.into(),
        };
        if let (true, Some(key), Some((challenge, used))) =
            (request.needs_key(), &self.key, &mut self.challenge)
        {
            auth::sign(&mut packet, challenge, key);
            *used = Instant::now();
        }
        let answer = self.send_until_answered(&packet.encode())?;
        match answer.kind {
            Kind::Refusal => Err(refusal(String::from_utf8_lossy(&answer.head))),
            _ => Ok((serde_json::from_slice(&answer.head)?, answer.body)),
        }
    }

    fn send_until_answered(&mut self, bytes: &[u8]) -> io::Result<Packet> {
        let sending = self.byte_time * bytes.len() as u32;
        let (mut deadline, mut chunk) = (Instant::now() + self.timeout + sending, vec![0; 64 << 10]);
        let (mut unsent, mut resend_at) = (bytes, deadline);
        while Instant::now() < deadline {
            // Silence counts only once the request has been read, or an emulator that is slow is buried in copies.
            if is_unread(&self.port) {
                resend_at = resend_at.max(Instant::now() + RESEND);
            }
            if unsent.is_empty() && Instant::now() >= resend_at {
                unsent = bytes;
            }
            let wanted = if unsent.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
            let _ =
                poll(&mut [PollFd::new(&self.port, wanted)], Timespec::try_from(RESEND / 10).ok().as_ref());
            if !unsent.is_empty() {
                unsent = &unsent[at_once(self.port.write(unsent))?..];
                resend_at = Instant::now() + RESEND + sending;
            }
            let len = at_once(self.port.read(&mut chunk))?;
            // A long answer may be on its way.
            let receiving = self.byte_time * len as u32;
            (resend_at, deadline) = (resend_at + receiving, deadline + receiving / 2);
            let is_ours = |packet: &Packet| packet.id == self.id && !packet.kind.is_request();
            if let Some(answer) = self.decoder.take(&chunk[..len]).into_iter().find(is_ours) {
                return Ok(answer);
            }
        }
        Err(refusal(format!(
            "no answer in {:?}; check that the board has booted, the cable, and --baud",
            self.timeout
        )))
    }
}

/// Whether bytes that were written to a port or a socket still wait there.
fn is_unread(port: &File) -> bool {
    let mut count: libc::c_int = 0;
    // SAFETY: the file is open, and this request writes the one `int` that it is given.
    unsafe { libc::ioctl(port.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) == 0 && count > 0 }
}

/// How many bytes a read or write moved without waiting.
fn at_once(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(refusal("the other end has closed the link")),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(0),
        result => result,
    }
}
