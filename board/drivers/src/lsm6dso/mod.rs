//! ST's LSM6DSO and LSM6DSO32, two 6-axis IMUs with the same registers and the same identity.
//!
//! Each runs at its widest range: ±16 g or ±32 g, and ±2,000 °/s. The status register is polled, so no interrupt
//! line is needed. The chip keeps only its latest sample, so the host's clock counts those that were missed.

mod bus;
#[cfg(test)]
mod tests;

use embedded_hal::delay::DelayNs;

pub use self::bus::{OnI2c, OnSpi, Registers};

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
const FS_XL_WIDEST: u8 = 0b01 << 2;
const FS_2000_DPS: u8 = 0b11 << 2;
const XLDA_AND_GDA: u8 = 0b11;

const GRAVITY: f64 = 9.80665;
const GYRO_RAD_S: f64 = 70e-3 * core::f64::consts::PI / 180.0;
/// The gyroscope's first samples are noise.
const TURN_ON_MS: u32 = 100;
const RESET_MS: u32 = 50;
/// After this many polls in vain, the chip is asked whether it still has its settings.
const POLLS_BETWEEN_CHECKS: u32 = 64;
/// This many readings in a row must show gravity on one chip's scale, within the time below.
const STEADY_READINGS: u32 = 16;
const IDENTIFY_NS: u64 = 2_000_000_000;

/// The output data rates, in the order of their register codes from 1.
pub const RATES_HZ: [f64; 10] = [12.5, 26., 52., 104., 208., 416., 833., 1666., 3332., 6664.];

/// One of [`RATES_HZ`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(usize);

impl Rate {
    /// The slowest that keeps up with `hz`, or else the fastest.
    pub fn at_least(hz: f64) -> Self {
        Self(RATES_HZ.iter().position(|&rate| rate >= 0.99 * hz).unwrap_or(RATES_HZ.len() - 1))
    }

    /// Samples a second.
    pub fn hz(self) -> f64 {
        RATES_HZ[self.0]
    }

    /// The time between samples.
    pub fn period_ns(self) -> u64 {
        (1e9 / self.hz()) as u64
    }

    fn bits(self) -> u8 {
        (self.0 as u8 + 1) << 4
    }
}

/// Which of the two it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chip {
    /// Up to ±16 g.
    Lsm6dso,
    /// Up to ±32 g.
    Lsm6dso32,
}

impl Chip {
    fn g_per_count(self) -> f64 {
        if self == Self::Lsm6dso { 0.488e-3 } else { 0.976e-3 }
    }

    /// The chip on whose scale `counts` are within a fifth of 1 g.
    fn at_rest(counts: [i16; 3]) -> Option<Self> {
        let squares: f64 = counts.map(|count| f64::from(count) * f64::from(count)).iter().sum();
        let fits = |chip: &Self| (0.64..=1.44).contains(&(squares * chip.g_per_count() * chip.g_per_count()));
        [Self::Lsm6dso, Self::Lsm6dso32].into_iter().find(fits)
    }
}

/// The host's time.
pub trait Clock: DelayNs {
    /// Never goes back.
    fn now_ns(&mut self) -> u64;
}

/// Why the chip cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error<E> {
    /// A transfer failed.
    Bus(E),
    /// WHO_AM_I holds this, so it is another chip, or none.
    Identity(u8),
    /// It does not come out of its reset.
    StuckInReset,
    /// It is gone, or has lost its settings.
    Gone,
    /// The bus carries only this many samples a second.
    SlowBus(u64),
    /// It was never still for long enough to tell which [`Chip`] it is.
    Moving,
}

impl<E> From<E> for Error<E> {
    fn from(error: E) -> Self {
        Self::Bus(error)
    }
}

/// One reading of both sensors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// In m/s².
    pub acceleration: [f32; 3],
    /// In rad/s.
    pub angular_rate: [f32; 3],
    /// How many samples the chip overwrote since the one before.
    pub lost: u64,
}

/// A running chip. Dropping it turns the chip off.
#[derive(Debug)]
pub struct Lsm6dso<R: Registers, C> {
    registers: R,
    clock: C,
    rate: Rate,
    chip: Chip,
    idle_polls: u32,
    /// When the next sample is expected, once there has been one.
    due_ns: Option<u64>,
}

impl<R: Registers, C: Clock> Lsm6dso<R, C> {
    /// Resets and starts the chip. Unless `chip` says which it is, the size of gravity does.
    pub fn start(
        mut registers: R,
        clock: C,
        rate: Rate,
        chip: Option<Chip>,
    ) -> Result<Self, Error<R::Error>> {
        match byte(&mut registers, WHO_AM_I)? {
            IDENTITY => {}
            other => return Err(Error::Identity(other)),
        }
        let mut imu = Self { registers, clock, rate, chip: Chip::Lsm6dso, idle_polls: 0, due_ns: None };
        imu.reset()?;
        let ctrl9_xl = byte(&mut imu.registers, CTRL9_XL)?;
        imu.registers.write(CTRL9_XL, ctrl9_xl | I3C_DISABLE)?;
        imu.registers.write(CTRL3_C, IF_INC_AND_BDU)?;
        imu.registers.write(CTRL1_XL, rate.bits() | FS_XL_WIDEST)?;
        imu.registers.write(CTRL2_G, rate.bits() | FS_2000_DPS)?;
        imu.clock.delay_ms(TURN_ON_MS);
        imu.check_bus_speed()?;
        imu.chip = chip.map_or_else(|| imu.identify(), Ok)?;
        Ok(imu)
    }

    /// Which chip it is.
    pub fn chip(&self) -> Chip {
        self.chip
    }

    /// The next sample, if there is one yet.
    pub fn read(&mut self) -> Result<Option<Sample>, Error<R::Error>> {
        let (now_ns, status) = (self.clock.now_ns(), byte(&mut self.registers, STATUS_REG)?);
        // SPI has no acknowledgement: an absent chip reads as all ones or all zeros. A dip in power turns it off.
        let is_ready = status & XLDA_AND_GDA == XLDA_AND_GDA;
        self.idle_polls = if is_ready { 0 } else { (self.idle_polls + 1) % POLLS_BETWEEN_CHECKS };
        let is_suspect = status == 0xff || (!is_ready && self.idle_polls == 0);
        if is_suspect && byte(&mut self.registers, CTRL1_XL)? != self.rate.bits() | FS_XL_WIDEST {
            return Err(Error::Gone);
        }
        if !is_ready {
            // The chip's oscillator is not the host's, so each poll in vain corrects the expectation.
            self.due_ns = self.due_ns.map(|due_ns| due_ns.max(now_ns));
            return Ok(None);
        }
        let (period_ns, due_ns) = (self.rate.period_ns(), self.due_ns.unwrap_or(now_ns).min(now_ns));
        let lost = (now_ns - due_ns) / period_ns;
        self.due_ns = Some(due_ns + (lost + 1) * period_ns);
        let [gyro, accel] = self.counts()?;
        let scaled = |counts: [i16; 3], scale: f64| counts.map(|count| (f64::from(count) * scale) as f32);
        let acceleration = scaled(accel, self.chip.g_per_count() * GRAVITY);
        Ok(Some(Sample { acceleration, angular_rate: scaled(gyro, GYRO_RAD_S), lost }))
    }

    /// The gyroscope's axes, and the accelerometer's.
    fn counts(&mut self) -> Result<[[i16; 3]; 2], R::Error> {
        let mut words = [[[0; 2]; 3]; 2];
        self.registers.read(OUTX_L_G, words.as_flattened_mut().as_flattened_mut())?;
        Ok(words.map(|axes| axes.map(i16::from_le_bytes)))
    }

    fn reset(&mut self) -> Result<(), Error<R::Error>> {
        self.registers.write(CTRL3_C, SW_RESET)?;
        for _ in 0..RESET_MS {
            self.clock.delay_ms(1);
            if byte(&mut self.registers, CTRL3_C)? & SW_RESET == 0 {
                return Ok(());
            }
        }
        Err(Error::StuckInReset)
    }

    /// A busy host makes a transfer slower and never faster, so the quickest of several shows the bus's speed.
    fn check_bus_speed(&mut self) -> Result<(), Error<R::Error>> {
        let mut quickest_ns = u64::MAX;
        for _ in 0..16 {
            let start_ns = self.clock.now_ns();
            byte(&mut self.registers, STATUS_REG).and_then(|_| self.counts())?;
            quickest_ns = quickest_ns.min(self.clock.now_ns() - start_ns);
            if quickest_ns < self.rate.period_ns() {
                return Ok(());
            }
        }
        Err(Error::SlowBus(1_000_000_000 / quickest_ns))
    }

    fn identify(&mut self) -> Result<Chip, Error<R::Error>> {
        let (end_ns, mut last, mut steady) = (self.clock.now_ns() + IDENTIFY_NS, None, 0);
        while self.clock.now_ns() < end_ns {
            let chip = Chip::at_rest(self.counts()?[1]);
            (steady, last) = (if chip == last { steady + 1 } else { 1 }, chip);
            if let (Some(chip), STEADY_READINGS) = (chip, steady) {
                return Ok(chip);
            }
            self.clock.delay_ns((self.rate.period_ns() as u32 / 2).max(5_000_000));
        }
        Err(Error::Moving)
    }
}

impl<R: Registers, C> Drop for Lsm6dso<R, C> {
    fn drop(&mut self) {
        _ = self.registers.write(CTRL1_XL, 0).and_then(|()| self.registers.write(CTRL2_G, 0));
    }
}

fn byte<R: Registers>(registers: &mut R, register: u8) -> Result<u8, R::Error> {
    let mut byte = [0];
    registers.read(register, &mut byte).map(|()| byte[0])
}
