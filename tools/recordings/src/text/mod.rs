//! CSV, TSV and other tables of text.
//!
//! A row that cannot be read is an error, unless no good row follows it: a log may be cut off, or have a footer.

mod cells;
mod header;
mod layout;
mod lines;

use std::io;
use std::sync::Arc;

use csv::StringRecord;

use self::cells::Splitter;
use self::layout::Layout;
use self::lines::{Line, Lines};
use crate::bytes::{Bytes, Reader, refuse};
use crate::source::{Cell, Records, Source};

/// How many lines may follow the last row.
const FOOTER_LINES: usize = 32;

/// About how many rows the layout of a table that starts like this can be judged by.
pub fn rows_in(start: Reader) -> usize {
    Layout::of(Lines::new(start)).map_or(0, |layout| layout.rows)
}

pub fn open(name: &str, bytes: Bytes) -> io::Result<Source> {
    let layout = Arc::new(Layout::of(Lines::new(bytes.reader(false)?))?);
    let numbered = || vec![(1..=layout.most_cells).map(|number| format!("column {number}")).collect()];
    Ok(Source {
        name: name.into(),
        kind: None,
        unreadable: None,
        headers: if layout.headers.is_empty() { numbered() } else { layout.headers.clone() },
        is_unnamed: layout.headers.is_empty(),
        numbers: layout.most_cells,
        trends: layout.trends.clone(),
        titles: layout.titles.clone(),
        log_time: None,
        filters: Vec::new(),
        is_piped: bytes.is_piped(),
        open: Arc::new(move |follows| {
            Ok(Box::new(Table {
                lines: Lines::new(bytes.reader(follows)?),
                splitter: Splitter::new(layout.separator),
                layout: layout.clone(),
                line: Line::default(),
                cells: StringRecord::new(),
                filled: 0,
                has_rows: false,
                footer: Vec::new(),
                open_ended: None,
            }))
        }),
    })
}

struct Table {
    lines: Lines,
    splitter: Splitter,
    layout: Arc<Layout>,
    line: Line,
    cells: StringRecord,
    /// How many cells there are, up to the last that is not empty.
    filled: usize,
    has_rows: bool,
    /// What is wrong with each line since the latest row.
    footer: Vec<String>,
    /// The last row's line, if it has no line end and its last cell is used.
    open_ended: Option<u64>,
}

impl Table {
    /// Whether the line is the header again, as where two logs were joined.
    fn is_header(&self) -> bool {
        let is_same = |(cell, name): (&str, &String)| {
            name.starts_with(&header::mended(cell.trim())) && cell.is_empty() == name.is_empty()
        };
        let mut headers = self.layout.headers.iter();
        headers.any(|names| self.cells.len() >= names.len() && self.cells.iter().zip(names).all(is_same))
    }
}

impl Records for Table {
    fn advance(&mut self) -> io::Result<bool> {
        while self.lines.read(&mut self.line)? {
            self.layout.split(&self.line.text, &mut self.splitter, &mut self.cells);
            let last = (0..self.cells.len()).rev().find(|&column| !self.cells[column].trim().is_empty());
            if let Some(last) = last.filter(|_| self.line.number >= self.layout.first_line) {
                self.filled = last + 1;
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn cell(&self, column: usize) -> Cell<'_> {
        match self.cells.get(column).map(str::trim) {
            None | Some("") => Cell::Empty,
            Some(text) => Cell::Text(text, self.layout.commas[column]),
        }
    }

    fn number(&self) -> u64 {
        self.line.number
    }

    fn admit(&mut self, last: usize, flaw: Option<String>) -> io::Result<bool> {
        let (Layout { least_cells, most_cells, .. }, Line { text, is_ended, number }) =
            (&*self.layout, &self.line);
        // A file that stops just after a separator or a sign has not got its last cell.
        let is_cut =
            !is_ended && self.cells.len() == last + 1 && (self.filled <= last || text.ends_with('-'));
        let (count, wanted) = (self.cells.len() - usize::from(is_cut), (last + 1).max(*least_cells));
        let why = match flaw {
            _ if count < wanted => format!("has only {count} of {wanted} cells"),
            _ if self.filled > *most_cells => format!("has {} cells instead of {most_cells}", self.filled),
            Some(flaw) => flaw,
            None if self.footer.is_empty() => {
                (self.has_rows, self.open_ended) =
                    (true, (!is_ended && last + 1 == *most_cells).then_some(*number));
                return Ok(true);
            }
            None => refuse!("{}; mend or remove that line", self.footer[0]),
        };
        if self.is_header() {
            return Ok(false);
        }
        self.footer.push(format!("line {number} {why}"));
        // Only one row can have been cut, and a cut leaves no more than a whole row has.
        let is_row = self.cells.iter().take(2).all(|cell| header::is_number(cell.trim()));
        let is_whole = *is_ended && self.cells.len() >= *least_cells;
        if !self.has_rows
            || self.footer.len() > FOOTER_LINES
            || (is_row && (is_whole || self.footer.len() > 1))
        {
            refuse!("{}; mend or remove that line", self.footer[0]);
        }
        Ok(false)
    }

    fn warnings(&mut self) -> Vec<String> {
        let left_out = self.footer.first().map(|why| match self.footer.len() {
            1 => format!("{why}; it is the last, so it is taken to be cut off, and left out"),
            count => format!("{why}; no row follows, so the {count} lines from there on are left out"),
        });
        let open = self
            .open_ended
            .map(|line| format!("line {line} has no line end, so its last value may be cut short"));
        left_out.into_iter().chain(open).collect()
    }
}
