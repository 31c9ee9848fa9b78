//! Decides which column feeds each element of each input, and in what unit.
//!
//! An input takes the columns chosen for it, or else those with its own names, or else those of its quantity.
//! Position counts only where there is nothing else to go by.

use std::collections::HashMap;

use tickwell_bundle::{Input, Quantity, units};

use super::choices::{self, Choices, NO_TIME};
use super::heading::Heading;
use super::{TimeColumn, recognise, time_column};

/// Names in a message.
const LISTED: usize = 24;

/// One column on its way to one element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Feed {
    /// Counted from 0.
    pub column: usize,
    /// Its place in the input region, in floats.
    pub slot: usize,
    /// What turns the column's unit into the input's.
    pub factor: f64,
}

/// How a table feeds an app. Inputs of time that have no column are left to the caller.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Binding {
    /// In the order of the inputs.
    pub feeds: Vec<Feed>,
    /// The time column, if there is one.
    pub time: Option<TimeColumn>,
    /// A line for each input, to show the user.
    pub notes: Vec<String>,
    /// The inputs whose columns state no unit, and are taken to be in the input's.
    pub assumed: Vec<String>,
}

/// Matches a table's header to `inputs`. An error says what was found, and the remedy.
pub fn bind(header: &[impl AsRef<str>], inputs: &[&Input], choices: &Choices) -> Result<Binding, String> {
    choices.check(inputs)?;
    let table = Table::new(header.iter().map(AsRef::as_ref));
    let time = match choices.time.as_deref() {
        Some(NO_TIME) => None,
        Some(name) => Some(time_column::at(&table.headings, table.chosen(name)?)),
        None => time_column::find(&table.headings, &choices.trends),
    };
    let found = inputs.iter().map(|input| table.columns(input, choices, time.is_some()));
    let mut found = found.collect::<Result<Vec<_>, _>>()?;
    if found.iter().all(Option::is_none) {
        table.in_order(inputs, time.as_ref(), choices.unnamed, &mut found);
    }
    let unfed = inputs.iter().zip(&found).filter(|(input, columns)| columns.is_none() && !is_time(input));
    match unfed.map(|(input, _)| *input).collect::<Vec<_>>().as_slice() {
        [] => {}
        unfed => return Err(table.unfed(unfed, choices.unnamed)),
    }
    let mut binding = Binding { time, ..Binding::default() };
    let mut owners = HashMap::new();
    for (input, columns) in inputs.iter().zip(&found) {
        let (Some(columns), name) = (columns, &input.port.name) else { continue };
        let rival =
            columns.iter().find_map(|column| owners.insert(column, name).filter(|owner| *owner != name));
        if let (Some(rival), None) = (rival, choices.columns_of(input)) {
            let columns = table.listing(columns);
            return Err(format!(
                "{columns} fit both `{rival}` and `{name}`; choose with --columns {name}=NAMES"
            ));
        }
        table.attach(input, columns, choices, &mut binding)?;
    }
    Ok(binding)
}

fn is_time(input: &Input) -> bool {
    matches!(input.meaning.quantity, Some(Quantity::Dt | Quantity::Age))
}

pub(super) fn listing<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    let more = names.len().saturating_sub(LISTED);
    let printable = |name: &str| name.chars().take(80).filter(|c| !c.is_control()).collect::<String>();
    let shown: Vec<String> = names.take(LISTED).map(|name| format!("`{}`", printable(name))).collect();
    shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

struct Table<'a> {
    headings: Vec<Heading<'a>>,
    by_key: HashMap<String, Vec<usize>>,
}

impl<'a> Table<'a> {
    fn new(header: impl Iterator<Item = &'a str>) -> Self {
        let headings: Vec<_> = header.map(Heading::new).collect();
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for (column, heading) in headings.iter().enumerate() {
            by_key.entry(heading.key()).or_default().push(column);
        }
        Self { headings, by_key }
    }

    fn listing(&self, columns: &[usize]) -> String {
        listing(columns.iter().map(|&column| self.headings[column].text))
    }

    fn all(&self) -> String {
        listing(self.headings.iter().map(|heading| heading.text))
    }

    /// The column called `name`, whatever its case, punctuation and unit.
    fn called(&self, name: &str) -> Result<Option<usize>, String> {
        let similar = self.by_key.get(&Heading::new(name).key()).map_or(&[][..], Vec::as_slice);
        let exact: Vec<usize> =
            similar.iter().copied().filter(|&at| self.headings[at].text == name).collect();
        match if exact.is_empty() { similar } else { &exact } {
            [] => Ok(None),
            [column] => Ok(Some(*column)),
            [first, second, ..] => Err(format!(
                "columns {} and {} are both called `{name}`; choose by number, with --columns INPUT=NUMBERS",
                first + 1,
                second + 1
            )),
        }
    }

    /// The column that the user means by a heading or a number.
    fn chosen(&self, name: &str) -> Result<usize, String> {
        let column = match name.parse::<usize>() {
            Ok(number) => number.checked_sub(1).filter(|&column| column < self.headings.len()),
            Err(_) => self.called(name)?,
        };
        column.ok_or_else(|| {
            format!("there is no column `{name}`; give a number from 1, or one of {}", self.all())
        })
    }

    fn all_chosen(&self, input: &Input, names: &[String]) -> Result<Vec<usize>, String> {
        let mut columns = Vec::new();
        for name in names {
            match name
                .split_once('-')
                .filter(|ends| [ends.0, ends.1].iter().all(|end| end.parse::<usize>().is_ok()))
            {
                Some((first, last)) => columns.extend(self.chosen(first)?..=self.chosen(last)?),
                None => columns.push(self.chosen(name)?),
            }
        }
        let (name, wanted, given) = (&input.port.name, input.port.elements(), columns.len());
        match given == wanted {
            true => Ok(columns),
            false => Err(format!("input `{name}` takes {wanted} columns, and --columns gives it {given}")),
        }
    }

    /// The columns with the manifest's names, or with the input's name and an index.
    fn by_name(&self, input: &Input) -> Result<Option<Vec<usize>>, String> {
        let (name, count) = (&input.port.name, input.port.elements());
        let indexed = |first: usize| (first..first + count).map(|index| format!("{name}[{index}]")).collect();
        if count > self.headings.len() {
            return Ok(None);
        }
        let bare = if count == 1 { vec![name.clone()] } else { Vec::new() };
        let axes =
            if count == 3 { ["x", "y", "z"].map(|axis| format!("{name}_{axis}")).into() } else { Vec::new() };
        // With a quantity, the search by quantity finds these too, and weighs them against their rivals.
        let axes = if input.meaning.quantity.is_none() { axes } else { Vec::new() };
        let dimension = input.meaning.effective_unit().map(|unit| unit.dimension);
        let with_unit = |name: &str| {
            let (key, dimension) = (Some(Heading::new(name).key()), dimension?);
            self.headings.iter().position(|heading| heading.key_without_unit(dimension) == key)
        };
        for names in [input.meaning.columns.clone(), bare, axes, indexed(0), indexed(1)] {
            let column = |name: &String| Ok(self.called(name)?.or_else(|| with_unit(name)));
            let columns =
                names.iter().map(column).map(Result::transpose).collect::<Option<Result<Vec<_>, String>>>();
            if let Some(columns) = columns.filter(|_| !names.is_empty()) {
                return columns.map(Some);
            }
        }
        Ok(None)
    }

    fn columns(
        &self,
        input: &Input,
        choices: &Choices,
        has_time: bool,
    ) -> Result<Option<Vec<usize>>, String> {
        let (name, quantity) = (&input.port.name, input.meaning.quantity);
        if let Some(names) = choices.columns_of(input) {
            return self.all_chosen(input, names).map(Some);
        } else if choices.unnamed || (quantity == Some(Quantity::Dt) && has_time) {
            return Ok(None);
        } else if let Some(columns) = self.by_name(input)? {
            return Ok(Some(columns));
        }
        let mut sets =
            quantity.map_or(Vec::new(), |quantity| recognise::sets(&self.headings, quantity, name));
        sets.retain(|set| set.len() == input.port.elements());
        if sets.len() < 2 {
            return Ok(sets.pop());
        }
        let option = |set: &Vec<usize>| {
            let numbers: Vec<String> = set.iter().map(|column| (column + 1).to_string()).collect();
            format!("\nhelp: for {}, give --columns {name}={}", self.listing(set), numbers.join(","))
        };
        let options: String = sets.iter().take(LISTED).map(option).collect();
        Err(format!("it is ambiguous which columns feed `{name}`{options}"))
    }

    /// Deals out the columns in order, if they are exactly as many as are needed.
    fn in_order(
        &self,
        inputs: &[&Input],
        time: Option<&TimeColumn>,
        unnamed: bool,
        found: &mut [Option<Vec<usize>>],
    ) {
        let is_data = |column: &usize| {
            let is_index = ["", "index", "unnamed_0"].contains(&self.headings[*column].key().as_str());
            !is_index && time.is_none_or(|time| time.column != *column && time.nanoseconds != Some(*column))
        };
        let mut columns: Vec<usize> = (0..self.headings.len()).filter(is_data).collect();
        // A column too many is likelier a temperature than an interval, so inputs of time get none.
        let needed: Vec<_> = inputs.iter().filter(|input| !is_time(input)).collect();
        // Named columns that match no name may be anything, unless the app has one input and says nothing of it.
        let may_deal = unnamed || matches!(needed[..], [only] if only.meaning.is_empty());
        if !may_deal || needed.iter().map(|input| input.port.elements()).sum::<usize>() != columns.len() {
            return;
        }
        for (input, found) in inputs.iter().zip(found).filter(|(input, _)| !is_time(input)) {
            *found = Some(columns.drain(..input.port.elements()).collect());
        }
    }

    fn unfed(&self, inputs: &[&Input], unnamed: bool) -> String {
        let names = listing(inputs.iter().map(|input| input.port.name.as_str()));
        let mut message = match unnamed {
            true => format!("no columns feed {names}: the {} columns have no names", self.headings.len()),
            false => format!("no columns feed {names}; found {}", self.all()),
        };
        for Input { port, meaning, .. } in inputs {
            let (name, count) = (&port.name, port.elements());
            let usual = match meaning.quantity {
                _ if !meaning.columns.is_empty() => listing(meaning.columns.iter().map(String::as_str)),
                Some(Quantity::Acceleration) => "`ax`, `ay`, `az` (an accelerometer's, with gravity)".into(),
                Some(Quantity::AngularRate) => "`gx`, `gy`, `gz` (a gyroscope's)".into(),
                Some(Quantity::MagneticField) => "`mx`, `my`, `mz`".into(),
                Some(Quantity::Orientation) => "`qw`, `qx`, `qy`, `qz`".into(),
                _ if count == 1 => format!("`{name}`"),
                _ => format!("`{name}[0]` to `{name}[{}]`", count - 1),
            };
            message += &format!(
                "\nhelp: `{name}` takes {usual}; or choose {count} by name or number, with --columns {name}=A,B,..."
            );
        }
        message
    }

    /// Adds the input's feeds, and its note.
    fn attach(
        &self,
        input: &Input,
        columns: &[usize],
        choices: &Choices,
        to: &mut Binding,
    ) -> Result<(), String> {
        let (name, chosen) = (&input.port.name, choices.unit_of(input)?);
        let wanted = input.meaning.effective_unit();
        let stated = |column: usize| {
            let Some(wanted) = wanted.filter(|_| chosen.is_none()) else { return Ok(None) };
            let (text, size) = match recognise::parted(&self.headings[column]).unit(wanted.dimension) {
                Ok(None) => return Ok(None),
                Ok(Some(unit)) => (unit.name, Some(unit.si)),
                Err(text) => (text, units::size(text, wanted.dimension)),
            };
            size.map(|size| Some((text, size / wanted.si))).ok_or_else(|| {
                let (column, names) = (self.listing(&[column]), choices::names(wanted.dimension));
                format!(
                    "the unit `{text}` of column {column} is not one that `{name}` can take\nhelp: give --unit \
                     {name}=UNIT, with one of {names}; a multiplier may come first, as in 0.5{}",
                    wanted.name
                )
            })
        };
        let stated = columns.iter().map(|&column| stated(column)).collect::<Result<Vec<_>, String>>()?;
        // A unit that is written once holds for all the axes.
        let shared = chosen.or(stated.iter().find_map(|unit| *unit));
        to.assumed.extend((shared.is_none() && wanted.is_some()).then(|| name.clone()));
        let mut said = Vec::new();
        for (index, &column) in columns.iter().enumerate() {
            let (unit, factor) = match (stated[index].or(shared), wanted) {
                (Some((text, factor)), _) => (format!(" in {text}"), factor),
                (None, Some(wanted)) => (format!(" with no unit stated, taken as {}", wanted.name), 1.0),
                (None, None) => (String::new(), 1.0),
            };
            said.extend((!said.contains(&unit)).then_some(unit));
            to.feeds.push(Feed { column, slot: input.port.offset + index, factor });
        }
        to.notes.push(format!("{name} from {}{}", self.listing(columns), said.join(" and")));
        Ok(())
    }
}
