//! Samples as lines of numbers.
//!
//! Every line stands alone, so garbage costs only the line that it is in. Values go by position: on a link that
//! is joined midway, the meaning of a header would depend on luck.

use tickwell_bundle::units::{self, Dimension};

use super::reader::Decoder;
use crate::cell::{Stamp, number};
use crate::driver::Reading;

const LINE_BYTES: usize = 64 << 10;
/// How much of a bad line is shown.
const QUOTED: usize = 60;

pub(super) struct Lines {
    /// The unit of the time, if that comes first.
    unit_ns: Option<u64>,
    /// Whether the present line lacks its start.
    is_midway: bool,
    /// How many bytes are known to hold no line end.
    searched: usize,
    /// Those values of the last sample that were written as integers.
    integers: Vec<Option<i64>>,
}

impl Lines {
    pub(super) fn new(time: Option<&str>, is_midway: bool) -> Self {
        let unit = time.and_then(|name| units::find(name, Some(Dimension::Time)));
        Self {
            unit_ns: unit.map(|unit| (unit.si * 1e9).round() as u64),
            is_midway,
            searched: 0,
            integers: Vec::new(),
        }
    }

    /// Fills `values` from `cells`, and gives their time if they have one.
    fn numbers(&mut self, cells: &[&str], decimal_comma: bool, values: &mut [f32]) -> Option<Option<i128>> {
        self.integers.clear();
        for (value, cell) in values.iter_mut().zip(&cells[usize::from(self.unit_ns.is_some())..]) {
            *value = number(cell, decimal_comma)? as f32;
            self.integers.push(cell.parse().ok());
        }
        let Some(unit_ns) = self.unit_ns else { return Some(None) };
        Some(Some(Stamp::parse(cells[0], decimal_comma)?.nanoseconds(unit_ns)))
    }

    fn line(&mut self, bytes: &[u8], values: &mut [f32]) -> Reading {
        let text = String::from_utf8_lossy(bytes);
        let line = text.trim_start_matches('\u{feff}').trim();
        if line.starts_with('#') || line.trim_matches([',', ';']).is_empty() {
            return Reading::Nothing;
        }
        let separator = [';', '\t', ','].into_iter().find(|&mark| line.contains(mark));
        let cells: Vec<&str> =
            separator.map_or_else(|| line.split_whitespace().collect(), |it| line.split(it).collect());
        let mut cells: Vec<&str> = cells.iter().map(|cell| cell.trim().trim_matches('"')).collect();
        // A loop that prints each value and a comma leaves one at the end.
        cells.pop_if(|last| last.is_empty());
        let (found, wanted) = (cells.len(), values.len() + usize::from(self.unit_ns.is_some()));
        let decimal_comma = separator != Some(',') && line.contains(',');
        if found == wanted
            && let Some(time) = self.numbers(&cells, decimal_comma, values)
        {
            return Reading::Sample(time);
        }
        let flaw = if found > 1
            && !cells.iter().any(|cell| !cell.is_empty() && number(cell, decimal_comma).is_some())
        {
            "which has no numbers (a sensor's values go by position; only --input reads a header)".into()
        } else if found == wanted {
            "which is not all numbers".into()
        } else if found == wanted + 1 && self.unit_ns.is_none() {
            format!(
                "with {found} fields instead of {wanted} (if the first is a timestamp, give its unit as `time`)"
            )
        } else {
            format!("with {found} fields instead of {wanted}")
        };
        Reading::Malformed(format!("{:?}, {flaw}", line.chars().take(QUOTED).collect::<String>()))
    }
}

impl Decoder for Lines {
    fn integer(&self, index: usize) -> Option<i64> {
        *self.integers.get(index)?
    }

    fn next(&mut self, bytes: &[u8], is_last: bool, values: &mut [f32]) -> (usize, Reading) {
        let end = bytes[self.searched..].iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let (len, has_ended) = end.map_or((bytes.len(), is_last), |end| (self.searched + end, true));
        if bytes.is_empty() || (!has_ended && len <= LINE_BYTES) {
            self.searched = len;
            return (0, Reading::Nothing);
        }
        self.searched = 0;
        let reading = match std::mem::replace(&mut self.is_midway, !has_ended) {
            true => Reading::Nothing,
            false if len > LINE_BYTES => Reading::Malformed(format!("a line of over {LINE_BYTES} bytes")),
            false => self.line(&bytes[..len], values),
        };
        (bytes.len().min(len + 1), reading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::stream::reader::tests::decode;

    #[test]
    fn a_line_may_be_spelled_in_many_ways() {
        let text = "\u{feff}1.5,-2\n1.5, -2.0,\r\n\n# note\n 15e-1\t-2 \r1,5;-2\n+1.5   -2";
        for seed in 0..20 {
            let read = decode(Lines::new(None, false), text.as_bytes(), 2, seed);
            assert_eq!(read, (vec![(None, vec![1.5, -2.0]); 5], vec![]));
        }
    }

    #[test]
    fn garbage_costs_only_its_own_line() {
        let long = [&[b' '; 3 * LINE_BYTES][..], b"9,9,9\n"].concat();
        let bytes =
            [b"4,9,9\n1,2,3\n\xff\x002,9,9\n9,9\n9,9,9,9\n,9,9\n9,9,x\n", &long[..], b"2.5,4,5\n"].concat();
        for seed in 0..5 {
            let (samples, complaints) = decode(Lines::new(Some("ms"), true), &bytes, 2, seed);
            assert_eq!(samples, [(Some(1_000_000), vec![2.0, 3.0]), (Some(2_500_000), vec![4.0, 5.0])]);
            assert_eq!(complaints.len(), 6, "{complaints:?}");
        }
    }
}
