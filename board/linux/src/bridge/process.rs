//! The run's end of a bridge: starting it, hearing from it, and ending it.

use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, shutdown, socketpair};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tickwell_bundle::devices::Blame;

use super::{Channel, Setup, Tag, head, now, send};
use crate::guardian::SafeWrite;
use crate::report::Reporter;

const PROGRAM: &str = "tickwell-net";
/// A bridge that says nothing for this long has hung.
const SILENCE: Duration = Duration::from_secs(2);
/// How long it may take to read its files and open its device, on a board that is still booting.
const START: Duration = Duration::from_secs(30);

/// Beside this program. A program that only uses the library finds it on the `PATH`.
fn program() -> PathBuf {
    let beside = env::current_exe().map(|own| own.with_file_name(PROGRAM));
    beside.ok().filter(|path| path.exists()).unwrap_or(PROGRAM.into())
}

/// Starts the bridges of one device, one after another.
pub(crate) struct Launcher {
    setup: Setup,
    reporter: Arc<Mutex<Reporter>>,
}

impl Launcher {
    pub(crate) fn new(setup: Setup, reporter: Reporter) -> Self {
        Self { setup, reporter: Arc::new(Mutex::new(reporter)) }
    }

    fn start(&self, only_checks: bool) -> io::Result<Bridge> {
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        // As with a guardian, whoever kills the run by its name or its group spares it.
        let mut command = Command::new(program());
        command.arg0("bridge").arg("device").args(only_checks.then_some("--check")).process_group(0);
        let process = command.stdin(theirs).stdout(Stdio::null()).spawn().map_err(|error| {
            let help = "it must lie beside `tickwell`; `cargo build --release` and `cargo install --locked --path \
                        tools/cli` give both";
            io::Error::new(error.kind(), format!("cannot start {PROGRAM}: {error}\nhelp: {help}"))
        })?;
        drop(command);
        let mut bridge = Bridge {
            process,
            channel: Channel::new(ours),
            reporter: self.reporter.clone(),
            failure: None,
            last_word: Instant::now(),
            patience: START,
            cpus: None,
            is_heard: false,
            was_unheard: false,
        };
        set_socket_timeout(&bridge.channel, Timeout::Send, Some(START))?;
        bridge.send(Tag::Setup, &serde_json::to_vec(&self.setup)?)?;
        Ok(bridge)
    }

    /// Returns once the device is open.
    pub(crate) fn open(&self) -> io::Result<Bridge> {
        let mut bridge = self.start(false)?;
        bridge.wait_for(Tag::Ready)?;
        set_socket_timeout(&bridge.channel, Timeout::Send, Some(SILENCE))?;
        bridge.patience = SILENCE;
        Ok(bridge)
    }

    /// Has a bridge check the setup, and open nothing. Where none is installed, opening the device says so.
    pub(crate) fn check(&self) -> Result<(), Blame> {
        let Ok(mut bridge) = self.start(true) else { return Ok(()) };
        let checked = bridge.wait_for(Tag::Ready);
        checked.map_err(|error| Blame::new(bridge.failure.as_deref().unwrap_or_default(), error.to_string()))
    }
}

/// A running bridge. After an error it is to be dropped.
pub(crate) struct Bridge {
    process: Child,
    pub(crate) channel: Channel,
    reporter: Arc<Mutex<Reporter>>,
    /// The key that it blamed, if it failed.
    failure: Option<String>,
    last_word: Instant,
    patience: Duration,
    /// Those that it was last moved to.
    cpus: Option<CpuSet>,
    is_heard: bool,
    was_unheard: bool,
}

impl Bridge {
    pub(crate) fn send(&mut self, tag: Tag, body: &[u8]) -> io::Result<()> {
        match send(&self.channel, tag, now(), body, true) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(self.kill()),
            // It may have said why it ended.
            Err(error) => self.catch_up().and(Err(error)),
            Ok(_) => Ok(()),
        }
    }

    /// The next message that is about samples or is an answer, if one comes within `patience`.
    pub(crate) fn next(&mut self, patience: Duration) -> io::Result<Option<Tag>> {
        loop {
            let received =
                self.channel.receive(patience).map_err(|_| io::Error::other("its bridge process ended"));
            let Some(tag) = received? else {
                return if self.last_word.elapsed() > self.patience { Err(self.kill()) } else { Ok(None) };
            };
            self.last_word = Instant::now();
            if matches!(tag, Tag::Heard | Tag::Unheard) {
                self.follow_thread();
            }
            let reporter = || self.reporter.lock().unwrap_or_else(PoisonError::into_inner);
            match tag {
                Tag::Heard => self.is_heard = true,
                Tag::Unheard => {
                    (self.was_unheard, self.is_heard) = (self.was_unheard || self.is_heard, false)
                }
                Tag::Note => reporter().note(self.channel.text()),
                Tag::Warning => reporter().warn(self.channel.text()),
                Tag::Failed => {
                    let text = self.channel.text();
                    let (key, why) = text.split_once('\n').unwrap_or(("", &text));
                    self.failure = Some(key.into());
                    return Err(io::Error::other(why));
                }
                _ => return Ok(Some(tag)),
            }
            if !patience.is_zero() {
                return Ok(None);
            }
        }
    }

    pub(crate) fn wait_for(&mut self, answer: Tag) -> io::Result<()> {
        let deadline = Instant::now() + self.patience;
        while self.next(super::BEAT)? != Some(answer) {
            // An answer that waits is still taken, in case it was this process that was held up.
            if Instant::now() > deadline {
                return if self.next(Duration::ZERO)? == Some(answer) { Ok(()) } else { Err(self.kill()) };
            }
        }
        Ok(())
    }

    /// Takes in all that it has said.
    pub(crate) fn catch_up(&mut self) -> io::Result<()> {
        while self.next(Duration::ZERO)?.is_some() {}
        Ok(())
    }

    /// Sends a command. The bridge may wait for this thread's core, so its news is only read once a beat is due.
    pub(crate) fn command(&mut self, body: &[u8]) -> io::Result<()> {
        self.send(Tag::Command, body)?;
        if self.last_word.elapsed() > super::BEAT { self.catch_up() } else { Ok(()) }
    }

    /// Whether its commands reach something, and have since this was last asked.
    pub(crate) fn is_heard(&mut self) -> bool {
        // If the bridge is gone, the next safe value finds that out.
        let is_known = self.is_heard || self.catch_up().is_ok();
        !std::mem::take(&mut self.was_unheard) && is_known && self.is_heard
    }

    /// Ends an actuator's bridge, and says whether its last message arrived.
    pub(crate) fn flush(&mut self) -> bool {
        shutdown(&self.channel, Shutdown::Write).is_ok() && self.wait_for(Tag::Done).is_ok()
    }

    /// What has it publish the safe values that it was given last.
    pub(crate) fn safe_write(&self) -> io::Result<SafeWrite> {
        SafeWrite::bytes(&self.channel, head(Tag::Rest, false, Duration::ZERO))
    }

    /// Devices are opened before the ticks have their cores. So the bridge follows the device's thread off those.
    fn follow_thread(&mut self) {
        let Some(cpus) = sched_getaffinity(None).ok().filter(|cpus| Some(cpus) != self.cpus.as_ref()) else {
            return;
        };
        self.cpus = Some(cpus);
        // The second pass finds any thread that one started just before it was moved.
        for _ in 0..2 {
            let threads =
                fs::read_dir(format!("/proc/{}/task", self.process.id())).into_iter().flatten().flatten();
            let ids = threads.filter_map(|thread| Pid::from_raw(thread.file_name().to_str()?.parse().ok()?));
            ids.for_each(|id| _ = sched_setaffinity(Some(id), &cpus));
        }
    }

    fn kill(&mut self) -> io::Error {
        _ = self.process.kill();
        io::Error::other("its bridge process hung")
    }
}

impl Drop for Bridge {
    /// It gets the time to deliver its last message, and to take its leave of the network.
    fn drop(&mut self) {
        _ = shutdown(&self.channel, Shutdown::Write);
        let deadline = Instant::now() + SILENCE;
        while Instant::now() < deadline && self.channel.receive(super::BEAT).is_ok() {}
        self.kill();
        _ = self.process.wait();
    }
}
