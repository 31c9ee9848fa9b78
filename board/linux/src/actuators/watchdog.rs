//! One actuator and its watchdog.
//!
//! Only a good tick that is still in time can take an actuator from its safe value, or keep it from there.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tickwell_runtime::internal::{Delivery, Outlet};

use crate::driver::{OpenTarget, Target};
use crate::report::{RETRY, Reporter};

#[derive(Default)]
pub(super) struct Counts {
    pub(super) outputs: AtomicU64,
    pub(super) timeouts: AtomicU64,
    pub(super) reopens: AtomicU64,
}

pub(super) struct Guarded {
    open: OpenTarget,
    target: Option<Box<dyn Target>>,
    /// Where each value lies in a row.
    places: Vec<usize>,
    safe: Vec<f32>,
    values: Vec<f32>,
    timeout: Duration,
    /// Whether outputs drive it, rather than its safe value.
    is_driven: bool,
    /// When the safe value is next due.
    deadline: Instant,
    /// The time of the last tick.
    time: Duration,
    was_lost: bool,
    pub(super) reporter: Reporter,
    pub(super) counts: Arc<Counts>,
}

impl Guarded {
    pub(super) fn new(
        reporter: Reporter,
        open: OpenTarget,
        values: Vec<(usize, f32)>,
        timeout: Duration,
    ) -> Self {
        let (places, safe): (Vec<_>, Vec<_>) = values.into_iter().unzip();
        Self {
            open,
            target: None,
            places,
            values: safe.clone(),
            safe,
            timeout,
            is_driven: false,
            deadline: Instant::now(),
            time: Duration::ZERO,
            was_lost: false,
            reporter,
            counts: Arc::default(),
        }
    }

    /// Writes the safe value, after opening the device if it is not open.
    pub(super) fn make_safe(&mut self) -> io::Result<()> {
        (self.is_driven, self.deadline) = (false, Instant::now() + RETRY);
        let mut target = self.target.take().map_or_else(&mut self.open, Ok)?;
        target.write(self.time, &self.safe)?;
        // It is sent again and again, since a line or a datagram can be lost.
        (self.target, self.deadline) = (Some(target), Instant::now() + self.timeout.max(RETRY));
        if std::mem::take(&mut self.was_lost) {
            self.counts.reopens.fetch_add(1, Relaxed);
            self.reporter.note("is back");
        }
        Ok(())
    }

    fn lose(&mut self, error: &io::Error) {
        self.target = None;
        if !std::mem::replace(&mut self.was_lost, true) {
            self.reporter.warn(format_args!("was lost ({error}), and is being reopened"));
        }
    }

    fn deliver(&mut self, Delivery { step, row, age, is_newest }: Delivery<'_>) {
        self.time = step.time;
        let takes_backlog =
            age < self.timeout / 2 && self.target.as_ref().is_some_and(|target| target.takes_backlog());
        let is_good = step.fault.is_none();
        // A rejected tick may carry the policy's safe value, but may as well repeat an old one.
        let is_wanted = age < self.timeout && (is_newest || takes_backlog) && (is_good || self.is_driven);
        let Some(target) = self.target.as_mut().filter(|_| is_wanted) else { return };
        if is_good {
            (self.is_driven, self.deadline) = (true, Instant::now() + (self.timeout - age));
        }
        self.values.iter_mut().zip(&self.places).for_each(|(value, &at)| *value = row[at]);
        match target.write(step.time, &self.values) {
            Ok(()) => _ = self.counts.outputs.fetch_add(1, Relaxed),
            Err(error) => {
                (self.is_driven, self.deadline) = (false, Instant::now());
                self.lose(&error);
            }
        }
    }

    /// Makes it safe if that is due.
    fn watch(&mut self) {
        if Instant::now() < self.deadline {
            return;
        }
        let has_timed_out = self.is_driven;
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
            let is_closed = outlet.is_closed();
            let had_output = outlet.take(|delivery| self.deliver(delivery)).is_some();
            if is_closed && !had_output {
                return;
            }
            self.watch();
            outlet.wait(self.deadline.saturating_duration_since(Instant::now()));
        }
    }
}
