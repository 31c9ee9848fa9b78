//! Actuators of one value on embedded-hal's PWM and GPIO traits, and Linux's sysfs PWM as the former.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use embedded_hal::digital::OutputPin;
use embedded_hal::pwm::{ErrorKind, ErrorType, SetDutyCycle};

use crate::ActuatorDriver;
use crate::sysfs::{get, set};

/// How a value becomes a pulse. Values beyond `range` count as its ends.
#[derive(Clone, Copy)]
pub(super) struct Pulses {
    pub(super) period_ns: u64,
    pub(super) range: [f32; 2],
    pub(super) pulse_ns: [u64; 2],
}

impl Pulses {
    /// The part of the period that the pulse for `value` takes, in steps of which a period has `steps`.
    fn duty(&self, value: f32, steps: u16) -> u16 {
        let ([low, high], [first, last]) = (self.range.map(f64::from), self.pulse_ns.map(|ns| ns as f64));
        let part = ((f64::from(value) - low) / (high - low)).clamp(0.0, 1.0);
        ((first + part * (last - first)) / self.period_ns as f64 * f64::from(steps)).round() as u16
    }
}

pub(super) struct Pwm<P>(pub(super) P, pub(super) Pulses);

impl<P: SetDutyCycle + Send> ActuatorDriver for Pwm<P> {
    fn write(&mut self, values: &[f32]) -> io::Result<()> {
        let duty = self.1.duty(values[0], self.0.max_duty_cycle());
        self.0.set_duty_cycle(duty).map_err(|error| io::Error::other(format!("{error:?}")))
    }
}

/// When a line is high.
#[derive(Clone, Copy)]
pub(super) struct Switch {
    pub(super) threshold: f32,
    pub(super) active_low: bool,
}

impl Switch {
    pub(super) fn is_high(self, value: f32) -> bool {
        (value > self.threshold) != self.active_low
    }
}

pub(super) struct Gpio<P>(pub(super) P, pub(super) Switch);

impl<P: OutputPin + Send> ActuatorDriver for Gpio<P> {
    fn write(&mut self, values: &[f32]) -> io::Result<()> {
        self.0
            .set_state(self.1.is_high(values[0]).into())
            .map_err(|error| io::Error::other(format!("{error:?}")))
    }
}

/// embedded-hal counts a duty cycle in 16 bits. This many steps keep the usual fractions exact.
const STEPS: u16 = 60_000;

/// A channel of `/sys/class/pwm/pwmchipN`. It is enabled by its first duty cycle, and never disabled,
/// since a disabled channel's level is undefined.
pub(super) struct SysfsPwm {
    folder: PathBuf,
    period_ns: u64,
    is_enabled: bool,
}

pub(super) struct SysfsError(io::Error);

impl std::fmt::Debug for SysfsError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.0)
    }
}

impl embedded_hal::pwm::Error for SysfsError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Other
    }
}

impl SysfsPwm {
    pub(super) fn open(chip: &Path, channel: u32, period_ns: u64) -> io::Result<Self> {
        let folder = chip.join(format!("pwm{channel}"));
        if !folder.exists() {
            set(&chip.join("export"), channel)?;
            // udev gives the new files to their group a moment later.
            let is_ours = || rustix::fs::access(folder.join("enable"), rustix::fs::Access::WRITE_OK).is_ok();
            (0..200).take_while(|_| !is_ours()).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
        }
        let old_period_ns: u64 = get(&folder.join("period"))?;
        if old_period_ns != period_ns {
            // An old pulse must neither outlast the new period, which the kernel refuses, nor be sent in it.
            if old_period_ns > 0 {
                set(&folder.join("duty_cycle"), 0)?;
            }
            set(&folder.join("period"), period_ns)?;
        }
        Ok(Self { folder, period_ns, is_enabled: false })
    }
}

impl ErrorType for SysfsPwm {
    type Error = SysfsError;
}

impl SetDutyCycle for SysfsPwm {
    fn max_duty_cycle(&self) -> u16 {
        STEPS
    }

    fn set_duty_cycle(&mut self, duty: u16) -> Result<(), SysfsError> {
        let pulse_ns = self.period_ns * u64::from(duty) / u64::from(STEPS);
        set(&self.folder.join("duty_cycle"), pulse_ns).map_err(SysfsError)?;
        if !std::mem::replace(&mut self.is_enabled, true) {
            set(&self.folder.join("enable"), 1).map_err(SysfsError)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    #[derive(Default)]
    struct Pin(Vec<u16>);

    impl ErrorType for Pin {
        type Error = Infallible;
    }

    impl SetDutyCycle for Pin {
        fn max_duty_cycle(&self) -> u16 {
            1000
        }

        fn set_duty_cycle(&mut self, duty: u16) -> Result<(), Infallible> {
            self.0.push(duty);
            Ok(())
        }
    }

    impl embedded_hal::digital::ErrorType for Pin {
        type Error = Infallible;
    }

    impl OutputPin for Pin {
        fn set_low(&mut self) -> Result<(), Infallible> {
            self.set_duty_cycle(0)
        }

        fn set_high(&mut self) -> Result<(), Infallible> {
            self.set_duty_cycle(1)
        }
    }

    #[test]
    fn a_value_is_a_pulse_within_its_ends() {
        for (pulse_ns, duties) in [([100, 200], [50, 50, 75, 100, 100]), ([200, 100], [100, 100, 75, 50, 50])]
        {
            let mut servo = Pwm(Pin::default(), Pulses { period_ns: 2000, range: [-1.0, 1.0], pulse_ns });
            [f32::MIN, -1.0, 0.0, 1.0, 7.0].iter().for_each(|&value| servo.write(&[value]).unwrap());
            assert_eq!(servo.0.0, duties);
        }
    }

    #[test]
    fn a_line_is_active_above_its_threshold() {
        for (active_low, levels) in [(false, [0, 0, 1]), (true, [1, 1, 0])] {
            let mut relay = Gpio(Pin::default(), Switch { threshold: 0.5, active_low });
            [0.0, 0.5, 0.6].iter().for_each(|&value| relay.write(&[value]).unwrap());
            assert_eq!(relay.0.0, levels);
        }
    }
}
