//! ROS messages as named values, for bags and live topics alike.

mod image;
mod message;
pub mod schema;

use std::hash::Hasher;

use tickwell_bundle::Scalar;

pub use self::image::Image;
pub use self::message::{Codec, Flat, Item, VALUES};

/// Whether a type's fields have SI units by ROS's own convention. A bare number or a maker's own type may have any.
pub fn is_in_si(kind: &str) -> bool {
    ["geometry_msgs", "nav_msgs", "sensor_msgs", "trajectory_msgs"].iter().any(|it| kind.starts_with(it))
}

/// The latest message of a topic.
#[derive(Default)]
pub struct Message {
    /// Its values.
    pub flat: Flat,
    /// The name of each, such as `linear.x` or `position.knee`.
    pub names: Vec<String>,
    /// The hash of the shape that the names are for.
    shape: Option<u64>,
    /// For each `_covariance[0]`: where it is, and the values that it is about.
    variances: Vec<(usize, Vec<usize>)>,
}

impl Message {
    /// Becomes the message in `bytes`, and says whether the names have changed. An error says what is wrong with it.
    pub fn decode(&mut self, codec: &Codec, bytes: &[u8]) -> Result<bool, &'static str> {
        let flat = &mut self.flat;
        codec.flatten(bytes, flat)?;
        if self.shape.replace(flat.shape.finish()) == self.shape {
            return Ok(false);
        }
        flat.names = Some(Vec::new());
        codec.flatten(bytes, flat)?;
        self.names = flat.names.take().unwrap_or_default();
        let about = |(at, name): (usize, &String)| {
            let field = format!("{}.", name.strip_suffix("_covariance[0]")?);
            Some((at, (0..self.names.len()).filter(|&other| self.names[other].starts_with(&field)).collect()))
        };
        self.variances = self.names.iter().enumerate().filter_map(about).take(16).collect();
        Ok(true)
    }

    /// Says that the next message is of another type.
    pub fn forget_names(&mut self) {
        self.shape = None;
    }

    /// A number or a string, unless the message marks it as not given.
    #[inline]
    pub fn value(&self, at: usize) -> Option<Result<Scalar, &str>> {
        // ROS marks a reading that the sensor does not give by a variance of -1.
        let is_absent = |(variance, about): &(usize, Vec<usize>)| {
            about.contains(&at) && self.flat.values[*variance] == Ok((-1.0).into())
        };
        let value = self.flat.values[at].clone().map_err(|text| &self.flat.texts[text]);
        (!self.variances.iter().any(is_absent)).then_some(value)
    }

    fn field(&self, name: &str) -> Option<Result<Scalar, &str>> {
        self.value(self.names.iter().position(|other| other == name)?)
    }

    fn number(&self, name: &str) -> f64 {
        self.field(name).and_then(Result::ok).map_or(0.0, Scalar::to_f64)
    }

    /// The string with this name, or an empty one.
    pub fn text(&self, name: &str) -> &str {
        self.field(name).and_then(Result::err).unwrap_or_default()
    }

    /// The stamp of its header, or 0 if it has none.
    pub fn stamp_ns(&self) -> i64 {
        let [seconds, ns] = ["header.stamp.sec", "header.stamp.nanosec"].map(|name| self.number(name) as i64);
        seconds.saturating_mul(1_000_000_000).saturating_add(ns)
    }
}
