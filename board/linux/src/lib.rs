//! Connects a tickwell app to the sensors and actuators that its manifest names.
//!
//! [`Devices`] opens them and runs the app. A device that tickwell has no driver for needs one method:
//! see [`SensorDriver`], [`ActuatorDriver`] and `examples/own_driver.rs`.

mod actuators;
pub mod bridge;
pub mod cell;
pub mod columns;
mod devices;
mod driver;
mod guardian;
mod kinds;
pub mod pcm;
pub mod pixels;
pub mod plausibility;
mod report;
pub mod ros;
mod sensors;
mod simulated;

pub use devices::{Devices, Opened, open};
pub use driver::{ActuatorDriver, SensorDriver};
pub use guardian::SafeWrite;
pub use kinds::{
    Inlet, Subscription, Wiring, camera_pictures, check, configure_port, describe, is_remote, needs_network,
    reads_stdin, subscriptions, wiring,
};
pub use report::{Level, report_to};
pub use simulated::{BindError, SimulatedImu};
