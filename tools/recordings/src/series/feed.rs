//! One file or topic on its way to some of an app's inputs.

use std::io;

use tickwell_board::cell::Stamp;
use tickwell_bundle::{Dtype, Quantity};

use super::devices::Devices;
use crate::columns::{Binding, TimeColumn};
use crate::source::{Cell, Records, Source};

/// How much of a cell is shown.
const QUOTED: usize = 40;

/// What comes with a row's values.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub stamp: Option<Stamp>,
    /// When a recorder saw it, or 0.
    pub logged_ns: u64,
    /// The [`bit`]s of the inputs that it has values for.
    pub given: u64,
    /// The number of its line, message or row.
    pub number: u64,
}

/// The bit of a feed's input. Any beyond the 64th come and go together.
pub fn bit(index: usize) -> u64 {
    1 << index.min(63)
}

/// One pass over a feed.
pub trait Samples: Send {
    /// Fills the feed's inputs. `None` is the end.
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Sample>>;

    /// What was left out, once the end is reached.
    fn warnings(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// Begins a pass. Only one that follows goes on beyond the start of a pipe.
pub type Open = Box<dyn Fn(bool) -> io::Result<Box<dyn Samples>> + Send + Sync>;

pub struct Feed {
    /// None for NumPy's arrays.
    pub source: Option<Source>,
    pub bindings: Vec<Binding>,
    pub time: Option<TimeColumn>,
    pub open: Open,
}

impl Feed {
    /// `names` is the reading of the source's header that the columns were found by.
    pub fn new(
        source: Source,
        names: Vec<String>,
        bindings: Vec<Binding>,
        time: Option<TimeColumn>,
        has_rate: bool,
    ) -> Self {
        let times = time.iter().flat_map(|time| [Some(time.column), time.nanoseconds]).flatten();
        let used: Vec<usize> =
            bindings.iter().flat_map(|it| &it.columns).map(|it| it.0).chain(times).collect();
        let is_spare = |column: &usize| !used.contains(column) && source.log_time != Some(*column);
        let spare: Vec<usize> = (0..names.len()).take(Devices::COLUMNS).filter(is_spare).collect();
        let last = used.iter().copied().max().unwrap_or(0);
        let parts = (source.clone(), bindings.clone(), time.clone());
        let open = move |follows| {
            let (source, bindings, time) = parts.clone();
            Ok(Box::new(Mapped {
                records: (source.open)(follows)?,
                devices: Devices::new(&names, &spare, &bindings, has_rate),
                names: names.clone(),
                spare: spare.clone(),
                foreign: 0,
                last,
                source,
                bindings,
                time,
            }) as _)
        };
        Self { source: Some(source), bindings, time, open: Box::new(open) }
    }

    /// The first input of this quantity, and its place among the others.
    pub fn find(&self, quantity: Quantity) -> Option<(usize, &Binding)> {
        self.bindings.iter().enumerate().find(|(_, it)| it.input.meaning.quantity == Some(quantity))
    }

    pub fn is_bag(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.log_time.is_some())
    }

    pub fn is_piped(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.is_piped)
    }

    pub fn titles(&self) -> &[String] {
        self.source.as_ref().map_or(&[], |source| &source.titles)
    }

    /// What a [`Sample::number`] counts.
    pub fn noun(&self) -> &'static str {
        self.source.as_ref().map_or("row", |_| if self.is_bag() { "message" } else { "line" })
    }
}

/// A source's records as samples.
struct Mapped {
    records: Box<dyn Records>,
    source: Source,
    names: Vec<String>,
    bindings: Vec<Binding>,
    time: Option<TimeColumn>,
    /// The columns that are not used, and the last that is.
    spare: Vec<usize>,
    last: usize,
    devices: Devices,
    /// How many records had values only in other columns, as where several sensors' logs were merged.
    foreign: u64,
}

impl Mapped {
    #[cold]
    fn flaw(&self, column: usize, why: &str) -> String {
        let shown = |text: &str| text.chars().take(QUOTED).collect::<String>();
        format!(
            "has `{}` under `{}`, {why}",
            shown(&self.records.cell(column).text()),
            shown(&self.names[column])
        )
    }

    /// Fills `row`, and gives the bits of the inputs that have values.
    fn values(&self, row: &mut [f32]) -> Result<u64, String> {
        let mut given = 0;
        for (index, binding) in self.bindings.iter().enumerate() {
            let span = binding.input.port.span();
            for (element, &(column, factor)) in binding.columns.iter().enumerate() {
                let cell = self.records.cell(column);
                given |= if cell == Cell::Empty { 0 } else { bit(index) };
                let value =
                    cell.scalar(span.dtype).ok_or_else(|| self.flaw(column, "which is not a number"))?;
                let value = if factor == 1.0 { value } else { (value.to_f64() * factor).into() };
                span.set(row, element, value).map_err(|unfit| self.flaw(column, &format!("and {unfit}")))?;
            }
        }
        Ok(given)
    }

    fn stamp(&self) -> Result<Option<Stamp>, String> {
        let Some(TimeColumn { column, nanoseconds, .. }) = self.time else { return Ok(None) };
        let cell = self.records.cell(column);
        let Some(stamp) = cell.stamp() else {
            // A word among good times, such as `mean`, makes this no sample.
            let is_word = self.source.trends[column].rises() && cell.scalar(Dtype::F32).is_none();
            return if is_word { Err(self.flaw(column, "which is not a number")) } else { Ok(None) };
        };
        let extra_ns =
            nanoseconds.map_or(Some(0), |at| self.records.cell(at).stamp().map(|it| it.nanoseconds(1)));
        Ok(extra_ns.map(|extra_ns| Stamp { billionths: stamp.billionths + extra_ns, ..stamp }))
    }

    fn is_wanted(&self) -> bool {
        self.source.filters.iter().all(|(column, value)| {
            let text = self.records.cell(*column).text();
            text == *value
                || text.parse::<f64>().is_ok_and(|number| number.abs() < 1e15 && value.parse() == Ok(number))
        })
    }
}

impl Samples for Mapped {
    fn read(&mut self, row: &mut [f32]) -> io::Result<Option<Sample>> {
        while self.records.advance()? {
            if !self.is_wanted() {
                continue;
            }
            let read = self.values(row).and_then(|given| Ok((given, self.stamp()?)));
            let (true, Ok((given, stamp))) = (self.records.admit(self.last, read.clone().err())?, read)
            else {
                continue;
            };
            let has_several = self.bindings.len() > 1 || self.bindings.iter().any(|it| it.columns.len() > 1);
            if given == 0 && has_several && self.spare.iter().any(|&at| self.records.cell(at) != Cell::Empty)
            {
                self.foreign += 1;
                continue;
            }
            let logged = self.source.log_time.and_then(|column| self.records.cell(column).stamp());
            let logged_ns = logged.map_or(0, |stamp| stamp.nanoseconds(1) as u64);
            if given.count_ones() as usize == self.bindings.len().min(64) {
                self.devices.add(&*self.records, stamp, row)?;
            }
            return Ok(Some(Sample { stamp, logged_ns, given, number: self.records.number() }));
        }
        self.devices.judge().map(|()| None)
    }

    fn warnings(&mut self) -> Vec<String> {
        let foreign =
            format!("{} rows have values only in columns that are not used, and are left out", self.foreign);
        self.records.warnings().into_iter().chain((self.foreign > 0).then_some(foreign)).collect()
    }
}
