//! Events as bytes: a kind, a length, and that many bytes of variable-length integers.
//!
//! Times and tick numbers are differences from the event before in the same frame, so a frame decodes alone.
//! Whatever the bytes, decoded values are small enough to add without overflow.

use tickwell_disk::varint::{put, take};
use tickwell_tick::Mode;

use super::event::{Counter, Event, Tick};

const TICK: u8 = 1;
const OUTPUT: u8 = 2;
const COUNT: u8 = 3;
const STORE_WRITE: u8 = 4;
const STORE_FLUSH: u8 = 5;
const COMMAND: u8 = 6;
const MODE: u8 = 7;

const HAS_EVIDENCE: u64 = 1;
const THROTTLED: u64 = 2;
const OUTPUT_DROPPED: u64 = 4;

/// Three days.
pub(super) const LONGEST_NS: u64 = 1 << 48;
/// 146 years.
const LATEST_NS: u64 = 1 << 62;

/// The last value of a field that is stored as differences.
#[derive(Clone, Copy, Debug, Default)]
struct Last(u64);

impl Last {
    #[inline]
    fn step_to(&mut self, value: u64) -> u64 {
        let step = value.wrapping_sub(std::mem::replace(&mut self.0, value)) as i64;
        ((step << 1) ^ (step >> 63)) as u64
    }

    #[inline]
    fn step_by(&mut self, zigzag: u64) -> u64 {
        self.0 = self.0.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        self.0
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Context {
    at: Last,
    number: Last,
    sensor: Last,
}

/// Builds the contents of a frame.
#[derive(Debug, Default)]
pub(super) struct Encoder {
    bytes: Vec<u8>,
    body: Vec<u8>,
    context: Context,
}

impl Encoder {
    /// The events so far.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Begins another frame.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.context = Context::default();
    }

    /// Appends an event.
    pub fn add(&mut self, event: &Event) {
        let Self { bytes, body, context } = self;
        body.clear();
        put(body, context.at.step_to(event.at_ns()));
        let mut fields = |kind, values: &[u64]| {
            values.iter().for_each(|&value| put(body, value));
            kind
        };
        let kind = match *event {
            Event::Tick(ref tick) => {
                let flags = u64::from(tick.has_evidence) * HAS_EVIDENCE
                    + u64::from(tick.throttled) * THROTTLED
                    + u64::from(tick.output_dropped) * OUTPUT_DROPPED;
                let (number, sensor) =
                    (context.number.step_to(tick.number), context.sensor.step_to(tick.sensor_ns));
                let output = tick.output_ns.map_or(0, |ns| ns + 1);
                fields(TICK, &[number, sensor, flags, tick.rejection.into(), tick.wake_ns, tick.age_ns]);
                fields(TICK, &[tick.sensor_late_ns, output, tick.waited_ns, tick.page_faults]);
                fields(TICK, &tick.spans_ns)
            }
            Event::Output { tick, since_sample_ns, .. } => fields(OUTPUT, &[tick, since_sample_ns]),
            Event::Count { counter, amount, .. } => fields(COUNT, &[counter as u64, amount]),
            Event::StoreWrite { duration_ns, bytes, .. } => fields(STORE_WRITE, &[duration_ns, bytes]),
            Event::StoreFlush { duration_ns, .. } => fields(STORE_FLUSH, &[duration_ns]),
            Event::Command { duration_ns, ref name, .. } => {
                put(body, duration_ns);
                body.extend(name.bytes());
                COMMAND
            }
            Event::Mode { tick, mode, ref cause, .. } => {
                fields(MODE, &[tick, mode as u64]);
                body.extend(cause.bytes());
                MODE
            }
        };
        bytes.push(kind);
        put(bytes, body.len() as u64);
        bytes.extend_from_slice(body);
    }
}

/// The events of a frame. Those of unknown kinds, or with fields missing, are passed over.
#[derive(Debug)]
pub struct Decoder<'a> {
    bytes: &'a [u8],
    spans: usize,
    context: Context,
}

impl<'a> Decoder<'a> {
    /// `spans` is how many the header lists.
    pub fn new(bytes: &'a [u8], spans: usize) -> Self {
        Self { bytes, spans, context: Context::default() }
    }

    #[inline]
    fn event(&mut self, kind: u8, mut body: &[u8]) -> Option<Event> {
        let body = &mut body;
        let small = |body: &mut &[u8]| take(body).map(|value| value.min(LONGEST_NS));
        let at_ns = self.context.at.step_by(take(body)?).min(LATEST_NS);
        Some(match kind {
            TICK => {
                let number = self.context.number.step_by(take(body)?);
                let sensor_ns = self.context.sensor.step_by(take(body)?);
                let flags = take(body)?;
                let mut tick = Tick {
                    number,
                    sensor_ns,
                    release_ns: at_ns,
                    has_evidence: flags & HAS_EVIDENCE != 0,
                    throttled: flags & THROTTLED != 0,
                    output_dropped: flags & OUTPUT_DROPPED != 0,
                    rejection: take(body)?.try_into().ok()?,
                    wake_ns: small(body)?,
                    age_ns: small(body)?,
                    sensor_late_ns: small(body)?,
                    output_ns: small(body)?.checked_sub(1),
                    waited_ns: small(body)?,
                    page_faults: small(body)?,
                    spans_ns: Vec::with_capacity(self.spans),
                };
                for _ in 0..self.spans {
                    tick.spans_ns.push(small(body)?);
                }
                Event::Tick(tick)
            }
            OUTPUT => Event::Output { at_ns, tick: take(body)?, since_sample_ns: small(body)? },
            COUNT => {
                let counter = *Counter::ALL.get(usize::try_from(take(body)?).ok()?)?;
                Event::Count { at_ns, counter, amount: small(body)? }
            }
            STORE_WRITE => Event::StoreWrite { at_ns, duration_ns: small(body)?, bytes: small(body)? },
            STORE_FLUSH => Event::StoreFlush { at_ns, duration_ns: small(body)? },
            COMMAND => Event::Command {
                at_ns,
                duration_ns: small(body)?,
                name: String::from_utf8_lossy(body).into(),
            },
            MODE => Event::Mode {
                at_ns,
                tick: take(body)?,
                mode: *Mode::ALL.get(usize::try_from(take(body)?).ok()?)?,
                cause: String::from_utf8_lossy(body).into(),
            },
            _ => return None,
        })
    }
}

impl Iterator for Decoder<'_> {
    type Item = Event;

    #[inline]
    fn next(&mut self) -> Option<Event> {
        loop {
            let kind = *self.bytes.split_off_first()?;
            let len = usize::try_from(take(&mut self.bytes)?).ok()?;
            let body = self.bytes.split_off(..len)?;
            if let Some(event) = self.event(kind, body) {
                return Some(event);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_event(random: &mut fastrand::Rng) -> Event {
        let (at_ns, kind) = (random.u64(..LATEST_NS), random.u8(..7));
        let (number, sensor_ns, flags) = (random.u64(..), random.u64(..), random.u8(..));
        let mut ns = || random.u64(..LONGEST_NS) >> random.u32(..50);
        match kind {
            0 => Event::Output { at_ns, tick: number, since_sample_ns: ns() },
            1 => Event::Count { at_ns, counter: Counter::ALL[usize::from(flags) % 5], amount: ns() },
            2 => Event::StoreWrite { at_ns, duration_ns: ns(), bytes: ns() },
            3 => Event::StoreFlush { at_ns, duration_ns: ns() },
            4 => Event::Command { at_ns, duration_ns: ns(), name: "rewind µ".into() },
            5 => Event::Mode { at_ns, tick: number, mode: Mode::Stopped, cause: "guard `tilt`".into() },
            _ => Event::Tick(Tick {
                number,
                sensor_ns,
                release_ns: at_ns,
                wake_ns: ns(),
                age_ns: ns(),
                sensor_late_ns: ns(),
                spans_ns: vec![ns(), ns(), ns()],
                output_ns: (flags & 8 != 0).then(&mut ns),
                waited_ns: ns(),
                page_faults: ns(),
                has_evidence: flags & 1 != 0,
                throttled: flags & 2 != 0,
                output_dropped: flags & 4 != 0,
                rejection: flags >> 4,
            }),
        }
    }

    #[test]
    fn events_come_back_as_they_were_and_no_bytes_overflow() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let events: Vec<_> = (0..12).map(|_| random_event(&mut random)).collect();
            let mut encoder = Encoder::default();
            events.iter().for_each(|event| encoder.add(event));
            assert_eq!(Decoder::new(encoder.bytes(), 3).collect::<Vec<_>>(), events);

            let mut bytes = encoder.bytes().to_vec();
            let at = random.usize(..bytes.len());
            bytes[at..].iter_mut().take(random.usize(1..20)).for_each(|byte| *byte |= random.u8(..));
            for event in Decoder::new(&bytes, 3) {
                if let Event::Tick(tick) = event {
                    assert!(tick.commit_ns() < 2 * LATEST_NS);
                }
            }
        }
    }
}
