//! Opens what carries a stream: a serial port, a named pipe, a UDP socket or standard input.
//!
//! Opening never blocks, and never creates a file.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::retry_on_intr;
use rustix::termios::{self, ControlModes, InputModes, OptionalActions};
use tickwell_bundle::devices::Link;

/// The longest that a read waits, so that its thread sees the end of a run.
pub(crate) const PATIENCE: Duration = Duration::from_millis(20);

/// Whether a read of `source` would return at once, after waiting for up to `most`.
pub(crate) fn is_readable(source: &impl AsFd, most: Duration) -> io::Result<bool> {
    let most = Timespec { tv_sec: most.as_secs() as _, tv_nsec: most.subsec_nanos() as _ };
    match poll(&mut [PollFd::new(source, PollFlags::IN)], Some(&most)) {
        Err(rustix::io::Errno::INTR) => Ok(false),
        ready => Ok(ready? > 0),
    }
}

pub(crate) fn open_device(path: impl AsRef<std::path::Path>, write: bool) -> io::Result<File> {
    OpenOptions::new().read(!write).write(write).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK).open(path)
}

/// Sets a terminal to 8 data bits, no parity, 1 stop bit, no flow control, and no editing or echo.
pub fn configure_port(port: &File, baud: u32) -> io::Result<()> {
    let mut settings = termios::tcgetattr(port)?;
    settings.make_raw();
    settings.control_modes -= ControlModes::CSTOPB | ControlModes::CRTSCTS;
    settings.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
    settings.input_modes -= InputModes::IXOFF;
    settings.set_speed(baud)?;
    termios::tcsetattr(port, OptionalActions::Now, &settings)?;
    // A driver that lacks a speed takes another without a word. Two UARTs can differ by a few percent.
    match termios::tcgetattr(port)?.output_speed() {
        granted if granted.abs_diff(baud) <= baud / 32 => Ok(()),
        granted => Err(io::Error::other(format!("it runs at {granted} baud instead; choose another `baud`"))),
    }
}

/// `baud` is that of a serial port. Without it the file must be a pipe.
fn open_file(path: &str, baud: Option<u32>, write: bool) -> io::Result<File> {
    let kind = std::fs::metadata(path)?.file_type();
    let refusal = match baud {
        _ if kind.is_file() => "it is a regular file; give a file with --input or --output",
        Some(_) if !kind.is_char_device() => "it is not a serial port; a named pipe has the kind \"pipe\"",
        None if !kind.is_fifo() => "it is not a named pipe; a serial port has the kind \"serial\"",
        _ => "",
    };
    if !refusal.is_empty() {
        return Err(io::Error::other(refusal));
    }
    let file = open_device(path, write).map_err(|error| match error.raw_os_error() {
        Some(libc::ENXIO) if kind.is_fifo() => {
            io::Error::new(ErrorKind::NotConnected, "the pipe has no reader")
        }
        _ => error,
    })?;
    match baud {
        Some(_) if !file.is_terminal() => Err(io::Error::other("it is not a serial port")),
        Some(baud) => configure_port(&file, baud).map(|()| file),
        None => Ok(file),
    }
}

pub(crate) enum Receiver {
    File(File),
    Udp(UdpSocket),
}

impl Receiver {
    pub(crate) fn open(link: &Link) -> io::Result<Self> {
        Ok(match link {
            // The standard library's handle has a buffer, which `poll` cannot see.
            Link::Stdin {} => Self::File(io::stdin().as_fd().try_clone_to_owned()?.into()),
            Link::Serial { path, baud } => Self::File(open_file(path, Some(*baud), false)?),
            Link::Pipe { path } => Self::File(open_file(path, None, false)?),
            Link::Udp { address } => {
                let socket = UdpSocket::bind(address)?;
                socket.set_nonblocking(true).map(|()| Self::Udp(socket))?
            }
        })
    }

    pub(crate) fn is_readable(&self, most: Duration) -> io::Result<bool> {
        match self {
            Self::File(file) => is_readable(file, most),
            Self::Udp(socket) => is_readable(socket, most),
        }
    }

    /// Fails if `path` no longer leads to this file. A pipe that was removed and made again only falls silent.
    pub(crate) fn check_is_at(&self, path: &str) -> io::Result<()> {
        let Self::File(file) = self else { return Ok(()) };
        let [open, named] = [file.metadata()?, std::fs::metadata(path)?].map(|file| (file.dev(), file.ino()));
        if open == named { Ok(()) } else { Err(io::Error::other("another file has taken its place")) }
    }

    /// How many bytes came within [`PATIENCE`], if any did. 0 is the end of a file.
    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        if !self.is_readable(PATIENCE)? {
            return Ok(None);
        }
        let read = match self {
            Self::File(file) => file.read(buffer).map(Some),
            Self::Udp(socket) => socket.recv(buffer).map(|len| Some(len).filter(|&len| len > 0)),
        };
        match read {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
            read => read,
        }
    }
}

pub(crate) enum Sender {
    Serial(File),
    Pipe(File),
    Udp(UdpSocket, SocketAddr),
}

impl Sender {
    pub(crate) fn open(link: &Link) -> io::Result<Self> {
        let blocking = |file: File| fcntl_setfl(&file, OFlags::empty()).map(|()| file);
        Ok(match link {
            Link::Stdin {} => return Err(ErrorKind::InvalidInput.into()),
            Link::Serial { path, baud } => Self::Serial(blocking(open_file(path, Some(*baud), true)?)?),
            Link::Pipe { path } => Self::Pipe(blocking(open_file(path, None, true)?)?),
            Link::Udp { address } => {
                let own = match address {
                    _ if address.ip().is_loopback() => address.ip(),
                    SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                    SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
                };
                // It stays unconnected, so that a receiver that is absent for a while is no error.
                Self::Udp(UdpSocket::bind((own, 0))?, *address)
            }
        })
    }

    /// Sends a whole message. A port is drained, so that a later safe value waits behind no backlog.
    pub(crate) fn send(&mut self, message: &[u8]) -> io::Result<()> {
        match self {
            Self::Serial(file) => {
                file.write_all(message).and_then(|()| Ok(retry_on_intr(|| termios::tcdrain(&*file))?))
            }
            Self::Pipe(file) => file.write_all(message),
            Self::Udp(socket, address) => socket.send_to(message, *address).map(drop),
        }
    }
}
