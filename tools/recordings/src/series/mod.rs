//! Turns tables, topics and arrays into ticks: which of them feed the app, at what times, and in what units.
//!
//! Each feed is parsed once, into a spool. The passes that judge it, and the run itself, read that.

mod choose;
mod devices;
mod feed;
mod join;
mod spool;
mod stamps;
mod timing;
mod titles;
mod track;
mod units;

use std::io;
use std::time::Duration;

use tickwell_board::plausibility::Plausibility;
use tickwell_bundle::{App, Quantity};
use tickwell_runtime::Sensor;

pub use self::choose::feeds;
pub use self::feed::{Feed, Sample, Samples};
use self::feed::{Open, bit};
use self::join::{Join, Slot};
use self::spool::Spool;
use self::stamps::Stamps;
use self::timing::{Needs, Timing, rate_text};
use self::track::{Event, Halves, Track};
use self::units::Units;
use crate::bytes::refuse;
use crate::columns::{TimeColumn, TimeUnit};
use crate::flags::{ReadFlags, Remark};
use crate::rows::{Interval, Report, Rows, row_len};

/// Stamps that go back this seldom, and by more than this many intervals, are a clock that started again.
const RESTARTS: u64 = 3;
const LATE_STEPS: i128 = 16;

/// A feed that has been read through.
struct Survey {
    open: Open,
    halves: Halves,
    /// Whether it goes by the times at which a recorder saw its messages.
    is_logged: bool,
    stamps: Stamps,
}

impl Survey {
    fn of(feed: &mut Feed, row_len: usize, remarks: &mut Vec<Remark>) -> io::Result<Self> {
        let (mut samples, mut row, mut halves) = ((feed.open)(false)?, vec![0.0; row_len], Halves::new(feed));
        // Arrays are as quick to read again; and with nowhere to keep a spool, anything is read again.
        let mut spool =
            feed.source.as_ref().and_then(|_| Spool::new(row_len).ok()).filter(|_| !feed.is_piped());
        let (mut stamps, mut is_empty) = (Stamps::default(), true);
        while let Some(sample) = samples.read(&mut row)? {
            halves.add(&sample, &row);
            stamps.add(sample.stamp, sample.number);
            spool.iter_mut().try_for_each(|spool| spool.push(sample, &row))?;
            is_empty = false;
        }
        if is_empty && feed.source.as_ref().is_some_and(|source| !source.filters.is_empty()) {
            refuse!("no row has the value that --where asks for; leave it out to see which there are");
        } else if is_empty {
            refuse!("it has no whole row of samples; record or copy it again");
        }
        remarks.extend(samples.warnings().into_iter().filter(|_| !feed.is_piped()).map(Remark::Warning));
        let open = match spool {
            Some(spool) => spool.finish()?,
            None => std::mem::replace(&mut feed.open, Box::new(|_| refuse!("it has been read"))),
        };
        let mut survey = Self { open, halves, is_logged: false, stamps };
        if survey.halves.are_apart() {
            survey.stamps = survey.stamps(row_len, false)?;
        }
        Ok(survey)
    }

    /// The stamps, or the log times, of the rows that have the leading input.
    fn stamps(&self, row_len: usize, is_logged: bool) -> io::Result<Stamps> {
        let (mut samples, mut row, mut stamps) = ((self.open)(false)?, vec![0.0; row_len], Stamps::default());
        while let Some(sample) = samples.read(&mut row)? {
            if self.halves.given(&sample, &row) & bit(self.halves.lead()) != 0 {
                stamps.add(track::stamp(&sample, is_logged), sample.number);
            }
        }
        Ok(stamps)
    }

    /// Puts a bag's messages in the order of their times, unless their clock started again.
    fn sort(&mut self, row_len: usize) -> io::Result<()> {
        let (Stamps { backwards, furthest_back, least, most, .. }, is_logged) =
            (&self.stamps, self.is_logged);
        let is_restart =
            backwards.count <= RESTARTS && *furthest_back > LATE_STEPS * self.stamps.step().unwrap_or(0);
        if backwards.count == 0
            || (is_restart && !is_logged && self.stamps(row_len, true)?.backwards.count == 0)
        {
            return Ok(());
        }
        let shift = (most - least).max(1).ilog2().saturating_sub(60);
        let key = |it: &Sample| {
            track::stamp(it, is_logged).map_or(0, |it| ((it.billionths - least) >> shift) as i64)
        };
        self.open = Spool::sorted((self.open)(false)?, row_len, key)?;
        self.stamps = self.stamps(row_len, is_logged)?;
        Ok(())
    }
}

/// Lets a bag's topics go by their log times, unless all have stamps of their own, on one clock.
fn choose_clock(feeds: &mut [Feed], surveys: &mut [Survey], row_len: usize) -> io::Result<()> {
    let is_unusable = |(feed, Survey { stamps, .. }): (&Feed, &Survey)| {
        let is_apart =
            |other: &Survey| other.stamps.rows > 1 && other.stamps.least > stamps.most && stamps.rows > 1;
        feed.time.as_ref().is_none_or(|time| {
            time.nanoseconds.is_none() && stamps.flaw("").is_some() && stamps.backwards.count == 0
        }) || stamps.are_unset()
            || surveys.iter().any(is_apart)
    };
    if feeds.iter().zip(&*surveys).any(is_unusable) {
        for (feed, survey) in feeds.iter_mut().zip(surveys).filter(|(feed, _)| feed.is_bag()) {
            feed.time = Some(TimeColumn {
                column: 0,
                nanoseconds: None,
                name: "log_time".into(),
                unit: TimeUnit::Known(1),
            });
            (survey.is_logged, survey.stamps) = (true, survey.stamps(row_len, true)?);
        }
    }
    Ok(())
}

/// Feeds whose times have been judged.
struct Series<'a> {
    app: &'a App,
    feeds: Vec<Feed>,
    surveys: Vec<Survey>,
    timings: Vec<Timing>,
    /// The feed that is the clock.
    clock: usize,
    /// The app's period, if a faster clock is thinned to it.
    thinned_ns: Option<i128>,
}

/// Checks the feeds through, and gives their rows from the beginning. There is at least one.
pub fn rows(
    mut feeds: Vec<Feed>,
    app: &App,
    flags: &ReadFlags,
    report: Report,
    remarks: &mut Vec<Remark>,
) -> io::Result<Rows> {
    let (row_len, is_joined, mut surveys) = (row_len(app), feeds.len() > 1, Vec::new());
    for feed in &mut feeds {
        let source =
            feed.source.as_ref().filter(|_| is_joined || feed.is_bag()).map(|source| source.described());
        let of = source.as_ref().map_or(String::new(), |source| format!(", of {source}"));
        remarks.extend(
            feed.bindings
                .iter()
                .filter(|it| !it.note.is_empty())
                .map(|it| Remark::Note(it.note.clone() + &of)),
        );
        let survey = Survey::of(feed, row_len, remarks);
        surveys.push(
            survey.map_err(|why| {
                io::Error::other(source.map_or(why.to_string(), |it| format!("{it}: {why}")))
            })?,
        );
    }
    if flags.time_column.is_none() {
        choose_clock(&mut feeds, &mut surveys, row_len)?;
    }
    feeds
        .iter()
        .zip(&mut surveys)
        .filter(|(feed, _)| feed.is_bag())
        .try_for_each(|(_, it)| it.sort(row_len))?;
    let mut needs = Needs { app, flags, are_vital: is_joined, is_joined };
    needs.are_vital |= needs.takes(Quantity::Dt) && held_dt(&feeds[0]).is_none();
    let timings = feeds.iter().zip(&surveys).map(|(feed, survey)| needs.judge(feed, &survey.stamps, remarks));
    let timings = timings.collect::<io::Result<Vec<_>>>()?;
    // Rates are integrated, so none of their samples may be lost. Otherwise the fastest feed sets the pace.
    let is_rate = |at: usize| {
        feeds[at].bindings.iter().any(|it| it.input.meaning.quantity == Some(Quantity::AngularRate))
    };
    let rank =
        |&at: &usize| (surveys[at].stamps.rows < 2, !is_rate(at), std::cmp::Reverse(surveys[at].stamps.rows));
    let clock = (0..feeds.len()).min_by_key(rank).unwrap_or(0);
    let period_ns = app.tick.period_ns.map(i128::from).filter(|_| is_joined && !needs.takes(Quantity::Dt));
    let thinned_ns = period_ns.filter(|period_ns| 4 * period_ns > 5 * timings[clock].step_ns);
    Series { app, feeds, surveys, timings, clock, thinned_ns }.rows(flags, report, remarks)
}

fn held_dt(feed: &Feed) -> Option<Interval> {
    feed.bindings
        .iter()
        .find(|it| it.input.meaning.quantity == Some(Quantity::Dt))
        .map(|it| Interval::of(&it.input))
}

impl Series<'_> {
    fn is_joined(&self) -> bool {
        self.feeds.len() > 1 || self.surveys[0].halves.are_apart()
    }

    fn rows(&self, flags: &ReadFlags, report: Report, remarks: &mut Vec<Remark>) -> io::Result<Rows> {
        let (timing, mut row) = (&self.timings[self.clock], vec![0.0; row_len(self.app)]);
        let mut ticks = self.surveys[0].stamps.rows;
        if self.is_joined() {
            let mut ticker = self.open(false)?;
            ticks = std::iter::from_fn(|| ticker.read(&mut row).transpose())
                .try_fold(0, |n, it| it.map(|_| n + 1))?;
            remarks.extend(self.joining(ticks, &ticker)?);
        }
        let pass = |each: &mut dyn FnMut(Duration, &mut [f32])| {
            let (mut ticker, mut row) = (self.open(false)?, row.clone());
            while let Some(time) = ticker.read(&mut row)? {
                each(time, &mut row);
            }
            Ok(())
        };
        let units = Units { feeds: &self.feeds, timing, flags, pass: &pass };
        units.check(remarks)?;
        let (mut ticker, is_piped) = (self.open(true)?, self.feeds[0].is_piped());
        ticker.unchecked = is_piped.then(|| (units.watch(false), report));
        let step_ns = self.thinned_ns.unwrap_or(timing.step_ns);
        let is_timeless = timing.unit_ns.is_none() && step_ns == 0 && held_dt(&self.feeds[0]).is_none();
        let origin_ns = (!is_timeless).then_some(ticker.origin_ns);
        let mut rows = Rows::new(ticker, (!is_piped).then_some(ticks), origin_ns);
        rows.period_ns = u64::try_from(step_ns).ok().filter(|&step_ns| step_ns > 0);
        Ok(rows)
    }

    /// What to say of a join that gave this many ticks.
    fn joining(&self, ticks: u64, ticker: &Ticker) -> io::Result<Vec<Remark>> {
        let name = &self.feeds[self.clock].bindings[self.surveys[self.clock].halves.lead()].input.port.name;
        if ticks == 0 {
            refuse!(
                "its inputs have no samples at the same times\nhelp: choose times on one clock, with --time-column NAME; \
                 or, to pair the rows in order, give --time-column none --rate HZ"
            );
        }
        let thinned =
            self.thinned_ns.map_or(String::new(), |ns| format!(", thinned to {}", rate_text(ns as f64)));
        let mut remarks =
            vec![Remark::Note(format!("the inputs are joined by time, at the samples of `{name}`{thinned}"))];
        if let Events::Joined(Join { unmatched: count @ 1.., .. }) = &ticker.events {
            remarks.push(Remark::Warning(format!(
                "{count} samples of `{name}` are left out: another input has none then"
            )));
        }
        Ok(remarks)
    }

    fn open(&self, follows: bool) -> io::Result<Ticker> {
        let (mut tracks, mut slots) = (Vec::new(), Vec::new());
        for (track, (feed, survey)) in self.feeds.iter().zip(&self.surveys).enumerate() {
            let (halves, timing) = (survey.halves.clone(), self.timings[track].clone());
            for (at, input) in feed.bindings.iter().map(|binding| &binding.input).enumerate() {
                let step_ns = timing.step_ns
                    * i128::from(halves.counts[halves.lead()].div_ceil(halves.counts[at].max(1)));
                let step_ns =
                    input.meaning.effective_unit().filter(|_| survey.stamps.rows > 1).map(|_| step_ns);
                let slot = Slot {
                    track,
                    bit: bit(at),
                    words: input.port.words(),
                    step_ns,
                    time_ns: None,
                    is_used: false,
                };
                slots.insert(if track == self.clock && at == halves.lead() { 0 } else { slots.len() }, slot);
            }
            let (samples, is_logged, held_dt) = ((survey.open)(follows)?, survey.is_logged, held_dt(feed));
            tracks.push(Track {
                samples,
                halves,
                is_logged,
                timing,
                held_dt,
                counter: Default::default(),
                spaced_ns: None,
            });
        }
        let events = match self.is_joined() {
            true => Events::Joined(Join::new(tracks, slots, row_len(self.app), self.thinned_ns)),
            false => Events::Whole(Box::new(tracks.remove(0))),
        };
        let is_held = |name: &String| {
            self.feeds.iter().flat_map(|it| &it.bindings).any(|it| it.input.port.name == *name)
        };
        let derived = |quantity| {
            let inputs = self
                .app
                .inputs
                .iter()
                .filter(|it| it.meaning.quantity == Some(quantity) && !is_held(&it.port.name));
            inputs.map(Interval::of).collect()
        };
        let Timing { step_ns, first_ns, least_ns, .. } = self.timings[self.clock];
        Ok(Ticker {
            events,
            noun: self.feeds[self.clock].noun(),
            step_ns,
            first_ns,
            origin_ns: least_ns.min(0),
            last_ns: None,
            dt: derived(Quantity::Dt),
            ages: derived(Quantity::Age),
            unchecked: None,
        })
    }
}

enum Events {
    Whole(Box<Track>),
    Joined(Join),
}

/// Rows with their times. The step takes intervals from those.
struct Ticker {
    events: Events,
    noun: &'static str,
    step_ns: i128,
    first_ns: i128,
    origin_ns: i128,
    last_ns: Option<i128>,
    dt: Vec<Interval>,
    ages: Vec<Interval>,
    /// For a pipe, whose later rows have not been seen: the watch on their units, and where remarks go.
    unchecked: Option<(Plausibility, Report)>,
}

impl Sensor for Ticker {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Duration>> {
        let event = match &mut self.events {
            Events::Whole(track) => track.read(row)?,
            Events::Joined(join) => join.read(row)?,
        };
        let Some(Event { time_ns, number, .. }) = event else {
            if let (Some((_, report)), Events::Whole(track)) = (&self.unchecked, &mut self.events) {
                track
                    .samples
                    .warnings()
                    .into_iter()
                    .for_each(|it| report(Remark::Warning(format!("/dev/stdin: {it}"))));
            }
            return Ok(None);
        };
        if !self.dt.is_empty() && time_ns.zip(self.last_ns).is_some_and(|(now, last)| now < last) {
            let noun = self.noun;
            refuse!(
                "the times go backwards at {noun} {number}; to space the rows evenly, give --time-column none --rate HZ"
            );
        }
        // Zero leaves the interval to the step. It knows none for the first row, and rejects a row that has no time.
        let dt_ns = time_ns.map_or(f64::NAN, |_| self.last_ns.map_or(self.step_ns as f64, |_| 0.0));
        self.dt.iter().for_each(|dt| dt.set(row, dt_ns));
        self.ages.iter().for_each(|age| age.set(row, 0.0));
        self.last_ns = time_ns.or(self.last_ns);
        let since_ns = self.last_ns.unwrap_or(self.first_ns) - self.origin_ns;
        let time = Duration::from_nanos(since_ns.clamp(0, u64::MAX.into()) as u64);
        if let Some((watch, _)) = &mut self.unchecked
            && let Err(why) = watch.judge(row, time)
        {
            refuse!("{why}\nhelp: give{}", units::fitting_flags(&watch.misfits()));
        }
        Ok(Some(time))
    }

    fn gives_dt(&self) -> bool {
        self.dt.is_empty()
    }
}
