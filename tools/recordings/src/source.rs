//! What tables and the topics of a bag have in common: named columns, and records that can be read again and again.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use tickwell_board::cell::{Stamp, number, respelled};
use tickwell_bundle::{Dtype, Scalar};

use crate::columns::Trend;

/// One value of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Empty,
    /// With whether its column's decimal mark is a comma.
    Text(&'a str, bool),
    Number(Scalar),
}

/// `read` of a cell, with its column's decimal mark or, if that leaves no doubt, in another spelling.
#[inline]
fn spelled<T>(text: &str, comma: bool, read: impl Fn(&str, bool) -> Option<T>) -> Option<T> {
    read(text, comma).or_else(|| read(&respelled(text, comma).or_else(|| respelled(text, !comma))?, false))
}

impl<'a> Cell<'a> {
    /// Its value for a tensor of this type: NaN if it is missing, and `None` if it is no number.
    #[inline]
    pub fn scalar(self, dtype: Dtype) -> Option<Scalar> {
        match self {
            Self::Empty => Some(f64::NAN.into()),
            Self::Number(value) => Some(value),
            Self::Text(text, comma) => {
                let exact = if dtype == Dtype::I64 { text.parse().ok().map(Scalar::Int) } else { None };
                exact.or_else(|| spelled(text, comma, number).map(Scalar::Float))
            }
        }
    }

    #[inline]
    pub fn stamp(self) -> Option<Stamp> {
        match self {
            Self::Empty => None,
            Self::Number(Scalar::Int(count)) => Some(Stamp::whole(count.into())),
            Self::Number(Scalar::Float(count)) => Stamp::from_float(count),
            Self::Text(text, comma) => spelled(text, comma, Stamp::parse),
        }
    }

    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Empty => "".into(),
            Self::Number(value) => value.to_string().into(),
            Self::Text(text, _) => text.into(),
        }
    }
}

/// One pass over the rows of a table, or the messages of a topic.
pub trait Records: Send {
    /// Moves to the next record, if there is one.
    fn advance(&mut self) -> io::Result<bool>;

    fn cell(&self, column: usize) -> Cell<'_>;

    /// The number of its line or message.
    fn number(&self) -> u64;

    /// Says whether the record is a sample, given what is wrong with the cells that are used, of which `last` is the
    /// last. One that is not is passed over, unless that is an error.
    fn admit(&mut self, last: usize, flaw: Option<String>) -> io::Result<bool>;

    /// What was left out, once the end is reached.
    fn warnings(&mut self) -> Vec<String>;
}

/// Begins a pass. Only one that follows goes on beyond the start of a pipe.
pub type Open = Arc<dyn Fn(bool) -> io::Result<Box<dyn Records>> + Send + Sync>;

/// A table, a topic, or those of their records that have a certain value.
#[derive(Clone)]
pub struct Source {
    /// What `--topic` calls it.
    pub name: String,
    /// A topic's type.
    pub kind: Option<String>,
    /// Why its messages cannot be read, if so.
    pub unreadable: Option<String>,
    /// The ways to read its header, the likeliest first. There is at least one.
    pub headers: Vec<Vec<String>>,
    /// Whether the names say nothing of what the columns hold, so that inputs take them in order.
    pub is_unnamed: bool,
    /// How many columns may feed an input. A topic's strings and its log time come after them.
    pub numbers: usize,
    /// How each column goes in the first records.
    pub trends: Vec<Trend>,
    /// The lines above a table's rows.
    pub titles: Vec<String>,
    /// The column of the time at which a recorder saw each message.
    pub log_time: Option<usize>,
    /// The values that its records must have, by column.
    pub filters: Vec<(usize, String)>,
    pub is_piped: bool,
    pub open: Open,
}

impl Source {
    /// For messages.
    pub fn described(&self) -> String {
        match &self.kind {
            Some(kind) => format!("`{}` ({kind})", self.name),
            None => format!("`{}`", self.name),
        }
    }
}
