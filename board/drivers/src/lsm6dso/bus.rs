//! The chip's registers, over I2C or SPI.

use embedded_hal::i2c::I2c;
use embedded_hal::spi::{Operation, SpiDevice};

const SPI_READ: u8 = 0x80;

/// A way to the chip's registers.
pub trait Registers {
    /// A transfer that failed.
    type Error: core::fmt::Debug;

    /// Reads as many registers as `bytes` holds.
    fn read(&mut self, first: u8, bytes: &mut [u8]) -> Result<(), Self::Error>;

    /// Writes one register.
    fn write(&mut self, register: u8, value: u8) -> Result<(), Self::Error>;
}

/// An I2C bus, and the chip's address on it.
#[derive(Debug)]
pub struct OnI2c<B>(pub B, pub u8);

/// An SPI device in mode 0 or 3, at up to 10 MHz.
#[derive(Debug)]
pub struct OnSpi<D>(pub D);

impl<B: I2c> Registers for OnI2c<B> {
    type Error = B::Error;

    fn read(&mut self, first: u8, bytes: &mut [u8]) -> Result<(), B::Error> {
        self.0.write_read(self.1, &[first], bytes)
    }

    fn write(&mut self, register: u8, value: u8) -> Result<(), B::Error> {
        self.0.write(self.1, &[register, value])
    }
}

impl<D: SpiDevice> Registers for OnSpi<D> {
    type Error = D::Error;

    fn read(&mut self, first: u8, bytes: &mut [u8]) -> Result<(), D::Error> {
        self.0.transaction(&mut [Operation::Write(&[first | SPI_READ]), Operation::Read(bytes)])
    }

    fn write(&mut self, register: u8, value: u8) -> Result<(), D::Error> {
        self.0.write(&[register, value])
    }
}
