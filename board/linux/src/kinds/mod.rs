//! The table of device kinds. To add one, write its module in this folder and list it in [`KINDS`].
//!
//! A bundle holds a device as the name of a kind and the keys that the manifest gave. Only the kind reads those,
//! with the same code when the app is compiled and when it is run.

mod camera;
mod gamepad;
mod gpio;
mod iio;
mod inlet;
mod keys;
mod kind;
mod lsm6dso;
mod network;
mod node;
mod own;
mod pwm;
mod stream;
mod sysfs;
mod wiring;

use tickwell_bundle::App;
use tickwell_bundle::devices::{ACTUATOR_KEYS, Blame, Device, Devices, Misfit, Place, SENSOR_KEYS, require};
use tickwell_bundle::text::{quoted, suggest};

pub use self::camera::camera_pictures;
pub use self::inlet::Inlet;
use self::keys::Keys;
use self::kind::Kind;
pub(crate) use self::kind::{ActuatorSetup, SensorSetup, Transport};
pub use self::network::{Subscription, needs_network, subscriptions};
pub use self::stream::configure_port;
pub use self::wiring::{Wiring, wiring};

const KINDS: [Kind; 14] = [
    stream::SERIAL,
    stream::PIPE,
    stream::UDP,
    stream::STDIN,
    network::ROS2,
    network::ZENOH,
    network::CAN,
    lsm6dso::KIND,
    iio::KIND,
    camera::KIND,
    gamepad::KIND,
    pwm::KIND,
    gpio::KIND,
    own::KIND,
];

/// The `side` of the device's kind, if the device has no keys but that kind's. `common` are those of every kind.
fn find<T>(device: &Device, common: &[&str], side: fn(&Kind) -> Option<T>) -> Result<T, Blame> {
    let kinds = || KINDS.iter().filter_map(|kind| Some((kind, side(kind)?)));
    let (kind, setup) = kinds().find(|(kind, _)| kind.name == device.kind).ok_or_else(|| {
        Blame::new("kind", format!("`kind` must be one of {}", quoted(kinds().map(|(kind, _)| kind.name))))
    })?;
    for key in device.keys.keys() {
        require(kind.keys.contains(&key.as_str()), key, || {
            let help = suggest(key, "keys here", common.iter().chain(kind.keys).copied());
            format!("unknown key `{key}` for kind \"{}\"; {help}", kind.name)
        })?;
    }
    Ok(setup)
}

fn sensor_kind(app: &App, index: usize) -> Result<kind::SetUpSensor, Blame> {
    find(&app.devices.sensors[index].device, SENSOR_KEYS, |kind| kind.sensor)
}

fn actuator_kind(app: &App, index: usize) -> Result<kind::SetUpActuator, Blame> {
    find(&app.devices.actuators[index].device, ACTUATOR_KEYS, |kind| kind.actuator)
}

/// How to open the app's sensor number `index`. It fills a row of its own task.
pub(crate) fn sensor(app: &App, index: usize) -> Result<SensorSetup, Misfit> {
    let (task, own_index) = app.sensor_in_task(index);
    let sensor = &task.devices.sensors[own_index];
    let setup = sensor_kind(app, index).and_then(|set_up| set_up(Keys(&sensor.device), &task, sensor));
    setup.map_err(|blame| blame.at(app, Place::Sensor(index)))
}

/// How to open the app's actuator number `index`.
pub(crate) fn actuator(app: &App, index: usize) -> Result<ActuatorSetup, Misfit> {
    let actuator = &app.devices.actuators[index];
    let setup = actuator_kind(app, index).and_then(|set_up| set_up(Keys(&actuator.device), app, actuator));
    setup.map_err(|blame| blame.at(app, Place::Actuator(index)))
}

/// Checks that an app's devices are of known kinds, have the right keys, and fit the app. It opens nothing.
///
/// Give it to the compiler as `Options::check_devices` to have mistakes shown at their lines.
pub fn check(app: &App) -> Result<(), Misfit> {
    // A misspelled key comes first, since other mistakes may follow from it.
    for index in 0..app.devices.sensors.len() {
        sensor_kind(app, index).map_err(|blame| blame.at(app, Place::Sensor(index)))?;
    }
    for index in 0..app.devices.actuators.len() {
        actuator_kind(app, index).map_err(|blame| blame.at(app, Place::Actuator(index)))?;
    }
    Devices::check(app)?;
    (0..app.devices.sensors.len()).try_for_each(|index| sensor(app, index).map(drop))?;
    (0..app.devices.actuators.len()).try_for_each(|index| actuator(app, index).map(drop))?;
    network::check(app)
}

/// One of an app's devices in a few words, such as `text from /dev/ttyUSB0 at 115200 baud`.
pub fn describe(app: &App, place: Place) -> String {
    let description = match place {
        Place::Sensor(index) => sensor(app, index).map(|setup| setup.description),
        Place::Actuator(index) => actuator(app, index).map(|setup| setup.description),
        Place::Clock | Place::TaskClock(_) => Ok("the clock".into()),
    };
    description.unwrap_or_else(|misfit| format!("unusable ({})", misfit.message))
}

/// Whether the app's sensor number `index` is fed by another program or machine, which may be silent for any time.
pub fn is_remote(app: &App, index: usize) -> bool {
    sensor(app, index).is_ok_and(|setup| setup.transport != Transport::Direct)
}

/// Whether a sensor of the app reads standard input.
pub fn reads_stdin(app: &App) -> bool {
    app.devices.sensors.iter().any(|sensor| sensor.device.kind == stream::STDIN.name)
}
