//! The manifest's `[input.NAME]`, `[output.NAME]` and `[state.NAME]` tables.

use serde::Deserialize;
use tickwell_bundle::text::suggest;
use tickwell_bundle::{Meaning, Quantity, limits, picture};

use crate::constant::{Constant, Range};
use crate::keys::{self, Duration, SampleRate, Shape, Whole, within};
use crate::problem::{At, Problem};
use crate::stages::Lists;

/// What a table of any of the three kinds says.
#[derive(Debug, Default)]
pub(crate) struct PortTable {
    pub name: At<String>,
    /// Of an input that is not simply a model's.
    pub shape: Option<Vec<usize>>,
    /// The signal that an output gives, unless it is the one of its own name.
    pub from: Option<At<String>>,
    pub meaning: Meaning,
    /// Whether its `columns` are a list of `[names]`.
    pub shares_names: bool,
    /// In place of the delay that the compiler works out.
    pub delay: Option<u32>,
    pub range: Option<Range>,
    pub safe: Option<At<Constant>>,
    pub initial: Option<At<Initial>>,
    pub keep: Option<At<bool>>,
    pub ramp_in: Option<bool>,
    pub ramp_to_safe_ns: Option<u64>,
}

impl PortTable {
    pub fn has_ramp(&self) -> bool {
        self.ramp_in.is_some() || self.ramp_to_safe_ns.is_some()
    }
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "this must be a number, a rectangular list of them, or the name of a file")]
pub(crate) enum Initial {
    Values(Constant),
    File(String),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "this must be a list of names in quotes, or the name of a list under [names]")]
enum Columns {
    Own(Vec<String>),
    Shared(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Input {
    shape: Option<Shape>,
    picture: Option<At<picture::Keys>>,
    range: Option<Range>,
    quantity: Option<Quantity>,
    unit: Option<At<String>>,
    columns: Option<At<Columns>>,
    sample_rate_hz: Option<SampleRate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Output {
    from: Option<At<String>>,
    safe: Option<At<Constant>>,
    ramp_in: Option<bool>,
    ramp_to_safe: Option<within!(Duration, limits::RAMP_NS)>,
    range: Option<Range>,
    edges: Option<Vec<[usize; 2]>>,
    delay: Option<Whole<0, { 1 << 20 }>>,
    quantity: Option<Quantity>,
    unit: Option<At<String>>,
    columns: Option<At<Columns>>,
    sample_rate_hz: Option<SampleRate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct State {
    range: Option<Range>,
    initial: Option<At<Initial>>,
    keep: Option<At<bool>>,
}

pub(super) fn input((name, keys): (At<String>, Input), lists: &Lists) -> Result<PortTable, Problem> {
    let (columns, shares_names) = columns(keys.columns, lists)?;
    let meaning = meaning(keys.quantity, keys.unit, columns, keys.sample_rate_hz)?;
    let picture =
        keys.picture.map(|keys| keys.value.settle().map_err(|why| keys.problem(why))).transpose()?;
    if let (Some(shape), Some(_)) = (&keys.shape, picture) {
        let help = "remove this key, and say picture = { width = 640, height = 480 } if the size matters";
        return Err(shape.0.problem("a picture has the shape that its source gives").help(help));
    }
    Ok(PortTable {
        name,
        meaning: Meaning { picture, ..meaning },
        shares_names,
        shape: picture.map(|picture| picture.shape()).or(keys.shape.map(|shape| shape.0.value)),
        range: keys.range,
        ..PortTable::default()
    })
}

pub(super) fn output((name, keys): (At<String>, Output), lists: &Lists) -> Result<PortTable, Problem> {
    let (columns, shares_names) = columns(keys.columns, lists)?;
    let meaning = meaning(keys.quantity, keys.unit, columns, keys.sample_rate_hz)?;
    let Output { from, safe, range, delay, edges, .. } = keys;
    Ok(PortTable {
        name,
        meaning: Meaning { edges: edges.unwrap_or_default(), ..meaning },
        shares_names,
        from,
        safe,
        range,
        ramp_in: keys.ramp_in,
        ramp_to_safe_ns: keys.ramp_to_safe.map(|ramp| ramp.0.value),
        delay: delay.map(|delay| delay.value as u32),
        ..PortTable::default()
    })
}

pub(super) fn state((name, State { range, initial, keep }): (At<String>, State)) -> PortTable {
    PortTable { name, range, initial, keep, ..PortTable::default() }
}

/// The names, and whether they are one of `lists`.
fn columns(key: Option<At<Columns>>, lists: &Lists) -> Result<(Vec<String>, bool), Problem> {
    let Some(key) = key else { return Ok(Default::default()) };
    match &key.value {
        Columns::Own(names) => Ok((names.clone(), false)),
        Columns::Shared(list) => lists.get(list).map(|names| (names.to_vec(), true)).ok_or_else(|| {
            let help = suggest(list, "lists", lists.keys().map(String::as_str));
            key.problem(format!("there is no list `{list}` under [names]")).help(help)
        }),
    }
}

fn meaning(
    quantity: Option<Quantity>,
    unit: Option<At<String>>,
    columns: Vec<String>,
    rate: Option<SampleRate>,
) -> Result<Meaning, Problem> {
    let dimension = quantity.and_then(Quantity::dimension);
    if let (Some(quantity), Some(unit), None) = (quantity, &unit, dimension) {
        return Err(unit.problem(format!("{quantity} has no unit")).help("remove this key"));
    }
    let unit = unit.map(|unit| keys::unit(&unit, dimension)).transpose()?.map(|unit| unit.name.into());
    let sample_rate_hz = rate.map(|rate| rate.value as u32);
    Ok(Meaning { quantity, unit, columns, sample_rate_hz, ..Meaning::default() })
}
