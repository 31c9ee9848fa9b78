//! The chip, as the loop sees it.

use core::convert::Infallible;

use embedded_hal::delay::DelayNs;
use embedded_hal::digital::OutputPin;
use embedded_hal::pwm::SetDutyCycle;
use tickwell_drivers::lsm6dso::Clock;

use crate::config::SETTINGS;
use crate::interrupts::{self, Alarm};
use crate::{chip, fault, uart};

#[derive(Clone, Copy)]
pub struct Board;

pub fn make_all_safe() {
    SETTINGS.actuators.iter().for_each(|actuator| tickwell_cortex_m::make_safe(Board, actuator));
}

impl DelayNs for Board {
    fn delay_ns(&mut self, ns: u32) {
        let end_ns = interrupts::now_ns() + u64::from(ns);
        while interrupts::now_ns() < end_ns {}
    }
}

impl Clock for Board {
    fn now_ns(&mut self) -> u64 {
        interrupts::now_ns()
    }
}

impl tickwell_cortex_m::Board for Board {
    type Bus = chip::Bus;

    fn receive(self, number: u8) -> Option<u8> {
        uart::receive(number)
    }

    fn received(self, number: u8) -> usize {
        uart::received(number)
    }

    fn send(self, number: u8, bytes: &[u8]) -> bool {
        uart::send(number, bytes)
    }

    fn is_sending(self, number: u8) -> bool {
        uart::is_sending(number)
    }

    fn pin(self, line: u8) -> impl OutputPin<Error = Infallible> {
        chip::Pin(line)
    }

    fn pwm(self, channel: u8) -> impl SetDutyCycle<Error = Infallible> {
        chip::Pwm(channel)
    }

    fn guard(self, deadline_ns: u64) {
        interrupts::set_alarm(Alarm::Guard, deadline_ns);
    }

    fn stand_down(self) -> bool {
        fault::hang_if_drilled();
        interrupts::stand_down()
    }
}
