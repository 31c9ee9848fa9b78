//! Some loggers fill one half of a row at a time, and leave the other half empty or zero.

use tickwell_bundle::{Quantity, Span};

use super::feed::{Feed, Sample, bit};

fn is_zero(span: Span, row: &[f32]) -> bool {
    span.values(row).all(|value| value.to_f64() == 0.0)
}

/// How a feed's inputs share its rows.
#[derive(Default)]
pub struct Halves {
    /// The bits and places of an acceleration and an angular rate.
    imu: Option<[(u64, Span); 2]>,
    rows: u64,
    /// For each input, the rows that have it.
    pub counts: Vec<u64>,
    /// The rows with an acceleration of zero, which no accelerometer gives, and those with neither half zero.
    weightless: u64,
    full: u64,
    /// How often the inputs that a row has change, and how often its acceleration comes or goes.
    changes: [u64; 2],
    latest: (u64, bool),
}

impl Halves {
    pub fn new(feed: &Feed) -> Self {
        let place = |quantity| feed.find(quantity).map(|(at, binding)| (bit(at), binding.input.port.span()));
        let imu = place(Quantity::Acceleration).zip(place(Quantity::AngularRate)).map(Into::into);
        Self { imu, counts: vec![0; feed.bindings.len()], ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, sample: &Sample, row: &[f32]) {
        let is_weightless = self.imu.is_some_and(|[accel, _]| is_zero(accel.1, row));
        self.rows += 1;
        self.counts
            .iter_mut()
            .enumerate()
            .for_each(|(at, count)| *count += u64::from(sample.given & bit(at) != 0));
        self.weightless += u64::from(is_weightless);
        self.full += u64::from(!is_weightless && self.imu.is_some_and(|[_, gyro]| !is_zero(gyro.1, row)));
        self.changes[0] += u64::from(sample.given != self.latest.0);
        self.changes[1] += u64::from(is_weightless != self.latest.1);
        self.latest = (sample.given, is_weightless);
    }

    fn are_zeros_gaps(&self) -> bool {
        self.changes[1] >= 4 && 10 * self.weightless >= self.rows
    }

    /// Whether inputs come in rows of their own. A few missing values are faults instead.
    pub fn are_apart(&self) -> bool {
        let is_sparse = self.changes[0] >= 4 && self.counts.iter().any(|&count| 5 * count <= 4 * self.rows);
        self.are_zeros_gaps() || (is_sparse && self.counts.len() > 1)
    }

    /// The bits of the inputs that `sample` has.
    #[inline]
    pub fn given(&self, sample: &Sample, row: &[f32]) -> u64 {
        match self.imu.filter(|_| self.are_zeros_gaps()) {
            Some([accel, _]) if is_zero(accel.1, row) => sample.given & !accel.0,
            Some([_, gyro]) if 50 * self.full <= self.rows => sample.given & !gyro.0,
            _ if self.are_apart() => sample.given,
            _ => u64::MAX,
        }
    }

    /// The input whose rows the feed's times are judged by: an angular rate, or else the most frequent.
    pub fn lead(&self) -> usize {
        let most = (0..self.counts.len()).rev().max_by_key(|&at| self.counts[at]).unwrap_or(0);
        self.imu.map_or(most, |[_, gyro]| gyro.0.ilog2() as usize)
    }
}
