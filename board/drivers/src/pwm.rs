//! A value as the length of a pulse, for servos and motor controllers.

use embedded_hal::pwm::SetDutyCycle;

/// How a value becomes a pulse.
#[derive(Clone, Copy, Debug)]
pub struct Pulses {
    /// The time from one pulse to the next.
    pub period_ns: u64,
    /// The lowest and the highest value. Those beyond count as these.
    pub range: [f32; 2],
    /// The pulses for the ends of `range`.
    pub pulse_ns: [u64; 2],
}

impl Pulses {
    /// The pulse for `value`, in steps of which a period has `steps`.
    pub fn duty(&self, value: f32, steps: u16) -> u16 {
        let ([low, high], [first, last]) = (self.range.map(f64::from), self.pulse_ns.map(|ns| ns as f64));
        let part = ((f64::from(value) - low) / (high - low)).clamp(0.0, 1.0);
        let duty = (first + part * (last - first)) / self.period_ns as f64;
        (duty * f64::from(steps) + 0.5) as u16
    }

    /// Gives `channel` the pulse for `value`.
    pub fn write<P: SetDutyCycle>(&self, channel: &mut P, value: f32) -> Result<(), P::Error> {
        channel.set_duty_cycle(self.duty(value, channel.max_duty_cycle()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Channel(Vec<u16>);

    impl embedded_hal::pwm::ErrorType for Channel {
        type Error = core::convert::Infallible;
    }

    impl SetDutyCycle for Channel {
        fn max_duty_cycle(&self) -> u16 {
            1000
        }

        fn set_duty_cycle(&mut self, duty: u16) -> Result<(), Self::Error> {
            self.0.push(duty);
            Ok(())
        }
    }

    #[test]
    fn a_value_is_a_pulse_within_its_ends() {
        for (pulse_ns, duties) in [([100, 200], [50, 50, 75, 100, 100]), ([200, 100], [100, 100, 75, 50, 50])]
        {
            let (servo, mut channel) =
                (Pulses { period_ns: 2000, range: [-1.0, 1.0], pulse_ns }, Channel(vec![]));
            [f32::MIN, -1.0, 0.0, 1.0, 7.0]
                .iter()
                .for_each(|&value| servo.write(&mut channel, value).unwrap());
            assert_eq!(channel.0, duties);
        }
    }
}
