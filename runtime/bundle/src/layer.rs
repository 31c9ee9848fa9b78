//! How the state tensors of an `adapt` stage are named: each of these follows the stage's name.

use crate::State;

/// A row for each output, and a column for each input and for the bias.
pub const WEIGHTS: &str = ".weights";
/// How many lessons it has had, up to 2²⁴.
pub const UPDATES: &str = ".updates";
/// Not 0 while it learns nothing.
pub const FROZEN: &str = ".frozen";
/// With least squares: a square root of the inverse covariance, which counts once there has been a lesson.
pub const ROOT: &str = ".root";
/// With `outlier`: the recent mean square of its errors, or 0 before the first.
pub const ERRORS: &str = ".errors";
/// With a `delay`: the recent inputs that wait for their targets. It is about motion, and all the rest is learned.
pub const PENDING: &str = ".pending";

/// The stages that have their tensors among `state`.
pub fn names<'a>(state: impl Iterator<Item = &'a str> + Clone) -> Vec<&'a str> {
    let has = |stage: &str, suffix| state.clone().any(|name| name.strip_prefix(stage) == Some(suffix));
    let stages = state.clone().filter_map(|name| name.strip_suffix(FROZEN));
    stages.filter(|stage| has(stage, WEIGHTS) && has(stage, UPDATES)).collect()
}

/// Marks what `adapt` stages learn as kept, and all other state as not.
pub fn keep_learned(state: &mut [State]) {
    let stages: Vec<String> =
        names(state.iter().map(|state| state.port.name.as_str())).into_iter().map(String::from).collect();
    for State { port, keep, .. } in state {
        let mut suffixes = stages.iter().filter_map(|stage| port.name.strip_prefix(stage));
        *keep = suffixes.any(|suffix| suffix.starts_with('.') && !suffix.starts_with(PENDING));
    }
}
