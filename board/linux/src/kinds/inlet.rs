//! Reading a device node, a pipe or a socket, with the moment at which the bytes reached the machine.
//!
//! The kernel stamps datagrams. Of other bytes it is only known that they came after the queue was last seen
//! empty. That is a moment ago while the reader keeps up, and after a stall they all count as that old.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::time::{ClockId, clock_gettime};

use super::node::is_readable;

/// The longest that a read waits. Twice this is the most by which bytes can be older than they count.
const READ_TIMEOUT: Duration = Duration::from_millis(4);
/// A reader that has not had to wait for the first of these times rests for the second. Its thread has a real-time
/// priority, so a flood would otherwise keep the store and the control socket from their core.
const LONGEST_BUSY: Duration = Duration::from_millis(8);
const REST: Duration = Duration::from_millis(2);
/// A terminal gives just under 4 KiB at a time, and may hold more behind that.
const TERMINAL_BYTES: usize = 4000;
/// From asm-generic/sockios.h. It gives the wall-clock time at which the last datagram that was read came in.
const SIOCGSTAMPNS: u32 = 0x8907;

/// A source of bytes that knows how old they are.
#[derive(Debug)]
pub struct Inlet {
    source: OwnedFd,
    /// Whether all that it will give is there already, as in a file or a pipe whose writer has finished.
    is_recording: bool,
    is_socket: bool,
    empty_at: Instant,
    /// When the reader last slept, unless it is of standard input, which is read at normal priority.
    rested_at: Option<Instant>,
    arrival: Instant,
}

impl Inlet {
    /// `source` must not block.
    pub fn new(source: impl Into<OwnedFd>) -> io::Result<Self> {
        let (source, now) = (source.into(), Instant::now());
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&source)?.st_mode);
        let mut state = [PollFd::new(&source, PollFlags::IN)];
        poll(&mut state, Some(&Timespec::default()))?;
        let is_recording = kind == FileType::RegularFile || state[0].revents().contains(PollFlags::HUP);
        let is_socket = kind == FileType::Socket;
        let inlet =
            Self { source, is_recording, is_socket, empty_at: now, rested_at: Some(now), arrival: now };
        // The first request turns the stamps on.
        inlet.datagram_age();
        Ok(inlet)
    }

    /// Standard input. What waits there, or has been read before, counts from the start of the process.
    pub fn stdin() -> io::Result<Self> {
        // The standard library's handle has a buffer, which `poll` cannot see.
        let mut inlet = Self::new(io::stdin().as_fd().try_clone_to_owned()?)?;
        (inlet.arrival, inlet.rested_at) = (process_start().unwrap_or(inlet.arrival), None);
        if is_readable(&inlet, Duration::ZERO)? {
            inlet.empty_at = inlet.arrival;
        }
        Ok(inlet)
    }

    /// When the bytes of the last read reached the machine, unless they are a recording.
    pub fn arrival(&self) -> Option<Instant> {
        (!self.is_recording).then_some(self.arrival)
    }

    /// How many bytes came within a few milliseconds, if any did. 0 is the end of a file, or an empty datagram.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let before = Instant::now();
        if !is_readable(self, Duration::ZERO)? {
            self.empty_at = before;
            let has_come = is_readable(self, READ_TIMEOUT)?;
            self.rested_at = self.rested_at.map(|_| Instant::now());
            if !has_come {
                return Ok(None);
            }
        } else if self.rested_at.is_some_and(|rested_at| before - rested_at > LONGEST_BUSY) {
            std::thread::sleep(REST);
            self.rested_at = Some(Instant::now());
        }
        let len = match rustix::io::read(&self.source, &mut *buffer).map_err(io::Error::from) {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                return Ok(None);
            }
            read => read?,
        };
        let (stamped, now) = (self.datagram_age(), Instant::now());
        let most = now - self.empty_at;
        // The bound also keeps a step of the wall clock from making a datagram old.
        self.arrival =
            now - stamped.unwrap_or(if most > 2 * READ_TIMEOUT { most } else { Duration::ZERO }).min(most);
        if stamped.is_none() && len < buffer.len().min(TERMINAL_BYTES) {
            self.empty_at = before;
        }
        Ok(Some(len))
    }

    fn datagram_age(&self) -> Option<Duration> {
        let mut stamp = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the socket is open, and this request writes the one `timespec` that it is given.
        let is_stamped = self.is_socket
            && unsafe { libc::ioctl(self.source.as_raw_fd(), SIOCGSTAMPNS as _, &raw mut stamp) } == 0;
        let stamp = SystemTime::UNIX_EPOCH + Duration::new(stamp.tv_sec as u64, stamp.tv_nsec as u32);
        stamp.elapsed().ok().filter(|_| is_stamped)
    }
}

/// From field 22 of its `stat`, in clock ticks since the boot. The second field, its name, may hold anything.
fn process_start() -> Option<Instant> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let ticks: f64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
    let start = Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64);
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    Instant::now().checked_sub(uptime.saturating_sub(start))
}

impl AsFd for Inlet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::UdpSocket;

    use super::*;

    const STALL: Duration = Duration::from_millis(50);

    #[test]
    fn a_datagram_counts_from_its_own_arrival() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let mut inlet = Inlet::new(socket.try_clone().unwrap()).unwrap();
        // The kernel starts to stamp a moment after it is asked to.
        let is_stamped = |_| {
            std::thread::sleep(STALL);
            let before = Instant::now();
            socket.send_to(b"1", socket.local_addr().unwrap()).unwrap();
            let after = Instant::now();
            std::thread::sleep(STALL);
            assert_eq!(inlet.read(&mut [0; 8]).unwrap(), Some(1));
            (before - STALL / 5..after + STALL / 5).contains(&inlet.arrival().unwrap())
        };
        assert!((0..100).any(is_stamped));
    }

    #[test]
    fn bytes_after_a_stall_count_from_before_it_unless_they_are_a_recording() {
        let (reader, mut writer) = io::pipe().unwrap();
        let mut inlet = Inlet::new(reader.try_clone().unwrap()).unwrap();
        let written = Instant::now();
        writer.write_all(b"1").unwrap();
        std::thread::sleep(STALL);
        assert_eq!(inlet.read(&mut [0; 8]).unwrap(), Some(1));
        assert!(inlet.arrival().unwrap() <= written);
        drop(writer);
        assert_eq!(Inlet::new(reader).unwrap().arrival(), None);
    }
}
