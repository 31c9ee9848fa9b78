//! The names of a signal's elements, by which joints are matched and a quaternion's order is known.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::rc::Rc;

use tickwell_bundle::text::suggest;
use tickwell_bundle::{Meaning, Quantity};

use crate::problem::{At, Problem};

/// The most names in one list.
const MAX_NAMES: usize = 4096;
const SCALAR_FIRST: [usize; 4] = [0, 1, 2, 3];

/// The manifest's `[names]`.
pub(crate) type Lists = BTreeMap<String, Names>;

/// A name for each place along the last axis. No two are the same.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Names(Rc<[String]>);

impl Deref for Names {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl Names {
    pub fn new(names: At<Vec<String>>) -> Result<Self, Problem> {
        let mut seen = BTreeSet::new();
        if !(1..=MAX_NAMES).contains(&names.value.len()) {
            Err(names.problem(format!("a list has 1 to {MAX_NAMES} names")))
        } else if names.value.iter().any(|name| name.is_empty() || name.chars().any(char::is_control)) {
            Err(names.problem("a name is empty, or holds a control character"))
        } else if let Some(twice) = names.value.iter().find(|name| !seen.insert(*name)) {
            Err(names.problem(format!("`{twice}` is listed twice")))
        } else {
            Ok(Self(names.value.into()))
        }
    }

    /// A name for each letter, as in `"wxyz"`.
    pub fn spelled(letters: &str) -> Self {
        Self(letters.chars().map(String::from).collect())
    }

    /// Those of an input. An orientation has none if its `columns` contradict its order.
    pub fn of_input(meaning: &Meaning) -> Option<Self> {
        let stated = Self::new(At::option(meaning.columns.clone())).ok();
        if meaning.quantity != Some(Quantity::Orientation) {
            return stated;
        }
        match stated.as_ref().and_then(Self::components) {
            None => Some(Self::spelled("wxyz")),
            Some(order) => stated.filter(|_| order == SCALAR_FIRST),
        }
    }

    /// The place of each of `wanted`.
    pub fn places(&self, wanted: &[String]) -> Result<Vec<usize>, Problem> {
        let places: BTreeMap<&String, usize> = self.iter().zip(0..).collect();
        let missing = |name: &String| {
            let help = suggest(name, "elements", self.iter().map(String::as_str));
            Problem::new(format!("this has no element `{name}`")).help(help)
        };
        wanted.iter().map(|name| places.get(name).copied().ok_or_else(|| missing(name))).collect()
    }

    /// The places of w, x, y and z, if the names are those letters after one stem, such as `q` or `imu.`.
    pub fn components(&self) -> Option<[usize; 4]> {
        let lower: Vec<String> = self.iter().map(|name| name.to_lowercase()).collect();
        let stem = lower[0].strip_suffix(['w', 'x', 'y', 'z']).filter(|_| lower.len() == 4)?;
        let place = |letter| lower.iter().position(|name| name.strip_prefix(stem) == Some(letter));
        Some([place("w")?, place("x")?, place("y")?, place("z")?])
    }

    /// Why an output that means this cannot give elements of these names in their order, if it cannot.
    pub fn misfit(&self, meaning: &Meaning) -> Option<Problem> {
        let reorder = "pick the elements in an expression, as in \"x[LIST]\"";
        if meaning.quantity == Some(Quantity::Orientation) {
            let problem =
                Problem::new("is an orientation, so w comes first, and its signal has another order");
            let is_reordered = self.components().is_some_and(|order| order != SCALAR_FIRST);
            return is_reordered.then(|| problem.help(reorder));
        }
        let (at, (own, stated)) = self.iter().zip(&meaning.columns).enumerate().find(|(_, (a, b))| a != b)?;
        Some(match self.contains(stated) {
            true => Problem::new(format!("has `{stated}` as element {at}, where its signal has `{own}`"))
                .help(reorder),
            false => Problem::new(format!("has the column `{stated}`, and its signal has no such element"))
                .help(format!(
                    "{}; to give them new names in the same order, use unnamed(x)",
                    suggest(stated, "elements", self.iter().map(String::as_str)).trim_end_matches('?')
                )),
        })
    }
}
