//! The tick thread's end. Within a tick it only reads the CPU's counter, once for each span; the slots are
//! queued after the commit, all of a tick's or none.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rtrb::Producer;
use tickwell_log::trace::{Counter, rejection_number};
use tickwell_plan::{Cores, Fault, Frame, Isa, Oracle, Plan};
use tickwell_tick::ModeStatus;

use super::reporter::Shared;
use super::usage::UsageFiles;
use crate::io::Step;
use crate::sys::clock;
use crate::sys::memory::Pages;
use crate::tally::Counts;

pub(super) const MARKS_PER_SLOT: usize = 7;
/// A tick may be followed by a count of each kind that the tick thread keeps.
const COUNTERS: [Counter; 3] = [Counter::Overruns, Counter::IdleReleases, Counter::DroppedInputs];
/// And by this many changes of the mode: its own, and a request's.
const MODE_CHANGES: usize = 2;
/// Idle releases are queued with the next tick, or once there are this many.
const IDLE_BATCH: u64 = 100;
/// How long the thread outlives its loop at most, so that the kernel's counts for it can still be read.
const LINGER_NS: u64 = 100_000_000;
const LINGER_POLL_NS: u64 = 200_000;

/// Runs at the end of each span but the last, with the tick's number and the span's index.
pub type SpanProbe = fn(u64, usize);

/// What goes through the queue. A tick is followed by its marks.
#[derive(Clone, Copy, Debug)]
pub(super) enum Slot {
    Tick(Timed),
    Marks([u64; MARKS_PER_SLOT]),
    Count { at_ns: u64, counter: Counter, amount: u64 },
    Mode { at_ns: u64, tick: u64, status: ModeStatus },
}

const _: () = assert!(size_of::<Slot>() == 64);

#[derive(Clone, Copy, Debug)]
pub(super) struct Timed {
    pub(super) number: u64,
    pub(super) sensor_ns: u64,
    pub(super) arrival_ns: u64,
    pub(super) late_ns: u64,
    pub(super) release_ns: u64,
    pub(super) start_ns: u64,
    pub(super) commit_ns: u64,
    pub(super) rejection: u8,
    pub(super) throttled: bool,
    pub(super) output_dropped: bool,
}

/// What the loop knows of a tick that has just ended.
pub(crate) struct Stamp {
    pub(crate) step: Step,
    pub(crate) arrival_ns: u64,
    pub(crate) release_ns: Option<u64>,
    pub(crate) start_ns: u64,
    pub(crate) commit_ns: u64,
    pub(crate) output_dropped: bool,
}

/// The CPU's counter at the start of the present step, and at the end of each of its spans.
pub(crate) struct Marks {
    /// The kernels after which a span ends inside the plan, and then `usize::MAX`.
    boundaries: Vec<usize>,
    counts: Vec<[u64; MARKS_PER_SLOT]>,
    made: usize,
    probe: Option<SpanProbe>,
}

impl Marks {
    #[inline]
    pub(crate) fn begin(&mut self) {
        (self.counts[0][0], self.made) = (clock::count(), 1);
    }

    /// A rejected tick stops short, and the spans that it did not reach take no time.
    #[inline]
    pub(crate) fn end(&mut self) {
        self.counts.as_flattened_mut()[self.made..].fill(clock::count());
    }

    /// Runs the plan for a tick, between the marks that end the input check and the last stage.
    #[inline]
    pub(crate) fn run(
        &mut self,
        plan: &Plan<Pages<u32>>,
        on: (Isa, &dyn Cores),
        frame: Frame<'_>,
        oracle: &mut dyn Oracle,
        tick: u64,
    ) -> Result<(), Fault> {
        self.mark(tick);
        let result = match self.boundaries.len() {
            1 => plan.run_asking(on, frame, oracle),
            _ => plan.run_observed(on, frame, oracle, &mut |kernel| {
                if kernel == self.boundaries[self.made - 2] {
                    self.mark(tick);
                }
                self.boundaries[self.made - 2]
            }),
        };
        self.mark(tick);
        result
    }

    #[inline]
    fn mark(&mut self, tick: u64) {
        if let Some(probe) = self.probe {
            probe(tick, self.made - 1);
        }
        self.counts.as_flattened_mut()[self.made] = clock::count();
        self.made += 1;
    }
}

/// When a live sensor's samples are expected.
#[derive(Clone, Copy, Debug)]
pub(super) struct Expectation {
    pub(super) period_ns: Option<u64>,
    /// Whether its samples release the ticks.
    pub(super) is_clock: bool,
}

pub(crate) struct Tracer {
    pub(crate) marks: Marks,
    slots: Producer<Slot>,
    shared: Arc<Shared>,
    /// One for each sensor, or none if samples are read ahead.
    expectations: Vec<Expectation>,
    /// Whether the loop is to wait for room, since it keeps to no clock.
    waits: bool,
    ended: Option<Timed>,
    last_commit_ns: Option<u64>,
    /// The first release since the last tick that found no sample.
    starved_since_ns: Option<u64>,
    /// The counts that have been queued, in the order of [`COUNTERS`].
    queued: [u64; 3],
    throttled: u64,
}

impl Tracer {
    pub(super) fn new(
        slots: Producer<Slot>,
        shared: Arc<Shared>,
        boundaries: &[usize],
        expectations: Vec<Expectation>,
        waits: bool,
        probe: Option<SpanProbe>,
    ) -> Self {
        let marks = Marks {
            boundaries: [boundaries, &[usize::MAX]].concat(),
            // Not zeros, so that their pages are touched.
            counts: vec![[u64::MAX; MARKS_PER_SLOT]; (boundaries.len() + 4).div_ceil(MARKS_PER_SLOT)],
            made: 0,
            probe,
        };
        Self {
            marks,
            slots,
            shared,
            expectations,
            waits,
            ended: None,
            last_commit_ns: None,
            starved_since_ns: None,
            queued: [0; 3],
            throttled: 0,
        }
    }

    /// Opens the kernel's counts for the calling thread. This makes system calls.
    pub(crate) fn introduce(&self) {
        let _ = self.shared.usage_files.set(UsageFiles::of_this_thread());
    }

    /// Says how many page faults the thread took before its loop.
    pub(crate) fn begin(&self, page_faults: u64) {
        self.shared.early_faults.store(page_faults, Relaxed);
    }

    /// Whether the loop may go on to a tick.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        !self.waits || self.slots.slots() > self.marks.counts.len() + COUNTERS.len() + MODE_CHANGES
    }

    /// Queues a new mode, which holds as the tick of this number begins.
    pub(crate) fn changed_mode(&mut self, tick: u64, status: ModeStatus) {
        if self.slots.push(Slot::Mode { at_ns: clock::now_ns(), tick, status }).is_err() {
            self.shared.lost.fetch_add(1, Relaxed);
        }
    }

    /// Notes a release that found no sample.
    pub(crate) fn starved(&mut self, release_ns: u64) {
        self.starved_since_ns.get_or_insert(release_ns);
    }

    /// Notes a tick, for the next [`publish`](Self::publish). `arrivals` has each sensor's latest.
    #[inline]
    pub(crate) fn ticked(&mut self, stamp: Stamp, arrivals: impl Iterator<Item = u64>) {
        let Stamp { step, arrival_ns, release_ns, start_ns, commit_ns, output_dropped } = stamp;
        let due_ns = release_ns.unwrap_or(start_ns);
        let mut late_ns = self.starved_since_ns.take().map_or(0, |since_ns| due_ns - since_ns);
        for (arrival_ns, &Expectation { period_ns, is_clock }) in arrivals.zip(&self.expectations) {
            let silence_ns = match is_clock {
                true => arrival_ns.saturating_sub(self.last_commit_ns.unwrap_or(arrival_ns)),
                false => due_ns.saturating_sub(arrival_ns),
            };
            // Less than a whole period is jitter.
            if let Some(period_ns) = period_ns.filter(|&period_ns| silence_ns / 2 > period_ns) {
                late_ns = late_ns.max(silence_ns - period_ns);
            }
        }
        self.last_commit_ns = Some(commit_ns);
        self.ended = Some(Timed {
            number: step.tick,
            sensor_ns: clock::nanoseconds(step.time),
            arrival_ns,
            late_ns,
            release_ns: due_ns,
            start_ns,
            commit_ns,
            rejection: step.fault.map_or(0, rejection_number),
            throttled: false,
            output_dropped,
        });
    }

    /// Queues the tick that has ended, if one has, and what was counted since the one before.
    #[inline]
    pub(crate) fn publish(&mut self, counts: &Counts) {
        let at_ns = match self.ended.take() {
            Some(tick) => {
                let throttled = std::mem::replace(&mut self.throttled, counts.throttled) != counts.throttled;
                self.queue(Timed { throttled, ..tick });
                tick.commit_ns
            }
            // A sensor that stays silent is to show before the run ends.
            None if counts.idle_releases >= self.queued[Counter::IdleReleases as usize] + IDLE_BATCH => {
                clock::now_ns()
            }
            None => return,
        };
        let counts = [counts.overruns, counts.idle_releases, counts.stale_inputs];
        for ((counter, count), queued) in COUNTERS.into_iter().zip(counts).zip(&mut self.queued) {
            // A count that finds no room goes with a later one.
            if count > *queued
                && self.slots.push(Slot::Count { at_ns, counter, amount: count - *queued }).is_ok()
            {
                *queued = count;
            }
        }
    }

    #[inline]
    fn queue(&mut self, tick: Timed) {
        let marks = self.marks.counts.iter().map(|&marks| Slot::Marks(marks));
        match self.slots.write_chunk_uninit(1 + marks.len()) {
            Ok(chunk) => _ = chunk.fill_from_iter(std::iter::once(Slot::Tick(tick)).chain(marks)),
            Err(_) => _ = self.shared.lost.fetch_add(1, Relaxed),
        }
    }

    /// Waits a short while for the trace thread to take the last ticks.
    pub(crate) fn linger(&self) {
        let until_ns = clock::now_ns() + LINGER_NS;
        while self.slots.slots() < self.slots.buffer().capacity() && clock::now_ns() < until_ns {
            clock::nap(LINGER_POLL_NS);
        }
    }
}

#[cfg(test)]
mod tests {
    use rtrb::{Consumer, RingBuffer};

    use super::*;

    const MS: u64 = 1_000_000;

    fn tracer(slots: usize, expectations: Vec<Expectation>) -> (Tracer, Consumer<Slot>) {
        let (sent, taken) = RingBuffer::new(slots);
        (Tracer::new(sent, Arc::default(), &[], expectations, false, None), taken)
    }

    fn stamp(start_ns: u64, commit_ns: u64) -> Stamp {
        let step = Step::default();
        Stamp { step, arrival_ns: start_ns, release_ns: None, start_ns, commit_ns, output_dropped: false }
    }

    #[test]
    fn a_tick_that_finds_no_room_is_counted_and_a_count_waits() {
        let (mut tracer, mut taken) = tracer(4, Vec::new());
        for overruns in [0, 0, 1, 2, 3] {
            tracer.ticked(stamp(0, 1), [].into_iter());
            tracer.publish(&Counts { overruns, ..Counts::default() });
        }
        assert_eq!(tracer.shared.lost.load(Relaxed), 3);
        taken.read_chunk(4).unwrap().commit_all();
        tracer.publish(&Counts { overruns: 3, idle_releases: IDLE_BATCH, ..Counts::default() });
        assert!(matches!(taken.pop(), Ok(Slot::Count { counter: Counter::Overruns, amount: 3, .. })));
        assert!(matches!(
            taken.pop(),
            Ok(Slot::Count { counter: Counter::IdleReleases, amount: IDLE_BATCH, .. })
        ));
    }

    #[test]
    fn a_live_sample_is_late_once_a_whole_period_has_gone_missing() {
        let expected = |period_ms: u64, is_clock| Expectation { period_ns: Some(period_ms * MS), is_clock };
        let (mut tracer, _taken) = tracer(4, vec![expected(10, true), expected(100, false)]);
        // The arrivals of the clock's sample and of the other, the commit, and how late the tick's input was.
        let ticks = [
            ([500, 500], 501, 0),
            ([515, 500], 516, 0),
            ([566, 500], 567, 40),
            // A long step is not the sensor's fault.
            ([576, 570], 660, 0),
            ([656, 570], 790, 0),
            ([786, 570], 791, 120),
        ];
        let mut free_ms = 0;
        for (arrivals_ms, commit_ms, late_ms) in ticks {
            let start_ms = arrivals_ms[0].max(std::mem::replace(&mut free_ms, commit_ms));
            tracer.ticked(stamp(start_ms * MS, commit_ms * MS), arrivals_ms.map(|ms| ms * MS).into_iter());
            assert_eq!(tracer.ended.unwrap().late_ns, late_ms * MS);
        }
    }
}
