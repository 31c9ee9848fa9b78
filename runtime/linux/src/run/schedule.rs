//! When a timer releases ticks, and how the thread waits for a release or a sample.

use crate::sys::bell::Bell;
use crate::sys::clock::{self, NS_PER_SECOND};

/// The longest sleep, so that a slow app still answers commands and stops promptly.
const LONGEST_SLEEP_NS: u64 = 20_000_000;
/// How often a queue is looked at while it is empty or full.
pub(super) const POLL_NS: u64 = 100_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timer {
    pub(super) period_ns: u64,
    pub(super) spin_ns: Option<u64>,
}

/// A timer that runs.
pub(super) struct Pacer {
    schedule: Schedule,
    spin: Spin,
    watch: ThrottleWatch,
}

impl Pacer {
    /// Its first release is now.
    pub(super) fn new(Timer { period_ns, spin_ns }: Timer) -> Self {
        let now_ns = clock::now_ns();
        let (schedule, watch) = (Schedule::new(now_ns, period_ns), ThrottleWatch::new(now_ns));
        Self { schedule, spin: Spin::new(period_ns, spin_ns), watch }
    }

    pub(super) fn release_ns(&self) -> u64 {
        self.schedule.release_ns
    }

    /// Sleeps towards the next release, and gives its time if that has come.
    pub(super) fn wait(&mut self) -> Option<u64> {
        let (release_ns, now_ns) = (self.release_ns(), clock::now_ns());
        let sleep_ns = release_ns.saturating_sub(now_ns).saturating_sub(self.spin.length_ns);
        if sleep_ns > 0 {
            self.watch.slept(sleep_ns.min(LONGEST_SLEEP_NS));
            clock::sleep_until(now_ns + sleep_ns.min(LONGEST_SLEEP_NS));
            if sleep_ns > LONGEST_SLEEP_NS {
                return None;
            }
            self.spin.overslept(clock::now_ns().saturating_sub(now_ns + sleep_ns));
        }
        // No pause instruction here: a hypervisor takes a run of them as a reason to take the CPU away.
        while clock::now_ns() < release_ns {}
        Some(release_ns)
    }

    /// Has `sleep` sleep towards a release at `due_ns`, which a sample may bring forward.
    pub(super) fn wait_by(&mut self, due_ns: u64, sleep: impl FnOnce(u64)) {
        let before_ns = clock::now_ns();
        let until_ns = due_ns.min(before_ns + LONGEST_SLEEP_NS);
        sleep(until_ns);
        self.watch.slept(clock::now_ns().min(until_ns).saturating_sub(before_ns));
    }

    /// Whether the kernel throttled a tick.
    pub(super) fn was_throttled(&mut self, release_ns: u64, commit_ns: u64) -> bool {
        self.watch.ticked(commit_ns, commit_ns - release_ns)
    }

    /// Moves on after a tick, which may have been released beside the grid, and says how many releases were missed.
    pub(super) fn advance(&mut self, release_ns: u64) -> u64 {
        self.schedule.advance(self.release_ns() + (clock::now_ns() - release_ns))
    }

    /// Moves on after a release that had no tick, and says how many have had none.
    pub(super) fn idle(&mut self, release_ns: u64) -> u64 {
        // So short a period leaves no time to sleep, and the thread that is behind may need this core.
        if self.schedule.period_ns < POLL_NS {
            self.watch.slept(POLL_NS);
            clock::nap(POLL_NS);
        }
        1 + self.advance(release_ns)
    }
}

/// Has the thread awake when a sample is expected, as a timer's spin has it at a release.
#[derive(Clone, Copy, Debug)]
pub(super) struct SampleWait {
    period_ns: u64,
    spin: Spin,
}

impl SampleWait {
    pub(super) fn new(Timer { period_ns, spin_ns }: Timer) -> Self {
        Self { period_ns, spin: Spin::new(period_ns, spin_ns) }
    }

    /// As [`Bell::wait`], but it spins from just before to just after one period since `last_ns`.
    pub(super) fn wait(&mut self, bell: &Bell, last_ns: u64, latest_ns: u64) {
        let (expected_ns, spin_ns) = (last_ns + self.period_ns, self.spin.length_ns);
        let start_ns = expected_ns.saturating_sub(spin_ns);
        if (clock::now_ns()..latest_ns).contains(&start_ns) {
            if bell.wait(start_ns) {
                return;
            }
            self.spin.overslept(clock::now_ns().saturating_sub(start_ns));
        }
        let window = start_ns..latest_ns.min(expected_ns + spin_ns);
        while !bell.is_rung() && window.contains(&clock::now_ns()) {}
        bell.wait(latest_ns);
    }
}

/// Releases on a fixed grid, so that lateness never accumulates.
#[derive(Clone, Copy, Debug)]
struct Schedule {
    release_ns: u64,
    period_ns: u64,
}

impl Schedule {
    fn new(release_ns: u64, period_ns: u64) -> Self {
        Self { release_ns, period_ns }
    }

    /// Moves to the first release that is not before `now_ns`, and says how many it skipped.
    ///
    /// Catching up instead would send a burst of outputs, and keep a real-time thread from ever sleeping.
    #[inline]
    fn advance(&mut self, now_ns: u64) -> u64 {
        let periods = now_ns.saturating_sub(self.release_ns).div_ceil(self.period_ns).max(1);
        self.release_ns += periods * self.period_ns;
        periods - 1
    }
}

/// How long before a release the thread stops sleeping.
///
/// It lengthens by a quarter when a sleep overruns it, and shortens by a 2,048th otherwise. So it settles where
/// about one sleep in 500 overruns, and a board that wakes promptly stays at the least.
#[derive(Clone, Copy, Debug)]
struct Spin {
    length_ns: u64,
    least_ns: u64,
    most_ns: u64,
}

impl Spin {
    /// Enough to hide a usual wake-up, and one under a hypervisor.
    const LEAST_NS: u64 = 50_000;
    const MOST_NS: u64 = 250_000;

    /// `fixed_ns` is the app's own setting. Without one, it never takes more than a quarter of the period.
    fn new(period_ns: u64, fixed_ns: Option<u64>) -> Self {
        let [least_ns, most_ns] =
            [Self::LEAST_NS, Self::MOST_NS].map(|ns| fixed_ns.unwrap_or(ns.min(period_ns / 4)));
        Self { length_ns: least_ns, least_ns, most_ns }
    }

    /// Learns from a sleep that ended `late_ns` after it should have.
    #[inline]
    fn overslept(&mut self, late_ns: u64) {
        // A delay that no spin could hide is no reason for a longer one.
        let length_ns = match (self.length_ns..=self.most_ns).contains(&late_ns) {
            true => self.length_ns + self.length_ns / 4,
            false => self.length_ns - self.length_ns / 2048,
        };
        self.length_ns = length_ns.clamp(self.least_ns, self.most_ns);
    }
}

/// Recognises the kernel throttling a real-time thread: a long stall after most of a second without sleep.
///
/// By default the kernel takes 50 ms of each second from a thread that would use more than 95% of its core.
#[derive(Clone, Copy, Debug, Default)]
struct ThrottleWatch {
    /// When the previous and the present window began, and the sleep in each.
    windows: [(u64, u64); 2],
    /// The previous tick's time from release to commit.
    latency_ns: Option<u64>,
}

impl ThrottleWatch {
    const WINDOW_NS: u64 = NS_PER_SECOND / 2;
    const STALL_NS: u64 = 10_000_000;

    fn new(now_ns: u64) -> Self {
        Self { windows: [(now_ns, 0); 2], latency_ns: None }
    }

    /// Counts sleep that the thread asked for.
    fn slept(&mut self, duration_ns: u64) {
        self.windows[1].1 += duration_ns;
    }

    /// Whether a tick that committed at `now_ns`, `latency_ns` after its release, was throttled.
    fn ticked(&mut self, now_ns: u64, latency_ns: u64) -> bool {
        let [(start_ns, older_sleep_ns), present] = self.windows;
        let stalled = self.latency_ns.replace(latency_ns).is_some_and(|ns| latency_ns > ns + Self::STALL_NS);
        let busy = older_sleep_ns + present.1 < (now_ns - start_ns) / 10;
        if now_ns - present.0 >= Self::WINDOW_NS {
            self.windows = [present, (now_ns, 0)];
        }
        stalled && busy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn releases_stay_on_the_grid_after_a_century_of_uptime() {
        let (start, period) = (100 * 365 * 86_400 * NS_PER_SECOND + 7, 3_500_001);
        let mut schedule = Schedule::new(start, period);
        let mut random = fastrand::Rng::with_seed(1);
        let mut releases = 0;
        for _ in 0..100_000 {
            let now = schedule.release_ns + random.u64(0..3 * period);
            releases += 1 + schedule.advance(now);
            assert_eq!(schedule.release_ns, start + releases * period);
            assert!((now..=now + period).contains(&schedule.release_ns));
        }
    }

    #[test]
    fn only_releases_that_have_passed_are_overruns() {
        for (now, skipped) in [(100, 0), (109, 0), (110, 0), (111, 1), (135, 3)] {
            assert_eq!(Schedule::new(100, 10).advance(now), skipped, "{now}");
        }
    }

    #[test]
    fn the_spin_covers_the_boards_wake_ups_and_no_more() {
        let settled = |mut spin: Spin, lates_us: std::ops::Range<u64>| {
            let mut random = fastrand::Rng::with_seed(1);
            (0..20_000).for_each(|_| spin.overslept(1000 * random.u64(lates_us.clone())));
            spin
        };
        let slow = settled(Spin::new(MS, None), 0..120);
        assert!((110_000..150_000).contains(&slow.length_ns), "{slow:?}");
        assert_eq!([0..20, 300..5000].map(|lates_us| settled(slow, lates_us).length_ns), [50_000; 2]);
        assert_eq!(settled(Spin::new(MS / 10, None), 0..120).length_ns, 25_000);
        assert_eq!(settled(Spin::new(MS, Some(7_000)), 0..120).length_ns, 7_000);
    }

    #[test]
    fn a_stall_is_throttling_only_for_a_thread_that_hardly_sleeps() {
        let throttled = |sleep_ns| {
            let (mut watch, mut now) = (ThrottleWatch::new(0), 0);
            let tick = |&tick: &u64| {
                let stall = if tick % 950 == 0 { 50 * MS } else { 0 };
                now += MS + stall;
                watch.slept(sleep_ns);
                watch.ticked(now, 20_000 + stall)
            };
            (1..=3000).filter(tick).count()
        };
        assert_eq!([throttled(0), throttled(MS / 50), throttled(MS / 2)], [3, 3, 0]);
    }
}
