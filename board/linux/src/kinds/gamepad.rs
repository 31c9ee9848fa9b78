//! `kind = "gamepad"`: the sticks and buttons of an evdev device.
//!
//! A gamepad says nothing while it is held still, so its state is polled. Silence then means that it is gone.

use std::io;
use std::time::Duration;

use evdev::raw_stream::RawDevice;
use evdev::{AbsoluteAxisCode as Axis, KeyCode};
use tickwell_bundle::App;
use tickwell_bundle::devices::{Blame, Sensor, require};
use tickwell_bundle::text::suggest;

use super::keys::{Keys, finite, needed};
use super::kind::{Kind, SensorSetup};
use super::node;
use crate::driver::{Reading, Source};

pub(super) const KIND: Kind =
    Kind { name: "gamepad", keys: &["path", "controls", "deadzone"], sensor: Some(set_up), actuator: None };

const DEFAULT_DEADZONE: f32 = 0.1;
/// The time between polls is the sensor's period, within these.
const POLL_NS: [u64; 2] = [1_000_000, 10_000_000];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    /// From -1 to 1, and at rest in the middle.
    Stick(Axis),
    /// From 0 to 1.
    Trigger(Axis),
    Button(KeyCode),
}

/// The layout that the kernel's gamepad drivers share.
const NAMES: [(&str, Part); 19] = [
    ("left_x", Part::Stick(Axis::ABS_X)),
    ("left_y", Part::Stick(Axis::ABS_Y)),
    ("right_x", Part::Stick(Axis::ABS_RX)),
    ("right_y", Part::Stick(Axis::ABS_RY)),
    ("dpad_x", Part::Stick(Axis::ABS_HAT0X)),
    ("dpad_y", Part::Stick(Axis::ABS_HAT0Y)),
    ("left_trigger", Part::Trigger(Axis::ABS_Z)),
    ("right_trigger", Part::Trigger(Axis::ABS_RZ)),
    ("south", Part::Button(KeyCode::BTN_SOUTH)),
    ("east", Part::Button(KeyCode::BTN_EAST)),
    ("north", Part::Button(KeyCode::BTN_NORTH)),
    ("west", Part::Button(KeyCode::BTN_WEST)),
    ("left_bumper", Part::Button(KeyCode::BTN_TL)),
    ("right_bumper", Part::Button(KeyCode::BTN_TR)),
    ("left_stick", Part::Button(KeyCode::BTN_THUMBL)),
    ("right_stick", Part::Button(KeyCode::BTN_THUMBR)),
    ("select", Part::Button(KeyCode::BTN_SELECT)),
    ("start", Part::Button(KeyCode::BTN_START)),
    ("home", Part::Button(KeyCode::BTN_MODE)),
];

#[derive(Clone, Debug)]
struct Control {
    name: String,
    part: Part,
    sign: f32,
    /// Whether it has been at rest since the device was opened. Until then it reads 0: a button that is already held
    /// is no press, and some sticks lie at one end until they first report.
    has_rested: bool,
}

impl Control {
    fn new(written: &str) -> Result<Self, Blame> {
        let (name, sign) = written.strip_prefix('-').map_or((written, 1.0), |name| (name, -1.0));
        let known = NAMES.iter().find(|(known, _)| *known == name).map(|(_, part)| *part);
        let part = known.or(name.parse().ok().map(Part::Stick)).or(name.parse().ok().map(Part::Button));
        let part = part.ok_or_else(|| {
            let help = suggest(name, "controls", NAMES.iter().map(|(known, _)| *known));
            Blame::new("controls", format!("there is no control `{name}`; {help}"))
        })?;
        Ok(Self { name: name.into(), part, sign, has_rested: false })
    }
}

fn set_up(keys: Keys<'_>, app: &App, sensor: &Sensor) -> Result<SensorSetup, Blame> {
    const CONTROLS: &str = "a list such as [\"-left_y\", \"south\"]";
    let names: Vec<String> = needed("controls", |key| keys.list(key, CONTROLS, |name| Some(name.into())))?;
    let controls = names.iter().map(|name| Control::new(name)).collect::<Result<Vec<_>, _>>()?;
    let (given, wanted) = (controls.len(), sensor.value_count(app));
    require(given == wanted, "controls", || {
        format!("it lists {given} controls, and the inputs that it feeds have {wanted} values")
    })?;
    let share = |text: &str| finite(text).filter(|share| (0.0..=0.9).contains(share));
    let deadzone = keys.one("deadzone", "a number from 0 to 0.9", share)?.unwrap_or(DEFAULT_DEADZONE);
    let pause =
        Duration::from_nanos(sensor.usual_period_ns(app).unwrap_or(u64::MAX).clamp(POLL_NS[0], POLL_NS[1]));
    let path = keys.path()?;
    Ok(SensorSetup::new(format!("gamepad {path}"), move || {
        let device = open(&path, &controls)?;
        Ok(Box::new(Gamepad { device, controls: controls.clone(), deadzone, pause, loss: None }))
    }))
}

fn open(path: &str, controls: &[Control]) -> io::Result<RawDevice> {
    let device = RawDevice::from_fd(node::open(path, false)?.into()).map_err(|error| {
        io::Error::other(format!(
            "it is no evdev device ({error}); name one like /dev/input/by-id/*-event-joystick"
        ))
    })?;
    let lacks = |control: &&Control| match control.part {
        Part::Stick(axis) | Part::Trigger(axis) => {
            !device.supported_absolute_axes().is_some_and(|all| all.contains(axis))
        }
        Part::Button(key) => !device.supported_keys().is_some_and(|all| all.contains(key)),
    };
    let Some(Control { name, .. }) = controls.iter().find(lacks) else { return Ok(device) };
    let axes = device
        .supported_absolute_axes()
        .into_iter()
        .flat_map(|all| all.iter().map(|axis| format!("{axis:?}")));
    let keys = device.supported_keys().into_iter().flat_map(|all| all.iter().map(|key| format!("{key:?}")));
    let own: Vec<_> = axes.chain(keys).take(64).collect();
    Err(io::Error::other(format!("it has no `{name}`; its controls are {}", own.join(", "))))
}

struct Gamepad {
    device: RawDevice,
    controls: Vec<Control>,
    deadzone: f32,
    pause: Duration,
    /// Why it is gone, once it has given the sample that says so.
    loss: Option<io::Error>,
}

impl Gamepad {
    fn poll(&mut self, values: &mut [f32]) -> io::Result<()> {
        let (keys, axes) = (self.device.get_key_state()?, self.device.get_abs_state()?);
        let travel = |axis: Axis| {
            let info = &axes[usize::from(axis.0)];
            let [value, least, most] = [info.value, info.minimum, info.maximum].map(|count| count as f32);
            (least < most).then(|| ((value - least) / (most - least)).clamp(0.0, 1.0))
        };
        for (control, value) in self.controls.iter_mut().zip(values) {
            let position = match control.part {
                Part::Stick(axis) => travel(axis).map_or(0.0, |share| 2.0 * share - 1.0),
                Part::Trigger(axis) => travel(axis).unwrap_or(0.0),
                Part::Button(key) => keys.contains(key).into(),
            };
            control.has_rested |= position.abs() <= self.deadzone.max(DEFAULT_DEADZONE);
            let beyond = (position.abs() - self.deadzone) / (1.0 - self.deadzone);
            *value = if control.has_rested && beyond > 0.0 {
                beyond.copysign(position * control.sign)
            } else {
                0.0
            };
        }
        Ok(())
    }
}

impl Source for Gamepad {
    fn read(&mut self, values: &mut [f32]) -> io::Result<Reading> {
        self.loss.take().map_or(Ok(()), Err)?;
        std::thread::sleep(self.pause);
        self.loss = self.poll(values).err();
        // Its last word is that everything has been let go, which cannot wait until its sample is stale.
        self.loss.iter().for_each(|_| values.fill(0.0));
        Ok(Reading::Sample(None))
    }
}
