//! Timestamps, read without a float in between: an `f64` cannot hold today's date in nanoseconds.

use super::number::{LONGEST, plain};

const BILLION: i128 = 1_000_000_000;
/// Digits before the point. With nine after it, a stamp times a unit in nanoseconds still fits an `i128`.
const WHOLE_DIGITS: u32 = 20;

/// A point in time, in the unit of its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Billionths of the unit.
    pub billionths: i128,
    /// Whether it was a date or a time of day, which makes the unit a second.
    pub is_calendar: bool,
}

impl Stamp {
    /// A whole number of units.
    pub fn whole(count: i128) -> Self {
        Self { billionths: count.saturating_mul(BILLION), is_calendar: false }
    }

    /// A number of units, if it is finite and not vast.
    pub fn from_float(count: f64) -> Option<Self> {
        let billionths = || Self::whole(count as i128).billionths + (count.fract() * 1e9).round() as i128;
        (count.abs() < 10_f64.powi(WHOLE_DIGITS as i32))
            .then(|| Self { billionths: billionths(), is_calendar: false })
    }

    /// A decimal number, an ISO 8601 date and time, or a time of day.
    #[inline]
    pub fn parse(cell: &str, decimal_comma: bool) -> Option<Self> {
        let count = (!decimal_comma).then(|| decimal(cell)).flatten();
        match count.or_else(|| decimal(plain(cell, decimal_comma, &mut [0; LONGEST])?)) {
            Some(billionths) => Some(Self { billionths, is_calendar: false }),
            None => calendar(cell).map(|billionths| Self { billionths, is_calendar: true }),
        }
    }

    /// In nanoseconds, rounded, if the unit has `unit_ns` of them.
    #[inline]
    pub fn nanoseconds(self, unit_ns: u64) -> i128 {
        match i128::from(unit_ns) {
            BILLION => self.billionths,
            unit_ns => {
                self.billionths.saturating_mul(unit_ns).saturating_add(BILLION / 2).div_euclid(BILLION)
            }
        }
    }
}

/// Billionths, rounded.
fn decimal(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mut digits, mut shift, mut seen, mut point) = (0_u128, 9_i64, false, false);
    for (at, byte) in unsigned.bytes().enumerate() {
        match byte {
            b'0'..=b'9' if digits < 10_u128.pow(36) => {
                (digits, seen) = (digits * 10 + u128::from(byte - b'0'), true);
                shift -= i64::from(point);
            }
            b'0'..=b'9' if point => {}
            b'.' if !point => point = true,
            b'e' | b'E' => {
                shift += i64::from(unsigned[at + 1..].parse::<i16>().ok()?);
                break;
            }
            _ => return None,
        }
    }
    let scale = 10_u128.checked_pow(u32::try_from(shift.abs()).ok()?);
    let size = match shift {
        0.. => digits.checked_mul(scale?)?,
        _ => scale.map_or(0, |scale| (digits + scale / 2) / scale),
    };
    let size = (seen && size < 10_u128.pow(WHOLE_DIGITS + 9)).then_some(size as i128)?;
    Some(if text.starts_with('-') { -size } else { size })
}

/// Nanoseconds since 1970 in UTC, or since midnight if there is no date.
fn calendar(text: &str) -> Option<i128> {
    // As MATLAB writes a duration.
    if let Some(seconds) = text.strip_suffix(" sec") {
        return decimal(seconds);
    }
    // Which of the day and the month comes first cannot be told, but the time of day is enough for intervals.
    let is_local = |date: &str| {
        let widths = date.split(['/', '.', '-']).map(|part| part.parse::<u16>().map_or(0, |_| part.len()));
        matches!(widths.collect::<Vec<_>>()[..], [1 | 2, 0..=2, 2 | 4])
    };
    let time = text.split_once(' ').filter(|parts| is_local(parts.0)).map_or(text, |parts| parts.1);
    let half =
        [(" AM", 0), (" PM", 12)].into_iter().find_map(|(mark, hour)| Some((time.strip_suffix(mark)?, hour)));
    let mut text = Scanner(half.map_or(time, |half| half.0));
    let has_date = matches!(text.0.as_bytes().get(4), Some(b'-' | b'/' | b'.'))
        && !text.0.as_bytes()[..4].contains(&b':');
    // As spreadsheets show a time: minutes, and seconds with a fraction.
    if let Some((minutes, seconds)) = text.0.split_once(':').filter(|parts| parts.1.contains(['.', ',']))
        && let (Ok(minutes), Some(seconds)) = (minutes.parse::<u16>(), decimal(&seconds.replace(',', ".")))
    {
        return Some(i128::from(minutes) * 60 * BILLION + seconds);
    }
    let days = match has_date {
        true => {
            let year = text.field(4, 0..=9999, &['-', '/', '.'])?;
            let month = text.field(2, 1..=12, &['-', '/', '.'])?;
            days_since_1970(year, month, text.field(2, 1..=31, &['T', 't', ' ', '_'])?)
        }
        // As pandas writes a duration.
        false => match text.0.split_once(" days ") {
            Some((days, rest)) => {
                text.0 = rest;
                days.parse::<u32>().ok()?.into()
            }
            None if text.0.contains(':') => 0,
            None => return None,
        },
    };
    let hour = text.field(2, 0..=99, &[':', '.'])?;
    let hour = half.map_or(hour, |half| hour % 12 + half.1);
    let minute = text.field(2, 0..=59, &[':', '.'])?;
    let seconds = ((days * 24 + hour) * 60 + minute) * 60 + text.field(2, 0..=60, &[])?;
    let fraction = text.fraction(has_date);
    Some((seconds - text.zone_seconds()?) * BILLION + fraction)
}

/// In the proleptic Gregorian calendar, with years that start in March so that a leap day comes last.
fn days_since_1970(year: i128, month: i128, day: i128) -> i128 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469
}

struct Scanner<'a>(&'a str);

impl Scanner<'_> {
    fn digits(&mut self, most: usize) -> &str {
        let (digits, rest) =
            self.0.split_at(self.0.bytes().take(most).take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits
    }

    /// A number of up to `most` digits, and then one of `marks` if there are any.
    fn field(
        &mut self,
        most: usize,
        allowed: std::ops::RangeInclusive<i128>,
        marks: &[char],
    ) -> Option<i128> {
        let value = self.digits(most).parse().ok().filter(|value| allowed.contains(value))?;
        if !marks.is_empty() {
            self.0 = self.0.strip_prefix(marks)?;
        }
        Some(value)
    }

    /// Nanoseconds. Some phones put a colon before them, and after a date that is a count of milliseconds,
    /// which may lack its zeros.
    fn fraction(&mut self, has_date: bool) -> i128 {
        let least = if has_date && self.0.starts_with(':') { 3_usize } else { 0 };
        let Some(rest) = self.0.strip_prefix(['.', ',', ':']) else { return 0 };
        self.0 = rest;
        let digits = self.digits(usize::MAX);
        let zeros = std::iter::repeat_n(b'0', least.saturating_sub(digits.len()));
        let digits = zeros.chain(digits.bytes()).chain([b'0'; 9]).take(9);
        digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'))
    }

    /// How far east of UTC the rest of the text says it is.
    fn zone_seconds(mut self) -> Option<i128> {
        let zone = self.0.trim_start();
        if ["", "Z", "z", "UTC", "GMT"].contains(&zone) {
            return Some(0);
        }
        self.0 = zone.strip_prefix(['+', '-'])?;
        let hours = self.field(2, 0..=23, &[])?;
        self.0 = self.0.strip_prefix(':').unwrap_or(self.0);
        let minutes = if self.0.is_empty() { 0 } else { self.field(2, 0..=59, &[])? };
        self.0.is_empty().then_some((hours * 60 + minutes) * if zone.starts_with('-') { -60 } else { 60 })
    }
}
