//! Sensors and actuators over embedded-hal, for any host. Nothing here allocates.
#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

pub mod frame;
pub mod gpio;
pub mod lsm6dso;
pub mod packet;
pub mod pwm;
