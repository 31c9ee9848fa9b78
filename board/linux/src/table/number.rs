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
