//! Two traces side by side, and whether the second is worse.
//!
//! A percentile of a short run is uncertain, so each is taken as the range of ranks within three standard errors.
//! There is a regression only if the second's whole range lies beyond the first's and the tolerance.

use std::fmt;

use serde::Serialize;
use tickwell_log::trace::Distribution;

use crate::analysis::Analysis;
use crate::wording::{plain, time};

const STANDARD_ERRORS: f64 = 3.0;
const PERCENTILES: [(&str, f64); 4] = [("p50", 0.5), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];
/// The figures by which a comparison may fail.
pub const GATES: [&str; 5] = ["p50", "p99", "p999", "max", "misses"];

/// What counts as a regression.
pub struct Limits {
    /// Some of [`GATES`].
    pub gates: Vec<String>,
    /// The fraction by which a figure may grow.
    pub tolerance: f64,
    /// Growth of no more than this is none.
    pub floor_ns: u64,
}

impl Limits {
    fn has_gate(&self, name: &str) -> bool {
        self.gates.iter().any(|gate| gate == name)
    }
}

/// Two runs side by side. It serialises to the JSON of `tickwell trace diff`, and displays as a table.
#[derive(Serialize)]
pub struct Comparison {
    regressed: bool,
    metrics: Vec<Row>,
    /// The ways in which the two runs are not alike.
    pub warnings: Vec<String>,
}

impl Comparison {
    /// Judges the second run by the first.
    pub fn new(before: &Analysis, after: &Analysis, limits: &Limits) -> Self {
        let metrics = compare(before, after, limits);
        Self {
            regressed: metrics.iter().any(|row| row.regressed),
            metrics,
            warnings: differences(before, after),
        }
    }

    /// The names of the figures that got worse.
    pub fn regressions(&self) -> Vec<&str> {
        self.metrics.iter().filter(|row| row.regressed).map(|row| row.metric.as_str()).collect()
    }
}

#[derive(Serialize)]
struct Row {
    metric: String,
    before: f64,
    after: f64,
    regressed: bool,
    #[serde(skip)]
    shown: [String; 2],
}

/// The least and the most that a percentile may well be.
fn bounds(times: &Distribution, fraction: f64) -> (u64, u64) {
    let error = STANDARD_ERRORS * (fraction * (1.0 - fraction) / times.count() as f64).sqrt();
    (times.quantile((fraction - error).max(0.0)), times.quantile(fraction + error))
}

fn percentile_row(metric: String, [a, b]: [&Distribution; 2], fraction: f64, limits: Option<&Limits>) -> Row {
    let ((_, most), (least, _)) = (bounds(a, fraction), bounds(b, fraction));
    let is_beyond = |limits: &Limits| {
        least.saturating_sub(most) > limits.floor_ns && least as f64 > most as f64 * (1.0 + limits.tolerance)
    };
    let [before, after] = [a, b].map(|times| times.quantile(fraction));
    Row {
        metric,
        before: before as f64,
        after: after as f64,
        regressed: limits.is_some_and(is_beyond),
        shown: [before, after].map(time),
    }
}

/// Misses are taken to come at random, at a steady rate.
fn misses_row(a: &Analysis, b: &Analysis, limits: &Limits) -> Row {
    let [before, after] = [a, b].map(|run| (run.count("deadline_misses"), run.count("ticks").max(1)));
    let rate = |(misses, ticks): (u64, u64)| misses as f64 / ticks as f64;
    let expected = rate(before) * after.1 as f64 * (1.0 + limits.tolerance);
    // The first run's rate is uncertain too, the more so the shorter it was.
    let variance = (expected + 1.0) * (1.0 + after.1 as f64 / before.1 as f64);
    let is_gated = limits.has_gate("misses") && a.trace.header.budget_ns == b.trace.header.budget_ns;
    Row {
        metric: "miss_rate".into(),
        before: rate(before),
        after: rate(after),
        regressed: is_gated && after.0 as f64 > expected + STANDARD_ERRORS * variance.sqrt(),
        shown: [before, after].map(|run| format!("{:.3}%", 100.0 * rate(run))),
    }
}

fn compare(a: &Analysis, b: &Analysis, limits: &Limits) -> Vec<Row> {
    let mut rows = Vec::new();
    for (key, _, before) in a.latencies() {
        let Some((.., after)) = b.latencies().into_iter().find(|&(other, ..)| other == key) else { continue };
        // Without a timer, the time to an output is mostly that of the queue.
        let is_judged =
            key != "sensor_to_output_ns" || a.trace.header.period_ns.and(b.trace.header.period_ns).is_some();
        rows.extend(PERCENTILES.map(|(name, fraction)| {
            let limits = Some(limits).filter(|limits| is_judged && limits.has_gate(name));
            percentile_row(format!("{key}.{name}"), [before, after], fraction, limits)
        }));
    }
    for (name, before) in a.profile.stages.iter().filter(|(_, times)| times.count() > 0) {
        let after = b.profile.stages.iter().find(|(other, times)| other == name && times.count() > 0);
        rows.extend(
            after.map(|(_, after)| percentile_row(format!("stage {name}.p50"), [before, after], 0.5, None)),
        );
    }
    rows.push(misses_row(a, b, limits));
    rows
}

fn differences(a: &Analysis, b: &Analysis) -> Vec<String> {
    let (first, second) = (&a.trace.header, &b.trace.header);
    let [before, after] = [a, b].map(Analysis::setting);
    let differences = [
        (first.app != second.app).then(|| "the traces are of different apps".into()),
        (before != after).then(|| format!("the runs differ: {before}; and {after}")),
        (first.budget_ns != second.budget_ns).then(|| "the budgets differ, so misses are not judged".into()),
        (a.kernels().is_empty() != b.kernels().is_empty())
            .then(|| "only one run timed its kernels, which slows a step".into()),
    ];
    differences.into_iter().flatten().collect()
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:30}{:>10}{:>10}{:>11}", "", "before", "after", "change")?;
        self.metrics.iter().try_for_each(|Row { metric, before, after, regressed, shown: [a, b] }| {
            let change = if *before > 0.0 {
                format!("{:+.1}%", 100.0 * (after / before - 1.0))
            } else {
                String::new()
            };
            let verdict = if *regressed { "  regression" } else { "" };
            f.write_str(format!("\n{:30}{a:>10}{b:>10}{change:>11}{verdict}", plain(metric, 29)).trim_end())
        })
    }
}
