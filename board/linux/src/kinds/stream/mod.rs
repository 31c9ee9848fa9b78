//! The kinds `serial`, `pipe`, `udp` and `stdin`: a link, and a format for the bytes on it.

mod frames;
mod link;
mod pcm;
mod reader;
mod serial;
mod text;
mod writer;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tickwell_bundle::App;
use tickwell_bundle::devices::{Actuator, Blame, Sensor, require};
use tickwell_bundle::units::{self, Dimension};

use self::frames::Frames;
use self::link::Link;
use self::pcm::{Encoding, Pcm};
pub(super) use self::reader::Decoder;
use self::reader::Reader;
pub use self::serial::configure_port;
use self::text::Lines;
use self::writer::Writer;
pub(super) use self::writer::{encode, encode_exactly};
use super::keys::{Keys, needed};
use super::kind::{ActuatorSetup, Kind, SensorSetup, Transport};
use super::node;

pub(super) const SERIAL: Kind = Kind {
    name: "serial",
    keys: &["path", "baud", "format", "time", "encoding", "channels"],
    sensor: Some(sensor),
    actuator: Some(actuator),
};
pub(super) const PIPE: Kind =
    Kind { name: "pipe", keys: &["path", "format", "time", "encoding", "channels"], ..SERIAL };
pub(super) const UDP: Kind =
    Kind { name: "udp", keys: &["port", "host", "format", "time", "encoding", "channels"], ..SERIAL };
pub(super) const STDIN: Kind = Kind {
    name: "stdin",
    keys: &["format", "time", "encoding", "channels"],
    sensor: Some(sensor),
    actuator: None,
};

/// The most values in one line, frame or datagram.
const MOST_VALUES: usize = 2048;
/// A port that gives bytes this soon after it was opened may be in the middle of a line.
const SETTLING: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Text,
    Frames,
    Pcm,
}

impl Format {
    fn read(keys: Keys<'_>, is_audio: bool) -> Result<Self, Blame> {
        let is_pcm = keys.has("encoding") || keys.has("channels") || (is_audio && !keys.has("time"));
        let given =
            keys.choice("format", &[("text", Self::Text), ("frames", Self::Frames), ("pcm", Self::Pcm)])?;
        let format = given.unwrap_or(if is_pcm { Self::Pcm } else { Self::Text });
        keys.without(if format == Self::Text { &[] } else { &["time"] }, "format \"text\"")?;
        keys.without(if format == Self::Pcm { &[] } else { &["encoding", "channels"] }, "format \"pcm\"")?;
        Ok(format)
    }

    fn name(self) -> &'static str {
        ["text", "frames", "PCM"][self as usize]
    }
}

fn link(keys: Keys<'_>) -> Result<Link, Blame> {
    Ok(match keys.0.kind.as_str() {
        "serial" => Link::Serial { path: keys.path()?, baud: keys.integer("baud", 300..=4_000_000)? },
        "pipe" => Link::Pipe { path: keys.path()? },
        "udp" => {
            let host = keys.parsed("host", "an IP address in quotes, such as \"0.0.0.0\"")?;
            let port = needed("port", |key| keys.integer(key, 1..=65_535))? as u16;
            Link::Udp { address: SocketAddr::new(host.unwrap_or(Ipv4Addr::LOCALHOST.into()), port) }
        }
        _ => Link::Stdin,
    })
}

fn check_len(key: &str, values: usize) -> Result<(), Blame> {
    require(values <= MOST_VALUES, key, || {
        format!("it has {values} values, and a line or frame holds {MOST_VALUES}")
    })
}

/// A decoder that has read nothing yet.
fn pcm(keys: Keys<'_>, app: &App, sensor: &Sensor) -> Result<Pcm, Blame> {
    use Encoding::{F32, S16, S24, S32, U8};
    let rate_hz = sensor.audio_rate_hz(app).ok_or_else(|| {
        Blame::new("format", "PCM feeds one input, which has `quantity = \"audio\"` and a `sample_rate_hz`")
    })?;
    require(
        app.devices.clock_sensor().is_some_and(|clock| app.devices.sensors[clock] == *sensor),
        "format",
        || "PCM would lose or repeat blocks unless it is the clock; name it in `by` under [clock]".into(),
    )?;
    let encoding =
        keys.choice("encoding", &[("u8", U8), ("s16", S16), ("s24", S24), ("s32", S32), ("f32", F32)])?;
    let pads = app.outputs.iter().any(|output| output.meaning.sample_rate_hz.is_some());
    Ok(Pcm::new(
        encoding.unwrap_or(S16),
        keys.integer("channels", 1..=64)?.unwrap_or(1) as u16,
        rate_hz,
        pads,
    ))
}

/// A sensor's format, on whatever link.
pub(super) struct Decoding {
    format: Format,
    time: Option<&'static str>,
    pub(super) pcm: Option<Pcm>,
}

impl Decoding {
    pub(super) fn read(keys: Keys<'_>, app: &App, sensor: &Sensor) -> Result<Self, Blame> {
        let format = Format::read(keys, sensor.audio_rate_hz(app).is_some())?;
        let time = keys.one("time", "\"s\", \"ms\", \"us\" or \"ns\"", |name| {
            units::find(name, Some(Dimension::Time))
        })?;
        let pcm = (format == Format::Pcm).then(|| pcm(keys, app, sensor)).transpose()?;
        if pcm.is_none() {
            check_len("feeds", sensor.value_count(app))?;
        }
        Ok(Self { format, time: time.map(|unit| unit.name), pcm })
    }

    pub(super) fn name(&self) -> &'static str {
        self.format.name()
    }

    /// One that has read nothing yet. Text `is_midway` if its first line may lack its start.
    pub(super) fn decoder(&self, is_midway: bool) -> Box<dyn Decoder> {
        match &self.pcm {
            Some(pcm) => Box::new(pcm.clone()),
            None if self.format == Format::Frames => Box::new(Frames::default()),
            None => Box::new(Lines::new(self.time, is_midway)),
        }
    }
}

/// Whether an actuator sends text, and not frames.
pub(super) fn sends_text(keys: Keys<'_>, app: &App, actuator: &Actuator) -> Result<bool, Blame> {
    keys.without(&["time", "encoding", "channels"], "a sensor")?;
    let format = Format::read(keys, false)?;
    require(format != Format::Pcm, "format", || "it sends \"text\" or \"frames\"".into())?;
    check_len("from", actuator.values(app).len()).map(|()| format == Format::Text)
}

fn sensor(keys: Keys<'_>, app: &App, sensor: &Sensor) -> Result<SensorSetup, Blame> {
    let link = link(keys)?;
    let mut earlier = app.devices.sensors.iter().take_while(|other| *other != sensor);
    require(link != Link::Stdin || earlier.all(|other| other.device.kind != STDIN.name), "kind", || {
        "another sensor reads standard input".into()
    })?;
    let decoding = Decoding::read(keys, app, sensor)?;
    let (transport, is_lossless) = match link {
        Link::Stdin => (Transport::Stdin, true),
        Link::Pipe { .. } => (Transport::Pipe, decoding.pcm.is_some()),
        Link::Serial { .. } | Link::Udp { .. } => (Transport::Link, false),
    };
    let setup = SensorSetup::new(format!("{} from {link}", decoding.name()), move || {
        let receiver = link.receiver()?;
        let is_midway = decoding.format == Format::Text
            && matches!(link, Link::Serial { .. })
            && node::is_readable(&receiver, SETTLING)?;
        let is_datagrams = matches!(link, Link::Udp { .. }) && decoding.pcm.is_none();
        Ok(Box::new(Reader::new(link.clone(), receiver, decoding.decoder(is_midway), is_datagrams)))
    });
    Ok(SensorSetup { transport, is_lossless, ..setup })
}

fn actuator(keys: Keys<'_>, app: &App, actuator: &Actuator) -> Result<ActuatorSetup, Blame> {
    let (link, is_text) = (link(keys)?, sends_text(keys, app, actuator)?);
    Ok(ActuatorSetup::new(format!("{} to {link}", if is_text { "text" } else { "frames" }), move || {
        Ok(Box::new(Writer { sender: link.sender()?, is_text, bytes: Vec::new() }))
    }))
}
