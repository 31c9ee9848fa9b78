//! Notices an accelerometer whose unit is not what the app was told. Most firmware prints g, and most models
//! take m/s², which makes their results wrong without making any tick fail.

use std::ops::RangeInclusive;

use tickwell_bundle::{Input, Quantity};

const SAMPLES: u32 = 50;
/// The mean length of an acceleration, in m/s², of anything that is not in free fall or on a rocket.
const PLAUSIBLE: RangeInclusive<f64> = 2.5..=50.0;

/// Averages the first samples of one input.
pub(super) struct GravityCheck {
    name: String,
    offset: usize,
    /// The input's unit, in m/s².
    unit: f64,
    sum: f64,
    count: u32,
}

impl GravityCheck {
    /// There is none unless `input` is three axes of acceleration.
    pub(super) fn new(Input { port, meaning, .. }: &Input) -> Option<Self> {
        let unit = meaning.effective_unit()?.si;
        (meaning.quantity == Some(Quantity::Acceleration) && port.elements() == 3).then(|| Self {
            name: port.name.clone(),
            offset: port.offset,
            unit,
            sum: 0.0,
            count: 0,
        })
    }

    /// Takes a row of inputs, and gives at most one warning ever.
    pub(super) fn add(&mut self, row: &[f32]) -> Option<String> {
        let length = row[self.offset..][..3].iter().map(|&axis| f64::from(axis).powi(2)).sum::<f64>().sqrt();
        if self.count == SAMPLES || !length.is_finite() {
            return None;
        }
        (self.sum, self.count) = (self.sum + length * self.unit, self.count + 1);
        let (name, mean) = (&self.name, self.sum / f64::from(SAMPLES));
        (self.count == SAMPLES && !PLAUSIBLE.contains(&mean)).then(|| {
            format!("gives `{name}` a mean of {mean:.2} m/s², and gravity is 9.81; if it sends g or mg, say so in `units`")
        })
    }
}
