//! A simulated head-worn IMU.
//!
//! A sample, noise included, depends on nothing but the tick number and the period. So every run
//! sees the same motion, and a resumed run continues it. Reading allocates nothing.

mod head;
mod quaternion;

use std::array::from_fn;
use std::io;
use std::ops::Range;
use std::time::Duration;

use tickwell_runtime::{Bundle, Dtype, Sensor};

use head::Moment;
use quaternion::{Quaternion, Vector, angle_between};

// The errors of a consumer MEMS part. Noise is a standard deviation per sample.
const ACCEL_BIAS_M_S2: Vector = [0.02, -0.015, 0.03];
const ACCEL_NOISE_M_S2: f64 = 0.04;
const GYRO_BIAS_RAD_S: Vector = [0.006, -0.004, 0.003];
const GYRO_NOISE_RAD_S: f64 = 0.003;

const DEFAULT_PERIOD: Duration = Duration::from_millis(1);

/// The inputs that the sensor fills, and how many elements each has.
const INPUTS: [(&str, usize); 3] = [("accel", 3), ("gyro", 3), ("dt", 1)];

/// An app's inputs are not the ones that a sensor fills.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the simulated IMU feeds accel (3 values), gyro (3) and dt (1), but the app takes {takes}; feed it from a file"
)]
pub struct BindError {
    takes: String,
}

/// An endless [`Sensor`] that feeds `accel` (m/s²), `gyro` (rad/s) and `dt` (s), and knows the truth.
#[derive(Clone, Debug)]
pub struct SimulatedImu {
    /// Where each of [`INPUTS`] lies in a row.
    places: [Range<usize>; 3],
    period: Duration,
    next_tick: u64,
}

impl SimulatedImu {
    /// A sensor at the app's rate (1 kHz if it states none), whose first sample is that of `first_tick`.
    ///
    /// # Errors
    ///
    /// If the app's inputs are not exactly `accel`, `gyro` and `dt`.
    pub fn new(bundle: &Bundle, first_tick: u64) -> Result<Self, BindError> {
        if let Some(port) = bundle.inputs().iter().find(|port| port.dtype() != Dtype::F32) {
            return Err(BindError { takes: format!("{} ({})", port.name(), port.signature()) });
        }
        let inputs: Vec<_> = bundle.inputs().iter().map(|port| (port.name(), port.range())).collect();
        let period = bundle.period().unwrap_or(DEFAULT_PERIOD);
        Ok(Self { places: bind(&inputs)?, period, next_tick: first_tick })
    }

    /// The true orientation at the sample of `tick`: wxyz, from sensor to world coordinates, z up.
    pub fn orientation(&self, tick: u64) -> [f32; 4] {
        Moment::of_tick(tick, self.period).orientation().0.map(|part| part as f32)
    }

    /// How far `estimate` is from the true orientation at `tick`, in degrees, leaving out the heading,
    /// which an IMU cannot observe. It is NaN for an estimate of zero.
    pub fn inclination_error_degrees(&self, tick: u64, estimate: [f32; 4]) -> f64 {
        let truth = Moment::of_tick(tick, self.period).orientation();
        angle_between(Quaternion(estimate.map(f64::from)).up(), truth.up()).to_degrees()
    }
}

impl Sensor for SimulatedImu {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        let tick = self.next_tick;
        let moment = Moment::of_tick(tick, self.period);
        // Neighbouring seeds would give related noise, so the ticks are spread over the seeds first.
        let mut rng = fastrand::Rng::with_seed(tick.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let accel = measure(moment.specific_force(), ACCEL_BIAS_M_S2, ACCEL_NOISE_M_S2, &mut rng);
        let gyro = measure(moment.rate_of_turn(self.period), GYRO_BIAS_RAD_S, GYRO_NOISE_RAD_S, &mut rng);
        for (place, values) in self.places.iter().zip([&accel[..], &gyro, &[self.period.as_secs_f32()]]) {
            input.get_mut(place.clone()).ok_or(io::ErrorKind::InvalidInput)?.copy_from_slice(values);
        }
        self.next_tick = tick.wrapping_add(1);
        let time_ns = self.period.as_nanos().saturating_mul(u128::from(tick));
        Ok(Some(Duration::from_nanos(u64::try_from(time_ns).unwrap_or(u64::MAX))))
    }
}

fn bind(inputs: &[(&str, Range<usize>)]) -> Result<[Range<usize>; 3], BindError> {
    let found = INPUTS.map(|wanted| inputs.iter().find(|(name, place)| (*name, place.len()) == wanted));
    match found {
        [Some(accel), Some(gyro), Some(dt)] if inputs.len() == INPUTS.len() => {
            Ok([accel, gyro, dt].map(|(_, place)| place.clone()))
        }
        _ if inputs.is_empty() => Err(BindError { takes: "no input".into() }),
        _ => {
            let takes: Vec<_> =
                inputs.iter().map(|(name, place)| format!("{name} ({})", place.len())).collect();
            Err(BindError { takes: takes.join(", ") })
        }
    }
}

fn measure(truth: Vector, bias: Vector, noise: f64, rng: &mut fastrand::Rng) -> [f32; 3] {
    // The sum of three uniform numbers in [-1, 1] has variance 1, and is close enough to normal.
    let mut normal = || (0..3).map(|_| 2.0 * rng.f64() - 1.0).sum::<f64>();
    from_fn(|i| (truth[i] + bias[i] + noise * normal()) as f32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn imu(first_tick: u64) -> SimulatedImu {
        SimulatedImu { places: [0..3, 3..6, 6..7], period: Duration::from_millis(1), next_tick: first_tick }
    }

    fn rows(mut imu: SimulatedImu, count: usize) -> Vec<(Duration, [f32; 7])> {
        let mut row = [0.0; 7];
        (0..count).map(|_| (imu.read(&mut row).unwrap().unwrap(), row)).collect()
    }

    #[test]
    fn a_resumed_run_continues_the_same_samples() {
        let whole = rows(imu(0), 3000);
        assert_eq!(whole[2000..], rows(imu(2000), 1000));
        assert_eq!(whole[2000].0, Duration::from_secs(2));
        assert_eq!(whole[2000].1[6], 0.001);
    }

    #[test]
    fn at_rest_it_reads_gravity_and_its_own_errors() {
        let rest = rows(imu(26_500), 3000);
        let up = Quaternion(imu(0).orientation(27_000).map(f64::from)).up();
        let accel = (0..3).map(|i| (9.806_65 * up[i] + ACCEL_BIAS_M_S2[i], ACCEL_NOISE_M_S2));
        let gyro = GYRO_BIAS_RAD_S.map(|bias| (bias, GYRO_NOISE_RAD_S));
        for (column, (expected, noise)) in accel.chain(gyro).enumerate() {
            let errors: Vec<_> =
                rest.iter().map(|(_, row)| (f64::from(row[column]) - expected) / noise).collect();
            let count = errors.len() as f64;
            let mean = errors.iter().sum::<f64>() / count;
            let variance = errors.iter().map(|error| error * error).sum::<f64>() / count;
            let correlation = errors.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>() / count;
            for (name, excess) in [("mean", mean), ("variance", variance - 1.0), ("correlation", correlation)]
            {
                assert!(excess.abs() < 0.1, "column {column}: the noise's {name} is off by {excess}");
            }
        }
    }

    #[test]
    fn inclination_error_counts_tilt_and_not_heading() {
        let (imu, tick) = (imu(0), 4321);
        let error_after = |degrees: Vector| {
            let turn = Quaternion::from_rotation_vector(degrees.map(f64::to_radians));
            let estimate = turn * Quaternion(imu.orientation(tick).map(f64::from));
            imu.inclination_error_degrees(tick, estimate.0.map(|part| part as f32))
        };
        assert!(error_after([0.0, 0.0, 70.0]) < 1e-4);
        assert!((error_after([3.0, 4.0, 0.0]) - 5.0).abs() < 1e-4);
        assert!(imu.inclination_error_degrees(tick, [0.0; 4]).is_nan());
    }

    #[test]
    fn inputs_bind_by_name_and_size() {
        assert_eq!(bind(&[("dt", 0..1), ("gyro", 16..19), ("accel", 32..35)]), Ok([32..35, 16..19, 0..1]));
        let takes = |inputs: &[_]| bind(inputs).unwrap_err().takes;
        assert_eq!(takes(&[]), "no input");
        assert_eq!(takes(&[("accel", 0..3), ("gyro", 3..6), ("dt", 6..8)]), "accel (3), gyro (3), dt (2)");
        assert!(takes(&[("accel", 0..3), ("gyro", 3..6), ("dt", 6..7), ("mag", 7..10)]).ends_with("mag (3)"));
    }

    #[test]
    fn a_short_row_is_an_error() {
        assert_eq!(imu(0).read(&mut [0.0; 6]).unwrap_err().kind(), io::ErrorKind::InvalidInput);
    }
}
