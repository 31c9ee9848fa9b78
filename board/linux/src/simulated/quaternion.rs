//! The little quaternion algebra that the simulation needs. Rotations turn sensor coordinates into
//! world coordinates, in which z is up.

use std::array::from_fn;
use std::ops::Mul;

pub(super) type Vector = [f64; 3];

/// A rotation, in wxyz order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Quaternion(pub [f64; 4]);

impl Quaternion {
    /// A turn about `vector`, by its length in radians.
    pub fn from_rotation_vector(vector: Vector) -> Self {
        let angle = length(vector);
        let scale = if angle > 0.0 { (angle / 2.0).sin() / angle } else { 0.0 };
        let [x, y, z] = vector.map(|part| part * scale);
        Self([(angle / 2.0).cos(), x, y, z])
    }

    /// The inverse of [`Self::from_rotation_vector`].
    pub fn rotation_vector(self) -> Vector {
        let [w, axis @ ..] = self.0;
        let sine = length(axis);
        let scale = if sine > 0.0 { 2.0 * sine.atan2(w) / sine } else { 0.0 };
        axis.map(|part| part * scale)
    }

    pub fn inverse(self) -> Self {
        let [w, x, y, z] = self.0;
        Self([w, -x, -y, -z])
    }

    pub fn rotate(self, [x, y, z]: Vector) -> Vector {
        let [_, rotated @ ..] = (self * Self([0.0, x, y, z]) * self.inverse()).0;
        rotated
    }

    /// The world's z axis in sensor coordinates: all of an orientation but its heading.
    pub fn up(self) -> Vector {
        self.inverse().rotate([0.0, 0.0, 1.0])
    }
}

impl Mul for Quaternion {
    type Output = Self;

    fn mul(self, Self([w, x, y, z]): Self) -> Self {
        let [a, b, c, d] = self.0;
        Self([
            a * w - b * x - c * y - d * z,
            a * x + b * w + c * z - d * y,
            a * y - b * z + c * w + d * x,
            a * z + b * y - c * x + d * w,
        ])
    }
}

pub(super) fn length(vector: Vector) -> f64 {
    vector.iter().map(|part| part * part).sum::<f64>().sqrt()
}

/// The angle between two vectors, in radians. It is NaN if either is zero.
pub(super) fn angle_between(a: Vector, b: Vector) -> f64 {
    // Unlike an arc cosine, the half-angle form keeps its precision near 0 and near half a turn.
    let (a, b) = (a.map(|part| part / length(a)), b.map(|part| part / length(b)));
    2.0 * length(from_fn(|i| a[i] - b[i])).atan2(length(from_fn(|i| a[i] + b[i])))
}

#[cfg(test)]
mod tests {
    use std::f64::consts::{FRAC_PI_2, PI};

    use super::*;

    #[test]
    fn a_quarter_turn_about_z_takes_x_to_y() {
        let turned = Quaternion::from_rotation_vector([0.0, 0.0, FRAC_PI_2]).rotate([1.0, 0.0, 0.0]);
        assert!(angle_between(turned, [0.0, 1.0, 0.0]) < 1e-12, "{turned:?}");
    }

    #[test]
    fn rotation_vectors_survive_a_round_trip() {
        for vector in [[0.0; 3], [1e-9, 0.0, 0.0], [0.3, -1.2, 2.0]] {
            let back = Quaternion::from_rotation_vector(vector).rotation_vector();
            assert!(length(from_fn(|i| back[i] - vector[i])) < 1e-12, "{vector:?} became {back:?}");
        }
    }

    #[test]
    fn angles_ignore_length_and_zero_has_none() {
        assert!((angle_between([2.0, 0.0, 0.0], [-5.0, 0.0, 0.0]) - PI).abs() < 1e-12);
        assert!(angle_between([0.0; 3], [1.0, 0.0, 0.0]).is_nan());
    }
}
