//! A register-level model of an LSM6DSO with both of its buses, and the driver's tests against it.
//!
//! The model shares no constant with the driver. It scales by whatever range its registers select.

use std::sync::{Arc, Mutex, MutexGuard};

use embedded_hal::{i2c, spi};
use tickwell_bundle::Quantity::{Acceleration, AngularRate};

use super::lsm6dso::{Lsm6dso, OnI2c, OnSpi, Registers, rate_index};
use crate::SensorDriver;

struct Chip {
    registers: [u8; 128],
    pointer: u8,
    /// Reads of CTRL3_C until a reset is over. Writes are lost meanwhile.
    resetting: u8,
    is_present: bool,
}

impl Chip {
    fn reset(&mut self) {
        self.registers = [0; 128];
        (self.registers[0x0f], self.registers[0x12], self.registers[0x18]) = (0x6c, 0x04, 0xe0);
    }

    /// One period passes, with this acceleration in g and this rate in degrees a second.
    fn measure(&mut self, g: [f64; 3], dps: [f64; 3]) {
        let units = [
            (0x10, 0x28, 1, g, [0.061, 0.488, 0.122, 0.244]),
            (0x11, 0x22, 2, dps, [8.75, 17.5, 35.0, 70.0]),
        ];
        for (control, out, ready, truth, thousandths) in units {
            let control = usize::from(self.registers[control]);
            if control >> 4 != 0 {
                let words = truth.map(|value| {
                    ((value * 1e3 / thousandths[control >> 2 & 3]).round() as i16).to_le_bytes()
                });
                self.registers[out..out + 6].copy_from_slice(words.as_flattened());
                self.registers[0x1e] |= ready;
            }
        }
    }

    fn advance(&mut self) -> usize {
        let at = self.pointer;
        self.pointer += self.registers[0x12] >> 2 & 1;
        at.into()
    }

    fn read(&mut self) -> u8 {
        let at = self.advance();
        match at {
            0x12 if self.resetting > 0 => {
                self.resetting -= 1;
                return self.registers[at] | 1;
            }
            0x23 | 0x25 | 0x27 => self.registers[0x1e] &= !2,
            0x29 | 0x2b | 0x2d => self.registers[0x1e] &= !1,
            _ => {}
        }
        self.registers[at]
    }

    fn write(&mut self, value: u8) {
        match self.advance() {
            _ if self.resetting > 0 => {}
            0x12 if value & 1 == 1 => {
                self.reset();
                self.resetting = 3;
            }
            at @ 0x10..=0x19 => self.registers[at] = value,
            at => panic!("register {at:#x} must not be written"),
        }
    }
}

#[derive(Clone)]
struct Wires(Arc<Mutex<Chip>>);

impl Wires {
    fn new() -> Self {
        let mut chip = Chip { registers: [0; 128], pointer: 0, resetting: 0, is_present: true };
        chip.reset();
        Self(Arc::new(Mutex::new(chip)))
    }

    fn chip(&self) -> MutexGuard<'_, Chip> {
        self.0.lock().unwrap()
    }
}

impl i2c::ErrorType for Wires {
    type Error = i2c::ErrorKind;
}

impl i2c::I2c for Wires {
    fn transaction(&mut self, address: u8, operations: &mut [i2c::Operation<'_>]) -> Result<(), Self::Error> {
        let mut chip = self.chip();
        if address != 0x6a || !chip.is_present {
            return Err(i2c::ErrorKind::NoAcknowledge(i2c::NoAcknowledgeSource::Address));
        }
        for operation in operations {
            match operation {
                i2c::Operation::Write(bytes) => {
                    chip.pointer = bytes[0];
                    bytes[1..].iter().for_each(|&byte| chip.write(byte));
                }
                i2c::Operation::Read(bytes) => bytes.fill_with(|| chip.read()),
            }
        }
        Ok(())
    }
}

impl spi::ErrorType for Wires {
    type Error = spi::ErrorKind;
}

impl spi::SpiDevice for Wires {
    fn transaction(&mut self, operations: &mut [spi::Operation<'_, u8>]) -> Result<(), Self::Error> {
        let (mut chip, mut is_reading) = (self.chip(), None);
        let mut exchange = |byte: u8| {
            match is_reading {
                _ if !chip.is_present => {}
                None => (chip.pointer, is_reading) = (byte & 0x7f, Some(byte >> 7 == 1)),
                Some(true) => return chip.read(),
                Some(false) => chip.write(byte),
            }
            0xff
        };
        for operation in operations {
            match operation {
                spi::Operation::Write(bytes) => bytes.iter().for_each(|&byte| _ = exchange(byte)),
                spi::Operation::Read(bytes) => bytes.fill_with(|| exchange(0)),
                _ => return Err(spi::ErrorKind::Other),
            }
        }
        Ok(())
    }
}

fn exercise<R: Registers>(bus: impl Fn(Wires) -> R) {
    let wires = Wires::new();
    let start =
        || Lsm6dso::start(bus(wires.clone()), rate_index(Some(2_000_000)), vec![Acceleration, AngularRate]);
    let (mut imu, mut values) = (start().unwrap(), [0.0; 6]);
    assert_eq!(wires.chip().registers[0x10..=0x12], [0x74, 0x7c, 0x44], "833 Hz, full ranges, BDU");
    assert!(!imu.read(&mut values).unwrap());

    wires.chip().measure([0.5, -15.0, 1.0], [-1900.0, 90.0, 0.0]);
    assert!(imu.read(&mut values).unwrap());
    let expected = [4.9033, -147.0998, 9.8067, -33.1613, std::f32::consts::FRAC_PI_2, 0.0];
    assert!(values.iter().zip(expected).all(|(value, truth)| (value - truth).abs() < 0.003), "{values:?}");
    assert!((0..200).all(|_| !imu.read(&mut values).unwrap()), "a sample is given once");

    wires.chip().reset();
    wires.chip().measure([1.0; 3], [1.0; 3]);
    assert!((0..64).any(|_| imu.read(&mut values).is_err()), "a dip in power is noticed");
    drop(imu);
    let mut imu = start().unwrap();
    wires.chip().measure([0.0, 0.0, -1.0], [0.0; 3]);
    assert!(imu.read(&mut values).unwrap() && (values[2] + 9.8067).abs() < 0.003);

    wires.chip().is_present = false;
    assert!(imu.read(&mut values).is_err() && start().is_err());
    wires.chip().is_present = true;
    drop(imu);
    assert_eq!(wires.chip().registers[0x10..=0x11], [0, 0], "it is turned off at the end");
    wires.chip().registers[0x0f] = 0x69;
    assert!(start().err().unwrap().to_string().contains("WHO_AM_I is 0x69"));
}

#[test]
fn the_driver_works_over_i2c() {
    exercise(|wires| OnI2c(wires, 0x6a));
    assert!(Lsm6dso::start(OnI2c(Wires::new(), 0x6b), 0, vec![]).is_err());
}

#[test]
fn the_driver_works_over_spi() {
    exercise(OnSpi);
}

#[test]
fn the_rate_is_the_slowest_that_keeps_up() {
    let periods = [None, Some(1_000_000_000), Some(1_000_000_000 / 104), Some(1_000_000), Some(1_000)];
    assert_eq!(periods.map(rate_index), [3, 0, 3, 7, 9]);
}
