//! Rows that may carry timestamps, whatever file they come from: one pass to check them, and one to feed them.

use std::io;
use std::time::Duration;

use tickwell_board::table::{Binding, Stamp, TimeColumn};
use tickwell_bundle::{App, Dtype, Input, Quantity};
use tickwell_runtime::Sensor;

use super::input::{Clock, Remarks};
use super::plausible::Magnitudes;
use super::timing::{Counter, Needs, Stamps};
use super::{ReadFlags, Rows};
use crate::{note, npz};

/// One pass over a file's rows.
pub trait Samples: Send + 'static {
    /// Fills the inputs that the file holds, and gives the row's stamp if it has one. `None` is the end.
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Option<Stamp>>>;

    /// Where the latest row lies, as in `line 12`.
    fn place(&self) -> String;

    /// Lets this pass go on beyond the rows that were checked, and says whether any may follow them.
    fn follow(&mut self) -> bool {
        false
    }

    /// What was left out, once the end is reached.
    fn warnings(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// How many floats hold all the inputs.
pub fn row_len(app: &App) -> usize {
    app.inputs.iter().map(|input| input.port.offset + input.port.elements()).max().unwrap_or(0)
}

/// One column on its way to one element.
#[derive(Clone, Copy)]
pub struct Feed {
    pub column: usize,
    slot: usize,
    factor: f64,
    dtype: Dtype,
}

impl Feed {
    /// A binding's feeds, in the order of their columns.
    pub fn all(binding: &Binding, app: &App) -> Vec<Self> {
        let feed = |feed: &tickwell_board::table::Feed| {
            let mut ports = app.inputs.iter().map(|input| &input.port);
            let port = ports.find(|port| (port.offset..port.offset + port.elements()).contains(&feed.slot));
            let dtype = port.map_or(Dtype::F32, |port| port.dtype);
            Self { column: feed.column, slot: feed.slot, factor: feed.factor, dtype }
        };
        let mut feeds: Vec<Self> = binding.feeds.iter().map(feed).collect();
        feeds.sort_by_key(|feed| feed.column);
        feeds
    }

    #[inline]
    pub fn set(&self, row: &mut [f32], value: f64) -> io::Result<()> {
        row[self.slot] = npz::narrow(self.dtype, value * self.factor)?;
        Ok(())
    }
}

/// An input that holds a duration.
#[derive(Clone, Copy)]
struct Interval {
    slot: usize,
    unit_ns: f64,
}

/// How a file's rows become ticks.
pub struct Series<'a> {
    pub app: &'a App,
    pub flags: &'a ReadFlags,
    pub time: Option<TimeColumn>,
    /// Whether the file holds an input.
    pub holds: &'a dyn Fn(&Input) -> bool,
}

impl Series<'_> {
    /// For a file whose columns are bound by its header.
    pub fn bound<S: Samples>(
        app: &App,
        flags: &ReadFlags,
        binding: Binding,
        remarks: &mut Remarks,
        open: impl Fn() -> io::Result<S>,
    ) -> io::Result<Rows> {
        let Binding { feeds, time, notes, .. } = binding;
        remarks.notes.extend(notes);
        let holds = |input: &Input| feeds.iter().any(|feed| feed.slot == input.port.offset);
        Series { app, flags, time, holds: &holds }.rows(None, remarks, open)
    }

    /// `ticks` is the number of rows, if they are known to be whole.
    pub fn rows<S: Samples>(
        self,
        ticks: Option<u64>,
        remarks: &mut Remarks,
        open: impl Fn() -> io::Result<S>,
    ) -> io::Result<Rows> {
        let (mut stamps, mut magnitudes) = (Stamps::default(), Magnitudes::new(self.app));
        let (ticks, left_out) = match ticks.filter(|_| self.time.is_none() && magnitudes.is_idle()) {
            Some(ticks) => (ticks, Vec::new()),
            None => self.survey(open()?, &mut stamps, &mut magnitudes)?,
        };
        let mut samples = open()?;
        let is_stream = samples.follow();
        if !is_stream {
            remarks.warnings.extend(left_out);
        }
        let (dt, ages) = (self.intervals(Quantity::Dt, false), self.intervals(Quantity::Age, false));
        let given_dt = self.intervals(Quantity::Dt, true).first().copied();
        let needs = Needs { app: self.app, flags: self.flags, dt: !dt.is_empty() };
        let timing = stamps.judge(self.time.as_ref(), &needs, remarks).map_err(io::Error::other)?;
        remarks.warnings.extend(magnitudes.warnings());
        let (step_ns, origin_ns) = match timing {
            Some(timing) => (timing.step_ns, timing.least_ns.min(0)),
            None => (self.app.tick.period_ns.unwrap_or(0).into(), 0),
        };
        let is_timeless = timing.is_none() && step_ns == 0 && given_dt.is_none();
        let timed = Timed {
            samples,
            unit_ns: timing.map(|timing| timing.unit_ns),
            counter: Counter::default(),
            first_ns: timing.map_or(0, |timing| timing.first_ns),
            last_ns: None,
            origin_ns,
            step_ns,
            given_dt,
            dt,
            ages,
        };
        let clock = if is_timeless { Clock::None } else { Clock::From { origin_ns } };
        let mut rows = Rows::new(timed, if is_stream { u64::MAX } else { ticks }, clock);
        rows.period_ns = u64::try_from(step_ns).ok().filter(|&step_ns| step_ns > 0);
        Ok(rows)
    }

    /// Gives the number of rows, and what was left out.
    fn survey(
        &self,
        mut samples: impl Samples,
        stamps: &mut Stamps,
        magnitudes: &mut Magnitudes,
    ) -> io::Result<(u64, Vec<String>)> {
        let (mut row, mut ticks) = (vec![0.0; row_len(self.app)], 0);
        while let Some(stamp) = samples.read(&mut row)? {
            stamps.add(stamp, || samples.place());
            magnitudes.add(&row);
            ticks += 1;
        }
        match ticks {
            0 => Err(io::Error::other("it has no whole row of samples; record or copy it again")),
            _ => Ok((ticks, samples.warnings())),
        }
    }

    fn intervals(&self, quantity: Quantity, is_held: bool) -> Vec<Interval> {
        let is_wanted =
            |input: &&Input| input.meaning.quantity == Some(quantity) && (self.holds)(input) == is_held;
        let interval = |input: &Input| Interval {
            slot: input.port.offset,
            unit_ns: input.meaning.effective_unit().map_or(1.0, |unit| unit.si) * 1e9,
        };
        self.app.inputs.iter().filter(is_wanted).map(interval).collect()
    }
}

/// Samples with their times, and with the inputs that follow from those.
struct Timed<S> {
    samples: S,
    /// What the stamps count, if they are used.
    unit_ns: Option<u64>,
    counter: Counter,
    first_ns: i128,
    last_ns: Option<i128>,
    origin_ns: i128,
    /// The usual interval, which the first row is given too.
    step_ns: i128,
    /// An interval that the file holds. Without stamps, the times are its sum.
    given_dt: Option<Interval>,
    dt: Vec<Interval>,
    ages: Vec<Interval>,
}

impl<S: Samples> Sensor for Timed<S> {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Duration>> {
        // Only a stream is read to its end, or has rows that were not checked.
        let Some(stamp) = self.samples.read(row)? else {
            self.samples.warnings().iter().for_each(|text| note!("warning: /dev/stdin: {text}"));
            return Ok(None);
        };
        let time_ns = match self.unit_ns {
            Some(unit_ns) => stamp.map(|stamp| self.counter.unwrapped(stamp).nanoseconds(unit_ns)),
            None => {
                let given = |dt: Interval| i128::from((f64::from(row[dt.slot]) * dt.unit_ns).round() as u64);
                Some(self.last_ns.map_or(0, |last| last + self.given_dt.map_or(self.step_ns, given)))
            }
        };
        // A row with no time has no interval either, so an app that takes one rejects the tick.
        let dt_ns =
            time_ns.map_or(f64::NAN, |time| self.last_ns.map_or(self.step_ns, |last| time - last) as f64);
        if dt_ns < 0.0 && !self.dt.is_empty() {
            return Err(io::Error::other(format!(
                "the times go backwards at {}; to space the rows evenly, give --time-column none --rate HZ",
                self.samples.place()
            )));
        }
        self.dt.iter().for_each(|dt| row[dt.slot] = (dt_ns / dt.unit_ns) as f32);
        self.ages.iter().for_each(|age| row[age.slot] = 0.0);
        self.last_ns = time_ns.or(self.last_ns);
        let since_ns = self.last_ns.unwrap_or(self.first_ns) - self.origin_ns;
        Ok(Some(Duration::from_nanos(since_ns.clamp(0, u64::MAX.into()) as u64)))
    }
}
