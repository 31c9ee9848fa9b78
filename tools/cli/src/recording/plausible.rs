//! Notices a recording whose numbers are unlikely in the unit that they are taken to have.

use std::ops::Range;

use tickwell_bundle::units::GRAVITY;
use tickwell_bundle::{App, Input, Quantity};

/// An accelerometer on Earth averages about 1 g, whatever it goes through.
const USUAL_G: Range<f64> = 0.4..4.0;
/// In rad/s. Only a rotor keeps up such a mean, and few gyroscopes reach the peak, which is over 2,000 deg/s.
const FAST_MEAN: f64 = 10.0;
const FAST_PEAK: f64 = 40.0;

struct Watched {
    name: String,
    quantity: Quantity,
    slots: Range<usize>,
    si: f64,
    rows: u64,
    sum: f64,
    /// Rows with an axis beyond [`FAST_PEAK`].
    fast_rows: u64,
}

/// The sizes of the inputs whose usual size is known.
pub struct Magnitudes(Vec<Watched>);

impl Magnitudes {
    pub fn new(app: &App) -> Self {
        let watched = |Input { port, meaning, .. }: &Input| {
            let is_known = matches!(meaning.quantity?, Quantity::Acceleration | Quantity::AngularRate);
            (is_known && port.elements() == 3).then_some(Watched {
                name: port.name.clone(),
                quantity: meaning.quantity?,
                slots: port.offset..port.offset + 3,
                si: meaning.effective_unit()?.si,
                rows: 0,
                sum: 0.0,
                fast_rows: 0,
            })
        };
        Self(app.inputs.iter().filter_map(watched).collect())
    }

    pub fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn add(&mut self, row: &[f32]) {
        for input in &mut self.0 {
            let axes = || row[input.slots.clone()].iter().map(|&value| f64::from(value) * input.si);
            let size = axes().map(|value| value * value).sum::<f64>().sqrt();
            if size.is_finite() {
                input.fast_rows += u64::from(axes().any(|value| value.abs() > FAST_PEAK));
                (input.rows, input.sum) = (input.rows + 1, input.sum + size);
            }
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter(|input| input.rows > 0).filter_map(Watched::warning)
    }
}

impl Watched {
    fn warning(&self) -> Option<String> {
        let (name, mean) = (&self.name, self.sum / self.rows as f64);
        if self.quantity == Quantity::AngularRate {
            return (mean > FAST_MEAN || self.fast_rows > self.rows / 100).then(|| {
                format!(
                    "`{name}` is implausibly fast for rad/s, with a mean of {mean:.1}; if it is in deg/s, give \
                     --unit {name}=deg/s, or put (deg/s) in its headings"
                )
            });
        }
        let remedy = match [("g", 1.0), ("mg", 1e3)].iter().find(|unit| (0.7..2.0).contains(&(mean / unit.1)))
        {
            _ if USUAL_G.contains(&(mean / GRAVITY)) => return None,
            Some((unit, _)) => {
                format!("if it is in {unit}, give --unit {name}={unit}, or put ({unit}) in its headings")
            }
            None => format!("check that it includes gravity, or give its unit with --unit {name}=UNIT"),
        };
        Some(format!("`{name}` averages {mean:.2} m/s^2, where gravity alone gives 9.81; {remedy}"))
    }
}
