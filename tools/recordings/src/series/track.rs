//! A feed that has been read through, and put in the order of its times.

use std::io;

use tickwell_board::cell::Stamp;

use super::feed::{Feed, Sample, bit};
use super::halves::Halves;
use super::spool::Spool;
use super::stamps::Stamps;
use super::timing::Timing;
use crate::bytes::refuse;
use crate::columns::{TimeColumn, TimeUnit};
use crate::flags::Remark;

/// Stamps that go back this seldom, and by more than this many intervals, are a clock that started again.
const RESTARTS: u64 = 3;
const LATE_STEPS: i128 = 16;

pub struct Track {
    pub feed: Feed,
    pub halves: Halves,
    pub stamps: Stamps,
    pub timing: Timing,
    pub row_len: usize,
    /// Whether it goes by the times at which a recorder saw its messages.
    is_logged: bool,
}

impl Track {
    pub fn read(mut feed: Feed, row_len: usize, remarks: &mut Vec<Remark>) -> io::Result<Self> {
        let (mut samples, mut row) = ((feed.open)(false)?, vec![0.0; row_len]);
        let (mut halves, mut stamps) = (Halves::new(&feed), Stamps::default());
        // Arrays are as quick to read again; and with nowhere to keep a spool, anything is read again.
        let mut spool = Spool::new(row_len).ok().filter(|_| feed.source.is_some() && !feed.is_piped());
        while let Some(sample) = samples.read(&mut row)? {
            halves.add(&sample, &row);
            stamps.add(sample.stamp, sample.number);
            spool.iter_mut().try_for_each(|spool| spool.push(sample, &row))?;
        }
        if stamps.rows == 0 && feed.source.as_ref().is_some_and(|source| !source.filters.is_empty()) {
            refuse!("no row has the value that --where asks for; leave it out to see which there are");
        } else if stamps.rows == 0 {
            refuse!("it has no whole row of samples; record or copy it again");
        }
        remarks.extend(samples.warnings().into_iter().filter(|_| !feed.is_piped()).map(Remark::Warning));
        if let Some(spool) = spool {
            feed.open = spool.finish()?;
        }
        let mut track = Self { feed, halves, stamps, timing: Timing::default(), row_len, is_logged: false };
        if track.halves.are_apart() {
            track.stamps = track.stamps(Self::stamp)?;
        }
        Ok(track)
    }

    pub fn stamp(&self, sample: &Sample) -> Option<Stamp> {
        if self.is_logged { self.log_time(sample) } else { sample.stamp }
    }

    fn log_time(&self, sample: &Sample) -> Option<Stamp> {
        Some(Stamp::whole(sample.logged_ns.into()))
    }

    /// One kind of time, in the rows that have the leading input.
    fn stamps(&self, time: fn(&Self, &Sample) -> Option<Stamp>) -> io::Result<Stamps> {
        let (mut samples, mut row) = ((self.feed.open)(false)?, vec![0.0; self.row_len]);
        let mut stamps = Stamps::default();
        while let Some(sample) = samples.read(&mut row)? {
            if self.halves.given(&sample, &row) & bit(self.halves.lead()) != 0 {
                stamps.add(time(self, &sample), sample.number);
            }
        }
        Ok(stamps)
    }

    /// Whether its messages have stamps of their own, on the same clock as the others'.
    pub fn is_stamped(&self, all: &[Self]) -> bool {
        let Self { feed, stamps, .. } = self;
        let is_later = |it: &Self| it.stamps.rows.min(stamps.rows) > 1 && it.stamps.least > stamps.most;
        // A header's stamp is a time whatever its flaws. Another field may be anything.
        let is_header = feed.time.as_ref().is_some_and(|time| time.nanoseconds.is_some());
        let is_time = is_header || stamps.flaw("").is_none() || stamps.backwards.count > 0;
        is_time && !stamps.are_unset() && !all.iter().any(is_later)
    }

    pub fn go_by_log_time(&mut self) -> io::Result<()> {
        let (name, unit) = ("log_time".into(), TimeUnit::Known(1));
        self.feed.time = Some(TimeColumn { column: 0, nanoseconds: None, name, unit });
        (self.is_logged, self.stamps) = (true, self.stamps(Self::log_time)?);
        Ok(())
    }

    /// Puts a bag's messages in the order of their times, unless their clock started again.
    pub fn sort(&mut self) -> io::Result<()> {
        let Stamps { backwards, furthest_back, least, most, .. } = self.stamps;
        let is_far = furthest_back > LATE_STEPS * self.stamps.step().unwrap_or(0);
        let may_restart = is_far && backwards.count <= RESTARTS;
        if backwards.count == 0 || (may_restart && self.stamps(Self::log_time)?.backwards.count == 0) {
            return Ok(());
        }
        let shift = (most - least).max(1).ilog2().saturating_sub(60);
        let key = |it: &Sample| self.stamp(it).map_or(0, |it| ((it.billionths - least) >> shift) as i64);
        self.feed.open = Spool::sorted((self.feed.open)(false)?, self.row_len, key)?;
        self.stamps = self.stamps(Self::stamp)?;
        Ok(())
    }
}
