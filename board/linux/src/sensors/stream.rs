//! A sensor that is a stream of bytes: a link, and a decoder for its format.

use std::io;
use std::time::Duration;

use tickwell_bundle::App;
use tickwell_bundle::devices::{Format, Link, Sensor};

use super::pcm::Pcm;
use super::text::Lines;
use super::{Reading, Source};
use crate::frame::Frames;
use crate::link::Receiver;

/// Enough for any datagram.
const READ_BYTES: usize = 64 << 10;
/// A port that gives bytes this soon after it was opened may be in the middle of a line. USB adapters
/// hold bytes back for up to 16 ms.
const SETTLING: Duration = Duration::from_millis(50);

pub(crate) trait Decoder: Send {
    /// Reads from the start of `bytes`, and says how many it is done with. It must take some before
    /// they grow beyond a bound of its own. `is_last` says that no more belong with them.
    fn next(&mut self, bytes: &[u8], is_last: bool, values: &mut [f32]) -> (usize, Reading);
}

pub(super) struct Stream {
    receiver: Receiver,
    path: Option<String>,
    decoder: Box<dyn Decoder>,
    chunk: Vec<u8>,
    /// What has come, of which the first `used` bytes are decoded.
    bytes: Vec<u8>,
    used: usize,
    /// Whether each read gives whole messages.
    is_datagrams: bool,
    is_stdin: bool,
    has_ended: bool,
}

impl Stream {
    pub(super) fn open(app: &App, sensor: &Sensor, link: &Link, format: &Format) -> io::Result<Self> {
        let receiver = Receiver::open(link)?;
        let decoder: Box<dyn Decoder> = match format {
            Format::Text { time } => {
                let is_midway = matches!(link, Link::Serial { .. }) && receiver.is_readable(SETTLING)?;
                Box::new(Lines::new(time.as_deref(), is_midway))
            }
            Format::Frames {} => Box::new(Frames::default()),
            Format::Pcm { encoding, channels } => {
                let rate_hz = sensor.measured(app)[0].meaning.sample_rate_hz.unwrap_or(1);
                let pads = app.outputs.iter().any(|output| output.meaning.sample_rate_hz.is_some());
                Box::new(Pcm::new(*encoding, *channels, rate_hz, pads))
            }
        };
        Ok(Self {
            receiver,
            path: match link {
                Link::Serial { path, .. } | Link::Pipe { path } => Some(path.clone()),
                Link::Stdin {} | Link::Udp { .. } => None,
            },
            decoder,
            chunk: vec![0; READ_BYTES],
            bytes: Vec::new(),
            used: 0,
            is_datagrams: matches!(link, Link::Udp { .. }) && !sensor.is_pcm(),
            is_stdin: sensor.is_stdin(),
            has_ended: false,
        })
    }
}

impl Source for Stream {
    fn read(&mut self, values: &mut [f32]) -> io::Result<Reading> {
        let is_last = self.is_datagrams || self.has_ended;
        let (used, reading) = self.decoder.next(&self.bytes[self.used..], is_last, values);
        self.used += used;
        if used > 0 || !matches!(reading, Reading::Nothing) {
            return Ok(reading);
        }
        if self.has_ended {
            return Ok(Reading::End);
        }
        self.bytes.drain(..std::mem::take(&mut self.used));
        match self.receiver.read(&mut self.chunk)? {
            Some(0) if self.is_stdin => self.has_ended = true,
            Some(0) => return Err(io::Error::other("the other end closed it")),
            Some(len) => self.bytes.extend_from_slice(&self.chunk[..len]),
            None => self.path.iter().try_for_each(|path| self.receiver.check_is_at(path))?,
        }
        Ok(Reading::Nothing)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) type Samples = Vec<(Option<i128>, Vec<f32>)>;

    /// The samples of `len` values in `bytes`, which come in pieces of random sizes, and the complaints.
    pub(crate) fn decode(
        mut decoder: impl Decoder,
        bytes: &[u8],
        len: usize,
        seed: u64,
    ) -> (Samples, Vec<String>) {
        let (mut random, mut values) = (fastrand::Rng::with_seed(seed), vec![0.0; len]);
        let (mut samples, mut complaints, mut start, mut end) = (Vec::new(), Vec::new(), 0, 0);
        loop {
            let (used, reading) = decoder.next(&bytes[start..end], end == bytes.len(), &mut values);
            start += used;
            match reading {
                Reading::Sample(time) => samples.push((time, values.clone())),
                Reading::Malformed(why) => complaints.push(why),
                Reading::Refused(why) => return (samples, vec![why]),
                _ if used > 0 => {}
                _ if end == bytes.len() => return (samples, complaints),
                _ => end = bytes.len().min(end + random.usize(1..50)),
            }
        }
    }
}
