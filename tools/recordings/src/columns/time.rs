//! Finds the column that holds each row's time.

use tickwell_board::cell::Stamp;
use tickwell_board::columns::{Heading, is_unit};
use tickwell_bundle::units::{self, Dimension, Unit};

const TIMES: &str = "timestamp timestamps time times stamp ts epoch epoc elapsed datetime uptime zeit temps tiempo tempo 时间 時間";
/// Words that make it a span or a setting, and not a point in time.
const OTHER: &str = "dt delta diff interval duration period step offset zone latency integral relative";
const RECEIVED: &str = "host pc recv received receive arrival logging";
const FRACTIONS: &str = "nanosec nanosecs nsec nsecs nanoseconds nanos";

/// Where a table keeps its time.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeColumn {
    /// Counted from 0.
    pub column: usize,
    /// A column of nanoseconds to add, as ROS has beside its whole seconds.
    pub nanoseconds: Option<usize>,
    /// Its heading.
    pub name: String,
    /// What it counts.
    pub unit: TimeUnit,
}

/// How a column's values go from row to row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trend {
    /// There are none.
    Blank,
    /// They are all zero.
    Zero,
    /// They do not rise.
    Other,
    /// They rise by one, as an index does.
    Counts,
    /// They rise, and are whole numbers.
    Whole,
    /// They rise, and are dates or have fractions.
    Fine,
}

impl Trend {
    pub fn rises(self) -> bool {
        matches!(self, Self::Counts | Self::Whole | Self::Fine)
    }

    /// A tenth of the steps may be out of line.
    pub fn of(stamps: impl Iterator<Item = Stamp>) -> Self {
        let (stamps, one): (Vec<Stamp>, _) = (stamps.collect(), Stamp::whole(1).billionths);
        let steps = || stamps.windows(2).map(|pair| pair[1].billionths - pair[0].billionths);
        if stamps.iter().all(|stamp| stamp.billionths == 0) {
            if stamps.is_empty() { Self::Blank } else { Self::Zero }
        } else if stamps.len() < 2 || steps().filter(|&step| step <= 0).count() > stamps.len() / 10 {
            Self::Other
        } else if stamps.iter().any(|stamp| stamp.is_calendar || stamp.billionths % one != 0) {
            Self::Fine
        } else if steps().all(|step| step == one) {
            Self::Counts
        } else {
            Self::Whole
        }
    }
}

/// What a time column counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    /// This many nanoseconds.
    Known(u64),
    /// The heading does not say.
    Unstated,
    /// The heading has a unit that is not known, such as `ticks`.
    Unknown,
    /// A time that is called fine counts 100 µs or 1 µs.
    Fine,
}

/// The unit, also where it is run together with the name, as in `timems`.
fn stated(heading: &Heading<'_>) -> Option<&'static Unit> {
    let fused = |word: &String| {
        let rest = ["timestamp", "time", "t"].iter().find_map(|name| word.strip_prefix(name))?;
        units::find(rest, Some(Dimension::Time)).filter(|_| rest.len() > 1)
    };
    heading.unit(Dimension::Time).ok().flatten().or_else(|| heading.words.iter().find_map(fused))
}

/// The column at `column`, taken as the time.
pub(super) fn at(headings: &[Heading<'_>], column: usize) -> TimeColumn {
    let heading = &headings[column];
    let unit = match stated(heading) {
        Some(unit) => TimeUnit::Known((unit.si * 1e9).round() as u64),
        None if heading.key().ends_with("timefine") => TimeUnit::Fine,
        None => match heading.bracketed.filter(|text| is_unit(text)) {
            Some(text) => units::size(text, Dimension::Time)
                .filter(|size| (1e-9..=60.0).contains(size))
                .map_or(TimeUnit::Unknown, |size| TimeUnit::Known((size * 1e9).round() as u64)),
            None => TimeUnit::Unstated,
        },
    };
    TimeColumn { column, nanoseconds: fraction(headings, heading), name: heading.text.into(), unit }
}

fn fraction(headings: &[Heading<'_>], whole: &Heading<'_>) -> Option<usize> {
    let (last, stem) = whole.words.split_last()?;
    ["sec", "secs", "seconds"].contains(&last.as_str()).then_some(())?;
    let keys: Vec<String> = FRACTIONS.split(' ').map(|name| stem.concat() + name).collect();
    headings.iter().position(|other| keys.contains(&other.words.concat()))
}

/// The likeliest time column. Loggers often write one time in several forms, so of equals it is the first.
pub(super) fn find(headings: &[Heading<'_>], trends: &[Trend]) -> Option<TimeColumn> {
    let fractions: Vec<usize> = headings.iter().filter_map(|heading| fraction(headings, heading)).collect();
    let rank = |column: usize, heading: &Heading<'_>| {
        let (key, has_unit) = (heading.key(), stated(heading).is_some());
        let (trend, is_pair) = (trends.get(column), fraction(headings, heading).is_some());
        let rises = is_pair || trend.is_some_and(|trend| trend.rises());
        let is_bare_unit = units::find(&key, Some(Dimension::Time)).is_some_and(|unit| unit.si <= 1.0);
        let is_letter = key == "t"
            || (has_unit && heading.words.len() == 1 && key.starts_with('t'))
            || heading
                .key_without_unit(Dimension::Time)
                .is_some_and(|key| ["t", "tick", "ticks", "clock"].contains(&key.as_str()));
        let is_named =
            heading.has(TIMES) || key.ends_with("timefine") || (key.starts_with("time") && has_unit);
        let is_fraction = fractions.contains(&column) || (heading.has(FRACTIONS) && heading.has("stamp"));
        if is_fraction || heading.unit(Dimension::Time).is_err() && !is_named {
            return None;
        }
        let is_called = !heading.has(OTHER) && (is_named || is_letter || is_bare_unit || is_pair);
        // With a name that leaves doubt, as `time_step` or pandas's empty one does, the values decide.
        let is_hinted = is_named || key.ends_with("time") || (has_unit && heading.bracketed.is_some());
        let is_axis = column == 0 && ["", "index", "unnamed_0", "date", "xvalue"].contains(&key.as_str());
        let is_shown = match trend {
            Some(Trend::Fine) => is_hinted || is_axis,
            Some(Trend::Whole) => is_hinted,
            _ => false,
        };
        // The sensor's own stamp is better than the time at which a recorder saw the message.
        let is_header = heading.has("header");
        let order = (!rises, !is_called, !is_header, heading.has(RECEIVED), !has_unit, !is_named);
        (is_called || is_shown).then_some(order)
    };
    let ranked =
        headings.iter().enumerate().filter_map(|(column, heading)| Some((rank(column, heading)?, column)));
    ranked.min().map(|(_, column)| at(headings, column))
}
