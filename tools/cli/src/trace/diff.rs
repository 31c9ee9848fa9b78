//! Two traces side by side, and whether the second is worse.
//!
//! A percentile of a short run is uncertain, so each is taken as the range of ranks within three standard errors.
//! There is a regression only if the second's whole range lies beyond the first's and the tolerance.

use serde::Serialize;

use super::analysis::Analysis;
use super::format::Distribution;
use super::{plain, time};

const STANDARD_ERRORS: f64 = 3.0;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Gate {
    P50,
    P99,
    P999,
    Max,
    Misses,
}

pub struct Limits {
    pub gates: Vec<Gate>,
    /// A fraction.
    pub tolerance: f64,
    pub floor_ns: u64,
}

#[derive(Serialize)]
pub struct Row {
    pub metric: String,
    before: f64,
    after: f64,
    pub regressed: bool,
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
    let is_gated =
        limits.gates.contains(&Gate::Misses) && a.trace.header.budget_ns == b.trace.header.budget_ns;
    Row {
        metric: "miss_rate".into(),
        before: rate(before),
        after: rate(after),
        regressed: is_gated && after.0 as f64 > expected + STANDARD_ERRORS * variance.sqrt(),
        shown: [before, after].map(|run| format!("{:.3}%", 100.0 * rate(run))),
    }
}

pub fn compare(a: &Analysis, b: &Analysis, limits: &Limits) -> Vec<Row> {
    let percentiles = [
        (Gate::P50, "p50", 0.5),
        (Gate::P99, "p99", 0.99),
        (Gate::P999, "p999", 0.999),
        (Gate::Max, "max", 1.0),
    ];
    let mut rows = Vec::new();
    for (key, _, before) in a.latencies() {
        let Some((.., after)) = b.latencies().into_iter().find(|&(other, ..)| other == key) else { continue };
        // Without a timer, the time to an output is mostly that of the queue.
        let is_judged =
            key != "sensor_to_output_ns" || a.trace.header.period_ns.and(b.trace.header.period_ns).is_some();
        rows.extend(percentiles.map(|(gate, name, fraction)| {
            let limits = Some(limits).filter(|limits| is_judged && limits.gates.contains(&gate));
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

/// The ways in which the two runs are not alike.
pub fn differences(a: &Analysis, b: &Analysis) -> Vec<String> {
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

pub fn table(rows: &[Row]) -> String {
    let line = |Row { metric, before, after, regressed, shown: [a, b] }: &Row| {
        let change =
            if *before > 0.0 { format!("{:+.1}%", 100.0 * (after / before - 1.0)) } else { String::new() };
        let verdict = if *regressed { "  regression" } else { "" };
        format!("\n{:30}{a:>10}{b:>10}{change:>11}{verdict}", plain(metric, 29)).trim_end().to_owned()
    };
    format!(
        "{:30}{:>10}{:>10}{:>11}{}",
        "",
        "before",
        "after",
        "change",
        rows.iter().map(line).collect::<String>()
    )
}
