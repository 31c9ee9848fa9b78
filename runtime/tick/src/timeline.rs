//! One rising time from a sensor's timestamps, which may be absent, wrap round, start again or be wild.
//!
//! A timestamp is believed only if about that much time has passed on the host's clock too. So a true gap
//! has its true length, and one damaged digit cannot become a huge `dt`.

/// How far a timestamp may run ahead of the host's clock, since links deliver in bursts: this many of the
/// sensor's steps, within these limits. A USB adapter holds bytes back for 16 ms.
const BURST_STEPS: u64 = 4;
const LEAST_BURST_NS: u64 = 25_000_000;
const MOST_BURST_NS: u64 = 1_000_000_000;

/// A sample's time, and its timestamp.
type Point = (u64, Option<i128>);

/// The times of one sensor's samples.
#[derive(Clone, Copy, Debug)]
pub struct Timeline {
    last: Option<Point>,
    /// The last sample whose timestamp was believed.
    believed: Option<Point>,
    step_ns: u64,
}

impl Timeline {
    /// For a sensor with this usual period, if it is known.
    pub fn new(period_ns: Option<u64>) -> Self {
        Self { last: None, believed: None, step_ns: period_ns.unwrap_or(MOST_BURST_NS) }
    }

    /// Whether it has placed no sample.
    pub fn is_empty(&self) -> bool {
        self.last.is_none()
    }

    /// The last sample's timestamp.
    pub fn last_stamp(&self) -> Option<i128> {
        self.last?.1
    }

    /// Says that the sensor's clock may have started again.
    pub fn forget_stamps(&mut self) {
        (self.last, self.believed) = (self.last.map(|(time_ns, _)| (time_ns, None)), None);
    }

    /// Whether `stamp` leaps further ahead than `waited_ns` since the last sample can explain.
    pub fn is_leap(&self, stamp: Option<i128>, waited_ns: u64) -> bool {
        self.believe(stamp, waited_ns).is_none() && self.believe(stamp, u64::MAX).is_some()
    }

    /// The time of a sample that came `waited_ns` after the last. It is `otherwise_ns` later than that one,
    /// unless its timestamp is believed.
    pub fn place(&mut self, stamp: Option<i128>, waited_ns: u64, otherwise_ns: u64) -> u64 {
        let believed = match self.last {
            // Half the range is left to count in.
            None => Some(stamp.and_then(|ns| i64::try_from(ns).ok()?.try_into().ok()).unwrap_or(0)),
            Some(_) => self.believe(stamp, waited_ns),
        };
        let (last_ns, last_stamp) = self.last.unwrap_or_default();
        let time_ns = believed.unwrap_or(last_ns.saturating_add(otherwise_ns));
        self.step_ns = between(last_stamp, stamp).unwrap_or(self.step_ns);
        self.last = Some((time_ns, stamp));
        self.believed = believed.and(self.last).or(self.believed);
        time_ns
    }

    /// After one wild timestamp the next continues the believed ones, and after a restart the last one.
    fn believe(&self, stamp: Option<i128>, waited_ns: u64) -> Option<u64> {
        let (last_ns, _) = self.last?;
        let burst_ns = self.step_ns.saturating_mul(BURST_STEPS).clamp(LEAST_BURST_NS, MOST_BURST_NS);
        let latest_ns = last_ns.saturating_add(waited_ns).saturating_add(burst_ns);
        let from = |(time_ns, earlier): Point| time_ns.checked_add(between(earlier, stamp)?);
        let mut times = [self.believed, self.last].into_iter().flatten().filter_map(from);
        times.find(|&time_ns| last_ns < time_ns && time_ns <= latest_ns)
    }
}

fn between(earlier: Option<i128>, later: Option<i128>) -> Option<u64> {
    u64::try_from(later?.checked_sub(earlier?)?).ok().filter(|&ns| ns > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The times of samples with these timestamps and waits, all in milliseconds.
    fn times<const N: usize>(samples: [(i128, u64); N]) -> [u64; N] {
        let mut timeline = Timeline::new(Some(10 * MS));
        samples.map(|(stamp, wait)| timeline.place(Some(stamp * MS as i128), wait * MS, wait * MS) / MS)
    }

    #[test]
    fn time_rises_through_wraps_repeats_and_missing_timestamps() {
        let mut timeline = Timeline::new(None);
        let stamps =
            [Some(50), Some(60), Some(5), Some(25), Some(25), None, Some(i128::MAX), Some(i128::MIN)];
        assert_eq!(stamps.map(|stamp| timeline.place(stamp, 7, 7)), [50, 60, 67, 87, 94, 101, 108, 115]);
    }

    #[test]
    fn one_wild_timestamp_is_passed_over_in_either_direction() {
        for wild in [1_000_000_000, 5_500, 0] {
            let times = times([(5_000, 0), (5_010, 10), (wild, 9), (5_030, 11), (5_040, 10)]);
            assert_eq!(times, [5_000, 5_010, 5_019, 5_030, 5_040], "{wild}");
        }
    }

    #[test]
    fn a_true_gap_a_restart_and_a_burst_keep_their_times() {
        assert_eq!(times([(0, 0), (10, 10), (3_010, 2_990), (3_020, 10)]), [0, 10, 3_010, 3_020]);
        assert_eq!(times([(900, 0), (910, 10), (0, 500), (10, 0), (20, 0)]), [900, 910, 1_410, 1_420, 1_430]);
        assert_eq!(times([(0, 0), (10, 10), (9_000, 10), (9_010, 3)]), [0, 10, 20, 30], "its clock was set");
    }
}
