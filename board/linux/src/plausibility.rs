//! Whether an IMU's samples can be in the units that they are taken to have. One rule serves recordings and sensors.
//!
//! Most firmware prints g and deg/s, and most models take m/s² and rad/s, which makes their results wrong without
//! making any tick fail. Two things give that away: gravity has the wrong size, or the rates would turn gravity much
//! further than it turns. Samples are averaged in short blocks, against vibration, and no block has much weight,
//! against glitches.

use std::fmt;
use std::time::Duration;

use tickwell_bundle::units::{self, Dimension, GRAVITY};
use tickwell_bundle::{Input, Quantity, Span};

type Vector = [f64; 3];

const BLOCK_S: f64 = 0.025;
/// Whatever a sensor goes through, it averages within this factor of 1 g over [`STEADY_S`].
const GRAVITY_FACTOR: f64 = 2.5;
const STEADY_S: f64 = 1.0;
/// In rad/s: above the bias of any gyroscope, and above what samples that are far apart can miss.
const MOVING: f64 = 0.4;
const MOVING_IF_SPARSE: f64 = 3.0;
const SPARSE_S: f64 = 0.03;
/// In rad/s: too fast to take on trust at the start; rare but in a rotor; and beyond 2,000 deg/s.
const BRISK: f64 = 1.0;
const SPINNING: f64 = 25.0;
const OUT_OF_RANGE: f64 = 40.0;
/// Rates that turn gravity this many times further than it turns are contradicted, or else still borne out.
const CONTRADICTED: f64 = 12.0;
const BORNE_OUT: f64 = 4.0;
/// In radians, the turn that decides. No block counts for more than a quarter of it.
const DECISIVE: f64 = 1.0;
/// The other units that rates come in, the likeliest first.
const RATE_UNITS: [&str; 3] = ["deg/s", "mrad/s", "mdeg/s"];

/// An input whose samples contradict its unit.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Misfit {
    /// Its name.
    pub input: String,
    /// What is wrong with them.
    pub cause: String,
    /// The unit that would fit, if one does.
    pub unit: Option<String>,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.input, self.cause)?;
        self.unit.iter().try_for_each(|unit| write!(f, "; {unit} would fit"))
    }
}

/// Three axes of a row.
struct Axes {
    name: String,
    span: Span,
    /// The input's unit, in SI.
    si: f64,
    is_judged: bool,
}

impl Axes {
    fn read(&self, row: &[f32]) -> Vector {
        [0, 1, 2].map(|axis| self.span.get(row, axis).to_f64() * self.si)
    }
}

fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn norm(a: Vector) -> f64 {
    dot(a, a).sqrt()
}

fn mix(a: Vector, weight_a: f64, b: Vector, weight_b: f64) -> Vector {
    [0, 1, 2].map(|axis| a[axis] * weight_a + b[axis] * weight_b)
}

/// The means of some samples in a row.
#[derive(Clone, Copy, Default)]
struct Block {
    start_s: f64,
    samples: f64,
    accel: Vector,
    gyro: Vector,
}

/// The turns, in radians, that gravity contradicted, bore out, or did neither.
#[derive(Clone, Copy, Default)]
struct Votes {
    against: f64,
    borne_out: f64,
    undecided: f64,
}

impl Votes {
    fn is_against(&self, least: f64) -> bool {
        self.against >= least && self.against > self.borne_out + self.undecided
    }
}

/// An accelerometer and a gyroscope, or one of them.
#[derive(Default)]
struct Imu {
    accel: Option<Axes>,
    gyro: Option<Axes>,
    open: Block,
    previous: Option<Block>,
    seconds: f64,
    /// The blocks with an acceleration, the sum of the logarithms of their sizes, and the least and greatest sample.
    sized: f64,
    log_sizes: f64,
    extremes: Option<(f64, f64)>,
    /// For the input's own unit, and then for each of [`RATE_UNITS`].
    votes: [Votes; 4],
    scales: [f64; 4],
    /// The sums of the products of predicted and observed turns: both predicted, one of each, and both observed.
    products: [f64; 3],
    turning_blocks: u32,
    pairs: u32,
    speed: f64,
    /// Whether the rates have once been free of doubt.
    is_released: bool,
}

impl Imu {
    fn add(&mut self, time_s: f64, row: &[f32]) {
        let [accel, gyro] =
            [&self.accel, &self.gyro].map(|axes| axes.as_ref().map_or([0.0; 3], |axes| axes.read(row)));
        let (size, speed) = (norm(accel), norm(gyro));
        if !(size + speed).is_finite() {
            return;
        }
        if self.open.samples > 0.0 && !(0.0..BLOCK_S * 0.999).contains(&(time_s - self.open.start_s)) {
            self.close((time_s - self.open.start_s).max(0.0));
        }
        let Block { start_s, samples, .. } = self.open;
        let (kept, share) = (samples / (samples + 1.0), 1.0 / (samples + 1.0));
        self.open = Block {
            start_s: if samples == 0.0 { time_s } else { start_s },
            samples: samples + 1.0,
            accel: mix(self.open.accel, kept, accel, share),
            gyro: mix(self.open.gyro, kept, gyro, share),
        };
        self.extremes =
            Some(self.extremes.map_or((size, size), |(low, high)| (low.min(size), high.max(size))));
        self.speed = speed;
        self.is_released |= self.pairs > 0 && !self.are_rates_doubtful();
    }

    fn close(&mut self, length_s: f64) {
        let block = std::mem::take(&mut self.open);
        self.seconds += length_s;
        if norm(block.accel) > 0.0 {
            (self.sized, self.log_sizes) = (self.sized + 1.0, self.log_sizes + norm(block.accel).ln());
        }
        if let Some(previous) = self.previous.replace(block) {
            self.compare(previous, block);
        }
    }

    /// Weighs how far the rates turn gravity between two blocks against how far it turns.
    fn compare(&mut self, from: Block, to: Block) {
        let (dt, w) = (to.start_s - from.start_s, mix(from.gyro, 0.5, to.gyro, 0.5));
        let (a, b) = (1.0 / norm(from.accel), 1.0 / norm(to.accel));
        let (g, observed) = match (a + b).is_finite() {
            true => (mix(from.accel, a / 2.0, to.accel, b / 2.0), mix(from.accel, -a, to.accel, b)),
            false => Default::default(),
        };
        let predicted = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| (g[i] * w[j] - g[j] * w[i]) * dt);
        let trusted = dt * if dt / from.samples > SPARSE_S { MOVING_IF_SPARSE } else { MOVING };
        let (seen, spinning) = (norm(observed), if self.accel.is_some() { SPINNING } else { OUT_OF_RANGE });
        for (votes, scale) in self.votes.iter_mut().zip(self.scales) {
            let (turn, speed) = (norm(predicted) * scale, norm(w) * scale);
            let is_spinning =
                speed > OUT_OF_RANGE || (speed > spinning && speed * dt > 2.0 * CONTRADICTED * seen);
            let (side, weight) = match turn {
                _ if is_spinning => (&mut votes.against, speed * dt),
                _ if self.accel.is_none() => (&mut votes.undecided, speed * dt),
                _ if turn <= MOVING * dt => continue,
                _ if turn > trusted && turn > CONTRADICTED * seen => (&mut votes.against, turn),
                _ if turn > BORNE_OUT * seen => (&mut votes.undecided, turn),
                _ => (&mut votes.borne_out, turn),
            };
            *side += weight.min(DECISIVE / 4.0);
        }
        self.pairs = self.pairs.saturating_add(1);
        if norm(predicted) > MOVING / 4.0 * dt {
            let products = [dot(predicted, predicted), dot(predicted, observed), dot(observed, observed)];
            self.products = mix(self.products, 1.0, products, 1.0);
            self.turning_blocks = self.turning_blocks.saturating_add(1);
        }
    }

    /// The typical size of the acceleration, in m/s².
    fn size(&self) -> f64 {
        if self.sized > 0.0 { (self.log_sizes / self.sized).exp() } else { norm(self.open.accel) }
    }

    /// How far that is from gravity, as the logarithm of a factor, beyond what is usual.
    fn gravity_excess(&self) -> f64 {
        (self.size() / GRAVITY).ln().abs() - GRAVITY_FACTOR.ln()
    }

    fn turn_ratio(&self) -> Option<f64> {
        let [predicted, shared, observed] = self.products;
        (self.turning_blocks >= 8 && shared > 0.95 * (predicted * observed).sqrt())
            .then_some(predicted / shared)
    }

    fn are_rates_doubtful(&self) -> bool {
        let votes = &self.votes[0];
        match self.is_released {
            // Once commands flow, holding them back moves the robot too, so it takes evidence.
            true => {
                votes.is_against(DECISIVE / 2.0) || (self.speed > OUT_OF_RANGE && votes.borne_out < DECISIVE)
            }
            false if self.pairs == 0 => self.speed > BRISK,
            false => votes.is_against(f64::MIN_POSITIVE),
        }
    }

    fn gravity_misfit(&self) -> Option<Misfit> {
        let (Axes { name, si, .. }, (low, high)) = (judged(&self.accel)?, self.extremes?);
        // A moment of violent motion may stay far from 1 g, but it is not steady.
        let slack = if self.seconds < STEADY_S { (2.0 * (high / low).ln()).min(0.8) } else { 0.0 };
        if self.gravity_excess() <= slack {
            return None;
        }
        let (size, taken) = (self.size(), self.size() / si);
        let named = Dimension::Acceleration.units().map(|unit| (unit.name.to_string(), unit.si, 0.7));
        // A converter's counts, of which 1 g is a power of two. One always lies near, so it must fit closely.
        let counts = (8..=14).map(|bits| 0.5_f64.powi(bits)).map(|g| (format!("{g}g"), g * GRAVITY, 0.15));
        let misses =
            named.chain(counts).map(|(name, si, most)| (name, (taken * si / GRAVITY).ln().abs() / most));
        let unit = misses.filter(|miss| miss.1 < 1.0).min_by(|a, b| a.1.total_cmp(&b.1)).map(|miss| miss.0);
        let cause = format!("averages {size:.2} m/s^2, where gravity alone gives 9.81");
        Some(Misfit { input: name.clone(), cause, unit })
    }

    fn rate_misfit(&self) -> Option<Misfit> {
        let (Axes { name, si, .. }, ratio) =
            (judged(&self.gyro)?, self.turn_ratio().filter(|&ratio| ratio > 5.0));
        let is_too_fast = self.pairs < 4 && self.speed > SPINNING;
        if ratio.is_none() && !is_too_fast && !self.votes[0].is_against(DECISIVE) {
            return None;
        }
        let by_ratio = ratio.and_then(|ratio| {
            Dimension::AngularRate
                .units()
                .find(|unit| (unit.si / si * ratio).ln().abs() < 0.3)
                .map(|unit| unit.name)
        });
        let mut others = RATE_UNITS.iter().zip(&self.votes[1..]);
        let by_votes = others.find(|(_, votes)| !votes.is_against(DECISIVE / 4.0)).map(|(unit, _)| *unit);
        let cause = match (&self.accel, ratio) {
            (_, Some(ratio)) => format!("would turn gravity {ratio:.0} times further than it turns"),
            (Some(_), None) => "would turn gravity tens of times further than it turns".into(),
            (None, None) => "is faster than gyroscopes measure".into(),
        };
        Some(Misfit { input: name.clone(), cause, unit: by_ratio.or(by_votes).map(String::from) })
    }
}

fn judged(axes: &Option<Axes>) -> Option<&Axes> {
    axes.as_ref().filter(|axes| axes.is_judged)
}

/// Watches the accelerations and angular rates in rows of inputs.
pub struct Plausibility(Vec<Imu>);

impl Plausibility {
    /// Judges those of `inputs` whose unit `is_assumed`. The others are taken as they are, as evidence.
    pub fn new(inputs: &[&Input], is_assumed: impl Fn(&Input) -> bool) -> Self {
        let axes = |quantity| -> Vec<Axes> {
            let all =
                inputs.iter().filter(|it| it.meaning.quantity == Some(quantity) && it.port.elements() == 3);
            all.map(|input| Axes {
                name: input.port.name.clone(),
                span: input.port.span(),
                si: input.meaning.effective_unit().map_or(1.0, |unit| unit.si),
                is_judged: is_assumed(input),
            })
            .collect()
        };
        let (mut accels, mut gyros) =
            (axes(Quantity::Acceleration).into_iter(), axes(Quantity::AngularRate).into_iter());
        let imu = || {
            let (accel, gyro) = (accels.next(), gyros.next());
            let si = gyro.as_ref().map_or(1.0, |gyro| gyro.si);
            let [a, b, c] = RATE_UNITS.map(|name| units::find(name, None).map_or(1.0, |unit| unit.si / si));
            (accel.is_some() || gyro.is_some()).then(|| Imu {
                accel,
                gyro,
                scales: [1.0, a, b, c],
                ..Imu::default()
            })
        };
        Self(std::iter::from_fn(imu).collect())
    }

    /// Whether there is nothing to watch.
    pub fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes a row of inputs, with the time of its sample.
    #[inline]
    pub fn add(&mut self, time: Duration, row: &[f32]) {
        self.0.iter_mut().for_each(|imu| imu.add(time.as_secs_f64(), row));
    }

    /// Whether the samples so far cast doubt on a unit, so that no command may follow from them.
    pub fn is_doubtful(&self) -> bool {
        self.0.iter().any(|imu| {
            (judged(&imu.accel).is_some() && imu.gravity_excess() > 0.0)
                || (judged(&imu.gyro).is_some() && imu.are_rates_doubtful())
        })
    }

    /// What is wrong, if the samples so far are all that there are.
    pub fn misfits(&self) -> Vec<Misfit> {
        self.0.iter().flat_map(|imu| [imu.gravity_misfit(), imu.rate_misfit()]).flatten().collect()
    }

    /// Takes a live sensor's row, and says whether a command may follow from it. An error is for the user, and
    /// comes once further samples could not lift the doubt.
    pub fn judge(&mut self, row: &[f32], time: Duration) -> Result<bool, String> {
        self.add(time, row);
        let is_due = |imu: &Imu| imu.seconds >= STEADY_S || imu.votes[0].is_against(8.0 * DECISIVE);
        if self.0.iter().any(is_due) {
            self.conclude()?;
        }
        Ok(!self.is_doubtful())
    }

    /// As [`Self::judge`], when a sensor has ended.
    pub fn conclude(&self) -> Result<(), String> {
        let misfits: Vec<String> = self.misfits().iter().map(Misfit::to_string).collect();
        match misfits.is_empty() {
            true => Ok(()),
            false => Err(format!("its units are implausible: {}", misfits.join(", and "))),
        }
    }

    /// Whether the rates are too slow for gravity to say anything of them.
    pub fn is_still(&self) -> bool {
        self.0
            .iter()
            .all(|Imu { votes: [votes, ..], .. }| votes.against + votes.undecided + votes.borne_out == 0.0)
    }

    /// Whether gravity mostly turns at least a good part of the way that the rates say.
    pub fn are_rates_borne_out(&self) -> bool {
        self.0.iter().all(|Imu { votes: [votes, ..], .. }| votes.borne_out > votes.against + votes.undecided)
    }

    /// How many times further the rates turn gravity than it turns, if it follows them closely enough to tell.
    pub fn turn_ratio(&self) -> Option<f64> {
        self.0.iter().find_map(Imu::turn_ratio)
    }
}

#[cfg(test)]
mod tests {
    use tickwell_bundle::{Dtype, Meaning, Port};

    use super::*;

    /// A sensor that nods by `swing` radians, at 200 Hz, with its values times these factors.
    fn watch(
        seconds: f64,
        swing: f64,
        accel: f64,
        gyro: f64,
        mut each: impl FnMut(&Plausibility),
    ) -> Plausibility {
        let input = |name: &str, offset, quantity| Input {
            port: Port::new(name, Dtype::F32, &[3], offset),
            range: None,
            meaning: Meaning { quantity: Some(quantity), ..Meaning::default() },
        };
        let inputs = [&input("accel", 0, Quantity::Acceleration), &input("gyro", 3, Quantity::AngularRate)];
        let (mut watch, mut random) = (Plausibility::new(&inputs, |_| true), fastrand::Rng::with_seed(1));
        for time in (0..(seconds * 200.0) as u32).map(|row| f64::from(row) / 200.0) {
            let (angle, rate) = (swing * (3.0 * time).sin(), 3.0 * swing * (3.0 * time).cos());
            let force = [0.0, angle.sin(), angle.cos()].map(|g| (g * GRAVITY + 0.05 * random.f64()) * accel);
            let row = [force, [rate + 0.05, -0.03, 0.02].map(|rate| rate * gyro)].concat();
            watch.add(Duration::from_secs_f64(time), &row.iter().map(|&x| x as f32).collect::<Vec<_>>());
            each(&watch);
        }
        watch
    }

    #[test]
    fn si_passes_however_short_still_or_fast() {
        for (seconds, swing) in
            [0.005, 0.05, 0.4, 5.0].into_iter().flat_map(|s| [0.0, 0.2, 3.0].map(|a| (s, a)))
        {
            let watch = watch(seconds, swing, 1.0, 1.0, |watch| assert!(swing > 1.0 || !watch.is_doubtful()));
            assert_eq!(watch.misfits(), [], "{seconds} s, {swing} rad");
            assert!(seconds < 0.1 || !watch.is_doubtful());
        }
    }

    #[test]
    fn other_units_are_doubted_from_the_first_sample_and_named() {
        let accels = [("g", 1.0), ("mg", 1e3), ("ft/s^2", 32.174), ("0.00006103515625g", 16384.0)];
        let gyros = [("deg/s", 57.3), ("mrad/s", 1e3), ("mdeg/s", 57.3e3)];
        let accels = accels.map(|(unit, per_g)| (unit, per_g / GRAVITY, 1.0));
        for (unit, accel, gyro) in accels.into_iter().chain(gyros.map(|(unit, factor)| (unit, 1.0, factor))) {
            let watch = watch(1.5, 0.2, accel, gyro, |watch| assert!(watch.is_doubtful(), "{unit}"));
            let units: Vec<_> = watch.misfits().into_iter().map(|misfit| misfit.unit).collect();
            assert_eq!(units, [Some(unit.into())]);
            assert!(watch.conclude().is_err_and(|why| why.contains(unit)));
        }
        assert_eq!(watch(1.5, 0.5, 1.0, 9.55, |_| ()).misfits()[0].unit.as_deref(), Some("rpm"));
    }
}
