//! What the kernel counted for the tick thread, and which ticks it is laid to.
//!
//! The tick thread may make no system call, and a profiler's events need privileges. So the trace thread reads
//! the thread's counts in /proc whenever it takes a batch of ticks, and shares their growth out within the batch.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use tickwell_log::trace::Tick;

/// The most that an undisturbed wake-up is taken to spend in the run queue.
const MOST_USUAL_WAIT_NS: u64 = 20_000;

/// Counts that only grow.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    /// Time for which the thread was ready, and not running.
    pub(super) waited_ns: u64,
    /// How often it was given its core.
    pub(super) turns: u64,
    pub(super) page_faults: u64,
    /// Time for which its control group was over its CPU quota.
    pub(super) throttled_ns: u64,
}

/// The files that hold one thread's counts.
#[derive(Debug)]
pub(super) struct UsageFiles {
    scheduler: File,
    status: File,
    quota: Option<File>,
}

fn reread<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a str> {
    let len = file.read_at(buffer, 0).ok()?;
    str::from_utf8(&buffer[..len]).ok()
}

impl UsageFiles {
    pub(super) fn of_this_thread() -> Option<Self> {
        let open = |name| File::open(format!("/proc/thread-self/{name}")).ok();
        Some(Self { scheduler: open("schedstat")?, status: open("stat")?, quota: quota_counts() })
    }

    pub(super) fn read(&self) -> Option<Usage> {
        let buffer = &mut [0; 1024];
        let field = |text: &str, index| text.split_whitespace().nth(index)?.parse::<u64>().ok();
        let scheduler = reread(&self.scheduler, buffer)?;
        // A kernel that keeps no such counts gives zeros.
        let (waited_ns, turns) = (field(scheduler, 1)?, field(scheduler, 2).filter(|&turns| turns > 0)?);
        let (_, status) = reread(&self.status, buffer)?.rsplit_once(')')?;
        let page_faults = field(status, 7)? + field(status, 9)?;
        let throttled_us = |quota| field(reread(quota, buffer)?.split_once("throttled_usec")?.1, 0);
        let throttled_ns = self.quota.as_ref().and_then(throttled_us).unwrap_or(0).saturating_mul(1000);
        Some(Usage { waited_ns, turns, page_faults, throttled_ns })
    }
}

/// The counts of the process's control group, if that has a CPU quota, as a container's may.
fn quota_counts() -> Option<File> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let folder = format!("/sys/fs/cgroup{}", groups.lines().find_map(|line| line.strip_prefix("0::"))?);
    fs::read_to_string(format!("{folder}/cpu.max")).ok().filter(|quota| !quota.starts_with("max"))?;
    File::open(format!("{folder}/cpu.stat")).ok()
}

#[derive(Debug)]
pub(super) struct Attribution {
    /// The last reading, and its time.
    pub(super) last: Usage,
    read_ns: u64,
    /// What the last batch could not account for. It may belong to a tick that was then under way.
    left: Usage,
    usual_wait_ns: u64,
    least_latency_ns: u64,
}

impl Attribution {
    pub(super) fn new(last: Usage) -> Self {
        Self {
            last,
            read_ns: 0,
            left: Usage::default(),
            usual_wait_ns: MOST_USUAL_WAIT_NS,
            least_latency_ns: u64::MAX,
        }
    }

    /// Lays what was counted up to `now_ns` to `ticks`, which are those that ended since the last call.
    pub(super) fn share(&mut self, usage: Usage, now_ns: u64, ticks: &mut [&mut Tick]) {
        let grown = |field: fn(&Usage) -> u64| field(&usage).saturating_sub(field(&self.last));
        let (waited_ns, turns) = (grown(|usage| usage.waited_ns), grown(|usage| usage.turns));
        let (mut page_faults, mut throttled_ns) = (grown(|u| u.page_faults), grown(|u| u.throttled_ns));
        // Every wake-up spends a little time in the run queue, with nothing else on the core.
        self.usual_wait_ns = self.usual_wait_ns.min((2 * waited_ns).checked_div(turns).unwrap_or(u64::MAX));
        let mut waited_ns = waited_ns.saturating_sub(turns * self.usual_wait_ns);
        for tick in ticks.iter_mut() {
            tick.has_evidence = true;
            self.least_latency_ns = self.least_latency_ns.min(tick.latency_ns());
        }
        let new_faults = page_faults;
        if let Some(first) = ticks.first().filter(|first| first.release_ns < self.read_ns) {
            waited_ns += self.left.waited_ns.min(first.latency_ns());
            throttled_ns += self.left.throttled_ns.min(first.latency_ns());
            page_faults +=
                if first.release_ns + first.wake_ns < self.read_ns { self.left.page_faults } else { 0 };
        }
        if page_faults > 0 {
            let longest_ns = ticks.iter().map(|tick| tick.step_ns()).max().unwrap_or(0);
            ticks.sort_by_cached_key(|tick| Reverse(tick.step_ns()));
            let suspects = ticks.iter_mut().take_while(|tick| tick.step_ns() >= longest_ns / 2);
            suspects.take(page_faults as usize).for_each(|tick| tick.page_faults = page_faults);
        }
        if waited_ns > 0 || throttled_ns > 0 {
            ticks.sort_by_cached_key(|tick| Reverse(tick.latency_ns()));
            for tick in ticks.iter_mut() {
                // A delay is laid to the slowest tick whose lateness it would mostly explain.
                let excess_ns = tick.latency_ns() - self.least_latency_ns;
                let claim = |left_ns: &mut u64| {
                    let share_ns = if *left_ns >= excess_ns / 2 { excess_ns.min(*left_ns) } else { 0 };
                    *left_ns -= share_ns;
                    share_ns
                };
                tick.waited_ns = claim(&mut waited_ns);
                // A quota is enforced in slices of milliseconds.
                tick.throttled |= excess_ns > 1_000_000 && claim(&mut throttled_ns) > 0;
            }
        }
        self.left = Usage { waited_ns, turns: 0, page_faults: new_faults, throttled_ns };
        (self.last, self.read_ns) = (usage, now_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn tick(release_ns: u64, wake_ns: u64, step_ns: u64) -> Tick {
        Tick { release_ns, wake_ns, spans_ns: vec![step_ns], ..Tick::default() }
    }

    fn share(attribution: &mut Attribution, usage: Usage, now_ns: u64, ticks: &mut [Tick]) {
        attribution.share(usage, now_ns, &mut ticks.iter_mut().collect::<Vec<_>>());
    }

    #[test]
    fn a_wait_goes_to_the_tick_that_it_explains_and_a_fault_to_the_longest_step() {
        let mut ticks = [tick(0, 0, 1000), tick(MS, 2 * MS, 1000), tick(4 * MS, 0, 10 * MS)];
        let usage = Usage { waited_ns: 2 * MS + 60_000, turns: 3, page_faults: 4, throttled_ns: 0 };
        share(&mut Attribution::new(Usage::default()), usage, 20 * MS, &mut ticks);
        let found = ticks.map(|tick| (tick.waited_ns, tick.page_faults, tick.throttled));
        assert_eq!(found, [(0, 0, false), (2 * MS, 0, false), (0, 4, false)]);
    }

    #[test]
    fn the_run_queue_of_ordinary_wake_ups_is_no_preemption() {
        let mut ticks: Vec<_> =
            (0..10).map(|n| tick(n * MS, 0, if n == 5 { 40_000 } else { 1000 })).collect();
        let usage = Usage { waited_ns: 30_000, turns: 10, ..Usage::default() };
        share(&mut Attribution::new(Usage::default()), usage, 20 * MS, &mut ticks);
        assert!(ticks.iter().all(|tick| tick.has_evidence && tick.waited_ns == 0));
    }

    #[test]
    fn what_was_counted_during_a_tick_waits_for_that_tick_and_no_other() {
        let usage = Usage { waited_ns: 9 * MS, turns: 1, page_faults: 1, throttled_ns: 9 * MS };
        for (release_ns, expected) in [(MS, (true, 1, true)), (11 * MS, (false, 0, false))] {
            let mut attribution = Attribution::new(Usage::default());
            share(&mut attribution, usage, 10 * MS, &mut [tick(0, 0, 1000)]);
            let mut later = [tick(release_ns, 0, 10 * MS)];
            share(&mut attribution, usage, 30 * MS, &mut later);
            assert_eq!((later[0].waited_ns > 8 * MS, later[0].page_faults, later[0].throttled), expected);
        }
    }
}
