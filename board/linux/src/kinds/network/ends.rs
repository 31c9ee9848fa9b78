//! A bridge as an open sensor, and as an open actuator.

use std::io;
use std::time::{Duration, Instant};

use tickwell_bundle::{Scalar, Span};
use tickwell_runtime::LentRow;

use crate::bridge::{self, Bridge, SCALAR_BYTES, Tag, push_scalar, scalars};
use crate::driver::{Camera, Reading, Source, Target};
use crate::guardian::SafeWrite;
use crate::kinds::stream::{Decoder, Decoding, encode, encode_exactly};

const READ_TIMEOUT: Duration = Duration::from_millis(20);

/// What a bridge's samples hold.
pub(super) enum Content {
    Scalars,
    /// The bytes of the input that lies there.
    Picture(Span),
    /// Payloads in a link's format, of whose `bytes` the first `used` are decoded. Only audio runs on into the next.
    Stream {
        decoder: Box<dyn Decoder>,
        is_audio: bool,
        bytes: Vec<u8>,
        used: usize,
    },
}

impl Content {
    pub(super) fn stream(decoding: &Decoding) -> Self {
        Self::Stream {
            decoder: decoding.decoder(false),
            is_audio: decoding.pcm.is_some(),
            bytes: Vec::new(),
            used: 0,
        }
    }
}

pub(super) struct Subscriber {
    bridge: Bridge,
    content: Content,
    arrival: Option<Instant>,
}

impl Subscriber {
    pub(super) fn new(bridge: Bridge, content: Content) -> Self {
        Self { bridge, content, arrival: None }
    }

    fn sample(&mut self, values: &mut [f32]) -> Reading {
        let channel = &self.bridge.channel;
        self.arrival = Instant::now().checked_sub(bridge::now().saturating_sub(channel.time));
        if let Content::Stream { bytes, used, .. } = &mut self.content {
            bytes.drain(..std::mem::take(used));
            bytes.extend_from_slice(&channel.body);
            return Reading::Nothing;
        }
        let mut scalars = scalars(&channel.body);
        let stamp = if let Some(Scalar::Int(ns)) = scalars.next() { ns } else { 0 };
        values.iter_mut().zip(scalars).for_each(|(value, scalar)| *value = scalar.to_f32());
        Reading::Sample((stamp != 0).then_some(stamp.into()))
    }
}

impl Source for Subscriber {
    fn read(&mut self, values: &mut [f32]) -> io::Result<Reading> {
        if let Content::Stream { decoder, is_audio, bytes, used } = &mut self.content {
            let (len, reading) = decoder.next(&bytes[*used..], !*is_audio, values);
            *used += len;
            if len > 0 || !matches!(reading, Reading::Nothing) {
                return Ok(reading);
            }
        }
        let (tag, channel) = (self.bridge.next(READ_TIMEOUT)?, &self.bridge.channel);
        Ok(match tag {
            Some(Tag::Sample) => self.sample(values),
            Some(Tag::Lost) => Reading::Lost(scalars(&channel.body).map(|count| count.to_f64() as u64).sum()),
            Some(Tag::Malformed) => Reading::Malformed(channel.text()),
            Some(Tag::Refused) => Reading::Refused(channel.text()),
            _ => Reading::Nothing,
        })
    }

    fn integer(&self, index: usize) -> Option<i64> {
        if let Content::Stream { decoder, .. } = &self.content {
            return decoder.integer(index);
        }
        let value = scalars(self.bridge.channel.body.get((index + 1) * SCALAR_BYTES..)?).next()?;
        if let Scalar::Int(whole) = value { Some(whole) } else { None }
    }

    fn arrival(&self) -> Option<Instant> {
        self.arrival
    }

    fn camera(&mut self) -> Option<&mut dyn Camera> {
        matches!(self.content, Content::Picture(_)).then_some(self)
    }
}

impl Camera for Subscriber {
    fn deliver(&mut self, row: &mut [f32]) -> Result<Option<LentRow>, String> {
        let Content::Picture(span) = &self.content else { return Err("no picture".into()) };
        let (bytes, picture) = (span.bytes_mut(row), self.bridge.channel.body.get(SCALAR_BYTES..));
        let picture = picture.filter(|it| it.len() == bytes.len()).ok_or("a picture of another size")?;
        bytes.copy_from_slice(picture);
        Ok(None)
    }

    fn remark(&self) -> Option<String> {
        None
    }
}

pub(super) struct Publisher {
    pub(super) bridge: Bridge,
    /// The format, if it sends a link's payloads and not scalars.
    pub(super) is_text: Option<bool>,
    pub(super) bytes: Vec<u8>,
}

impl Publisher {
    fn pack(&mut self, values: impl Iterator<Item = Scalar>) {
        self.bytes.clear();
        values.for_each(|value| push_scalar(&mut self.bytes, value));
    }
}

impl Target for Publisher {
    fn write(&mut self, time: Option<Duration>, values: &[f32]) -> io::Result<()> {
        match self.is_text {
            Some(is_text) => encode(is_text, time, values, &mut self.bytes)?,
            None => self.pack(values.iter().map(|&value| value.into())),
        }
        if time.is_some() {
            return self.bridge.command(&self.bytes);
        }
        // Its answer needs room.
        self.bridge.catch_up()?;
        self.bridge.send(Tag::Safe, &self.bytes).and_then(|()| self.bridge.wait_for(Tag::Done))
    }

    fn write_exactly(&mut self, values: &[Scalar]) -> io::Result<()> {
        match self.is_text {
            Some(is_text) => self.bytes = encode_exactly(is_text, values)?,
            None => self.pack(values.iter().copied()),
        }
        self.bridge.command(&self.bytes)
    }

    fn safe_write(&self, _: &[f32]) -> io::Result<Option<SafeWrite>> {
        self.bridge.safe_write().map(Some)
    }

    fn is_heard(&mut self) -> bool {
        self.bridge.is_heard()
    }

    fn flush(&mut self) -> bool {
        self.bridge.flush()
    }

    fn takes_backlog(&self) -> bool {
        true
    }
}
