//! What a store holds of an app's learning.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use tickwell_bundle::RecallLayout;
use tickwell_bundle::layer::{self, FROZEN, ROOT, UPDATES, WEIGHTS};
use tickwell_disk::{Access, Blocks, DynDisk};
use tickwell_tick::recall::{Choice, Nonce, Record, Table};

use super::edit::text;
use crate::edit::{self, Newest, on_disk};
use crate::error::{Cause, StoreError};
use crate::pages::spans;
use crate::schema::{Catalog, RegionSpec};

/// All that an app had learned by one tick.
pub struct Stored {
    /// How many ticks had run.
    pub tick: u64,
    /// One for each `recall` stage.
    pub memories: Vec<Memory>,
    /// One for each `adapt` stage.
    pub layers: Vec<Layer>,
    /// What had to be passed over.
    pub warnings: Vec<String>,
}

/// The memory of a `recall` stage.
#[derive(Clone)]
pub struct Memory {
    name: String,
    layout: RecallLayout,
    /// Those of all regions, and where this one lies among them.
    pages: Arc<Blocks>,
    span: Range<usize>,
}

/// What is known about an entry, besides its key and value.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Entry {
    /// From 1, and never given twice in one memory.
    pub id: u64,
    /// The number that ticks output for it.
    pub label: Option<u32>,
    /// The name for that number.
    pub name: Option<String>,
    /// Whether it is never evicted.
    pub pinned: bool,
    /// How many lessons it holds.
    pub taught: u32,
    /// On how many ticks it was the best match.
    pub recalled: u32,
    /// What tells it, and its label, from others that had or will have the same numbers.
    #[serde(skip)]
    pub nonce: Option<Nonce>,
    #[serde(skip)]
    slot: usize,
}

/// The layer of an `adapt` stage.
#[derive(Clone, Debug, Serialize)]
pub struct Layer {
    /// The stage's name.
    pub name: String,
    /// Columns of the weights, with that of the bias.
    pub inputs: usize,
    /// Rows of the weights.
    pub outputs: usize,
    /// How many lessons it has had, up to 2²⁴.
    pub updates: u32,
    /// Whether it has stopped learning.
    pub frozen: bool,
    /// Its weights.
    #[serde(skip)]
    pub weights: Vec<f32>,
    /// With least squares, how unsure it is of them: `inputs` squared.
    #[serde(skip)]
    pub root: Option<Vec<f32>>,
}

impl Memory {
    /// The stage's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its sizes and forms.
    pub fn layout(&self) -> RecallLayout {
        self.layout
    }

    fn table(&self) -> Table<'_> {
        Table { shape: self.layout.shape(), bytes: &self.pages[self.span.clone()] }
    }

    /// Whether it has stopped learning.
    pub fn is_frozen(&self) -> bool {
        self.table().header().frozen != 0
    }

    /// The highest id that it has given, even if that entry is gone.
    pub fn last_id(&self) -> u64 {
        self.table().header().last_id
    }

    /// Its entries, by rising id.
    pub fn entries(&self) -> Vec<Entry> {
        let table = self.table();
        let entry = |(slot, record): (usize, &Record)| Entry {
            id: record.id,
            label: record.label.try_into().ok(),
            name: Some(text(table.name(slot))).filter(|name| !name.is_empty()),
            pinned: record.is_pinned(),
            nonce: Some(record.nonce()),
            taught: record.taught,
            recalled: record.recalled,
            slot,
        };
        let mut entries: Vec<_> =
            table.records().iter().enumerate().filter(|(_, r)| r.id != 0).map(entry).collect();
        entries.sort_by_key(|entry| entry.id);
        entries
    }

    /// Those of its entries that any of `choices` means.
    pub(super) fn chosen(&self, choices: &[Choice]) -> Vec<Entry> {
        let mut entries = self.entries();
        entries.retain(|entry| choices.iter().any(|choice| choice.includes(&self.table(), entry.slot)));
        entries
    }

    /// The key of one of its entries, as exactly as it is held.
    pub fn key(&self, entry: &Entry) -> impl Iterator<Item = f32> {
        self.table().key(entry.slot)
    }

    /// The value of one of its entries.
    pub fn value(&self, entry: &Entry) -> &[f32] {
        self.table().value(entry.slot)
    }
}

impl Stored {
    pub(crate) fn of(newest: &Newest) -> Result<Self, String> {
        let Catalog { regions, state, .. } = &newest.catalog;
        let memory = |((region, span), layout): ((&RegionSpec, _), _)| Memory {
            name: region.name.clone(),
            layout,
            pages: newest.pages.clone(),
            span,
        };
        let layers = layer::names(state.iter().map(|tensor| tensor.name.as_str()));
        Ok(Self {
            tick: newest.image.tick,
            memories: regions.iter().zip(spans(regions)).zip(layouts(&newest.catalog)?).map(memory).collect(),
            layers: layers.into_iter().filter_map(|name| newest.layer(name)).collect(),
            warnings: newest.warnings.clone(),
        })
    }

    /// In words, each stage that has learned anything.
    pub(crate) fn learned(&self) -> Vec<String> {
        let memories = self.memories.iter().map(|one| (&one.name, one.table().header().count, "entries"));
        let layers = self.layers.iter().map(|one| (&one.name, one.updates, "updates"));
        let taught = memories.chain(layers).filter(|&(_, count, _)| count > 0);
        taught
            .map(|(name, count, unit)| {
                format!("what `{}` has learned ({unit}: {count})", name.escape_debug())
            })
            .collect()
    }

    /// The stage that is named, or the only one: a place among the memories and then the layers.
    pub fn choose(&self, stage: Option<&str>) -> Result<usize, String> {
        let names =
            self.memories.iter().map(Memory::name).chain(self.layers.iter().map(|layer| &*layer.name));
        only(&names.collect::<Vec<_>>(), stage, "`recall` or `adapt`")
    }
}

/// Which of `names` is meant: `wanted`, or the only one. `kind` says what they are.
pub fn only(names: &[&str], wanted: Option<&str>, kind: &str) -> Result<usize, String> {
    let listed = names.iter().map(|name| format!("`{}`", name.escape_debug())).collect::<Vec<_>>().join(", ");
    match (names, wanted) {
        ([], _) => Err(format!("the app has no {kind} stage; add one to its manifest")),
        ([_], None) => Ok(0),
        (_, None) => Err(format!("the app has several {kind} stages; name one of {listed} with --stage")),
        (_, Some(wanted)) => names.iter().position(|name| *name == wanted).ok_or_else(|| {
            format!("the app has no {kind} stage `{}`; choose one of {listed}", wanted.escape_debug())
        }),
    }
}

/// Every region is a memory, so the two are numbered alike. A store may come from anywhere.
pub(super) fn layouts(catalog: &Catalog) -> Result<Vec<RecallLayout>, String> {
    let checked = |region: &RegionSpec| {
        let odd = || "is of a kind that this tickwell does not know; update it".to_owned();
        let layout = region.recall.ok_or_else(odd)?;
        match layout.misfit() {
            None if layout.shape().bytes() as u64 == region.bytes => Ok(layout),
            misfit => Err(misfit.unwrap_or_else(odd)),
        }
    };
    let named = |region| checked(region).map_err(|why| format!("the memory {:?} {why}", region.name));
    catalog.regions.iter().map(named).collect()
}

impl Newest {
    fn layer(&self, name: &str) -> Option<Layer> {
        let find =
            |suffix| self.catalog.state_spans().find(|(one, _)| one.name.strip_prefix(name) == Some(suffix));
        let values = |suffix| find(suffix).map(|(_, span)| &self.image.values[span.words()]);
        let [outputs, inputs] = find(WEIGHTS)?.0.shape[..] else { return None };
        Some(Layer {
            name: name.into(),
            inputs,
            outputs,
            updates: *values(UPDATES)?.first()? as u32,
            frozen: *values(FROZEN)?.first()? != 0.0,
            weights: values(WEIGHTS)?.into(),
            root: values(ROOT).filter(|root| Some(root.len()) == inputs.checked_mul(inputs)).map(Vec::from),
        })
    }
}

/// The newest generation of a store. This takes no lock and writes nothing, so an app may be running.
pub fn read(store: &Path) -> Result<Stored, StoreError> {
    on_disk(store, Access::Read, newest)
}

pub(super) fn newest(disk: &mut DynDisk) -> Result<Stored, Cause> {
    Stored::of(&edit::read(disk)?).map_err(Cause::Request)
}
