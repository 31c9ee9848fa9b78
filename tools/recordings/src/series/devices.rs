//! Notices the rows of several devices in one table or topic, by a column that tells them apart.
//!
//! Such a column has few values. Its name says so; or else the times or the samples run on smoothly within each of
//! its values, and not from one to the next.

use std::io;

use tickwell_board::cell::Stamp;
use tickwell_bundle::{Quantity, Scalar, Span};

use crate::bytes::refuse;
use crate::columns::{Binding, words};
use crate::flags::pasteable;
use crate::source::{Cell, Records};

const MOST_DEVICES: usize = 16;
/// A column whose name says nothing is watched for this many rows. It is also how often a pipe is judged.
const ROWS: u64 = 1024;
/// Words for a device, and those that may as well head a counter or a label.
const NOUNS: &str = "device dev sensor instance imu node board mac address addr serial";
const VAGUE: &str = "source src unit tag frame i id";
const SUFFIXES: &str = "id name no num number index idx type header";

/// A row's time, and the first values of its first input.
type Point = (Option<i128>, [f64; 3]);

struct Column {
    column: usize,
    name: String,
    is_named: bool,
    is_vague: bool,
    /// Each value, with its latest row.
    values: Vec<(Result<Scalar, String>, Point)>,
    latest: usize,
    changes: u64,
    /// The rows whose time does not rise: at a change, and within one value.
    stalls: [u64; 2],
    /// How far the samples move at a change, and how far from that value's own previous row.
    jumps: [f64; 2],
}

impl Column {
    fn add(&mut self, cell: Cell<'_>, point: Point) {
        let is_same = |(value, _): &(Result<Scalar, String>, Point)| match (value, cell) {
            (Ok(value), Cell::Number(number)) => value.to_f64().to_bits() == number.to_f64().to_bits(),
            (Err(value), Cell::Text(text, _)) => value == text,
            _ => false,
        };
        let (before, known) =
            (self.values.get(self.latest).map(|it| it.1), self.values.iter().position(is_same));
        let at = known.unwrap_or(self.values.len());
        let stalls = |from: Point| u64::from(from.0.zip(point.0).is_some_and(|(from, to)| to <= from));
        let jump = |from: Point| (0..3).map(|axis| (point.1[axis] - from.1[axis]).abs()).sum::<f64>();
        if let Some(before) = before.filter(|_| at != self.latest) {
            (self.changes, self.stalls[0]) = (self.changes + 1, self.stalls[0] + stalls(before));
            if let Some(own) =
                known.map(|at| self.values[at].1).filter(|&own| (jump(own) + jump(before)).is_finite())
            {
                self.jumps = [self.jumps[0] + jump(before), self.jumps[1] + jump(own)];
            }
        }
        match (known, cell) {
            (Some(at), _) => self.stalls[1] += stalls(std::mem::replace(&mut self.values[at].1, point)),
            (None, Cell::Number(number)) => self.values.push((Ok(number), point)),
            (None, _) => self.values.push((Err(cell.text().into()), point)),
        }
        self.latest = at;
    }

    fn tells_apart(&self, rows: u64, has_rate: bool) -> bool {
        let count = self.values.len() as u64;
        // Under a counter that wraps around, each row runs on from the one before.
        let may_count = count >= 8 && self.jumps[0] < 1.5 * self.jumps[1];
        let by_name = self.is_named && (!self.is_vague || (self.changes >= 2 * count && !may_count));
        let by_times = !has_rate && 4 * self.stalls[0] > self.changes && 10 * self.stalls[1] < self.stalls[0];
        let by_samples = self.changes >= (rows / 4).max(16) && self.jumps[0] > 3.0 * self.jumps[1];
        count > 1 && rows >= 3 * count && (by_name || by_times || by_samples)
    }
}

pub struct Devices {
    columns: Vec<Column>,
    span: Option<Span>,
    /// The angular rate, if `span` is an acceleration.
    other: Option<Span>,
    rows: u64,
    has_rate: bool,
}

impl Devices {
    /// A device's column is looked for among this many.
    pub const COLUMNS: usize = 256;

    /// Watches the `spare` columns, unless the app says nothing of what its inputs measure.
    pub fn new(names: &[String], spare: &[usize], bindings: &[Binding], has_rate: bool) -> Self {
        let of = |quantity| bindings.iter().find(|it| it.input.meaning.quantity == Some(quantity));
        let (accel, described) =
            (of(Quantity::Acceleration), bindings.iter().find(|it| !it.input.meaning.is_empty()));
        let [span, other] = [accel.or(described), accel.and(of(Quantity::AngularRate))]
            .map(|binding| binding.map(|it| it.input.port.span()));
        let column = |&column: &usize| {
            let words = words(names[column].rsplit(['/', '.']).next().unwrap_or_default());
            let is_in = |list: &str, word: &String| list.split(' ').any(|it| it == word);
            let is_vague = !words.iter().any(|word| is_in(NOUNS, word));
            let is_named = words.iter().any(|word| is_in(NOUNS, word) || is_in(VAGUE, word))
                && words.iter().all(|word| [NOUNS, VAGUE, SUFFIXES].iter().any(|list| is_in(list, word)));
            let (name, values, stalls, jumps) = (names[column].clone(), Vec::new(), [0; 2], [0.0; 2]);
            Column { column, name, is_named, is_vague, values, latest: 0, changes: 0, stalls, jumps }
        };
        Self {
            columns: spare.iter().filter(|_| span.is_some()).map(column).collect(),
            span,
            other,
            rows: 0,
            has_rate,
        }
    }

    #[inline]
    pub fn add(&mut self, record: &dyn Records, stamp: Option<Stamp>, row: &[f32]) -> io::Result<()> {
        let Some(span) = self.span.filter(|_| !self.columns.is_empty()) else { return Ok(()) };
        let values = [0, 1, 2].map(|element: usize| span.get(row, element.min(span.elements - 1)).to_f64());
        // The halves of one device's rows may each have a label of their own.
        if values == [0.0; 3]
            && self.other.is_some_and(|it| it.values(row).any(|value| value.to_f64() != 0.0))
        {
            return Ok(());
        }
        self.columns.retain_mut(|column| {
            match record.cell(column.column) {
                Cell::Empty => {}
                cell => column.add(cell, (stamp.map(|stamp| stamp.billionths), values)),
            }
            column.values.len() <= MOST_DEVICES
        });
        self.rows += 1;
        if self.rows.is_multiple_of(ROWS) {
            self.judge()?;
            self.columns.retain(|column| column.is_named);
        }
        Ok(())
    }

    pub fn judge(&self) -> io::Result<()> {
        let telling = self.columns.iter().filter(|column| column.tells_apart(self.rows, self.has_rate));
        let Some(Column { name, column, values, is_named, .. }) = telling.min_by_key(|it| !it.is_named)
        else {
            return Ok(());
        };
        let called = if name.is_empty() || name.contains(['=', ':']) {
            (column + 1).to_string()
        } else {
            name.clone()
        };
        let option = |(value, _): &(Result<Scalar, String>, Point)| {
            let value = value.as_ref().map_or_else(String::clone, Scalar::to_string);
            format!("\nhelp: for `{value}`, give --where {}", pasteable(&format!("{called}={value}")))
        };
        let options: String = values.iter().map(option).collect();
        let other = if *is_named {
            ""
        } else {
            "\nhelp: if they are one device's, and its times repeat, give --rate HZ"
        };
        refuse!("it has the rows of {} devices, which `{name}` tells apart{options}{other}", values.len())
    }
}
