//! When the next checkpoint is due. Times are counted from the start of the run.
//!
//! Every write is paid for with time, at the rate of the budget, and no checkpoint falls due before
//! the debt is paid. Writes that the user asks for are never held back, but are paid for too.

use std::time::Duration;

const DAY: Duration = Duration::from_secs(86_400);

/// A wait that is as good as for ever, and that a clock can still add.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

pub(crate) struct Schedule {
    interval: Duration,
    bytes_per_day: Option<u64>,
    /// The size of the smallest checkpoint.
    record_bytes: u64,
    last_taken: Duration,
    paid_until: Duration,
    checkpoints: u64,
    checkpoint_bytes: u64,
}

impl Schedule {
    pub fn new(interval: Duration, bytes_per_day: Option<u64>, record_bytes: u64) -> Self {
        let mut schedule = Self {
            interval: interval.clamp(Duration::from_micros(1), LONGEST),
            bytes_per_day,
            record_bytes,
            last_taken: Duration::ZERO,
            paid_until: Duration::ZERO,
            checkpoints: 0,
            checkpoint_bytes: 0,
        };
        // Paid in advance, so that a device that keeps restarting gets no free checkpoint each time.
        schedule.charge(Duration::ZERO, record_bytes);
        schedule
    }

    fn price(&self, bytes: u64) -> Duration {
        let days = self.bytes_per_day.map_or(0.0, |budget| bytes as f64 / budget.max(1) as f64);
        DAY.mul_f64(days.min(LONGEST.div_duration_f64(DAY)))
    }

    pub fn due(&self) -> Duration {
        self.paid_until.max(self.last_taken + self.interval)
    }

    /// Notes that a checkpoint was asked for at `now`.
    pub fn taken(&mut self, now: Duration) {
        // A checkpoint that is a little late keeps its place, so that lateness does not add up.
        let due = self.last_taken + self.interval;
        self.last_taken = if (due..due + self.interval).contains(&now) { due } else { now };
    }

    pub fn charge(&mut self, now: Duration, bytes: u64) {
        self.paid_until = (self.paid_until.max(now) + self.price(bytes)).min(now + LONGEST);
    }

    /// Notes the size of a checkpoint, for the estimates.
    pub fn sample(&mut self, bytes: u64) {
        self.checkpoints += 1;
        self.checkpoint_bytes += bytes;
    }

    fn mean_bytes(&self) -> u64 {
        self.checkpoint_bytes.checked_div(self.checkpoints).unwrap_or(self.record_bytes)
    }

    /// The usual time between checkpoints.
    pub fn gap(&self) -> Duration {
        self.interval.max(self.price(self.mean_bytes()))
    }

    pub fn bytes_per_day(&self) -> u64 {
        (self.mean_bytes() as f64 * DAY.div_duration_f64(self.gap())).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes that checkpoints of varying size write in a day, each `late` after it is due.
    fn a_day(schedule: &mut Schedule, late: Duration, size: impl Fn(u64) -> u64) -> u64 {
        while schedule.due() < DAY {
            let (now, bytes) = (schedule.due() + late, size(schedule.checkpoints));
            schedule.taken(now);
            schedule.charge(now, bytes);
            schedule.sample(bytes);
        }
        schedule.checkpoint_bytes
    }

    #[test]
    fn the_budget_stretches_the_interval() {
        let mut schedule = Schedule::new(Duration::from_millis(10), Some(100_000_000), 4096);
        let written = a_day(&mut schedule, Duration::ZERO, |n| 4096 * (1 + n % 5));
        assert!((99_900_000..100_020_000).contains(&written), "{written}");
        assert_eq!(schedule.bytes_per_day(), 100_000_000);
    }

    #[test]
    fn within_the_budget_the_interval_holds_without_drift() {
        let mut schedule = Schedule::new(Duration::from_secs(1), Some(1 << 30), 4096);
        assert_eq!(a_day(&mut schedule, Duration::from_millis(3), |_| 4096), 86_399 * 4096);
        assert_eq!(schedule.bytes_per_day(), 86_400 * 4096);
    }

    #[test]
    fn extreme_settings_do_not_overflow() {
        let mut schedule = Schedule::new(Duration::MAX, Some(0), u64::MAX);
        schedule.charge(DAY, u64::MAX);
        assert_eq!(schedule.due(), DAY + LONGEST);
    }
}
