//! From the remains of a run to its summary and its verdict.

use tickwell_bundle::App;
use tickwell_store::StoreReport;
use tickwell_tick::Halt;

use super::thread::Guards;
use super::tick::Ticker;
use crate::engine::describe;
use crate::error::{Error, ErrorKind};
use crate::record::{self, Recorder};
use crate::saving;
use crate::summary::{Guarantees, Nanoseconds, SensorReport, Summary};
use crate::sys::heap;
use crate::trace::Writer;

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
    pub(super) fn conclude(
        mut self,
        threads: Vec<Result<(), Error>>,
        record: Option<record::Writer>,
    ) -> Result<Summary, Error> {
        let breach = self.guards.breach().filter(|_| self.ticker.strict);
        let unsaved = self.store.as_ref().and_then(|report| saving::check(report).err());
        let halt = self.ticker.halt.map(|halt| halt_error(halt, self.ticker.engine.bundle.app()));
        let own = [unsaved, breach, self.health_stop(), halt];
        let (trace, has_devices) = (self.trace.take(), !self.ticker.engine.bundle.0.app.devices.is_empty());
        let summary = Summary { dropped_events: trace.as_ref().map_or(0, Writer::dropped), ..self.summary() };
        let mut errors: Vec<_> =
            own.into_iter().chain(threads.into_iter().map(Result::err)).flatten().collect();
        let has_failed = !errors.is_empty();
        errors.extend(record.and_then(|record| record.finish(has_failed).err()));
        errors.extend(trace.and_then(|trace| trace.finish(&summary, has_devices, has_failed).err()));
        Error::conclude(summary, errors)
    }

    fn health_stop(&self) -> Option<Error> {
        let Ticker { engine, counts, .. } = self.ticker;
        let (tick, rejection) = counts.last_rejection.filter(|_| counts.is_stopped_by_fault())?;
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
        if guards.kernel_page_faults > 0 && ticker.timer.is_some() {
            warnings.push(format!(
                "the kernel moved or took back pages that ticks used, {} times; lock memory, and set the sysctls \
                 vm.compact_unevictable_allowed and kernel.numa_balancing to 0",
                guards.kernel_page_faults
            ));
        }
        // Only a real-time thread is throttled.
        let throttled = if guarantees.priority.is_some() { counts.throttled } else { 0 };
        if throttled > 0 {
            warnings.push(format!(
                "the kernel seems to have throttled the tick thread {throttled} times for using its core \
                 without a break; lower `spin` or `rate_hz`, or see kernel.sched_rt_runtime_us"
            ));
        }
        Summary {
            ticks: counts.ticks,
            first_tick,
            resumed: ticker.engine.resumed,
            rejected_ticks: counts.rejected_ticks,
            stale_ticks: counts.stale_ticks,
            gaps: ticker.engine.machine.gaps(),
            deadline_misses: counts.deadline_misses,
            allocations: heap::is_counted().then_some(guards.allocations),
            page_faults: guards.page_faults,
            kernel_page_faults: guards.kernel_page_faults,
            simd: ticker.engine.bundle.0.isa.name(),
            step_ns: ticker.step_ns.percentiles(),
            wake_ns: ticker.timer.map(|_| ticker.wake_ns.percentiles()),
            budget_ns: ticker.budget_ns,
            overruns: counts.overruns,
            idle_releases: counts.idle_releases,
            throttled,
            dropped_inputs: ticker.inputs.dropped(),
            dropped_outputs: counts.dropped_outputs,
            dropped_records: ticker.recorder.as_ref().map_or(0, Recorder::dropped),
            dropped_events: 0,
            sensors: sensor_reports(ticker),
            actuators: Vec::new(),
            guarantees,
            store,
            warnings,
            early_warnings,
        }
    }
}

/// The counts that the loop knows, for each sensor that it watched.
fn sensor_reports(ticker: &Ticker) -> Vec<SensorReport> {
    let names = ticker.engine.bundle.app().devices.sensors.iter().map(|sensor| sensor.name.clone());
    let counts = names.zip(ticker.inputs.unused()).zip(ticker.engine.machine.stalls());
    counts
        .map(|((name, unused), stalls)| SensorReport { name, unused, stalls, ..SensorReport::default() })
        .collect()
}

fn halt_error(halt: Halt, app: &App) -> Error {
    let (kind, key, cause) = match halt {
        Halt::Gap { length_ns, time_ns } => {
            let (length, at) = (Nanoseconds(length_ns), time_ns as f64 / 1e9);
            (ErrorKind::Health, "gap", format!("no sample for {length} before {at} s"))
        }
        Halt::Stale(index) => {
            let sensor = &app.devices.sensors[index];
            let (name, limit) = (&sensor.name, Nanoseconds(sensor.stale_ns(app)));
            (ErrorKind::Sensor, "on_stale", format!("sensor `{name}` was silent for {limit}"))
        }
        Halt::Overrun => (ErrorKind::Timing, "overrun", "the ticks fell behind their clock".into()),
    };
    Error::new(kind, format!("`{key}` stopped the run: {cause}"))
}
