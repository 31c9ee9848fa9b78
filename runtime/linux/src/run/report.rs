//! From the remains of a run to its summary and its verdict.

use tickwell_bundle::App;
use tickwell_tick::Halt;

use super::thread::Guards;
use super::tick::Ticker;
use crate::engine::describe;
use crate::error::{Error, ErrorKind};
use crate::record::Recorder;
use crate::summary::{Guarantees, Nanoseconds, SensorReport, Summary, TaskReport};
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
        mode: engine.mode_report(),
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

/// The summary of a whole run, from those of its tasks. `main` is the first one's.
pub(super) fn joined(app: &App, mut tasks: Vec<Summary>, main: &Ticker) -> Summary {
    let mut summary = tasks.remove(0);
    for (index, (task, results)) in (1..).zip(tasks.iter_mut().zip(&main.results)) {
        let name = app.task_name(index);
        task.task = Some(TaskReport {
            name: name.into(),
            stalls: main.engine.exchange.stalls(index),
            sample_to_output_ns: Some(results.latency_ns.percentiles()).filter(|times| times.max > 0),
        });
        let is_idle = task.ticks == 0 && summary.ticks > 0;
        let idle = is_idle.then(|| "it had no tick; see that it has samples from the time of the run".into());
        let warnings = task.warnings.drain(..).chain(idle);
        summary.warnings.extend(warnings.map(|warning| format!("task `{name}`: {warning}")));
        summary.sensors.append(&mut task.sensors);
    }
    let place =
        |report: &SensorReport| app.devices.sensors.iter().position(|sensor| sensor.name == report.name);
    summary.sensors.sort_by_key(place);
    Summary { tasks, ..summary }
}

/// What made the ticks of a task of `app` end badly, if anything did.
pub(super) fn errors(app: &App, ticker: &Ticker, guards: &Guards) -> Vec<Error> {
    let Ticker { engine, counts, .. } = ticker;
    let fault = counts.last_rejection.filter(|_| counts.is_stopped_by_fault()).map(|(tick, rejection)| {
        let (cause, streak) = (describe(&engine.bundle, &rejection), engine.machine.streak());
        let message =
            format!("the fault policy stopped the run at tick {tick}, fault {streak} in a row: {cause}");
        Error::new(ErrorKind::Health, message)
    });
    let halt = ticker.halt.map(|halt| halt_error(halt, app, engine.bundle.app()));
    let name = |error: Error| match engine.exchange.task {
        0 => error,
        _ => Error::new(error.kind(), format!("task `{}`: {error}", engine.exchange.name)),
    };
    [guards.breach().filter(|_| ticker.strict), fault, halt].into_iter().flatten().map(name).collect()
}

/// The counts that the loop knows, for each sensor that it watched.
fn sensor_reports(ticker: &Ticker) -> Vec<SensorReport> {
    let names = ticker.engine.bundle.app().devices.sensors.iter().map(|sensor| sensor.name.clone());
    let counts = names.zip(ticker.inputs.unused()).zip(ticker.engine.machine.stalls());
    counts
        .map(|((name, unused), stalls)| SensorReport { name, unused, stalls, ..SensorReport::default() })
        .collect()
}

fn halt_error(halt: Halt, app: &App, task: &App) -> Error {
    let (kind, key, cause) = match halt {
        Halt::Gap { length_ns, time_ns } => {
            let (length, at) = (Nanoseconds(length_ns), time_ns as f64 / 1e9);
            (ErrorKind::Health, "gap", format!("no sample for {length} before {at} s"))
        }
        Halt::Stale(index) => {
            let sensor = &task.devices.sensors[index];
            let (name, limit) = (&sensor.name, Nanoseconds(sensor.stale_ns(task)));
            (ErrorKind::Sensor, "on_stale", format!("sensor `{name}` was silent for {limit}"))
        }
        Halt::StaleResult(index) => {
            let (name, limit) = (app.task_name(index), Nanoseconds(app.staleness(index).0));
            (ErrorKind::Health, "on_stale", format!("the latest result of task `{name}` is over {limit} old"))
        }
        Halt::Overrun => (ErrorKind::Timing, "overrun", "the ticks fell behind their clock".into()),
    };
    Error::new(kind, format!("`{key}` stopped the run: {cause}"))
}
