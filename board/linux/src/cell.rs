//! Numbers and timestamps as programs, spreadsheets and people spell them, for sensors and recordings alike.
//!
//! A timestamp is read without a float in between: an `f64` cannot hold today's date in nanoseconds.

use jiff::civil::Date;
use jiff::fmt::strtime;

/// What stands in a cell for a value that is not there, in lower case.
const MISSING: [&str; 14] =
    ["", "-", "--", "?", "na", "n/a", "<na>", "nat", "null", "none", "nil", "ovf", "nan(ind)", "-nan(ind)"];

/// The number in `cell`, NaN if the cell marks a missing value, or `None` if it holds anything else.
///
/// Only one decimal mark is taken, since the other may group thousands.
#[inline]
pub fn number(cell: &str, decimal_comma: bool) -> Option<f64> {
    if !decimal_comma && let Ok(value) = cell.parse() {
        return Some(value);
    }
    let mut buffer = [0; LONGEST];
    plain(cell, decimal_comma, &mut buffer).and_then(|text| text.parse().ok()).or_else(|| unusual(cell))
}

/// The plain spelling of a number whose thousands are grouped, or that is in a spreadsheet's marks for text.
pub fn respelled(cell: &str, decimal_comma: bool) -> Option<String> {
    let cell =
        cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell).trim_matches('\'');
    let (mark, other) = if decimal_comma { (',', '.') } else { ('.', ',') };
    let unsigned = cell.trim_start_matches(['-', '+', '−']);
    let whole = unsigned.split(mark).next()?;
    let groups: Vec<&str> =
        whole.split([other, ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’', '_']).collect();
    let is_group = |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped =
        (1..=3).contains(&groups[0].len()) && !whole.starts_with('0') && groups[1..].iter().all(is_group);
    let text = [&cell[..cell.len() - unsigned.len()], &groups.concat(), &unsigned[whole.len()..]].concat();
    let text = plain(&text, decimal_comma, &mut [0; LONGEST])?.to_string();
    ((groups.len() == 1 || is_grouped) && text.parse::<f64>().is_ok()).then_some(text)
}

#[cold]
fn unusual(cell: &str) -> Option<f64> {
    let is_spreadsheet_error = cell.starts_with('#') && (cell.ends_with(['!', '?']) || cell == "#N/A");
    match cell.to_ascii_lowercase().as_str() {
        "true" => Some(1.0),
        "false" => Some(0.0),
        "∞" => Some(f64::INFINITY),
        "-∞" => Some(f64::NEG_INFINITY),
        text => (is_spreadsheet_error || MISSING.contains(&text)).then_some(f64::NAN),
    }
}

/// Bytes in a number that needs respelling.
const LONGEST: usize = 96;

/// `cell` in ASCII, with a decimal point and any minus sign in front.
fn plain<'a>(cell: &str, decimal_comma: bool, buffer: &'a mut [u8; LONGEST]) -> Option<&'a str> {
    // As accountants write negative numbers.
    let negated = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(cell.strip_suffix('-'));
    let mut length = usize::from(negated.is_some());
    buffer[0] = b'-';
    for c in negated.unwrap_or(cell).chars() {
        let c = match c {
            '−' | '–' => '-',
            // Fortran's exponent.
            'D' | 'd' => 'e',
            '！'..='～' => char::from_u32(c as u32 - '！' as u32 + '!' as u32)?,
            c => c,
        };
        *buffer.get_mut(length)? = match c {
            '.' if decimal_comma => return None,
            ',' if decimal_comma && !cell.ends_with(',') => b'.',
            c => u8::try_from(c).ok()?,
        };
        length += 1;
    }
    str::from_utf8(&buffer[..length]).ok()
}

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
    // As MATLAB and pandas write a duration.
    if let Some(seconds) = text.strip_suffix(" sec") {
        return decimal(seconds);
    } else if let Some((days, time)) = text.split_once(" days ") {
        return Some(i128::from(days.parse::<u32>().ok()?) * 86_400 * BILLION + clock(time, false)?);
    }
    let is_date = |date: &str| !date.contains(':') && date.matches(['-', '/', '.']).count() == 2;
    let Some((date, time)) = text.split_once(['T', 't', ' ', '_']).filter(|parts| is_date(parts.0)) else {
        return clock(text, false).filter(|_| text.contains(':'));
    };
    // Unless the year is first, the day cannot be told from the month. The time of day is enough for intervals.
    if date.find(['-', '/', '.']) != Some(4) {
        return clock(time, false);
    }
    let date = Date::strptime("%Y-%m-%d", date.replace(['/', '.'], "-")).ok()?;
    Some(date.duration_since(Date::constant(1970, 1, 1)).as_nanos() + clock(time, true)?)
}

/// Nanoseconds since midnight in UTC. Loggers leave out zeros and let the hours pass 23, which no calendar takes.
fn clock(text: &str, has_date: bool) -> Option<i128> {
    let (time, zone) = text.split_at(text.find([' ', 'Z', 'z', '+', '-']).unwrap_or(text.len()));
    let whole = |digits: &str| digits.parse::<u16>().ok().map(i128::from);
    let parts: Vec<&str> = time.split([':', '.', ',']).collect();
    let (hour, minute, second, fraction) = match (&parts[..], time.matches(':').count()) {
        // As spreadsheets show a time.
        (&[minute, second, fraction], 1) => ("0", minute, second, format!(".{fraction}0")),
        (&[hour, minute, second], _) => (hour, minute, second, "0".into()),
        // Some phones put a colon before a count of milliseconds.
        (&[hour, minute, second, count], 3) if has_date => (hour, minute, second, format!(".{count:0>3}")),
        (&[hour, minute, second, fraction], _) => (hour, minute, second, format!(".{fraction}0")),
        _ => return None,
    };
    let offset =
        |zone| ["%:z", "%z", "%:::z"].iter().find_map(|form| strtime::parse(form, zone).ok()?.offset());
    let (hour, east_s) = match zone.trim_start() {
        "" | "Z" | "z" | "UTC" | "GMT" => (whole(hour)?, 0),
        "AM" => (whole(hour)? % 12, 0),
        "PM" => (whole(hour)? % 12 + 12, 0),
        zone => (whole(hour)?, offset(zone)?.seconds()),
    };
    let seconds = (hour * 60 + whole(minute)?) * 60 + whole(second).filter(|&second| second <= 60)?;
    Some((seconds - i128::from(east_s)) * BILLION + decimal(&fraction)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_take_one_decimal_mark() {
        for cell in ["-1.5", "−1.5", "(1.5)", "1.5-", "-15E-1", "－１．５"] {
            assert_eq!(number(cell, false), Some(-1.5), "{cell}");
        }
        assert_eq!(number("1,5", true), Some(1.5));
        assert!(["", "N/A", "#DIV/0!", "NaN"].iter().all(|cell| number(cell, true).is_some_and(f64::is_nan)));
        for (cell, comma) in
            [("1,5", false), ("1.500", true), ("1.234,5", true), ("about 3", false), ("1e", false)]
        {
            assert_eq!(number(cell, comma), None, "{cell}");
        }
    }

    #[test]
    fn stamps_are_exact() {
        const NOW: i128 = 1_700_000_000_123_456_789;
        let cases = [
            ("1700000000123456789", 1, NOW),
            ("1.700000000123456789e18", 1, NOW),
            ("1700000000123.456789", 1_000_000, NOW),
            ("1700000000.123456789", 1_000_000_000, NOW),
            ("2023-11-14T22:13:20.123456789Z", 1_000_000_000, NOW),
            ("2023-11-14 23:43:20.123456789+01:30", 1_000_000_000, NOW),
            ("2024-02-29T00.00.00.5", 1_000_000_000, 1_709_164_800_500_000_000),
            ("2023.11.14 22:13:20.123456789", 1_000_000_000, NOW),
            ("1970-1-1 0:0:7:5", 1_000_000_000, 7_005_000_000),
            ("05-Jan-2024 12:00:01.5 AM", 1_000_000_000, 1_500_000_000),
            ("1:00:00 PM", 1_000_000_000, 46_800_000_000_000),
            ("12:30.50", 1_000_000_000, 750_500_000_000),
            ("0.005 sec", 1_000_000_000, 5_000_000),
            ("0 days 00:01:01.25", 1_000_000_000, 61_250_000_000),
            ("0.30000000000000004", 1_000_000_000, 300_000_000),
            ("-4.9999999999e-3", 1_000_000_000, -5_000_000),
        ];
        for (cell, unit_ns, wanted) in cases {
            assert_eq!(
                Stamp::parse(cell, false).map(|stamp| stamp.nanoseconds(unit_ns)),
                Some(wanted),
                "{cell}"
            );
        }
        for cell in ["", ".", "nan", "1e99", "01/02/2024", "2024-13-01 00:00:00", "1:2:3 noon"] {
            assert_eq!(Stamp::parse(cell, false), None, "{cell}");
        }
    }
}
