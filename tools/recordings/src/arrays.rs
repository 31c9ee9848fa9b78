//! NumPy's arrays with a leading tick axis, as a feed.

use std::collections::BTreeMap;
use std::io::{self, Read};

use tickwell_bundle::shape::squeeze;
use tickwell_bundle::text::{quoted, shape_text, suggest};
use tickwell_bundle::{App, Input, Port, Span};

use crate::bytes::{Extent, Reader, damaged, refuse};
use crate::columns::{Binding, Header, TimeColumn, is_measured};
use crate::flags::{NO_TIME, ReadFlags};
use crate::npz::{self, Entry, Scalars};
use crate::series::{Feed, Sample, Samples};
use crate::source::Cell;

/// What `np.savez` calls the first array that is given without a keyword.
const POSITIONAL: &str = "arr_0";

/// Arrays that all have the same number of ticks, at least one.
pub struct Arrays {
    entries: Vec<Entry>,
    ticks: usize,
}

impl Arrays {
    pub fn open(extent: Extent) -> io::Result<Self> {
        let mut entries = npz::entries(extent)?;
        if let Some(entry) = entries.iter().find(|entry| entry.shape.is_empty()) {
            return Err(entry
                .blame("it has no tick axis; give it a value for each tick, or pin the input with --const"));
        }
        let Some(first) = entries.first() else {
            refuse!("it holds no arrays; save one for each input, with np.savez(file, NAME=array)");
        };
        let (name, ticks) = (&first.name, first.shape[0]);
        if let Some(Entry { name: other, shape, .. }) = entries.iter().find(|entry| entry.shape[0] != ticks) {
            refuse!(
                "array `{name}` has {ticks} ticks and array `{other}` has {}; the first axis of every array counts \
                 ticks, so cut them to one length",
                shape[0]
            );
        } else if ticks == 0 {
            refuse!("it has no ticks; the first axis of every array counts ticks, and must be at least 1");
        }
        entries.iter().try_for_each(|entry| entry.check_numeric())?;
        if let [only] = entries.as_mut_slice()
            && only.name == POSITIONAL
        {
            only.name.clear();
        }
        Ok(Self { entries, ticks })
    }

    /// The shape of one tick of each array.
    pub fn shapes(&self) -> BTreeMap<String, Vec<usize>> {
        self.entries.iter().map(|entry| (entry.name.clone(), entry.shape[1..].to_vec())).collect()
    }

    pub fn feed(&self, app: &App, flags: &ReadFlags) -> io::Result<Feed> {
        let (stamps, time) = self.time(app, flags)?.unzip();
        let (mut bindings, mut columns) = (Vec::new(), Vec::new());
        for (input, entry) in self.match_names(app, stamps)? {
            let (port, unit) = (&input.port, flags.unit_of(input)?);
            if squeeze(&entry.shape[1..]) != squeeze(&port.shape) {
                let (found, name, wanted) =
                    (shape_text(&entry.shape[1..]), &port.name, shape_text(&port.shape));
                return Err(entry.blame(format!(
                    "its rows have shape {found}, and input `{name}` has shape {wanted}; save it with a leading tick \
                     axis and then that shape, or compile with another --shape"
                )));
            }
            columns.push((entry.clone(), port.span(), unit.map_or(1.0, |unit| unit.1)));
            let (input, is_assumed) = (input.clone(), unit.is_none());
            bindings.push(Binding {
                input,
                columns: Vec::new(),
                is_assumed,
                is_dealt: false,
                note: String::new(),
            });
        }
        let time = time.filter(|_| flags.time_column.as_deref() != Some(NO_TIME));
        let (stamps, ticks) = (stamps.filter(|_| time.is_some()).cloned(), self.ticks as u64);
        let open = move |_| {
            let column = |(entry, span, factor): &(Entry, Span, f64)| {
                let raw = if *factor == 1.0 { entry.raw(span.dtype) } else { None };
                let data = raw.map_or_else(
                    || entry.scalars().map(|it| Data::Converted(it, *factor)),
                    |it| Ok(Data::Raw(it)),
                );
                Ok((entry.clone(), *span, data?))
            };
            let columns = columns.iter().map(column).collect::<io::Result<_>>()?;
            Ok(Box::new(Columns {
                columns,
                stamps: stamps.as_ref().map(Entry::scalars).transpose()?,
                rows: 0..ticks,
            }) as _)
        };
        Ok(Feed { source: None, bindings, time, open: Box::new(open) })
    }

    /// The array of times: one number a tick, under a name that says so and that no input has.
    fn time(&self, app: &App, flags: &ReadFlags) -> io::Result<Option<(&Entry, TimeColumn)>> {
        let is_spare = |entry: &&Entry| squeeze(&entry.shape[1..]).is_empty() && !is_port(app, &entry.name);
        let spare: Vec<&Entry> = self.entries.iter().filter(is_spare).collect();
        let names: Vec<String> = spare.iter().map(|entry| entry.name.clone()).collect();
        let mut flags = flags.clone();
        flags.time_column.take_if(|name| name == NO_TIME);
        Ok(Header::new(&names).time(names.len(), &[], &flags)?.map(|time| (spare[time.column], time)))
    }

    /// The array for each input, but for those that can be worked out from the times.
    fn match_names<'a>(
        &'a self,
        app: &'a App,
        stamps: Option<&Entry>,
    ) -> io::Result<Vec<(&'a Input, &'a Entry)>> {
        let names = || app.inputs.iter().map(|input| input.port.name.as_str());
        let measured: Vec<&Input> = app.inputs.iter().filter(|input| is_measured(input)).collect();
        match (&self.entries[..], &measured[..]) {
            ([only], [input]) if only.name.is_empty() => return Ok(vec![(input, only)]),
            ([only], _) if only.name.is_empty() => refuse!(
                "it holds one unnamed array, for the inputs {}; name the arrays, as in np.savez(file, NAME=array)",
                quoted(names())
            ),
            _ => {}
        }
        let is_stray =
            |entry: &&Entry| !is_port(app, &entry.name) && stamps.is_none_or(|it| it.name != entry.name);
        if let Some(Entry { name, .. }) = self.entries.iter().find(is_stray) {
            let help = match app.state.iter().any(|state| state.port.name == *name) {
                true => "it is state, which the app feeds itself".into(),
                false => suggest(name, "inputs", names()),
            };
            refuse!("array `{name}` is no input of the app; rename or remove it\nhelp: {help}");
        }
        let entry = |input: &Input| self.entries.iter().find(|entry| entry.name == input.port.name);
        let missing: Vec<&Port> =
            measured.iter().filter(|it| entry(it).is_none()).map(|it| &it.port).collect();
        if !missing.is_empty() {
            refuse!("{}", unfed(app, &missing, "add an array of that name to the file"));
        }
        Ok(app.inputs.iter().filter_map(|input| Some((input, entry(input)?))).collect())
    }
}

/// A file may keep the expected outputs beside its inputs.
fn is_port(app: &App, name: &String) -> bool {
    let inputs = app.inputs.iter().map(|input| &input.port.name).chain(&app.unread);
    inputs.chain(app.outputs.iter().map(|output| &output.port.name)).any(|port| port == name)
}

/// Says that nothing feeds these inputs, and which outputs could.
pub fn unfed(app: &App, ports: &[&Port], remedy: &str) -> String {
    let mut message =
        format!("nothing feeds the input {}", quoted(ports.iter().map(|port| port.name.as_str())));
    for port in ports {
        let (name, outputs) = (&port.name, app.outputs.iter().map(|output| &output.port));
        let candidates = outputs.filter(|output| output.shape == port.shape && output.dtype == port.dtype);
        let flags: Vec<String> = candidates.map(|output| format!("--state {name}={}", output.name)).collect();
        message += &format!("\nhelp: for `{name}` ({}): {remedy}", shape_text(&port.shape));
        if !flags.is_empty() {
            message += &format!("; or, if it is state, give {}", flags.join(" or "));
        }
    }
    message
}

enum Data {
    Raw(Reader),
    /// With the factor of its unit.
    Converted(Scalars, f64),
}

impl Data {
    fn read(&mut self, span: Span, row: &mut [f32]) -> io::Result<()> {
        match self {
            Self::Raw(reader) => reader.read_exact(span.bytes_mut(row)).map_err(damaged),
            Self::Converted(values, factor) => {
                (0..span.elements).zip(values).try_for_each(|(element, value)| {
                    let value = if *factor == 1.0 { value? } else { (value?.to_f64() * *factor).into() };
                    span.set(row, element, value).map_err(io::Error::other)
                })
            }
        }
    }
}

struct Columns {
    columns: Vec<(Entry, Span, Data)>,
    stamps: Option<Scalars>,
    rows: std::ops::Range<u64>,
}

impl Samples for Columns {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Sample>> {
        let Some(number) = self.rows.next() else { return Ok(None) };
        for (entry, span, data) in &mut self.columns {
            data.read(*span, row).map_err(|error| entry.blame(format!("in row {number}, {error}")))?;
        }
        let stamp = self
            .stamps
            .as_mut()
            .and_then(Iterator::next)
            .transpose()?
            .and_then(|it| Cell::Number(it).stamp());
        Ok(Some(Sample { stamp, logged_ns: 0, given: u64::MAX, number }))
    }
}
