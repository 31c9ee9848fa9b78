//! A file of arrays with a leading tick axis, fed to an app one row at a time.
//!
//! The file is checked through before the first row is given, so a bad one never moves stored state.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tickwell_bundle::{App, Dtype, Port};
use tickwell_models::internal::npy::{self, Element};
use tickwell_models::internal::{Recorded, quoted, shape_text, squeeze, suggest};
use tickwell_runtime::Sensor;

use crate::npz::{self, Entry};
use crate::{Failure, Result};

/// What `np.savez` calls the first array that is given without a keyword.
const POSITIONAL: &str = "arr_0";

/// An input file whose arrays all have the same number of ticks, at least one.
pub struct Recording {
    path: PathBuf,
    entries: Vec<Entry>,
    ticks: usize,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        let mut entries = npz::entries(path)?;
        let refuse = |why: String| Err(Failure::at(path, why));
        if let Some(entry) = entries.iter().find(|entry| entry.header.shape.is_empty()) {
            return refuse(
                entry.blame(
                    "it has no tick axis; give it a value for each tick, or pin the input with --const",
                ),
            );
        }
        let Some(first) = entries.first() else {
            return refuse(
                "it holds no arrays; save one for each input, with np.savez(file, NAME=array)".into(),
            );
        };
        let ticks = first.header.shape[0];
        if let Some(other) = entries.iter().find(|entry| entry.header.shape[0] != ticks) {
            return refuse(format!(
                "array `{}` has {ticks} ticks and array `{}` has {}; the first axis of every array counts ticks, \
                 so cut them to one length",
                first.name, other.name, other.header.shape[0]
            ));
        }
        if ticks == 0 {
            return refuse(
                "it has no ticks; the first axis of every array counts ticks, and must be at least 1".into(),
            );
        }
        if let [only] = entries.as_mut_slice()
            && only.name == POSITIONAL
        {
            only.name = Recorded::UNNAMED.into();
        }
        Ok(Self { path: path.into(), entries, ticks })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the compiler needs to know of it.
    pub fn shapes(&self) -> Recorded {
        let rows = self.entries.iter().map(|entry| (entry.name.clone(), entry.header.shape[1..].to_vec()));
        Recorded { file: self.path.display().to_string(), rows: rows.collect() }
    }

    /// The rows from the beginning, laid out for `app`.
    pub fn rows(&self, app: &App) -> Result<Rows> {
        let found = self.match_names(app).map_err(|why| Failure::at(&self.path, why))?;
        let column = |(port, entry): (&Port, &Entry)| {
            self.column(port, entry).map_err(|error| Failure::at(&self.path, entry.blame(error)))
        };
        let columns = found.into_iter().map(column).collect::<Result<_>>()?;
        Ok(Rows { columns, ticks: self.ticks as u64, next: 0, period_ns: app.tick.period_ns.unwrap_or(0) })
    }

    /// The array for each input.
    fn match_names<'a>(&'a self, app: &'a App) -> std::result::Result<Vec<(&'a Port, &'a Entry)>, String> {
        let ports = || app.inputs.iter().map(|input| &input.port);
        let names = || ports().map(|port| port.name.as_str());
        if let [only] = self.entries.as_slice()
            && only.name == Recorded::UNNAMED
        {
            return match ports().collect::<Vec<_>>()[..] {
                [port] => Ok(vec![(port, only)]),
                ref all => Err(format!(
                    "it holds one unnamed array, for {} inputs {}; name the arrays, as in np.savez(file, NAME=array)",
                    all.len(),
                    quoted(names())
                )),
            };
        }
        for Entry { name, .. } in &self.entries {
            // A file may keep the expected outputs beside its inputs.
            let is_output = app.outputs.iter().any(|output| output.port.name == *name);
            if names().any(|input| input == name) || app.unread.contains(name) || is_output {
                continue;
            }
            let help = match app.state.iter().any(|state| state.port.name == *name) {
                true => "it is state, which the app feeds itself".into(),
                false => suggest(name, "inputs", names()),
            };
            return Err(format!("array `{name}` is no input of the app; rename or remove it\nhelp: {help}"));
        }
        let entry = |port: &Port| self.entries.iter().find(|entry| entry.name == port.name);
        match ports().filter(|port| entry(port).is_none()).collect::<Vec<_>>()[..] {
            [] => Ok(ports().filter_map(|port| Some((port, entry(port)?))).collect()),
            ref missing => Err(unfed(app, missing, "add an array of that name to the file")),
        }
    }

    fn column(&self, port: &Port, entry: &Entry) -> io::Result<Column> {
        let header = &entry.header;
        if squeeze(&header.shape[1..]) != squeeze(&port.shape) {
            let (found, wanted) = (shape_text(&header.shape[1..]), shape_text(&port.shape));
            return Err(io::Error::other(format!(
                "its rows have shape {found}, and input `{}` has shape {wanted}; save it with a leading tick axis \
                 and then that shape, or compile with another --shape",
                port.name
            )));
        }
        entry.verify()?;
        let open = || {
            let bytes = vec![0; port.elements() * header.element.bytes()];
            io::Result::Ok(Column { port: port.clone(), element: header.element, data: entry.data()?, bytes })
        };
        if port.dtype != Dtype::F32 {
            let (mut trial, mut row) = (open()?, vec![0.0; port.elements()]);
            for tick in 0..self.ticks {
                trial.read(&mut row).map_err(|error| io::Error::other(format!("in row {tick}, {error}")))?;
            }
        }
        open()
    }
}

/// Says that nothing feeds these inputs, and which outputs could.
pub fn unfed(app: &App, ports: &[&Port], remedy: &str) -> String {
    let mut message =
        format!("nothing feeds the input {}", quoted(ports.iter().map(|port| port.name.as_str())));
    for Port { name, shape, dtype, .. } in ports {
        let outputs = app.outputs.iter().map(|output| &output.port);
        let candidates = outputs.filter(|output| output.shape == *shape && output.dtype == *dtype);
        let flags: Vec<String> = candidates.map(|output| format!("--state {name}={}", output.name)).collect();
        message += &format!("\nhelp: for `{name}` ({}): {remedy}", shape_text(shape));
        if !flags.is_empty() {
            message += &format!("; or, if it is state, give {}", flags.join(" or "));
        }
    }
    message
}

/// One array on its way to one port.
struct Column {
    port: Port,
    element: Element,
    data: Box<dyn Read + Send>,
    /// One row, as the file has it.
    bytes: Vec<u8>,
}

impl Column {
    fn read(&mut self, row: &mut [f32]) -> io::Result<()> {
        if self.port.dtype == Dtype::F32 && self.element == Dtype::F32.into() {
            return self.data.read_exact(bytemuck::cast_slice_mut(row)).map_err(npy::cut_short);
        }
        self.data.read_exact(&mut self.bytes).map_err(npy::cut_short)?;
        for (value, bytes) in row.iter_mut().zip(self.bytes.chunks_exact(self.element.bytes())) {
            *value = npz::narrow(self.port.dtype, self.element.decode(bytes))?;
        }
        Ok(())
    }
}

/// A recording as a sensor. Its samples are one period of the app apart.
pub struct Rows {
    columns: Vec<Column>,
    ticks: u64,
    next: u64,
    period_ns: u64,
}

impl Rows {
    /// Endless empty rows, for an app that has no inputs.
    pub fn endless(app: &App) -> Self {
        Self { columns: Vec::new(), ticks: u64::MAX, next: 0, period_ns: app.tick.period_ns.unwrap_or(0) }
    }

    /// How many there are in all.
    pub fn ticks(&self) -> u64 {
        self.ticks
    }
}

impl Sensor for Rows {
    fn read(&mut self, input: &mut [f32]) -> io::Result<Option<Duration>> {
        if self.next == self.ticks {
            return Ok(None);
        }
        for column in &mut self.columns {
            column.read(&mut input[column.port.offset..][..column.port.elements()])?;
        }
        self.next += 1;
        Ok(Some(Duration::from_nanos((self.next - 1).saturating_mul(self.period_ns))))
    }
}
