//! `kind = "lsm6dso"`: ST's LSM6DSO or LSM6DSO32, on Linux's I2C or SPI devices.

use std::io;
use std::time::{Duration, Instant};

use embedded_hal::delay::DelayNs;
use linux_embedded_hal::spidev::{SpiModeFlags, SpidevOptions};
use linux_embedded_hal::{I2cdev, SpidevDevice};
use tickwell_bundle::devices::{Blame, Sensor, require};
use tickwell_bundle::{App, Quantity};
use tickwell_drivers::lsm6dso::{Chip, Clock, Error, Lsm6dso, OnI2c, OnSpi, RATES_HZ, Rate, Registers};

use super::keys::Keys;
use super::kind::{Kind, SensorSetup};
use crate::driver::{Reading, Source, poll_interval};

pub(super) const KIND: Kind =
    Kind { name: "lsm6dso", keys: &["path", "bus", "address", "chip"], sensor: Some(set_up), actuator: None };

/// Half of what the chip allows, which leaves room for jumper wires.
const SPI_HZ: u32 = 5_000_000;

fn set_up(keys: Keys<'_>, app: &App, sensor: &Sensor) -> Result<SensorSetup, Blame> {
    let (path, mut settings) = (keys.path()?, Settings::new(keys, app, sensor)?);
    let description = match settings.address {
        None => format!("LSM6DSO on {path}"),
        Some(address) => format!("LSM6DSO at {address:#x} on {path}"),
    };
    let open = move || match settings.address {
        None => settings.start(OnSpi(open_spi(&path)?)),
        Some(address) => settings.start(OnI2c(I2cdev::new(&path)?, address)),
    };
    Ok(SensorSetup { native_unit: |dimension| Some(dimension.si()), ..SensorSetup::new(description, open) })
}

fn open_spi(path: &str) -> io::Result<SpidevDevice> {
    let mut device = SpidevDevice::open(path).map_err(|error| io::Error::new(error.inner().kind(), error))?;
    device.configure(
        &SpidevOptions::new().bits_per_word(8).max_speed_hz(SPI_HZ).mode(SpiModeFlags::SPI_MODE_3).build(),
    )?;
    Ok(device)
}

pub(super) struct Settings {
    /// `None` on an SPI bus.
    pub(super) address: Option<u8>,
    pub(super) rate: Rate,
    /// Known from the manifest, or from the first opening. A later one may come in the middle of a flight.
    pub(super) chip: Option<Chip>,
    /// What each three of the values are.
    pub(super) order: Vec<Quantity>,
}

impl Settings {
    pub(super) fn new(keys: Keys<'_>, app: &App, sensor: &Sensor) -> Result<Self, Blame> {
        let path = keys.path()?;
        let is_spi = keys.choice("bus", &[("i2c", false), ("spi", true)])?;
        let is_spi = is_spi.unwrap_or(path.contains("spidev") || path == "spi0");
        keys.without(if is_spi { &["address"] } else { &[] }, "an I2C bus")?;
        let address = Some(keys.integer("address", 0x08..=0x77)?.unwrap_or(0x6a) as u8).filter(|_| !is_spi);
        let inputs = sensor.measured(app);
        let triples = inputs.iter().filter(|input| input.port.elements() == 3);
        let order: Vec<_> = (triples.filter_map(|input| input.meaning.quantity))
            .filter(|quantity| matches!(quantity, Quantity::Acceleration | Quantity::AngularRate))
            .collect();
        require(order.len() == inputs.len(), "feeds", || {
            "it feeds inputs of 3 values whose `quantity` is \"acceleration\" or \"angular_rate\"".into()
        })?;
        require(sensor.units.is_empty(), "units", || "the chip's units are known; leave out `units`".into())?;
        let wanted_hz = sensor.usual_period_ns(app).map_or(100.0, |period_ns| 1e9 / period_ns as f64);
        let rate = Rate::at_least(wanted_hz);
        require(sensor.period_ns.is_none() || (rate.hz() / wanted_hz - 1.0).abs() < 0.01, "rate_hz", || {
            format!("`rate_hz` must be one of {RATES_HZ:?}")
        })?;
        let chip = keys.choice("chip", &[("lsm6dso", Chip::Lsm6dso), ("lsm6dso32", Chip::Lsm6dso32)])?;
        Ok(Self { address, rate, chip, order })
    }

    fn start(&mut self, bus: impl Registers + Send + 'static) -> io::Result<Box<dyn Source>> {
        let driver = Lsm6dso::start(bus, HostClock(Instant::now()), self.rate, self.chip);
        let driver = driver.map_err(|error| explain(error, self.rate))?;
        self.chip = Some(driver.chip());
        Ok(Box::new(Imu { driver, rate: self.rate, order: self.order.clone(), lost: 0 }))
    }
}

fn explain(error: Error<impl std::fmt::Debug>, rate: Rate) -> io::Error {
    io::Error::other(match error {
        Error::Bus(error) => format!("a transfer on its bus failed: {error:?}"),
        Error::Identity(found) => {
            format!("WHO_AM_I is {found:#04x}, and an LSM6DSO's is 0x6c; check the wiring and the address")
        }
        Error::StuckInReset => "the chip does not come out of its reset".into(),
        Error::Gone => "the chip is gone, or has lost its settings".into(),
        Error::SlowBus(most) => format!(
            "its bus carries {most} samples a second, and it would make {}; lower `rate_hz`, run I2C at 400 kHz, or use SPI",
            rate.hz()
        ),
        Error::Moving => "it is moving, so gravity cannot tell an LSM6DSO from an LSM6DSO32, whose scale is twice as wide; \
                          hold it still, or give `chip` as \"lsm6dso\" or \"lsm6dso32\""
            .into(),
    })
}

struct HostClock(Instant);

impl DelayNs for HostClock {
    fn delay_ns(&mut self, ns: u32) {
        std::thread::sleep(Duration::from_nanos(ns.into()));
    }
}

impl Clock for HostClock {
    fn now_ns(&mut self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }
}

struct Imu<R: Registers> {
    driver: Lsm6dso<R, HostClock>,
    rate: Rate,
    order: Vec<Quantity>,
    /// Samples that were lost before the last one, and are yet to be reported.
    lost: u64,
}

impl<R: Registers + Send> Source for Imu<R> {
    fn read(&mut self, values: &mut [f32]) -> io::Result<Reading> {
        if self.lost > 0 {
            return Ok(Reading::Lost(std::mem::take(&mut self.lost)));
        }
        let Some(sample) = self.driver.read().map_err(|error| explain(error, self.rate))? else {
            std::thread::sleep(poll_interval(Some(self.rate.period_ns())));
            return Ok(Reading::Nothing);
        };
        for (axes, quantity) in values.as_chunks_mut().0.iter_mut().zip(&self.order) {
            *axes =
                if *quantity == Quantity::Acceleration { sample.acceleration } else { sample.angular_rate };
        }
        self.lost = sample.lost;
        Ok(Reading::Sample(None))
    }
}
