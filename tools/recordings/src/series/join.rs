//! Places samples in time, and joins inputs that come in separate topics, files or rows.
//!
//! One input is the clock. At each of its samples the others give their latest, or one that follows within half a
//! tick if that is nearer, since sensors that are read together are seldom stamped alike.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use tickwell_bundle::Quantity;

use super::feed::{Samples, bit};
use super::stamps::Counter;
use super::track::Track;
use crate::rows::Interval;

/// A measurement stands for this many of its usual intervals. A command stands until the next.
const STALE_STEPS: i128 = 10;

/// A sample, placed in time.
#[derive(Clone, Copy)]
pub struct Event {
    pub time_ns: Option<i128>,
    pub number: u64,
    track: usize,
    given: u64,
}

/// One pass over a track.
struct Cursor {
    track: Arc<Track>,
    samples: Box<dyn Samples>,
    /// An interval that it holds. Without stamps, the times are its sum.
    held_dt: Option<Interval>,
    counter: Counter,
    spaced_ns: Option<i128>,
}

impl Cursor {
    #[inline]
    fn read(&mut self, track: usize, row: &mut [f32]) -> io::Result<Option<Event>> {
        let Some(sample) = self.samples.read(row)? else { return Ok(None) };
        let (given, timing) = (self.track.halves.given(&sample, row), &self.track.timing);
        let time_ns = match timing.unit_ns {
            Some(ns) => self.track.stamp(&sample).map(|stamp| self.counter.unwrapped(stamp).nanoseconds(ns)),
            None if given & bit(self.track.halves.lead()) == 0 => Some(self.spaced_ns.unwrap_or(0)),
            None => {
                let step_ns = self.held_dt.map_or(timing.step_ns, |dt| dt.get(row));
                Some(*self.spaced_ns.insert(self.spaced_ns.map_or(0, |last| last + step_ns)))
            }
        };
        Ok(Some(Event { time_ns, number: sample.number, track, given }))
    }
}

/// An input, and the time of its latest sample.
struct Slot {
    track: usize,
    bit: u64,
    words: Range<usize>,
    /// How long a sample stands.
    life_ns: i128,
    time_ns: Option<i128>,
    is_used: bool,
}

impl Slot {
    fn is_in(&self, event: Event) -> bool {
        self.track == event.track && self.bit & event.given != 0
    }
}

pub struct Join {
    /// Each with its next event, once that has been read, and that event's row.
    cursors: Vec<(Cursor, Option<Event>, Vec<f32>)>,
    /// The clock is first. There are none if one track has whole rows.
    slots: Vec<Slot>,
    row: Vec<f32>,
    step_ns: i128,
    /// The period to keep to, if the clock is faster than the app, and when the next tick is due.
    period_ns: Option<i128>,
    due_ns: Option<i128>,
    /// The clock's samples at which another input had none.
    pub unmatched: u64,
}

impl Join {
    /// The first track has the clock. Only a join that `follows` goes on beyond the start of a pipe.
    pub fn new(tracks: &[Arc<Track>], period_ns: Option<i128>, follows: bool) -> io::Result<Self> {
        let (row, step_ns) = (vec![0.0; tracks[0].row_len], tracks[0].timing.step_ns);
        let (mut cursors, mut slots) = (Vec::new(), Vec::new());
        for (index, track) in tracks.iter().cloned().enumerate() {
            let Track { feed, halves, stamps, timing, .. } = &*track;
            for (at, input) in feed.bindings.iter().map(|binding| &binding.input).enumerate() {
                let own_ns = timing.step_ns * i128::from(stamps.rows.div_ceil(halves.counts[at].max(1)));
                let is_measured = input.meaning.effective_unit().is_some() && stamps.rows > 1;
                let life_ns = if is_measured { STALE_STEPS * own_ns.max(step_ns) } else { i128::MAX };
                let (bit, words) = (bit(at), input.port.words());
                let slot = Slot { track: index, bit, words, life_ns, time_ns: None, is_used: false };
                slots.insert(if index == 0 && at == halves.lead() { 0 } else { slots.len() }, slot);
            }
            let held_dt = feed.find(Quantity::Dt).map(|(_, binding)| Interval::of(&binding.input));
            let (samples, counter) = ((feed.open)(follows)?, Counter::default());
            cursors.push((Cursor { track, samples, held_dt, counter, spaced_ns: None }, None, row.clone()));
        }
        slots.retain(|_| tracks.len() > 1 || tracks[0].halves.are_apart());
        Ok(Self { cursors, slots, row, step_ns, period_ns, due_ns: None, unmatched: 0 })
    }

    /// What was left out, once the end is reached.
    pub fn warnings(&mut self) -> Vec<String> {
        self.cursors.iter_mut().flat_map(|it| it.0.samples.warnings()).collect()
    }

    /// The earliest event that is still to come, and its time. One with no time is passed over.
    fn peek(&mut self) -> io::Result<Option<(i128, Event)>> {
        for (track, (cursor, next, row)) in self.cursors.iter_mut().enumerate() {
            while next.is_none()
                && let Some(event) = cursor.read(track, row)?
            {
                *next = event.time_ns.and(Some(event));
            }
        }
        Ok(self.cursors.iter().filter_map(|it| it.1?.time_ns.zip(it.1)).min_by_key(|head| head.0))
    }

    fn take(&mut self, event: Event) {
        let (_, next, row) = &mut self.cursors[event.track];
        for slot in self.slots.iter_mut().filter(|slot| slot.is_in(event)) {
            self.row[slot.words.clone()].copy_from_slice(&row[slot.words.clone()]);
            (slot.time_ns, slot.is_used) = (event.time_ns, false);
        }
        *next = None;
    }

    /// Whether an event that comes `ahead` of the tick at `now` is better for it than what its inputs have.
    fn is_nearer(&self, now: i128, ahead: i128, event: Event) -> bool {
        let gains = |slot: &Slot| slot.time_ns.is_none_or(|had| ahead < now - had + i128::from(slot.is_used));
        let mut slots = self.slots.iter().filter(|slot| slot.is_in(event));
        2 * ahead <= self.step_ns && !self.slots[0].is_in(event) && slots.all(gains)
    }

    #[inline]
    pub fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Event>> {
        if self.slots.is_empty() {
            return self.cursors[0].0.read(0, row);
        }
        while let Some((now, event)) = self.peek()? {
            self.take(event);
            if !self.slots[0].is_in(event) {
                continue;
            }
            while let Some((_, next)) = self.peek()?.filter(|it| self.is_nearer(now, it.0 - now, it.1)) {
                self.take(next);
            }
            if self.due_ns.is_some_and(|due| 2 * (due - now) > self.step_ns) {
                continue;
            } else if self.slots.iter().any(|it| it.time_ns.is_none_or(|had| now - had > it.life_ns)) {
                self.unmatched += 1;
                continue;
            }
            let after = |period| self.due_ns.filter(|due| now - due < period).unwrap_or(now) + period;
            self.due_ns = self.period_ns.map(after);
            self.slots.iter_mut().for_each(|slot| slot.is_used = true);
            row[..self.row.len()].copy_from_slice(&self.row);
            return Ok(Some(event));
        }
        Ok(None)
    }
}
