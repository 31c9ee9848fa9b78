//! One actuator's thread: it sends what its outlet gives, the safe value in between, and reopens the device.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tickwell_runtime::{Delivery, Outlet, Percentiles, Scalar, Span};

use crate::driver::{OpenTarget, Target};
use crate::guardian::Guardian;
use crate::report::{RETRY, Reporter};

#[derive(Default)]
pub(super) struct Counts {
    pub(super) outputs: AtomicU64,
    pub(super) timeouts: AtomicU64,
    pub(super) reopens: AtomicU64,
    /// Set once the ticks have ended.
    pub(super) latency_ns: OnceLock<Option<Percentiles>>,
}

/// A device that is open.
struct Open {
    guardian: Option<Guardian>,
    target: Box<dyn Target>,
}

pub(super) struct Guarded {
    open: OpenTarget,
    device: Option<Open>,
    /// The tensor and the element that each value comes from.
    places: Vec<(Span, usize)>,
    safe: Vec<f32>,
    values: Vec<f32>,
    timeout: Duration,
    /// When the safe value is sent again, or the device opened again, unless commands drive it.
    repeat_at: Instant,
    was_lost: bool,
    has_mentioned_no_guardian: bool,
    reporter: Reporter,
    pub(super) counts: Arc<Counts>,
}

impl Guarded {
    pub(super) fn new(
        reporter: Reporter,
        open: OpenTarget,
        values: Vec<((Span, usize), f32)>,
        timeout: Duration,
    ) -> Self {
        let (places, safe): (Vec<_>, Vec<_>) = values.into_iter().unzip();
        Self {
            open,
            device: None,
            places,
            values: safe.clone(),
            safe,
            timeout,
            repeat_at: Instant::now(),
            was_lost: false,
            has_mentioned_no_guardian: false,
            reporter,
            counts: Arc::default(),
        }
    }

    /// Writes the safe value, after opening the device if it is not open.
    pub(super) fn make_safe(&mut self) -> io::Result<()> {
        self.repeat_at = Instant::now() + RETRY;
        let is_new = self.device.is_none();
        let reopen = || (self.open)().map(|target| Open { guardian: None, target });
        let mut device = self.device.take().map_or_else(reopen, Ok)?;
        device.target.write(None, &self.safe)?;
        device.guardian.iter_mut().try_for_each(Guardian::stand_down)?;
        // It is sent again and again, since a line or a datagram can be lost.
        let repeat = self.timeout.max(RETRY);
        if is_new {
            device.guardian = self.guardian_for(&*device.target, repeat)?;
        }
        (self.device, self.repeat_at) = (Some(device), Instant::now() + repeat);
        if std::mem::take(&mut self.was_lost) {
            self.counts.reopens.fetch_add(1, Relaxed);
            self.reporter.note("is back");
        }
        Ok(())
    }

    fn guardian_for(&mut self, target: &dyn Target, repeat: Duration) -> io::Result<Option<Guardian>> {
        let write = target.safe_write(&self.safe)?;
        if write.is_none() && !std::mem::replace(&mut self.has_mentioned_no_guardian, true) {
            self.reporter.warn(
                "keeps its last command if this process is stopped or killed; give its driver a `safe_write`",
            );
        }
        let guardian = write.map(|write| Guardian::start(write, repeat)).transpose();
        guardian.map_err(|error| io::Error::other(format!("its guardian process did not start: {error}")))
    }

    /// Writes the last safe value, and ends the guardian. `NotConnected` means that nothing took it.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        // A device that fails just now gets one reopening.
        self.make_safe().or_else(|_| self.make_safe())?;
        let has_arrived = self.device.as_mut().is_some_and(|device| {
            device.guardian = None;
            device.target.flush()
        });
        if has_arrived { Ok(()) } else { Err(io::ErrorKind::NotConnected.into()) }
    }

    fn lose(&mut self, error: &io::Error) {
        self.device = None;
        if !std::mem::replace(&mut self.was_lost, true) {
            self.reporter.warn(format_args!("was lost ({error}), and is being reopened"));
        }
    }

    /// Says whether it came in time.
    fn deliver(&mut self, delivery: Delivery<'_>) -> io::Result<bool> {
        let Some(Open { guardian, target }) = &mut self.device else { return Ok(true) };
        match delivery {
            Delivery::Command { time, row, deadline } => {
                // The guardian hears first, in case the write blocks.
                if !guardian.as_mut().map_or(Ok(true), |guardian| guardian.arm(deadline))? {
                    return Ok(false);
                }
                let exact = self.places.iter().map(|(span, element)| span.get(row, *element));
                self.values.iter_mut().zip(exact.clone()).for_each(|(value, exact)| *value = exact.to_f32());
                match exact.clone().eq(self.values.iter().map(|&value| Scalar::from(value))) {
                    true => target.write(Some(time), &self.values)?,
                    false => target.write_exactly(&exact.collect::<Vec<_>>())?,
                }
            }
            Delivery::Safe => target.write(None, &self.safe)?,
        }
        self.counts.outputs.fetch_add(1, Relaxed);
        Ok(true)
    }

    /// Passes on the oldest output that waits, and says whether one did.
    fn pass_on(&mut self, outlet: &mut Outlet) -> bool {
        let Some(device) = &mut self.device else { return outlet.discard() };
        if !device.target.is_heard() {
            // Whoever listens next must not be met by a command from the middle of a motion.
            if outlet.deadline().is_some() {
                self.repeat_at = Instant::now();
            }
            outlet.rest();
            return outlet.discard();
        }
        let mut result = Ok(true);
        let had_output = outlet.take(device.target.takes_backlog(), |delivery| {
            result = self.deliver(delivery);
            matches!(result, Ok(true))
        });
        match result {
            Ok(true) => {}
            Ok(false) => self.rest(outlet),
            Err(error) => {
                outlet.rest();
                self.lose(&error);
                self.repeat_at = Instant::now();
            }
        }
        had_output
    }

    fn rest(&mut self, outlet: &mut Outlet) {
        let has_timed_out = outlet.deadline().is_some();
        outlet.rest();
        match self.make_safe() {
            Ok(()) => {}
            // A pipe that has yet to get its first reader.
            Err(error) if error.kind() == io::ErrorKind::NotConnected => {}
            Err(error) => self.lose(&error),
        }
        if has_timed_out {
            self.counts.timeouts.fetch_add(1, Relaxed);
            self.reporter.warn(format_args!("had no good output for {:?}, and went safe", self.timeout));
        }
    }

    /// Passes on outputs until the ticks end.
    pub(super) fn serve(&mut self, outlet: &mut Outlet) {
        loop {
            if Instant::now() >= outlet.deadline().unwrap_or(self.repeat_at) {
                self.rest(outlet);
            }
            let is_closed = outlet.is_closed();
            if !self.pass_on(outlet) && is_closed {
                return;
            }
            outlet.wait(outlet.deadline().unwrap_or(self.repeat_at));
        }
    }
}
