//! `kind = "gpio"`: a line of a Linux GPIO chip.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use embedded_hal::digital::PinState;
use linux_embedded_hal::CdevPin;
use linux_embedded_hal::gpio_cdev::{Chip, LineRequestFlags};
use tickwell_bundle::App;
use tickwell_bundle::devices::{Actuator, Blame};
use tickwell_drivers::gpio::Switch;

use super::keys::{Keys, finite, needed};
use super::kind::{ActuatorSetup, Kind, only_safe_value};
use crate::driver::ActuatorDriver;
use crate::guardian::SafeWrite;

pub(super) const KIND: Kind = Kind {
    name: "gpio",
    keys: &["path", "line", "threshold", "active_low"],
    sensor: None,
    actuator: Some(set_up),
};

/// The line, and how a value becomes its level.
pub(super) fn read(keys: Keys<'_>) -> Result<(u32, Switch), Blame> {
    let line = needed("line", |key| keys.integer(key, 0..=u32::MAX))?;
    let switch = Switch {
        threshold: keys.one("threshold", "a finite number", finite)?.unwrap_or(0.5),
        active_low: keys.parsed("active_low", "true or false")?.unwrap_or(false),
    };
    Ok((line, switch))
}

fn set_up(keys: Keys<'_>, app: &App, actuator: &Actuator) -> Result<ActuatorSetup, Blame> {
    let (path, (line, switch)) = (keys.path()?, read(keys)?);
    // The line has its safe level from the moment that it becomes an output.
    let level = u8::from(switch.level(only_safe_value(app, actuator)?) == PinState::High);
    Ok(ActuatorSetup::new(format!("GPIO line {line} of {path}"), move || {
        let request =
            || Chip::new(&path)?.get_line(line)?.request(LineRequestFlags::OUTPUT, level, "tickwell");
        Ok(Box::new(Line(request().and_then(CdevPin::new).map_err(io::Error::other)?, switch)))
    }))
}

struct Line(CdevPin, Switch);

impl ActuatorDriver for Line {
    fn write(&mut self, values: &[f32]) -> io::Result<()> {
        self.1.write(&mut self.0, values[0]).map_err(io::Error::other)
    }

    fn safe_write(&self, safe: &[f32]) -> io::Result<Option<SafeWrite>> {
        // SAFETY: the pin keeps its handle open for as long as it is borrowed.
        let handle = unsafe { BorrowedFd::borrow_raw(self.0.as_raw_fd()) };
        SafeWrite::line(handle, (self.1.level(safe[0]) == PinState::High).into()).map(Some)
    }
}
