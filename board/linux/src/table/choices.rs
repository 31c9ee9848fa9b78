//! What the user says about a table, in place of what its header would.

use tickwell_bundle::Input;
use tickwell_bundle::units::{self, Dimension};

use super::Trend;

/// As the time column: the table's times are not to be used.
pub const NO_TIME: &str = "none";

/// Overrides, and what the table's kind allows. The default leaves everything to the header.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// For an input, its columns: headings, numbers from 1, or ranges such as `2-4`.
    pub columns: Vec<(String, Vec<String>)>,
    /// For an input, the unit that the table has it in, with an optional multiplier as in `0.061mg`.
    pub units: Vec<(String, String)>,
    /// The time column, or [`NO_TIME`].
    pub time: Option<String>,
    /// Whether the columns have no names of their own, so that inputs take them in order.
    pub unnamed: bool,
    /// How each column goes in the first rows, if they have been seen.
    pub trends: Vec<Trend>,
}

impl Choices {
    /// Refuses a choice for an input that is not there, or two for one input.
    pub fn check(&self, inputs: &[&Input]) -> Result<(), String> {
        let columns: Vec<&String> = self.columns.iter().map(|entry| &entry.0).collect();
        let units: Vec<&String> = self.units.iter().map(|entry| &entry.0).collect();
        for (flag, names) in [("--columns", columns), ("--unit", units)] {
            for (at, &name) in names.iter().enumerate() {
                if !inputs.iter().any(|input| input.port.name == *name) {
                    let known = super::bind::listing(inputs.iter().map(|input| input.port.name.as_str()));
                    return Err(format!("{flag} names `{name}`, which is no input; the inputs are {known}"));
                } else if names[..at].contains(&name) {
                    return Err(format!("{flag} is given twice for `{name}`; keep one"));
                }
            }
        }
        Ok(())
    }

    /// The columns that were chosen for `input`.
    pub fn columns_of(&self, input: &Input) -> Option<&[String]> {
        self.columns.iter().find(|entry| entry.0 == input.port.name).map(|entry| entry.1.as_slice())
    }

    /// The unit that was chosen for `input`, and what turns it into the input's own.
    pub fn unit_of(&self, input: &Input) -> Result<Option<(&str, f64)>, String> {
        let name = &input.port.name;
        let Some((_, text)) = self.units.iter().find(|entry| entry.0 == *name) else { return Ok(None) };
        let Some(wanted) = input.meaning.effective_unit() else {
            return Err(format!(
                "input `{name}` has no unit to convert to; give it a `unit` in the manifest"
            ));
        };
        match units::size(text, wanted.dimension).map(|size| size / wanted.si) {
            Some(factor) => Ok(Some((text, factor))),
            None => Err(format!(
                "`{text}` is no unit for input `{name}`; give one of {}",
                names(wanted.dimension)
            )),
        }
    }
}

pub(super) fn names(dimension: Dimension) -> String {
    dimension.units().map(|unit| unit.name).collect::<Vec<_>>().join(", ")
}
