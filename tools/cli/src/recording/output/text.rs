//! Outputs as CSV or TSV: a header, and then a row for each tick, with its time first.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use tickwell_bundle::{App, Dtype, Port};
use tickwell_runtime::{Sink, Step};

use super::spool::Spool;
use super::{Clock, Format, columns, values};
use crate::atomic::Draft;

pub struct Text {
    table: Table,
    spool: Spool,
}

/// How rows are spelled.
pub(super) struct Table {
    ports: Vec<Port>,
    separator: u8,
    clock: Clock,
}

/// A name as a cell that every reader takes for text. A spreadsheet would run one that starts as a formula does.
fn cell(name: &str) -> String {
    let name =
        if name.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{name}") } else { name.into() };
    if name.contains([',', ';', '\t', '"', '\n', '\r']) {
        format!("\"{}\"", name.replace('"', "\"\""))
    } else {
        name
    }
}

impl Text {
    pub fn new(app: &App, separator: u8, clock: Clock, folder: &Path) -> Self {
        let ((table, header), mut spool) = (Table::new(app, separator, clock), Spool::new(folder));
        spool.pending = header;
        Self { table, spool }
    }
}

impl Table {
    /// Also gives the header.
    pub(super) fn new(app: &App, separator: u8, clock: Clock) -> (Self, Vec<u8>) {
        let mut names = vec![if clock == Clock::None { "tick" } else { "t" }.to_string()];
        let all: Vec<String> = names.iter().cloned().chain(app.outputs.iter().flat_map(columns)).collect();
        let mut sorted: Vec<&String> = all.iter().collect();
        sorted.sort();
        let shared: Vec<&String> =
            sorted.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect();
        for output in &app.outputs {
            let own = columns(output);
            let clashes = own.iter().any(|name| shared.binary_search(&name).is_ok());
            let prefix = if clashes { format!("{}.", output.port.name) } else { String::new() };
            names.extend(own.iter().map(|name| cell(&format!("{prefix}{name}"))));
        }
        let ports = app.outputs.iter().map(|output| output.port.clone()).collect();
        (Self { ports, separator, clock }, (names.join(&char::from(separator).to_string()) + "\n").into())
    }

    pub(super) fn write_row(&self, line: &mut Vec<u8>, step: &Step, output: &[f32]) -> io::Result<()> {
        match self.clock {
            Clock::None => write!(line, "{}", step.tick)?,
            Clock::From { origin_ns } => write_seconds(line, origin_ns + step.time.as_nanos() as i128)?,
        }
        for port in &self.ports {
            for value in values(port, output) {
                line.push(self.separator);
                // Both give the fewest digits that read back as the same float.
                if port.dtype == Dtype::F32 { write!(line, "{value:?}") } else { write!(line, "{value}") }?;
            }
        }
        line.push(b'\n');
        Ok(())
    }
}

/// Exact, and with no more digits than that takes.
fn write_seconds(line: &mut Vec<u8>, time_ns: i128) -> io::Result<()> {
    let (sign, size_ns) = (if time_ns < 0 { "-" } else { "" }, time_ns.unsigned_abs() as u64);
    write!(line, "{sign}{}.{:09}", size_ns / 1_000_000_000, size_ns % 1_000_000_000)?;
    line.truncate(line.len() - line.iter().rev().take(8).take_while(|digit| **digit == b'0').count());
    Ok(())
}

impl Sink for Text {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        self.spool.make_room()?;
        self.table.write_row(&mut self.spool.pending, step, output)
    }
}

impl Format for Text {
    fn finish(&mut self, file: &mut BufWriter<Draft<'_>>) -> io::Result<()> {
        self.spool.copy_to(file)
    }
}
