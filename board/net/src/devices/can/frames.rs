//! The frames that one command becomes: one for each message that it has a signal of, and for each multiplexer's value.
//!
//! A frame carries all its signals, and zeros may mean full torque backwards. So each must have a stated value.

use std::collections::BTreeMap;

use tickwell_board::bridge::{Can, Tag};
use tickwell_bundle::Scalar;

use super::Binding;
use super::database::{Database, Message, Place};
use super::signal::Coding;
use crate::devices::gather::scaled;
use crate::devices::{Result, refuse, run};

/// The lengths beyond 8 that a CAN FD frame can have.
const FD_LENGTHS: [usize; 7] = [12, 16, 20, 24, 32, 48, 64];

pub struct Frame {
    pub id: u32,
    pub is_fd: bool,
    pub switches_rate: bool,
    pub data: Vec<u8>,
    /// Which of the command's values it has.
    values: Vec<usize>,
}

pub struct Frames {
    database: Database,
    bindings: Vec<Binding>,
    frames: Vec<Frame>,
    has_mentioned_limit: bool,
}

/// The raw values of a frame's constant signals and multiplexers, by their places in its message.
type Page = BTreeMap<usize, u64>;

/// `page`, with the multiplexers set so that it has `signal`, unless they are set otherwise.
fn select(message: &Message, mut page: Page, signal: usize) -> Option<Page> {
    for (by, ranges) in message.selectors(signal) {
        page.entry(*by).or_insert(*ranges.first()?.start());
    }
    message.has(signal, |by| page.get(&by).copied()).then_some(page)
}

/// The raw values in `set`. A name alone stands for that signal in every message that is sent.
fn constants(database: &Database, bindings: &[Binding], keys: &Can) -> Result<BTreeMap<Place, u64>> {
    let mut constants = BTreeMap::new();
    let (full, short): (Vec<_>, Vec<_>) = keys.set.iter().partition(|(name, _)| name.contains('.'));
    for (name, text) in short.into_iter().chain(full) {
        let mut places = database.called(name);
        places.retain(|place| bindings.iter().any(|binding| binding.place.0 == place.0));
        if places.is_empty() {
            let name = database.name(database.find(name, "set")?);
            refuse!("set", "no output goes to the message of `{name}`, so it is not sent; leave it out");
        }
        let value =
            text.parse().map(Scalar::Int).ok().or(text.parse::<bool>().map(|it| Scalar::Int(it.into())).ok());
        let value = value.or(text.parse().ok().filter(|it: &f64| it.is_finite()).map(Scalar::Float));
        for place in places {
            let Some((raw, true)) = value.map(|value| database.signal(place).encode(value)) else {
                refuse!("set", "`{}` cannot hold `{text}`", database.name(place));
            };
            if bindings.iter().any(|binding| binding.place == place) {
                refuse!("set", "`{}` comes from an output; leave it out of `set`", database.name(place));
            }
            constants.insert(place, raw);
        }
    }
    Ok(constants)
}

impl Frame {
    fn new(
        database: &Database,
        at: usize,
        page: &Page,
        bindings: &[Binding],
        fd: Option<bool>,
    ) -> Result<Self> {
        let message = &database.0[at];
        let (name, is_fd) = (&message.name, fd.unwrap_or(message.is_fd));
        let len =
            FD_LENGTHS.into_iter().find(|&len| len >= message.len && message.len > 8).unwrap_or(message.len);
        if len > 8 && !is_fd {
            refuse!("fd", "`{name}` has {} bytes, which takes CAN FD", message.len);
        }
        let (mut data, mut values, mut missing, mut owners) =
            (vec![0; len], Vec::new(), Vec::new(), vec![None; 8 * len]);
        for (index, signal) in
            message.signals.iter().enumerate().filter(|it| message.has(it.0, |by| page.get(&by).copied()))
        {
            if let Some(other) =
                signal.bits.iter().filter_map(|&bit| owners[bit].replace(&signal.name)).last()
            {
                refuse!(
                    "dbc",
                    "in the message `{name}`, `{other}` and `{}` overlap; correct the file",
                    signal.name
                );
            }
            let is_multiplexer =
                message.signals.iter().any(|it| it.selector.as_ref().is_some_and(|it| it.0 == index));
            let start = signal.start.filter(|_| !is_multiplexer).map(|raw| {
                match (signal.coding, signal.bits.len()) {
                    (Coding::Float, 32) => (raw as f32).to_bits().into(),
                    (Coding::Float, _) => raw.to_bits(),
                    _ => raw as i128 as u64,
                }
            });
            match (
                bindings.iter().position(|it| it.place == (at, index)),
                page.get(&index).copied().or(start),
            ) {
                (Some(_), _) if is_multiplexer => {
                    refuse!("signals", "`{}` is a multiplexer, which no output may change", signal.name)
                }
                (Some(value), _) => values.push(value),
                (None, Some(raw)) => signal.write(raw, &mut data),
                (None, None) => missing.push(format!("{} = VALUE", signal.name)),
            }
        }
        if !missing.is_empty() {
            refuse!(
                "set",
                "the message `{name}` has signals that nothing gives a value\nhelp: add `set = {{ {} }}`, or in a flag \
                 `,set={}`",
                missing.join(", "),
                missing.join("+").replace(' ', "")
            );
        }
        Ok(Self { id: message.id, is_fd, switches_rate: is_fd && message.switches_rate, data, values })
    }
}

impl Frames {
    pub fn new(database: Database, bindings: Vec<Binding>, keys: &Can, safe: &[f32]) -> Result<Self> {
        let (constants, mut pages) = (constants(&database, &bindings, keys)?, Vec::<(usize, Page)>::new());
        for (index, (&Binding { place, factor }, &safe)) in bindings.iter().zip(safe).enumerate() {
            let (message, name) = (&database.0[place.0], database.name(place));
            if bindings[..index].iter().any(|other| other.place == place) {
                refuse!("signals", "`{name}` is given two values; keep one");
            } else if !database.signal(place).encode(scaled(safe.into(), factor.recip())).1 {
                refuse!(
                    "signals",
                    "`{name}` cannot hold the safe value {safe}; change the output's `safe`, or the file"
                );
            }
            let mut own = pages.iter_mut().filter(|page| page.0 == place.0);
            if own
                .any(|(_, page)| select(message, page.clone(), place.1).map(|wider| *page = wider).is_some())
            {
                continue;
            }
            let fresh = constants.iter().filter(|it| it.0.0 == place.0).map(|(place, raw)| (place.1, *raw));
            let Some(page) = select(message, fresh.collect(), place.1) else {
                refuse!("set", "the multiplexer's value in `set` leaves `{name}` out; give it none");
            };
            pages.push((place.0, page));
        }
        let frames = pages.iter().map(|(at, page)| Frame::new(&database, *at, page, &bindings, keys.fd));
        let frames = frames.collect::<Result<_>>()?;
        Ok(Self { database, bindings, frames, has_mentioned_limit: false })
    }

    pub fn has_fd(&self) -> bool {
        self.frames.iter().any(|frame| frame.is_fd)
    }

    /// The frames of a command.
    pub fn fill(&mut self, values: &[Scalar]) -> &[Frame] {
        for Frame { data, values: own, .. } in &mut self.frames {
            for &index in own.iter() {
                let Binding { place, factor } = self.bindings[index];
                let (signal, value) = (self.database.signal(place), scaled(values[index], factor.recip()));
                let (raw, is_within) = signal.encode(value);
                signal.write(raw, data);
                if !is_within && !std::mem::replace(&mut self.has_mentioned_limit, true) {
                    let name = self.database.name(place);
                    run::tell(
                        Tag::Warning,
                        &format!("has {value} for `{name}`, and holds such values at the signal's limit"),
                    );
                }
            }
        }
        &self.frames
    }
}
