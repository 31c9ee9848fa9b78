//! `kind = "driver"`: a device that a program supplies through [`Devices`](crate::Devices).

use std::io;

use super::kind::{ActuatorSetup, Kind, SensorSetup};

const DESCRIPTION: &str = "a program's own driver";

pub(super) const KIND: Kind = Kind {
    name: "driver",
    keys: &[],
    sensor: Some(|_, _, _| Ok(SensorSetup::new(DESCRIPTION.into(), absent))),
    actuator: Some(|_, _, _| Ok(ActuatorSetup::new(DESCRIPTION.into(), absent))),
};

fn absent<T>() -> io::Result<T> {
    Err(io::Error::other(
        "only a program that gives it a driver through the tickwell-board crate can run this app live",
    ))
}
