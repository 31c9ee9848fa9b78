//! The sensors of a run. Each is a [`Source`] of values, which a [`Supervised`] converts, times and reopens.

#[cfg(test)]
mod chip_model;
mod gravity;
mod iio;
mod lsm6dso;
mod pcm;
pub(crate) mod stream;
mod supervised;
mod text;

use std::io;
use std::time::Duration;

use tickwell_bundle::App;
use tickwell_bundle::devices::{Bus, LSM6DSO_RATES_HZ, Sensor, SensorKind};

pub(crate) use self::supervised::{Counts, Supervised};
use crate::SensorDriver;

/// What came of one attempt to read.
pub(crate) enum Reading {
    /// The values are filled. They may have a time on the device's own clock, in nanoseconds.
    Sample(Option<i128>),
    Nothing,
    /// Something that is no sample, and is passed over.
    Malformed(String),
    /// Something that shows that no sample will be right, and ends the run.
    Refused(String),
    End,
}

/// An open device. An error means that it is lost, and is to be dropped and opened again.
pub(crate) trait Source: Send {
    /// Returns within some tens of milliseconds, whether or not there is a sample.
    fn read(&mut self, values: &mut [f32]) -> io::Result<Reading>;
}

pub(crate) type Opener = Box<dyn FnMut() -> io::Result<Box<dyn Source>> + Send>;

/// A driver that is asked for a sample several times a period.
struct Polled<D> {
    driver: D,
    pause: Duration,
}

pub(crate) fn polled(driver: impl SensorDriver + 'static, period_ns: Option<u64>) -> Box<dyn Source> {
    let pause_ns = period_ns.map_or(1_000_000, |period| (period / 8).clamp(20_000, 5_000_000));
    Box::new(Polled { driver, pause: Duration::from_nanos(pause_ns) })
}

impl<D: SensorDriver> Source for Polled<D> {
    fn read(&mut self, values: &mut [f32]) -> io::Result<Reading> {
        if self.driver.read(values)? {
            return Ok(Reading::Sample(None));
        }
        std::thread::sleep(self.pause);
        Ok(Reading::Nothing)
    }
}

/// Opens the device that the manifest names.
pub(crate) fn open(app: &App, sensor: &Sensor) -> io::Result<Box<dyn Source>> {
    Ok(match &sensor.device {
        SensorKind::Stream { link, format } => Box::new(stream::Stream::open(app, sensor, link, format)?),
        SensorKind::Iio { path, node, channels, trigger } => {
            let len = sensor.measured(app).iter().map(|input| input.port.elements()).sum();
            Box::new(iio::Iio::open(path.as_ref(), node.as_deref(), channels, trigger.as_deref(), len)?)
        }
        SensorKind::Lsm6dso { path, bus } => open_lsm6dso(app, sensor, path, *bus)?,
        SensorKind::Driver {} => return Err(crate::devices::no_driver()),
    })
}

#[cfg(feature = "buses")]
fn open_lsm6dso(app: &App, sensor: &Sensor, path: &str, bus: Bus) -> io::Result<Box<dyn Source>> {
    match bus {
        Bus::I2c { address } => start_lsm6dso(app, sensor, lsm6dso::OnI2c(crate::buses::i2c(path)?, address)),
        Bus::Spi {} => start_lsm6dso(app, sensor, lsm6dso::OnSpi(crate::buses::spi(path)?)),
    }
}

#[cfg(not(feature = "buses"))]
fn open_lsm6dso(_: &App, _: &Sensor, _: &str, _: Bus) -> io::Result<Box<dyn Source>> {
    Err(crate::devices::no_buses())
}

fn start_lsm6dso(
    app: &App,
    sensor: &Sensor,
    bus: impl lsm6dso::Registers + 'static,
) -> io::Result<Box<dyn Source>> {
    let order = sensor.measured(app).iter().filter_map(|input| input.meaning.quantity).collect();
    let rate = lsm6dso::rate_index(sensor.usual_period_ns(app));
    Ok(polled(lsm6dso::Lsm6dso::start(bus, rate, order)?, Some((1e9 / LSM6DSO_RATES_HZ[rate]) as u64)))
}
