//! Finds the header among the lines above a table's rows.

use tickwell_board::cell::{Stamp, number, respelled};

use super::cells::{SEPARATORS, SPACES, Splitter, comment};
use crate::columns::is_unit;

/// What is left of the signs in units when a file has passed through a legacy code page.
const MANGLED: [(&str, &str); 15] = [
    ("Â°", "°"),
    ("Â²", "²"),
    ("Âµ", "µ"),
    ("\u{fffd}/", "°/"),
    ("\u{fffd}\u{fffd}s", "°·s"),
    ("\u{fffd}s-", "·s-"),
    ("m·s-\u{fffd}", "m·s-²"),
    ("·s-\u{fffd}", "·s-¹"),
    ("s\u{fffd}", "s²"),
    ("sec\u{fffd}", "sec²"),
    ("\u{fffd}g", "µg"),
    ("\u{fffd}s", "µs"),
    ("\u{fffd}T", "µT"),
    ("\u{fffd}C", "°C"),
    ("(\u{fffd})", "(°)"),
];

/// Whether `cell` is empty, or part of a line that is drawn across the table.
pub fn is_rule(cell: &str) -> bool {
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

pub fn numbers(cells: &[String]) -> usize {
    cells.iter().filter(|cell| is_number(cell)).count()
}

/// How many cells there are, up to the last that is not empty.
pub fn filled(cells: &[String]) -> usize {
    cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

/// The text of a cell in a row of units, if it has any.
fn unit(cell: &str) -> Option<&str> {
    let inside = |(open, close): (char, char)| cell.strip_prefix(open)?.strip_suffix(close);
    Some([('(', ')'), ('[', ']')].into_iter().find_map(inside).unwrap_or(cell))
        .filter(|it| !["", "-"].contains(it))
}

fn is_units(cells: &[String]) -> bool {
    let stated = || cells.iter().filter_map(|cell| unit(cell));
    // No heading is just `m/s`, so a few such cells outweigh any number of units that are not known.
    2 * stated().filter(|cell| is_unit(cell)).count() > stated().count()
        || stated().filter(|cell| cell.contains('/') && is_unit(cell)).count() >= 3
}

/// Whether these can be the names of columns, and are not a rule, a title or a row.
fn is_names(cells: &[String]) -> bool {
    let is_uniform = cells.len() > 1 && cells.iter().all(|cell| *cell == cells[0]);
    2 * numbers(cells) < cells.len() && !is_uniform && !cells.iter().all(|cell| is_rule(cell))
}

pub fn mended(line: &str) -> String {
    MANGLED.iter().fold(line.into(), |line: String, (mangled, sign)| line.replace(mangled, sign))
}

/// Between headings that have spaces in them, two spaces or a closing bracket stand for a separator.
fn tabbed(line: &str) -> String {
    let line = line.replace(") ", ")  ").replace("] ", "]  ");
    line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect::<Vec<_>>().join("\t")
}

/// Which of the lines `above` rows like `model` is the header, and the ways to read it, the likeliest first.
pub fn find(above: &[String], separator: u8, model: &[String]) -> Option<(usize, Vec<Vec<String>>)> {
    let tabbed: Vec<String> = above.iter().filter(|_| separator == SPACES).map(|line| tabbed(line)).collect();
    let (mut splitters, mut best) = (SEPARATORS.map(Splitter::new), None);
    for (at, line) in tabbed.iter().enumerate().chain(above.iter().enumerate()) {
        let (is_comment, bare) = (comment(line).is_some(), comment(line).unwrap_or(line));
        for (text, index) in
            [bare, line].into_iter().flat_map(|text| (0..SEPARATORS.len()).map(move |it| (text, it)))
        {
            let (mut cells, is_usual) = (splitters[index].cells(text), SEPARATORS[index] == separator);
            cells.truncate(filled(&cells));
            let fits = (filled(model)..=model.len()).contains(&cells.len());
            // One of the wrong width is still the header, so that its rows are refused and not taken by position.
            if (fits || (is_usual && !is_comment && cells.len() > 1)) && is_names(&cells) {
                let rank = (fits, !is_units(&cells), is_usual, !is_comment, at, text == bare);
                best = best.filter(|(best, _, _)| *best >= rank).or(Some((rank, index, cells)));
            }
        }
    }
    let ((.., at, _), index, names) = best?;
    let mut split = |line: &String| splitters[index].cells(comment(line).unwrap_or(line));
    // A row of units may leave out the last columns, but a word or two are a remark.
    let is_unit_row = |cells: &Vec<String>| cells.len() >= filled(model).div_ceil(2) && is_units(cells);
    let over = above[..at].last().map(&mut split).filter(|over| over.len() >= names.len());
    let units = above[at + 1..].iter().map(split).chain(over.clone()).find(is_unit_row).unwrap_or_default();
    let mut readings = vec![names];
    if let Some(over) = over.filter(|over| !is_unit_row(over)) {
        // The line over it may name groups of columns, each once as in merged cells; or it may be the header itself.
        let grouped = over.iter().zip(&readings[0]).scan("", |group, (over, name)| {
            *group = if over.is_empty() { group } else { over };
            Some(format!("{group} {name}").trim().to_string())
        });
        let grouped: Vec<String> = grouped.collect();
        readings.extend([grouped, over[..readings[0].len()].to_vec()]);
    }
    for (name, cell) in readings.iter_mut().flat_map(|names| names.iter_mut().zip(&units)) {
        name.extend(unit(cell).map(|unit| format!(" ({unit})")));
    }
    Some((at, readings))
}
