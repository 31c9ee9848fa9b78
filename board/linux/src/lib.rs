//! Connects a tickwell app to the sensors and actuators that its manifest names.
//!
//! [`Devices`] opens them and runs the app. A device that tickwell has no driver for needs one method:
//! see [`SensorDriver`], [`ActuatorDriver`] and `examples/own_driver.rs`. All else here is internal to tickwell.

mod actuators;
#[cfg(feature = "buses")]
mod buses;
mod devices;
mod frame;
mod link;
mod sensors;
mod simulated;
mod sysfs;
#[doc(hidden)]
pub mod table;
mod voice;

pub use devices::{ActuatorDriver, Devices, SensorDriver};
#[doc(hidden)]
pub use devices::{Opened, open};
pub use link::configure_port;
#[doc(hidden)]
pub use simulated::{BindError, SimulatedImu};
