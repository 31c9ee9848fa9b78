//! The manifest's `[input.NAME]`, `[output.NAME]` and `[state.NAME]` tables.

use std::ops::RangeInclusive;

use tickwell_bundle::text::suggest;
use tickwell_bundle::units::{self, Dimension, Unit};
use tickwell_bundle::{Meaning, Quantity};

use super::table::{Item, optional};
use crate::constant::{Constant, Range};
use crate::problem::{At, Problem};

pub(super) const SAMPLE_RATE_HZ: RangeInclusive<u64> = 1..=10_000_000;
const DELAY: RangeInclusive<u64> = 0..=1 << 20;

/// `[input.NAME]`, `[output.NAME]` or `[state.NAME]`
#[derive(Debug)]
pub(crate) struct Tensor {
    pub name: At<String>,
    /// Of an input that is not simply a model's.
    pub shape: Option<Vec<usize>>,
    /// The signal that an output gives, unless it is the one of its own name.
    pub from: Option<At<String>>,
    pub meaning: Meaning,
    /// In place of the delay that the compiler works out.
    pub delay: Option<u32>,
    pub range: Option<Range>,
    pub safe: Option<At<Constant>>,
    pub initial: Option<At<Initial>>,
    pub keep: Option<At<bool>>,
}

#[derive(Debug)]
pub(crate) enum Initial {
    Values(Constant),
    File(String),
}

impl Tensor {
    fn named(table: &Item<'_>) -> Self {
        Self {
            name: table.key.clone(),
            shape: None,
            from: None,
            meaning: Meaning::default(),
            delay: None,
            range: None,
            safe: None,
            initial: None,
            keep: None,
        }
    }
}

pub(super) fn all(
    tables: &Option<Item<'_>>,
    read: fn(&Item<'_>) -> Result<Tensor, Problem>,
) -> Result<Vec<Tensor>, Problem> {
    let Some(tables) = tables else { return Ok(Vec::new()) };
    let tensor = |item: &Item<'_>| match item.table() {
        Ok(_) => read(item),
        Err(_) => Err((item.key.problem(format!("`{}` is outside any tensor's table", item.key.value)))
            .help(format!("name the tensor in its table, as in [{}.NAME]", tables.key.value))),
    };
    tables.table()?.0.iter().map(tensor).collect()
}

pub(super) fn input(table: &Item<'_>) -> Result<Tensor, Problem> {
    let [shape, bounds, meant @ ..] =
        table.table()?.keys(["shape", "range", "quantity", "unit", "columns", "sample_rate_hz"])?;
    Ok(Tensor {
        shape: optional(&shape, Item::dimensions)?,
        meaning: meaning(meant)?,
        range: optional(&bounds, range)?,
        ..Tensor::named(table)
    })
}

pub(super) fn output(table: &Item<'_>) -> Result<Tensor, Problem> {
    let [from, safe, bounds, delay, meant @ ..] = table.table()?.keys([
        "from",
        "safe",
        "range",
        "delay",
        "quantity",
        "unit",
        "columns",
        "sample_rate_hz",
    ])?;
    let safe = optional(&safe, |item| Ok(item.at(item.constant()?)))?;
    let (from, delay) = (optional(&from, Item::name)?, optional(&delay, |item| item.integer(DELAY))?);
    Ok(Tensor {
        from,
        meaning: meaning(meant)?,
        delay,
        safe,
        range: optional(&bounds, range)?,
        ..Tensor::named(table)
    })
}

pub(super) fn state(table: &Item<'_>) -> Result<Tensor, Problem> {
    let [bounds, initial, keep] = table.table()?.keys(["range", "initial", "keep"])?;
    let keep = optional(&keep, |item| Ok(item.at(item.flag()?)))?;
    let initial = optional(&initial, |item| match item.text() {
        Ok(file) => Ok(item.at(Initial::File(file.into()))),
        Err(_) => Ok(item.at(Initial::Values(item.constant()?))),
    })?;
    Ok(Tensor { range: optional(&bounds, range)?, initial, keep, ..Tensor::named(table) })
}

fn meaning([quantity, named_unit, columns, rate]: [Option<Item<'_>>; 4]) -> Result<Meaning, Problem> {
    let quantities = Quantity::ALL.map(|quantity| (quantity.name(), quantity));
    let quantity = optional(&quantity, |item| item.choice(&quantities))?;
    let named_unit = optional(&named_unit, |item| match quantity {
        Some(quantity) if quantity.dimension().is_none() => {
            Err(item.key.problem(format!("{quantity} has no unit")).help("remove this key"))
        }
        _ => unit(item, quantity.and_then(Quantity::dimension)),
    })?;
    let names = |item: &Item<'_>| {
        let names = item.list().ok_or_else(|| item.expected("a list of names, one for each element"))?;
        names.iter().map(|name| name.text().map(String::from)).collect()
    };
    Ok(Meaning {
        quantity,
        unit: named_unit.map(|unit| unit.name.into()),
        columns: optional(&columns, names)?.unwrap_or_default(),
        sample_rate_hz: optional(&rate, |item| item.integer(SAMPLE_RATE_HZ))?,
        delay: 0,
    })
}

/// A unit, which must be one of `dimension` if that is known.
pub(super) fn unit(item: &Item<'_>, dimension: Option<Dimension>) -> Result<&'static Unit, Problem> {
    let spelling = item.text()?;
    units::find(spelling, dimension).ok_or_else(|| {
        let fitting =
            units::UNITS.iter().filter(|unit| dimension.is_none_or(|known| known == unit.dimension));
        let help = suggest(spelling, "units here", fitting.map(|unit| unit.name));
        item.problem(format!("`{spelling}` is not a unit that fits here")).help(help)
    })
}

pub(super) fn range(item: &Item<'_>) -> Result<Range, Problem> {
    match item.list().as_deref() {
        Some([low, high]) => Ok(Range { low: low.at(low.constant()?), high: high.at(high.constant()?) }),
        _ => Err(item.expected("[low, high], where each is a number or a list")),
    }
}
