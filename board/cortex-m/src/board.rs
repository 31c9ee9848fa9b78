//! What the loop needs of a board, and of an app's code.

use core::convert::Infallible;

use embedded_hal::digital::OutputPin;
use embedded_hal::pwm::SetDutyCycle;
use tickwell_drivers::lsm6dso::{Clock, Registers};
use tickwell_tick::{Halt, Moment, Outcome, TensorRule};

/// A board whose peripherals have been set up for the app's devices. Nothing here waits.
pub trait Board: Clock + Copy {
    /// An IMU's bus.
    type Bus: Registers;

    /// The oldest byte that a UART has received.
    fn receive(self, uart: u8) -> Option<u8>;

    /// How many wait.
    fn received(self, uart: u8) -> usize;

    /// Queues all of `bytes`, or none if there is no room.
    fn send(self, uart: u8, bytes: &[u8]) -> bool;

    /// Whether some are still queued.
    fn is_sending(self, uart: u8) -> bool;

    /// An output pin.
    fn pin(self, line: u8) -> impl OutputPin<Error = Infallible>;

    /// A PWM output.
    fn pwm(self, channel: u8) -> impl SetDutyCycle<Error = Infallible>;

    /// Has the guardian [`make_safe`](crate::make_safe) every actuator at that time, whatever runs then.
    fn guard(self, deadline_ns: u64);

    /// Calls the guardian off, and says whether it has acted.
    fn stand_down(self) -> bool;
}

/// A machine in static memory.
pub type Machine = tickwell_tick::Machine<&'static mut [f32], &'static [TensorRule<&'static [f32]>]>;

/// An app's step, and all that it keeps.
pub trait Engine {
    /// The state, the inputs and the outputs.
    fn machine(&mut self) -> &mut Machine;

    /// The number of the next tick.
    fn tick(&mut self) -> &mut u64;

    /// Runs that tick.
    fn step(&mut self, moment: Moment) -> Result<Outcome, Halt>;

    /// The bytes of a `recall` stage's memory, if there is one of that number.
    fn recall(&mut self, index: usize) -> Option<&mut [u8]>;
}
