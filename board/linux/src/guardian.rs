//! A process that makes an actuator safe when the one that drives it cannot.
//!
//! Each open actuator has one. It shares the device and a timer with the actuator's thread, which moves the
//! timer on with each command and stops it after a safe value. If the timer runs out, or the parent ends while
//! it runs, the guardian makes one system call that was prepared for it.
//!
//! It is the program's own executable, started again and taken over before `main`. A fork would make the
//! tick's pages fault, and would keep all the parent's files open.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::SendFlags;
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_gettime, timerfd_settime,
};
use serde::{Deserialize, Serialize};

/// Set in a guardian's environment.
const MARK: &str = "TICKWELL_GUARDIAN";
/// Its name has no "tickwell" in it, so that whoever kills the run by name spares it.
const NAME: &std::ffi::CStr = c"guardian";
/// Above any tick thread that could spin on its core.
const PRIORITY: u8 = 99;
const START_PATIENCE: Duration = Duration::from_secs(4);
/// How long it may outlive its parent, if the device takes nothing.
const LAST_WRITE_PATIENCE: Duration = Duration::from_secs(1);
/// `GPIOHANDLE_SET_LINE_VALUES_IOCTL` of linux/gpio.h, which takes a byte for each of 64 lines.
const SET_LINE_VALUES: u32 = 0xc040_b409;

/// A system call that puts an actuator at its safe value, and that another process can make.
#[derive(Debug)]
pub struct SafeWrite {
    device: OwnedFd,
    call: Call,
}

#[derive(Debug, Serialize, Deserialize)]
enum Call {
    Write(Vec<u8>),
    SendTo(SocketAddr, Vec<u8>),
    Replace(String),
    SetLine(u8),
}

impl SafeWrite {
    /// Writing `bytes` to a port, a pipe, a connected socket or a bus.
    pub fn bytes(device: impl AsFd, bytes: impl Into<Vec<u8>>) -> io::Result<Self> {
        Self::new(device.as_fd(), Call::Write(bytes.into()))
    }

    /// Sending a datagram to `address`.
    pub fn datagram(socket: impl AsFd, address: SocketAddr, bytes: impl Into<Vec<u8>>) -> io::Result<Self> {
        Self::new(socket.as_fd(), Call::SendTo(address, bytes.into()))
    }

    /// Making `text` the whole content of a file that is open for writing, such as an attribute in sysfs.
    pub fn attribute(file: &File, text: impl Into<String>) -> io::Result<Self> {
        Self::new(file.as_fd(), Call::Replace(text.into()))
    }

    /// Setting the one line of a GPIO line handle.
    pub(crate) fn line(handle: BorrowedFd<'_>, level: u8) -> io::Result<Self> {
        Self::new(handle, Call::SetLine(level))
    }

    fn new(device: BorrowedFd<'_>, call: Call) -> io::Result<Self> {
        Ok(Self { device: device.try_clone_to_owned()?, call })
    }
}

impl Call {
    fn make(&self, device: BorrowedFd<'_>) -> rustix::io::Result<()> {
        match self {
            Self::Write(bytes) => {
                let mut rest = &bytes[..];
                while !rest.is_empty() {
                    // The driver may have made it non-blocking.
                    poll(&mut [PollFd::new(&device, PollFlags::OUT)], None)?;
                    rest = &rest[rustix::io::write(device, rest)?..];
                }
            }
            Self::SendTo(address, bytes) => {
                _ = rustix::net::sendto(device, bytes, SendFlags::empty(), address)?
            }
            Self::Replace(text) => {
                let written = rustix::io::pwrite(device, text.as_bytes(), 0)?;
                rustix::fs::ftruncate(device, written as u64)?;
            }
            // SAFETY: the request reads 64 bytes, and the array has them.
            Self::SetLine(level) => unsafe {
                libc::ioctl(device.as_raw_fd(), SET_LINE_VALUES as _, [*level; 64].as_mut_ptr());
            },
        }
        Ok(())
    }
}

/// The actuator thread's end of a guardian. Dropping it ends the process, after a last write if one is due.
pub(crate) struct Guardian {
    process: Child,
    lease: UnixStream,
    timer: OwnedFd,
    repeat: Timespec,
    /// When the timer runs out, if it runs.
    expiry: Option<Timespec>,
}

fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: duration.as_secs() as _, tv_nsec: duration.subsec_nanos() as _ }
}

impl Guardian {
    /// Returns once it is on watch. After a timeout it makes the call again each `repeat`, until it is stood down.
    pub(crate) fn start(SafeWrite { device, call }: SafeWrite, repeat: Duration) -> io::Result<Self> {
        let timer =
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        let (lease, theirs) = UnixStream::pair()?;
        // A program that has only loaded this crate as a library stops at the unknown flag.
        let process =
            (Command::new("/proc/self/exe").arg0(&*NAME.to_string_lossy()).arg("--actuator-guardian"))
                .env(MARK, "1")
                .stdin(OwnedFd::from(theirs))
                .stdout(device)
                .stderr(timer.try_clone()?)
                .spawn()?;
        let mut guardian = Self { process, lease, timer, repeat: timespec(repeat), expiry: None };
        let mut greet = || {
            guardian.lease.set_read_timeout(Some(START_PATIENCE))?;
            guardian.lease.write_all((serde_json::to_string(&call)? + "\n").as_bytes())?;
            guardian.lease.read_exact(&mut [0])
        };
        greet().inspect_err(|_| _ = guardian.process.kill()).map(|()| guardian)
    }

    /// Has it act at `deadline`. Says whether this came in time, before any earlier deadline had passed.
    pub(crate) fn arm(&mut self, deadline: Instant) -> io::Result<bool> {
        let expiry = clock_gettime(ClockId::Monotonic) + timespec(deadline.duration_since(Instant::now()));
        self.set_timer(expiry)?;
        Ok(self.expiry.replace(expiry).is_none_or(|earlier| clock_gettime(ClockId::Monotonic) < earlier))
    }

    /// Says that the actuator is at its safe value.
    pub(crate) fn stand_down(&mut self) -> io::Result<()> {
        self.expiry = None;
        self.set_timer(Timespec::default())
    }

    fn set_timer(&self, it_value: Timespec) -> io::Result<()> {
        let setting = Itimerspec { it_interval: self.repeat, it_value };
        Ok(timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting).map(drop)?)
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        _ = self.lease.shutdown(Shutdown::Both);
        _ = self.process.wait();
    }
}

#[used]
// SAFETY: the section holds pointers to functions that the C library calls before `main`, as this is.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    if std::env::var_os(MARK).is_some() {
        exit(guard());
    }
}

fn exit(result: io::Result<()>) -> ! {
    // SAFETY: it has no conditions. The program has not started, so its exit handlers must not run.
    unsafe { libc::_exit(result.is_err().into()) }
}

/// The life of the process.
fn guard() -> io::Result<()> {
    let (lease, device, timer) = (rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr());
    let parent = parent_id();
    detach()?;
    let mut line = String::new();
    BufReader::new(File::from(lease.try_clone_to_owned()?)).read_line(&mut line)?;
    let call: Call = serde_json::from_str(&line)?;

    // A fork of the parent may keep the lease open after it.
    let wait = move |also: BorrowedFd<'_>| {
        let mut watched = [lease, also].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        _ = poll(&mut watched, Some(&timespec(LAST_WRITE_PATIENCE)));
        !watched[0].revents().is_empty() || parent_id() != parent
    };
    let limit_last_write = move || {
        while !wait(lease) {}
        std::thread::sleep(LAST_WRITE_PATIENCE);
        exit(Err(io::ErrorKind::TimedOut.into()))
    };
    // Both threads inherit this.
    tickwell_runtime::shield_thread(PRIORITY);
    std::thread::Builder::new().stack_size(64 << 10).spawn(limit_last_write)?;
    rustix::io::write(lease, b"!")?;
    loop {
        let is_orphan = wait(timer);
        let has_expired = rustix::io::read(timer, &mut [0; 8]).is_ok();
        if has_expired || (is_orphan && timerfd_gettime(timer)?.it_value != Timespec::default()) {
            // The parent reports a device that fails, and nobody is left to tell otherwise.
            _ = call.make(device);
        }
        if is_orphan {
            return Ok(());
        }
    }
}

/// Leaves the parent's terminal, process group and folder, and closes the files that it let through.
fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::thread::set_name(NAME)?;
    std::env::set_current_dir("/")?;
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: the program has not started, so nothing owns an inherited file. The listing's own is closed.
        unsafe { libc::close(fd) };
    }
    Ok(())
}
