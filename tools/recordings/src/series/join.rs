//! Joins inputs that come in separate topics, files or rows, by time.
//!
//! One input is the clock. At each of its samples the others give their latest, or one that follows within half a
//! tick if that is nearer, since sensors that are read together are seldom stamped alike.

use std::io;
use std::ops::Range;

use super::track::{Event, Track};

/// A measurement stands for this many of its usual intervals. A command stands until the next.
const STALE_STEPS: i128 = 10;

/// An input, and its latest sample.
#[derive(Clone)]
pub struct Slot {
    pub track: usize,
    pub bit: u64,
    pub words: Range<usize>,
    /// Its usual interval, if it is a measurement.
    pub step_ns: Option<i128>,
    pub time_ns: Option<i128>,
    pub is_used: bool,
}

pub struct Join {
    /// Each with the row of its next event, and that event once it has been read.
    tracks: Vec<(Track, Vec<f32>, Option<Event>)>,
    /// The clock is first.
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
    pub fn new(tracks: Vec<Track>, slots: Vec<Slot>, row_len: usize, period_ns: Option<i128>) -> Self {
        let (row, step_ns) = (vec![0.0; row_len], tracks[slots[0].track].timing.step_ns);
        let tracks = tracks.into_iter().map(|track| (track, row.clone(), None)).collect();
        Self { tracks, slots, row, step_ns, period_ns, due_ns: None, unmatched: 0 }
    }

    /// The earliest event that is still to come: its time and its track.
    fn peek(&mut self) -> io::Result<Option<(i128, usize, Event)>> {
        for (track, row, next) in &mut self.tracks {
            while next.is_none_or(|event| event.time_ns.is_none()) {
                *next = track.read(row)?;
                if next.is_none() {
                    break;
                }
            }
        }
        let heads = self.tracks.iter().enumerate().filter_map(|(at, it)| Some((it.2?.time_ns?, at, it.2?)));
        Ok(heads.min_by_key(|head| head.0))
    }

    fn take(&mut self, time_ns: i128, track: usize, given: u64) {
        self.tracks[track].2 = None;
        for slot in self.slots.iter_mut().filter(|slot| slot.track == track && slot.bit & given != 0) {
            self.row[slot.words.clone()].copy_from_slice(&self.tracks[track].1[slot.words.clone()]);
            (slot.time_ns, slot.is_used) = (Some(time_ns), false);
        }
    }

    /// Whether an event is better for the tick at `now` than what its inputs have.
    fn is_nearer(&self, now: i128, time_ns: i128, track: usize, given: u64) -> bool {
        let is_nearer = |(at, slot): (usize, &Slot)| {
            at > 0 && slot.time_ns.is_none_or(|had| time_ns - now < now - had + i128::from(slot.is_used))
        };
        let mut slots =
            self.slots.iter().enumerate().filter(|(_, it)| it.track == track && it.bit & given != 0);
        2 * (time_ns - now) <= self.step_ns && slots.all(is_nearer)
    }

    pub fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Event>> {
        while let Some((now, track, event)) = self.peek()? {
            self.take(now, track, event.given);
            if track != self.slots[0].track || event.given & self.slots[0].bit == 0 {
                continue;
            }
            while let Some((time_ns, track, Event { given, .. })) = self.peek()?
                && self.is_nearer(now, time_ns, track, given)
            {
                self.take(time_ns, track, given);
            }
            let is_fresh = |slot: &Slot| {
                let age = |step_ns: i128| STALE_STEPS * step_ns.max(self.step_ns);
                slot.time_ns.is_some_and(|had| slot.step_ns.is_none_or(|step_ns| now - had <= age(step_ns)))
            };
            if self.due_ns.is_some_and(|due| 2 * (due - now) > self.step_ns) {
                continue;
            } else if !self.slots.iter().all(is_fresh) {
                self.unmatched += 1;
                continue;
            }
            let since = |period| self.due_ns.filter(|due| now - due < period).unwrap_or(now) + period;
            self.due_ns = self.period_ns.map(since);
            self.slots.iter_mut().for_each(|slot| slot.is_used = true);
            row[..self.row.len()].copy_from_slice(&self.row);
            return Ok(Some(event));
        }
        Ok(None)
    }
}
