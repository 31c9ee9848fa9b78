//! The loop on a task's tick thread: when to run the step, and who gets its results.
//!
//! Nothing here allocates, frees, locks or touches new memory. The only system calls are the wait between ticks, and
//! those that wake whoever takes an output, after its commit. Commands and checkpoints are served between ticks and
//! during waits, never between a release and its commit.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tickwell_bundle::devices::is_measured;
use tickwell_store::Checkpointer;
use tickwell_tick::{Begun, Fault, Halt, ModeRequest, Moment};

use super::inputs::{Feeding, Inputs};
use super::pumps::Output;
use super::schedule::{POLL_NS, Pacer, SampleWait, Timer};
use crate::control::Order;
use crate::engine::Engine;
use crate::handle::Signals;
use crate::modes::ModeDesk;
use crate::options::{Options, Pace};
use crate::queue::End;
use crate::record::{Cause, Recorder};
use crate::sys::bell::Bell;
use crate::sys::{clock, heap, seccomp};
use crate::tally::{Counts, Durations};
use crate::trace::{Deliveries, Stamp, Tracer};

/// The longest wait for a sample, after which commands, checkpoints and silent sensors are seen to.
const IDLE_NS: u64 = 5_000_000;

/// What the main task notes of another's results, at the commit of the first tick that reads each.
pub(super) struct Results {
    /// The times since their samples.
    pub(super) latency_ns: Durations,
    pub(super) trace: Option<Deliveries>,
}

/// Everything that the tick thread owns.
pub(super) struct Ticker {
    pub(super) engine: Engine,
    pub(super) inputs: Inputs,
    pub(super) halt: Option<Halt>,
    /// The sink's queue. Only the main task is sure to have one.
    pub(super) outputs: Option<End<Output>>,
    /// A queue for each actuator, and its bell. A tick never waits for one.
    pub(super) outlets: Vec<(End<Output>, Arc<Bell>)>,
    pub(super) orders: Option<End<Order>>,
    pub(super) modes: Option<ModeDesk>,
    /// When the run ends at the latest, once it has been told to and its outputs ramp to their safe values.
    end_ns: Option<u64>,
    pub(super) checkpointer: Option<Checkpointer>,
    pub(super) recorder: Option<Recorder>,
    pub(super) tracer: Option<Tracer>,
    pub(super) signals: Arc<Signals>,
    pub(super) timer: Option<Timer>,
    /// Set if samples come at a known rate, and their threads have another core than this.
    pub(super) sample_wait: Option<SampleWait>,
    /// Whether someone waits for each result, so that threads wake each other for every sample and output.
    pub(super) is_prompt: bool,
    pub(super) budget_ns: Option<u64>,
    pub(super) limit: u64,
    pub(super) strict: bool,
    /// Runs inside each tick.
    pub(super) probe: Option<fn(u64)>,
    pub(super) counts: Counts,
    pub(super) step_ns: Durations,
    pub(super) wake_ns: Durations,
    /// For each other task, if this is the main one.
    pub(super) results: Vec<Results>,
    /// The time of the tick whose turn it is, in a task that takes turns and has no sensor.
    turn_ns: Option<u64>,
    /// Whether it has no samples of its own to end with, and so ends with those of the other tasks.
    is_endless: bool,
}

impl Ticker {
    /// One with no sensors and no files yet.
    pub(super) fn new(
        engine: Engine,
        outputs: Option<End<Output>>,
        signals: Arc<Signals>,
        timer: Option<Timer>,
        options: &Options,
    ) -> Self {
        let (app, exchange) = (engine.bundle.app(), &engine.exchange);
        let is_main = exchange.task == 0;
        let results = (0..exchange.others()).filter(|_| is_main);
        Self {
            inputs: Inputs::new(app, Vec::new(), Feeding::default()),
            halt: None,
            outputs,
            outlets: Vec::new(),
            orders: None,
            modes: None,
            end_ns: None,
            checkpointer: None,
            recorder: None,
            tracer: None,
            signals,
            timer,
            sample_wait: None,
            is_prompt: options.pace == Pace::Live,
            budget_ns: app.tick.budget_ns.or(app.tick.period_ns),
            limit: options.ticks.filter(|_| is_main).unwrap_or(u64::MAX),
            strict: options.strict,
            probe: None,
            counts: Counts::default(),
            step_ns: Durations::new(),
            wake_ns: Durations::new(),
            results: results.map(|_| Results { latency_ns: Durations::new(), trace: None }).collect(),
            turn_ns: None,
            is_endless: is_main
                && app.inputs.iter().all(|input| !is_measured(input) || exchange.fills(&input.port)),
            engine,
        }
    }

    /// Ticks until the limit, the sensor's end, a stop or, if strict, a breach.
    pub(super) fn run(&mut self) {
        let (heap_calls, mut pacer) = (heap::calls(), None);
        while self.counts.ticks < self.limit && !self.counts.is_stopped_by_fault() && self.serve() {
            let result = match (&mut pacer, self.timer) {
                (Some(pacer), _) => self.timed_tick(pacer),
                // The grid starts once the first sample is there.
                (None, Some(timer)) if self.is_ready() => self.timed_tick(pacer.insert(Pacer::new(timer))),
                (None, _) => self.untimed_tick(),
            };
            self.counts.stale_inputs = self.inputs.missed;
            self.tracer.iter_mut().for_each(|tracer| tracer.publish(&self.counts));
            self.halt = result.err();
            self.halt.into_iter().for_each(|halt| _ = self.engine.machine.halt(halt));
            self.publish_mode();
            let breached = self.strict && (heap::calls() != heap_calls || seccomp::violation().is_some());
            if self.halt.is_some() || breached {
                return;
            }
        }
        self.publish_mode();
        let is_orderly = self.engine.exchange.task == 0 && self.halt.is_none();
        while is_orderly && !self.engine.exchange.wind_up() && !self.signals.stop.is_raised() {
            clock::nap(POLL_NS);
        }
    }

    /// Does the work that falls between ticks, and says whether there may be another.
    fn serve(&mut self) -> bool {
        if let Some(request) = self.modes.as_mut().and_then(|desk| desk.serve(&mut self.engine)) {
            self.recorder
                .iter_mut()
                .for_each(|recorder| recorder.restate(Cause::Request(request), &self.engine));
        }
        self.publish_mode();
        let Self { engine, counts, step_ns, .. } = self;
        let obey = |order: &mut Order| order.obey(engine, counts, step_ns.max_ns());
        let change = self.orders.as_mut().and_then(|orders| orders.pass(obey)).flatten();
        if let Some(recorder) = &mut self.recorder {
            recorder.follow(&mut self.engine.memories);
            change.into_iter().for_each(|cause| recorder.restate(cause, &self.engine));
        }
        if let Some(checkpointer) = &mut self.checkpointer {
            self.engine.offer(checkpointer);
        }
        if self.signals.stop.is_raised() && !self.ramps_out() {
            return false;
        }
        if self.inputs.is_exhausted() {
            if self.engine.exchange.task == 0 || self.inputs.has_failed() {
                return false;
            }
            // The run goes on, and this task's part in checkpoints and commands with it.
            self.engine.exchange.retire();
        }
        // Asking early lets the other tasks have their turns while this one waits for its release.
        self.has_turn();
        self.halt = self.inputs.collect(&mut self.engine.machine).err();
        self.halt.is_none()
    }

    #[inline]
    fn publish_mode(&mut self) {
        if let Some(status) = self.modes.as_mut().and_then(|desk| desk.publish(&self.engine)) {
            self.tracer.iter_mut().for_each(|tracer| tracer.changed_mode(self.engine.tick, status));
        }
    }

    /// For a run that is to end: disarms it if it drives actuators, and says whether they are yet to reach their safe
    /// values. Only the main task goes on meanwhile.
    fn ramps_out(&mut self) -> bool {
        let (engine, now_ns) = (&mut self.engine, clock::now_ns());
        let can_go_on = !self.outlets.is_empty() && !engine.exchange.takes_turns();
        let Some(rules) = engine.machine.mode_rules().filter(|_| can_go_on) else { return false };
        if engine.machine.mode().is_some_and(|status| status.mode.is_armed()) {
            _ = engine.machine.request(ModeRequest::Disarm, Some(now_ns));
            self.recorder.iter_mut().for_each(|own| own.restate(Cause::Request(ModeRequest::Disarm), engine));
        }
        self.publish_mode();
        let end_ns = *self.end_ns.get_or_insert(now_ns + rules.ramp_out_ns + rules.timeout_ns);
        now_ns < end_ns && self.engine.machine.mode().is_some_and(|status| status.is_ramping_out)
    }

    /// Whether the other tasks have given all that the next tick must read.
    #[inline]
    fn has_turn(&mut self) -> bool {
        let exchange = &mut self.engine.exchange;
        if !exchange.takes_turns() {
            exchange.has_started()
        } else if self.inputs.feeding.clock.is_some() {
            exchange.publish() && self.inputs.next_time_ns().is_some_and(|time_ns| exchange.may_tick(time_ns))
        } else {
            self.turn_ns = exchange.timer_turn();
            self.turn_ns.is_some()
        }
    }

    /// Whether there is a sample and, unless things may be dropped, room for what a tick gives.
    fn is_ready(&mut self) -> bool {
        let has_room = || {
            self.outputs.as_ref().is_none_or(End::is_ready)
                && self.recorder.as_ref().is_none_or(Recorder::is_ready)
                && self.tracer.as_ref().is_none_or(Tracer::is_ready)
        };
        self.inputs.is_ready() && (self.inputs.feeding.is_live || has_room()) && self.has_turn()
    }

    /// Ticks if a sample is there, or comes soon.
    fn untimed_tick(&mut self) -> Result<(), Halt> {
        if self.tick(None)?.is_some() {
            return Ok(());
        }
        // Only a sample rings. Room in a queue, or another task's turn, must be looked for.
        let will_ring = self.is_prompt && !self.inputs.is_ready() && !self.engine.exchange.takes_turns();
        self.await_sample(clock::now_ns() + if will_ring { IDLE_NS } else { POLL_NS });
        if will_ring && self.timer.is_none() {
            self.tick(None)?;
        }
        Ok(())
    }

    /// Waits for a sensor to ring, but not beyond `latest_ns`.
    fn await_sample(&mut self, latest_ns: u64) {
        match self.sample_wait.as_mut().zip(self.inputs.arrival_ns) {
            Some((wait, last_ns)) => wait.wait(&self.signals.bell, last_ns, latest_ns),
            None => _ = self.signals.bell.wait(latest_ns),
        }
    }

    /// Sleeps towards the next release, and gives its time if that has come.
    fn await_release(&mut self, pacer: &mut Pacer) -> Result<Option<u64>, Halt> {
        self.inputs.grid_ns = Some(pacer.release_ns());
        let Some(due_ns) = self.inputs.followed_release_ns() else { return Ok(pacer.wait()) };
        if clock::now_ns() < due_ns {
            pacer.wait_by(due_ns, |until_ns| self.await_sample(until_ns));
            self.inputs.collect(&mut self.engine.machine)?;
        }
        Ok(self.inputs.followed_release_ns().filter(|&due_ns| due_ns <= clock::now_ns()))
    }

    /// Ticks at the next release, if one wait gets there.
    fn timed_tick(&mut self, pacer: &mut Pacer) -> Result<(), Halt> {
        let Some(release_ns) = self.await_release(pacer)? else { return Ok(()) };
        let Some(commit_ns) = self.tick(Some(release_ns))? else {
            if !self.inputs.is_ready() {
                self.tracer.iter_mut().for_each(|tracer| tracer.starved(release_ns));
            }
            self.counts.idle_releases += pacer.idle(release_ns);
            return Ok(());
        };
        self.counts.throttled += u64::from(pacer.was_throttled(release_ns, commit_ns));
        self.counts.overruns += pacer.advance(release_ns);
        let must_stop = self.inputs.feeding.stops_on_overrun && self.counts.overruns > 0;
        if must_stop { Err(Halt::Overrun) } else { Ok(()) }
    }

    /// One tick, if there is a sample for it. Gives the time of its commit.
    fn tick(&mut self, release_ns: Option<u64>) -> Result<Option<u64>, Halt> {
        let Some((moment, begun)) = self.begin(release_ns)? else { return Ok(None) };

        let arrival_ns = self.arrival_ns();
        let lent = self.inputs.lend(self.engine.machine.input());
        let start_ns = clock::now_ns();
        if let Some(probe) = self.probe {
            probe(self.counts.ticks);
        }
        let marks = self.tracer.as_mut().map(|tracer| &mut tracer.marks);
        let (step, outcome) = self.engine.finish_tick_on(lent, moment.time_ns, begun, marks);
        let commit_ns = clock::now_ns();

        let arrival_ns = arrival_ns.or(release_ns).unwrap_or(start_ns);
        let machine = &self.engine.machine;
        let input = &lent.unwrap_or(machine.input())[..machine.input().len()];
        let fill = |output: &mut Output| {
            (output.step, output.command, output.arrival_ns) = (step, outcome.command, arrival_ns);
            (output.motion, output.due_ns) = (machine.motion(), machine.due_ns());
            let (outputs, inputs) = (output.values.len(), output.input.len());
            output.values.copy_from_slice(&machine.output()[..outputs]);
            output.input.copy_from_slice(&input[..inputs]);
        };
        for (outlet, bell) in &mut self.outlets {
            outlet.pass(fill);
            bell.ring();
        }
        let output_dropped = self.outputs.as_mut().is_some_and(|outputs| outputs.pass(fill).is_none());
        if self.is_prompt && self.outputs.is_some() {
            self.signals.sink_bell.ring();
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.record(step, input, machine.output());
        }
        if let Some(tracer) = &mut self.tracer {
            let stamp = Stamp { step, arrival_ns, release_ns, start_ns, commit_ns, output_dropped };
            tracer.ticked(stamp, self.inputs.arrivals());
        }

        self.counts.dropped_outputs += u64::from(output_dropped);
        self.count(release_ns, start_ns, commit_ns);
        self.count_results(commit_ns);
        if let Some(rejection) = outcome.rejection {
            self.counts.rejected_ticks += 1;
            self.counts.stale_ticks += u64::from(rejection.fault == Fault::SensorStale);
            self.counts.last_rejection = Some((step.tick, rejection));
            self.counts.first_rejection.get_or_insert((step.tick, rejection));
        }
        Ok(Some(commit_ns))
    }

    /// When the sample of the tick that has begun arrived, unless it was read ahead.
    #[inline]
    fn arrival_ns(&self) -> Option<u64> {
        let is_led = self.engine.exchange.task > 0 && self.engine.exchange.takes_turns();
        // A pipe loses no sample, and yet it is the world that sets its times.
        let is_piped = self.is_prompt && self.timer.is_none() && !is_led;
        self.inputs.arrival_ns.filter(|_| self.inputs.feeding.is_live || is_piped)
    }

    /// Wakes every thread that takes its outputs.
    pub(super) fn ring(&self) {
        self.outlets.iter().for_each(|(_, bell)| bell.ring());
        self.signals.sink_bell.ring();
    }

    /// Takes the samples for a tick, applies time to them, and records the state if that has started again.
    fn begin(&mut self, release_ns: Option<u64>) -> Result<Option<(Moment, Begun)>, Halt> {
        if !self.is_ready() {
            return Ok(None);
        }
        let takes_turns = self.engine.exchange.takes_turns();
        if let Some(checkpointer) = self.checkpointer.as_mut().filter(|own| takes_turns && own.is_due()) {
            self.engine.offer(checkpointer);
        }
        let Engine { machine, exchange, .. } = &mut self.engine;
        if self.is_endless && exchange.have_samples_ended() {
            self.limit = self.counts.ticks + 1;
        }
        // A recording that drives nothing has no use for the clock, which is slow beside a small step.
        let Feeding { is_watched, is_live, .. } = self.inputs.feeding;
        let is_timeless =
            !is_watched && !is_live && self.outlets.is_empty() && (takes_turns || exchange.is_alone());
        let now_ns = if is_timeless { 0 } else { clock::now_ns() };
        let Some(mut moment) = self.inputs.next(machine, release_ns, now_ns)? else { return Ok(None) };
        moment.time_ns = self.turn_ns.unwrap_or(moment.time_ns);
        machine.interrupt(self.signals.interrupted_motion.load(Relaxed));
        // A checkpoint that is due is taken after this tick, and must not hold what others have done since theirs.
        let may_take = || takes_turns || !self.checkpointer.as_ref().is_some_and(Checkpointer::is_due);
        let begun = exchange.begin(machine, moment, may_take)?;
        if let Some(recorder) = &mut self.recorder {
            if begun.has_restarted {
                recorder.restate(Cause::Reset, &self.engine);
            }
            recorder.prepare(&self.engine);
        }
        Ok(Some((moment, begun)))
    }

    #[inline]
    fn count_results(&mut self, commit_ns: u64) {
        let exchange = &self.engine.exchange;
        for (task, stamp) in exchange.newly_read().filter(|_| exchange.task == 0) {
            let Results { latency_ns, trace } = &mut self.results[task - 1];
            trace.iter_mut().for_each(|trace| trace.report(stamp.tick, Some(commit_ns)));
            // Times in a recording are not the host's.
            if !exchange.takes_turns() {
                latency_ns.add(commit_ns.saturating_sub(stamp.sampled_ns));
            }
        }
    }

    fn count(&mut self, release_ns: Option<u64>, start_ns: u64, commit_ns: u64) {
        self.step_ns.add(commit_ns - start_ns);
        if let Some(release_ns) = release_ns {
            self.wake_ns.add(start_ns - release_ns);
        }
        let latency_ns = commit_ns - release_ns.unwrap_or(start_ns);
        self.counts.latency_ns.add(latency_ns);
        self.counts.deadline_misses += u64::from(self.budget_ns.is_some_and(|budget| latency_ns > budget));
        self.counts.ticks += 1;
        self.signals.ticks.store(self.counts.ticks, Relaxed);
    }
}
