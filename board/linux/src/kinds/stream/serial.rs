//! Serial ports: their settings, and sending without a queue of old messages.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::termios::{self, ControlModes, InputModes, OptionalActions};

pub(super) const DEFAULT_BAUD: u32 = 115_200;
/// With a start bit and a stop bit.
const BITS_PER_BYTE: u32 = 10;
/// How much may be queued ahead of a message. It keeps the line busy while the sender wakes.
const LEAD: Duration = Duration::from_millis(2);
const QUEUE_POLL: Duration = Duration::from_micros(200);

/// Sets a terminal to 8 data bits, no parity, 1 stop bit, no flow control, no editing or echo, and low latency.
pub fn configure_port(port: &File, baud: u32) -> io::Result<()> {
    let mut settings = termios::tcgetattr(port)?;
    settings.make_raw();
    settings.control_modes -= ControlModes::CSTOPB | ControlModes::CRTSCTS;
    settings.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
    settings.input_modes -= InputModes::IXOFF;
    settings.set_speed(baud)?;
    termios::tcsetattr(port, OptionalActions::Now, &settings)?;
    ask_for_low_latency(port);
    // A driver that lacks a speed takes another without a word. Two UARTs can differ by a few percent.
    match termios::tcgetattr(port)?.output_speed() {
        granted if granted.abs_diff(baud) <= baud / 32 => Ok(()),
        granted => Err(io::Error::other(format!("it runs at {granted} baud instead; choose another `baud`"))),
    }
}

/// An FTDI adapter holds received bytes back for 16 ms, and for 1 ms with this flag, which needs no privilege.
/// Ports that have no such timer ignore it or refuse it.
fn ask_for_low_latency(port: &File) {
    // `struct serial_struct` in linux/serial.h, which has 72 bytes. Its fifth `int` holds the flags.
    #[repr(C, align(8))]
    struct SerialStruct([libc::c_int; 18]);
    const FLAGS: usize = 4;
    const ASYNC_LOW_LATENCY: libc::c_int = 1 << 13;

    let mut serial = SerialStruct([0; 18]);
    // SAFETY: the port is open, and both requests touch only the one `serial_struct` that they are given.
    unsafe {
        if libc::ioctl(port.as_raw_fd(), libc::TIOCGSERIAL, &raw mut serial) == 0 {
            serial.0[FLAGS] |= ASYNC_LOW_LATENCY;
            libc::ioctl(port.as_raw_fd(), libc::TIOCSSERIAL, &raw const serial);
        }
    }
}

/// The sending side of a port. A send returns when the line is about to have room for another message, so the
/// caller chooses that one as late as it can.
///
/// The time is computed from the baud rate, since the kernel's count leaves out an adapter's own buffer, and
/// `tcdrain` wakes up to a scheduler tick late.
pub(super) struct Transmitter {
    pub(super) port: File,
    byte_time: Duration,
    /// When the last byte will have left.
    idle_at: Instant,
    /// Whether the last send had to wait.
    pub(super) is_congested: bool,
}

impl Transmitter {
    pub(super) fn new(port: File, baud: Option<u32>) -> io::Result<Self> {
        // Pseudo-terminals, USB modems and virtio consoles have no line whose speed the default could be.
        let has_line = !matches!(libc::major(port.metadata()?.rdev()), 136..=143 | 166 | 229);
        let baud = baud.or(has_line.then_some(DEFAULT_BAUD));
        let byte_time = baud.map_or(Duration::ZERO, |baud| Duration::from_secs(BITS_PER_BYTE.into()) / baud);
        Ok(Self { port, byte_time, idle_at: Instant::now(), is_congested: false })
    }

    pub(super) fn send(&mut self, message: &[u8]) -> io::Result<()> {
        self.port.write_all(message)?;
        let now = Instant::now();
        self.idle_at = self.idle_at.max(now) + self.byte_time * message.len() as u32;
        let wait = (self.idle_at - now).saturating_sub(LEAD);
        self.is_congested = !wait.is_zero();
        sleep(wait);
        // A USB device can be slower than its baud rate says.
        while self.queued_bytes() > message.len() {
            self.is_congested = true;
            sleep(QUEUE_POLL);
        }
        Ok(())
    }

    /// It is 0 for a port that has gone, whose next write fails.
    fn queued_bytes(&self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the port is open, and this request writes the one `int` that it is given.
        unsafe { libc::ioctl(self.port.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes as usize
    }
}
