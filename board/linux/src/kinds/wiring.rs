//! The settings of a device that `tickwell-drivers` has a driver for, for a host that is not Linux.
//!
//! Each kind reads its own keys, so they mean the same on every board.

use tickwell_bundle::devices::{Blame, Misfit, Place, require};
use tickwell_bundle::{App, Quantity};
use tickwell_drivers::gpio::Switch;
use tickwell_drivers::lsm6dso::{Chip, Rate};
use tickwell_drivers::pwm::Pulses;

use super::keys::Keys;
use super::{gpio, lsm6dso, pwm};

/// A device's settings.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "they are the manifest's keys")]
pub enum Wiring {
    Frames {
        baud: u32,
    },
    /// It has no `address` on an SPI bus. `order` says what each three of its values are.
    Lsm6dso {
        address: Option<u8>,
        rate: Rate,
        chip: Option<Chip>,
        order: Vec<Quantity>,
    },
    Pwm {
        channel: u32,
        pulses: Pulses,
        is_inverted: bool,
    },
    Gpio {
        line: u32,
        switch: Switch,
    },
}

/// The `path` and the settings of one of an app's devices, which have passed [`check`](super::check).
pub fn wiring(app: &App, place: Place) -> Result<(String, Wiring), Misfit> {
    read(app, place).map_err(|blame| blame.at(app, place))
}

fn read(app: &App, place: Place) -> Result<(String, Wiring), Blame> {
    let (sensors, actuators) = (&app.devices.sensors, &app.devices.actuators);
    let keys = Keys(match place {
        Place::Sensor(index) => &sensors[index].device,
        Place::Actuator(index) => &actuators[index].device,
        Place::Clock | Place::TaskClock(_) => return Err(Blame::new("", "a clock is no device")),
    });
    let wiring = match (keys.0.kind.as_str(), place) {
        ("serial", _) => {
            require(keys.text("format")?.as_deref() == Some("frames"), "format", || {
                "a microcontroller's UART carries only `format = \"frames\"`".into()
            })?;
            Wiring::Frames { baud: keys.integer("baud", 300..=4_000_000)?.unwrap_or(115_200) }
        }
        ("lsm6dso", Place::Sensor(index)) => {
            let lsm6dso::Settings { address, rate, chip, order } =
                lsm6dso::Settings::new(keys, app, &sensors[index])?;
            Wiring::Lsm6dso { address, rate, chip, order }
        }
        ("pwm", Place::Actuator(index)) => {
            let (channel, pulses, polarity) = pwm::read(keys, app, &actuators[index])?;
            Wiring::Pwm { channel, pulses, is_inverted: polarity != pwm::NORMAL }
        }
        ("gpio", _) => gpio::read(keys).map(|(line, switch)| Wiring::Gpio { line, switch })?,
        (kind, _) => {
            let why = format!(
                "a microcontroller has no `{kind}`; its kinds are `serial`, `lsm6dso`, `pwm` and `gpio`"
            );
            return Err(Blame::new("kind", why));
        }
    };
    Ok((keys.path()?, wiring))
}
