//! CSV, TSV and other tables of text, as rows.
//!
//! A row that cannot be read is an error, unless no good row follows it: a log may be cut off, or have a footer.

mod dress;
mod layout;
mod lines;

use std::io;
use std::sync::{Arc, Mutex};

use tickwell_board::table::{self, Binding, Choices, Stamp, TimeColumn, Trend, number, respelled};
use tickwell_bundle::{App, Input, Quantity, units};

use self::layout::Layout;
use self::lines::{Line, Lines};
use super::input::Remarks;
use super::series::{Feed, Samples, Series};
use super::stdin::Rest;
use super::{ReadFlags, Rows, Span};

/// How many lines may follow the last row.
const FOOTER_LINES: usize = 32;
/// How much of a cell is shown.
const QUOTED: usize = 40;

pub struct Table {
    span: Span,
    layout: Arc<Layout>,
    /// What follows the span in a stream, until a reader takes it.
    rest: Arc<Mutex<Option<Rest>>>,
}

impl Table {
    pub fn open(span: Span, rest: Option<Rest>) -> io::Result<Self> {
        Ok(Self { layout: Arc::new(Layout::of(Lines::new(&span)?)?), span, rest: Arc::new(Mutex::new(rest)) })
    }

    /// About how many rows its layout was judged by.
    pub fn sampled_rows(&self) -> usize {
        self.layout.rows
    }

    /// The headings, and what they feed.
    fn bind(&self, app: &App, flags: &ReadFlags) -> Result<(Vec<String>, Binding), String> {
        let (layout, inputs) = (&self.layout, app.inputs.iter().collect::<Vec<_>>());
        let mut choices = Choices { trends: layout.trends.clone(), ..flags.choices() };
        if let [likeliest, others @ ..] = &layout.headers[..] {
            let bound = |names: &Vec<String>| {
                table::bind(names, &inputs, &choices).map(|bound| (names.clone(), bound))
            };
            return bound(likeliest)
                .or_else(|why| others.iter().find_map(|names| bound(names).ok()).ok_or(why));
        }
        let mut names: Vec<String> =
            (1..=layout.most_cells).map(|number| format!("column {number}")).collect();
        let is_measured =
            |input: &&Input| !matches!(input.meaning.quantity, Some(Quantity::Dt | Quantity::Age));
        let needed: usize = app.inputs.iter().filter(is_measured).map(|input| input.port.elements()).sum();
        let time = match (names.len().saturating_sub(needed), &layout.trends[..]) {
            (2, [Trend::Counts, Trend::Whole | Trend::Fine, ..]) => {
                names[0] = "index".into();
                Some("2".to_string())
            }
            (1.., [Trend::Counts | Trend::Whole | Trend::Fine, ..]) => Some("1".to_string()),
            _ => None,
        };
        (choices.unnamed, choices.time) = (true, choices.time.or(time));
        table::bind(&names, &inputs, &choices).map(|binding| (names, binding))
    }

    /// A warning, if the lines above the rows speak of another unit than `input` is taken to be in.
    fn other_unit(&self, input: &Input) -> Option<String> {
        let (name, taken) = (&input.port.name, input.meaning.effective_unit()?);
        let words =
            self.layout.titles.iter().flat_map(|line| line.split([' ', '\t', ',', ';', ':', '=', '[', ']']));
        // Xsens's DOT has the same headings as its other sensors, but not their rad/s.
        let unit =
            |word: &str| units::find(if word == "DOT" { "deg/s" } else { word }, Some(taken.dimension));
        let (taken, other) = (taken.name, words.filter_map(unit).find(|unit| *unit != taken)?.name);
        Some(format!(
            "`{name}` is taken as {taken}, but the lines above the rows suggest {other}; if so, give --unit {name}={other}"
        ))
    }

    pub fn rows(&self, app: &App, flags: &ReadFlags, remarks: &mut Remarks) -> io::Result<Rows> {
        let (layout, (names, binding)) = (&self.layout, self.bind(app, flags).map_err(io::Error::other)?);
        let assumed = app.inputs.iter().filter(|input| binding.assumed.contains(&input.port.name));
        remarks.warnings.extend(assumed.filter_map(|input| self.other_unit(input)));
        let (feeds, time) = (Feed::all(&binding, app), binding.time.clone());
        let times = time.iter().flat_map(|time| [time.column, time.nanoseconds.unwrap_or(0)]);
        let used = feeds.iter().map(|feed| feed.column).chain(times).max().map_or(0, |last| last + 1);
        let parser = Arc::new(Parser { layout: layout.clone(), names, feeds, time, used });
        let open = || {
            Ok(Reader {
                lines: Lines::new(&self.span)?,
                rest: self.rest.clone(),
                parser: parser.clone(),
                undressed: String::new(),
                line: 0,
                bad: None,
                footer: 0,
                foreign: 0,
                is_open_ended: false,
            })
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

/// What a line turned out to be.
enum Parsed {
    Sample(Option<Stamp>),
    /// Its values are all in other columns, as where several sensors' logs were merged by time.
    Foreign,
    Blank,
}

impl Parser {
    /// Fills `row`.
    fn parse(&self, line: &Line<'_>, row: &mut [f32]) -> Result<Parsed, String> {
        let Layout { separator, commas, least_cells, most_cells, trends, .. } = &*self.layout;
        let (whole, fraction) =
            self.time.as_ref().map_or((None, None), |time| (Some(time.column), time.nanoseconds));
        let (mut feeds, mut stamp, mut extra_ns) = (self.feeds.iter().peekable(), None, Some(0));
        let (mut count, mut filled, mut flaw) = (0, 0, None);
        let (mut has_fed, mut has_other) = (false, false);
        for (column, cell) in separator.cells(line.text).enumerate() {
            count = column + 1;
            filled = if cell.is_empty() { filled } else { count };
            has_other |= !cell.is_empty() && whole != Some(column) && fraction != Some(column);
            while let Some(feed) = feeds.next_if(|feed| feed.column == column) {
                has_fed |= !cell.is_empty();
                let set = spelled(cell, commas[column], number).map(|value| feed.set(row, value));
                if flaw.is_none() && !matches!(set, Some(Ok(()))) {
                    flaw = Some(self.bad_cell(column, cell, set.and_then(Result::err)));
                }
            }
            if whole == Some(column) {
                stamp = spelled(cell, commas[column], Stamp::parse);
                // A word among good times, such as `mean`, makes this no sample.
                if stamp.is_none() && trends[column] != Trend::Other && number(cell, false).is_none() {
                    flaw = flaw.or_else(|| Some(self.bad_cell(column, cell, None)));
                }
            } else if fraction == Some(column) {
                extra_ns = spelled(cell, commas[column], Stamp::parse).map(|stamp| stamp.nanoseconds(1));
            }
        }
        // A file that stops just after a separator or a sign has not got its last cell.
        count -=
            usize::from(!line.is_ended && count == self.used && (filled < count || line.text.ends_with('-')));
        if filled == 0 {
            Ok(Parsed::Blank)
        } else if count < self.used.max(*least_cells) {
            Err(format!("has only {count} of {} cells", self.used.max(*least_cells)))
        } else if filled > *most_cells {
            Err(format!("has {filled} cells instead of {most_cells}"))
        } else if has_other && !has_fed && self.feeds.len() > 1 {
            Ok(Parsed::Foreign)
        } else {
            let add = |(stamp, extra): (Stamp, i128)| Stamp { billionths: stamp.billionths + extra, ..stamp };
            flaw.map_or(Ok(Parsed::Sample(stamp.zip(extra_ns).map(add))), Err)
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
    rest: Arc<Mutex<Option<Rest>>>,
    parser: Arc<Parser>,
    undressed: String,
    /// That of the latest row.
    line: u64,
    /// What is wrong with the first line since then that is no row.
    bad: Option<String>,
    /// How many such lines there are.
    footer: usize,
    /// How many rows were another sensor's.
    foreign: u64,
    /// Whether the latest row has no line end, and its last cell is used.
    is_open_ended: bool,
}

impl Samples for Reader {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Option<Stamp>>> {
        let (parser, refuse) =
            (&*self.parser, |why: &str| io::Error::other(format!("{why}; mend or remove that line")));
        while let Some(line) = self.lines.next()? {
            let line = Line { text: parser.layout.dress.remove(line.text, &mut self.undressed), ..line };
            if line.number < parser.layout.first_line || layout::comment(line.text).is_some() {
                continue;
            }
            match (parser.parse(&line, row), &self.bad) {
                (Ok(Parsed::Blank), _) => {}
                (Ok(Parsed::Foreign), _) => self.foreign += 1,
                (Ok(Parsed::Sample(_)), Some(why)) => return Err(refuse(why)),
                (Ok(Parsed::Sample(stamp)), None) => {
                    self.line = line.number;
                    self.is_open_ended = !line.is_ended && parser.used == parser.layout.most_cells;
                    return Ok(Some(stamp));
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

    fn follow(&mut self) -> bool {
        let rest = self.rest.lock().ok().and_then(|mut rest| rest.take());
        rest.map(|rest| self.lines.follow(rest)).is_some()
    }

    fn warnings(&mut self) -> Vec<String> {
        let left_out = self.bad.take().map(|why| match self.footer {
            1 => format!("{why}; it is the last, so it is taken to be cut off, and left out"),
            count => format!("{why}; no row follows, so the {count} lines from there on are left out"),
        });
        let open = self
            .is_open_ended
            .then(|| format!("line {} has no line end, so its last value may be cut short", self.line));
        let foreign = (self.foreign > 0).then(|| {
            format!("{} rows have values only in columns that are not used, and are left out", self.foreign)
        });
        left_out.into_iter().chain(open).chain(foreign).collect()
    }
}
