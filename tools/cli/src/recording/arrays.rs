//! NumPy's arrays with a leading tick axis, as rows.

use std::collections::BTreeMap;
use std::io::{self, Read};

use tickwell_board::table::{self, Choices, NO_TIME, Stamp, TimeColumn};
use tickwell_bundle::{App, Dtype, Input, Port, Quantity};
use tickwell_models::internal::npy::{self, Element};
use tickwell_models::internal::{Recorded, quoted, shape_text, squeeze, suggest};

use super::input::Remarks;
use super::series::{Samples, Series};
use super::{ReadFlags, Rows, Span};
use crate::npz::{self, Entry};

/// What `np.savez` calls the first array that is given without a keyword.
const POSITIONAL: &str = "arr_0";

/// Arrays that all have the same number of ticks, at least one.
pub struct Arrays {
    entries: Vec<Entry>,
    ticks: usize,
}

impl Arrays {
    pub fn open(span: &Span) -> io::Result<Self> {
        let mut entries = npz::entries(span)?;
        let refuse = |why: String| Err(io::Error::other(why));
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
        Ok(Self { entries, ticks })
    }

    /// The shape of one tick of each array.
    pub fn shapes(&self) -> BTreeMap<String, Vec<usize>> {
        self.entries.iter().map(|entry| (entry.name.clone(), entry.header.shape[1..].to_vec())).collect()
    }

    pub fn rows(&self, app: &App, flags: &ReadFlags, remarks: &mut Remarks) -> io::Result<Rows> {
        let choices = flags.choices();
        choices.check(&app.inputs.iter().collect::<Vec<_>>()).map_err(io::Error::other)?;
        let (stamps, time) = self.time(app, &choices).map_err(io::Error::other)?.unzip();
        let found = self.match_names(app, stamps).map_err(io::Error::other)?;
        let blame = |entry: &Entry, error| io::Error::other(entry.blame(error));
        for &(input, entry) in &found {
            self.check(&input.port, entry).map_err(|error| blame(entry, error))?;
        }
        stamps.iter().try_for_each(|entry| entry.verify().map_err(|error| blame(entry, error)))?;
        let time = time.filter(|_| choices.time.as_deref() != Some(NO_TIME));
        let stamps = stamps.filter(|_| time.is_some());
        let column = |&(input, entry): &(&Input, &Entry)| {
            let factor = choices.unit_of(input).map_err(io::Error::other)?.map_or(1.0, |unit| unit.1);
            Column::open(&input.port, entry, factor).map_err(|error| blame(entry, error))
        };
        let open = || {
            let stamps =
                stamps.map(|entry| entry.data().map(|data| (entry.header.element, data))).transpose()?;
            let columns = found.iter().map(column).collect::<io::Result<_>>()?;
            Ok(Columns { columns, stamps, ticks: self.ticks, next: 0 })
        };
        let holds = |input: &Input| found.iter().any(|(other, _)| other.port.name == input.port.name);
        Series { app, flags, time, holds: &holds }.rows(Some(self.ticks as u64), remarks, open)
    }

    /// The array of times: one number a tick, under a name that says so and that no input has.
    fn time(&self, app: &App, choices: &Choices) -> Result<Option<(&Entry, TimeColumn)>, String> {
        let is_port = |name: &String| {
            let inputs = app.inputs.iter().map(|input| &input.port.name).chain(&app.unread);
            inputs.chain(app.outputs.iter().map(|output| &output.port.name)).any(|port| port == name)
        };
        let is_spare = |entry: &&Entry| entry.header.elements() == self.ticks && !is_port(&entry.name);
        let spare: Vec<&Entry> = self.entries.iter().filter(is_spare).collect();
        let names: Vec<&str> = spare.iter().map(|entry| entry.name.as_str()).collect();
        let choices =
            Choices { time: choices.time.clone().filter(|name| name != NO_TIME), ..Choices::default() };
        Ok(table::bind(&names, &[], &choices)?.time.map(|time| (spare[time.column], time)))
    }

    /// The array for each input, but for those that can be worked out from the times.
    fn match_names<'a>(
        &'a self,
        app: &'a App,
        stamps: Option<&Entry>,
    ) -> Result<Vec<(&'a Input, &'a Entry)>, String> {
        let names = || app.inputs.iter().map(|input| input.port.name.as_str());
        let is_measured =
            |input: &&Input| !matches!(input.meaning.quantity, Some(Quantity::Dt | Quantity::Age));
        let measured = || app.inputs.iter().filter(is_measured);
        if let [only] = self.entries.as_slice()
            && only.name == Recorded::UNNAMED
        {
            return match measured().collect::<Vec<_>>()[..] {
                [input] => Ok(vec![(input, only)]),
                _ => Err(format!(
                    "it holds one unnamed array, for {} inputs {}; name the arrays, as in np.savez(file, NAME=array)",
                    app.inputs.len(),
                    quoted(names())
                )),
            };
        }
        for Entry { name, .. } in &self.entries {
            // A file may keep the expected outputs beside its inputs.
            let is_output = app.outputs.iter().any(|output| output.port.name == *name);
            let is_time = stamps.is_some_and(|stamps| stamps.name == *name);
            if names().any(|input| input == name) || app.unread.contains(name) || is_output || is_time {
                continue;
            }
            let help = match app.state.iter().any(|state| state.port.name == *name) {
                true => "it is state, which the app feeds itself".into(),
                false => suggest(name, "inputs", names()),
            };
            return Err(format!("array `{name}` is no input of the app; rename or remove it\nhelp: {help}"));
        }
        let entry = |input: &Input| self.entries.iter().find(|entry| entry.name == input.port.name);
        let missing = measured().filter(|input| entry(input).is_none()).map(|input| &input.port);
        match missing.collect::<Vec<_>>()[..] {
            [] => Ok(app.inputs.iter().filter_map(|input| Some((input, entry(input)?))).collect()),
            ref missing => Err(unfed(app, missing, "add an array of that name to the file")),
        }
    }

    fn check(&self, port: &Port, entry: &Entry) -> io::Result<()> {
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
        if port.dtype != Dtype::F32 {
            let (mut trial, mut row) = (Column::open(port, entry, 1.0)?, vec![0.0; port.elements()]);
            for tick in 0..self.ticks {
                trial.read(&mut row).map_err(|error| io::Error::other(format!("in row {tick}, {error}")))?;
            }
        }
        Ok(())
    }
}

/// Says that nothing feeds these inputs, and which outputs could.
pub fn unfed(app: &App, ports: &[&Port], remedy: &str) -> String {
    let mut message =
        format!("nothing feeds the input {}", quoted(ports.iter().map(|port| port.name.as_str())));
    for tickwell_bundle::Tensor { name, shape, dtype } in ports.iter().map(|port| &port.tensor) {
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
    factor: f64,
    data: Box<dyn Read + Send>,
    /// One row, as the file has it.
    bytes: Vec<u8>,
}

impl Column {
    fn open(port: &Port, entry: &Entry, factor: f64) -> io::Result<Self> {
        let element = entry.header.element;
        let bytes = vec![0; port.elements() * element.bytes()];
        Ok(Self { port: port.clone(), element, factor, data: entry.data()?, bytes })
    }

    fn read(&mut self, row: &mut [f32]) -> io::Result<()> {
        if self.port.dtype == Dtype::F32 && self.element == Dtype::F32.into() && self.factor == 1.0 {
            return self.data.read_exact(bytemuck::cast_slice_mut(row)).map_err(npy::cut_short);
        }
        self.data.read_exact(&mut self.bytes).map_err(npy::cut_short)?;
        for (value, bytes) in row.iter_mut().zip(self.bytes.chunks_exact(self.element.bytes())) {
            *value = npz::narrow(self.port.dtype, self.element.decode(bytes) * self.factor)?;
        }
        Ok(())
    }
}

struct Columns {
    columns: Vec<Column>,
    stamps: Option<(Element, Box<dyn Read + Send>)>,
    ticks: usize,
    next: usize,
}

impl Samples for Columns {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Option<Stamp>>> {
        if self.next == self.ticks {
            return Ok(None);
        }
        self.next += 1;
        for column in &mut self.columns {
            column.read(&mut row[column.port.offset..][..column.port.elements()])?;
        }
        let Some((element, data)) = &mut self.stamps else { return Ok(Some(None)) };
        let mut bytes = [0; 8];
        data.read_exact(&mut bytes[..element.bytes()]).map_err(npy::cut_short)?;
        Ok(Some(match *element == Dtype::I64.into() {
            true => Some(Stamp::whole(i64::from_le_bytes(bytes).into())),
            false => Stamp::from_float(element.decode(&bytes[..element.bytes()])),
        }))
    }

    fn place(&self) -> String {
        format!("row {}", self.next - 1)
    }
}
