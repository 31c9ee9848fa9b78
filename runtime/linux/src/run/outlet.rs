//! An actuator's end of a run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tickwell_tick::{Command, Mode, Reaction, Watchdog};

use super::pumps::{LONGEST_NAP_NS, Output};
use crate::handle::Signals;
use crate::options::ACTUATOR_PRIORITY;
use crate::queue::End;
use crate::summary::Percentiles;
use crate::sys::bell::Bell;
use crate::sys::{clock, sched};
use crate::tally::Durations;
use crate::trace::Deliveries;

/// What one actuator is to be sent, straight from the tick thread, which never waits for it.
///
/// It gives only commands that are in time, and after a safe value only those of a state that has started again.
#[derive(Debug)]
pub struct Outlet {
    outputs: End<Output>,
    watchdog: Watchdog,
    timeout_ns: u64,
    signals: Arc<Signals>,
    other_cpus: Vec<usize>,
    pub(super) bell: Arc<Bell>,
    /// From each sample's arrival until its command was written.
    latency_ns: Durations,
    trace: Option<Deliveries>,
}

/// What an [`Outlet`] gives.
#[derive(Clone, Copy, Debug)]
pub enum Delivery<'a> {
    /// A tick's outputs.
    Command {
        /// The time of its sample.
        time: Duration,
        /// Its row of outputs.
        row: &'a [f32],
        /// When the safe value is due, unless another command comes.
        deadline: Instant,
    },
    /// The fault policy asks for the safe value.
    Safe,
}

impl Outlet {
    pub(super) fn new(
        outputs: End<Output>,
        timeout_ns: u64,
        signals: Arc<Signals>,
        cpus: &[usize],
        trace: Option<Deliveries>,
    ) -> Self {
        let (watchdog, bell, latency_ns) = (Watchdog::new(timeout_ns), Arc::default(), Durations::new());
        Self { outputs, watchdog, timeout_ns, signals, other_cpus: cpus.into(), bell, latency_ns, trace }
    }

    /// Moves the calling thread off the tick's core, and gives it a real-time priority if that is allowed.
    pub fn adopt_thread(&self) {
        _ = sched::confine(&self.other_cpus);
        sched::raise_priority(ACTUATOR_PRIORITY);
    }

    /// Takes the oldest output that waits, if any does, and has `send` send what follows from it and say whether
    /// that went out.
    ///
    /// One that `takes_backlog` gets every output younger than half the timeout, and any other only the newest.
    pub fn take(&mut self, takes_backlog: bool, send: impl FnOnce(Delivery<'_>) -> bool) -> bool {
        let (has_newer, now_ns) = (self.outputs.waiting() > 1, clock::now_ns());
        let judge = |output: &mut Output| {
            let is_recent = takes_backlog && now_ns.saturating_sub(output.due_ns) < self.timeout_ns / 2;
            let reaction =
                self.watchdog.judge(output.command, output.due_ns, now_ns, has_newer && !is_recent);
            let has_left = match reaction {
                Reaction::Send => {
                    let deadline = clock::instant_at(self.watchdog.deadline_ns().unwrap_or(now_ns));
                    send(Delivery::Command { time: output.step.time, row: &output.values, deadline })
                }
                Reaction::SendSafe => send(Delivery::Safe),
                Reaction::Interrupt => {
                    self.signals.interrupted_motion.fetch_max(output.motion, Relaxed);
                    false
                }
                Reaction::Ignore => false,
            };
            let left_ns = has_left.then(clock::now_ns);
            left_ns.iter().for_each(|ns| self.latency_ns.add(ns.saturating_sub(output.arrival_ns)));
            self.trace.iter_mut().for_each(|trace| trace.report(output.step.tick, left_ns));
        };
        self.outputs.pass(judge).is_some()
    }

    /// Drops the oldest output that waits, if any does, while there is no device to send it to. An app with a life
    /// cycle is disarmed then, so that its other actuators do not go on without this one.
    pub fn discard(&mut self) -> bool {
        let discard = |output: &mut Output| {
            if output.step.mode.is_some_and(Mode::is_armed) && output.command != Command::Rest {
                self.signals.interrupted_motion.fetch_max(output.motion, Relaxed);
            }
            self.trace.iter_mut().for_each(|trace| trace.report(output.step.tick, None));
        };
        self.outputs.pass(discard).is_some()
    }

    /// The times from a sample's arrival until its command had gone out, if any has.
    pub fn latency_ns(&self) -> Option<Percentiles> {
        Some(self.latency_ns.percentiles()).filter(|times| times.max > 0)
    }

    /// When the safe value is due, if commands drive the actuator.
    pub fn deadline(&self) -> Option<Instant> {
        self.watchdog.deadline_ns().map(clock::instant_at)
    }

    /// Says that the actuator has gone to its safe value, or is lost.
    pub fn rest(&mut self) {
        self.watchdog.rest();
    }

    /// Whether no output will be added.
    pub fn is_closed(&self) -> bool {
        self.signals.ticks_done.is_raised()
    }

    /// Sleeps until another output may have come, but not beyond `latest`.
    pub fn wait(&self, latest: Instant) {
        if !self.outputs.is_ready() && !self.is_closed() {
            self.bell.wait(clock::ns_at(latest).min(clock::now_ns() + LONGEST_NAP_NS));
        }
    }
}
