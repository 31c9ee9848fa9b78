//! From the remains of a run to its summary and its verdict.

use tickwell_bundle::App;
use tickwell_tick::Halt;

use super::thread::Guards;
use super::tick::Ticker;
use crate::engine::describe;
use crate::error::{Error, ErrorKind};
use crate::record::Recorder;
use crate::summary::{Guarantees, Nanoseconds, SensorReport, Summary};
use crate::sys::heap;

/// The summary of a run so far. `start` has what was known before its first tick.
pub(super) fn summary(start: &Summary, ticker: &Ticker, guards: &Guards) -> Summary {
    let Ticker { engine, counts, .. } = ticker;
    // Only a real-time thread is throttled.
    let throttled = if start.guarantees.priority.is_some() { counts.throttled } else { 0 };
    let seccomp = ticker.strict && guards.refusal.is_none();
    let mut summary = Summary {
        ticks: counts.ticks,
        rejected_ticks: counts.rejected_ticks,
        stale_ticks: counts.stale_ticks,
        gaps: engine.machine.gaps(),
        deadline_misses: counts.deadline_misses,
        allocations: heap::is_counted().then_some(guards.allocations),
        page_faults: guards.page_faults,
        kernel_page_faults: guards.kernel_page_faults,
        simd: engine.bundle.simd(),
        step_ns: ticker.step_ns.percentiles(),
        wake_ns: ticker.timer.map(|_| ticker.wake_ns.percentiles()),
        budget_ns: ticker.budget_ns,
        overruns: counts.overruns,
        idle_releases: counts.idle_releases,
        throttled,
        dropped_inputs: ticker.inputs.dropped(),
        dropped_outputs: counts.dropped_outputs,
        dropped_records: ticker.recorder.as_ref().map_or(0, Recorder::dropped),
        sensors: sensor_reports(ticker),
        guarantees: Guarantees { memory_locked: guards.memory_locked, seccomp, ..start.guarantees },
        early_warnings: start.warnings.len(),
        ..start.clone()
    };
    let (is_timed, warnings) = (ticker.timer.is_some(), &mut summary.warnings);
    if is_timed && start.guarantees.memory_locked && !guards.memory_locked {
        warnings.push("the run outgrew the limit on locked memory; set `ulimit -l unlimited`".into());
    }
    if let Some((tick, rejection)) = &counts.first_rejection {
        warnings.push(format!("the first rejected tick was {tick}: {}", describe(&engine.bundle, rejection)));
    }
    if let faults @ 1.. = guards.kernel_page_faults
        && is_timed
    {
        warnings.push(format!(
            "the kernel moved or took back pages that ticks used, {faults} times; lock memory, and set the \
             sysctls vm.compact_unevictable_allowed and kernel.numa_balancing to 0"
        ));
    }
    if throttled > 0 {
        warnings.push(format!(
            "the kernel seems to have throttled the tick thread {throttled} times for using its core \
             without a break; lower `spin` or `rate_hz`, or see kernel.sched_rt_runtime_us"
        ));
    }
    summary
}

/// What made the ticks end badly, if anything did.
pub(super) fn errors(ticker: &Ticker, guards: &Guards) -> impl Iterator<Item = Error> {
    let Ticker { engine, counts, .. } = ticker;
    let fault = counts.last_rejection.filter(|_| counts.is_stopped_by_fault()).map(|(tick, rejection)| {
        let (cause, streak) = (describe(&engine.bundle, &rejection), engine.machine.streak());
        let message =
            format!("the fault policy stopped the run at tick {tick}, fault {streak} in a row: {cause}");
        Error::new(ErrorKind::Health, message)
    });
    let halt = ticker.halt.map(|halt| halt_error(halt, engine.bundle.app()));
    [guards.breach().filter(|_| ticker.strict), fault, halt].into_iter().flatten()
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
