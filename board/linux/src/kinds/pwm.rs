//! `kind = "pwm"`: a channel of `/sys/class/pwm/pwmchipN`.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use embedded_hal::pwm::{self, SetDutyCycle};
use tickwell_bundle::devices::{Actuator, Blame, require};
use tickwell_bundle::text::duration_ns;
use tickwell_bundle::{App, limits};
use tickwell_drivers::pwm::Pulses;

use super::keys::{Keys, finite, needed};
use super::kind::{ActuatorSetup, Kind, only_safe_value};
use super::node;
use super::sysfs::{get, set};
use crate::driver::ActuatorDriver;
use crate::guardian::SafeWrite;

pub(super) const KIND: Kind = Kind {
    name: "pwm",
    keys: &["path", "channel", "period", "range", "pulse", "polarity"],
    sensor: None,
    actuator: Some(set_up),
};

pub(super) const NORMAL: &str = "normal";
/// embedded-hal counts a duty cycle in 16 bits. This many steps keep the usual fractions exact.
const STEPS: u16 = 60_000;

/// The channel, how a value becomes its pulse, and its polarity.
pub(super) fn read(
    keys: Keys<'_>,
    app: &App,
    actuator: &Actuator,
) -> Result<(u32, Pulses, &'static str), Blame> {
    let channel = needed("channel", |key| keys.integer(key, 0..=u32::MAX))?;
    let period_ns = needed("period", |key| keys.duration_ns(key, limits::PERIOD_NS))?;
    let range @ [low, high] =
        keys.list("range", "a list of two finite numbers", finite)?.unwrap_or([0.0, 1.0]);
    require(low < high, "range", || "`range` must be rising".into())?;
    let pulse = |text: &str| duration_ns(text).ok().filter(|&ns| ns <= period_ns);
    let pulse_ns = keys.list("pulse", "a list of two durations, neither longer than the `period`", pulse)?;
    let polarity = keys.choice("polarity", &[NORMAL, "inversed"].map(|name| (name, name)))?.unwrap_or(NORMAL);
    let safe = only_safe_value(app, actuator)?;
    require((low..=high).contains(&safe), "range", || {
        format!("its safe value of {safe} is outside `range`; set `safe` for the output")
    })?;
    Ok((channel, Pulses { period_ns, range, pulse_ns: pulse_ns.unwrap_or([0, period_ns]) }, polarity))
}

fn set_up(keys: Keys<'_>, app: &App, actuator: &Actuator) -> Result<ActuatorSetup, Blame> {
    let (path, (channel, pulses, polarity)) = (keys.path()?, read(keys, app, actuator)?);
    Ok(ActuatorSetup::new(format!("PWM channel {channel} of {path}"), move || {
        Ok(Box::new(Pwm(Channel::open(path.as_ref(), channel, pulses.period_ns, polarity)?, pulses)))
    }))
}

struct Pwm(Channel, Pulses);

impl ActuatorDriver for Pwm {
    fn write(&mut self, values: &[f32]) -> io::Result<()> {
        self.1.write(&mut self.0, values[0]).map_err(|SysfsError(error)| error)
    }

    fn safe_write(&self, safe: &[f32]) -> io::Result<Option<SafeWrite>> {
        let file = node::open(self.0.folder.join("duty_cycle"), true)?;
        SafeWrite::attribute(&file, format!("{}\n", self.0.pulse_ns(self.1.duty(safe[0], STEPS)))).map(Some)
    }
}

/// It is enabled by its first duty cycle, and left so, since a disabled channel's level is undefined.
struct Channel {
    folder: PathBuf,
    period_ns: u64,
    is_enabled: bool,
}

impl Channel {
    fn open(chip: &Path, channel: u32, period_ns: u64, polarity: &str) -> io::Result<Self> {
        let folder = chip.join(format!("pwm{channel}"));
        let file = |name| folder.join(name);
        if !folder.exists() {
            set(&chip.join("export"), channel)?;
            // udev gives the new files to their group a moment later.
            let is_ours = || rustix::fs::access(file("enable"), rustix::fs::Access::WRITE_OK).is_ok();
            (0..200).take_while(|_| !is_ours()).for_each(|_| std::thread::sleep(Duration::from_millis(10)));
        }
        let has_polarity = || match get::<String>(&file("polarity")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(polarity == NORMAL),
            found => found.map(|found| found == polarity),
        };
        // Many chips change polarity only while disabled, and until then every pulse would be upside down.
        if !has_polarity()? && get::<u8>(&file("enable"))? == 1 {
            set(&file("enable"), 0)?;
        }
        let old_period_ns: u64 = get(&file("period"))?;
        if old_period_ns != period_ns {
            // An old pulse must neither outlast the new period, which the kernel refuses, nor be sent in it.
            if old_period_ns > 0 {
                set(&file("duty_cycle"), 0)?;
            }
            set(&file("period"), period_ns)?;
        }
        // The kernel takes no other setting while the period is 0, so this comes after it.
        if !has_polarity()? && (set(&file("polarity"), polarity).is_err() || !has_polarity()?) {
            return Err(io::Error::other(format!(
                "its polarity cannot be made {polarity}; use another channel, or give the one that it has as `polarity`"
            )));
        }
        Ok(Self { folder, period_ns, is_enabled: false })
    }

    fn pulse_ns(&self, duty: u16) -> u64 {
        self.period_ns * u64::from(duty) / u64::from(STEPS)
    }
}

#[derive(Debug)]
struct SysfsError(io::Error);

impl pwm::Error for SysfsError {
    fn kind(&self) -> pwm::ErrorKind {
        pwm::ErrorKind::Other
    }
}

impl pwm::ErrorType for Channel {
    type Error = SysfsError;
}

impl SetDutyCycle for Channel {
    fn max_duty_cycle(&self) -> u16 {
        STEPS
    }

    fn set_duty_cycle(&mut self, duty: u16) -> Result<(), SysfsError> {
        set(&self.folder.join("duty_cycle"), self.pulse_ns(duty)).map_err(SysfsError)?;
        if !std::mem::replace(&mut self.is_enabled, true) {
            set(&self.folder.join("enable"), 1).map_err(SysfsError)?;
        }
        Ok(())
    }
}
