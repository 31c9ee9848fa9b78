//! Decides which column of a recording feeds each element of an input, in what unit, and which holds the time.
//!
//! Columns are found by [`tickwell_board::columns`], as a live topic's fields are.

#[cfg(test)]
mod tests;
mod time;

use std::io;
use std::ops::Deref;

use tickwell_board::columns as shared;
pub use tickwell_board::columns::{is_unit, numbered, quantity, words};
use tickwell_bundle::text::quoted;
use tickwell_bundle::{Input, Quantity, units};

pub use self::time::{TimeColumn, TimeUnit, Trend};
use crate::bytes::refuse;
use crate::flags::{self, NO_TIME, ReadFlags};

/// Choices in a message.
pub const LISTED: usize = 24;

/// Whether a recording must hold it. An interval or an age follows from the times.
pub fn is_measured(input: &Input) -> bool {
    !matches!(input.meaning.quantity, Some(Quantity::Dt | Quantity::Age))
}

/// An input, with a column and a factor for each of its elements.
#[derive(Clone, Debug)]
pub struct Binding {
    pub input: Input,
    pub columns: Vec<(usize, f64)>,
    /// Whether neither the file nor the user states its unit.
    pub is_assumed: bool,
    /// Whether the columns were taken by their order alone.
    pub is_dealt: bool,
    pub note: String,
}

/// The headings of a table or a topic, with what the flags say of them.
pub struct Header<'a>(shared::Header<'a>);

impl<'a> Deref for Header<'a> {
    type Target = shared::Header<'a>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a> Header<'a> {
    pub fn new(names: &'a [String]) -> Self {
        Self(shared::Header::new(names))
    }

    /// The columns of `input`, if they were chosen or their names tell.
    pub fn find(&self, input: &Input, flags: &ReadFlags) -> io::Result<Option<Vec<usize>>> {
        let (name, mut sets) = (&input.port.name, self.candidates(input, flags.columns_of(input))?);
        if sets.len() < 2 {
            return Ok(sets.pop());
        }
        let option = |set: Vec<usize>| {
            format!("\nhelp: for {}, give --columns {name}={}", self.listing(set.clone()), numbered(set))
        };
        let options: String = sets.into_iter().take(LISTED).map(option).collect();
        refuse!("it is ambiguous which columns feed `{name}`{options}")
    }

    /// The time column: the one that was chosen, or the likeliest of the first `count`.
    pub fn time(&self, count: usize, trends: &[Trend], flags: &ReadFlags) -> io::Result<Option<TimeColumn>> {
        Ok(match flags.time_column.as_deref() {
            Some(NO_TIME) => None,
            Some(name) => Some(self.time_at(self.chosen(name)?)),
            None => time::find(&self.headings[..count], trends),
        })
    }

    pub fn time_at(&self, column: usize) -> TimeColumn {
        time::at(&self.headings, column)
    }

    /// Whether a column only counts the rows, as pandas's first does.
    pub fn is_index(&self, column: usize) -> bool {
        ["", "index", "unnamed_0"].contains(&self.headings[column].key().as_str())
    }

    /// Converts the units that the user or the headings state.
    pub fn bind(&self, input: &Input, columns: &[usize], flags: &ReadFlags) -> io::Result<Binding> {
        let (name, chosen, wanted) =
            (&input.port.name, flags.unit_of(input)?, input.meaning.effective_unit());
        let stated = |&column: &usize| {
            let Some(wanted) = wanted.filter(|_| chosen.is_none()) else { return Ok(None) };
            let (text, size) = match shared::parted(&self.headings[column]).unit(wanted.dimension) {
                Ok(None) => return Ok(None),
                Ok(Some(unit)) => (unit.name, Some(unit.si)),
                Err(text) => (text, units::size(text, wanted.dimension)),
            };
            let Some(size) = size else {
                refuse!(
                    "the unit `{text}` of column {} is not one that `{name}` can take\nhelp: give --unit {name}=UNIT, \
                     with one of {}; a multiplier may come first, as in 0.5{}",
                    self.listing([column]),
                    flags::siblings(wanted),
                    wanted.name
                );
            };
            Ok(Some((text, size / wanted.si)))
        };
        let stated = columns.iter().map(stated).collect::<io::Result<Vec<_>>>()?;
        // A unit that is written once holds for all the axes.
        let shared = chosen.or(stated.iter().find_map(|unit| *unit));
        let mut names: Vec<&str> = stated.iter().filter_map(|unit| Some(unit.or(shared)?.0)).collect();
        names.dedup();
        let unit = match (shared, wanted) {
            (Some(_), _) => format!(" in {}", names.join(" and ")),
            (None, Some(wanted)) => format!(" with no unit stated, taken as {}", wanted.name),
            (None, None) => String::new(),
        };
        let factors = stated.iter().map(|unit| unit.or(shared).map_or(1.0, |unit| unit.1));
        Ok(Binding {
            input: input.clone(),
            columns: columns.iter().copied().zip(factors).collect(),
            is_assumed: shared.is_none(),
            is_dealt: false,
            note: format!("{name} from {}{unit}", self.listing(columns.iter().copied())),
        })
    }
}

impl Binding {
    /// Takes values that have no stated unit as SI, which the input's own need not be.
    pub fn assume_si(&mut self) {
        if let Some(own) = self.input.meaning.effective_unit().filter(|own| self.is_assumed && own.si != 1.0)
        {
            self.columns.iter_mut().for_each(|column| column.1 = own.si.recip());
            let taken = format!("with no unit stated, taken as {}", own.name);
            self.note = self.note.replace(&taken, &format!("in {}", own.dimension.si().name));
            self.is_assumed = false;
        }
    }
}

/// What to type when no columns feed `input`.
pub fn usual_names(Input { port, meaning, .. }: &Input) -> String {
    let (name, count) = (&port.name, port.elements());
    let usual = match meaning.quantity {
        _ if !meaning.columns.is_empty() => quoted(meaning.columns.iter().map(String::as_str)),
        Some(Quantity::Acceleration) => "`ax`, `ay`, `az` (an accelerometer's, with gravity)".into(),
        Some(Quantity::AngularRate) => "`gx`, `gy`, `gz` (a gyroscope's)".into(),
        Some(Quantity::MagneticField) => "`mx`, `my`, `mz`".into(),
        Some(Quantity::Orientation) => "`qw`, `qx`, `qy`, `qz`".into(),
        _ if count == 1 => format!("`{name}`"),
        _ => format!("`{name}[0]` to `{name}[{}]`", count - 1),
    };
    format!(
        "\nhelp: `{name}` takes {usual}; or choose {count} by name or number, with --columns {name}=A,B,..."
    )
}
