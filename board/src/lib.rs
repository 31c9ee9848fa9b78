//! Internal to tickwell: sensors and boards.

mod simulated;

pub use simulated::{BindError, SimulatedImu};
