//! From the remains of a run to its summary and its verdict.

use std::sync::atomic::Ordering::Relaxed;

use tickwell_tick::Action;

use super::merge::Merger;
use super::thread::Guards;
use super::tick::Ticker;
use crate::engine::describe;
use crate::record::Recorder;
use crate::sys::heap;
use crate::trace::Writer;
use crate::{Error, ErrorKind, Guarantees, StoreReport, Summary, saving};

pub(super) struct Ending<'a> {
    pub(super) ticker: &'a Ticker,
    pub(super) guards: Guards,
    pub(super) first_tick: u64,
    pub(super) guarantees: Guarantees,
    pub(super) store: Option<StoreReport>,
    pub(super) warnings: Vec<String>,
    pub(super) trace: Option<Writer>,
}

impl Ending<'_> {
    /// The summary, inside the first error if there is any. Further errors become warnings.
    pub(super) fn conclude(mut self, threads: Vec<Result<(), Error>>) -> Result<Summary, Error> {
        let breach = self.guards.breach().filter(|_| self.ticker.strict);
        let unsaved = self.store.as_ref().and_then(|report| saving::check(report).err());
        let halt = self.ticker.halt.map(|halt| halt.error(&self.ticker.engine.bundle.0.app));
        let own = [unsaved, breach, self.health_stop(), halt];
        let (trace, has_devices) = (self.trace.take(), !self.ticker.engine.bundle.0.app.devices.is_empty());
        let mut summary =
            Summary { dropped_events: trace.as_ref().map_or(0, Writer::dropped), ..self.summary() };
        let results = threads.into_iter().chain(trace.map(|trace| trace.finish(&summary, has_devices)));
        let mut errors = own.into_iter().chain(results.map(Result::err)).flatten();
        let Some(first) = errors.next() else { return Ok(summary) };
        summary.warnings.extend(errors.map(|error| error.to_string()));
        Err(first.with_summary(summary))
    }

    fn health_stop(&self) -> Option<Error> {
        let Ticker { engine, counts, .. } = self.ticker;
        let (tick, rejection) = counts.last_rejection.filter(|(_, last)| last.action == Action::Stop)?;
        let (cause, streak) = (describe(&engine.bundle, &rejection), engine.machine.streak());
        let message =
            format!("the fault policy stopped the run at tick {tick}, fault {streak} in a row: {cause}");
        Some(Error::new(ErrorKind::Health, message))
    }

    pub(super) fn summary(self) -> Summary {
        let Self { ticker, guards, first_tick, mut guarantees, store, mut warnings, trace: _ } = self;
        let (counts, early_warnings) = (&ticker.counts, warnings.len());
        if guarantees.memory_locked && !guards.memory_locked && ticker.timer.is_some() {
            warnings.push("the run outgrew the limit on locked memory; set `ulimit -l unlimited`".into());
        }
        guarantees.memory_locked = guards.memory_locked;
        guarantees.seccomp = ticker.strict && guards.refusal.is_none();
        if let Some((tick, rejection)) = &counts.first_rejection {
            let cause = describe(&ticker.engine.bundle, rejection);
            warnings.push(format!("the first rejected tick was {tick}: {cause}"));
        }
        if guards.page_faults > 0 && guards.pages_moved {
            warnings.push(
                "the kernel moved pages during the run, which faults even on locked memory; set the sysctls \
                 vm.compact_unevictable_allowed and kernel.numa_balancing to 0"
                    .into(),
            );
        }
        // Only a real-time thread is throttled.
        let throttled = if guarantees.priority.is_some() { counts.throttled } else { 0 };
        if throttled > 0 {
            warnings.push(format!(
                "the kernel seems to have throttled the tick thread {throttled} times for using its core \
                 without a break; lower `spin` or `rate_hz`, or see kernel.sched_rt_runtime_us"
            ));
        }
        let merger = ticker.merger.as_ref();
        Summary {
            ticks: counts.ticks,
            first_tick,
            resumed: ticker.engine.resumed,
            rejected_ticks: counts.rejected_ticks,
            stale_ticks: counts.stale_ticks,
            gaps: ticker.gaps.as_ref().map_or(0, |watch| watch.gaps),
            deadline_misses: counts.deadline_misses,
            allocations: heap::is_counted().then_some(guards.allocations),
            page_faults: guards.page_faults,
            simd: ticker.engine.bundle.0.isa.name(),
            step_ns: ticker.step_ns.percentiles(),
            wake_ns: ticker.timer.map(|_| ticker.wake_ns.percentiles()),
            budget_ns: ticker.budget_ns,
            overruns: counts.overruns,
            idle_releases: counts.idle_releases,
            throttled,
            dropped_inputs: counts.stale_inputs
                + merger.map_or(0, Merger::skipped)
                + ticker.signals.overflowed_inputs.load(Relaxed),
            dropped_outputs: counts.dropped_outputs,
            dropped_records: ticker.recorder.as_ref().map_or(0, Recorder::dropped),
            dropped_events: 0,
            sensors: merger.map_or(Vec::new(), |merger| merger.reports(&ticker.engine.bundle.0.app)),
            actuators: Vec::new(),
            guarantees,
            store,
            warnings,
            early_warnings,
        }
    }
}
