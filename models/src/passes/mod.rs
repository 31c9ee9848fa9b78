//! Rewrites of the graph. Each keeps its meaning, up to rounding, and none knows any model.
//!
//! A pass rewrites a node in place and leaves what it absorbed unread, for [`Graph::order`] to drop.

mod activations;
mod caches;
mod calibration;
mod chains;
mod epilogues;
mod gates;
mod integers;
mod narrowing;
mod norms;
mod pattern;
mod recurrences;
mod scales;
mod sharing;
mod symmetry;
mod winograd;

pub(crate) use winograd::run as winograd;

pub(crate) use self::calibration::Calibration;
use crate::graph::{Graph, Result};

pub(crate) type Pass = fn(&mut Graph) -> Result<()>;

/// In order: the patterns are matched on single steps, so `chains` comes after them.
pub(crate) const PASSES: &[(&str, Pass)] = &[
    ("sharing", sharing::run),
    ("activations", activations::run),
    ("norms", norms::run),
    ("integers", integers::run),
    ("narrowing", narrowing::run),
    ("scales", scales::run),
    ("epilogues", epilogues::run),
    ("gates", gates::run),
    ("recurrences", recurrences::run),
    ("caches", caches::run),
    ("symmetry", symmetry::run),
    ("chains", chains::run),
];

pub(crate) fn optimise(graph: &mut Graph) -> Result<()> {
    PASSES.iter().try_for_each(|(_, pass)| pass(graph))
}
