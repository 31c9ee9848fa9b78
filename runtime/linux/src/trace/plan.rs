//! Setting a trace up. All that can be refused is refused before the store is opened.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use tickwell_bundle::{App, KernelInfo};
use tickwell_log::trace::{Appender, FORMAT, Header, MOST_SPANS, SEGMENT_BYTES, Span};
use tickwell_log::{Lease, Run};

use super::deliveries::{Deliveries, Destinations};
use super::doctor::survey;
use super::reporter::Shared;
use super::tracer::{Expectation, MARKS_PER_SLOT, Slot, SpanProbe, Tracer};
use super::writer::Writer;
use crate::bundle::Bundle;
use crate::error::{Error, ErrorKind};
use crate::options::{Options, Pace};
use crate::queue::touched_ring;
use crate::summary::Summary;
use crate::sys::clock;

/// One segment is being overwritten at any time, and the trailer may take another.
const LEAST_SEGMENTS: u64 = 3;
/// The queue holds 8 s of ticks at 1 kHz, which outlasts a card's stall, and never fewer than [`QUEUE_TICKS`].
const QUEUE_SLOTS: usize = 16 << 10;
const QUEUE_TICKS: usize = 512;
/// More than the summary and the numbers of a header take.
const HEADER_SLACK: u64 = 32 << 10;
/// How many of a kernel's nodes are named.
const NAMED_NODES: usize = 4;

/// A trace that can be started.
pub(crate) struct Plan {
    path: PathBuf,
    lease: Lease,
    header: Header,
    boundaries: Vec<usize>,
    pace: Pace,
    shared: Arc<Shared>,
    destinations: Destinations,
    pub(crate) probe: Option<SpanProbe>,
}

impl Plan {
    /// For a task whose thread is on `cpu`. The tasks of a `run` share the limit equally.
    pub(crate) fn new(
        path: &Path,
        options: &Options,
        bundle: &Bundle,
        cpu: Option<usize>,
        run: Option<Run>,
    ) -> Result<Self, Error> {
        let usage = |message: String| Err(Error::new(ErrorKind::Usage, message));
        let app = &bundle.0.app;
        let budget_ns = app.tick.budget_ns.or(app.tick.period_ns);
        if options.trace_misses_only && budget_ns.is_none() {
            return usage("the app has no budget to miss; set `budget` or `rate_hz` under [tick]".into());
        }
        let (spans, boundaries) = spans(&bundle.kernels()?, &app.name, options.trace_kernels);
        if spans.len() > MOST_SPANS {
            let count = spans.len();
            return usage(format!(
                "a tick would have {count} spans, and a trace takes {MOST_SPANS}; trace no kernels"
            ));
        }
        let tasks = run.as_ref().map_or(1, |run| run.tasks.len() as u64);
        let mut header = Header {
            run,
            app: app.name.clone(),
            budget_ns,
            misses_only: options.trace_misses_only,
            spans,
            board: survey(cpu, app.tick.priority),
            ..Header::default()
        };
        let fixed = header.encode().map_err(|error| Error::at(ErrorKind::Trace, path, error))?.len() as u64;
        header.segments =
            (options.trace_limit_bytes / tasks).saturating_sub(fixed + HEADER_SLACK) / SEGMENT_BYTES as u64;
        if header.segments < LEAST_SEGMENTS {
            let least =
                (tasks * (fixed + HEADER_SLACK + LEAST_SEGMENTS * SEGMENT_BYTES as u64)).div_ceil(1 << 20);
            return usage(format!("the trace's limit is too small; give --trace-limit {least}MiB or more"));
        }
        Ok(Self {
            path: path.into(),
            lease: Lease::take(path, &FORMAT).map_err(|error| Error::new(ErrorKind::Trace, error))?,
            header,
            boundaries,
            pace: options.pace,
            shared: Arc::default(),
            destinations: Destinations::default(),
            probe: None,
        })
    }

    /// One more actuator's way to say when each command left.
    pub(crate) fn deliveries(&mut self) -> Deliveries {
        self.destinations.add(&self.shared)
    }

    /// Writes the header. `summary` is that of the run so far, and `period_ns` its timer's.
    pub(crate) fn start(
        self,
        app: &App,
        summary: &Summary,
        period_ns: Option<u64>,
        feeding: Feeding,
    ) -> Result<(Tracer, Writer), Error> {
        let Self { path, lease, mut header, boundaries, pace, shared, destinations, probe } = self;
        header.started_at = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs());
        (header.origin_ns, header.period_ns) = (clock::now_ns(), period_ns);
        if let Ok(serde_json::Value::Object(summary)) = serde_json::to_value(summary) {
            header.summary = summary;
        }
        let file =
            Appender::new(lease.begin().map_err(|error| Error::new(ErrorKind::Trace, error))?, &header);
        let file =
            file.map_err(|error| Error::at(ErrorKind::Trace, &path, format!("cannot write it: {error}")))?;

        let capacity = QUEUE_SLOTS.max(QUEUE_TICKS * (1 + (header.spans.len() + 1).div_ceil(MARKS_PER_SLOT)));
        let (sent, taken) = touched_ring(capacity, || Slot::Marks([u64::MAX; MARKS_PER_SLOT]));
        let waits = period_ns.is_none() && !feeding.is_live;
        // A pipe loses no sample, and yet at live pace it is the world that sets its times.
        let is_piped = waits && pace == Pace::Live && !feeding.is_led;
        let expectations = Feeding { is_live: feeding.is_live || is_piped, ..feeding }
            .expectations(app, period_ns.is_some());
        let tracer = Tracer::new(sent, shared.clone(), &boundaries, expectations, waits, probe);
        let is_real_time = summary.guarantees.priority.is_some();
        let mut writer = Writer::new(path, file, &header, taken, (shared, destinations), is_real_time, waits);
        writer.modes.clone_from(&app.modes);
        Ok((tracer, writer))
    }
}

/// Where a run's samples come from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Feeding {
    /// Whether they come at the world's pace.
    pub(crate) is_live: bool,
    /// Whether they come from the app's own sensors.
    pub(crate) is_merged: bool,
    /// Whether its ticks wait for the main task's, whatever the pace.
    pub(crate) is_led: bool,
}

impl Feeding {
    fn expectations(self, app: &App, is_timed: bool) -> Vec<Expectation> {
        let of = |(index, sensor): (usize, &tickwell_bundle::devices::Sensor)| {
            let is_clock = app.devices.clock_sensor() == Some(index);
            // A sensor of unknown rate is late once it is stale.
            let period_ns = match is_clock {
                true => sensor.usual_period_ns(app),
                false => sensor.period_ns.or(Some(sensor.stale_ns(app) / 2)),
            };
            Expectation { period_ns, is_clock }
        };
        match self {
            Self { is_live: false, .. } => Vec::new(),
            Self { is_merged: true, .. } => app.devices.sensors.iter().enumerate().map(of).collect(),
            // Under a timer, the releases that it lets pass say how late it is.
            _ => vec![Expectation { period_ns: app.tick.period_ns.filter(|_| !is_timed), is_clock: true }],
        }
    }
}

/// The spans of a step, and the kernels after which one ends inside the plan.
fn spans(kernels: &[KernelInfo], app: &str, each_kernel: bool) -> (Vec<Span>, Vec<usize>) {
    let whole = |stage: &str| Span { stage: stage.into(), ..Span::default() };
    let (mut spans, mut boundaries) = (vec![whole("input check")], Vec::new());
    // A kernel that belongs to no stage, such as the copy to an output, goes with the one before it.
    let mut stage =
        kernels.iter().map(|info| info.stage.as_str()).find(|name| !name.is_empty()).unwrap_or(app);
    for (index, info) in kernels.iter().enumerate() {
        let is_new = !info.stage.is_empty() && info.stage != stage;
        stage = if is_new { &info.stage } else { stage };
        if index == 0 || is_new || each_kernel {
            boundaries.extend(index.checked_sub(1));
            let nodes = info.nodes.iter().take(if each_kernel { NAMED_NODES } else { 0 }).cloned().collect();
            spans.push(Span { kernel: each_kernel.then(|| info.kernel.clone()), nodes, ..whole(stage) });
        }
    }
    spans.extend(kernels.is_empty().then(|| whole(stage)));
    spans.push(whole("commit"));
    (spans, boundaries)
}
