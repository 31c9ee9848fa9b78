//! An actuator's message. It is encoded once, as little-endian CDR, and each command is written into its places.

use std::collections::BTreeMap;
use std::time::SystemTime;

use tickwell_board::ros::schema::{Count, Field, Kind};
use tickwell_bundle::{Dtype, Port, Scalar};

use super::fields::{joint_list, joints_among};
use crate::devices::gather::scaled;
use crate::devices::{Failure, Result, refuse};

const MESSAGE_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
enum Number {
    Bool,
    Float(usize),
    /// Its width in bytes, and whether it has a sign.
    Whole(usize, bool),
}

impl Number {
    fn width(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::Float(width) | Self::Whole(width, _) => width,
        }
    }

    /// The bits of the nearest value that it holds, and whether that is `value` itself.
    fn bits(self, value: Scalar) -> (u64, bool) {
        let float = value.to_f64();
        match self {
            Self::Bool => ((float > 0.5).into(), float == 0.0 || float == 1.0),
            Self::Float(4) => (value.to_f32().to_bits().into(), true),
            Self::Float(_) => (float.to_bits(), true),
            Self::Whole(width, is_signed) => {
                let whole = if let Scalar::Int(whole) = value { whole.into() } else { float.round() as i128 };
                let least = if is_signed { -(1 << (8 * width - 1)) } else { 0 };
                let held = whole.clamp(least, least + (1 << (8 * width)) - 1);
                (held as u64, held as f64 == float)
            }
        }
    }
}

/// What fills a field.
#[derive(Clone)]
enum Filling {
    /// A value of the command, and the factor for it.
    Value(usize, f64),
    /// The command's values, as this many bytes.
    Pixels(usize),
    Constant(String),
    Seconds,
    Nanoseconds,
}

pub struct Template {
    bytes: Vec<u8>,
    /// The offset of each number that changes.
    places: Vec<(usize, Number, Filling)>,
}

struct Builder {
    template: Template,
    /// By the field's path. Each is taken out when its field is reached.
    fillings: BTreeMap<String, Filling>,
    /// The joints that the lists are to have, and the path of the list of their names.
    joints: Vec<String>,
    joint_list: Option<String>,
}

impl Builder {
    fn below<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.fillings.range(prefix.to_owned()..).map_while(move |(path, _)| path.strip_prefix(prefix))
    }

    fn push(&mut self, number: Number, bits: u64) -> usize {
        let (bytes, width) = (&mut self.template.bytes, number.width());
        bytes.resize(bytes.len().next_multiple_of(width), 0);
        bytes.extend_from_slice(&bits.to_le_bytes()[..width]);
        bytes.len() - width
    }

    fn push_len(&mut self, len: usize) {
        self.push(Number::Whole(4, false), len as u64);
    }

    fn message(&mut self, fields: &[Field], path: &str) -> Result {
        // ROS 2 gives an empty message one byte.
        self.template.bytes.extend(fields.is_empty().then_some(0));
        // It marks a reading that is not given by a variance of -1.
        for name in fields.iter().filter_map(|field| field.name.strip_suffix("_covariance")) {
            if fields.iter().any(|it| it.name == name)
                && self.below(&format!("{path}{name}.")).next().is_none()
            {
                self.fillings
                    .entry(format!("{path}{name}_covariance[0]"))
                    .or_insert(Filling::Constant("-1".into()));
            }
        }
        fields.iter().try_for_each(|field| self.field(field, &format!("{path}{}", field.name)))
    }

    fn field(&mut self, field: &Field, path: &str) -> Result {
        if field.count == Count::One {
            return self.value(&field.kind, path, &field.default);
        } else if let Some(&Filling::Pixels(len)) = self.fillings.get(path) {
            self.push_len(len);
            let (bytes, pixels) = (&mut self.template.bytes, self.fillings.remove(path));
            self.template.places.extend(pixels.map(|pixels| (bytes.len(), Number::Whole(1, false), pixels)));
            bytes.resize(bytes.len() + len, 0);
            return Ok(());
        }
        let defaults =
            field.default.trim_matches(['[', ']']).split(',').map(str::trim).filter(|it| !it.is_empty());
        let (defaults, prefix): (Vec<&str>, _) = (defaults.collect(), format!("{path}["));
        let index = |rest: &str| rest.split(']').next()?.parse::<usize>().ok()?.checked_add(1);
        let is_by_joint = self.below(&format!("{path}.")).next().is_some();
        let len = match field.count {
            Count::Fixed(len) => len,
            _ if is_by_joint => self.joints.len(),
            _ => self.below(&prefix).filter_map(index).max().unwrap_or(defaults.len()),
        };
        if let Count::Listed(most) = field.count {
            if len > most {
                refuse!("fields", "`{path}` holds at most {most} values, and is given {len}");
            }
            let is_numbers = !matches!(field.kind, Kind::Text | Kind::Message(_));
            if let Some(list) =
                self.joint_list.as_ref().filter(|_| is_numbers && ![0, self.joints.len()].contains(&len))
            {
                let named = self.joints.len();
                refuse!(
                    "fields",
                    "`{path}` has {len} values, and `{list}` has {named} joints for them; name the joints in the output's \
                     `columns`"
                );
            }
            self.push_len(len);
        }
        for at in 0..len {
            let element =
                if is_by_joint { format!("{path}.{}", self.joints[at]) } else { format!("{prefix}{at}]") };
            if is_by_joint && !self.fillings.contains_key(&element) {
                refuse!(
                    "fields",
                    "nothing gives `{element}`; send the same joints in each list, or give it in `set`"
                );
            }
            self.value(&field.kind, &element, defaults.get(at).unwrap_or(&""))?;
        }
        Ok(())
    }

    fn value(&mut self, kind: &Kind, path: &str, default: &str) -> Result {
        if self.template.bytes.len() > MESSAGE_BYTES {
            refuse!("type", "its message passes the limit of {MESSAGE_BYTES} bytes");
        }
        let number = match *kind {
            Kind::Message(ref fields) => return self.message(fields, &format!("{path}.")),
            Kind::Bool => Some(Number::Bool),
            Kind::Float(width) => Some(Number::Float(width)),
            Kind::Signed(width) => Some(Number::Whole(width, true)),
            Kind::Unsigned(width) => Some(Number::Whole(width, false)),
            Kind::Text => None,
        };
        let filling =
            self.fillings.remove(path).unwrap_or(Filling::Constant(default.trim_matches(['"', '\'']).into()));
        match (number, filling) {
            (None, Filling::Constant(text)) => {
                self.push_len(text.len() + 1);
                self.template.bytes.extend(text.bytes().chain([0]));
            }
            (None, _) => refuse!("fields", "`{path}` is a string; give it in `set`"),
            (Some(number), Filling::Constant(text)) => {
                let value = match text.to_lowercase().as_str() {
                    "" | "false" => Some(Scalar::Int(0)),
                    "true" => Some(Scalar::Int(1)),
                    text => text.parse().map(Scalar::Int).ok().or(text.parse().map(Scalar::Float).ok()),
                };
                let Some((bits, true)) = value.map(|value| number.bits(value)) else {
                    refuse!("set", "`{path}` cannot hold `{text}`");
                };
                self.push(number, bits);
            }
            (Some(number), filling) => {
                let offset = self.push(number, 0);
                self.template.places.push((offset, number, filling));
            }
        }
        Ok(())
    }
}

impl Template {
    /// `names` are the fields that a command's values go to, and `factors` turn those fields' units into the outputs'.
    pub fn new(
        fields: &[Field],
        names: &[String],
        factors: &[f64],
        set: &[(String, String)],
    ) -> Result<Self> {
        let mut fillings = BTreeMap::new();
        for (index, (name, factor)) in names.iter().zip(factors).enumerate() {
            if fillings.insert(name.clone(), Filling::Value(index, factor.recip())).is_some() {
                refuse!("fields", "`{name}` is given two values; keep one");
            }
        }
        let (mut joints, list) = (Vec::<String>::new(), joint_list(fields).map(|list| list.name.clone()));
        if let Some(list) = &list {
            joints = joints_among(fields, names);
            let stated = (0..).map_while(|at| set.iter().find(|it| it.0 == format!("{list}[{at}]")));
            if joints.is_empty() {
                joints = stated.map(|it| it.1.clone()).collect();
            } else {
                let named = |(at, joint): (usize, &String)| {
                    (format!("{list}[{at}]"), Filling::Constant(joint.clone()))
                };
                fillings.extend(joints.iter().enumerate().map(named));
            }
        }
        Self::build(fields, fillings, set, joints, list)
    }

    /// For an output that is a picture's rows.
    pub fn of_image(fields: &[Field], port: &Port, set: &[(String, String)]) -> Result<Self> {
        let shape = port.shape.strip_prefix(&[1]).filter(|rest| rest.len() > 1).unwrap_or(&port.shape);
        let (height, width, channels, encoding) = match (port.dtype, shape) {
            _ if !fields.iter().any(|field| field.name == "encoding") => {
                refuse!("type", "it does not compress pictures; send a sensor_msgs/msg/Image")
            }
            (Dtype::U8, &[height, width] | &[height, width, 1]) => (height, width, 1, "mono8"),
            (Dtype::U8, &[height, width, 3]) => (height, width, 3, "rgb8"),
            _ => refuse!("from", "`{}` is {}, and an image is u8 HxW or HxWx3", port.name, port.signature()),
        };
        let sizes = [("height", height), ("width", width), ("step", width * channels)];
        let mut fillings =
            BTreeMap::from(sizes.map(|(name, size)| (name.into(), Filling::Constant(size.to_string()))));
        fillings.insert("data".into(), Filling::Pixels(port.elements()));
        if set.iter().all(|it| it.0 != "encoding") {
            fillings.insert("encoding".into(), Filling::Constant(encoding.into()));
        }
        Self::build(fields, fillings, set, Vec::new(), None)
    }

    fn build(
        fields: &[Field],
        mut fillings: BTreeMap<String, Filling>,
        set: &[(String, String)],
        joints: Vec<String>,
        joint_list: Option<String>,
    ) -> Result<Self> {
        for (path, text) in set {
            if fillings.insert(path.clone(), Filling::Constant(text.clone())).is_some() {
                refuse!("set", "`{path}` has a value already; leave it out of `set`");
            }
        }
        let stamp = [("header.stamp.sec", Filling::Seconds), ("header.stamp.nanosec", Filling::Nanoseconds)];
        // A trajectory's stamp is when it is to start, and 0 is at once.
        if joint_list.as_deref() != Some("joint_names") {
            stamp.into_iter().for_each(|(path, filling)| _ = fillings.entry(path.into()).or_insert(filling));
        }
        let template = Self { bytes: Vec::new(), places: Vec::new() };
        let mut builder = Builder { template, fillings, joints, joint_list };
        builder.message(fields, "")?;
        let is_stray =
            |(_, filling): &(&String, &Filling)| !matches!(filling, Filling::Seconds | Filling::Nanoseconds);
        match builder.fillings.iter().find(is_stray) {
            Some((path, _)) => Err(Failure("set", format!("the message has no number or string `{path}`"))),
            None => Ok(builder.template),
        }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The message for a command, stamped with the present time.
    pub fn fill(&self, values: &[Scalar]) -> Vec<u8> {
        let (mut bytes, time) = (self.bytes.clone(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        for (offset, number, filling) in &self.places {
            let value = match *filling {
                Filling::Value(index, factor) => scaled(values[index], factor),
                Filling::Seconds => Scalar::Int(time.as_secs() as i64),
                Filling::Nanoseconds => Scalar::Int(time.subsec_nanos().into()),
                Filling::Pixels(_) | Filling::Constant(_) => {
                    bytes[*offset..]
                        .iter_mut()
                        .zip(values)
                        .for_each(|(byte, value)| *byte = value.to_f32() as u8);
                    continue;
                }
            };
            bytes[*offset..][..number.width()]
                .copy_from_slice(&number.bits(value).0.to_le_bytes()[..number.width()]);
        }
        bytes
    }
}
