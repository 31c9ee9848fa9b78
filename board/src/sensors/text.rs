//! Samples as lines of numbers.
//!
//! Every line stands alone, so garbage costs only the line that it is in. Only standard input may start with
//! a header: on a link that is joined midway, the meaning of a column would depend on luck.

use tickwell_bundle::devices::Sensor;
use tickwell_bundle::units::{self, Dimension};
use tickwell_bundle::{App, Input};

use super::Reading;
use super::stream::Decoder;
use crate::table::{self, Choices, Separator, Stamp, TimeUnit, number};

const LINE_BYTES: usize = 64 << 10;
const SECOND_NS: u64 = 1_000_000_000;
/// How much of a bad line is shown.
const QUOTED: usize = 60;

/// Where a line has what.
struct Layout {
    cells: usize,
    /// For each value, its cell and its factor.
    values: Vec<(usize, f64)>,
    /// The cell of the time, and of nanoseconds to add to it.
    time: Option<(usize, Option<usize>)>,
    /// The unit of the time, if it was stated.
    unit_ns: Option<u64>,
}

/// The lines before the first numbers. Any may be a title, a comment or the header.
struct Preamble {
    /// The inputs, and whether the manifest gives each one's unit.
    inputs: Vec<(Input, bool)>,
    /// The unit of time that the manifest gives.
    unit_ns: Option<u64>,
    /// Why the last line that was no comment is no header either.
    misfit: Option<String>,
}

impl Preamble {
    fn layout(&self, header: &[&str]) -> Result<Layout, String> {
        let inputs = &self.inputs;
        let binding = table::bind(
            header,
            &inputs.iter().map(|(input, _)| input).collect::<Vec<_>>(),
            &Choices::default(),
        );
        let binding = binding.map_err(|why| {
            let why = why.lines().next().unwrap_or_default();
            format!(
                "its header does not fit: {why}\nhelp: send numbers alone, in order, or give it as a file"
            )
        })?;
        let stated = inputs
            .iter()
            .flat_map(|(input, is_stated)| std::iter::repeat_n(*is_stated, input.port.elements()));
        let values = binding
            .feeds
            .iter()
            .zip(stated)
            .map(|(feed, is_stated)| (feed.column, if is_stated { 1.0 } else { feed.factor }));
        let known = binding
            .time
            .as_ref()
            .and_then(|time| if let TimeUnit::Known(ns) = time.unit { Some(ns) } else { None });
        Ok(Layout {
            cells: header.len(),
            values: values.collect(),
            time: binding.time.as_ref().map(|time| (time.column, time.nanoseconds)),
            unit_ns: self.unit_ns.or(known),
        })
    }
}

pub(super) struct Lines {
    layout: Layout,
    /// There while a header may still come.
    preamble: Option<Preamble>,
    /// Whether the present line lacks its start.
    is_midway: bool,
    /// How many bytes are known to hold no line end.
    searched: usize,
    /// How many times in a row, in an unstated unit, were whole numbers.
    whole_times: u8,
}

impl Lines {
    pub(super) fn new(app: &App, sensor: &Sensor, time: Option<&str>, is_midway: bool) -> Self {
        let inputs = sensor.measured(app);
        let unit_ns = time
            .and_then(|name| units::find(name, Some(Dimension::Time)))
            .map(|unit| (unit.si * 1e9).round() as u64);
        let first = usize::from(unit_ns.is_some());
        let cells = first + inputs.iter().map(|input| input.port.elements()).sum::<usize>();
        let values = (first..cells).map(|cell| (cell, 1.0)).collect();
        let described = inputs
            .into_iter()
            .enumerate()
            .map(|(at, input)| (input.clone(), sensor.unit(at, input).is_some()));
        Self {
            layout: Layout { cells, values, time: unit_ns.map(|_| (0, None)), unit_ns },
            preamble: sensor.is_stdin().then(|| Preamble {
                inputs: described.collect(),
                unit_ns,
                misfit: None,
            }),
            is_midway,
            searched: 0,
            whole_times: 0,
        }
    }

    /// Fills `values` from `cells`, and gives their time if they have one.
    fn numbers(&self, cells: &[&str], decimal_comma: bool, values: &mut [f32]) -> Option<Option<i128>> {
        for (value, &(cell, factor)) in values.iter_mut().zip(&self.layout.values) {
            *value = (number(cells[cell], decimal_comma)? * factor) as f32;
        }
        let Some((whole, fraction)) = self.layout.time else { return Some(None) };
        let stamp =
            |cell: usize, unit_ns| Some(Stamp::parse(cells[cell], decimal_comma)?.nanoseconds(unit_ns));
        let time = stamp(whole, self.layout.unit_ns.unwrap_or(SECOND_NS))?;
        Some(Some(time.saturating_add(fraction.map_or(Some(0), |cell| stamp(cell, 1))?)))
    }

    fn line(&mut self, bytes: &[u8], values: &mut [f32]) -> Reading {
        let text = String::from_utf8_lossy(bytes);
        let line = text.trim_start_matches('\u{feff}').trim();
        let (is_comment, line) = (line.starts_with('#'), line.trim_start_matches('#').trim());
        // A spreadsheet saves an empty row as its separators.
        if line.trim_matches([',', ';']).is_empty() {
            return Reading::Nothing;
        }
        let separator = [b';', b'\t', b','].into_iter().find(|byte| line.as_bytes().contains(byte));
        let separator = separator.map_or(Separator::Spaces, Separator::Byte);
        let mut cells: Vec<&str> = separator.cells(line).collect();
        if let Some(mut preamble) = self.preamble.take() {
            let has_no_numbers = separator.numbers(line) == 0;
            let is_title = separator == Separator::Spaces
                && cells.first().is_some_and(|&cell| separator.numbers(cell) == 0);
            if is_comment || has_no_numbers || is_title {
                match preamble.layout(&cells) {
                    Ok(layout) => (self.layout, preamble.misfit) = (layout, None),
                    Err(_) if is_comment => {}
                    Err(why) => preamble.misfit = Some(why),
                }
                self.preamble = Some(preamble);
                return Reading::Nothing;
            } else if let Some(why) = preamble.misfit {
                return Reading::Refused(why);
            }
        }
        if is_comment {
            return Reading::Nothing;
        }
        // A loop that prints each value and a comma leaves one at the end.
        cells.pop_if(|last| last.is_empty());
        let (wanted, quoted) = (self.layout.cells, || line.chars().take(QUOTED).collect::<String>());
        if cells.len() != wanted {
            let may_have_time = cells.len() == wanted + 1 && self.layout.time.is_none();
            let help =
                if may_have_time { " (if the first is a timestamp, give its unit as `time`)" } else { "" };
            return Reading::Malformed(format!(
                "{:?}, with {} fields instead of {wanted}{help}",
                quoted(),
                cells.len()
            ));
        }
        let decimal_comma = separator != Separator::Byte(b',') && line.contains(',');
        match self.numbers(&cells, decimal_comma, values) {
            Some(_) if self.is_time_in_doubt(&cells) => Reading::Refused(
                "its times are whole numbers, in no stated unit\nhelp: give one, as in --sensor stdin,time=ms".into(),
            ),
            Some(time) => Reading::Sample(time),
            None => Reading::Malformed(format!("{:?}, which is not all numbers", quoted())),
        }
    }

    /// Times of no stated unit are taken as seconds, but two whole numbers in a row are likelier not.
    fn is_time_in_doubt(&mut self, cells: &[&str]) -> bool {
        if let (Some((cell, None)), None) = (self.layout.time, self.layout.unit_ns) {
            self.whole_times = if cells[cell].parse::<i128>().is_ok() { self.whole_times + 1 } else { 0 };
        }
        self.whole_times >= 2
    }
}

impl Decoder for Lines {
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
    use crate::sensors::stream::tests::decode;

    fn lines(unit_ns: Option<u64>, is_midway: bool) -> Lines {
        let first = usize::from(unit_ns.is_some());
        let values = vec![(first, 1.0), (first + 1, 1.0)];
        let layout = Layout { cells: first + 2, values, time: unit_ns.map(|_| (0, None)), unit_ns };
        Lines { layout, preamble: None, is_midway, searched: 0, whole_times: 0 }
    }

    #[test]
    fn a_line_may_be_spelled_in_many_ways() {
        let text = "\u{feff}1.5,-2\n1.5, -2.0,\r\n\n# note\n 15e-1\t-2 \r1,5;-2\n+1.5   -2";
        for seed in 0..20 {
            let read = decode(lines(None, false), text.as_bytes(), 2, seed);
            assert_eq!(read, (vec![(None, vec![1.5, -2.0]); 5], vec![]));
        }
    }

    #[test]
    fn garbage_costs_only_its_own_line() {
        let long = [&[b' '; 3 * LINE_BYTES][..], b"9,9,9\n"].concat();
        let bytes =
            [b"4,9,9\n1,2,3\n\xff\x002,9,9\n9,9\n9,9,9,9\n,9,9\n9,9,x\n", &long[..], b"2.5,4,5\n"].concat();
        for seed in 0..5 {
            let (samples, complaints) = decode(lines(Some(1_000_000), true), &bytes, 2, seed);
            assert_eq!(samples, [(Some(1_000_000), vec![2.0, 3.0]), (Some(2_500_000), vec![4.0, 5.0])]);
            assert_eq!(complaints.len(), 6, "{complaints:?}");
        }
    }
}
