//! ROS messages as flat lists of numbers, by the definitions that a file carries.
//!
//! Strings, bytes and an array's `layout` hold no samples, and give no numbers.

use std::collections::HashMap;

use super::{Flat, NUMBERS};

/// How deep messages may nest.
const DEPTH: usize = 16;
/// How many fields a message may have, those of nested ones included.
const FIELDS: usize = 4096;

/// Definitions that a file may leave out, or have in IDL.
pub const STANDARD: [(&str, &str); 11] = [
    ("Time", "int32 sec\nuint32 nanosec"),
    ("time", "uint32 sec\nuint32 nanosec"),
    ("duration", "int32 sec\nint32 nanosec"),
    ("Header", "builtin_interfaces/Time stamp\nstring frame_id"),
    ("Vector3", "float64 x\nfloat64 y\nfloat64 z"),
    ("Quaternion", "float64 x\nfloat64 y\nfloat64 z\nfloat64 w"),
    (
        "Imu",
        "Header header\nQuaternion orientation\nfloat64[9] orientation_covariance\nVector3 angular_velocity\n\
         float64[9] angular_velocity_covariance\nVector3 linear_acceleration\nfloat64[9] linear_acceleration_covariance",
    ),
    ("MultiArrayDimension", "string label\nuint32 size\nuint32 stride"),
    ("MultiArrayLayout", "std_msgs/MultiArrayDimension[] dim\nuint32 data_offset"),
    ("Float32MultiArray", "std_msgs/MultiArrayLayout layout\nfloat32[] data"),
    ("Float64MultiArray", "std_msgs/MultiArrayLayout layout\nfloat64[] data"),
];

enum Kind {
    Float(usize),
    Signed(usize),
    Unsigned(usize),
    Text,
    Message(Vec<Field>),
}

#[derive(Clone, Copy, PartialEq)]
enum Count {
    One,
    Fixed(usize),
    Listed,
}

struct Field {
    name: String,
    kind: Kind,
    count: Count,
    is_kept: bool,
}

/// One type of message.
pub struct Definition {
    fields: Vec<Field>,
    /// ROS 2 has CDR, with a byte order and alignment. ROS 1 has neither.
    is_cdr: bool,
}

/// A type's name without its package.
fn short(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name).trim()
}

struct Parser<'a> {
    /// By name, with and without the package.
    texts: HashMap<String, &'a str>,
    fields: usize,
}

impl Parser<'_> {
    fn message(&mut self, name: &str, depth: usize) -> Result<Vec<Field>, String> {
        let text = self.texts.get(&name.replace("/msg/", "/")).or(self.texts.get(short(name))).copied();
        let text = text.ok_or_else(|| format!("the file does not define `{name}`"))?;
        let mut fields = Vec::new();
        for line in text.lines().filter_map(|line| line.split('#').next()) {
            let Some((kind, rest)) = line.trim().split_once(char::is_whitespace) else { continue };
            let (name, after) = rest.trim().split_once(char::is_whitespace).unwrap_or((rest.trim(), ""));
            let is_constant = name.contains('=') || after.trim_start().starts_with('=');
            self.fields += usize::from(!is_constant);
            if depth > DEPTH || self.fields > FIELDS {
                return Err(format!("its type passes the limit of {FIELDS} fields, or of {DEPTH} levels"));
            } else if !is_constant {
                fields.push(self.field(kind, name, depth)?);
            }
        }
        Ok(fields)
    }

    fn field(&mut self, spelling: &str, name: &str, depth: usize) -> Result<Field, String> {
        let (base, count) = match spelling.split_once('[') {
            Some((base, size)) => {
                (base, size.trim_end_matches(']').parse().map_or(Count::Listed, Count::Fixed))
            }
            None => (spelling, Count::One),
        };
        let kind = match base.split('<').next().unwrap_or(base) {
            "bool" | "byte" | "char" | "uint8" => Kind::Unsigned(1),
            "int8" => Kind::Signed(1),
            "uint16" => Kind::Unsigned(2),
            "int16" => Kind::Signed(2),
            "uint32" => Kind::Unsigned(4),
            "int32" => Kind::Signed(4),
            "uint64" => Kind::Unsigned(8),
            "int64" => Kind::Signed(8),
            "float32" => Kind::Float(4),
            "float64" => Kind::Float(8),
            "string" => Kind::Text,
            other => Kind::Message(self.message(other, depth + 1)?),
        };
        let is_bytes = count == Count::Listed && matches!(kind, Kind::Unsigned(1) | Kind::Signed(1));
        Ok(Field { name: name.into(), kind, count, is_kept: !is_bytes && short(base) != "MultiArrayLayout" })
    }
}

impl Definition {
    /// `text` has the type's fields, and then those of the types that it uses. If it is empty, the type is a standard one.
    pub fn parse(name: &str, text: &str, is_cdr: bool) -> Result<Self, String> {
        let mut texts: HashMap<String, &str> =
            STANDARD.iter().map(|(name, text)| (name.to_string(), *text)).collect();
        for (index, section) in
            text.split("\n===").enumerate().filter(|(_, section)| !section.trim().is_empty())
        {
            let titled = section.split_once("MSG:").filter(|_| index > 0);
            let (name, body) =
                titled.map_or((name, section), |(_, rest)| rest.split_once('\n').unwrap_or((rest, "")));
            if index == 0 || titled.is_some() {
                texts.extend([(name.trim().replace("/msg/", "/"), body), (short(name).into(), body)]);
            }
        }
        Ok(Self { fields: Parser { texts, fields: 0 }.message(name, 0)?, is_cdr })
    }

    /// `None` if `bytes` are not such a message.
    pub fn flatten(&self, bytes: &[u8], flat: &mut Flat) -> Option<()> {
        let (bytes, is_big_endian) = match bytes {
            _ if !self.is_cdr => (bytes, false),
            [0, order @ (0 | 1), _, _, rest @ ..] => (rest, *order == 0),
            _ => return None,
        };
        let mut cursor = Cursor { bytes, at: 0, is_cdr: self.is_cdr, is_big_endian };
        cursor.message(&self.fields, true, flat)?;
        // More than padding is left over if the definition is not the message's.
        (bytes.len() - cursor.at < 8).then_some(())
    }
}

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    is_cdr: bool,
    is_big_endian: bool,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.get(self.at..)?.get(..len)?;
        self.at += len;
        Some(taken)
    }

    #[inline]
    fn bits(&mut self, width: usize) -> Option<u64> {
        self.at = if self.is_cdr { self.at.next_multiple_of(width) } else { self.at };
        let (bytes, push) = (self.take(width)?.iter(), |sum: u64, &byte: &u8| sum << 8 | u64::from(byte));
        Some(if self.is_big_endian { bytes.fold(0, push) } else { bytes.rfold(0, push) })
    }

    fn message(&mut self, fields: &[Field], is_kept: bool, flat: &mut Flat) -> Option<()> {
        // ROS 2 gives an empty message one byte.
        self.take(usize::from(fields.is_empty() && self.is_cdr))?;
        for Field { name, kind, count, is_kept: keeps } in fields {
            let (is_kept, outer) = (is_kept && *keeps, flat.enter(format_args!(".{name}")));
            let len = match *count {
                Count::One => 1,
                Count::Fixed(len) => len,
                Count::Listed => self.bits(4)? as usize,
            };
            if !is_kept && matches!(kind, Kind::Unsigned(1) | Kind::Signed(1)) {
                self.take(len)?;
            } else {
                for index in 0..len {
                    let (start, array) =
                        (self.at, (*count != Count::One).then(|| flat.enter(format_args!("[{index}]"))));
                    self.value(kind, is_kept, flat)?;
                    array.into_iter().for_each(|array| flat.leave(array));
                    if self.at == start {
                        break;
                    }
                }
            }
            flat.leave(outer);
        }
        Some(())
    }

    fn value(&mut self, kind: &Kind, is_kept: bool, flat: &mut Flat) -> Option<()> {
        let value = match *kind {
            Kind::Message(ref fields) => return self.message(fields, is_kept, flat),
            Kind::Text => return self.bits(4).and_then(|len| self.take(len as usize)).map(drop),
            Kind::Float(4) => f32::from_bits(self.bits(4)? as u32).into(),
            Kind::Float(_) => f64::from_bits(self.bits(8)?),
            Kind::Signed(width) => {
                ((self.bits(width)? << (64 - 8 * width)) as i64 >> (64 - 8 * width)) as f64
            }
            Kind::Unsigned(width) => self.bits(width)? as f64,
        };
        if is_kept {
            flat.push(value);
        }
        (flat.values.len() <= NUMBERS).then_some(())
    }
}
