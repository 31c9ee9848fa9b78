//! One topic of an MCAP file, as rows.
//!
//! A message's numbers are named by their paths, as in `angular_velocity.x`, and then bound as a table's columns are.

mod records;
mod ros;

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};
use std::io::{self, Read};
use std::sync::Arc;

use serde_json::Value;
use tickwell_board::table::{self, Binding, NO_TIME, Stamp, TimeColumn, TimeUnit};
use tickwell_bundle::App;

use self::records::{Fields, RECORD_BYTES, Records, damaged};
use self::ros::Definition;
pub use self::ros::STANDARD;
use super::input::Remarks;
use super::series::{Feed, Samples, Series};
use super::zstd::{self, Frames};
use super::{ReadFlags, Rows, Span};

pub const MAGIC: &[u8] = b"\x89MCAP0\r\n";
/// The most numbers in a message.
const NUMBERS: usize = 1 << 20;
/// Topics in a message to the user.
const LISTED: usize = 24;

/// The records' opcodes.
pub mod op {
    pub const HEADER: u8 = 0x01;
    pub const FOOTER: u8 = 0x02;
    pub const SCHEMA: u8 = 0x03;
    pub const CHANNEL: u8 = 0x04;
    pub const MESSAGE: u8 = 0x05;
    pub const CHUNK: u8 = 0x06;
    pub const MESSAGE_INDEX: u8 = 0x07;
    pub const CHUNK_INDEX: u8 = 0x08;
    pub const STATISTICS: u8 = 0x0b;
    pub const SUMMARY_OFFSET: u8 = 0x0e;
    pub const DATA_END: u8 = 0x0f;
}

/// A message's numbers and, if they are asked for, their names.
#[derive(Default)]
struct Flat {
    values: Vec<f64>,
    names: Option<Vec<String>>,
    path: String,
}

impl Flat {
    /// Goes down into a field, and gives what to [`Self::leave`] it with.
    #[inline]
    fn enter(&mut self, part: fmt::Arguments<'_>) -> usize {
        let outer = self.path.len();
        if self.names.is_some() {
            _ = self.path.write_fmt(part);
        }
        outer
    }

    fn leave(&mut self, outer: usize) {
        self.path.truncate(outer);
    }

    #[inline]
    fn push(&mut self, value: f64) {
        self.values.push(value);
        self.names.iter_mut().for_each(|names| names.push(self.path.trim_start_matches('.').into()));
    }

    fn add_json(&mut self, value: &Value) {
        let mut nested = |part: fmt::Arguments<'_>, value| {
            let outer = self.enter(part);
            self.add_json(value);
            self.leave(outer);
        };
        match value {
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().filter(|field| field.0 != "layout").collect();
                fields.sort_by_key(|field| field.0);
                fields.into_iter().for_each(|(name, value)| nested(format_args!(".{name}"), value));
            }
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(index, item)| nested(format_args!("[{index}]"), item))
            }
            Value::String(_) => {}
            Value::Bool(value) => self.push(u8::from(*value).into()),
            number => self.push(number.as_f64().unwrap_or(f64::NAN)),
        }
    }
}

enum Codec {
    Ros(Definition),
    Json,
}

impl Codec {
    fn new(encoding: &str, schema: &Schema) -> Result<Self, String> {
        let text = if schema.encoding.ends_with("msg") { schema.text.as_str() } else { "" };
        match encoding {
            "cdr" | "ros1" => Definition::parse(&schema.name, text, encoding == "cdr").map(Self::Ros),
            "json" => Ok(Self::Json),
            other => Err(format!("its messages are in `{other}`, and not in CDR, ROS 1's format or JSON")),
        }
    }

    fn flatten(&self, bytes: &[u8], flat: &mut Flat) -> Option<()> {
        flat.values.clear();
        let mut unpacked = Vec::new();
        let mut unpack = || Frames::new(bytes).take(RECORD_BYTES).read_to_end(&mut unpacked).is_ok();
        let bytes = if bytes.starts_with(zstd::MAGIC) && unpack() { &unpacked } else { bytes };
        match self {
            Self::Ros(definition) => definition.flatten(bytes, flat),
            Self::Json => serde_json::from_slice(bytes).ok().map(|value| flat.add_json(&value)),
        }
    }
}

#[derive(Default)]
struct Schema {
    name: String,
    encoding: String,
    text: String,
}

/// A topic that has messages. Each of its publishers may have a channel of its own.
struct Topic {
    kind: String,
    channels: Vec<u64>,
    /// How to read it and its first message, or why it cannot be read.
    first: Result<(Arc<Codec>, Flat), String>,
}

impl Topic {
    fn new(encoding: &str, schema: &Schema, message: &[u8]) -> Self {
        let first = Codec::new(encoding, schema).and_then(|codec| {
            let mut flat = Flat { names: Some(Vec::new()), ..Flat::default() };
            let unfit = || format!("its first message does not fit its type, or has over {NUMBERS} numbers");
            codec.flatten(message, &mut flat).ok_or_else(unfit)?;
            Ok((Arc::new(codec), flat))
        });
        Self { kind: schema.name.clone(), channels: Vec::new(), first }
    }
}

/// A message's channel and log time. What is left of `fields` is its data.
fn message_head(fields: &mut Fields<'_>) -> io::Result<(u64, u64)> {
    let (channel, _sequence, log_ns, _publish_ns) =
        (fields.number(2)?, fields.number(4)?, fields.number(8)?, fields.number(8)?);
    Ok((channel, log_ns))
}

pub struct Bag {
    span: Span,
    topics: BTreeMap<String, Topic>,
}

impl Bag {
    /// Reads the whole file for its topics, since one that was cut off has no summary of them.
    pub fn open(span: Span) -> io::Result<Self> {
        let (mut records, mut topics) = (Records::new(&span), BTreeMap::<String, Topic>::new());
        let (mut schemas, mut channels) = (HashMap::new(), HashMap::new());
        while let Some((opcode, mut fields)) = records.next()? {
            match opcode {
                op::SCHEMA => {
                    let id = fields.number(2)?;
                    schemas.insert(
                        id,
                        Schema { name: fields.text()?, encoding: fields.text()?, text: fields.text()? },
                    );
                }
                op::CHANNEL => {
                    let id = fields.number(2)?;
                    channels.entry(id).or_insert(Some((fields.number(2)?, fields.text()?, fields.text()?)));
                }
                op::MESSAGE => {
                    let id = message_head(&mut fields)?.0;
                    let channel = channels.get_mut(&id).ok_or_else(|| damaged("a message has no channel"))?;
                    let Some((schema, name, encoding)) = channel.take() else { continue };
                    let new = || {
                        Topic::new(&encoding, schemas.get(&schema).unwrap_or(&Schema::default()), fields.0)
                    };
                    topics.entry(name).or_insert_with(new).channels.push(id);
                }
                _ => {}
            }
        }
        match (topics.is_empty(), records.is_cut) {
            (true, true) => {
                Err(io::Error::other("it is cut off before its first whole message or chunk; copy it again"))
            }
            (true, false) => Err(io::Error::other("it has no messages; record it again")),
            (false, _) => Ok(Self { span, topics }),
        }
    }

    pub fn rows(&self, app: &App, flags: &ReadFlags, remarks: &mut Remarks) -> io::Result<Rows> {
        let (name, topic, (codec, first, mut binding)) = self.choose(app, flags).map_err(io::Error::other)?;
        remarks.notes.push(format!("reading the topic {}", described(name, topic)));
        let (feeds, numbers) = (Feed::all(&binding, app), first.values.len());
        let open = |time: Option<TimeColumn>| Messages {
            records: Records::new(&self.span),
            codec: codec.clone(),
            channels: topic.channels.clone(),
            feeds: feeds.clone(),
            time,
            numbers,
            flat: Flat::default(),
            count: 0,
        };
        let mut own = binding.time.take();
        if flags.choices().time.is_none() {
            // Many publishers leave their stamps at zero, and a simulation's first one is zero too.
            let (mut trial, mut row) = (open(own.clone()), vec![0.0; super::series::row_len(app)]);
            let stamps = [trial.read(&mut row)?, trial.read(&mut row)?];
            let rises =
                matches!(stamps, [Some(Some(first)), Some(Some(next))] if first.billionths < next.billionths);
            let is_set = stamps.iter().flatten().any(|stamp| *stamp != Some(Stamp::whole(0)));
            own = own.filter(|time| if time.nanoseconds.is_some() { is_set } else { rises });
        }
        let logged =
            TimeColumn { column: 0, nanoseconds: None, name: "log_time".into(), unit: TimeUnit::Known(1) };
        binding.time = own.clone().or((flags.choices().time.as_deref() != Some(NO_TIME)).then_some(logged));
        Series::bound(app, flags, binding, remarks, || Ok(open(own.clone())))
    }

    /// The topic that was asked for, or else the only one that fits.
    fn choose(&self, app: &App, flags: &ReadFlags) -> Result<(&str, &Topic, Bound<'_>), String> {
        let is_named = |name: &str| {
            flags
                .topic
                .as_ref()
                .is_none_or(|wanted| wanted.trim_start_matches('/') == name.trim_start_matches('/'))
        };
        let (mut fitting, mut unfit) = (Vec::new(), Vec::new());
        for (name, topic) in self.topics.iter().filter(|(name, _)| is_named(name)) {
            match bind(topic, app, flags) {
                Ok(bound) => fitting.push((name.as_str(), topic, bound)),
                Err(why) => unfit.push((described(name, topic), why)),
            }
        }
        // Any message with the right count of numbers fits an input that has no names, but an array fits it better.
        if fitting.iter().any(|fit| is_array(fit.2.1))
            && app.inputs.iter().all(|input| input.meaning.is_empty())
        {
            fitting.retain(|fit| is_array(fit.2.1));
        } else if fitting.iter().any(|fit| !is_array(fit.2.1)) {
            fitting.retain(|fit| !is_array(fit.2.1));
        }
        let help = |(name, topic): (&str, &Topic)| {
            format!("\nhelp: for {}, give --topic {}", described(name, topic), name.escape_debug())
        };
        Err(match (fitting.len(), unfit.as_slice()) {
            (1, _) => return Ok(fitting.remove(0)),
            (2.., _) => {
                let options: String = fitting.iter().take(LISTED).map(|fit| help((fit.0, fit.1))).collect();
                format!("it is ambiguous which topic feeds the app{options}")
            }
            (0, []) => {
                let options: String =
                    self.topics.iter().take(LISTED).map(|(name, topic)| help((name, topic))).collect();
                format!(
                    "it has no messages on the topic `{}`{options}",
                    flags.topic.as_deref().unwrap_or_default()
                )
            }
            (0, [(topic, why)]) => format!("the topic {topic} does not fit the app: {why}"),
            (0, _) => {
                let topics: Vec<&str> = unfit.iter().take(LISTED).map(|(topic, _)| topic.as_str()).collect();
                format!(
                    "no topic fits the app; found {}\nhelp: give --topic NAME to see what one lacks",
                    topics.join(", ")
                )
            }
        })
    }
}

fn described(name: &str, topic: &Topic) -> String {
    let kind = if topic.kind.is_empty() { "no schema" } else { &topic.kind };
    format!("`{}` ({})", name.escape_debug(), kind.escape_debug())
}

/// Whether a message is just one list of numbers.
fn is_array(flat: &Flat) -> bool {
    let mut names = flat.names.iter().flatten().enumerate();
    names.all(|(index, name)| {
        name.strip_suffix(&format!("[{index}]")).is_some_and(|stem| !stem.contains(['[', '.']))
    })
}

/// How to read a topic, its first message, and what that feeds.
type Bound<'a> = (&'a Arc<Codec>, &'a Flat, Binding);

fn bind<'a>(topic: &'a Topic, app: &App, flags: &ReadFlags) -> Result<Bound<'a>, String> {
    let (codec, first) = topic.first.as_ref().map_err(String::clone)?;
    let (names, mut choices) = (first.names.as_deref().unwrap_or_default(), flags.choices());
    let inputs: Vec<_> = app.inputs.iter().collect();
    choices.unnamed = is_array(first);
    let binding = table::bind(names, &inputs, &choices)?;
    // sensor_msgs/Imu marks a reading that the sensor does not give by a variance of -1.
    for (name, _) in names.iter().zip(&first.values).filter(|(_, value)| **value == -1.0) {
        let Some(field) = name.strip_suffix("_covariance[0]") else { continue };
        if binding
            .feeds
            .iter()
            .any(|feed| names[feed.column].strip_prefix(field).is_some_and(|axis| axis.starts_with('.')))
        {
            return Err(format!("it has no `{field}`, as its covariance of -1 says"));
        }
    }
    Ok((codec, first, binding))
}

struct Messages {
    records: Records,
    codec: Arc<Codec>,
    channels: Vec<u64>,
    feeds: Vec<Feed>,
    /// The fields that hold the time. Without them it is the log time.
    time: Option<TimeColumn>,
    /// How many numbers the first message has.
    numbers: usize,
    flat: Flat,
    count: u64,
}

impl Samples for Messages {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Option<Stamp>>> {
        let (log_ns, decoded) = loop {
            let Some((opcode, mut fields)) = self.records.next()? else { return Ok(None) };
            if opcode == op::MESSAGE
                && let (channel, log_ns) = message_head(&mut fields)?
                && self.channels.contains(&channel)
            {
                break (log_ns, self.codec.flatten(fields.0, &mut self.flat));
            }
        };
        self.count += 1;
        let (values, refuse) = (&self.flat.values, |why| io::Error::other(format!("{} {why}", self.place())));
        decoded.ok_or_else(|| damaged(format_args!("{} does not fit its type", self.place())))?;
        if values.len() != self.numbers {
            return Err(refuse(format!(
                "has {} numbers, and the first has {}; give them all one length",
                values.len(),
                self.numbers
            )));
        }
        for feed in &self.feeds {
            feed.set(row, values[feed.column]).map_err(|error| refuse(format!("does not fit: {error}")))?;
        }
        let Some(time) = &self.time else { return Ok(Some(Some(Stamp::whole(log_ns.into())))) };
        let extra_ns = time.nanoseconds.map_or(0, |column| i128::from(values[column] as i64));
        let stamp = Stamp::from_float(values[time.column]);
        Ok(Some(stamp.map(|stamp| Stamp { billionths: stamp.billionths + extra_ns, ..stamp })))
    }

    fn place(&self) -> String {
        format!("message {}", self.count)
    }

    fn warnings(&mut self) -> Vec<String> {
        self.records.is_cut.then(|| format!("it is cut off after {}", self.place())).into_iter().collect()
    }
}
