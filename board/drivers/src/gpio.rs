//! A value as the level of a line, for relays and lamps.

use embedded_hal::digital::{OutputPin, PinState};

/// How a value becomes a level.
#[derive(Clone, Copy, Debug)]
pub struct Switch {
    /// The line is active for values above this.
    pub threshold: f32,
    /// Whether an active line is low.
    pub active_low: bool,
}

impl Switch {
    /// The level for `value`.
    pub fn level(self, value: f32) -> PinState {
        ((value > self.threshold) != self.active_low).into()
    }

    /// Gives `pin` the level for `value`.
    pub fn write<P: OutputPin>(self, pin: &mut P, value: f32) -> Result<(), P::Error> {
        pin.set_state(self.level(value))
    }
}

#[cfg(test)]
mod tests {
    use super::PinState::{High, Low};
    use super::*;

    #[test]
    fn a_line_is_active_above_its_threshold() {
        for (active_low, levels) in [(false, [Low, Low, High]), (true, [High, High, Low])] {
            assert_eq!(
                [0.0, 0.5, 0.6].map(|value| Switch { threshold: 0.5, active_low }.level(value)),
                levels
            );
        }
    }
}
