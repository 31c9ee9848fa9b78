//! What carries a stream: a serial port, a named pipe, a UDP socket or standard input.
//!
//! Opening never blocks, and never creates a file.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::unix::fs::FileTypeExt;

use rustix::fs::{OFlags, fcntl_setfl};

use super::serial::{DEFAULT_BAUD, Transmitter, configure_port};
use crate::guardian::SafeWrite;
use crate::kinds::inlet::Inlet;
use crate::kinds::node;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Link {
    Stdin,
    Serial { path: String, baud: Option<u32> },
    Pipe { path: String },
    Udp { address: SocketAddr },
}

impl Link {
    pub(super) fn receiver(&self) -> io::Result<Inlet> {
        match self {
            Self::Stdin => Inlet::stdin(),
            Self::Serial { path, baud } => open_port(path, *baud, false).and_then(Inlet::new),
            Self::Pipe { path } => open_pipe(path, false).and_then(Inlet::new),
            Self::Udp { address } => {
                let socket = UdpSocket::bind(address)?;
                socket.set_nonblocking(true).and_then(|()| Inlet::new(socket))
            }
        }
    }

    /// Fails if its path no longer leads to `receiver`. A pipe that was removed and made again only falls silent.
    pub(super) fn check_leads_to(&self, receiver: &Inlet) -> io::Result<()> {
        let (Self::Serial { path, .. } | Self::Pipe { path }) = self else { return Ok(()) };
        let [open, named] =
            [rustix::fs::fstat(receiver)?, rustix::fs::stat(path)?].map(|file| (file.st_dev, file.st_ino));
        if open == named { Ok(()) } else { Err(io::Error::other("another file has taken its place")) }
    }

    pub(super) fn sender(&self) -> io::Result<Sender> {
        let blocking = |file: File| fcntl_setfl(&file, OFlags::empty()).map(|()| file);
        Ok(match self {
            Self::Stdin => return Err(ErrorKind::InvalidInput.into()),
            Self::Serial { path, baud } => {
                Sender::Serial(Transmitter::new(blocking(open_port(path, *baud, true)?)?, *baud)?)
            }
            Self::Pipe { path } => Sender::Pipe(blocking(open_pipe(path, true)?)?),
            Self::Udp { address } => {
                let own = match address {
                    _ if address.ip().is_loopback() => address.ip(),
                    SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                    SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
                };
                // It stays unconnected, so that a receiver that is absent for a while is no error.
                Sender::Udp(UdpSocket::bind((own, 0))?, *address)
            }
        })
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("standard input"),
            Self::Serial { path, baud } => write!(f, "{path} at {} baud", baud.unwrap_or(DEFAULT_BAUD)),
            Self::Pipe { path } => write!(f, "the pipe {path}"),
            Self::Udp { address } => write!(f, "UDP {address}"),
        }
    }
}

fn open_if(
    path: &str,
    write: bool,
    is_right: fn(&fs::FileType) -> bool,
    otherwise: &str,
) -> io::Result<File> {
    match fs::metadata(path)?.file_type() {
        kind if kind.is_file() => {
            Err(io::Error::other("it is a regular file; give a file with --input or --output"))
        }
        kind if !is_right(&kind) => Err(io::Error::other(otherwise)),
        _ => node::open(path, write),
    }
}

fn open_port(path: &str, baud: Option<u32>, write: bool) -> io::Result<File> {
    let otherwise = "it is not a serial port; a named pipe has the kind \"pipe\"";
    let port = open_if(path, write, FileTypeExt::is_char_device, otherwise)?;
    if !port.is_terminal() {
        return Err(io::Error::other("it is not a serial port"));
    }
    configure_port(&port, baud.unwrap_or(DEFAULT_BAUD)).map(|()| port)
}

fn open_pipe(path: &str, write: bool) -> io::Result<File> {
    let otherwise = "it is not a named pipe; a serial port has the kind \"serial\"";
    open_if(path, write, FileTypeExt::is_fifo, otherwise).map_err(|error| match error.raw_os_error() {
        Some(libc::ENXIO) => io::Error::new(ErrorKind::NotConnected, "the pipe has no reader"),
        _ => error,
    })
}

pub(super) enum Sender {
    Serial(Transmitter),
    Pipe(File),
    Udp(UdpSocket, SocketAddr),
}

impl Sender {
    /// Sends a whole message.
    pub(super) fn send(&mut self, message: &[u8]) -> io::Result<()> {
        match self {
            Self::Serial(port) => port.send(message),
            Self::Pipe(file) => file.write_all(message),
            Self::Udp(socket, address) => socket.send_to(message, *address).map(drop),
        }
    }

    /// Sending `message`, for a guardian to do.
    pub(super) fn safe_write(&self, message: Vec<u8>) -> io::Result<SafeWrite> {
        match self {
            Self::Serial(Transmitter { port: file, .. }) | Self::Pipe(file) => {
                SafeWrite::bytes(file, message)
            }
            Self::Udp(socket, address) => SafeWrite::datagram(socket, *address, message),
        }
    }

    /// Whether messages come faster than it carries them.
    pub(super) fn is_congested(&self) -> bool {
        matches!(self, Self::Serial(port) if port.is_congested)
    }
}
