//! Linux's I2C, SPI and GPIO character devices, as embedded-hal's traits.

use std::io;

use embedded_hal::digital::OutputPin;
use linux_embedded_hal::gpio_cdev::{Chip, LineRequestFlags};
use linux_embedded_hal::spidev::{SpiModeFlags, SpidevOptions};
use linux_embedded_hal::{CdevPin, I2cdev, SpidevDevice};

/// Half of what an LSM6DSO allows, which leaves room for jumper wires.
const SPI_HZ: u32 = 5_000_000;

pub(crate) fn i2c(path: &str) -> io::Result<I2cdev> {
    Ok(I2cdev::new(path)?)
}

pub(crate) fn spi(path: &str) -> io::Result<SpidevDevice> {
    let mut device = SpidevDevice::open(path).map_err(|error| io::Error::new(error.inner().kind(), error))?;
    device.configure(
        &SpidevOptions::new().bits_per_word(8).max_speed_hz(SPI_HZ).mode(SpiModeFlags::SPI_MODE_3).build(),
    )?;
    Ok(device)
}

/// Claims a line as an output, which has the level `is_high` from the first moment.
pub(crate) fn output_pin(path: &str, line: u32, is_high: bool) -> io::Result<impl OutputPin + Send + use<>> {
    let claim =
        || Chip::new(path)?.get_line(line)?.request(LineRequestFlags::OUTPUT, is_high.into(), "tickwell");
    claim().and_then(CdevPin::new).map_err(io::Error::other)
}
