//! A runtime process, as the supervisor sees it.
//!
//! The thread that hears its beats also feeds the watchdog. So the supervisor may wait for a disk or a self-test
//! while ticks advance, and nothing feeds the watchdog for a loop that has stopped.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, sleep};
use std::time::Duration;

use tickwell_control::{Health, Status};
use tickwell_runtime::Mode;

use super::watchdog::Watchdog;
use crate::console::say;
use crate::process::{RUN, command_for_role, lock, now, spawn};
use crate::runtime::{Event, Job, Task};

const POLL: Duration = Duration::from_millis(5);
/// Enough for the store's last checkpoint.
const STOP_TIMEOUT: Duration = Duration::from_secs(7);
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
/// A slow app is alive for this many periods after a tick.
const GRACE_PERIODS: u32 = 2;

/// What is known of a run. Times are on the monotonic clock.
#[derive(Clone, Debug, Default)]
pub(super) struct Liveness {
    /// Known once the app has started.
    simd: Option<String>,
    pub(super) is_fed_by_link: bool,
    pub(super) drives_actuators: bool,
    pub(super) first_tick_at: Option<Duration>,
    pub(super) alive_at: Option<Duration>,
    /// As `alive_at`, but a loop that waits for its sensors does not count. A trial goes by this.
    pub(super) working_at: Option<Duration>,
    pub(super) status: Status,
    is_waiting: bool,
    advanced_at: Option<Duration>,
    has_beaten: bool,
    grace: Duration,
    failure: Option<String>,
}

impl Liveness {
    /// Takes a beat, and says whether it shows a loop that is alive.
    fn hear(&mut self, status: Status, is_waiting: bool, at: Duration) -> bool {
        if status.ticks > self.status.ticks {
            self.advanced_at = Some(at);
        }
        let is_ticking = self.advanced_at.is_some_and(|advanced| at - advanced <= self.grace);
        let is_alive = (is_ticking || is_waiting) && status.hung_tasks.is_empty();
        self.alive_at = if is_alive { Some(at) } else { self.alive_at };
        if is_alive && (is_ticking || self.is_fed_by_link) {
            self.working_at = Some(at);
        }
        (self.status, self.is_waiting, self.has_beaten) = (status, is_waiting, true);
        is_alive
    }

    pub(super) fn has_started(&self) -> bool {
        self.simd.is_some()
    }

    pub(super) fn health(&self) -> String {
        let Status { health, tasks, store, .. } = &self.status;
        let Health { tick, rejected_ticks, deadline_misses, overruns, step_ns, .. } = health;
        let Some(simd) = self.simd.as_ref().filter(|_| self.has_beaten) else { return "starting".into() };
        let store = store.as_ref().map_or("the state is NOT stored".into(), |store| {
            let trouble =
                store.trouble.as_ref().map(|trouble| format!(", but {trouble}")).unwrap_or_default();
            format!("durable to tick {} by {}{trouble}", store.durable_tick, store.backend)
        });
        let waiting = match self.is_waiting {
            true if self.is_fed_by_link => "; waiting for rows from the link",
            true if self.working_at < self.alive_at => "; waiting for a sensor",
            _ => "",
        };
        let task = |(name, task): (_, &Health)| {
            format!(
                "; task {name}: tick {}, {} rejected, {} late",
                task.tick, task.rejected_ticks, task.deadline_misses
            )
        };
        let tasks: String = tasks.iter().map(task).collect();
        format!(
            "tick {tick}, {rejected_ticks} rejected, {deadline_misses} late, {overruns} skipped, \
             longest step {} us on {simd}; {store}{tasks}{waiting}",
            step_ns.max.div_ceil(1000)
        )
    }
}

pub(super) struct Child {
    process: process::Child,
    listener: JoinHandle<()>,
    liveness: Arc<Mutex<Liveness>>,
    pub(super) task: Task,
    pub(super) started_at: Duration,
    /// The mode that the supervisor holds it in, if it does.
    pub(super) held_in: Option<Mode>,
}

fn lines(from: Option<impl Read>) -> impl Iterator<Item = Vec<u8>> {
    from.into_iter().flat_map(|from| BufReader::new(from).split(b'\n').map_while(Result::ok))
}

/// Says each line that a process writes to its standard error.
pub(super) fn relay_to_console(text: Option<process::ChildStderr>) -> io::Result<()> {
    spawn("stderr", || lines(text).for_each(|line| say!("{}", String::from_utf8_lossy(&line)))).map(drop)
}

impl Child {
    /// `origin` is what to time the first tick from.
    pub(super) fn start(
        job: &Job,
        watchdog: Arc<Watchdog>,
        origin: Option<(&'static str, Duration)>,
    ) -> io::Result<Self> {
        let mut command = command_for_role(RUN);
        // In a group of its own, it outlasts Ctrl-C until the supervisor stops it in order.
        command.arg(serde_json::to_string(job)?).process_group(0);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (events, text, liveness) =
            (process.stdout.take(), process.stderr.take(), Arc::<Mutex<Liveness>>::default());
        relay_to_console(text)?;
        let heard = liveness.clone();
        let listener = spawn("events", move || {
            for event in lines(events).filter_map(|line| serde_json::from_slice(&line).ok()) {
                hear(event, &heard, &watchdog, origin);
            }
        })?;
        Ok(Self { process, listener, liveness, task: job.task, started_at: now(), held_in: None })
    }

    pub(super) fn liveness(&self) -> Liveness {
        lock(&self.liveness).clone()
    }

    /// How it ended, if it has.
    pub(super) fn ending(&mut self) -> Option<Result<(), String>> {
        let status = self.process.try_wait().ok()?.filter(|_| self.listener.is_finished())?;
        let why = || lock(&self.liveness).failure.clone().unwrap_or(format!("the runtime died ({status})"));
        Some(if status.success() { Ok(()) } else { Err(why()) })
    }

    /// Waits until it ends or `is_enough` holds, but for no longer than `most`.
    pub(super) fn wait(
        &mut self,
        most: Duration,
        is_enough: fn(&Liveness) -> bool,
    ) -> Option<Result<(), String>> {
        let deadline = now() + most;
        while self.ending().is_none() && !is_enough(&lock(&self.liveness)) && now() < deadline {
            sleep(POLL);
        }
        self.ending()
    }

    /// Ends it with its state saved, or by force if that takes too long.
    pub(super) fn stop(mut self) {
        if self.ending().is_some() {
            return;
        }
        drop(self.process.stdin.take());
        match self.wait(STOP_TIMEOUT, |_| false) {
            Some(Ok(())) => {}
            Some(Err(why)) => say!("warning: {why}"),
            None => self.kill(),
        }
    }

    pub(super) fn kill(&mut self) {
        let _ = self.process.kill();
        self.wait(KILL_TIMEOUT, |_| false);
    }
}

pub(super) const STORE_IS_HELD: &str = "the state is still in use by an earlier run";

/// Whether a runtime holds the store. A dead one's writes may still be in io_uring, which keeps its lock.
pub(super) fn is_store_held(state: &Path) -> bool {
    File::open(state).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

pub(super) fn wait_for_store(state: &Path) -> io::Result<()> {
    let deadline = now() + STOP_TIMEOUT;
    while is_store_held(state) {
        if now() > deadline {
            return Err(io::Error::other(STORE_IS_HELD));
        }
        sleep(POLL);
    }
    Ok(())
}

fn hear(event: Event, liveness: &Mutex<Liveness>, watchdog: &Watchdog, origin: Option<(&str, Duration)>) {
    let mut liveness = lock(liveness);
    match event {
        Event::Started { simd, period, is_fed_by_link, drives_actuators } => {
            liveness.drives_actuators = drives_actuators;
            (liveness.simd, liveness.is_fed_by_link) = (Some(simd), is_fed_by_link);
            liveness.grace = period.unwrap_or_default() * GRACE_PERIODS;
        }
        Event::FirstTick(at) => {
            liveness.first_tick_at = Some(at);
            if let Some((what, since)) = origin.filter(|_| !liveness.is_fed_by_link) {
                say!("first tick {} ms after {what} started", at.saturating_sub(since).as_millis());
            }
        }
        Event::Heartbeat { status, is_waiting } => {
            if liveness.hear(*status, is_waiting, now()) {
                watchdog.feed();
            }
        }
        Event::Note(text) => say!("{text}"),
        Event::Failed(why) => liveness.failure = Some(why),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loop_that_advances_or_has_nothing_to_do_is_alive() {
        let status = |ticks| Status { health: Health { ticks, ..Health::default() }, ..Status::default() };
        let mut liveness = Liveness { grace: Duration::from_secs(2), ..Liveness::default() };
        let cases = [
            (0, false, false),
            (1, false, true),
            (1, false, true),
            (1, false, true),
            (1, false, false),
            (1, true, true),
            (1, false, false),
            (2, false, true),
        ];
        for (second, (ticks, is_waiting, is_alive)) in (0..).zip(cases) {
            assert_eq!(
                liveness.hear(status(ticks), is_waiting, Duration::from_secs(second)),
                is_alive,
                "at {second} s"
            );
        }
        assert_eq!(liveness.working_at, Some(Duration::from_secs(7)));
        assert!(liveness.hear(status(2), true, Duration::from_secs(60)));
        assert_eq!(liveness.working_at, Some(Duration::from_secs(7)), "a silent sensor passes no trial");
        let hung = Status { hung_tasks: vec!["camera".into()], ..status(3) };
        assert!(!liveness.hear(hung, true, Duration::from_secs(61)));
    }
}
