//! A device as the loop's [`tickwell_runtime::Sensor`]: in the app's units, on a time that only rises, and
//! opened again whenever it is lost.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tickwell_bundle::devices::Sensor;
use tickwell_bundle::{App, Input};
use tickwell_runtime::Handle;
use tickwell_runtime::internal::are_ticks_done;

use super::gravity::GravityCheck;
use crate::driver::{OpenSource, Reading, Source};
use crate::kinds::{SensorSetup, Transport};
use crate::report::{RETRY, Reporter};

/// How long a first sample may take before the wait is mentioned.
const FIRST_SAMPLE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) samples: AtomicU64,
    pub(crate) lost: AtomicU64,
    pub(crate) malformed: AtomicU64,
    pub(crate) reopens: AtomicU64,
}

/// Joins a device's timestamps, which may be absent, wrap round or start again, into one rising time.
#[derive(Default)]
struct Timeline {
    /// The last sample's time, and its timestamp.
    last: Option<(Duration, Option<i128>)>,
}

impl Timeline {
    /// `otherwise` is the time since the last sample if the timestamps do not say.
    fn place(&mut self, stamp: Option<i128>, otherwise: Duration) -> Duration {
        let span = |ns: i128| u64::try_from(ns).ok().filter(|&ns| ns > 0).map(Duration::from_nanos);
        let time = match self.last {
            None => stamp.and_then(span).unwrap_or_default(),
            Some((time, last)) => {
                let step = stamp.zip(last).and_then(|(stamp, last)| span(stamp.checked_sub(last)?));
                time.saturating_add(step.unwrap_or(otherwise))
            }
        };
        self.last = Some((time, stamp));
        time
    }
}

pub(crate) struct Supervised {
    open: OpenSource,
    source: Option<Box<dyn Source>>,
    /// A pipe whose writer has left. It stays open until it has been opened again, so that the next writer
    /// never finds it without a reader.
    spent: Option<Box<dyn Source>>,
    is_pipe: bool,
    values: Vec<f32>,
    /// For each value, its place in a row and its factor.
    places: Vec<(usize, f64)>,
    /// Whether it waits for the loop, so that a writer faster than real time loses nothing.
    is_lossless: bool,
    /// The time between samples without timestamps, if it is not the time between their arrivals.
    period: Option<Duration>,
    /// A silence that `period` does not cover.
    outage: Duration,
    timeline: Timeline,
    gravity: Vec<GravityCheck>,
    arrival: Instant,
    /// Whether it has given no sample since it was lost.
    was_lost: bool,
    has_mentioned_wait: bool,
    has_mentioned_repeat: bool,
    can_reopen: bool,
    /// The run, once there is one.
    pub(crate) run: Option<Handle>,
    reporter: Reporter,
    pub(crate) counts: Arc<Counts>,
}

/// What turns the device's values for input number `index` into the app's.
fn factor(sensor: &Sensor, setup: &SensorSetup, index: usize, input: &Input) -> f64 {
    let Some(wanted) = input.meaning.effective_unit() else { return 1.0 };
    let native = (setup.native_unit)(wanted.dimension);
    sensor.unit(index, input).or(native).map_or(1.0, |unit| unit.factor_to(wanted))
}

impl Supervised {
    pub(crate) fn open(app: &App, sensor: &Sensor, mut setup: SensorSetup) -> Result<Self, String> {
        let reporter = Reporter::new("sensor", &sensor.name);
        let source = (setup.open)().map_err(|error| reporter.cannot_open(&setup.description, &error))?;
        let inputs = sensor.measured(app).into_iter().enumerate();
        let places = inputs.flat_map(|(index, input)| {
            let factor = factor(sensor, &setup, index, input);
            (0..input.port.elements()).map(move |at| (input.port.offset + at, factor))
        });
        let places: Vec<_> = places.collect();
        let SensorSetup { open, transport, is_lossless, .. } = setup;
        // A link delivers in bursts, so a rate that was stated for it is a better clock than its arrivals.
        let is_stream = transport != Transport::Direct;
        let period_ns =
            if is_lossless { sensor.usual_period_ns(app) } else { sensor.period_ns.filter(|_| is_stream) };
        Ok(Self {
            open,
            source: Some(source),
            spent: None,
            is_pipe: transport == Transport::Pipe,
            values: vec![0.0; places.len()],
            places,
            is_lossless,
            period: period_ns.map(Duration::from_nanos),
            outage: if is_lossless { Duration::MAX } else { Duration::from_nanos(sensor.stale_ns(app)) },
            timeline: Timeline::default(),
            gravity: sensor.measured(app).into_iter().filter_map(GravityCheck::new).collect(),
            arrival: Instant::now(),
            was_lost: false,
            has_mentioned_wait: false,
            has_mentioned_repeat: false,
            can_reopen: transport != Transport::Stdin,
            run: None,
            reporter,
            counts: Arc::default(),
        })
    }

    fn attempt(&mut self) -> io::Result<Reading> {
        let mut source = self.source.take().map_or_else(&mut self.open, Ok)?;
        self.spent = None;
        let reading = source.read(&mut self.values);
        match reading {
            Ok(_) => self.source = Some(source),
            Err(_) if self.is_pipe => self.spent = Some(source),
            // It is closed first, or a USB adapter would return under another name.
            Err(_) => drop(source),
        }
        reading
    }

    fn mention_wait(&mut self) {
        if self.timeline.last.is_none() && !self.has_mentioned_wait && self.arrival.elapsed() > FIRST_SAMPLE {
            self.has_mentioned_wait = true;
            self.reporter.note("has given no sample yet, and the ticks wait for one");
        }
    }

    fn mention_doubts(&mut self, stamp: Option<i128>, row: &[f32]) {
        for doubt in self.gravity.iter_mut().filter_map(|check| check.add(row)) {
            self.reporter.warn(doubt);
        }
        // A stamp that is always 0 stands for none.
        let is_repeat =
            stamp.is_some_and(|ns| ns != 0) && self.timeline.last.is_some_and(|last| last.1 == stamp);
        if is_repeat && !std::mem::replace(&mut self.has_mentioned_repeat, true) {
            let doubt =
                "repeats a timestamp, so `dt` is a guess; send finer ones, or none and give its `rate_hz`";
            self.reporter.warn(doubt);
        }
    }

    fn accept(&mut self, stamp: Option<i128>, row: &mut [f32]) -> Duration {
        for (&value, &(at, factor)) in self.values.iter().zip(&self.places) {
            row[at] = (f64::from(value) * factor) as f32;
        }
        self.mention_doubts(stamp, row);
        self.counts.samples.fetch_add(1, Relaxed);
        let waited = std::mem::replace(&mut self.arrival, Instant::now()).elapsed();
        if !std::mem::take(&mut self.was_lost) {
            return self
                .timeline
                .place(stamp, self.period.filter(|_| waited <= self.outage).unwrap_or(waited));
        }
        self.counts.reopens.fetch_add(1, Relaxed);
        self.reporter.note("is back");
        // Its clock may have started again, so the outage is measured on ours.
        self.timeline.last = self.timeline.last.map(|(time, _)| (time, None));
        self.timeline.place(stamp, waited)
    }
}

impl tickwell_runtime::Sensor for Supervised {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Duration>> {
        let mut complaint = None;
        while !self.run.as_ref().is_some_and(are_ticks_done) {
            self.mention_wait();
            let refusal = match self.attempt() {
                Ok(Reading::Sample(stamp)) => return Ok(Some(self.accept(stamp, row))),
                Ok(Reading::Nothing) => continue,
                Ok(Reading::Lost(count)) => {
                    if self.counts.lost.fetch_add(count, Relaxed) == 0 {
                        self.reporter
                            .warn("made samples faster than they were read; those are counted as lost");
                    }
                    continue;
                }
                Ok(Reading::Malformed(what)) => {
                    if self.counts.malformed.fetch_add(1, Relaxed) == 0 {
                        self.reporter.warn(format_args!("sent {what}; such data is skipped and counted"));
                    }
                    complaint.get_or_insert(what);
                    continue;
                }
                Ok(Reading::End) => match complaint.filter(|_| self.timeline.last.is_none()) {
                    Some(what) => format!("it ended without a sample, after {what}"),
                    None => break,
                },
                Ok(Reading::Refused(why)) => why,
                Err(error) if !self.can_reopen => error.to_string(),
                Err(error) => {
                    match std::mem::replace(&mut self.was_lost, true) {
                        false => {
                            self.reporter.warn(format_args!("was lost ({error}), and is being reopened"))
                        }
                        true => std::thread::sleep(RETRY),
                    }
                    continue;
                }
            };
            return Err(io::Error::other(format!("{}: {refusal}", self.reporter.subject)));
        }
        Ok(None)
    }

    fn is_live(&self) -> bool {
        !self.is_lossless
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_rises_through_wraps_repeats_and_missing_timestamps() {
        let mut timeline = Timeline::default();
        let stamps =
            [Some(50), Some(60), Some(5), Some(25), Some(25), None, Some(i128::MAX), Some(i128::MIN)];
        let times = stamps.map(|stamp| timeline.place(stamp, Duration::from_nanos(7)).as_nanos());
        assert_eq!(times, [50, 60, 67, 87, 94, 101, 108, 115]);
    }
}
