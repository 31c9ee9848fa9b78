//! A head that looks around, sways and rests, and what a perfect IMU on its forehead would read.
//!
//! The motion is a smooth function of time that repeats every [`CYCLE`]. Time is reduced to the
//! cycle in integers, so years of uptime cost no precision.

use std::array::from_fn;
use std::f64::consts::TAU;
use std::time::Duration;

use super::quaternion::{Quaternion, Vector};

const CYCLE: Duration = Duration::from_secs(30);
/// The part of a cycle in which the head moves, and how long it takes to start and to stop.
const MOVING_S: (f64, f64) = (0.5, 26.0);
const RAMP_S: f64 = 1.0;

const GRAVITY_M_S2: f64 = 9.806_65;
/// From the neck to the sensor: x is forward, y is left and z is up.
const LEVER_M: Vector = [0.09, 0.0, 0.12];
/// Roll, pitch and yaw at rest.
const REST_RAD: Vector = [0.05, 0.15, 0.0];

/// Two sinusoids for each of three coordinates, as (amplitude, frequency in Hz).
type Waves = [[(f64, f64); 2]; 3];
const TURN_RAD: Waves =
    [[(0.12, 0.19), (0.03, 0.83)], [(0.30, 0.23), (0.08, 1.07)], [(0.80, 0.17), (0.20, 0.61)]];
const SWAY_M: Waves =
    [[(0.05, 0.29), (0.005, 1.3)], [(0.04, 0.37), (0.01, 0.9)], [(0.01, 0.31), (0.008, 1.8)]];

/// A moment of the cycle, in seconds from its start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment(f64);

impl Moment {
    pub fn of_tick(tick: u64, period: Duration) -> Self {
        let cycle_ns = CYCLE.as_nanos();
        Self((u128::from(tick) * (period.as_nanos() % cycle_ns) % cycle_ns) as f64 / 1e9)
    }

    pub fn orientation(self) -> Quaternion {
        let turn = self.waves(&TURN_RAD);
        let about = |axis: usize| {
            Quaternion::from_rotation_vector(from_fn(|i| if i == axis { REST_RAD[i] + turn[i] } else { 0.0 }))
        };
        about(2) * about(1) * about(0)
    }

    /// The mean rate of turn over the `period` that ends now, in rad/s and sensor coordinates.
    pub fn rate_of_turn(self, period: Duration) -> Vector {
        let dt = period.as_secs_f64();
        let turn = self.shifted(-dt).orientation().inverse() * self.orientation();
        turn.rotation_vector().map(|angle| angle / dt)
    }

    /// Acceleration less gravity, in m/s² and sensor coordinates.
    pub fn specific_force(self) -> Vector {
        const STEP_S: f64 = 1e-4;
        let [before, now, after] = [-STEP_S, 0.0, STEP_S].map(|seconds| self.shifted(seconds).position());
        let mut force: Vector = from_fn(|i| (before[i] - 2.0 * now[i] + after[i]) / (STEP_S * STEP_S));
        force[2] += GRAVITY_M_S2;
        self.orientation().inverse().rotate(force)
    }

    fn position(self) -> Vector {
        let (neck, lever) = (self.waves(&SWAY_M), self.orientation().rotate(LEVER_M));
        from_fn(|i| neck[i] + lever[i])
    }

    fn shifted(self, seconds: f64) -> Self {
        Self((self.0 + seconds).rem_euclid(CYCLE.as_secs_f64()))
    }

    fn waves(self, waves: &Waves) -> Vector {
        let ramp = ((self.0 - MOVING_S.0).min(MOVING_S.1 - self.0) / RAMP_S).clamp(0.0, 1.0);
        // Two derivatives vanish at each end of this ramp, so acceleration has no steps.
        let envelope = ramp.powi(3) * (10.0 - 15.0 * ramp + 6.0 * ramp * ramp);
        waves.map(|pair| pair.iter().map(|(size, hz)| envelope * size * (TAU * hz * self.0).sin()).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::super::quaternion::{angle_between, length};
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    fn one_cycle(period: Duration) -> impl Iterator<Item = Moment> {
        (1..=CYCLE.div_duration_f64(period).ceil() as u64).map(move |tick| Moment::of_tick(tick, period))
    }

    #[test]
    fn the_rate_of_turn_integrates_to_the_orientation() {
        for period in [MILLISECOND, Duration::from_micros(3500), Duration::from_millis(10)] {
            let start = Moment::of_tick(0, period).orientation();
            let (mut integrated, mut farthest) = (start, 0.0_f64);
            for moment in one_cycle(period) {
                let angle = moment.rate_of_turn(period).map(|rate| rate * period.as_secs_f64());
                integrated = integrated * Quaternion::from_rotation_vector(angle);
                let error = length((integrated.inverse() * moment.orientation()).rotation_vector());
                assert!(error < 1e-9, "{error} rad off at {moment:?}");
                farthest = farthest.max(angle_between(integrated.up(), start.up()));
            }
            assert!(farthest > 0.3, "the head tilted by only {farthest} rad");
        }
    }

    #[test]
    fn the_specific_force_integrates_to_the_position() {
        let dt = MILLISECOND.as_secs_f64();
        let (mut position, mut velocity) = (Moment(0.0).position(), [0.0; 3]);
        for moment in one_cycle(MILLISECOND) {
            position = from_fn(|i| position[i] + velocity[i] * dt);
            let error = length(from_fn(|i| position[i] - moment.position()[i]));
            assert!(error < 1e-3, "{error} m off at {moment:?}");
            let mut acceleration = moment.orientation().rotate(moment.specific_force());
            acceleration[2] -= GRAVITY_M_S2;
            velocity = from_fn(|i| velocity[i] + acceleration[i] * dt);
        }
    }

    #[test]
    fn centuries_of_uptime_leave_the_motion_as_it_was() {
        let last_cycle = (u64::MAX / 30_000 - 1) * 30_000;
        let [early, late] = [7_321, last_cycle + 7_321].map(|tick| Moment::of_tick(tick, MILLISECOND));
        assert_eq!(early.orientation(), late.orientation());
    }
}
