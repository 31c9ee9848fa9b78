//! Makes each tick's row from the latest sample of several sensors, on the tick thread.
//!
//! Every sensor has its own thread and queue, so none can delay another, or the timer. A stale sensor's
//! inputs become [`STALE`], which the step rejects: the verdict is part of the row, and so of a flight record.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tickwell_bundle::App;
use tickwell_bundle::Quantity;
use tickwell_bundle::devices::{self, OnStale, Overrun};

use super::policy::{Halt, TimeInput, time_inputs};
use super::pumps::Flow;
use super::queue::End;
use super::tick::Sample;
use crate::SensorReport;
use crate::engine::STALE;
use crate::sys::clock::{self, nanoseconds};
use crate::sys::memory::touched_floats;

/// The tick thread's end of one sensor.
pub(super) struct Source {
    samples: End<Sample>,
    flow: Arc<Flow>,
    places: Vec<Range<usize>>,
    ages: Vec<TimeInput>,
    stale_ns: u64,
    on_stale: OnStale,
    /// When its latest sample came, and that sample's own time.
    arrival_ns: Option<u64>,
    time: Duration,
    is_stale: bool,
    stalls: u64,
    /// Whether a tick has yet to take the latest sample.
    is_unused: bool,
    unused: u64,
}

impl Source {
    pub(super) fn new(app: &App, sensor: &devices::Sensor, samples: End<Sample>, flow: Arc<Flow>) -> Self {
        let ports = sensor.measured(app).into_iter().map(|input| &input.port);
        Self {
            samples,
            flow,
            places: ports.map(|port| port.offset..port.offset + port.elements()).collect(),
            ages: time_inputs(sensor.inputs(app), Quantity::Age),
            stale_ns: sensor.stale_ns(app),
            on_stale: sensor.on_stale,
            arrival_ns: None,
            time: Duration::ZERO,
            is_stale: false,
            stalls: 0,
            is_unused: false,
            unused: 0,
        }
    }

    /// Moves up to `count` samples, one after the other, into `held`.
    fn take(&mut self, count: usize, held: &mut [f32]) {
        for _ in 0..count {
            self.samples.pass(|sample| {
                self.places
                    .iter()
                    .for_each(|at| held[at.clone()].copy_from_slice(&sample.values[at.clone()]));
                (self.arrival_ns, self.time) = (Some(sample.arrival_ns), sample.time);
                self.unused += u64::from(std::mem::replace(&mut self.is_unused, true));
            });
        }
    }

    fn age_ns(&self, now_ns: u64) -> u64 {
        self.arrival_ns.map_or(0, |arrival_ns| now_ns.saturating_sub(arrival_ns))
    }

    fn judge(&mut self, now_ns: u64) {
        let is_stale = self.age_ns(now_ns) > self.stale_ns;
        self.stalls += u64::from(is_stale && !self.is_stale);
        self.is_stale = is_stale;
    }
}

pub(super) struct Merger {
    sources: Vec<Source>,
    /// The source that releases ticks, if the timer does not.
    clock: Option<usize>,
    /// Whether the clock's samples may be dropped.
    live: bool,
    overrun: Option<Overrun>,
    /// The latest values of every source.
    held: Vec<f32>,
    rows: End<Sample>,
    dt: Vec<TimeInput>,
    /// What the first tick has for `dt`.
    period: Duration,
    first_release_ns: Option<u64>,
    /// The time of the last row that was not stale.
    last_time: Option<Duration>,
}

impl Merger {
    /// Rows of `len` floats go to `rows`.
    pub(super) fn new(app: &App, sources: Vec<Source>, live: bool, rows: End<Sample>, len: usize) -> Self {
        let clock = app.devices.clock_sensor();
        let period_ns = clock.map_or(app.tick.period_ns, |at| app.devices.sensors[at].usual_period_ns(app));
        Self {
            sources,
            clock,
            live,
            overrun: app.devices.clock.overrun,
            held: touched_floats(len),
            rows,
            dt: time_inputs(&app.inputs, Quantity::Dt),
            period: Duration::from_nanos(period_ns.unwrap_or(0)),
            first_release_ns: None,
            last_time: None,
        }
    }

    fn have_others_started(&self) -> bool {
        let mut sources = self.sources.iter().enumerate();
        sources.all(|(index, source)| source.arrival_ns.is_some() || self.clock == Some(index))
    }

    /// Whether there is a row to make.
    pub(super) fn is_ready(&self) -> bool {
        self.have_others_started() && self.clock.is_none_or(|clock| self.sources[clock].samples.is_ready())
    }

    /// Whether some sensor has ended, and the clock has no sample left if it is that one.
    pub(super) fn is_exhausted(&self) -> bool {
        self.sources.iter().enumerate().any(|(index, source)| {
            source.flow.ended.is_raised() && !(self.clock == Some(index) && source.samples.is_ready())
        })
    }

    /// Takes in what has come, except the clock's samples that are to have a tick, and applies the policies.
    pub(super) fn collect(&mut self) -> Result<(), Halt> {
        let (now_ns, has_started) = (clock::now_ns(), self.have_others_started());
        for (index, source) in self.sources.iter_mut().enumerate() {
            let (is_clock, waiting) = (self.clock == Some(index), source.samples.waiting());
            let keeps_newest = self.live && (!has_started || self.overrun == Some(Overrun::Skip));
            match (is_clock, keeps_newest) {
                (false, _) => source.take(waiting, &mut self.held),
                (true, true) => source.take(waiting.saturating_sub(1), &mut self.held),
                (true, false) => {}
            }
            if is_clock && waiting > 0 {
                source.is_stale = false;
            } else {
                source.judge(now_ns);
            }
            if source.is_stale && source.on_stale == OnStale::Stop {
                return Err(Halt::Stale { sensor: index });
            }
            if is_clock && self.overrun == Some(Overrun::Stop) && source.flow.overflowed.load(Relaxed) > 0 {
                return Err(Halt::Overrun);
            }
        }
        Ok(())
    }

    /// Queues the row for a tick. There must be one: see [`Self::is_ready`].
    pub(super) fn assemble(&mut self, release_ns: Option<u64>) -> Result<(), Halt> {
        self.collect()?;
        let now_ns = clock::now_ns();
        let (time, arrival_ns) = match self.clock.map(|clock| &mut self.sources[clock]) {
            Some(source) => {
                source.take(1, &mut self.held);
                (source.time, source.arrival_ns.unwrap_or(now_ns))
            }
            None => {
                let release_ns = release_ns.unwrap_or(now_ns);
                (
                    Duration::from_nanos(release_ns - *self.first_release_ns.get_or_insert(release_ns)),
                    release_ns,
                )
            }
        };
        let dt = self.last_time.map_or(self.period, |last| time.saturating_sub(last));
        self.rows.pass(|row| {
            (row.time, row.arrival_ns, row.is_stale) = (time, arrival_ns, false);
            row.values.copy_from_slice(&self.held);
            self.dt.iter().for_each(|input| input.set(&mut row.values, nanoseconds(dt)));
            for (index, source) in self.sources.iter_mut().enumerate() {
                source.is_unused = false;
                // The clock's sample is the tick's present, however long it was queued.
                let age_ns = if self.clock == Some(index) { 0 } else { source.age_ns(now_ns) };
                source.ages.iter().for_each(|input| input.set(&mut row.values, age_ns));
                if source.is_stale && source.on_stale == OnStale::Fault {
                    source.places.iter().for_each(|at| row.values[at.clone()].fill(STALE));
                    row.is_stale = true;
                }
            }
            if !row.is_stale {
                self.last_time = Some(time);
            }
        });
        Ok(())
    }

    /// The counts that the loop knows, for each sensor of `app`.
    pub(super) fn reports(&self, app: &App) -> Vec<SensorReport> {
        let report = |(source, sensor): (&Source, &devices::Sensor)| SensorReport {
            name: sensor.name.clone(),
            unused: source.unused + source.flow.overflowed.load(Relaxed),
            stalls: source.stalls,
            ..SensorReport::default()
        };
        self.sources.iter().zip(&app.devices.sensors).map(report).collect()
    }

    /// When each sensor's latest sample came.
    pub(super) fn arrivals(&self) -> impl Iterator<Item = u64> {
        self.sources.iter().map(|source| source.arrival_ns.unwrap_or(0))
    }

    /// How many of the clock's samples were passed over for a newer one.
    pub(super) fn skipped(&self) -> u64 {
        self.clock.map_or(0, |clock| self.sources[clock].unused)
    }
}
