//! Judges a recording's timestamps: what they count, and whether intervals can be taken from them.
//!
//! An app that takes intervals is never given doubtful ones. For any other, times only label the outputs, so
//! their faults are warnings.

use std::ops::Range;

use tickwell_board::table::{Stamp, TimeColumn, TimeUnit};
use tickwell_bundle::{App, Quantity};

use super::ReadFlags;
use super::input::Remarks;

const BILLION: i128 = 1_000_000_000;
const SECOND_NS: u64 = 1_000_000_000;
const UNITS_NS: [u64; 4] = [SECOND_NS, 1_000_000, 1_000, 1];
/// How many intervals the usual one is the median of.
const STEPS: usize = 1024;
/// An IMU's interval. Its ends are less than a thousandfold apart, so one unit fits at most.
const IMU_STEP_S: Range<f64> = 0.000_249..0.099;
const POSSIBLE_IMU_STEP_S: Range<f64> = 0.000_02..0.5;
/// Seconds since 1970, from 2001 to 2100.
const TODAY_S: Range<f64> = 1e9..4.1e9;
/// How far from the app's period an interval may be, and still be taken for it.
const PERIOD_RATIO: f64 = 4.0;
/// How much longer than its short intervals one sensor's long ones may be.
const BURST_RATIO: i128 = 10;
const GIVE_RATE: &str = "to space the rows evenly instead, give --rate HZ";

/// Makes one rising count of a 32-bit counter that overflows, or of a time of day that passes midnight.
#[derive(Default)]
pub struct Counter {
    last: i128,
    carried: i128,
}

impl Counter {
    #[inline]
    pub fn unwrapped(&mut self, stamp: Stamp) -> Stamp {
        let (now, turn) =
            (stamp.billionths, if stamp.is_calendar { 86_400 * BILLION } else { BILLION << 32 });
        if now >= 0 && self.last < turn && self.last - now > turn - (turn >> 5) {
            self.carried += turn;
        }
        self.last = now;
        Stamp { billionths: now + self.carried, ..stamp }
    }
}

/// How often something was seen, and where first.
#[derive(Default)]
struct Seen {
    count: u64,
    first: String,
}

impl Seen {
    fn add(&mut self, place: impl FnOnce() -> String) {
        if self.count == 0 {
            self.first = place();
        }
        self.count += 1;
    }
}

/// What a pass over the stamps found.
#[derive(Default)]
pub struct Stamps {
    counter: Counter,
    rows: u64,
    first: Option<Stamp>,
    last: i128,
    least: i128,
    most: i128,
    steps: Vec<i128>,
    missing: Seen,
    repeated: Seen,
    backwards: Seen,
}

/// What the times are wanted for.
pub struct Needs<'a> {
    pub app: &'a App,
    pub flags: &'a ReadFlags,
    /// Whether an input is to be worked out from them.
    pub dt: bool,
}

/// How the stamps are to be read.
#[derive(Clone, Copy)]
pub struct Timing {
    pub unit_ns: u64,
    pub step_ns: i128,
    pub first_ns: i128,
    pub least_ns: i128,
}

impl Stamps {
    #[inline]
    pub fn add(&mut self, stamp: Option<Stamp>, place: impl FnOnce() -> String) {
        self.rows += 1;
        let Some(stamp) = stamp.map(|stamp| self.counter.unwrapped(stamp)) else {
            return self.missing.add(place);
        };
        let now = stamp.billionths;
        match now - self.last {
            _ if self.first.is_none() => (self.first, self.least, self.most) = (Some(stamp), now, now),
            0 => self.repeated.add(place),
            ..0 => self.backwards.add(place),
            step if self.steps.len() < STEPS => self.steps.push(step),
            _ => {}
        }
        (self.last, self.least, self.most) = (now, self.least.min(now), self.most.max(now));
    }

    /// `None` if the rows are to be spaced by the app's period.
    pub fn judge(
        mut self,
        column: Option<&TimeColumn>,
        needs: &Needs<'_>,
        remarks: &mut Remarks,
    ) -> Result<Option<Timing>, String> {
        let Some(column) = column else { return needs.untimed(remarks).map(|()| None) };
        let name = column.name.escape_debug().to_string();
        if let Some(flaw) = self.flaw() {
            let flaw = format!("the times in `{name}` {flaw}");
            if needs.flags.has_rate {
                remarks.warnings.push(format!("{flaw}; going by --rate instead"));
                return Ok(None);
            } else if needs.dt {
                return Err(format!(
                    "{flaw}\nhelp: {GIVE_RATE}; or choose other times, with --time-column NAME"
                ));
            }
            remarks.warnings.push(format!("{flaw}; {GIVE_RATE}"));
        } else if let Seen { count: count @ 1.., first } = &self.repeated {
            remarks
                .warnings
                .push(format!("`{name}` repeats a time in {count} of its rows, first at {first}"));
        }
        let Some(first) = self.first else { return Ok(None) };
        if let Seen { count: count @ 1.., first } = &self.missing {
            remarks.warnings.push(format!("`{name}` has no time in {count} of its rows, first at {first}"));
        }
        self.steps.sort_unstable();
        let share = |tenths: usize| self.steps[self.steps.len() * tenths / 10];
        if needs.dt && self.steps.len() >= 16 && share(9) > BURST_RATIO * share(3) {
            remarks.warnings.push(format!(
                "the times in `{name}` come in bursts; if the rows of several sensors alternate, keep one's; if these \
                 are times of arrival, give --time-column none --rate HZ"
            ));
        }
        let step = self.steps.get(self.steps.len().saturating_sub(1) / 2).copied();
        let (unit_ns, basis) = needs.unit(column, first, step)?;
        let ns = |billionths| Stamp { billionths, ..first }.nanoseconds(unit_ns);
        if ns(self.most).saturating_sub(ns(self.least).min(0)) > u64::MAX.into() {
            return Err(format!(
                "the times in `{name}`, taken as {}, pass the limit of 584 years\nhelp: give --time-unit s, ms, us or ns",
                unit_name(unit_ns)
            ));
        }
        let step_ns = step.map_or(needs.app.tick.period_ns.unwrap_or(0).into(), ns);
        let rate = if step.is_some() { format!(": {}", rate_text(step_ns as f64)) } else { String::new() };
        remarks.notes.push(format!("time from `{name}` {basis} {}{rate}", unit_name(unit_ns)));
        remarks.warnings.extend(step.and_then(|_| needs.other_rate(step_ns as f64)));
        Ok(Some(Timing { unit_ns, step_ns, first_ns: ns(first.billionths), least_ns: ns(self.least) }))
    }

    /// Why no intervals can be taken from them.
    fn flaw(&self) -> Option<String> {
        let Self { rows, missing, repeated, backwards, .. } = self;
        Some(if missing.count * 2 > *rows {
            format!("are neither numbers nor ISO 8601 dates, as at {}", missing.first)
        } else if backwards.count > 0 {
            format!("go backwards at {}; sort the rows, or split the file there", backwards.first)
        } else if repeated.count > 0 && self.steps.is_empty() {
            "are all equal, as when they are saved with too few digits".into()
        } else if repeated.count > (rows / 10).max(1) {
            format!(
                "are too coarse, or those of several sensors: {} of {rows} repeat the one before, first at {}",
                repeated.count, repeated.first
            )
        } else {
            return None;
        })
    }
}

fn unit_name(unit_ns: u64) -> String {
    let name = UNITS_NS.iter().zip(["s", "ms", "us", "ns"]).find(|unit| *unit.0 == unit_ns);
    name.map_or_else(|| format!("units of {} s", unit_ns as f64 / 1e9), |unit| unit.1.into())
}

fn rate_text(step_ns: f64) -> String {
    let rate_hz = 1e9 / step_ns;
    format!("{} Hz", format!("{rate_hz:.3e}").parse().unwrap_or(rate_hz))
}

impl Needs<'_> {
    fn takes(&self, any: &[Quantity]) -> bool {
        self.app
            .inputs
            .iter()
            .any(|input| input.meaning.quantity.is_some_and(|quantity| any.contains(&quantity)))
    }

    fn is_imu(&self) -> bool {
        self.takes(&[Quantity::Acceleration, Quantity::AngularRate])
    }

    /// Checks that the app can do without times.
    fn untimed(&self, remarks: &mut Remarks) -> Result<(), String> {
        match self.app.tick.period_ns.map(|period| rate_text(period as f64)) {
            _ if !self.dt => {}
            Some(rate) if self.flags.has_rate => remarks.notes.push(format!("time from --rate: {rate}")),
            Some(rate) => remarks.warnings.push(format!(
                "it has no times, so its rows are taken to come at the app's rate of {rate}; if they do not, \
                 give --rate HZ or --time-column NAME"
            )),
            None => {
                return Err(format!(
                    "it has no times, and the app takes the interval between samples\nhelp: give --time-column NAME; \
                     or, {GIVE_RATE}"
                ));
            }
        }
        Ok(())
    }

    /// A warning, if the rate is unlikely for the sensor, or the model is not told the interval and assumes another.
    fn other_rate(&self, step_ns: f64) -> Option<String> {
        if self.is_imu() && !POSSIBLE_IMU_STEP_S.contains(&(step_ns / 1e9)) {
            return Some(format!(
                "{} is an unlikely rate for an IMU; if the times count something else, give --time-unit",
                rate_text(step_ns)
            ));
        }
        let period_ns = self.app.tick.period_ns? as f64;
        let is_other = !(0.8..1.25).contains(&(step_ns / period_ns));
        (is_other && !self.flags.has_rate && !self.takes(&[Quantity::Dt])).then(|| {
            let (found, wanted) = (rate_text(step_ns), rate_text(period_ns));
            format!("its rows come at {found}, and the app is made for {wanted}; each row is still one tick")
        })
    }

    /// The unit of the stamps, and how it is known. `step` is their usual interval, in billionths.
    fn unit(
        &self,
        column: &TimeColumn,
        first: Stamp,
        step: Option<i128>,
    ) -> Result<(u64, &'static str), String> {
        let candidates = match self.flags.time_unit.map_or(column.unit, TimeUnit::Known) {
            _ if first.is_calendar => return Ok((SECOND_NS, "as a clock time, in")),
            TimeUnit::Known(unit_ns) => return Ok((unit_ns, "in")),
            TimeUnit::SampleTimeFine => &[100_000, 1_000][..],
            TimeUnit::Unknown if self.dt => {
                let name = column.name.escape_debug();
                return Err(format!(
                    "the unit of `{name}` is not known\nhelp: give --time-unit, with s, ms, us or ns, or a multiple such as 100us"
                ));
            }
            TimeUnit::Unstated | TimeUnit::Unknown => &UNITS_NS[..],
        };
        let only = |value: i128, fits: &dyn Fn(f64) -> bool| {
            let mut fitting =
                candidates.iter().filter(|&&unit_ns| fits(value as f64 * unit_ns as f64 / 1e18));
            fitting.next().filter(|_| fitting.next().is_none()).copied()
        };
        let is_imu = self.is_imu();
        let by_period = || {
            let period_s = self.app.tick.period_ns? as f64 / 1e9;
            only(step?, &|step_s| (1.0 / PERIOD_RATIO..=PERIOD_RATIO).contains(&(step_s / period_s)))
        };
        // Steps of one may well count rows, and steps of a half may be a slow sensor's seconds.
        let by_imu = || {
            only(step.filter(|step| is_imu && !(BILLION / 5..=BILLION).contains(step))?, &|s| {
                IMU_STEP_S.contains(&s)
            })
        };
        let by_date = || only(first.billionths, &|seconds| TODAY_S.contains(&seconds));
        let by_default = || {
            let is_safe = step.is_none_or(|step| step < BILLION / 5 || (!is_imu && step % BILLION != 0));
            (is_safe || !self.dt).then_some(SECOND_NS)
        };
        let unit_ns = by_period().or_else(by_imu).or_else(by_date).or_else(by_default);
        unit_ns.map(|unit_ns| (unit_ns, "with no unit stated, taken as")).ok_or_else(|| {
            format!(
                "the times in `{}` rise by {} a row, which leaves their unit ambiguous\nhelp: give --time-unit s, \
                 ms, us or ns; or, if they count rows, --time-column none --rate HZ",
                column.name.escape_debug(),
                step.unwrap_or(0) as f64 / 1e9
            )
        })
    }
}
