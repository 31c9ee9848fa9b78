//! The trace thread: it turns slots into events, completes them, and writes those that are to be kept.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver};

use rtrb::Consumer;
use tickwell_bundle::Modes;
use tickwell_log::trace::{Appender, Counter, Event, Header, TRAILER_DIGITS, Tick, Totals, Trailer};

use super::deliveries::{Deliveries, Destinations};
use super::reporter::{Reporter, Shared};
use super::tracer::{Slot, Timed};
use super::usage::{Attribution, Usage};
use crate::error::{Error, ErrorKind};
use crate::handle::Signals;
use crate::summary::Summary;
use crate::sys::clock::{self, NS_PER_SECOND};

/// How often ticks are taken, which is also how finely the kernel's counts are known.
const BATCH_NS: u64 = 10_000_000;
/// The same while the loop starts, or runs as fast as it can.
const HURRIED_NS: u64 = 500_000;
/// A crash loses this much, and a power cut that much.
const FLUSH_NS: u64 = NS_PER_SECOND / 10;
const SYNC_NS: u64 = 5 * NS_PER_SECOND;
/// How long a tick is held back for its output to be taken.
const OUTPUT_PATIENCE_NS: u64 = NS_PER_SECOND / 10;
/// More outputs than can wait for the sink.
const OVERDUE_OUTPUTS: usize = 1024;
/// How many events of other threads may wait.
const REPORTS: usize = 4096;
/// How many ticks are kept before and after a miss, and the most events that are held meanwhile.
const CONTEXT_TICKS: usize = 32;
const CONTEXT_EVENTS: usize = 1024;

/// Keeps commands, modes, and what happens around each miss.
#[derive(Debug, Default)]
struct MissFilter {
    held: VecDeque<Event>,
    held_ticks: usize,
    /// How many more ticks to keep.
    owed: usize,
}

impl MissFilter {
    fn pass(&mut self, event: Event, budget_ns: Option<u64>, file: &mut Appender) {
        let is_tick = |event: &Event| usize::from(matches!(event, Event::Tick(_)));
        if matches!(&event, Event::Tick(tick) if tick.missed(budget_ns)) {
            self.held.drain(..).for_each(|event| file.add(&event));
            (self.held_ticks, self.owed) = (0, 1 + CONTEXT_TICKS);
        }
        if self.owed > 0 || matches!(event, Event::Command { .. } | Event::Mode { .. }) {
            self.owed -= is_tick(&event);
            return file.add(&event);
        }
        self.held_ticks += is_tick(&event);
        self.held.push_back(event);
        while self.held_ticks > CONTEXT_TICKS || self.held.len() > CONTEXT_EVENTS {
            self.held_ticks -= self.held.pop_front().as_ref().map_or(0, is_tick);
        }
    }
}

pub(crate) struct Writer {
    file: Appender,
    totals: Totals,
    filter: Option<MissFilter>,
    spans: usize,
    budget_ns: Option<u64>,
    is_real_time: bool,
    is_hurried: bool,
    shared: Arc<Shared>,
    slots: Consumer<Slot>,
    reports: Receiver<Event>,
    reporter: Reporter,
    destinations: Destinations,
    attribution: Attribution,
    /// Events that wait, in order, for the output of the first.
    pending: VecDeque<Event>,
    /// Ticks that were written without their outputs, with their samples' arrivals.
    overdue: VecDeque<(u64, u64)>,
    /// How many dropped inputs and events have been written.
    counted: [u64; 2],
    /// For the words of a mode's cause.
    pub(super) modes: Option<Modes>,
}

impl Writer {
    pub(super) fn new(
        path: PathBuf,
        file: Appender,
        header: &Header,
        slots: Consumer<Slot>,
        (shared, destinations): (Arc<Shared>, Destinations),
        is_real_time: bool,
        is_hurried: bool,
    ) -> Self {
        let (events, reports) = mpsc::sync_channel(REPORTS);
        Self {
            file,
            totals: Totals::new(TRAILER_DIGITS),
            filter: header.misses_only.then(MissFilter::default),
            spans: header.spans.len(),
            budget_ns: header.budget_ns,
            is_real_time,
            is_hurried,
            reporter: Reporter {
                events,
                shared: shared.clone(),
                path: std::path::absolute(&path).unwrap_or(path),
            },
            shared,
            slots,
            reports,
            destinations,
            attribution: Attribution::new(Usage::default()),
            pending: VecDeque::new(),
            overdue: VecDeque::new(),
            counted: [0; 2],
            modes: None,
        }
    }

    pub(crate) fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    /// The way to report deliveries, unless actuators do.
    pub(crate) fn deliveries(&mut self) -> Option<Deliveries> {
        self.destinations.is_empty().then(|| self.destinations.add(&self.shared))
    }

    /// Writes events until every other thread of the run is quiet.
    pub(crate) fn run(mut self, signals: &Signals) -> Self {
        while !signals.warm.is_raised() && !signals.quiet.is_raised() {
            self.attribution.last =
                self.usage().filter(|_| !signals.warm.is_raised()).unwrap_or(self.attribution.last);
            clock::nap(HURRIED_NS);
        }
        self.attribution.last.page_faults = self.shared.early_faults.load(Relaxed);
        let (mut flushed_ns, mut synced_ns) = (clock::now_ns(), clock::now_ns());
        loop {
            let is_last = signals.quiet.is_raised();
            let taken = self.take_ticks();
            self.take_reports(signals);
            self.release(is_last);
            if is_last {
                // What cannot be written must be counted before the summary is made.
                if self.totals.ticks > 0 {
                    self.file.flush(None);
                }
                return self;
            }
            let now_ns = clock::now_ns();
            if now_ns - flushed_ns >= FLUSH_NS && self.totals.ticks > 0 {
                let is_partial = self.filter.is_some() || self.file.has_wrapped();
                self.file.flush(is_partial.then(|| Trailer::encode(&self.totals, &[])).as_deref());
                flushed_ns = now_ns;
                if now_ns - synced_ns >= SYNC_NS && !self.is_hurried {
                    self.file.sync();
                    synced_ns = now_ns;
                }
            }
            if taken < self.slots.buffer().capacity() / 4 {
                let is_hurried = self.is_hurried || taken > self.slots.buffer().capacity() / 64;
                clock::nap(if is_hurried { HURRIED_NS } else { BATCH_NS });
            }
        }
    }

    /// How many events are not in the file that should be.
    pub(crate) fn dropped(&self) -> u64 {
        self.shared.lost.load(Relaxed) + self.file.lost()
    }

    /// Ends the file with the run's summary.
    pub(crate) fn finish(
        mut self,
        summary: &Summary,
        has_devices: bool,
        has_failed: bool,
    ) -> Result<(), Error> {
        if self.totals.ticks > 0 {
            let mut summary = serde_json::to_value(summary).unwrap_or_default();
            if has_failed {
                summary["failed"] = true.into();
            }
            if has_devices {
                // Their own threads end later, and only then give their counts.
                (summary["sensors"], summary["actuators"]) = Default::default();
            }
            self.file.flush(Some(&Trailer::encode(&self.totals, summary.to_string().as_bytes())));
        }
        self.file.sync();
        let cut_short =
            |error| format!("the trace was cut short: {error}; make room, or lower --trace-limit");
        self.file
            .failure()
            .map_or(Ok(()), |error| Err(Error::at(ErrorKind::Trace, &self.reporter.path, cut_short(error))))
    }

    fn usage(&self) -> Option<Usage> {
        self.shared.usage_files.get()?.as_ref()?.read()
    }

    /// Says how many slots there were.
    fn take_ticks(&mut self) -> usize {
        let count = self.slots.slots();
        if count == 0 {
            return 0;
        }
        // The counts come after the ticks that they cover, and before the tick thread may learn that it can end.
        let (usage, now_ns, first) = (self.usage(), clock::now_ns(), self.pending.len());
        let mut slots = self.slots.read_chunk(count).expect("they were counted").into_iter();
        while let Some(slot) = slots.next() {
            self.pending.extend(match slot {
                Slot::Tick(timed) => {
                    Some(Event::Tick(tick(timed, &mut slots, self.spans, self.is_real_time)))
                }
                Slot::Count { at_ns, counter, amount } => Some(Event::Count { at_ns, counter, amount }),
                Slot::Mode { at_ns, tick, status } => (self.modes.as_ref()).map(|modes| Event::Mode {
                    at_ns,
                    tick,
                    mode: status.mode,
                    cause: modes.report(status).cause,
                }),
                Slot::Marks(_) => None,
            });
        }
        let as_tick = |event| if let &mut Event::Tick(ref mut tick) = event { Some(tick) } else { None };
        let mut ticks: Vec<_> = self.pending.range_mut(first..).filter_map(as_tick).collect();
        if let Some(usage) = usage.filter(|_| !ticks.is_empty()) {
            let amount = usage.page_faults.saturating_sub(self.attribution.last.page_faults);
            self.attribution.share(usage, now_ns, &mut ticks);
            let faults = Event::Count { at_ns: now_ns, counter: Counter::PageFaults, amount };
            self.pending.extend((amount > 0).then_some(faults));
        }
        count
    }

    fn take_reports(&mut self, signals: &Signals) {
        self.pending.extend(self.reports.try_iter().take(REPORTS));
        let counts = [
            (Counter::DroppedInputs, &signals.overflowed_inputs),
            (Counter::DroppedEvents, &self.shared.lost),
        ];
        for ((counter, count), counted) in counts.into_iter().zip(&mut self.counted) {
            let amount = count.load(Relaxed) - *counted;
            *counted += amount;
            self.pending.extend((amount > 0).then(|| Event::Count {
                at_ns: clock::now_ns(),
                counter,
                amount,
            }));
        }
    }

    /// Writes the pending events, up to a tick whose output may yet be taken.
    fn release(&mut self, is_last: bool) {
        let now_ns = clock::now_ns();
        while let Some(mut event) = self.pending.pop_front() {
            if let Event::Tick(tick) = &mut event
                && !tick.output_dropped
            {
                self.settle_overdue(tick.number);
                let is_crowded = self.pending.len() > self.slots.buffer().capacity();
                match self.destinations.peek() {
                    Some((number, at_ns)) if number == tick.number => {
                        tick.output_ns = Some(at_ns.saturating_sub(tick.commit_ns()));
                        self.destinations.pop();
                    }
                    None if !is_last && !is_crowded && now_ns < tick.commit_ns() + OUTPUT_PATIENCE_NS => {
                        return self.pending.push_front(event);
                    }
                    _ => {
                        self.overdue.drain(..self.overdue.len().saturating_sub(OVERDUE_OUTPUTS));
                        self.overdue.push_back((tick.number, tick.release_ns + tick.wake_ns - tick.age_ns));
                    }
                }
            }
            self.write(event);
        }
        if let Some(&(last, _)) = self.overdue.back() {
            self.settle_overdue(last.saturating_add(1));
        }
    }

    /// Takes the deliveries of ticks before `end`. Those ticks are written already, or lost.
    fn settle_overdue(&mut self, end: u64) {
        while let Some((tick, at_ns)) = self.destinations.peek().filter(|&(tick, _)| tick < end) {
            self.destinations.pop();
            while let Some((number, arrival_ns)) =
                self.overdue.pop_front_if(|&mut (number, _)| number <= tick)
            {
                if number == tick {
                    self.write(Event::Output {
                        at_ns,
                        tick,
                        since_sample_ns: at_ns.saturating_sub(arrival_ns),
                    });
                }
            }
        }
    }

    fn write(&mut self, event: Event) {
        self.totals.add(&event, self.budget_ns);
        match &mut self.filter {
            Some(filter) => filter.pass(event, self.budget_ns, &mut self.file),
            None => self.file.add(&event),
        }
    }
}

/// Divides a step among its spans, as the counter's readings at their edges divide it.
fn divide(step_ns: u64, mut counts: Vec<u64>) -> Vec<u64> {
    let (first, last) = (counts.remove(0), counts.pop().expect("a step has spans"));
    let (rate, mut reached_ns) = (step_ns as f64 / last.saturating_sub(first).max(1) as f64, 0);
    for count in &mut counts {
        let end_ns = ((count.saturating_sub(first) as f64 * rate).round() as u64).clamp(reached_ns, step_ns);
        *count = end_ns - std::mem::replace(&mut reached_ns, end_ns);
    }
    counts.push(step_ns - reached_ns);
    counts
}

/// The event of a tick, whose marks are the next of `slots`.
fn tick(timed: Timed, slots: &mut impl Iterator<Item = Slot>, spans: usize, is_real_time: bool) -> Tick {
    let marks = slots.map_while(|slot| if let Slot::Marks(marks) = slot { Some(marks) } else { None });
    let mut counts = Vec::with_capacity(spans + 1);
    counts.extend(marks.flatten().take(spans + 1));
    let spans_ns = divide(timed.commit_ns - timed.start_ns, counts);
    Tick {
        number: timed.number,
        sensor_ns: timed.sensor_ns,
        release_ns: timed.release_ns,
        wake_ns: timed.start_ns - timed.release_ns,
        age_ns: timed.start_ns.saturating_sub(timed.arrival_ns),
        sensor_late_ns: timed.late_ns,
        spans_ns,
        // The loop can only tell a real-time thread's throttling.
        throttled: timed.throttled && is_real_time,
        output_dropped: timed.output_dropped,
        rejection: timed.rejection,
        ..Tick::default()
    }
}
