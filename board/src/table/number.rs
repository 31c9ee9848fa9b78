//! Numbers as programs, spreadsheets and people spell them.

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
pub(super) const LONGEST: usize = 96;

/// `cell` in ASCII, with a decimal point and any minus sign in front.
pub(super) fn plain<'a>(cell: &str, decimal_comma: bool, buffer: &'a mut [u8; LONGEST]) -> Option<&'a str> {
    // As accountants write negative numbers.
    let negated = cell.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(cell.strip_suffix('-'));
    let mut length = usize::from(negated.is_some());
    buffer[0] = b'-';
    for c in negated.unwrap_or(cell).chars() {
        let c = match c {
            '−' | '–' => '-',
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
