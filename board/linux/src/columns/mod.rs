//! Decides which of a row's or a message's named values are the elements of a port.
//!
//! A port takes the columns chosen for it, or else those with its own names, or else those of its quantity.
//! Position counts only where there is nothing else to go by. Recordings and live devices both ask here, so they agree.

mod heading;
mod recognise;

use std::collections::HashMap;
use std::io;

use tickwell_bundle::text::quoted;
use tickwell_bundle::{Input, Quantity};

use self::heading::listed;
pub use self::heading::{Heading, is_unit, words};
pub use self::recognise::{parted, quantity};

macro_rules! refuse {
    ($($argument:tt)*) => { return Err(io::Error::other(format!($($argument)*))) };
}

/// The lists of a joint state, and the words for each in a port's name.
const JOINT_FIELDS: [(&str, &str); 3] = [
    ("position", "pos position positions q qpos angle angles"),
    ("velocity", "vel velocity velocities dq qd qvel"),
    ("effort", "effort efforts torque torques tau"),
];

/// Columns as `--columns` takes them.
pub fn numbered(columns: impl IntoIterator<Item = usize>) -> String {
    columns.into_iter().map(|column| (column + 1).to_string()).collect::<Vec<_>>().join(",")
}

/// What an input's elements are called within a field.
fn parts(input: &Input) -> Vec<String> {
    match input.meaning.quantity {
        Some(Quantity::Orientation) => ["w", "x", "y", "z"].map(String::from).into(),
        _ => input.meaning.columns.clone(),
    }
}

/// The names of the values in a row or a message.
pub struct Header<'a> {
    /// One for each column.
    pub headings: Vec<Heading<'a>>,
    by_key: HashMap<String, Vec<usize>>,
}

impl<'a> Header<'a> {
    /// Takes the names apart.
    pub fn new(names: &'a [String]) -> Self {
        let headings: Vec<_> = names.iter().map(|name| Heading::new(name)).collect();
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for (column, heading) in headings.iter().enumerate() {
            by_key.entry(heading.key()).or_default().push(column);
        }
        Self { headings, by_key }
    }

    /// The names of some columns, for a message.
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
    pub fn several(&self, name: &str, input: &Input) -> io::Result<Vec<usize>> {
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
        let part = |part: &String| self.called(&format!("{name}.{part}")).ok().flatten();
        let named: Option<Vec<usize>> = parts(input).iter().map(part).collect();
        let missing = input.meaning.columns.iter().find(|it| part(it).is_none());
        let has_some = input.meaning.columns.iter().any(|it| part(it).is_some());
        match missing.filter(|_| has_some || self.are_joints(name, &field)) {
            Some(joint) => refuse!(
                "`{}` needs the joint `{joint}`, which is not among {}; correct its `columns`, or take the \
                 joints in their order as `{name}[0:{}]`",
                input.port.name,
                self.listing(field),
                input.port.elements()
            ),
            None => Ok(named.filter(|named| !named.is_empty()).unwrap_or(field)),
        }
    }

    /// Whether the message names the elements of its lists, as a joint state does.
    pub fn has_joints(&self) -> bool {
        self.headings.iter().any(|heading| ["name[0]", "joint_names[0]"].contains(&heading.text))
    }

    /// Whether the columns of `field` are named after joints, and are not a structure's own fields.
    fn are_joints(&self, field: &str, columns: &[usize]) -> bool {
        let last = field.rsplit('.').next().unwrap_or(field);
        let is_named = |&column: &usize| self.headings[column].text[field.len()..].starts_with('.');
        self.has_joints()
            && listed("position positions velocity velocities accelerations effort displacements", last)
            && columns.iter().any(is_named)
            && !columns.iter().any(|&column| self.headings[column].text[field.len()..] == *".x")
    }

    /// The list of a joint state that an input's name asks for, as `joint_vel` does for `velocity`.
    fn joint_field(&self, input: &Input) -> Option<&'static str> {
        let name = Heading::new(&input.port.name);
        let mut fields = JOINT_FIELDS.iter().filter(|(_, words)| name.has(words)).map(|(field, _)| *field);
        let field = fields.next().filter(|_| fields.next().is_none() && input.meaning.quantity.is_none())?;
        self.are_joints(field, &self.within(field)).then_some(field)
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
        if let Some(field) = self.joint_field(input) {
            // Only names make sure that a list of another length is meant.
            let joints = self.several(field, input)?;
            return Ok((joints.len() == count).then_some(joints));
        }
        Ok(self
            .several(name, input)
            .ok()
            .filter(|field| count > 1 && meaning.quantity.is_none() && field.len() == count))
    }

    /// The columns of `input`: those that were `chosen`, or else each set whose names tell. Several sets are a tie.
    pub fn candidates(&self, input: &Input, chosen: Option<&[String]>) -> io::Result<Vec<Vec<usize>>> {
        let (name, wanted) = (&input.port.name, input.port.elements());
        if let Some(names) = chosen {
            let columns =
                names.iter().map(|name| self.several(name, input)).collect::<io::Result<Vec<_>>>()?.concat();
            if columns.len() != wanted {
                let (count, given) = (columns.len(), self.listing(columns));
                refuse!("input `{name}` takes {wanted} columns, and is given {count}: {given}");
            }
            return Ok(vec![columns]);
        } else if let Some(columns) = self.by_name(input)? {
            return Ok(vec![columns]);
        }
        let Some(quantity) = input.meaning.quantity else { return Ok(Vec::new()) };
        let mut sets = recognise::sets(&self.headings, quantity, name);
        sets.retain(|set| set.len() == wanted);
        Ok(sets)
    }

    /// Columns that `input` gets for their position alone. Joints and a quaternion's parts still go by their names.
    pub fn dealt(&self, input: &Input, columns: Vec<usize>) -> io::Result<Vec<usize>> {
        let split = |column: usize| {
            let text = self.headings[column].text;
            text.rsplit_once('.').unwrap_or(("", text))
        };
        let field = columns.first().map_or("", |&first| split(first).0);
        if !input.meaning.columns.is_empty() && self.are_joints(field, &self.within(field)) {
            return self.several(field, input);
        }
        let part = |part: &String| columns.iter().copied().find(|&column| split(column) == (field, part));
        let (found, missing): (Vec<_>, Vec<_>) =
            input.meaning.columns.iter().partition(|it| part(it).is_some());
        if let Some(missing) = missing.first().filter(|_| !found.is_empty()) {
            refuse!(
                "`{}` needs `{missing}`, which is not among {}; correct its `columns`, or choose them by number",
                input.port.name,
                self.listing(columns.iter().copied())
            );
        }
        let named: Option<Vec<usize>> = parts(input).iter().map(part).collect();
        Ok(named.filter(|named| !named.is_empty()).unwrap_or(columns))
    }
}
