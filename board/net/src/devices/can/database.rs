//! The messages of DBC files, and finding signals among them by name.

use std::ops::RangeInclusive;

use can_dbc::{
    AttributeDefinition, AttributeValue, AttributeValueType, ByteOrder, Dbc, DbcError, MessageId,
    MultiplexIndicator, NumericValue, SignalExtendedValueType, ValueType,
};
use tickwell_board::bridge::Can;
use tickwell_bundle::text::{quoted, suggest};

use super::signal::{Coding, Signal, bits};
use crate::devices::{Failure, Result, refuse};

/// The attributes that change what is on the bus, or what it is called.
const ATTRIBUTES: [&str; 5] =
    ["VFrameFormat", "CANFD_BRS", "GenSigStartValue", "SystemMessageLongSymbol", "SystemSignalLongSymbol"];
const FD_BYTES: usize = 64;

pub struct Message {
    pub name: String,
    /// With the top bit set if it is extended, as SocketCAN has it.
    pub id: u32,
    pub len: usize,
    pub is_fd: bool,
    pub switches_rate: bool,
    pub signals: Vec<Signal>,
    /// Why it cannot be used. That only matters if it is.
    flaw: Option<String>,
}

impl Message {
    /// The multiplexers that a signal depends on, from the innermost, each with the values that select it.
    pub fn selectors(&self, signal: usize) -> impl Iterator<Item = &(usize, Vec<RangeInclusive<u64>>)> {
        let first = self.signals[signal].selector.as_ref();
        std::iter::successors(first, |(outer, _)| self.signals[*outer].selector.as_ref())
            .take(self.signals.len())
    }

    /// Whether a frame has this signal, given the values of its multiplexers.
    pub fn has(&self, signal: usize, value: impl Fn(usize) -> Option<u64>) -> bool {
        self.selectors(signal)
            .all(|(by, ranges)| value(*by).is_some_and(|it| ranges.iter().any(|range| range.contains(&it))))
    }
}

/// The statements that matter, each on its own line still. Tools differ most in the others, and in the nodes' names.
fn essentials(text: &str) -> String {
    let (mut kept, mut is_quoted) = (String::new(), false);
    for line in text.replace("\r\n", "\n").split(['\n', '\r']).map(str::trim) {
        let words: Vec<&str> = line.split_whitespace().take(4).collect();
        match words[..] {
            _ if is_quoted => {}
            ["BO_", _, ..] => {
                let (title, rest) = line.split_once(':').unwrap_or((line, ""));
                // The parser would cut a long id down to 16 bits. This keeps it too long, and so refused.
                let is_unmarked = words[1].parse::<u32>().is_ok_and(|id| (0x800..1 << 31).contains(&id));
                let title = if is_unmarked { title.replacen(words[1], "65535", 1) } else { title.into() };
                kept += &format!("{title}: {} X", rest.split_whitespace().next().unwrap_or_default());
            }
            ["SG_", _, ..] => {
                kept += &format!("{} X", &line[..line.rfind('"').map_or(line.len(), |end| end + 1)])
            }
            ["SIG_VALTYPE_", id, name, kind] if !line.contains(':') => {
                kept += &format!("SIG_VALTYPE_ {id} {name} : {kind};").replace(";;", ";")
            }
            ["SIG_VALTYPE_" | "SG_MUL_VAL_", _, ..] => kept += line,
            ["BA_" | "BA_DEF_" | "BA_DEF_DEF_", ..]
                if line.split('"').nth(1).is_some_and(|name| ATTRIBUTES.contains(&name)) =>
            {
                kept += line
            }
            _ => {}
        }
        kept.push('\n');
        // A comment may run over many lines, and hold anything. One may end in a backslash.
        let quotes = line.replace("\\\"", "").matches('"').count();
        is_quoted = (is_quoted != (quotes % 2 == 1 && !line.starts_with("//"))) && !line.ends_with("\";");
    }
    kept
}

fn number(value: NumericValue) -> f64 {
    match value {
        NumericValue::Uint(value) => value as f64,
        NumericValue::Int(value) => value as f64,
        NumericValue::Double(value) => value,
    }
}

fn text(value: Option<&AttributeValue>) -> Option<String> {
    Some(match value? {
        AttributeValue::Uint(value) => value.to_string(),
        AttributeValue::Int(value) => value.to_string(),
        AttributeValue::Double(value) => value.to_string(),
        AttributeValue::String(text) => text.clone(),
    })
}

/// A message's attribute, by its label if it is one of a list.
fn label(dbc: &Dbc, id: MessageId, name: &str) -> Option<String> {
    let value = text(dbc.resolved_message_attribute(id, name))?;
    let listed = dbc.attribute_definitions.iter().find_map(|definition| match definition {
        AttributeDefinition::Message(own, AttributeValueType::Enum(labels)) if own == name => {
            labels.get(value.parse::<usize>().ok()?)
        }
        _ => None,
    });
    Some(listed.cloned().unwrap_or(value))
}

fn signal(
    dbc: &Dbc,
    message: &can_dbc::Message,
    own: &can_dbc::Signal,
) -> std::result::Result<Signal, String> {
    let (id, name, all) = (message.id, &own.name, &message.signals);
    let (coding, sizes) = match (dbc.extended_value_type_for_signal(id, name), own.value_type) {
        (Some(SignalExtendedValueType::IEEEfloat32Bit), _) => (Coding::Float, 32..=32),
        (Some(SignalExtendedValueType::IEEEdouble64bit), _) => (Coding::Float, 64..=64),
        (_, ValueType::Signed) => (Coding::Signed, 1..=64),
        (_, ValueType::Unsigned) => (Coding::Unsigned, 1..=64),
    };
    if !sizes.contains(&own.size) || own.start_bit >= 8 * FD_BYTES as u64 {
        return Err(format!("`{name}` cannot have {} bits from bit {}", own.size, own.start_bit));
    } else if !own.factor.is_normal() || !own.offset.is_finite() {
        return Err(format!("`{name}` cannot have the factor {} and the offset {}", own.factor, own.offset));
    }
    let extended: Vec<_> =
        dbc.extended_multiplex.iter().filter(|it| it.message_id == id && it.signal_name == *name).collect();
    let selector = match (own.multiplexer_indicator, extended.first()) {
        (_, Some(first)) => {
            let ranges = extended.iter().flat_map(|it| &it.mappings).map(|it| it.min_value..=it.max_value);
            Some((all.iter().position(|it| it.name == first.multiplexor_signal_name), ranges.collect()))
        }
        (
            MultiplexIndicator::MultiplexedSignal(value)
            | MultiplexIndicator::MultiplexorAndMultiplexedSignal(value),
            _,
        ) => Some((
            all.iter().position(|it| it.multiplexer_indicator == MultiplexIndicator::Multiplexor),
            vec![value..=value],
        )),
        _ => None,
    };
    let selector =
        selector.map(|(by, ranges)| by.zip(Some(ranges)).ok_or(format!("`{name}` has no multiplexer")));
    let signal = Signal {
        name: text(dbc.signal_attribute(id, name, "SystemSignalLongSymbol")).unwrap_or(name.clone()),
        bits: bits(own.start_bit as usize, own.size as usize, own.byte_order == ByteOrder::BigEndian),
        coding,
        factor: own.factor,
        offset: own.offset,
        // `[0|0]` says that there are no limits.
        range: Some(number(own.min)..=number(own.max)).filter(|range| range.start() < range.end()),
        unit: own.unit.trim().into(),
        start: text(dbc.signal_attribute(id, name, "GenSigStartValue")).and_then(|text| text.parse().ok()),
        selector: selector.transpose()?,
    };
    let (len, fits) = (message.size, signal.fits(message.size as usize));
    fits.then_some(signal).ok_or(format!("`{name}` lies beyond its {len} bytes"))
}

fn message(dbc: &Dbc, own: &can_dbc::Message) -> Message {
    let (id, len, mut flaw) = (own.id, own.size as usize, None);
    let mut signal = |it: &can_dbc::Signal| {
        signal(dbc, own, it).unwrap_or_else(|why| {
            flaw = Some(why);
            let (name, bits, unit) = (it.name.clone(), Vec::new(), String::new());
            Signal {
                name,
                bits,
                coding: Coding::Unsigned,
                factor: 1.0,
                offset: 0.0,
                range: None,
                unit,
                start: None,
                selector: None,
            }
        })
    };
    let signals = own.signals.iter().map(&mut signal).collect();
    if matches!(id, MessageId::Standard(0x800..)) {
        flaw = Some("its id has over 11 bits, and is not marked as extended by adding 2147483648".into());
    } else if len > FD_BYTES {
        flaw = Some(format!("it has {len} bytes, and a frame holds {FD_BYTES}"));
    }
    // 14 and 15 are the places of the two FD formats in the usual list.
    let is_fd =
        label(dbc, id, "VFrameFormat").is_some_and(|it| it.ends_with("_FD") || ["14", "15"].contains(&&*it));
    Message {
        name: text(dbc.message_attribute(id, "SystemMessageLongSymbol")).unwrap_or(own.name.clone()),
        id: id.raw(),
        len,
        is_fd: is_fd || len > 8,
        switches_rate: label(dbc, id, "CANFD_BRS").is_none_or(|it| it != "0"),
        signals,
        flaw,
    }
}

/// A message's place in the database, and a signal's in that.
pub type Place = (usize, usize);

pub struct Database(pub Vec<Message>);

impl Database {
    /// The messages that the device may use.
    pub fn read(keys: &Can) -> Result<Self> {
        let mut all = Vec::new();
        for (file, text) in &keys.dbc {
            let dbc = Dbc::try_from(essentials(text).as_str()).map_err(|error| {
                let why = match &error {
                    // Its message starts as ` --> 12:7`, and then shows the line.
                    DbcError::Pest(error) => {
                        format!("this is not DBC\n{error}").split("\n  =").next().unwrap_or_default().into()
                    }
                    other => other.to_string(),
                };
                Failure("dbc", format!("cannot read {file}: {why}"))
            })?;
            // Editors keep signals that are in no message under this name.
            let real = dbc.messages.iter().filter(|it| it.name != "VECTOR__INDEPENDENT_SIG_MSG");
            all.extend(real.map(|own| message(&dbc, own)));
        }
        if all.is_empty() {
            refuse!("dbc", "it has no message; give a file in the DBC format");
        } else if let Some(name) = keys.messages.iter().find(|name| all.iter().all(|it| it.name != **name)) {
            refuse!(
                "message",
                "there is no message `{name}`; {}",
                suggest(name, "messages", all.iter().map(|it| &*it.name))
            );
        }
        all.retain(|message| keys.messages.is_empty() || keys.messages.contains(&message.name));
        Ok(Self(all))
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.0
            .iter()
            .enumerate()
            .flat_map(|(at, message)| (0..message.signals.len()).map(move |signal| (at, signal)))
    }

    pub fn signal(&self, (message, signal): Place) -> &Signal {
        &self.0[message].signals[signal]
    }

    /// As `Message.Signal`.
    pub fn name(&self, place: Place) -> String {
        format!("{}.{}", self.0[place.0].name, self.signal(place).name)
    }

    /// The signals called `Signal` or `Message.Signal`.
    pub fn called(&self, name: &str) -> Vec<Place> {
        let (message, signal) =
            name.split_once('.').map_or((None, name), |(message, signal)| (Some(message), signal));
        self.places()
            .filter(|&at| self.signal(at).name == signal && message.is_none_or(|it| it == self.0[at.0].name))
            .collect()
    }

    /// The one signal with this name. An error blames `key`.
    pub fn find(&self, name: &str, key: &'static str) -> Result<Place> {
        match self.called(name)[..] {
            [only] => Ok(only),
            [] => {
                let known =
                    |at| if name.contains('.') { self.name(at) } else { self.signal(at).name.clone() };
                let known: Vec<String> = self.places().map(known).collect();
                refuse!(
                    key,
                    "there is no signal `{name}`; {}",
                    suggest(name, "signals", known.iter().map(String::as_str))
                )
            }
            ref several => {
                let names: Vec<String> = several.iter().map(|&at| self.name(at)).collect();
                refuse!(
                    key,
                    "several signals are called `{name}`; write one of {}",
                    quoted(names.iter().map(String::as_str))
                )
            }
        }
    }

    /// Refuses a message that is wrong in its file.
    pub fn check(&self, message: usize) -> Result {
        let Message { name, flaw, .. } = &self.0[message];
        flaw.as_ref().map_or(Ok(()), |why| {
            Err(Failure("dbc", format!("in the message `{name}`, {why}; correct the file")))
        })
    }
}
