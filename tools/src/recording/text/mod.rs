//! CSV, TSV and other tables of text, as rows.
//!
//! A row that cannot be read is an error, unless no good row follows it: a log may be cut off, or have a footer.

mod layout;
mod lines;

use std::io;
use std::sync::Arc;

use tickwell_board::table::{self, Stamp, TimeColumn, number, respelled};
use tickwell_bundle::{App, Input, Quantity};

use self::layout::Layout;
use self::lines::{Line, Lines};
use super::input::Remarks;
use super::series::{Feed, Samples, Series};
use super::{ReadFlags, Rows, Span};

/// How many lines may follow the last row.
const FOOTER_LINES: usize = 32;
/// How much of a cell is shown.
const QUOTED: usize = 40;

pub struct Table {
    span: Span,
    layout: Arc<Layout>,
}

impl Table {
    pub fn open(span: Span) -> io::Result<Self> {
        Ok(Self { layout: Arc::new(Layout::of(Lines::new(&span)?)?), span })
    }

    pub fn rows(&self, app: &App, flags: &ReadFlags, remarks: &mut Remarks) -> io::Result<Rows> {
        let (layout, mut choices) = (&self.layout, flags.choices());
        let numbered = || (1..=layout.most_cells).map(|number| format!("column {number}")).collect();
        let names: Vec<String> = layout.header.clone().unwrap_or_else(numbered);
        if layout.header.is_none() {
            let is_measured =
                |input: &&Input| !matches!(input.meaning.quantity, Some(Quantity::Dt | Quantity::Age));
            let needed: usize =
                app.inputs.iter().filter(is_measured).map(|input| input.port.elements()).sum();
            let has_time = names.len() > needed && layout.starts_rising;
            (choices.unnamed, choices.time) = (true, choices.time.or(has_time.then(|| "1".into())));
        }
        let binding = table::bind(&names, &app.inputs.iter().collect::<Vec<_>>(), &choices)
            .map_err(io::Error::other)?;
        let (feeds, time) = (Feed::all(&binding, app), binding.time.clone());
        let times = time.iter().flat_map(|time| [time.column, time.nanoseconds.unwrap_or(0)]);
        let used = feeds.iter().map(|feed| feed.column).chain(times).max().map_or(0, |last| last + 1);
        let parser = Arc::new(Parser { layout: layout.clone(), names, feeds, time, used });
        let open = || {
            let lines = Lines::new(&self.span)?;
            Ok(Reader { lines, parser: parser.clone(), line: 0, bad: None, footer: 0, is_open_ended: false })
        };
        Series::bound(app, flags, binding, remarks, open)
    }
}

struct Parser {
    layout: Arc<Layout>,
    names: Vec<String>,
    feeds: Vec<Feed>,
    time: Option<TimeColumn>,
    /// How many cells there are, up to the last that is used.
    used: usize,
}

/// `read` of a cell, with its column's decimal mark or, if that leaves no doubt, in another spelling.
#[inline]
fn spelled<T>(cell: &str, comma: bool, read: impl Fn(&str, bool) -> Option<T>) -> Option<T> {
    read(cell, comma).or_else(|| read(&respelled(cell, comma).or_else(|| respelled(cell, !comma))?, false))
}

impl Parser {
    /// Fills `row` and gives its stamp, or gives `None` if all the cells are empty.
    fn parse(&self, line: &Line<'_>, row: &mut [f32]) -> Result<Option<Option<Stamp>>, String> {
        let Layout { separator, commas, least_cells, most_cells, .. } = &*self.layout;
        let (whole, fraction) =
            self.time.as_ref().map_or((None, None), |time| (Some(time.column), time.nanoseconds));
        let (mut feeds, mut stamp, mut extra_ns) = (self.feeds.iter().peekable(), None, Some(0));
        let (mut count, mut filled, mut flaw) = (0, 0, None);
        for (column, cell) in separator.cells(line.text).enumerate() {
            count = column + 1;
            filled = if cell.is_empty() { filled } else { count };
            while let Some(feed) = feeds.next_if(|feed| feed.column == column) {
                let set = spelled(cell, commas[column], number).map(|value| feed.set(row, value));
                if flaw.is_none() && !matches!(set, Some(Ok(()))) {
                    flaw = Some(self.bad_cell(column, cell, set.and_then(Result::err)));
                }
            }
            if whole == Some(column) {
                stamp = spelled(cell, commas[column], Stamp::parse);
            } else if fraction == Some(column) {
                extra_ns = spelled(cell, commas[column], Stamp::parse).map(|stamp| stamp.nanoseconds(1));
            }
        }
        // A file that stops just after a separator or a sign has not got its last cell.
        count -=
            usize::from(!line.is_ended && count == self.used && (filled < count || line.text.ends_with('-')));
        if filled == 0 {
            Ok(None)
        } else if count < self.used.max(*least_cells) {
            Err(format!("has only {count} of {} cells", self.used.max(*least_cells)))
        } else if filled > *most_cells {
            Err(format!("has {filled} cells instead of {most_cells}"))
        } else {
            let add = |(stamp, extra): (Stamp, i128)| Stamp { billionths: stamp.billionths + extra, ..stamp };
            flaw.map_or(Ok(Some(stamp.zip(extra_ns).map(add))), Err)
        }
    }

    #[cold]
    fn bad_cell(&self, column: usize, cell: &str, error: Option<io::Error>) -> String {
        let shown = |text: &str| text.chars().take(QUOTED).collect::<String>().escape_debug().to_string();
        let why = error.map_or("which is not a number".into(), |error| format!("and {error}"));
        format!("has `{}` under `{}`, {why}", shown(cell), shown(&self.names[column]))
    }

    /// Whether `text` is the header again, as where two logs were joined.
    fn is_header(&self, text: &str) -> bool {
        let mut cells = self.layout.separator.cells(text).zip(&self.names);
        let is_same =
            |(cell, name): (&str, &String)| name.starts_with(cell) && cell.is_empty() == name.is_empty();
        self.layout.separator.cells(text).count() >= self.names.len() && cells.all(is_same)
    }
}

struct Reader {
    lines: Lines,
    parser: Arc<Parser>,
    /// That of the latest row.
    line: u64,
    /// What is wrong with the first line since then that is no row.
    bad: Option<String>,
    /// How many such lines there are.
    footer: usize,
    /// Whether the latest row has no line end, and its last cell is used.
    is_open_ended: bool,
}

impl Samples for Reader {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Option<Stamp>>> {
        let (parser, refuse) =
            (&*self.parser, |why: &str| io::Error::other(format!("{why}; mend or remove that line")));
        while let Some(line) = self.lines.next()? {
            if line.number < parser.layout.first_line || layout::comment(line.text).is_some() {
                continue;
            }
            match (parser.parse(&line, row), &self.bad) {
                (Ok(None), _) => {}
                (Ok(Some(_)), Some(why)) => return Err(refuse(why)),
                (Ok(stamp), None) => {
                    self.line = line.number;
                    self.is_open_ended = !line.is_ended && parser.used == parser.layout.most_cells;
                    return Ok(stamp);
                }
                (Err(_), _) if parser.is_header(line.text) => {}
                (Err(why), earlier) => {
                    let why = format!("line {} {why}", line.number);
                    let is_row = parser.layout.separator.cells(line.text).take(2).all(layout::is_number);
                    // Only one row can have been cut, and a cut leaves no more than a whole row has.
                    let is_whole = line.is_ended
                        && parser.layout.separator.cells(line.text).count() >= parser.layout.least_cells;
                    if self.line == 0
                        || self.footer == FOOTER_LINES
                        || (is_row && (is_whole || earlier.is_some()))
                    {
                        return Err(refuse(earlier.as_ref().unwrap_or(&why)));
                    }
                    self.bad.get_or_insert(why);
                    self.footer += 1;
                }
            }
        }
        Ok(None)
    }

    fn place(&self) -> String {
        format!("line {}", self.line)
    }

    fn warnings(&mut self) -> Vec<String> {
        let left_out = self.bad.take().map(|why| match self.footer {
            1 => format!("{why}; it is the last, so it is taken to be cut off, and left out"),
            count => format!("{why}; no row follows, so the {count} lines from there on are left out"),
        });
        let open = self
            .is_open_ended
            .then(|| format!("line {} has no line end, so its last value may be cut short", self.line));
        left_out.into_iter().chain(open).collect()
    }
}
