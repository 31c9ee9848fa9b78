//! A register-level model of both chips with both of their buses, and the driver's tests against it.
//!
//! The model shares no constant with the driver. It scales by whatever range its registers select, and it keeps
//! the time, which passes with each byte and each delay.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use embedded_hal::delay::DelayNs;
use embedded_hal::{i2c, spi};

use super::{Chip, Clock, Error, Lsm6dso, OnI2c, OnSpi, Rate, Registers, Sample};

/// Thousandths of g in a count, for each value of FS_XL.
const DSO: [f64; 4] = [0.061, 0.488, 0.122, 0.244];
const DSO32: [f64; 4] = [0.122, 0.976, 0.244, 0.488];

struct Model {
    registers: [u8; 128],
    pointer: u8,
    /// Reads of CTRL3_C until a reset is over. Writes are lost meanwhile.
    resetting: u8,
    is_present: bool,
    sensitivity: [f64; 4],
    /// The acceleration in g, and the rate in degrees a second, at a number of samples.
    motion: fn(u64) -> [[f64; 3]; 2],
    /// How fast its oscillator runs.
    speed: f64,
    byte_ns: u64,
    now_ns: u64,
    sample_at_ns: u64,
    samples: u64,
}

impl Model {
    fn reset(&mut self) {
        self.registers = [0; 128];
        (self.registers[0x0f], self.registers[0x12], self.registers[0x18]) = (0x6c, 0x04, 0xe0);
    }

    fn pass(&mut self, ns: u64) {
        self.now_ns += ns;
        while self.sample_at_ns <= self.now_ns {
            let hz = 6664.0 * self.speed / f64::from(1 << (10 - (self.registers[0x10] >> 4)));
            self.sample_at_ns += (1e9 / hz) as u64;
            self.measure();
        }
    }

    fn measure(&mut self) {
        self.samples += 1;
        let [g, dps] = (self.motion)(self.samples);
        let units = [(0x10, 0x28, 1, g, self.sensitivity), (0x11, 0x22, 2, dps, [8.75, 17.5, 35.0, 70.0])];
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
        self.pass(self.byte_ns);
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
struct Wires(Rc<RefCell<Model>>);

impl Wires {
    fn new(sensitivity: [f64; 4]) -> Self {
        let mut chip = Model {
            registers: [0; 128],
            pointer: 0,
            resetting: 0,
            is_present: true,
            sensitivity,
            motion: |_| [[0.6, 0.0, -0.8], [0.0; 3]],
            speed: 1.0,
            byte_ns: 0,
            now_ns: 0,
            sample_at_ns: 0,
            samples: 0,
        };
        chip.reset();
        Self(Rc::new(RefCell::new(chip)))
    }

    fn chip(&self) -> RefMut<'_, Model> {
        self.0.borrow_mut()
    }

    fn start(
        &self,
        hz: f64,
        chip: Option<Chip>,
    ) -> Result<Lsm6dso<OnI2c<Self>, Self>, Error<i2c::ErrorKind>> {
        Lsm6dso::start(OnI2c(self.clone(), 0x6a), self.clone(), Rate::at_least(hz), chip)
    }

    /// Polls as a host does.
    fn next(&self, imu: &mut Lsm6dso<impl Registers, Self>) -> Sample {
        loop {
            match imu.read().unwrap() {
                Some(sample) => return sample,
                None => self.chip().pass(imu.rate.period_ns() / 8),
            }
        }
    }
}

impl DelayNs for Wires {
    fn delay_ns(&mut self, ns: u32) {
        self.chip().pass(ns.into());
    }
}

impl Clock for Wires {
    fn now_ns(&mut self) -> u64 {
        self.chip().now_ns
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
                    // Two addresses and the register.
                    let overhead_ns = 3 * chip.byte_ns;
                    chip.pass(overhead_ns);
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

fn is_near(values: [f32; 3], truth: [f32; 3]) -> bool {
    values.iter().zip(truth).all(|(value, truth)| (value - truth).abs() < 0.005)
}

fn exercise<R: Registers>(bus: impl Fn(Wires) -> R) {
    let wires = Wires::new(DSO);
    let start = || Lsm6dso::start(bus(wires.clone()), wires.clone(), Rate::at_least(500.0), None);
    let mut imu = start().unwrap();
    assert_eq!(wires.chip().registers[0x10..=0x12], [0x74, 0x7c, 0x44], "833 Hz, full ranges, BDU");

    let rest = std::mem::replace(&mut wires.chip().motion, |_| [[0.5, -15.0, 1.0], [-1900.0, 90.0, 0.0]]);
    let sample = wires.next(&mut imu);
    assert!(is_near(sample.acceleration, [4.9033, -147.0998, 9.8067]), "{sample:?}");
    assert!(is_near(sample.angular_rate, [-33.1613, std::f32::consts::FRAC_PI_2, 0.0]), "{sample:?}");
    assert!((0..200).all(|_| imu.read().unwrap().is_none()), "a sample is given once");

    wires.chip().motion = rest;
    wires.chip().reset();
    assert!((0..64).any(|_| matches!(imu.read(), Err(Error::Gone))), "a dip in power is noticed");
    drop(imu);
    let mut imu = start().unwrap();
    assert!(is_near(wires.next(&mut imu).acceleration, [5.884, 0.0, -7.8453]));

    wires.chip().is_present = false;
    assert!(imu.read().is_err() && start().is_err());
    wires.chip().is_present = true;
    drop(imu);
    assert_eq!(wires.chip().registers[0x10..=0x11], [0, 0], "it is turned off at the end");
    wires.chip().registers[0x0f] = 0x69;
    assert!(matches!(start(), Err(Error::Identity(0x69))));
}

#[test]
fn the_driver_works_over_i2c() {
    exercise(|wires| OnI2c(wires, 0x6a));
}

#[test]
fn the_driver_works_over_spi() {
    exercise(OnSpi);
}

#[test]
fn either_chip_reads_the_true_acceleration_or_is_refused() {
    for (sensitivity, chip) in [(DSO, Chip::Lsm6dso), (DSO32, Chip::Lsm6dso32)] {
        let wires = Wires::new(sensitivity);
        for hz in [12.5, 416.0] {
            let mut imu = wires.start(hz, None).unwrap();
            assert_eq!(imu.chip(), chip);
            assert!(is_near(wires.next(&mut imu).acceleration, [5.884, 0.0, -7.8453]));
        }
        // Shaken, it passes through both chips' 1 g.
        wires.chip().motion = |sample| [[0.0, 0.0, 1.0 + 1.5 * (sample as f64 / 20.0).sin()], [0.0; 3]];
        assert_eq!(wires.start(416.0, None).err(), Some(Error::Moving));
        wires.chip().motion = |_| [[0.0, 0.0, 2.0], [0.0; 3]];
        let mut imu = wires.start(416.0, Some(chip)).unwrap();
        assert!(is_near(wires.next(&mut imu).acceleration, [0.0, 0.0, 19.6133]));
    }
}

#[test]
fn a_rate_that_the_bus_cannot_carry_is_refused() {
    let wires = Wires::new(DSO);
    // Nine bits at 100 kHz.
    wires.chip().byte_ns = 90_000;
    assert_eq!(wires.start(833.0, None).err(), Some(Error::SlowBus(584)));
    let mut imu = wires.start(416.0, None).unwrap();
    assert_eq!((0..1000).map(|_| wires.next(&mut imu).lost).sum::<u64>(), 0);
}

#[test]
fn samples_that_the_host_was_too_late_for_are_counted() {
    for speed in [0.97, 1.0, 1.03] {
        let wires = Wires::new(DSO);
        wires.chip().speed = speed;
        let mut imu = wires.start(416.0, None).unwrap();
        assert_eq!((0..1000).map(|_| wires.next(&mut imu).lost).sum::<u64>(), 0);
        for (stall_ns, lost) in [(3_500_000, 0), (6_000_000, 1), (13_200_000, 4)] {
            let before = wires.chip().samples;
            wires.chip().pass(stall_ns);
            assert_eq!((wires.next(&mut imu).lost, wires.chip().samples - before - 1), (lost, lost));
            (0..5).for_each(|_| assert_eq!(wires.next(&mut imu).lost, 0));
        }
    }
}

#[test]
fn the_rate_is_the_slowest_that_keeps_up() {
    assert_eq!(
        [1.0, 100.0, 104.5, 1e3, 1e6].map(|hz| Rate::at_least(hz).hz()),
        [12.5, 104.0, 104.0, 1666.0, 6664.0]
    );
}
