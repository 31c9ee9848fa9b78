//! The pins, as outputs and as PWM outputs.

use core::convert::Infallible;

use embedded_hal::{digital, pwm};

use super::CLOCK_HZ;
use crate::config::INVERTED_CHANNELS;
use crate::register::{Register, peripherals};

peripherals! {
    GPIO0_CTRL = 0x4002_8004,
    PADS_GPIO0 = 0x4003_8004,
    PWM_CH0 = 0x400a_8000,
    GPIO_OUT_SET = 0xd000_0018,
    GPIO_OUT_CLR = 0xd000_0020,
    GPIO_OE_SET = 0xd000_0038,
}
// A slice's first register is its CSR, and these follow.
const DIV: usize = 0x04;
const CC: usize = 0x0c;
const TOP: usize = 0x10;

/// What drives a pin, by its FUNCSEL.
#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Spi = 1,
    Uart = 2,
    I2c = 3,
    Pwm = 4,
    Output = 5,
}

pub struct Pin(pub u8);

impl Pin {
    /// A bus's pins are pulled up, so that one with nothing on it reads as idle.
    pub(super) fn connect(&self, function: Function) {
        const SCHMITT_4_MA_AND_INPUT: u32 = 0x52;
        const PULL_UP: u32 = 1 << 3;
        const ISOLATED: u32 = 1 << 8;
        let (pin, is_bus) = (usize::from(self.0), !matches!(function, Function::Pwm | Function::Output));
        if function == Function::Output {
            GPIO_OE_SET.set(1 << pin);
        }
        PADS_GPIO0.at(4 * pin).change(!ISOLATED, SCHMITT_4_MA_AND_INPUT | if is_bus { PULL_UP } else { 0 });
        GPIO0_CTRL.at(8 * pin).set(function as u32);
        PADS_GPIO0.at(4 * pin).change(ISOLATED, 0);
    }

    pub(super) fn set(&self, is_high: bool) {
        if is_high { GPIO_OUT_SET } else { GPIO_OUT_CLR }.set(1 << self.0);
    }
}

impl digital::ErrorType for Pin {
    type Error = Infallible;
}

impl digital::OutputPin for Pin {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.set(false);
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.set(true);
        Ok(())
    }
}

/// The PWM output of the pin of this number. Each two neighbours share a slice, and so a period.
pub struct Pwm(pub u8);

impl Pwm {
    fn slice(&self) -> Register {
        PWM_CH0.at(0x14 * usize::from(self.0 / 2 % 8))
    }

    /// The build keeps the period within what the divisor's 8 bits can count.
    pub(super) fn open(&self, period_ns: u64) {
        let cycles = (period_ns * u64::from(CLOCK_HZ) / 1_000_000_000) as u32;
        let (divisor, is_inverted) = (cycles.div_ceil(u16::MAX.into()), INVERTED_CHANNELS >> self.0 & 1);
        self.slice().at(DIV).set(divisor << 4);
        self.slice().at(TOP).set(cycles / divisor - 1);
        self.slice().set(self.slice().get() | is_inverted << (2 + self.0 % 2) | 1);
    }
}

impl pwm::ErrorType for Pwm {
    type Error = Infallible;
}

impl pwm::SetDutyCycle for Pwm {
    fn max_duty_cycle(&self) -> u16 {
        self.slice().at(TOP).get() as u16 + 1
    }

    fn set_duty_cycle(&mut self, duty: u16) -> Result<(), Infallible> {
        let shift = 16 * (self.0 % 2);
        // The slice's other output has the other half of the register.
        cortex_m::interrupt::free(|_| self.slice().at(CC).change(0xffff << shift, u32::from(duty) << shift));
        Ok(())
    }
}
