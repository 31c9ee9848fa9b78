//! Whether a run shows that its app keeps time.
//!
//! `--allow` excuses ticks that miss the budget, and as many lost samples. It does not excuse a loop that runs below
//! its rate, stands still, or skips its model: few of such a loop's ticks need be late.

use tickwell_runtime::Summary;
use tickwell_trace::time;

use super::timer::Observed;

/// A loop has stalled if no tick came for this many periods, and for this long.
const STALL_PERIODS: u64 = 4;
const STALL_NS: u64 = 250_000_000;
/// The share of its periods that may go without a tick. Sensors' own clocks are off by a few percent.
const MOST_MISSING: f64 = 0.05;
/// The share of ticks that may be rejected, and of samples that `--allow` can excuse.
const MOST_UNUSED: f64 = 0.01;

#[derive(Clone, Copy)]
pub enum Allowance {
    Count(u64),
    Fraction(f64),
}

impl Allowance {
    pub fn of(self, ticks: u64) -> u64 {
        match self {
            Self::Count(count) => count,
            // The nudge keeps 0.1% of 1,000 from being rounded down to 0.
            Self::Fraction(share) => (share * ticks as f64 + 1e-6) as u64,
        }
    }
}

/// Each timing requirement that the run did not meet, in words.
pub fn shortfalls(
    summary: &Summary,
    observed: &Observed,
    period_ns: Option<u64>,
    allowed: u64,
) -> Vec<String> {
    let &Summary { ticks, deadline_misses, rejected_ticks, .. } = summary;
    let (length_ns, longest_pause_ns) =
        (observed.length.as_nanos() as u64, observed.longest_pause.as_nanos() as u64);
    // An app with no rate is judged by its own mean.
    let period_ns = period_ns.unwrap_or(length_ns / ticks.max(1)).max(1);
    let (due, missing_ticks) = (length_ns / period_ns, (length_ns / period_ns).saturating_sub(ticks));
    let few = Allowance::Fraction(MOST_UNUSED).of(ticks);
    let is_slow = missing_ticks > Allowance::Fraction(MOST_MISSING).of(due).max(1)
        && missing_ticks.saturating_mul(period_ns) > STALL_NS;
    let lost_samples =
        summary.dropped_inputs + summary.sensors.iter().map(|sensor| sensor.malformed).sum::<u64>();
    let stalls = summary.task.as_ref().map_or(0, |task| task.stalls);
    let shortfalls = [
        (deadline_misses > allowed)
            .then(|| format!("{deadline_misses} of {ticks} ticks missed the budget, and {allowed} may")),
        is_slow.then(|| {
            format!(
                "only {ticks} of the {due} ticks that its rate calls for ran; see that the sensor is as fast as the \
                 app, or lower --rate"
            )
        }),
        (longest_pause_ns > STALL_NS.max(period_ns.saturating_mul(STALL_PERIODS))).then(|| {
            format!("no tick ran for {}: the process was frozen, or its sensor stalled", time(longest_pause_ns))
        }),
        (lost_samples > allowed.min(few))
            .then(|| format!("{lost_samples} samples were dropped or malformed; see to the sensor and its link")),
        (stalls > 0).then(|| format!("its result went stale {stalls} times; see to its sensor, or raise `stale_after`")),
        (summary.gaps > allowed.min(few)).then(|| format!("the samples had {} gaps", summary.gaps)),
        (summary.dropped_outputs > allowed.min(few))
            .then(|| format!("{} outputs were dropped", summary.dropped_outputs)),
        (rejected_ticks > few).then(|| {
            format!(
                "{rejected_ticks} of {ticks} ticks were rejected, and those may skip the model; feed it valid, fresh \
                 samples, as with --input FILE"
            )
        }),
    ];
    let actuators =
        summary.actuators.iter().map(|actuator| (&actuator.name, actuator.timeouts + actuator.reopens));
    let lapses = actuators
        .filter(|&(_, lapses)| lapses > 0)
        .map(|(name, lapses)| format!("actuator `{name}` timed out or was lost {lapses} times"));
    shortfalls.into_iter().flatten().chain(lapses).collect()
}
