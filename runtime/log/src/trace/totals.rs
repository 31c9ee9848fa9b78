//! Counts and distributions over events, in memory of a fixed size.
//!
//! Where a file does not hold every tick, its trailer has the totals of all of them.

use hdrhistogram::Histogram;
use serde_json::{Map, Value};
use tickwell_disk::varint::{put, take};

use super::codec::LONGEST_NS;
use super::event::{Counter, Event, SENSOR_STALE};

/// The first byte of a trailer. No event is of this kind.
const TRAILER: u8 = 0;
/// Within 1%, which keeps a trailer to a few kilobytes.
pub const TRAILER_DIGITS: u8 = 2;

/// A distribution of durations, with an exact maximum.
#[derive(Clone, Debug)]
pub struct Distribution {
    histogram: Histogram<u64>,
    max_ns: u64,
}

impl Distribution {
    /// An empty one, good to that many decimal digits.
    pub fn new(digits: u8) -> Self {
        let histogram = Histogram::new_with_max(LONGEST_NS, digits).expect("the bounds are valid");
        Self { histogram, max_ns: 0 }
    }

    /// Counts one.
    #[inline]
    pub fn add(&mut self, duration_ns: u64) {
        self.histogram.saturating_record(duration_ns);
        self.max_ns = self.max_ns.max(duration_ns);
    }

    /// How many were counted.
    pub fn count(&self) -> u64 {
        self.histogram.len()
    }

    /// The duration that this fraction of them do not exceed.
    pub fn quantile(&self, fraction: f64) -> u64 {
        if fraction < 1.0 { self.histogram.value_at_quantile(fraction).min(self.max_ns) } else { self.max_ns }
    }

    /// Each duration and its count, shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let buckets = self.histogram.iter_recorded();
        buckets.map(|bucket| (bucket.value_iterated_to().min(self.max_ns), bucket.count_at_value()))
    }

    fn encode(&self, bytes: &mut Vec<u8>) {
        let buckets: Vec<_> = self.buckets().collect();
        put(bytes, buckets.len() as u64);
        let mut last = 0;
        for (ns, count) in buckets {
            put(bytes, ns - std::mem::replace(&mut last, ns));
            put(bytes, count);
        }
        put(bytes, self.max_ns);
    }

    fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let (mut all, mut ns, mut total) = (Self::new(TRAILER_DIGITS), 0u64, 0u64);
        for _ in 0..take(bytes)? {
            ns = ns.checked_add(take(bytes)?)?;
            let count = take(bytes)?;
            total = total.checked_add(count).filter(|&total| total < 1 << 60)?;
            all.histogram.saturating_record_n(ns, count);
        }
        all.max_ns = take(bytes)?.min(LONGEST_NS);
        Some(all)
    }
}

/// What some events add up to.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "they are keys of the summary or the report")]
pub struct Totals {
    pub ticks: u64,
    pub rejected_ticks: u64,
    pub stale_ticks: u64,
    pub deadline_misses: u64,
    pub throttled: u64,
    pub dropped_outputs: u64,
    pub late_samples: u64,
    /// By [`Counter`].
    pub counts: [u64; Counter::ALL.len()],
    pub wake: Distribution,
    pub step: Distribution,
    pub latency: Distribution,
    pub sensor_to_output: Distribution,
}

impl Totals {
    /// Nothing yet. Its distributions are good to that many decimal digits.
    pub fn new(digits: u8) -> Self {
        let [wake, step, latency, sensor_to_output] = [(); 4].map(|()| Distribution::new(digits));
        Self {
            ticks: 0,
            rejected_ticks: 0,
            stale_ticks: 0,
            deadline_misses: 0,
            throttled: 0,
            dropped_outputs: 0,
            late_samples: 0,
            counts: Default::default(),
            wake,
            step,
            latency,
            sensor_to_output,
        }
    }

    /// Counts an event of a run with that budget.
    #[inline]
    pub fn add(&mut self, event: &Event, budget_ns: Option<u64>) {
        match event {
            Event::Tick(tick) => {
                self.ticks += 1;
                self.rejected_ticks += u64::from(tick.rejection > 0);
                self.stale_ticks += u64::from(tick.rejection == SENSOR_STALE);
                self.deadline_misses += u64::from(tick.missed(budget_ns));
                self.throttled += u64::from(tick.throttled);
                self.dropped_outputs += u64::from(tick.output_dropped);
                self.late_samples += u64::from(tick.sensor_late_ns > 0);
                self.wake.add(tick.wake_ns);
                self.step.add(tick.step_ns());
                self.latency.add(tick.latency_ns());
                tick.sensor_to_output_ns().inspect(|&ns| self.sensor_to_output.add(ns));
            }
            Event::Output { since_sample_ns, .. } => self.sensor_to_output.add(*since_sample_ns),
            Event::Count { counter, amount, .. } => {
                let count = &mut self.counts[*counter as usize];
                *count = count.saturating_add(*amount);
            }
            Event::StoreWrite { .. }
            | Event::StoreFlush { .. }
            | Event::Command { .. }
            | Event::Mode { .. } => {}
        }
    }

    /// Every count with its key, in the order that they are stored.
    pub fn keyed(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let of_ticks = [
            ("ticks", self.ticks),
            ("rejected_ticks", self.rejected_ticks),
            ("stale_ticks", self.stale_ticks),
            ("deadline_misses", self.deadline_misses),
            ("throttled", self.throttled),
            ("dropped_outputs", self.dropped_outputs),
            ("late_samples", self.late_samples),
        ];
        of_ticks.into_iter().chain(Counter::ALL.map(Counter::key).into_iter().zip(self.counts))
    }
}

/// A file's last frame.
#[derive(Clone, Debug)]
pub struct Trailer {
    /// Of every event so far, kept or not.
    pub totals: Totals,
    /// The run's summary, once it has ended.
    pub summary: Option<Map<String, Value>>,
}

impl Trailer {
    /// The contents of a frame. `summary` is JSON, or empty.
    pub fn encode(totals: &Totals, summary: &[u8]) -> Vec<u8> {
        let mut bytes = vec![TRAILER];
        totals.keyed().for_each(|(_, count)| put(&mut bytes, count));
        for distribution in [&totals.wake, &totals.step, &totals.latency, &totals.sensor_to_output] {
            distribution.encode(&mut bytes);
        }
        bytes.extend_from_slice(summary);
        bytes
    }

    /// The trailer, if that is what a frame holds.
    pub fn decode(contents: &[u8]) -> Option<Self> {
        let bytes = &mut contents.strip_prefix(&[TRAILER])?;
        let totals = Totals {
            ticks: take(bytes)?,
            rejected_ticks: take(bytes)?,
            stale_ticks: take(bytes)?,
            deadline_misses: take(bytes)?,
            throttled: take(bytes)?,
            dropped_outputs: take(bytes)?,
            late_samples: take(bytes)?,
            counts: [take(bytes)?, take(bytes)?, take(bytes)?, take(bytes)?, take(bytes)?],
            wake: Distribution::decode(bytes)?,
            step: Distribution::decode(bytes)?,
            latency: Distribution::decode(bytes)?,
            sensor_to_output: Distribution::decode(bytes)?,
        };
        Some(Self { totals, summary: serde_json::from_slice(bytes).ok() })
    }
}
