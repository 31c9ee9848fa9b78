//! Live sensors and actuators, played by pseudo-terminals, pipes, loopback sockets and a sysfs of plain files.

mod bundles;
mod clock;
mod gamepad;
mod guardian;
mod latency;
mod life_cycle;
mod links;
mod modes;
mod motion;
mod own_driver;
mod plot;
mod refusals;
mod serial;
mod stdio;
mod support;
mod sysfs;

#[allow(dead_code, reason = "its `main`")]
#[path = "../../../board/linux/examples/own_driver.rs"]
mod own_driver_example;
