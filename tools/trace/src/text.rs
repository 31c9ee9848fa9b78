//! The report for a terminal.

use tickwell_log::trace::{Distribution, Finding};

use crate::analysis::{Analysis, ModeChange, Worst};
use crate::wording::{plain, time};

pub(crate) const QUANTILES: [(&str, f64); 6] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("p99.99", 0.9999), ("max", 1.0)];
const NAME_CHARS: usize = 19;
const BAR_CHARS: f64 = 44.0;
const KERNELS_SHOWN: usize = 10;
const MODES_SHOWN: usize = 20;

pub(crate) fn table_head(title: &str) -> String {
    QUANTILES.iter().fold(format!("{title:22}"), |line, (name, _)| line + &format!("{name:>10}"))
}

pub(crate) fn table_row(name: &str, times: &Distribution) -> String {
    let cell = |&(_, fraction): &(&str, f64)| format!("{:>10}", time(times.quantile(fraction)));
    format!("  {:20}{}", plain(name, NAME_CHARS), QUANTILES.iter().map(cell).collect::<String>())
}

pub(crate) fn worst_head(title: &str) -> String {
    format!("{title:12}{:>10}{:>10}  cause", "at", "latency")
}

pub(crate) fn worst_row(Worst { tick, at_ns, latency_ns, cause, detail, .. }: &Worst) -> String {
    format!("{tick:>12}{:>10}{:>10}  {}: {detail}", time(*at_ns), time(*latency_ns), cause.words())
}

/// The counts of what went wrong, by their keys, in words.
pub(crate) fn losses(count: impl Fn(&str) -> u64) -> Vec<String> {
    let kinds = [
        ("rejected_ticks", "ticks rejected"),
        ("late_samples", "samples late"),
        ("overruns", "releases overrun"),
        ("idle_releases", "releases idle"),
        ("dropped_inputs", "samples dropped"),
        ("dropped_outputs", "outputs dropped"),
        ("page_faults", "page faults"),
        ("dropped_events", "events not traced"),
    ];
    kinds
        .into_iter()
        .filter(|(key, _)| count(key) > 0)
        .map(|(key, what)| format!("{} {what}", count(key)))
        .collect()
}

/// How the run stood against its budget.
pub(crate) fn standing(budget_ns: Option<u64>, misses: u64, ticks: u64, worst_ns: u64) -> String {
    let Some(budget_ns) = budget_ns else { return "the app has no budget".into() };
    let (budget, worst, margin) = (time(budget_ns), time(worst_ns), time(budget_ns.abs_diff(worst_ns)));
    match misses {
        0 => format!("every tick held the budget of {budget}; the worst took {worst}, a margin of {margin}"),
        _ => format!(
            "{misses} of {ticks} ticks missed the budget of {budget}; the worst took {worst}, {margin} over"
        ),
    }
}

impl Analysis {
    pub(crate) fn standing(&self) -> String {
        let (misses, ticks) = (self.count("deadline_misses"), self.count("ticks"));
        standing(self.trace.header.budget_ns, misses, ticks, self.totals.latency.quantile(1.0))
    }

    /// The pace and the thread's guarantees.
    pub(crate) fn setting(&self) -> String {
        let header = &self.trace.header;
        let granted = |key| self.summary.as_ref().unwrap_or(&header.summary).get("guarantees")?.get(key);
        let number = |key| granted(key)?.as_u64();
        let parts = [
            Some(header.period_ns.map_or("no timer".into(), |ns| format!("a tick every {}", time(ns)))),
            number("cpu").map(|cpu| format!("CPU {cpu}")),
            number("priority")
                .map(|priority| format!("SCHED_FIFO {priority}"))
                .or((!crate::analysis::is_bare_metal(header)).then(|| "normal priority".into())),
            header.summary.get("simd").and_then(|simd| simd.as_str()).map(|simd| plain(simd, NAME_CHARS)),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn kernel_name(&self, span: usize) -> String {
        let named = &self.trace.header.spans[span];
        format!("{}: {}", named.kernel.as_deref().unwrap_or_default(), named.nodes.join(", "))
    }
}

/// The counts of latencies on a 1-2-5 scale that is also cut at the budget. Bars grow with the count's digits.
fn histogram(latency: &Distribution, budget_ns: Option<u64>) -> Vec<String> {
    let steps = (1..16).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)));
    let mut rows: Vec<_> = steps.chain(budget_ns).map(|edge_ns| (edge_ns, 0)).collect();
    rows.sort_unstable();
    rows.dedup();
    for (ns, count) in latency.buckets() {
        let row = rows.partition_point(|&(edge_ns, _)| edge_ns < ns);
        rows[row].1 += count;
    }
    let used = rows.iter().position(|row| row.1 > 0).zip(rows.iter().rposition(|row| row.1 > 0));
    let digits = |count: u64| (count as f64).ln_1p();
    let most = rows.iter().map(|row| digits(row.1)).fold(0.0, f64::max);
    let mut lines = vec!["release to commit, with bars on a log scale".into()];
    for &(edge_ns, count) in used.map_or(&[][..], |(first, last)| &rows[first..=last]) {
        let bar = "█".repeat((BAR_CHARS * digits(count) / most).ceil() as usize);
        lines.push(format!("  ≤ {:>8}{count:>12}  {bar}", time(edge_ns)).trim_end().into());
        lines.extend((Some(edge_ns) == budget_ns).then(|| format!("  {:─^68}", " budget ")));
    }
    lines
}

/// The names of the settings that do not suit real time.
fn unsuited(board: &[Finding]) -> Vec<String> {
    board
        .iter()
        .filter(|finding| finding.ok == Some(false))
        .map(|finding| plain(&finding.name, NAME_CHARS))
        .collect()
}

/// The report for a terminal, on each task in turn.
pub fn report(analysis: &Analysis) -> String {
    let tasks = [analysis].into_iter().chain(analysis.tasks.iter().map(|(_, task)| task));
    tasks.map(task_report).collect::<Vec<_>>().join("\n\n")
}

fn task_report(analysis: &Analysis) -> String {
    let header = &analysis.trace.header;
    let mut lines = vec![format!(
        "{}: {} ticks; {}",
        plain(&header.app, 60),
        analysis.count("ticks"),
        analysis.setting()
    )];
    if analysis.totals.ticks == 0 {
        return lines.remove(0);
    }
    lines.push(analysis.standing());
    let causes =
        analysis.ranked_causes().into_iter().map(|(cause, count)| format!("{count} {}", cause.words()));
    let listed = [
        ("causes", causes.collect()),
        ("also", losses(|key| analysis.count(key))),
        ("untuned", unsuited(&header.board)),
    ];
    lines.extend(
        listed
            .iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(title, items)| format!("{title}: {}", items.join(", "))),
    );

    lines.extend([String::new(), table_head("latency")]);
    lines.extend(analysis.latencies().into_iter().map(|(_, name, times)| table_row(name, times)));
    let stages = analysis.profile.stages.iter().map(|(name, times)| (name.as_str(), times)).collect();
    let store = vec![("write", &analysis.store_writes), ("flush", &analysis.store_flushes)];
    for (title, mut rows) in
        [("hand-overs", analysis.handovers().into()), ("stages", stages), ("store", store)]
    {
        rows.retain(|(_, times)| times.count() > 0);
        lines.extend((!rows.is_empty()).then(|| title.into()));
        lines.extend(rows.into_iter().map(|(name, times)| table_row(name, times)));
    }
    let kernels = analysis.kernels();
    lines.extend((!kernels.is_empty()).then(|| "slowest kernels".into()));
    lines.extend(kernels.into_iter().take(KERNELS_SHOWN).map(|span| {
        format!(
            "{}  {}",
            table_row("", &analysis.profile.spans[span]),
            plain(&analysis.kernel_name(span), 80)
        )
    }));

    lines.push(String::new());
    lines.extend(histogram(&analysis.totals.latency, header.budget_ns));
    if !analysis.worst.is_empty() {
        lines.extend([String::new(), worst_head("worst ticks")]);
        lines.extend(analysis.worst.iter().map(worst_row));
    }
    if !analysis.modes.is_empty() {
        lines.extend([String::new(), format!("{:12}{:>10}  mode", "from tick", "at")]);
        lines.extend(analysis.modes.iter().rev().take(MODES_SHOWN).rev().map(ModeChange::row));
    }
    lines.join("\n")
}
