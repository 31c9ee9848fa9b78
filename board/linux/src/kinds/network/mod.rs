//! The kinds `ros2`, `zenoh` and `can`. Their keys are read here, and a [bridge](crate::bridge) does the rest.

mod ends;
mod keys;

use tickwell_bundle::App;
use tickwell_bundle::devices::{Actuator, Blame, Device, Misfit, Place, Sensor, require};

use self::ends::{Content, Publisher, Subscriber};
use super::keys::Keys;
use super::kind::{ActuatorSetup, Kind, SensorSetup, Transport};
use super::stream::{Decoding, sends_text};
use crate::bridge::{Launcher, Network, Setup};
use crate::report::Reporter;

pub(super) const ROS2: Kind = Kind {
    name: "ros2",
    keys: &["topic", "type", "msg", "fields", "set", "frame_id", "qos", "domain"],
    sensor: Some(sensor),
    actuator: Some(actuator),
};
pub(super) const ZENOH: Kind = Kind {
    name: "zenoh",
    keys: &[
        "key", "connect", "listen", "tls_ca", "tls_cert", "tls_key", "format", "time", "encoding", "channels",
    ],
    ..ROS2
};
pub(super) const CAN: Kind = Kind {
    name: "can",
    keys: &["interface", "dbc", "message", "signals", "set", "fd", "bitrate", "data_bitrate"],
    ..ROS2
};

fn is_bridged(device: &Device) -> bool {
    [ROS2.name, ZENOH.name, CAN.name].contains(&device.kind.as_str())
}

fn devices(app: &App) -> impl Iterator<Item = (Place, &Device)> {
    let sensors = app.devices.sensors.iter().enumerate().map(|(at, it)| (Place::Sensor(at), &it.device));
    let actuators =
        app.devices.actuators.iter().enumerate().map(|(at, it)| (Place::Actuator(at), &it.device));
    sensors.chain(actuators).filter(|(_, device)| is_bridged(device))
}

/// Whether a device of the app needs the program `tickwell-net`.
pub fn needs_network(app: &App) -> bool {
    devices(app).next().is_some()
}

fn describe(setup: &Setup, format: &str, direction: &str) -> String {
    match &setup.network {
        Network::Ros2(ros) => format!("{} {direction} the ROS 2 topic {}", ros.kind, ros.topic),
        Network::Zenoh(zenoh) => format!("{format} {direction} the Zenoh key {}", zenoh.key),
        Network::Can(can) => format!("CAN signals {direction} {}", can.interface),
    }
}

fn sensor(keys: Keys<'_>, app: &App, sensor: &Sensor) -> Result<SensorSetup, Blame> {
    let setup = keys::of_sensor(keys, app, sensor)?;
    let decoding = (keys.0.kind == ZENOH.name).then(|| Decoding::read(keys, app, sensor)).transpose()?;
    let picture = setup.ports.iter().map(|it| &it.input).find(|input| input.meaning.picture.is_some());
    let picture = picture.map(|input| input.port.span()).filter(|_| keys.0.kind == ROS2.name);
    let description = describe(&setup, decoding.as_ref().map_or("", Decoding::name), "from");
    let launcher = Launcher::new(setup, Reporter::new("sensor", &sensor.name));
    let open = SensorSetup::new(description, move || {
        let content = match (&decoding, picture) {
            (Some(decoding), _) => Content::stream(decoding),
            (None, Some(span)) => Content::Picture(span),
            (None, None) => Content::Scalars,
        };
        Ok(Box::new(Subscriber::new(launcher.open()?, content)))
    });
    Ok(SensorSetup { transport: Transport::Link, ..open })
}

fn actuator(keys: Keys<'_>, app: &App, actuator: &Actuator) -> Result<ActuatorSetup, Blame> {
    let setup = keys::of_actuator(keys, app, actuator)?;
    let is_text = (keys.0.kind == ZENOH.name).then(|| sends_text(keys, app, actuator)).transpose()?;
    let description = describe(&setup, if is_text == Some(true) { "text" } else { "frames" }, "to");
    let launcher = Launcher::new(setup, Reporter::new("actuator", &actuator.name));
    Ok(ActuatorSetup::new(description, move || {
        Ok(Box::new(Publisher { bridge: launcher.open()?, is_text, bytes: Vec::new() }))
    }))
}

/// Has a bridge check what only it can read: types, fields, signals and addresses.
pub(super) fn check(app: &App) -> Result<(), Misfit> {
    let mut listened = Vec::new();
    let mut check = |place, keys| {
        let setup = match place {
            Place::Sensor(index) => keys::of_sensor(keys, app, &app.devices.sensors[index])?,
            Place::Actuator(index) => keys::of_actuator(keys, app, &app.devices.actuators[index])?,
            Place::Clock | Place::TaskClock(_) => return Ok(()),
        };
        if let Network::Zenoh(zenoh) = &setup.network {
            require(!zenoh.listen.iter().any(|address| listened.contains(address)), "listen", || {
                "another device listens there, and passes on for those that connect to it; give this one `connect`".into()
            })?;
            listened.extend_from_slice(&zenoh.listen);
        }
        Launcher::new(setup, Reporter::new("device", "")).check()
    };
    devices(app)
        .try_for_each(|(place, device)| check(place, Keys(device)).map_err(|blame| blame.at(app, place)))
}

/// Where a `ros2` sensor takes one input from.
#[derive(Debug)]
pub struct Subscription {
    /// The input's name.
    pub input: String,
    /// The sensor's `topic`.
    pub topic: String,
    /// Its share of the sensor's `fields`.
    pub fields: Option<Vec<String>>,
    /// Its share of the sensor's `units`.
    pub unit: Option<String>,
}

/// What the app's `ros2` sensors feed, so that a bag can stand in for them.
pub fn subscriptions(app: &App) -> Vec<Subscription> {
    let mut all = Vec::new();
    for sensor in app.devices.sensors.iter().filter(|sensor| sensor.device.kind == ROS2.name) {
        if let Ok(Setup { network: Network::Ros2(ros), ports, .. }) =
            keys::of_sensor(Keys(&sensor.device), app, sensor)
        {
            all.extend(ports.into_iter().enumerate().map(|(index, port)| Subscription {
                input: port.input.port.tensor.name,
                topic: ros.topic.clone(),
                fields: port.chosen,
                unit: sensor.units.get(index).filter(|_| port.has_stated_unit).cloned(),
            }));
        }
    }
    all
}
