//! The loop on the tick thread.
//!
//! Nothing here allocates, frees, locks or touches new memory, and the only system call is the sleep
//! between ticks. Commands and checkpoints are served between ticks and during waits, never between a
//! release and its commit.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use tickwell_store::Checkpointer;

use super::handle::Signals;
use super::merge::Merger;
use super::policy::{GapWatch, Halt};
use super::pumps::Flow;
use super::queue::End;
use super::schedule::{Schedule, Spin, ThrottleWatch};
use super::tally::{Counts, Durations};
use crate::control::Order;
use crate::engine::Engine;
use crate::record::{Cause, Recorder};
use crate::sys::{clock, heap, seccomp};
use crate::trace::{Stamp, Tracer};
use crate::{Fault, Step};

/// The longest sleep, so that a slow app still answers commands and stops promptly.
const LONGEST_SLEEP_NS: u64 = 20_000_000;
/// How often a queue is looked at while it is empty or full.
pub(super) const POLL_NS: u64 = 100_000;
/// How many samples of a live sensor may wait at a release. The second absorbs jitter; more would only
/// add latency.
const LIVE_BACKLOG: usize = 2;

/// A row of inputs.
pub(super) struct Sample {
    pub(super) time: Duration,
    /// When it was queued.
    pub(super) arrival_ns: u64,
    /// Whether a stale sensor has a part in it.
    pub(super) is_stale: bool,
    pub(super) values: Vec<f32>,
}

/// A row of outputs.
pub(super) struct Output {
    pub(super) step: Step,
    /// When its tick was due.
    pub(super) due_ns: u64,
    pub(super) values: Vec<f32>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Timer {
    pub(super) period_ns: u64,
    pub(super) spin_ns: Option<u64>,
}

/// Everything that the tick thread owns.
pub(super) struct Ticker {
    pub(super) engine: Engine,
    pub(super) samples: End<Sample>,
    pub(super) flow: Arc<Flow>,
    /// Fills `samples`, if the app's own sensors feed the run.
    pub(super) merger: Option<Merger>,
    pub(super) gaps: Option<GapWatch>,
    pub(super) stops_on_overrun: bool,
    pub(super) halt: Option<Halt>,
    pub(super) outputs: End<Output>,
    /// A queue for each actuator. A tick never waits for one.
    pub(super) outlets: Vec<End<Output>>,
    pub(super) orders: Option<End<Order>>,
    pub(super) tap: Option<Checkpointer>,
    pub(super) recorder: Option<Recorder>,
    pub(super) tracer: Option<Tracer>,
    pub(super) signals: Arc<Signals>,
    pub(super) timer: Option<Timer>,
    pub(super) budget_ns: Option<u64>,
    pub(super) limit: u64,
    /// Whether to drop what does not fit a queue, rather than wait.
    pub(super) live: bool,
    pub(super) strict: bool,
    /// Runs inside each tick, for tests of the guards.
    pub(super) probe: Option<fn(u64)>,
    pub(super) counts: Counts,
    pub(super) step_ns: Durations,
    pub(super) wake_ns: Durations,
}

impl Ticker {
    /// Ticks until the limit, the sensor's end, a stop or, if strict, a breach.
    pub(super) fn run(&mut self) {
        let heap_calls = heap::calls();
        let mut pacing = None;
        while self.counts.ticks < self.limit && self.serve() {
            let go_on = match (&mut pacing, self.timer) {
                (Some((schedule, spin, watch)), Some(timer)) => self.timed_tick(timer, schedule, spin, watch),
                _ if !self.is_ready() => {
                    clock::nap(POLL_NS);
                    true
                }
                // The grid starts once the first sample is there.
                (None, Some(timer)) => {
                    let now_ns = clock::now_ns();
                    let spin = Spin::new(timer.period_ns, timer.spin_ns);
                    pacing = Some((Schedule::new(now_ns, timer.period_ns), spin, ThrottleWatch::new(now_ns)));
                    true
                }
                (_, None) => self.tick(None).is_some(),
            };
            if let Some(tracer) = &mut self.tracer {
                tracer.publish(&self.counts, self.merger.as_ref().map_or(0, Merger::skipped));
            }
            let breached = self.strict && (heap::calls() != heap_calls || seccomp::violation().is_some());
            if !go_on || breached {
                break;
            }
        }
    }

    /// Does the work that falls between ticks, and says whether there may be another.
    fn serve(&mut self) -> bool {
        let Self { engine, counts, step_ns, .. } = self;
        let obey = |order: &mut Order| order.obey(engine, counts, step_ns.max_ns());
        let change = self.orders.as_mut().and_then(|orders| orders.pass(obey)).flatten();
        if let Some(recorder) = &mut self.recorder {
            recorder.follow(&mut self.engine.memories);
            change.into_iter().for_each(|cause| recorder.restate(cause, &self.engine));
        }
        if let Some(tap) = &mut self.tap {
            self.engine.offer(tap);
        }
        let exhausted = match &self.merger {
            Some(merger) => merger.is_exhausted(),
            None => self.flow.ended.is_raised() && !self.samples.is_ready(),
        };
        if exhausted || self.signals.stop.is_raised() {
            return false;
        }
        self.halt = self.merger.as_mut().and_then(|merger| merger.collect().err());
        self.halt.is_none()
    }

    /// Whether there is a sample and, unless things may be dropped, room for what a tick gives.
    fn is_ready(&self) -> bool {
        let has_room = || self.outputs.is_ready() && self.recorder.as_ref().is_none_or(Recorder::is_ready);
        self.has_sample() && (self.live || (has_room() && self.tracer.as_ref().is_none_or(Tracer::is_ready)))
    }

    fn has_sample(&self) -> bool {
        self.merger.as_ref().map_or(self.samples.is_ready(), Merger::is_ready)
    }

    /// Sleeps towards the next release and, if that gets there, ticks. Says whether to go on.
    fn timed_tick(
        &mut self,
        timer: Timer,
        schedule: &mut Schedule,
        spin: &mut Spin,
        watch: &mut ThrottleWatch,
    ) -> bool {
        let (release_ns, now_ns) = (schedule.release_ns, clock::now_ns());
        self.signals.next_release_ns.store(release_ns, Release);
        let sleep_ns = release_ns.saturating_sub(now_ns).saturating_sub(spin.length_ns);
        if sleep_ns > 0 {
            watch.slept(sleep_ns.min(LONGEST_SLEEP_NS));
            clock::sleep_until(now_ns + sleep_ns.min(LONGEST_SLEEP_NS));
            if sleep_ns > LONGEST_SLEEP_NS {
                return true;
            }
            spin.overslept(clock::now_ns().saturating_sub(now_ns + sleep_ns));
        }
        // No pause instruction here: a hypervisor takes a run of them as a reason to take the CPU away.
        while clock::now_ns() < release_ns {}
        if !self.is_ready() {
            if !self.has_sample() {
                self.tracer.iter_mut().for_each(|tracer| tracer.starved(release_ns));
            }
            // So short a period leaves no time to sleep, and the thread that is behind may need this core.
            if timer.period_ns < POLL_NS {
                watch.slept(POLL_NS);
                clock::nap(POLL_NS);
            }
            self.counts.idle_releases += 1 + schedule.advance(clock::now_ns());
            return true;
        }
        let Some(commit_ns) = self.tick(Some(release_ns)) else { return false };
        self.counts.throttled += u64::from(watch.ticked(commit_ns, commit_ns - release_ns));
        self.counts.overruns += schedule.advance(clock::now_ns());
        self.halt = (self.stops_on_overrun && self.counts.overruns > 0).then_some(Halt::Overrun);
        self.halt.is_none()
    }

    /// Takes the sample for a tick, with the clock's policies applied to it and to the state.
    fn next_sample(&mut self, release_ns: Option<u64>) -> Result<Option<Sample>, Halt> {
        self.merger.iter_mut().try_for_each(|merger| merger.assemble(release_ns))?;
        while self.live && release_ns.is_some() && self.samples.waiting() > LIVE_BACKLOG {
            self.samples.pass(|_| self.counts.stale_inputs += 1);
        }
        let Some(mut sample) = self.samples.take() else { return Ok(None) };
        match self.gaps.as_mut().map_or(Ok(false), |gaps| gaps.admit(&mut sample)) {
            Ok(false) => {}
            Ok(true) => {
                self.engine.machine.reset();
                self.recorder.iter_mut().for_each(|recorder| recorder.restate(Cause::Reset, &self.engine));
            }
            Err(halt) => {
                // Dropping it would free memory.
                self.samples.give(sample);
                return Err(halt);
            }
        }
        Ok(Some(sample))
    }

    /// One tick on the next sample. Gives the time of its commit, or `None` if it is to be the last.
    fn tick(&mut self, release_ns: Option<u64>) -> Option<u64> {
        let sample = self.next_sample(release_ns).inspect_err(|&halt| self.halt = Some(halt)).ok()??;
        if let Some(recorder) = &mut self.recorder {
            recorder.prepare(&self.engine);
        }
        self.engine.set_input(&sample.values);

        let start_ns = clock::now_ns();
        if let Some(probe) = self.probe {
            probe(self.counts.ticks);
        }
        let marks = self.tracer.as_mut().map(|tracer| &mut tracer.marks);
        let (step, rejection) = self.engine.step_marked(sample.time, marks);
        let commit_ns = clock::now_ns();

        let values = self.engine.machine.output();
        let due_ns = release_ns.unwrap_or(if self.live { sample.arrival_ns } else { start_ns });
        let fill = |output: &mut Output| {
            (output.step, output.due_ns) = (step, due_ns);
            output.values.copy_from_slice(values);
        };
        self.outlets.iter_mut().for_each(|outlet| _ = outlet.pass(fill));
        let sent = self.outputs.pass(fill);
        if let Some(recorder) = &mut self.recorder {
            recorder.record(step, &sample.values, values);
        }
        if let Some(tracer) = &mut self.tracer {
            let stamp = Stamp { step, release_ns, start_ns, commit_ns, output_dropped: sent.is_none() };
            match &self.merger {
                Some(merger) => tracer.ticked(stamp, merger.arrivals()),
                None => tracer.ticked(stamp, [sample.arrival_ns].into_iter()),
            }
        }
        self.samples.give(sample);

        self.counts.dropped_outputs += u64::from(sent.is_none());
        self.count(release_ns, start_ns, commit_ns);
        if let Some(rejection) = rejection {
            self.counts.rejected_ticks += 1;
            self.counts.stale_ticks += u64::from(rejection.fault == Fault::SensorStale);
            self.counts.last_rejection = Some((step.tick, rejection));
            self.counts.first_rejection.get_or_insert((step.tick, rejection));
        }
        (!step.stop).then_some(commit_ns)
    }

    fn count(&mut self, release_ns: Option<u64>, start_ns: u64, commit_ns: u64) {
        self.step_ns.add(commit_ns - start_ns);
        if let Some(release_ns) = release_ns {
            self.wake_ns.add(start_ns - release_ns);
        }
        let latency_ns = commit_ns - release_ns.unwrap_or(start_ns);
        self.counts.deadline_misses += u64::from(self.budget_ns.is_some_and(|budget| latency_ns > budget));
        self.counts.ticks += 1;
        self.signals.ticks.store(self.counts.ticks, Relaxed);
    }
}
