//! Works out from a table's first lines how it is laid out: its separator, its first row and its decimal marks.

use std::collections::BTreeMap;
use std::io;

use csv::StringRecord;
use tickwell_board::cell::{number, respelled};

use super::cells::{SEPARATORS, SPACES, Splitter, comment, labelled, unwrapped};
use super::header::{self, filled, is_number, is_rule, numbers};
use super::lines::{Line, Lines};
use crate::bytes::refuse;
use crate::columns::Trend;
use crate::source::Cell;

/// The header and the first rows must lie within this many lines that are not blank, or about this many bytes.
const LINES: usize = 1000;
const BYTES: usize = 4 << 20;
/// How many of the last of those lines are taken for typical.
const TYPICAL: usize = 50;

type Row = Vec<String>;

#[derive(Default)]
pub struct Layout {
    pub separator: u8,
    is_wrapped: bool,
    /// What most lines have before each value. They stand for the header.
    labels: Option<Vec<String>>,
    /// The ways to read the header, the likeliest first. There are none if the columns have no names.
    pub headers: Vec<Row>,
    /// The lines above the rows, other than the header.
    pub titles: Vec<String>,
    /// How many lines from the first row on were looked at.
    pub rows: usize,
    pub first_line: u64,
    /// How many cells a row has at least, and how many at most that are not empty.
    pub least_cells: usize,
    pub most_cells: usize,
    /// For each column, whether its decimal mark is a comma.
    pub commas: Vec<bool>,
    pub trends: Vec<Trend>,
}

/// The first lines that are not blank.
fn sample(mut lines: Lines) -> io::Result<Vec<Line>> {
    let (mut sample, mut bytes, mut line) = (Vec::new(), 0, Line::default());
    while sample.len() < LINES && (bytes < BYTES || sample.len() < 4) && lines.read(&mut line)? {
        if sample.len() < 4 && line.text.chars().filter(|c| c.is_ascii_control() && *c != '\t').count() > 8 {
            refuse!("it is not a table, audio, a bag or NumPy's arrays; save the recording as one of those");
        } else if !line.text.trim().is_empty() {
            bytes += line.text.len();
            sample.push(line.clone());
        }
    }
    Ok(sample)
}

impl Layout {
    pub fn of(lines: Lines) -> io::Result<Self> {
        let sample = sample(lines)?;
        let texts = || sample.iter().map(|line| line.text.as_str());
        let typical: Vec<&str> = texts().rev().filter(|line| comment(line).is_none()).take(TYPICAL).collect();
        let mut layout = Self::like(&typical);
        let (mut splitter, mut cells) = (Splitter::new(layout.separator), StringRecord::new());
        let mut row = |line| {
            layout.split(line, &mut splitter, &mut cells);
            cells.iter().map(|cell| cell.trim().into()).collect::<Row>()
        };
        let rows: Vec<Row> = texts().map(&mut row).collect();
        let Some(model) = model(typical.iter().copied().map(row)) else {
            refuse!(
                "it has no rows of numbers{}; save one sample a line, with commas, semicolons or tabs between values",
                if sample.len() == LINES { format!(" in its first {LINES} lines") } else { String::new() }
            );
        };
        // A line of settings may have as many numbers, after a word such as `offset`.
        let is_titled = |cells: &Row| is_number(&model[0]) && !is_rule(&cells[0]) && !is_number(&cells[0]);
        let wanted = numbers(&model);
        let is_row = |cells: &Row| 2 * numbers(cells) > wanted && is_like(cells, &model) && !is_titled(cells);
        let mut first = rows.iter().position(is_row).unwrap_or(0);
        layout.titles = texts().take(first).map(|line| header::mended(layout.bare(line))).collect();
        if let Some(labels) = &layout.labels {
            layout.headers = vec![labels.clone()];
        } else if let Some((at, headers)) = header::find(&layout.titles, layout.separator, &model) {
            // What follows the header and looks at all like a row must be read as one, or refused.
            first = (at + 1..first).find(|&at| is_like(&rows[at], &model)).unwrap_or(first);
            layout.headers = headers;
            layout.titles.remove(at);
        } else if model.len() > 2 && is_pandas_header(&rows[first..]) {
            first += 1;
        }
        let rows = &rows[first..];
        layout.most_cells = layout.headers.first().map_or(filled(&model), Vec::len);
        layout.least_cells = layout.most_cells.min(model.len());
        layout.commas = commas(rows, layout.most_cells, layout.separator);
        let trend = |(column, &comma): (usize, &bool)| {
            let cells = rows.iter().filter_map(|cells| cells.get(column)).filter(|cell| !cell.is_empty());
            Trend::of(cells.take(TYPICAL).filter_map(|cell| Cell::Text(cell, comma).stamp()))
        };
        layout.trends = layout.commas.iter().enumerate().map(trend).collect();
        Ok(Self { rows: rows.len(), first_line: sample[first].number, ..layout })
    }

    /// What surrounds and separates the cells of most of these lines.
    fn like(typical: &[&str]) -> Self {
        let is_most = |count: usize| 2 * count > typical.len();
        let is_wrapped = is_most(typical.iter().filter(|line| unwrapped(line) != **line).count());
        let all: Vec<Vec<&str>> =
            typical.iter().filter_map(|line| Some(labelled(unwrapped(line))?.0)).collect();
        let labels = all.iter().find(|one| is_most(all.iter().filter(|other| other == one).count()));
        let labels = labels.map(|labels| labels.iter().map(|label| label.to_string()).collect());
        let layout = Self { is_wrapped, labels, ..Self::default() };
        let score = |&separator: &u8| {
            let mut splitter = Splitter::new(separator);
            let rows = typical.iter().map(|line| splitter.cells(layout.bare(line)));
            rows.fold((0, 0), |(in_rows, in_all), cells| {
                // Spaces also part the words of a title, which in a short file may have the most numbers.
                let found = numbers(&cells);
                (
                    in_rows + if separator == SPACES && 2 * found <= cells.len() { 0 } else { found },
                    in_all + found,
                )
            })
        };
        let separator = SEPARATORS.into_iter().rev().max_by_key(score).filter(|_| layout.labels.is_none());
        Self { separator: separator.unwrap_or(b'\t'), ..layout }
    }

    fn bare<'a>(&self, line: &'a str) -> &'a str {
        if self.is_wrapped { unwrapped(line) } else { line }
    }

    /// A comment has no cells.
    #[inline]
    pub fn split(&self, line: &str, splitter: &mut Splitter, cells: &mut StringRecord) {
        let line = self.bare(line);
        let values =
            self.labels.as_ref().and_then(|labels| labelled(line).filter(|found| found.0 == *labels));
        match values {
            _ if comment(line).is_some() => cells.clear(),
            Some((_, values)) => *cells = values.into(),
            None => splitter.split(line, cells),
        }
    }
}

/// Whether the first row is 0, 1, 2 and so on, as pandas heads columns that have no names.
fn is_pandas_header(rows: &[Row]) -> bool {
    let [first, second, ..] = rows else { return false };
    first.iter().skip_while(|cell| cell.is_empty()).zip(0..).all(|(cell, index)| cell.parse() == Ok(index))
        && !second.iter().all(|cell| cell.parse::<i64>().is_ok())
}

/// The fullest row of the width that holds the most numbers. Where rows fill different cells, it has them all.
fn model(rows: impl Iterator<Item = Row>) -> Option<Row> {
    let mut widths = BTreeMap::<usize, (usize, Row)>::new();
    for cells in rows {
        let (sum, fullest) = widths.entry(cells.len()).or_insert_with(|| (0, cells.clone()));
        *sum += numbers(&cells);
        fullest
            .iter_mut()
            .zip(cells)
            .filter(|(_, cell)| is_number(cell))
            .for_each(|(kept, cell)| *kept = cell);
    }
    widths.into_values().filter(|width| width.0 > 0).max_by_key(|width| width.0).map(|width| width.1)
}

/// Whether there are more numbers than words where `model` has numbers.
fn is_like(cells: &[String], model: &[String]) -> bool {
    let due = cells.iter().zip(model).filter(|(cell, model)| !is_rule(cell) && is_number(model));
    due.map(|(cell, _)| if is_number(cell) { 1 } else { -1 }).sum::<i64>() > 0
}

/// Each column's decimal mark: the one that its own cells show, or else the one that the others do.
fn commas(rows: &[Row], columns: usize, separator: u8) -> Vec<bool> {
    if !rows.iter().flatten().any(|cell| cell.contains(',')) {
        return vec![false; columns];
    }
    // `1,234` shows nothing, since it is a number with either mark.
    let vote = |cell: &String| {
        let reads = |comma| number(cell, comma).is_some() || respelled(cell, comma).is_some();
        i64::from(reads(true)) - i64::from(reads(false))
    };
    let votes: Vec<i64> =
        (0..columns).map(|at| rows.iter().filter_map(|row| row.get(at)).map(vote).sum()).collect();
    let usual = match votes.iter().sum::<i64>() {
        0 => separator != b',' && rows.iter().flatten().any(|cell| cell.contains(',') && is_number(cell)),
        sum => sum > 0,
    };
    votes.iter().map(|&vote| if vote == 0 { usual } else { vote > 0 }).collect()
}
