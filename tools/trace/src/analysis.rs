//! Everything that a report says, from two passes over a trace: one for what is usual, one for what was not.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::io;

use serde::Serialize;
use serde_json::{Map, Value, json};
use tickwell_log::trace::{Distribution, Event, Scan, Tick, Totals, Trace};

use crate::cause::{Cause, Judge, Profile};
use crate::wording::{plain, time};

/// As in a run's summary.
const DIGITS: u8 = 3;
/// The timeline has between half this many columns and this many.
const COLUMNS: usize = 640;
/// The most changes of mode that a report keeps.
const MODE_CHANGES: usize = 1000;
/// The keys of a summary that are settled before the first tick.
const SETTLED: [&str; 6] = ["first_tick", "resumed", "simd", "budget_ns", "guarantees", "warnings"];

/// All that a report says about a trace.
pub struct Analysis {
    pub(crate) trace: Trace,
    /// Of the whole run if the file tells them, and otherwise of the ticks that it holds.
    pub(crate) totals: Totals,
    pub(crate) kept_ticks: u64,
    /// The run's own, if it ended and the end is there.
    pub(crate) summary: Option<Map<String, Value>>,
    /// What the figures do not cover.
    pub caveats: Vec<String>,
    pub(crate) profile: Profile,
    /// How many of the kept ticks missed or had a late sample, by [`Cause`].
    pub(crate) causes: [u64; Cause::ALL.len()],
    pub(crate) worst: Vec<Worst>,
    pub(crate) timeline: Timeline,
    /// The parts of the path that lie before and after the step.
    sample_to_step: Distribution,
    commit_to_output: Distribution,
    pub(crate) store_writes: Distribution,
    pub(crate) store_flushes: Distribution,
    pub(crate) commands: u64,
    /// The latest modes of an app with a life cycle.
    pub(crate) modes: VecDeque<ModeChange>,
    /// That of each other task of its run, with the task's name.
    pub tasks: Vec<(String, Analysis)>,
}

/// The start of a mode.
#[derive(Serialize)]
pub struct ModeChange {
    tick: u64,
    /// Since the run began.
    at_ns: u64,
    mode: &'static str,
    cause: String,
}

impl ModeChange {
    /// The change that an event tells of, if it does.
    pub fn of(trace: &Trace, event: &Event) -> Option<Self> {
        let &Event::Mode { at_ns, tick, mode, ref cause } = event else { return None };
        Some(Self { tick, at_ns: trace.since_start(at_ns), mode: mode.name(), cause: cause.clone() })
    }

    /// Its line while it is the latest.
    pub fn headline(&self) -> String {
        format!("mode: {} ({}), since tick {}", self.mode, plain(&self.cause, 80), self.tick)
    }

    /// Its line in a table.
    pub fn row(&self) -> String {
        format!("{:>12}{:>10}  {} ({})", self.tick, time(self.at_ns), self.mode, plain(&self.cause, 80))
    }
}

#[derive(Serialize)]
pub struct Worst {
    pub tick: u64,
    /// Since the run began.
    pub at_ns: u64,
    pub latency_ns: u64,
    wake_ns: u64,
    step_ns: u64,
    sensor_late_ns: u64,
    waited_ns: u64,
    page_faults: u64,
    pub missed: bool,
    #[serde(serialize_with = "cause_key")]
    pub cause: Cause,
    stage: Option<String>,
    kernel: Option<String>,
    pub detail: String,
}

fn cause_key<S: serde::Serializer>(cause: &Cause, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(cause.key())
}

impl Worst {
    pub fn new(trace: &Trace, judge: &Judge<'_>, tick: &Tick) -> Self {
        let verdict = judge.verdict(tick);
        let span = verdict.span.map(|span| &trace.header.spans[span]);
        Self {
            tick: tick.number,
            at_ns: trace.since_start(tick.release_ns),
            latency_ns: tick.latency_ns(),
            wake_ns: tick.wake_ns,
            step_ns: tick.step_ns(),
            sensor_late_ns: tick.sensor_late_ns,
            waited_ns: tick.waited_ns,
            page_faults: tick.page_faults,
            missed: tick.missed(trace.header.budget_ns),
            cause: verdict.cause,
            stage: span.map(|span| span.stage.clone()),
            kernel: span.and_then(|span| span.kernel.clone()),
            detail: judge.explain(tick, verdict),
        }
    }
}

/// The ticks of a stretch of time.
#[derive(Clone, Copy, Default)]
pub struct Column {
    pub ticks: u64,
    pub misses: u64,
    pub sum_ns: f64,
    pub max_ns: u64,
    pub flushes: u64,
}

/// Latency over time. Its columns widen as the run turns out to be longer.
#[derive(Default)]
pub struct Timeline {
    /// Since the run began.
    pub start_ns: u64,
    /// A column lasts 2 to this power nanoseconds.
    pub shift: u32,
    pub columns: Vec<Column>,
}

impl Timeline {
    fn at(&mut self, at_ns: u64) -> &mut Column {
        if self.columns.is_empty() {
            self.start_ns = at_ns;
        }
        let since_ns = at_ns.saturating_sub(self.start_ns);
        while since_ns >> self.shift >= COLUMNS as u64 {
            let join = |a: Column, b: &Column| Column {
                ticks: a.ticks + b.ticks,
                misses: a.misses + b.misses,
                sum_ns: a.sum_ns + b.sum_ns,
                max_ns: a.max_ns.max(b.max_ns),
                flushes: a.flushes + b.flushes,
            };
            self.columns =
                self.columns.chunks(2).map(|pair| pair.iter().fold(Column::default(), join)).collect();
            self.shift += 1;
        }
        let index = (since_ns >> self.shift) as usize;
        self.columns.resize(self.columns.len().max(index + 1), Column::default());
        &mut self.columns[index]
    }
}

/// The distributions of a trace's spans.
pub fn profile(trace: &Trace) -> io::Result<Profile> {
    let mut profile = Profile::new(&trace.header);
    trace.scan(0, |event| {
        if let Event::Tick(tick) = event {
            profile.add(&tick);
        }
    })?;
    Ok(profile)
}

/// Whether a trace is from a microcontroller.
pub(crate) fn is_bare_metal(header: &tickwell_log::trace::Header) -> bool {
    header.summary.contains_key("bare_metal")
}

/// What a reader of the figures should know about the file.
pub fn caveats(trace: &Trace, scan: &Scan, kept_ticks: u64, dropped_events: u64) -> Vec<String> {
    let total = scan.trailer.as_ref().map(|trailer| trailer.totals.ticks);
    let has_ended = scan.trailer.as_ref().is_some_and(|trailer| trailer.summary.is_some());
    let coverage = match total {
        Some(total) => format!(
            "{kept_ticks} of {total} ticks; counts and percentiles cover all, and the rest only those"
        ),
        None => format!("{kept_ticks} ticks, and the figures cover only those"),
    };
    let ending = match trace.is_live() {
        true => "the run is still going; this is what it has written so far",
        false if scan.next_frame == 0 => "the trace holds no ticks: its run had none, or it was cut short",
        false => {
            "the trace has no end: it was truncated, or its run was killed or still goes on; this is what it holds"
        }
    };
    let caveats = [
        (!has_ended).then(|| ending.into()),
        (scan.missing_frames > 0)
            .then(|| format!("the trace is damaged, and lacks {} of its frames", scan.missing_frames)),
        scan.has_wrapped.then(|| format!("the trace reached its limit, and keeps the newest {coverage}")),
        (trace.header.misses_only && !scan.has_wrapped)
            .then(|| format!("the trace keeps what is around each miss: {coverage}")),
        (dropped_events > 0).then(|| {
            let cause =
                if is_bare_metal(&trace.header) { "the board's link" } else { "the disk or its thread" };
            format!("{dropped_events} events were dropped, because {cause} fell behind")
        }),
    ];
    caveats.into_iter().flatten().collect()
}

pub fn percentiles(all: &Distribution) -> Value {
    let [p50, p99, p999, max] = [0.5, 0.99, 0.999, 1.0].map(|fraction| all.quantile(fraction));
    if all.count() == 0 { Value::Null } else { json!({ "p50": p50, "p99": p99, "p999": p999, "max": max }) }
}

impl Analysis {
    /// Keeps the `worst` slowest ticks.
    pub fn new(trace: Trace, worst: usize) -> io::Result<Self> {
        let (profile, budget_ns) = (profile(&trace)?, trace.header.budget_ns);
        let judge = profile.judge(&trace.header);
        let (mut totals, mut timeline, mut causes) =
            (Totals::new(DIGITS), Timeline::default(), [0; Cause::ALL.len()]);
        let [mut sample_to_step, mut commit_to_output, mut store_writes, mut store_flushes] =
            [DIGITS; 4].map(Distribution::new);
        let (mut slowest, mut commands, mut modes) = (BTreeMap::new(), 0, VecDeque::new());
        let scan = trace.scan(0, |event| {
            totals.add(&event, budget_ns);
            let at_ns = trace.since_start(event.at_ns());
            match event {
                Event::Tick(tick) => {
                    let (column, latency_ns, missed) =
                        (timeline.at(at_ns), tick.latency_ns(), tick.missed(budget_ns));
                    (column.ticks, column.misses) = (column.ticks + 1, column.misses + u64::from(missed));
                    (column.sum_ns, column.max_ns) =
                        (column.sum_ns + latency_ns as f64, column.max_ns.max(latency_ns));
                    sample_to_step.add(tick.age_ns);
                    tick.output_ns.into_iter().for_each(|ns| commit_to_output.add(ns));
                    if judge.is_late(&tick) {
                        causes[judge.verdict(&tick).cause as usize] += 1;
                    }
                    let rank = (Reverse(latency_ns + tick.sensor_late_ns), totals.ticks);
                    if slowest.len() < worst
                        || slowest.last_key_value().is_some_and(|(least, _)| rank < *least)
                    {
                        slowest.insert(rank, Worst::new(&trace, &judge, &tick));
                        _ = (slowest.len() > worst).then(|| slowest.pop_last());
                    }
                }
                Event::StoreWrite { duration_ns, .. } => store_writes.add(duration_ns),
                Event::StoreFlush { duration_ns, .. } => {
                    store_flushes.add(duration_ns);
                    timeline.at(at_ns).flushes += 1;
                }
                Event::Command { .. } => commands += 1,
                Event::Mode { .. } => {
                    modes.extend(ModeChange::of(&trace, &event));
                    modes.drain(..modes.len().saturating_sub(MODE_CHANGES));
                }
                Event::Output { .. } | Event::Count { .. } => {}
            }
        })?;
        let kept_ticks = totals.ticks;
        let told = scan.trailer.as_ref().map(|trailer| &trailer.totals);
        let totals = told.filter(|told| told.ticks > kept_ticks).cloned().unwrap_or(totals);
        let summary = scan.trailer.as_ref().and_then(|trailer| trailer.summary.clone());
        let mut analysis = Self {
            trace,
            totals,
            kept_ticks,
            summary,
            caveats: Vec::new(),
            profile,
            causes,
            worst: slowest.into_values().collect(),
            timeline,
            sample_to_step,
            commit_to_output,
            store_writes,
            store_flushes,
            commands,
            modes,
            tasks: Vec::new(),
        };
        analysis.caveats = caveats(&analysis.trace, &scan, kept_ticks, analysis.count("dropped_events"));
        for (name, trace) in analysis.trace.others() {
            let own = trace.map(|trace| Self::new(trace, worst)).transpose()?;
            let caveats = own
                .as_ref()
                .map_or(vec!["its trace, a file beside this one, is gone".into()], |own| own.caveats.clone());
            analysis.caveats.extend(caveats.iter().map(|caveat| format!("task {name:?}: {caveat}")));
            analysis.tasks.extend(own.map(|own| (name, own)));
        }
        Ok(analysis)
    }

    /// The budget less the longest time from release to commit.
    pub fn margin_ns(&self) -> i64 {
        self.trace.header.budget_ns.unwrap_or(0) as i64 - self.totals.latency.quantile(1.0) as i64
    }

    /// The times from a sample's arrival until its result had left.
    pub fn sensor_to_output(&self) -> &Distribution {
        &self.totals.sensor_to_output
    }

    /// Where those times went, besides the step.
    pub(crate) fn handovers(&self) -> [(&'static str, &Distribution); 2] {
        [("sample to step", &self.sample_to_step), ("commit to output", &self.commit_to_output)]
    }

    /// One of the summary's counts. The run's own covers events that the trace dropped too.
    pub fn count(&self, key: &str) -> u64 {
        let own = self.summary.as_ref().and_then(|summary| summary.get(key)?.as_u64());
        own.or_else(|| self.totals.keyed().find(|(name, _)| *name == key).map(|(_, count)| count))
            .unwrap_or(0)
    }

    /// The distributions that the run has, with their keys and their names.
    pub(crate) fn latencies(&self) -> Vec<(&'static str, &'static str, &Distribution)> {
        latencies(&self.totals, self.trace.header.period_ns.is_some())
    }

    /// The causes that occur, commonest first.
    pub(crate) fn ranked_causes(&self) -> Vec<(Cause, u64)> {
        let mut causes: Vec<_> =
            Cause::ALL.into_iter().zip(self.causes).filter(|&(_, count)| count > 0).collect();
        causes.sort_by_key(|&(_, count)| Reverse(count));
        causes
    }

    /// The spans that are single kernels, by their indices, slowest first.
    pub(crate) fn kernels(&self) -> Vec<usize> {
        let spans = &self.trace.header.spans;
        let mut kernels: Vec<_> = (0..spans.len()).filter(|&span| spans[span].kernel.is_some()).collect();
        kernels.sort_by_cached_key(|&span| Reverse(self.profile.spans[span].quantile(0.5)));
        kernels
    }

    /// A run summary's keys, and the report's own. What only the end of a run can tell is null without it.
    pub fn json(&self) -> Map<String, Value> {
        let header = &self.trace.header;
        let mut all = header.summary.clone();
        all.iter_mut()
            .filter(|(key, _)| !SETTLED.contains(&key.as_str()))
            .for_each(|(_, value)| *value = Value::Null);
        all.extend(self.totals.keyed().map(|(key, count)| (key.into(), count.into())));
        all.extend(["latency_ns", "sensor_to_output_ns"].map(|key| (key.into(), Value::Null)));
        all.extend(self.latencies().into_iter().map(|(key, _, times)| (key.into(), percentiles(times))));
        all.extend(self.summary.clone().unwrap_or_default());
        let stage = |(name, times): &(String, _)| json!({ "name": name, "ns": percentiles(times) });
        let kernel = |span: usize| {
            let (named, times) = (&header.spans[span], percentiles(&self.profile.spans[span]));
            json!({ "kernel": named.kernel, "nodes": named.nodes, "stage": named.stage, "ns": times })
        };
        let causes = Cause::ALL.map(|cause| (cause.key(), self.causes[cause as usize]));
        let own = [
            ("app", json!(header.app)),
            ("complete", json!(self.summary.is_some())),
            ("kept_ticks", json!(self.kept_ticks)),
            ("caveats", json!(self.caveats)),
            ("causes", json!(BTreeMap::from(causes))),
            ("worst", json!(self.worst)),
            ("stages", self.profile.stages.iter().map(stage).collect()),
            ("kernels", self.kernels().into_iter().map(kernel).collect()),
            ("sample_to_step_ns", percentiles(&self.sample_to_step)),
            ("commit_to_output_ns", percentiles(&self.commit_to_output)),
            ("store_write_ns", percentiles(&self.store_writes)),
            ("store_flush_ns", percentiles(&self.store_flushes)),
            ("commands", json!(self.commands)),
            ("modes", json!(self.modes)),
            ("board", json!(header.board)),
        ];
        all.extend(own.map(|(key, value)| (key.into(), value)));
        if !self.tasks.is_empty() {
            let task = |(name, task): &(String, Self)| {
                task.json().into_iter().chain([("name".into(), json!(name))]).collect()
            };
            all.insert("tasks".into(), self.tasks.iter().map(task).map(Value::Object).collect());
        }
        all
    }
}

/// Those of the distributions that mean something, with their keys and their names.
pub fn latencies(totals: &Totals, is_timed: bool) -> Vec<(&'static str, &'static str, &Distribution)> {
    let all = [
        is_timed.then_some(("wake_ns", "wake-up", &totals.wake)),
        Some(("step_ns", "step", &totals.step)),
        Some(("latency_ns", "release to commit", &totals.latency)),
        Some(("sensor_to_output_ns", "sensor to output", &totals.sensor_to_output)),
    ];
    all.into_iter().flatten().filter(|(.., times)| times.count() > 0).collect()
}
