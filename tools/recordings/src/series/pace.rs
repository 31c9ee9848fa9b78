//! How fast time runs in an IMU's rows, as their motion shows it.
//!
//! Gravity is carried along by the rates, at each of several paces. At the true one it foretells the acceleration best.
//! Where other forces drown it, no pace does much better than not turning at all, and nothing is said.

use std::io;

use tickwell_bundle::Input;

use super::units::Pass;

type Vector = [f32; 3];

/// What the intervals may have to be multiplied by. The first stands for not turning.
const PACES: [f32; 8] = [0.0, 0.033, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0];
/// The share of the first one's error that a pace must stay under.
const CLEARLY: f32 = 0.75;
/// Gravity is averaged over this long, and over at least this many rows. A vote takes four times as many.
const MEMORY_S: f32 = 0.25;
const MEMORY_ROWS: f32 = 64.0;

fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

fn square(a: Vector) -> f32 {
    a[0] * a[0] + a[1] * a[1] + a[2] * a[2]
}

/// `vector` as a sensor sees it that has turned by twice `half`, by Cayley's formula.
fn turned(vector: Vector, half: Vector) -> Vector {
    let (once, gain) = (cross(vector, half), 2.0 / (1.0 + square(half)));
    let twice = cross(once, half);
    [0, 1, 2].map(|axis| vector[axis] + gain * (once[axis] + twice[axis]))
}

/// The one of [`PACES`] that most stretches of the motion show, if any. `step_ns` is the usual interval.
pub fn shown(accel: &Input, gyro: &Input, step_ns: i128, pass: &Pass<'_>) -> io::Result<Option<f32>> {
    let step_s = step_ns as f32 * 1e-9;
    let half = step_s / 2.0 * gyro.meaning.effective_unit().map_or(1.0, |unit| unit.si as f32);
    let (memory, spans) = (MEMORY_ROWS.max(MEMORY_S / step_s), [accel.port.span(), gyro.port.span()]);
    let (mut gravities, mut errors, mut votes) =
        ([[0.0; 3]; PACES.len()], [0.0; PACES.len()], [0; PACES.len()]);
    let mut vote = |errors: [f32; PACES.len()]| {
        let best = (0..PACES.len()).min_by(|&a, &b| errors[a].total_cmp(&errors[b])).unwrap_or(0);
        votes[best] += u64::from(errors[best] < CLEARLY * errors[0]);
    };
    let (mut rows, mut before) = (0.0, [0.0; 3]);
    pass(&mut |_, row| {
        let [force, rate] = spans.map(|span| [0, 1, 2].map(|axis| span.get(row, axis).to_f64() as f32));
        if !(square(force) + square(rate)).is_finite() {
            return;
        }
        rows += 1.0;
        let (turn, share) =
            ([0, 1, 2].map(|it| (before[it] + rate[it]) / 2.0 * half), 1.0 / memory.min(rows));
        for ((gravity, error), pace) in gravities.iter_mut().zip(&mut errors).zip(PACES) {
            let foretold = turned(*gravity, turn.map(|angle| angle * pace));
            let miss = [0, 1, 2].map(|axis| force[axis] - foretold[axis]);
            *gravity = [0, 1, 2].map(|axis| foretold[axis] + share * miss[axis]);
            *error += if rows > 1.0 { square(miss) } else { 0.0 };
        }
        before = rate;
        if rows >= 4.0 * memory {
            vote(std::mem::take(&mut errors));
            rows = 0.0;
        }
    })?;
    if rows >= memory / 2.0 {
        vote(errors);
    }
    let all: u64 = votes.iter().sum();
    Ok(PACES.into_iter().zip(votes).find(|&(_, votes)| 2 * votes > all).map(|it| it.0))
}
