//! The HTML report's two charts, as SVG. Both have latency on a log scale, and hold no text of the user's.

use tickwell_log::trace::Distribution;

use crate::analysis::Analysis;
use crate::wording::time;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 270.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 22.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 26.0;
/// Points on each curve of the tail.
const POINTS: u32 = 240;

/// A plot whose vertical axis spans whole powers of ten.
struct Plot {
    low: u32,
    high: u32,
    svg: String,
}

impl Plot {
    fn new(least_ns: u64, most_ns: u64, budget_ns: Option<u64>) -> Self {
        let power = |ns: u64| ns.clamp(10, 10u64.pow(15)).ilog10();
        let low = power(least_ns.min(budget_ns.unwrap_or(least_ns)));
        let mut plot =
            Self { low, high: power(most_ns.max(budget_ns.unwrap_or(0))).max(low) + 1, svg: String::new() };
        for ns in (plot.low..=plot.high).map(|power| 10u64.pow(power)) {
            let (y, x, label) = (plot.y(ns as f64), LEFT - 6.0, time(ns));
            plot.svg += &format!("<path class='grid' d='M{LEFT} {y:.1}H{RIGHT}'/>");
            plot.svg += &format!("<text class='y' x='{x}' y='{y:.1}'>{label}</text>");
        }
        plot
    }

    /// `share` runs from 0 to 1.
    fn x(share: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * share
    }

    fn y(&self, ns: f64) -> f64 {
        let share = (ns.max(1.0).log10() - f64::from(self.low)) / f64::from(self.high - self.low);
        BOTTOM - (BOTTOM - TOP) * share.clamp(0.0, 1.0)
    }

    fn label_x(&mut self, share: f64, label: &str) {
        let (x, y) = (Self::x(share), BOTTOM + 19.0);
        self.svg += &format!(
            "<path class='grid' d='M{x:.1} {TOP}V{BOTTOM}'/><text class='x' x='{x:.1}' y='{y}'>{label}</text>"
        );
    }

    fn finish(mut self, id: &str, title: &str, budget_ns: Option<u64>) -> String {
        if let Some(budget_ns) = budget_ns {
            let y = self.y(budget_ns as f64);
            self.svg += &format!("<path class='budget' d='M{LEFT} {y:.1}H{RIGHT}'/>");
            self.svg += &format!("<text class='budget' x='{}' y='{:.1}'>budget</text>", LEFT + 5.0, y - 5.0);
        }
        format!(
            "<svg id='{id}' viewBox='0 0 {WIDTH} {HEIGHT}' role='img' aria-label='{title}'>{}</svg>",
            self.svg
        )
    }
}

/// Each latency by percentile, with every further nine as wide as the first.
pub fn tail(analysis: &Analysis) -> String {
    let (curves, budget_ns) = (analysis.latencies(), analysis.trace.header.budget_ns);
    let at = |fraction| curves.iter().map(move |(.., times)| times.quantile(fraction));
    let mut plot = Plot::new(at(0.1).min().unwrap_or(0), at(1.0).max().unwrap_or(0), budget_ns);
    let nines = (analysis.totals.ticks.max(10) as f64).log10().ceil() as usize;
    for nine in (0..=nines).step_by(nines.div_ceil(7)) {
        let label = format!("{:.*}%", nine.saturating_sub(2), 100.0 - 100.0 * 0.1f64.powi(nine as i32));
        plot.label_x(nine as f64 / nines as f64, if nine == nines { "max" } else { &label });
    }
    for (key, name, times) in &curves {
        let point = |step: u32| {
            let share = f64::from(step) / f64::from(POINTS);
            let fraction = if step == POINTS { 1.0 } else { 1.0 - 0.1f64.powf(share * nines as f64) };
            format!("{:.1},{:.1} ", Plot::x(share), plot.y(Distribution::quantile(times, fraction) as f64))
        };
        let points: String = (0..=POINTS).map(point).collect();
        plot.svg += &format!("<polyline class='{key}' points='{points}'><title>{name}</title></polyline>");
    }
    plot.finish("tail", "Latency by percentile", budget_ns)
}

/// The mean and the longest time from release to commit in each column. Each of `linked` worst ticks has a link.
pub fn timeline(analysis: &Analysis, linked: usize) -> String {
    let (timeline, budget_ns) = (&analysis.timeline, analysis.trace.header.budget_ns);
    let filled = || timeline.columns.iter().enumerate().filter(|(_, column)| column.ticks > 0);
    let least_ns =
        filled().map(|(_, column)| (column.sum_ns / column.ticks as f64) as u64).min().unwrap_or(0);
    let mut plot =
        Plot::new(least_ns, filled().map(|(_, column)| column.max_ns).max().unwrap_or(0), budget_ns);
    let count = timeline.columns.len().max(1);
    let length_ns = (count as u64) << timeline.shift;
    let share = |at_ns: u64| (at_ns.saturating_sub(timeline.start_ns) as f64 / length_ns as f64).min(1.0);
    let steps = (0..19).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)));
    let step_ns = steps.into_iter().find(|&step_ns| length_ns / step_ns < 7).unwrap_or(length_ns);
    let first_ns = timeline.start_ns.next_multiple_of(step_ns);
    for at_ns in (first_ns..timeline.start_ns + length_ns).step_by(step_ns as usize) {
        let (unit_ns, unit) =
            if step_ns < 100_000_000 && at_ns < 10_000_000_000 { (1e6, "ms") } else { (1e9, "s") };
        plot.label_x(share(at_ns), &format!("{} {unit}", at_ns as f64 / unit_ns));
    }
    let x = |index: usize| Plot::x((index as f64 + 0.5) / count as f64);
    let (mut held, mut missed, mut means) = (String::new(), String::new(), String::new());
    for (index, column) in filled() {
        let (x, mean, max) =
            (x(index), plot.y(column.sum_ns / column.ticks as f64), plot.y(column.max_ns as f64));
        *(if column.misses > 0 { &mut missed } else { &mut held }) += &format!("M{x:.1} {BOTTOM}V{max:.1}");
        means += &format!("M{x:.1} {mean:.1}h0");
    }
    let flushed = timeline.columns.iter().enumerate().filter(|(_, column)| column.flushes > 0);
    let flushes: String = flushed.map(|(index, _)| format!("M{:.1} {BOTTOM}v6", x(index))).collect();
    for (class, path) in [("held", held), ("missed", missed), ("mean", means), ("flush", flushes)] {
        plot.svg += &format!("<path class='{class}' d='{path}'/>");
    }
    for worst in analysis.worst.iter().take(linked) {
        let (x, y) = (Plot::x(share(worst.at_ns)), plot.y(worst.latency_ns as f64));
        let (tick, latency, cause) = (worst.tick, time(worst.latency_ns), worst.cause.words());
        let class = if worst.missed { "missed" } else { "held" };
        plot.svg += &format!(
            "<a href='#tick-{tick}'><circle class='{class}' cx='{x:.1}' cy='{y:.1}' r='3.5'>\
             <title>tick {tick}: {latency}, {cause}</title></circle></a>"
        );
    }
    plot.finish("timeline", "Time from release to commit during the run", budget_ns)
}
