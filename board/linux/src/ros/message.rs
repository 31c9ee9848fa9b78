//! A message as a flat list of values, each named by its path, as in `angular_velocity.x`.

use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hash};
use std::ops::Range;

use serde_json::Value;
use tickwell_bundle::Scalar;

use super::schema::{self, Count, Field, Kind};

/// The most values in a message.
pub const VALUES: usize = 1 << 20;

/// A number, or where a string lies in [`Flat::texts`].
pub type Item = Result<Scalar, Range<usize>>;

/// The values of one message.
#[derive(Default)]
pub struct Flat {
    /// In the order of its fields.
    pub values: Vec<Item>,
    /// Its strings, end to end.
    pub texts: String,
    /// Of all that the names depend on, so that they need only be worked out when it changes.
    pub(super) shape: DefaultHasher,
    /// Filled only if it is there.
    pub(super) names: Option<Vec<String>>,
    /// The last list of bytes, such as a picture's. It too is filled only if it is there.
    pub data: Option<Vec<u8>>,
    path: String,
}

impl Flat {
    /// Does `fill` within a field or an element.
    #[inline]
    fn within<T>(&mut self, part: fmt::Arguments<'_>, fill: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.path.len();
        if self.names.is_some() {
            _ = self.path.write_fmt(part);
        }
        let filled = fill(self);
        self.path.truncate(outer);
        filled
    }

    #[inline]
    fn push(&mut self, item: Item) {
        self.values.push(item);
        self.names.iter_mut().for_each(|names| names.push(self.path.trim_start_matches('.').into()));
    }

    fn push_text(&mut self, text: &str) {
        self.push(Err(self.texts.len()..self.texts.len() + text.len()));
        self.texts += text;
    }

    fn add_json(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().filter(|field| field.0 != "layout").collect();
                fields.sort_by_key(|field| field.0);
                for (name, value) in fields {
                    (name, std::mem::discriminant(value)).hash(&mut self.shape);
                    self.within(format_args!(".{name}"), |flat| flat.add_json(value));
                }
            }
            Value::Array(items) => {
                items.len().hash(&mut self.shape);
                for (index, item) in items.iter().enumerate() {
                    item.as_str().hash(&mut self.shape);
                    self.within(format_args!("[{index}]"), |flat| flat.add_json(item));
                }
            }
            Value::String(text) => self.push_text(text),
            Value::Bool(value) => self.push(Ok(i64::from(*value).into())),
            number => {
                self.push(Ok(number.as_i64().map_or(number.as_f64().unwrap_or(f64::NAN).into(), Scalar::Int)))
            }
        }
    }

    /// Names the elements of lists after those of the list `name`, as a joint state's are: `position.knee`.
    fn name_elements(&mut self) {
        let Some(names) = &mut self.names else { return };
        let label = |(name, item): (&String, &Item)| {
            let index = name.strip_prefix("name[").or(name.strip_prefix("joint_names["))?;
            Some((format!("[{index}"), self.texts[item.clone().err()?].to_string()))
        };
        let labels: Vec<(String, String)> =
            names.iter().zip(&self.values).filter_map(label).take(1024).collect();
        let is_unique = |label: &String| labels.iter().filter(|other| other.1 == *label).count() == 1;
        for (index, label) in labels.iter().filter(|it| !it.1.is_empty() && is_unique(&it.1)) {
            for (name, _) in names.iter_mut().zip(&self.values).filter(|(_, item)| item.is_ok()) {
                *name =
                    name.strip_suffix(index).map_or_else(|| name.clone(), |field| format!("{field}.{label}"));
            }
        }
    }
}

/// How the messages of a topic are read.
#[allow(missing_docs)]
pub enum Codec {
    /// ROS 2 has CDR, with a byte order and alignment. ROS 1 has neither.
    Ros {
        fields: Vec<Field>,
        is_cdr: bool,
    },
    Json,
}

impl Codec {
    /// For a topic of a bag, whose type is `kind`.
    pub fn new(encoding: &str, kind: &str, schema_encoding: &str, schema: &str) -> Result<Self, String> {
        match encoding {
            "cdr" | "ros1" => Ok(Self::Ros {
                fields: schema::parse(kind, schema_encoding, schema, "the bag")?,
                is_cdr: encoding == "cdr",
            }),
            "json" => Ok(Self::Json),
            other => Err(format!("its messages are in `{other}`, and not in CDR, ROS 1's format or JSON")),
        }
    }

    /// An error says what is wrong with the message.
    pub(super) fn flatten(&self, bytes: &[u8], flat: &mut Flat) -> Result<(), &'static str> {
        flat.values.clear();
        flat.texts.clear();
        flat.shape = DefaultHasher::new();
        match self {
            Self::Json => flat.add_json(&serde_json::from_slice(bytes).map_err(|_| "is not JSON")?),
            Self::Ros { fields, is_cdr } => {
                let (bytes, alignment, is_big_endian) = match bytes {
                    _ if !is_cdr => (bytes, 1, false),
                    [0, kind @ (0 | 1), _, _, rest @ ..] => (rest, 8, *kind == 0),
                    [0, kind @ (6 | 7), _, _, rest @ ..] => (rest, XCDR2, *kind == 6),
                    [0, 2..=0x15, ..] => {
                        return Err("is in an extensible form of CDR or XCDR2; record it as plain CDR");
                    }
                    _ => return Err("is not CDR"),
                };
                let mut cursor = Cursor { bytes, at: 0, alignment, is_big_endian };
                // More than padding is left over if the definition is not the message's.
                cursor
                    .message(fields, true, flat)
                    .filter(|()| bytes.len() - cursor.at < 8)
                    .ok_or("does not fit its type")?;
            }
        }
        flat.name_elements();
        Ok(())
    }
}

/// The alignment of CDR's second version.
const XCDR2: usize = 4;

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    /// The most that a number is aligned to.
    alignment: usize,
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
        self.at = self.at.next_multiple_of(width.min(self.alignment));
        let (bytes, push) = (self.take(width)?.iter(), |sum: u64, &byte: &u8| sum << 8 | u64::from(byte));
        Some(if self.is_big_endian { bytes.fold(0, push) } else { bytes.rfold(0, push) })
    }

    fn message(&mut self, fields: &[Field], is_kept: bool, flat: &mut Flat) -> Option<()> {
        // ROS 2 gives an empty message one byte.
        self.take(usize::from(fields.is_empty() && self.alignment > 1))?;
        fields.iter().try_for_each(|field| {
            flat.within(format_args!(".{}", field.name), |flat| {
                self.field(field, is_kept && field.is_kept, flat)
            })
        })
    }

    fn field(&mut self, Field { kind, count, .. }: &Field, is_kept: bool, flat: &mut Flat) -> Option<()> {
        if *count == Count::One {
            return self.value(kind, is_kept, flat);
        } else if self.alignment == XCDR2 && matches!(kind, Kind::Text | Kind::Message(_)) {
            // The size of the list in bytes.
            self.bits(4)?;
        }
        let len = if let Count::Fixed(len) = *count { len } else { self.bits(4)? as usize };
        if !is_kept && matches!(kind, Kind::Unsigned(1) | Kind::Signed(1)) {
            return self.take(len).map(|bytes| flat.data.iter_mut().for_each(|data| bytes.clone_into(data)));
        }
        let texts = flat.texts.len();
        for index in 0..len {
            let start = self.at;
            flat.within(format_args!("[{index}]"), |flat| self.value(kind, is_kept, flat))?;
            if self.at == start {
                break;
            }
        }
        if is_kept && (matches!(count, Count::Listed(_)) || flat.texts.len() > texts) {
            (len, &flat.texts[texts..]).hash(&mut flat.shape);
        }
        Some(())
    }

    fn value(&mut self, kind: &Kind, is_kept: bool, flat: &mut Flat) -> Option<()> {
        let value = match *kind {
            Kind::Message(ref fields) => return self.message(fields, is_kept, flat),
            Kind::Text => {
                let text = self.bits(4).and_then(|len| self.take(len as usize))?;
                if is_kept {
                    flat.push_text(String::from_utf8_lossy(text).trim_end_matches('\0'));
                }
                return (flat.values.len() <= VALUES).then_some(());
            }
            Kind::Bool => Scalar::Int(self.bits(1)? as i64),
            Kind::Float(4) => f32::from_bits(self.bits(4)? as u32).into(),
            Kind::Float(_) => f64::from_bits(self.bits(8)?).into(),
            Kind::Signed(width) => {
                Scalar::Int((self.bits(width)? << (64 - 8 * width)) as i64 >> (64 - 8 * width))
            }
            Kind::Unsigned(width) => {
                self.bits(width).map(|it| i64::try_from(it).map_or((it as f64).into(), Scalar::Int))?
            }
        };
        if is_kept {
            flat.push(Ok(value));
        }
        (flat.values.len() <= VALUES).then_some(())
    }
}
