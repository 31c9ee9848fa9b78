//! An app's devices on a chip's peripherals, as Rust for `tickwell_cortex_m::settings`.

use std::collections::BTreeMap;

use tickwell_board::{Wiring, wiring};
use tickwell_bundle::devices::{Actuator, Blame, OnStale, Place, Sensor, require, shortest_timeout_ns};
use tickwell_bundle::{App, Dtype, Input, Output, Quantity};
use tickwell_drivers::frame;

use super::profile::Chip;
use crate::error::{Error, Result};

/// The only UART for devices. The first is the link's.
const UART: &str = "uart1";
/// A Pico 2's pins that are led out, and its lamp.
const PICO_PINS: [std::ops::RangeInclusive<u32>; 2] = [0..=22, 25..=28];
/// The periods that its PWM can count with at least 100 steps.
const PICO_PERIOD_NS: std::ops::RangeInclusive<u64> = 1_000..=100_000_000;
/// Reading a status and a sample takes 19 bytes of 9 bits at 400 kHz, or 15 bytes at 5 MHz.
const I2C_READ_NS: u64 = 430_000;
const SPI_READ_NS: u64 = 30_000;

type Checked<T = ()> = std::result::Result<T, Blame>;

/// What the devices come to.
#[derive(Default)]
pub(super) struct Devices {
    /// Each as an expression.
    pub sensors: Vec<String>,
    pub actuators: Vec<String>,
    /// That of the devices' UART, if it is used, and the bytes of the frames that it receives and sends.
    pub baud: Option<u32>,
    pub received_frame: usize,
    pub sent_frame: usize,
    /// The bytes of a frame for each sensor.
    pub sample_bytes: usize,
    /// A bit for each PWM output whose polarity is inversed.
    pub inverted: u32,
    /// The time that a tick spends on the IMUs' buses.
    pub bus_ns: u64,
    /// The time between the clock's samples, if an IMU is the clock.
    pub imu_period_ns: Option<u64>,
    /// Which device has each pin or peripheral, and the period of each PWM slice.
    owners: BTreeMap<String, String>,
    slices: BTreeMap<u32, u64>,
}

impl Devices {
    /// Refuses what the chip lacks.
    pub fn new(app: &App, chip: Chip, has_link: bool) -> Result<Self> {
        let mut devices = Self::default();
        _ = devices.claim_pins("the link", (0..2).filter(|_| has_link && chip == Chip::Rp2350));
        let places = (0..app.devices.sensors.len()).map(Place::Sensor);
        for place in places.chain((0..app.devices.actuators.len()).map(Place::Actuator)) {
            let wired = wiring(app, place).map_err(|misfit| Error::new(misfit.message))?;
            let added = match place {
                Place::Sensor(index) => devices.sensor(app, chip, index, wired),
                Place::Actuator(index) => devices.actuator(app, chip, &app.devices.actuators[index], wired),
                Place::Clock | Place::TaskClock(_) => Ok(()),
            };
            added.map_err(|blame| Error::new(blame.at(app, place).message))?;
        }
        Ok(devices)
    }

    fn claim(&mut self, owner: &str, what: String) -> Checked {
        let taken = self.owners.insert(what.clone(), owner.into()).filter(|other| other != owner);
        taken.map_or(Ok(()), |other| {
            Err(Blame::new("", format!("{what} is taken by {other}; choose another")))
        })
    }

    fn claim_pins(&mut self, owner: &str, pins: impl IntoIterator<Item = u32>) -> Checked {
        pins.into_iter().try_for_each(|pin| {
            require(PICO_PINS.iter().any(|pins| pins.contains(&pin)), "", || {
                format!("the board has no GPIO {pin}; it has 0 to 22, and 25 to 28")
            })?;
            self.claim(owner, format!("GPIO {pin}"))
        })
    }

    fn uart(&mut self, chip: Chip, owner: &str, (path, baud): (&str, u32), side: &str) -> Checked {
        is_path(path, UART)?;
        require(self.baud.replace(baud).is_none_or(|other| other == baud), "baud", || {
            format!("`{UART}` has one `baud` for both directions")
        })?;
        self.claim(owner, format!("the {side} of `{UART}`"))?;
        self.claim_pins(&format!("`{UART}`"), (4..6).filter(|_| chip == Chip::Rp2350))
    }

    fn sensor(&mut self, app: &App, chip: Chip, index: usize, (path, wired): (String, Wiring)) -> Checked {
        let (sensor, is_clock) = (&app.devices.sensors[index], app.devices.clock_sensor() == Some(index));
        let (owner, len) = (format!("sensor `{}`", sensor.name), frame::len(sensor.value_count(app)));
        let is_imu = matches!(wired, Wiring::Lsm6dso { .. });
        let device = match wired {
            Wiring::Frames { baud } => {
                self.uart(chip, &owner, (&path, baud), "receiver")?;
                self.received_frame = len;
                "Source::Frames(1)".into()
            }
            Wiring::Lsm6dso { address, rate, chip: which, order } => {
                require(!chip.is_emulated(), "kind", || {
                    "the board has no IMU; send its samples as `serial` frames".into()
                })?;
                let (bus, pins, read_ns) = if address.is_some() {
                    ("i2c0", 8..10, I2C_READ_NS)
                } else {
                    ("spi0", 16..20, SPI_READ_NS)
                };
                is_path(&path, bus).and_then(|()| self.claim_pins(&owner, pins))?;
                self.bus_ns += read_ns;
                self.imu_period_ns = self.imu_period_ns.or(is_clock.then_some(rate.period_ns()));
                let (rate_hz, order) =
                    (rate.hz(), order.iter().map(|&quantity| quantity == Quantity::Acceleration));
                let order: Vec<_> = order.collect();
                format!(
                    "Source::Imu(Imu {{ address: {address:?}, rate_hz: {rate_hz:?}, chip: {which:?}, is_acceleration: &{order:?} }})"
                )
            }
            Wiring::Pwm { .. } | Wiring::Gpio { .. } => return Err(Blame::new("kind", "it is no sensor")),
        };
        let feed = |(at, input): (usize, &Input)| Ok((input.port.span(), factor(sensor, at, input, is_imu)?));
        let feeds = sensor.measured(app).into_iter().enumerate().map(feed).collect::<Checked<Vec<_>>>()?;
        let stale_ns = sensor.stale_ns(app);
        let starts_timeout =
            !is_clock && sensor.on_stale != OnStale::Keep && Some(stale_ns) <= shortest_timeout_ns(app);
        let (name, usual, stated) =
            (&sensor.name, sensor.usual_period_ns(app), sensor.period_ns.filter(|_| !is_imu));
        self.sample_bytes += len;
        self.sensors.push(format!(
            "Sensor {{ name: {name:?}, device: {device}, feeds: &{feeds:?}, usual_period_ns: {usual:?}, \
             stated_period_ns: {stated:?}, stale_ns: {stale_ns}, starts_timeout: {starts_timeout} }}"
        ));
        Ok(())
    }

    fn actuator(
        &mut self,
        app: &App,
        chip: Chip,
        actuator: &Actuator,
        (path, wired): (String, Wiring),
    ) -> Checked {
        let owner = format!("actuator `{}`", actuator.name);
        let (places, safe): (Vec<_>, Vec<_>) = actuator.values(app).into_iter().unzip();
        let device = match wired {
            Wiring::Frames { baud } => {
                self.uart(chip, &owner, (&path, baud), "transmitter")?;
                let mut outputs =
                    app.outputs.iter().filter(|output| actuator.from.contains(&output.port.name));
                require(outputs.all(is_exact_as_float), "from", || {
                    "a frame holds floats, so give its integer outputs a `range` within ±16777216".into()
                })?;
                let mut bytes = vec![0; frame::len(safe.len())];
                frame::encode(0, &safe, &mut bytes);
                self.sent_frame = bytes.len();
                format!("Target::Frames(1, &{bytes:?})")
            }
            Wiring::Pwm { channel, pulses, is_inverted } => {
                require(!chip.is_emulated(), "kind", || {
                    "the board has no PWM; send its commands as `serial` frames".into()
                })?;
                is_path(&path, "pwm").and_then(|()| self.claim_pins(&owner, [channel]))?;
                self.claim(
                    &owner,
                    format!("the PWM output of GPIO {} and {}", channel % 16, channel % 16 + 16),
                )?;
                require(PICO_PERIOD_NS.contains(&pulses.period_ns), "period", || {
                    "`period` must be from 1 µs to 100 ms".into()
                })?;
                let shared = self.slices.insert(channel / 2 % 8, pulses.period_ns);
                require(shared.is_none_or(|period_ns| period_ns == pulses.period_ns), "period", || {
                    format!(
                        "GPIO {channel} shares its PWM slice with another actuator, so both need the same `period`"
                    )
                })?;
                self.inverted |= u32::from(is_inverted) << channel;
                format!("Target::Pwm({channel}, {pulses:?}, {:?})", safe[0])
            }
            Wiring::Gpio { line, switch } => {
                is_path(&path, "gpio")?;
                if chip.is_emulated() {
                    require(line < 2, "line", || "the board has only the lines 0 and 1, its lamps".into())?;
                }
                self.claim_pins(&owner, [line])?;
                format!("Target::Gpio({line}, {switch:?}, {:?})", safe[0])
            }
            Wiring::Lsm6dso { .. } => return Err(Blame::new("kind", "it is no actuator")),
        };
        let timeout_ns = actuator.watchdog_ns(app);
        self.actuators
            .push(format!("Actuator {{ device: {device}, places: &{places:?}, timeout_ns: {timeout_ns} }}"));
        Ok(())
    }
}

fn is_path(path: &str, wanted: &str) -> Checked {
    require(path == wanted, "path", || {
        format!("the board has no `{}`; give `path = \"{wanted}\"`", path.escape_debug())
    })
}

/// The factor into an input's unit. The board cannot judge units from the samples as Linux does, so it guesses none.
fn factor(sensor: &Sensor, index: usize, input: &Input, is_imu: bool) -> Checked<f64> {
    let Some(wanted) = input.meaning.effective_unit() else { return Ok(1.0) };
    let unit = sensor.unit(index, input).or(is_imu.then(|| wanted.dimension.si()));
    let is_of_imu = matches!(input.meaning.quantity, Some(Quantity::Acceleration | Quantity::AngularRate));
    require(unit.is_some() || !is_of_imu, "units", || {
        format!("say in `units` what `{}` arrives in, such as \"{}\"", input.port.name, wanted.name)
    })?;
    Ok(unit.map_or(1.0, |unit| unit.factor_to(wanted)))
}

fn is_exact_as_float(output: &Output) -> bool {
    let limits = output.range.iter().flat_map(|range| range.low.0.iter().chain(&range.high.0));
    let is_narrow = output.range.is_some() && limits.into_iter().all(|limit| limit.abs() <= 16_777_216.0);
    is_narrow || !matches!(output.port.dtype, Dtype::I32 | Dtype::I64)
}
