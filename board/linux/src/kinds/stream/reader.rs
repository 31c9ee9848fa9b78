//! A sensor that is a stream of bytes: a link, and a decoder for its format.

use std::io;
use std::time::Instant;

use super::link::Link;
use crate::driver::{Reading, Source};
use crate::kinds::inlet::Inlet;

/// Enough for any datagram.
const READ_BYTES: usize = 64 << 10;

pub(crate) trait Decoder: Send {
    /// Reads from the start of `bytes`, and says how many it is done with. It must take some before
    /// they grow beyond a bound of its own. `is_last` says that no more belong with them.
    fn next(&mut self, bytes: &[u8], is_last: bool, values: &mut [f32]) -> (usize, Reading);

    /// As [`Source::integer`].
    fn integer(&self, _index: usize) -> Option<i64> {
        None
    }
}

pub(super) struct Reader {
    link: Link,
    receiver: Inlet,
    decoder: Box<dyn Decoder>,
    chunk: Vec<u8>,
    /// What has come, of which the first `used` bytes are decoded.
    bytes: Vec<u8>,
    used: usize,
    /// Whether each read gives whole messages.
    is_datagrams: bool,
    has_ended: bool,
}

impl Reader {
    pub(super) fn new(link: Link, receiver: Inlet, decoder: Box<dyn Decoder>, is_datagrams: bool) -> Self {
        let (chunk, bytes) = (vec![0; READ_BYTES], Vec::new());
        Self { link, receiver, decoder, chunk, bytes, used: 0, is_datagrams, has_ended: false }
    }
}

impl Source for Reader {
    fn integer(&self, index: usize) -> Option<i64> {
        self.decoder.integer(index)
    }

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
            Some(0) if self.link == Link::Stdin => self.has_ended = true,
            Some(0) if matches!(self.link, Link::Udp { .. }) => {}
            Some(0) => return Err(io::Error::other("the other end closed it")),
            Some(len) => self.bytes.extend_from_slice(&self.chunk[..len]),
            None => self.link.check_leads_to(&self.receiver)?,
        }
        Ok(Reading::Nothing)
    }

    fn arrival(&self) -> Option<Instant> {
        self.receiver.arrival()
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
