//! Decides which column feeds each element of an input, and in what unit.
//!
//! An input takes the columns chosen for it, or else those with its own names, or else those of its quantity.
//! Position counts only where there is nothing else to go by.

mod heading;
mod recognise;
#[cfg(test)]
mod tests;
mod time;

use std::collections::HashMap;
use std::io;

use tickwell_bundle::text::quoted;
use tickwell_bundle::{Input, Quantity, units};

use self::heading::Heading;
pub use self::heading::{is_unit, words};
pub use self::recognise::quantity;
pub use self::time::{TimeColumn, TimeUnit, Trend};
use crate::bytes::refuse;
use crate::flags::{self, NO_TIME, ReadFlags};

/// Choices in a message.
pub const LISTED: usize = 24;

/// Whether a recording must hold it. An interval or an age follows from the times.
pub fn is_measured(input: &Input) -> bool {
    !matches!(input.meaning.quantity, Some(Quantity::Dt | Quantity::Age))
}

/// Columns as `--columns` takes them.
pub fn numbered(columns: impl IntoIterator<Item = usize>) -> String {
    columns.into_iter().map(|column| (column + 1).to_string()).collect::<Vec<_>>().join(",")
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

pub struct Header<'a> {
    headings: Vec<Heading<'a>>,
    by_key: HashMap<String, Vec<usize>>,
}

impl<'a> Header<'a> {
    pub fn new(names: &'a [String]) -> Self {
        let headings: Vec<_> = names.iter().map(|name| Heading::new(name)).collect();
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for (column, heading) in headings.iter().enumerate() {
            by_key.entry(heading.key()).or_default().push(column);
        }
        Self { headings, by_key }
    }

    pub fn listing(&self, columns: impl IntoIterator<Item = usize>) -> String {
        quoted(columns.into_iter().map(|column| self.headings[column].text))
    }

    /// The column called `name`, whatever its case, punctuation and unit.
    fn called(&self, name: &str) -> io::Result<Option<usize>> {
        let similar = self.by_key.get(&Heading::new(name).key()).map_or(&[][..], Vec::as_slice);
        let exact: Vec<usize> =
            similar.iter().copied().filter(|&at| self.headings[at].text == name).collect();
        match if exact.is_empty() { similar } else { &exact } {
            [] => Ok(None),
            [column] => Ok(Some(*column)),
            several => refuse!(
                "columns {} are all called `{name}`; choose by number, with --columns INPUT=NUMBERS",
                numbered(several.iter().copied())
            ),
        }
    }

    /// The only heading that would be `name`, had a legacy code page not cost it its letters beyond ASCII.
    fn garbled(&self, name: &str) -> Option<usize> {
        let key = |text: &str| Heading::new(&text.replace(|c: char| !c.is_ascii(), "")).key();
        let is_it = |&at: &usize| {
            self.headings[at].text.contains('\u{fffd}') && key(self.headings[at].text) == key(name)
        };
        let mut found = (0..self.headings.len()).filter(is_it);
        found.next().filter(|_| found.next().is_none() && !name.is_ascii())
    }

    /// The column that the user means by a heading or a number.
    pub fn chosen(&self, name: &str) -> io::Result<usize> {
        let count = self.headings.len();
        let column = match name.parse::<usize>() {
            Ok(number) => number.checked_sub(1).filter(|&column| column < count),
            Err(_) => self.called(name)?.or_else(|| self.garbled(name)),
        };
        let Some(column) = column else {
            refuse!(
                "there is no column `{name}`; give a number from 1, or one of {}",
                self.listing(0..count)
            );
        };
        Ok(column)
    }

    /// The columns within a field, as `position[0]` and `linear.x` are within `position` and `linear`.
    pub fn within(&self, field: &str) -> Vec<usize> {
        let is_within =
            |text: &str| text.strip_prefix(field).is_some_and(|rest| rest.starts_with(['[', '.']));
        (0..self.headings.len()).filter(|&column| is_within(self.headings[column].text)).collect()
    }

    /// The columns of a field, of a part of one such as `position[0:12]`, of a range, or of one name.
    fn several(&self, name: &str, input: &Input) -> io::Result<Vec<usize>> {
        let is_number = |text: &str| text.parse::<usize>().is_ok();
        if let Some((first, last)) =
            name.split_once('-').filter(|ends| is_number(ends.0) && is_number(ends.1))
        {
            return Ok((self.chosen(first)?..=self.chosen(last)?).collect());
        }
        let slice = || {
            let (field, range) = name.strip_suffix(']')?.rsplit_once('[')?;
            let (start, end) = range.split_once(':').map_or((range, None), |(start, end)| (start, Some(end)));
            let start: usize = start.parse().ok()?;
            let end = end.map_or(start.checked_add(1), |end| end.parse().ok())?;
            Some(self.within(field).get(start..end)?.to_vec())
        };
        let field = self.within(name);
        if field.is_empty() || self.headings.iter().any(|heading| heading.text == name) {
            return self.chosen(name).map(|column| vec![column]).or_else(|error| slice().ok_or(error));
        }
        // Joints and a quaternion's parts go by their names, whatever their order in the message.
        let names = match input.meaning.quantity {
            Some(Quantity::Orientation) => ["w", "x", "y", "z"].map(String::from).into(),
            _ => input.meaning.columns.clone(),
        };
        let named: Option<Vec<usize>> =
            names.iter().map(|it| self.called(&format!("{name}.{it}")).ok()?).collect();
        Ok(named.filter(|named| !named.is_empty()).unwrap_or(field))
    }

    /// The columns with the manifest's names, or with the input's name and an index.
    fn by_name(&self, input: &Input) -> io::Result<Option<Vec<usize>>> {
        let (name, count, meaning) = (&input.port.name, input.port.elements(), &input.meaning);
        if count > self.headings.len() {
            return Ok(None);
        }
        let indexed = |first: usize| (first..first + count).map(|index| format!("{name}[{index}]")).collect();
        let plain = match count {
            1 => vec![name.clone()],
            // With a quantity, the search by quantity finds these too, and weighs them against their rivals.
            3 if meaning.quantity.is_none() => ["x", "y", "z"].map(|axis| format!("{name}_{axis}")).into(),
            _ => Vec::new(),
        };
        let with_unit = |name: &str| {
            let (key, dimension) = (Some(Heading::new(name).key()), meaning.effective_unit()?.dimension);
            self.headings.iter().position(|heading| heading.key_without_unit(dimension) == key)
        };
        for names in [meaning.columns.clone(), plain, indexed(0), indexed(1)] {
            let column =
                |name: &String| self.called(name).map(|found| found.or_else(|| with_unit(name))).transpose();
            if let Some(columns) = names.iter().map(column).collect::<Option<io::Result<Vec<_>>>>()
                && !names.is_empty()
            {
                return columns.map(Some);
            }
        }
        Ok(self
            .several(name, input)
            .ok()
            .filter(|field| count > 1 && meaning.quantity.is_none() && field.len() == count))
    }

    /// The columns of `input`, if they were chosen or their names tell.
    pub fn find(&self, input: &Input, flags: &ReadFlags) -> io::Result<Option<Vec<usize>>> {
        let (name, wanted) = (&input.port.name, input.port.elements());
        if let Some(names) = flags.columns_of(input) {
            let columns =
                names.iter().map(|name| self.several(name, input)).collect::<io::Result<Vec<_>>>()?.concat();
            if columns.len() != wanted {
                let (count, given) = (columns.len(), self.listing(columns));
                refuse!("input `{name}` takes {wanted} columns, and is given {count}: {given}");
            }
            return Ok(Some(columns));
        } else if let Some(columns) = self.by_name(input)? {
            return Ok(Some(columns));
        }
        let Some(quantity) = input.meaning.quantity else { return Ok(None) };
        let mut sets = recognise::sets(&self.headings, quantity, name);
        sets.retain(|set| set.len() == wanted);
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
            let (text, size) = match recognise::parted(&self.headings[column]).unit(wanted.dimension) {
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
