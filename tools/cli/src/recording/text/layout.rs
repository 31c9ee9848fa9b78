//! Works out from a table's first lines how it is laid out: its separator, header and decimal marks.

use std::collections::BTreeMap;
use std::io;

use tickwell_board::table::{Separator, Stamp, Trend, is_unit, number, respelled};

use super::dress::Dress;
use super::lines::Lines;
use super::spelled;

/// The header and the first rows must lie within this many lines that are not blank, or about this many bytes.
const LINES: usize = 1000;
const BYTES: usize = 4 << 20;
/// How many of the last of those lines are taken for typical.
const TYPICAL: usize = 50;

pub struct Layout {
    pub separator: Separator,
    pub dress: Dress,
    /// The ways to read the header, the likeliest first. There are none if the columns have no names.
    pub headers: Vec<Vec<String>>,
    /// The lines above the rows, other than the header.
    pub titles: Vec<String>,
    /// How many lines from the first row on were looked at.
    pub rows: usize,
    /// The line of the first row.
    pub first_line: u64,
    /// How many cells a row has at least, and how many at most that are not empty.
    pub least_cells: usize,
    pub most_cells: usize,
    /// For each column, whether its decimal mark is a comma.
    pub commas: Vec<bool>,
    /// For each column, whether it rises as a time does.
    pub trends: Vec<Trend>,
}

/// What follows the mark that makes `line` a comment.
pub fn comment(line: &str) -> Option<&str> {
    let text = line.trim_start_matches(' ');
    let rest = text.strip_prefix(['#', '%']).or_else(|| text.strip_prefix("//"))?;
    // A spreadsheet's errors start with the same mark.
    let first = text.split([',', ';', '\t', '|', ' ']).next()?;
    number(first, false).is_none().then(|| rest.trim_start_matches('#').trim_start_matches(' '))
}

/// Whether `cell` is empty, or part of a line that is drawn across the table.
fn is_rule(cell: &str) -> bool {
    cell.chars().all(|c| "-=_:+".contains(c))
}

pub fn is_number(cell: &str) -> bool {
    let comma = cell.contains(',');
    !is_rule(cell)
        && (number(cell, comma).is_some()
            || Stamp::parse(cell, comma).is_some()
            || respelled(cell, comma).is_some()
            || respelled(cell, false).is_some())
}

fn numbers(cells: &[&str]) -> usize {
    cells.iter().filter(|cell| is_number(cell)).count()
}

/// How many cells there are, up to the last that is not empty.
fn filled(cells: &[&str]) -> usize {
    cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

fn unbracketed(cell: &str) -> &str {
    let inside = |(open, close): (char, char)| cell.strip_prefix(open)?.strip_suffix(close);
    [('(', ')'), ('[', ']')].into_iter().find_map(inside).unwrap_or(cell)
}

fn is_units(cells: &[&str]) -> bool {
    let stated = || cells.iter().map(|cell| unbracketed(cell)).filter(|cell| !["", "-"].contains(cell));
    // No heading is just `m/s`, so a few such cells outweigh any number of units that are not known.
    2 * stated().filter(|cell| is_unit(cell)).count() > stated().count()
        || stated().filter(|cell| cell.contains('/') && is_unit(cell)).count() >= 3
}

/// Whether these can be the names of columns, and are not a rule, a title or a row.
fn is_names(cells: &[&str]) -> bool {
    let cells = &cells[..filled(cells)];
    let is_uniform = cells.len() > 1 && cells.iter().all(|cell| *cell == cells[0]);
    2 * numbers(cells) < cells.len() && !is_uniform && !cells.iter().all(|cell| is_rule(cell))
}

/// The first lines that are not blank, with their numbers.
fn sample(mut lines: Lines) -> io::Result<Vec<(u64, String)>> {
    let (mut sample, mut bytes) = (Vec::new(), 0);
    while sample.len() < LINES && (bytes < BYTES || sample.len() < 4) {
        let Some(line) = lines.next()? else { break };
        if sample.is_empty() && line.text.chars().filter(|c| c.is_ascii_control() && *c != '\t').count() > 8 {
            return Err(io::Error::other(
                "it is not text, WAV, MCAP, .npz or .npy; save the recording in one of those formats",
            ));
        } else if !line.text.trim().is_empty() {
            bytes += line.text.len();
            sample.push((line.number, line.text.to_string()));
        }
    }
    Ok(sample)
}

/// The last lines that are not comments.
fn typical(sample: &[(u64, String)]) -> Vec<&str> {
    sample
        .iter()
        .rev()
        .map(|line| line.1.as_str())
        .filter(|line| comment(line).is_none())
        .take(TYPICAL)
        .collect()
}

impl Layout {
    pub fn of(lines: Lines) -> io::Result<Self> {
        let mut sample = sample(lines)?;
        let dress = Dress::of(&typical(&sample));
        for (_, line) in &mut sample {
            *line = dress.remove(line, &mut String::new()).to_string();
        }
        let texts = || sample.iter().map(|line| line.1.as_str());
        let typical = typical(&sample);
        let score = |separator: &Separator| {
            let (mut in_rows, mut in_all) = (0, 0);
            for cells in typical.iter().map(|line| separator.cells(line).collect::<Vec<_>>()) {
                // Spaces also part the words of a title, which in a short file may have the most numbers.
                let (found, is_spaced) = (numbers(&cells), *separator == Separator::Spaces);
                in_rows += if is_spaced && 2 * found <= cells.len() { 0 } else { found };
                in_all += found;
            }
            (in_rows, in_all)
        };
        let separator = Separator::ALL.into_iter().rev().max_by_key(score).unwrap_or(Separator::Spaces);
        let row = |line| if comment(line).is_some() { Vec::new() } else { separator.cells(line).collect() };
        let rows: Vec<Vec<&str>> = texts().map(row).collect();
        let Some(model) = model(typical.iter().map(|line| row(line))) else {
            return Err(io::Error::other(format!(
                "it has no rows of numbers{}; save one sample a line, with commas, semicolons or tabs between values",
                if sample.len() == LINES { format!(" in its first {LINES} lines") } else { String::new() }
            )));
        };
        let wanted = numbers(&model);
        // A line of settings may have as many numbers, after a word such as `offset`.
        let is_titled = |cells: &[&str]| is_number(model[0]) && !is_rule(cells[0]) && !is_number(cells[0]);
        let is_row =
            |cells: &Vec<&str>| 2 * numbers(cells) > wanted && is_like(cells, &model) && !is_titled(cells);
        let mut first = rows.iter().position(is_row).unwrap_or(0);
        let above: Vec<&str> = texts().take(first).collect();
        let header = if dress.labels.is_some() { None } else { header(&above, separator, &model) };
        if let Some((at, _)) = header {
            // What follows the header and looks at all like a row must be read as one, or refused.
            first = (at + 1..first).find(|&at| is_like(&rows[at], &model)).unwrap_or(first);
        }
        let is_indices = |cells: &[&str]| {
            cells
                .iter()
                .skip_while(|cell| cell.is_empty())
                .enumerate()
                .all(|(index, cell)| *cell == index.to_string())
        };
        // As pandas heads columns that have no names.
        if header.is_none()
            && model.len() > 2
            && rows.len() > first + 1
            && is_indices(&rows[first])
            && !rows[first + 1].iter().all(|cell| cell.parse::<i64>().is_ok())
        {
            first += 1;
        }
        let is_title = |at: &usize| header.as_ref().is_none_or(|header| header.0 != *at);
        let titles = (0..first).filter(is_title).map(|at| sample[at].1.clone()).collect();
        let headers = header.map_or_else(|| dress.labels.iter().cloned().collect(), |(_, readings)| readings);
        let most_cells = headers.first().map_or(filled(&model), Vec::len);
        let rows = &rows[first..];
        let commas = commas(rows, most_cells, separator);
        let trend = |(column, &comma): (usize, &bool)| {
            let cells = rows.iter().filter_map(|cells| cells.get(column));
            Trend::of(cells.take(TYPICAL).filter_map(|cell| spelled(cell, comma, Stamp::parse)))
        };
        let trends = commas.iter().enumerate().map(trend).collect();
        let least_cells = most_cells.min(model.len());
        Ok(Self {
            separator,
            dress,
            headers,
            titles,
            rows: rows.len(),
            first_line: sample[first].0,
            least_cells,
            most_cells,
            commas,
            trends,
        })
    }
}

/// The fullest row of the width that holds the most numbers.
fn model<'a>(rows: impl Iterator<Item = Vec<&'a str>>) -> Option<Vec<&'a str>> {
    let mut widths = BTreeMap::<usize, (usize, usize, Vec<&str>)>::new();
    for cells in rows {
        let (found, (sum, most, fullest)) = (numbers(&cells), widths.entry(cells.len()).or_default());
        *sum += found;
        if found > *most {
            (*most, *fullest) = (found, cells);
        }
    }
    widths.into_values().filter(|width| width.0 > 0).max_by_key(|width| width.0).map(|width| width.2)
}

/// Whether there are more numbers than words where `model` has numbers.
fn is_like(cells: &[&str], model: &[&str]) -> bool {
    let due = cells.iter().zip(model).filter(|(cell, model)| !is_rule(cell) && is_number(model));
    due.map(|(cell, _)| if is_number(cell) { 1 } else { -1 }).sum::<i64>() > 0
}

/// Which of the lines above the rows is the header, and the ways to read it.
fn header(above: &[&str], separator: Separator, model: &[&str]) -> Option<(usize, Vec<Vec<String>>)> {
    // Between headings that have spaces in them, two spaces or a closing bracket stand for a separator.
    let parted = |line: &&str| {
        line.replace(") ", ")  ")
            .replace("] ", "]  ")
            .split("  ")
            .map(str::trim)
            .filter(|cell| !cell.is_empty())
            .collect::<Vec<_>>()
            .join("\t")
    };
    let parted: Vec<String> = above.iter().filter(|_| separator == Separator::Spaces).map(parted).collect();
    let mut best = None;
    for (at, line) in parted.iter().map(String::as_str).enumerate().chain(above.iter().copied().enumerate()) {
        let (is_comment, bare) = (comment(line).is_some(), comment(line).unwrap_or(line));
        for (text, other) in
            [bare, line].into_iter().flat_map(|text| Separator::ALL.map(|other| (text, other)))
        {
            let mut cells: Vec<&str> = other.cells(text).collect();
            cells.truncate(filled(&cells));
            let fits = (filled(model)..=model.len()).contains(&cells.len());
            // One of the wrong width is still the header, so that its rows are refused and not taken by position.
            let may_be = fits || (other == separator && !is_comment && cells.len() > 1);
            if !may_be || !is_names(&cells) {
                continue;
            }
            let rank = (fits, !is_units(&cells), other == separator, !is_comment, at, text == bare);
            if best.as_ref().is_none_or(|(best, _, _)| rank > *best) {
                best = Some((rank, other, cells));
            }
        }
    }
    let ((.., at, _), separator, cells) = best?;
    let split = |line: &&str| -> Vec<String> {
        separator.cells(comment(line).unwrap_or(line)).map(heading).collect()
    };
    let is_unit_row = |cells: &Vec<String>| {
        cells.len() >= cells_for_units(model)
            && is_units(&cells.iter().map(String::as_str).collect::<Vec<_>>())
    };
    let names: Vec<String> = cells.into_iter().map(heading).collect();
    let over = above[..at].last().map(split).filter(|over| over.len() >= names.len());
    let units = above[at + 1..].iter().map(split).chain(over.clone()).find(is_unit_row).unwrap_or_default();
    let mut readings = vec![names];
    if let Some(over) = over.filter(|over| !is_unit_row(over)) {
        // The line over it may name groups of columns, each once as in merged cells; or it may be the header itself.
        let mut group = "";
        let mut grouped = Vec::new();
        for (over, name) in over.iter().zip(&readings[0]) {
            group = if over.is_empty() { group } else { over.as_str() };
            grouped.push(format!("{group} {name}").trim().to_string());
        }
        let alone = over[..grouped.len()].to_vec();
        readings.extend([grouped, alone]);
    }
    for (name, unit) in readings.iter_mut().flat_map(|names| names.iter_mut().zip(&units)) {
        if !["", "-"].contains(&unbracketed(unit)) {
            *name += &format!(" ({})", unbracketed(unit));
        }
    }
    Some((at, readings))
}

/// A header's cell on one line. `Â` is what a spreadsheet leaves of UTF-8 that it opened as Latin-1.
fn heading(cell: &str) -> String {
    let mended = cell.replace("Â°", "°").replace("Â²", "²").replace("Âµ", "µ");
    mended.replace("\"\"", "\"").replace(['\n', '\r'], " ")
}

/// A row of units may leave out the last columns, but a word or two are a remark.
fn cells_for_units(model: &[&str]) -> usize {
    filled(model).div_ceil(2)
}

/// Each column's decimal mark: the one that its own cells show, or else the one that the others do.
fn commas(rows: &[Vec<&str>], columns: usize, separator: Separator) -> Vec<bool> {
    // `1,234` shows nothing, since it is a number with either mark.
    let vote = |cell: &str| {
        let reads = |comma| number(cell, comma).is_some() || respelled(cell, comma).is_some();
        i64::from(reads(true)) - i64::from(reads(false))
    };
    let cells = |column| rows.iter().filter_map(move |cells: &Vec<&str>| cells.get(column).copied());
    let votes: Vec<i64> = (0..columns).map(|column| cells(column).map(vote).sum()).collect();
    let usual = match votes.iter().sum::<i64>() {
        0 => {
            separator != Separator::Byte(b',')
                && rows.iter().flatten().any(|cell| cell.contains(',') && is_number(cell))
        }
        sum => sum > 0,
    };
    votes.iter().map(|&vote| if vote == 0 { usual } else { vote > 0 }).collect()
}
