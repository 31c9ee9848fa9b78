//! Durations, sizes, shapes and names as people write and read them: in a manifest, a flag or a message.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::limits;

const TIME: [(&str, f64); 8] = [
    ("ns", 1.0),
    ("us", 1e3),
    ("µs", 1e3),
    ("μs", 1e3),
    ("ms", 1e6),
    ("s", 1e9),
    ("min", 60e9),
    ("h", 3600e9),
];
const SIZE: [(&str, f64); 11] = [
    ("", 1.0),
    ("B", 1.0),
    ("kB", 1e3),
    ("KB", 1e3),
    ("MB", 1e6),
    ("GB", 1e9),
    ("TB", 1e12),
    ("KiB", (1u64 << 10) as f64),
    ("MiB", (1u64 << 20) as f64),
    ("GiB", (1u64 << 30) as f64),
    ("TiB", (1u64 << 40) as f64),
];

fn quantity(text: &str, units: &[(&str, f64)]) -> Option<u64> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let scale = units.iter().find(|(name, _)| *name == unit.trim_start())?.1;
    let value = (number.parse::<f64>().ok()? * scale).round();
    (value < u64::MAX as f64).then_some(value as u64)
}

/// Nanoseconds in a text such as `500us` or `1.5 s`.
pub fn duration_ns(text: &str) -> Result<u64, String> {
    quantity(text, &TIME)
        .ok_or_else(|| "a duration is a number and one of ns, us, ms, s, min or h, such as \"500us\"".into())
}

/// Bytes in a text such as `4096`, `100MB` or `1 GiB`.
pub fn size_bytes(text: &str) -> Result<u64, String> {
    quantity(text, &SIZE).ok_or_else(|| {
        "a size is a number of bytes, or of kB, MB, GB, TB, KiB, MiB, GiB or TiB, such as \"100MB\"".into()
    })
}

/// The period of a rate, to the nearest nanosecond.
pub fn period_ns(rate_hz: f64) -> Result<u64, String> {
    // The cast saturates, and takes NaN to 0: both fall outside the limits.
    let period = (1e9 / rate_hz).round() as u64;
    match limits::PERIOD_NS.contains(&period) {
        true => Ok(period),
        false => Err(format!("a rate of {rate_hz} Hz is not between one tick a day and 1,000,000 Hz")),
    }
}

fn scaled(value: u64, units: &[(&str, f64)]) -> String {
    let (name, scale) = units.iter().rfind(|(_, scale)| value as f64 >= *scale).unwrap_or(&units[0]);
    let number = format!("{:.2}", value as f64 / scale);
    format!("{} {name}", number.trim_end_matches('0').trim_end_matches('.'))
}

/// A duration for people, to two decimals.
pub fn duration_text(ns: u64) -> String {
    scaled(ns, &[TIME[0], TIME[2], TIME[4], TIME[5], TIME[6], TIME[7]])
}

/// A size for people, to two decimals.
pub fn size_text(bytes: u64) -> String {
    scaled(bytes, &[SIZE[1], SIZE[2], SIZE[4], SIZE[5], SIZE[6]])
}

/// A shape as `--shape` spells it.
pub fn shape_text(shape: &[impl ToString]) -> String {
    if shape.is_empty() {
        return "scalar".into();
    }
    shape.iter().map(ToString::to_string).collect::<Vec<_>>().join("x")
}

/// Help for a name that is not among `known`: the nearest one if any is near, and otherwise the list.
pub fn suggest<'a>(name: &str, kind: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
    let is_near = |other: &&str| distance(other) <= name.len().max(other.len()) / 3;
    match known.iter().copied().filter(is_near).min_by_key(|other| distance(other)) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => format!("there are no {kind}"),
        None => format!("the {kind} are {}", quoted(known)),
    }
}

/// Names for a message, cut short if there are many.
pub fn quoted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 24;
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(SHOWN).map(|name| format!("`{name}`")).collect();
    match names.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// The text of a file as editors save it. Bytes that are no character become U+FFFD.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let mut text = String::new();
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes).read_to_string(&mut text)?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_units() {
        assert_eq!(duration_ns("500us"), Ok(500_000));
        assert_eq!(duration_ns(" 1.5 s"), Ok(1_500_000_000));
        assert_eq!(duration_ns("2µs"), Ok(2_000));
        assert_eq!(size_bytes("4096"), Ok(4096));
        assert_eq!(size_bytes("1.5 GiB"), Ok(3 << 29));
        assert_eq!(period_ns(285.714286), Ok(3_500_000));
        for text in ["", "5", "-1s", "1m", "s", "1e3s", "1..2s", "99999999999999h"] {
            assert!(duration_ns(text).is_err(), "{text}");
        }
        for rate in [0.0, -1.0, f64::NAN, f64::INFINITY, 2e6, 1e-9] {
            assert!(period_ns(rate).is_err(), "{rate}");
        }
    }

    #[test]
    fn encodings_give_the_same_text() {
        let marked = "\u{feff}# é\r\nname = 1";
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [marked.as_bytes(), &marked.as_bytes()[3..], &little, &big] {
            assert_eq!(decode(bytes).unwrap(), marked[3..]);
        }
        assert_eq!(decode(b"# \xe9\n").unwrap(), "# \u{fffd}\n");
    }

    #[test]
    fn writes_units() {
        assert_eq!([0, 100, 3_500_000].map(duration_text), ["0 ns", "100 ns", "3.5 ms"]);
        assert_eq!([10, 1_234_567].map(size_text), ["10 B", "1.23 MB"]);
    }
}
