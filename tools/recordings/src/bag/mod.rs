//! The topics of a ROS bag, which may be split into several files, each as a table of its messages' fields.

mod images;
mod storage;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::sync::Arc;

use tickwell_board::cell::Stamp;
use tickwell_board::ros::{self, Codec, VALUES};

pub use self::images::footage;
use self::storage::{Channel, Message, Messages};
pub use self::storage::{SQLITE, Storage};
use crate::bytes::{ZSTD, damaged, refuse};
use crate::columns::Trend;
use crate::source::{Cell, Records, Source};

/// A topic's columns are those of its first messages: this many, or fewer if they have this many values.
const SAMPLED: usize = 256;
const SAMPLED_VALUES: usize = 1 << 16;
/// The most bytes that a message may unpack to.
const BYTES: u64 = 1 << 30;

/// The messages of all the files, in turn.
struct Files {
    rest: std::vec::IntoIter<Storage>,
    open: Option<Box<dyn Messages>>,
    message: Message,
    is_cut: bool,
}

impl Files {
    fn new(files: Vec<Storage>) -> Self {
        Self { rest: files.into_iter(), open: None, message: Message::default(), is_cut: false }
    }

    fn advance(&mut self, is_wanted: &dyn Fn(&str) -> bool) -> io::Result<bool> {
        loop {
            if let Some(open) = &mut self.open {
                if open.read(is_wanted, &mut self.message)? {
                    return Ok(true);
                }
                self.is_cut |= open.is_cut();
            }
            self.open = self.rest.next().map(|file| file.messages()).transpose()?;
            if self.open.is_none() {
                return Ok(false);
            }
        }
    }
}

/// Lays the messages of one topic out in columns.
#[derive(Default)]
struct Decoder {
    codec: Option<(Arc<Channel>, Codec)>,
    latest: ros::Message,
}

impl Decoder {
    /// Says whether the names have changed.
    fn decode(&mut self, Message { channel, data, .. }: &Message) -> Result<bool, String> {
        let is_same = |known: &Arc<Channel>| {
            Arc::ptr_eq(known, channel) || (&known.kind, &known.schema) == (&channel.kind, &channel.schema)
        };
        let codec = match self.codec.take_if(|known| is_same(&known.0)) {
            Some((_, codec)) => codec,
            None => {
                self.latest.forget_names();
                Codec::new(&channel.encoding, &channel.kind, &channel.schema_encoding, &channel.schema)?
            }
        };
        let mut unpacked = Vec::new();
        let mut unpack = || zstd::Decoder::with_buffer(&data[..])?.take(BYTES).read_to_end(&mut unpacked);
        let bytes = if data.starts_with(ZSTD) && unpack().is_ok() { &unpacked } else { data };
        let codec = &self.codec.insert((channel.clone(), codec)).1;
        self.latest.decode(codec, bytes).map_err(|why| format!("it {why}"))
    }

    #[inline]
    fn cell(&self, at: usize) -> Cell<'_> {
        match self.latest.value(at) {
            None => Cell::Empty,
            Some(Ok(number)) => Cell::Number(number),
            Some(Err(text)) => Cell::Text(text, false),
        }
    }
}

/// What the first messages of a topic hold.
#[derive(Default)]
struct Topic {
    kind: String,
    decoder: Decoder,
    messages: usize,
    values: usize,
    /// Each name, with whether it is a string's and its values; and where each name is among them.
    columns: Vec<(String, bool, Vec<Stamp>)>,
    by_name: HashMap<String, usize>,
    unreadable: Option<String>,
}

impl Topic {
    fn is_sampled(&self) -> bool {
        self.messages >= SAMPLED || self.values >= SAMPLED_VALUES || self.unreadable.is_some()
    }

    fn add(&mut self, message: &Message) {
        self.kind.clone_from(&message.channel.kind);
        self.messages += 1;
        if let Err(why) = self.decoder.decode(message) {
            self.unreadable = Some(format!("message {} cannot be read: {why}", self.messages));
            return;
        }
        self.values += self.decoder.latest.names.len();
        for (at, name) in self.decoder.latest.names.iter().enumerate().take(VALUES) {
            let (cell, count) = (self.decoder.cell(at), self.columns.len());
            let column = *self.by_name.entry(name.clone()).or_insert(count);
            if column == count {
                self.columns.push((name.clone(), matches!(cell, Cell::Text(..)), Vec::new()));
            }
            self.columns[column].2.extend(cell.stamp());
        }
    }

    fn source(mut self, name: String, files: &[Storage]) -> Source {
        self.columns.sort_by_key(|column| column.1);
        let numbers = self.columns.iter().filter(|column| !column.1 && self.unreadable.is_none()).count();
        let trends = self
            .columns
            .iter()
            .map(|column| Trend::of(column.2.iter().copied()))
            .chain([Trend::Whole])
            .collect();
        let names: Vec<String> =
            self.columns.into_iter().map(|column| column.0).chain(["log_time".into()]).collect();
        let is_element = |(index, name): (usize, &String)| {
            name.strip_suffix(&format!("[{index}]")).is_some_and(|stem| !stem.contains(['[', '.']))
        };
        let (is_unnamed, topic, files) =
            (names[..numbers].iter().enumerate().all(is_element), name.clone(), files.to_vec());
        Source {
            name,
            kind: Some(if self.kind.is_empty() { "no schema".into() } else { self.kind }),
            unreadable: self.unreadable,
            headers: vec![names.clone()],
            is_unnamed,
            numbers,
            trends,
            titles: Vec::new(),
            log_time: Some(names.len() - 1),
            filters: Vec::new(),
            is_piped: false,
            open: Arc::new(move |_| {
                let (files, decoder, places) = (Files::new(files.clone()), Decoder::default(), Vec::new());
                let (topic, names, length) = (topic.clone(), names.clone(), is_unnamed.then_some(numbers));
                Ok(Box::new(TopicRecords { files, topic, decoder, names, places, length, count: 0 }))
            }),
        }
    }
}

/// Reads the files through for their topics, since one that was cut off has no summary of them.
pub fn topics(files: &[Storage]) -> io::Result<Vec<Source>> {
    let (mut all, mut topics) = (Files::new(files.to_vec()), BTreeMap::<String, Topic>::new());
    while all.advance(&|name| !topics.get(name).is_some_and(Topic::is_sampled))? {
        let topic = topics.entry(all.message.channel.topic.clone()).or_default();
        if !topic.is_sampled() {
            topic.add(&all.message);
        }
    }
    match (topics.is_empty(), all.is_cut) {
        (true, true) => refuse!("it is cut off before its first whole message or chunk; copy it again"),
        (true, false) => refuse!("it has no messages; record it again"),
        (false, _) => Ok(topics.into_iter().map(|(name, topic)| topic.source(name, files)).collect()),
    }
}

struct TopicRecords {
    files: Files,
    topic: String,
    decoder: Decoder,
    names: Vec<String>,
    /// For each column, where the latest message has it.
    places: Vec<Option<usize>>,
    /// How many numbers a message must have, if it is just a list of them.
    length: Option<usize>,
    count: u64,
}

impl Records for TopicRecords {
    fn advance(&mut self) -> io::Result<bool> {
        if !self.files.advance(&|topic| topic == self.topic)? {
            return Ok(false);
        }
        self.count += 1;
        let number = self.count;
        if self
            .decoder
            .decode(&self.files.message)
            .map_err(|why| damaged(format!("message {number}: {why}")))?
        {
            let places: HashMap<&String, usize> = self.decoder.latest.names.iter().zip(0..).collect();
            self.places = self.names.iter().map(|name| places.get(name).copied()).collect();
            let found = self.decoder.latest.flat.values.iter().flatten().count();
            if let Some(length) = self.length.filter(|&length| length != found) {
                refuse!(
                    "message {number} has {found} numbers, and others have {length}; give them all one length"
                );
            }
        }
        Ok(true)
    }

    #[inline]
    fn cell(&self, column: usize) -> Cell<'_> {
        match self.places[column] {
            _ if column + 1 == self.places.len() => Cell::Number((self.files.message.log_ns as i64).into()),
            Some(at) => self.decoder.cell(at),
            None => Cell::Empty,
        }
    }

    fn number(&self) -> u64 {
        self.count
    }

    fn admit(&mut self, _: usize, flaw: Option<String>) -> io::Result<bool> {
        flaw.map_or(Ok(true), |flaw| refuse!("message {} {flaw}", self.count))
    }

    fn warnings(&mut self) -> Vec<String> {
        self.files
            .is_cut
            .then(|| format!("it is cut off; {} messages of `{}` are whole", self.count, self.topic))
            .into_iter()
            .collect()
    }
}
