//! ST's LSM6DSO, a 6-axis IMU, on any embedded-hal I2C or SPI bus.
//!
//! It runs at ±16 g and ±2,000 °/s. The status register is polled, so no interrupt line is needed.

use std::io;
use std::time::Duration;

use embedded_hal::i2c::I2c;
use embedded_hal::spi::{Operation, SpiDevice};
use tickwell_bundle::Quantity;
use tickwell_bundle::devices::LSM6DSO_RATES_HZ;
use tickwell_bundle::units::GRAVITY;

use crate::SensorDriver;

const WHO_AM_I: u8 = 0x0f;
const CTRL1_XL: u8 = 0x10;
const CTRL2_G: u8 = 0x11;
const CTRL3_C: u8 = 0x12;
const CTRL9_XL: u8 = 0x18;
const STATUS_REG: u8 = 0x1e;
/// The gyroscope's three words, and then the accelerometer's.
const OUTX_L_G: u8 = 0x22;

const IDENTITY: u8 = 0x6c;
const SW_RESET: u8 = 0x01;
/// The address counts up within a transfer, and a word does not change between its two bytes.
const IF_INC_AND_BDU: u8 = 0x44;
const I3C_DISABLE: u8 = 0x02;
const FS_16_G: u8 = 0b01 << 2;
const FS_2000_DPS: u8 = 0b11 << 2;
const XLDA_AND_GDA: u8 = 0b11;
const SPI_READ: u8 = 0x80;

const ACCEL_M_S2: f64 = 0.488e-3 * GRAVITY;
const GYRO_RAD_S: f64 = 70e-3 * std::f64::consts::PI / 180.0;
/// The gyroscope's first samples are noise.
const TURN_ON: Duration = Duration::from_millis(100);
/// After this many polls in vain, the chip is asked whether it still has its settings.
const POLLS_BETWEEN_CHECKS: u32 = 64;

pub(crate) trait Registers: Send {
    fn get(&mut self, first: u8, bytes: &mut [u8]) -> io::Result<()>;
    fn set(&mut self, register: u8, value: u8) -> io::Result<()>;

    fn byte(&mut self, register: u8) -> io::Result<u8> {
        let mut byte = [0];
        self.get(register, &mut byte).map(|()| byte[0])
    }
}

/// A bus, and the chip's address on it.
pub(crate) struct OnI2c<B>(pub(crate) B, pub(crate) u8);
pub(crate) struct OnSpi<D>(pub(crate) D);

fn failed(error: impl std::fmt::Debug) -> io::Error {
    io::Error::other(format!("a transfer on its bus failed: {error:?}"))
}

impl<B: I2c + Send> Registers for OnI2c<B> {
    fn get(&mut self, first: u8, bytes: &mut [u8]) -> io::Result<()> {
        self.0.write_read(self.1, &[first], bytes).map_err(failed)
    }

    fn set(&mut self, register: u8, value: u8) -> io::Result<()> {
        self.0.write(self.1, &[register, value]).map_err(failed)
    }
}

impl<D: SpiDevice + Send> Registers for OnSpi<D> {
    fn get(&mut self, first: u8, bytes: &mut [u8]) -> io::Result<()> {
        self.0
            .transaction(&mut [Operation::Write(&[first | SPI_READ]), Operation::Read(bytes)])
            .map_err(failed)
    }

    fn set(&mut self, register: u8, value: u8) -> io::Result<()> {
        self.0.write(&[register, value]).map_err(failed)
    }
}

pub(crate) struct Lsm6dso<R: Registers> {
    registers: R,
    /// What each three of the values are.
    order: Vec<Quantity>,
    ctrl1_xl: u8,
    idle_polls: u32,
}

/// The place in [`LSM6DSO_RATES_HZ`] of the slowest rate that gives a sample every period.
pub(crate) fn rate_index(period_ns: Option<u64>) -> usize {
    let wanted_hz = period_ns.map_or(100.0, |period| 1e9 / period as f64);
    LSM6DSO_RATES_HZ.iter().position(|&hz| hz >= 0.99 * wanted_hz).unwrap_or(LSM6DSO_RATES_HZ.len() - 1)
}

impl<R: Registers> Lsm6dso<R> {
    pub(crate) fn start(mut registers: R, rate_index: usize, order: Vec<Quantity>) -> io::Result<Self> {
        let identity = registers.byte(WHO_AM_I)?;
        if identity != IDENTITY {
            return Err(io::Error::other(format!(
                "WHO_AM_I is {identity:#04x}, and an LSM6DSO's is {IDENTITY:#04x}; check the wiring and the address"
            )));
        }
        registers.set(CTRL3_C, SW_RESET)?;
        for attempt in 0.. {
            std::thread::sleep(Duration::from_millis(1));
            match registers.byte(CTRL3_C)? & SW_RESET {
                0 => break,
                _ if attempt == 50 => {
                    return Err(io::Error::other("the chip does not come out of its reset"));
                }
                _ => {}
            }
        }
        let (rate, ctrl9_xl) = ((rate_index as u8 + 1) << 4, registers.byte(CTRL9_XL)?);
        registers.set(CTRL9_XL, ctrl9_xl | I3C_DISABLE)?;
        registers.set(CTRL3_C, IF_INC_AND_BDU)?;
        registers.set(CTRL1_XL, rate | FS_16_G)?;
        registers.set(CTRL2_G, rate | FS_2000_DPS)?;
        std::thread::sleep(TURN_ON);
        Ok(Self { registers, order, ctrl1_xl: rate | FS_16_G, idle_polls: 0 })
    }
}

impl<R: Registers> SensorDriver for Lsm6dso<R> {
    fn read(&mut self, values: &mut [f32]) -> io::Result<bool> {
        let status = self.registers.byte(STATUS_REG)?;
        // SPI has no acknowledgement: an absent chip reads as all ones or all zeros. A dip in power turns it off.
        let is_ready = status & XLDA_AND_GDA == XLDA_AND_GDA;
        self.idle_polls = if is_ready { 0 } else { (self.idle_polls + 1) % POLLS_BETWEEN_CHECKS };
        let is_suspect = status == 0xff || (!is_ready && self.idle_polls == 0);
        if is_suspect && self.registers.byte(CTRL1_XL)? != self.ctrl1_xl {
            return Err(io::Error::other("the chip is gone, or has lost its settings"));
        }
        if !is_ready {
            return Ok(false);
        }
        let mut words = [[0; 2]; 6];
        self.registers.get(OUTX_L_G, words.as_flattened_mut())?;
        for (axes, quantity) in values.chunks_mut(3).zip(&self.order) {
            let (first, scale) =
                if *quantity == Quantity::Acceleration { (3, ACCEL_M_S2) } else { (0, GYRO_RAD_S) };
            for (value, word) in axes.iter_mut().zip(&words[first..]) {
                *value = (f64::from(i16::from_le_bytes(*word)) * scale) as f32;
            }
        }
        Ok(true)
    }
}

impl<R: Registers> Drop for Lsm6dso<R> {
    fn drop(&mut self) {
        _ = self.registers.set(CTRL1_XL, 0).and_then(|()| self.registers.set(CTRL2_G, 0));
    }
}
