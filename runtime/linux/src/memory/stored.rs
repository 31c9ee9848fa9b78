//! What a store holds of an app's learning: what `tickwell memory` reads, imports and changes.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use serde::Serialize;
use tickwell_bundle::RecallLayout;
use tickwell_bundle::layer::{self, FROZEN, ROOT, UPDATES, WEIGHTS};
use tickwell_tick::recall::{
    Choice, LABELS, Label, NAME_BYTES, NO_LABEL, Name, Record, Shape, Table, TableMut,
};

use super::edit::text;
use super::{Change, Changed, Edit, Edited, Learners, Place, Region, only, parse_label, shape, table};
use crate::control::{Reply, Request, ask, connect, socket_for};
use crate::store::edit::{self, Newest};
use crate::store::{Catalog, StoreError};
use crate::{Error, ErrorKind};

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
pub struct Memory {
    name: String,
    layout: RecallLayout,
    /// In words, for their alignment.
    words: Vec<u64>,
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
    #[serde(skip)]
    slot: usize,
}

/// An entry to import. Its id may be 0 for none, and with only a name it is given a label.
pub struct Taught<'a> {
    /// What is known about it.
    pub entry: Entry,
    /// Its key.
    pub key: &'a [f32],
    /// Its value.
    pub value: &'a [f32],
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

impl Entry {
    /// Its name, or else its label, or else nothing.
    pub fn title(&self) -> String {
        self.name.clone().or(self.label.map(|label| label.to_string())).unwrap_or_default()
    }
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
        Table { shape: shape(&self.layout), bytes: bytemuck::cast_slice(&self.words) }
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
            pinned: record.pinned != 0,
            taught: record.taught,
            recalled: record.recalled,
            slot,
        };
        let mut entries: Vec<_> =
            table.records().iter().enumerate().filter(|(_, r)| r.id != 0).map(entry).collect();
        entries.sort_by_key(|entry| entry.id);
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
    /// The stage that is named, or the only one: a place among the memories and then the layers.
    pub fn choose(&self, stage: Option<&str>) -> Result<usize, String> {
        let names =
            self.memories.iter().map(Memory::name).chain(self.layers.iter().map(|layer| &*layer.name));
        only(&names.collect::<Vec<_>>(), stage, "`recall` or `adapt`")
    }
}

fn failed(error: StoreError) -> Error {
    Error::new(ErrorKind::Store, error)
}

/// Every region is a memory, so the two are numbered alike. A store may come from anywhere.
fn layouts(catalog: &Catalog) -> Result<Vec<RecallLayout>, String> {
    let checked = |region: &crate::store::RegionSpec| {
        let odd = || "is of a kind that this tickwell does not know; update it".to_owned();
        let layout = region.recall.ok_or_else(odd)?;
        match layout.misfit() {
            None if shape(&layout).bytes() as u64 == region.bytes => Ok(layout),
            misfit => Err(misfit.unwrap_or_else(odd)),
        }
    };
    let named = |region| checked(region).map_err(|why| format!("the memory {:?} {why}", region.name));
    catalog.regions.iter().map(named).collect()
}

fn learners(catalog: &Catalog) -> Learners<'_> {
    Learners {
        memories: catalog.regions.iter().map(|region| region.name.as_str()).collect(),
        layers: layer::names(catalog.state.iter().map(|tensor| tensor.name.as_str())),
    }
}

impl Newest {
    /// Where a state tensor lies among the values, and its shape.
    fn tensor(&self, name: &str) -> Option<(Range<usize>, &[usize])> {
        let index = self.catalog.state.iter().position(|tensor| tensor.name == name)?;
        let start = self.catalog.state[..index].iter().map(|tensor| tensor.elements()).sum();
        let tensor = &self.catalog.state[index];
        Some((start..start + tensor.elements(), &tensor.shape))
    }

    fn layer(&self, name: &str) -> Option<Layer> {
        let values = |suffix| self.tensor(&format!("{name}{suffix}")).map(|(span, _)| &self.values[span]);
        let &[outputs, inputs] = self.tensor(&format!("{name}{WEIGHTS}"))?.1 else { return None };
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

    fn shape(&self, memory: usize) -> Result<Shape, String> {
        Ok(shape(&layouts(&self.catalog)?[memory]))
    }
}

impl Place for Newest {
    fn edit(&mut self, Edit { memory, action }: Edit) -> Result<Edited, String> {
        let (shape, bytes) = (self.shape(memory)?, &mut Region(&mut self.regions, memory));
        let table = &mut TableMut { shape, bytes };
        // No tick waits here, so all can go at once.
        Ok(match action {
            super::Action::Forget(choice, newest) => {
                Edited { erased: table.forget(&choice, newest, usize::MAX), last_id: newest }
            }
            other => other.apply(table),
        })
    }

    fn fill(&mut self, tensors: &[String], value: f32) -> Result<(), String> {
        let spans: Vec<_> = tensors.iter().filter_map(|name| Some(self.tensor(name)?.0)).collect();
        spans.into_iter().for_each(|span| self.values[span].fill(value));
        Ok(())
    }
}

/// The newest generation of a store. This takes no lock and writes nothing, so an app may be running.
pub fn read(store: &Path) -> Result<Stored, Error> {
    let newest = edit::read(store).map_err(failed)?;
    let layouts = layouts(&newest.catalog).map_err(|why| Error::at(ErrorKind::Store, store, why))?;
    let Learners { memories, layers } = learners(&newest.catalog);
    let memory = |(index, (name, layout)): (usize, (&str, RecallLayout))| Memory {
        name: name.into(),
        layout,
        words: bytemuck::cast_slice(newest.regions.region(index)).into(),
    };
    Ok(Stored {
        tick: newest.tick,
        memories: memories.into_iter().zip(layouts).enumerate().map(memory).collect(),
        layers: layers.into_iter().filter_map(|name| newest.layer(name)).collect(),
        warnings: newest.warnings.clone(),
    })
}

/// Sends a request to the app at `control`, or else to the one that runs on `store`, if one does.
fn ask_if_running(store: &Path, control: Option<&Path>, request: &Request) -> Result<Option<Reply>, Error> {
    match control {
        Some(socket) => ask(socket, socket, request).map(Some),
        None => socket_for(store)
            .ok()
            .filter(|socket| connect(socket).is_ok())
            .map(|s| ask(&s, store, request))
            .transpose(),
    }
}

/// Has a running app, if there is one, bring its store up to date. `control` is its socket, if it chose one.
pub fn refresh(store: &Path, control: Option<&Path>) -> Result<(), Error> {
    ask_if_running(store, control, &Request::Checkpoint).map(drop)
}

/// Makes a change durable: through the running app if there is one, and otherwise in the store.
pub fn change(
    store: &Path,
    control: Option<&Path>,
    stage: Option<&str>,
    change: &Change,
) -> Result<Changed, Error> {
    let request = Request::Memory { stage: stage.map(String::from), change: change.clone() };
    match ask_if_running(store, control, &request)? {
        Some(Reply::Changed(changed)) => return Ok(changed),
        Some(_) => return Err(Error::at(ErrorKind::Control, store, "the app gave another command's answer")),
        None => {}
    }
    let make = |newest: &mut Newest| {
        let catalog = newest.catalog.clone();
        change.make(stage, &learners(&catalog), newest)?.found_any()
    };
    edit::edit(store, change.erases(), make).map_err(failed)
}

/// Adds entries to a memory as they are, all or none, after emptying it if they `replace` its own.
///
/// Links in the filesystem name entries by id. So an entry keeps its id unless the memory may have given that
/// already, and new ids come after `last_id`, that of the memory which they are from.
pub fn import_entries(
    store: &Path,
    stage: &str,
    entries: &[Taught<'_>],
    last_id: u64,
    replace: bool,
) -> Result<(), Error> {
    let import = |newest: &mut Newest| {
        let memory = only(&learners(&newest.catalog).memories, Some(stage), "`recall`")?;
        let shape = newest.shape(memory)?;
        if replace {
            newest.edit(Edit { memory, action: super::Action::Forget(Choice::All, u64::MAX) })?;
        }
        let own = table(&newest.regions, memory, shape);
        let room = shape.capacity - own.records().iter().filter(|record| record.id != 0).count();
        if entries.len() > room {
            let (count, remedy) = (entries.len(), "forget some, pass --replace, or raise its `capacity`");
            return Err(format!("`{stage}` has room for {room} more entries, and not for {count}; {remedy}"));
        }
        let labels = Names::of(&own).assign(entries)?;
        let (given, mut kept) = (own.header().last_id, HashSet::new());
        let mut last_id = entries.iter().map(|one| one.entry.id).fold(last_id.max(given), u64::max);
        let mut table = TableMut { shape, bytes: &mut Region(&mut newest.regions, memory) };
        for (Taught { entry, key, value }, (label, name)) in entries.iter().zip(labels) {
            let (taught, recalled, pinned) = (entry.taught.max(1), entry.recalled, entry.pinned.into());
            let record = Record { id: 0, used: 0, label, taught, recalled, pinned };
            if entry.id > given && kept.insert(entry.id) {
                table.set_last_id(entry.id - 1);
            } else {
                table.set_last_id(last_id);
                last_id = last_id.saturating_add(1);
            }
            let fits = (key.len(), value.len()) == (shape.key_len, shape.value_len);
            let id = fits.then(|| table.insert(record, &name, key, value, false)).flatten();
            id.ok_or("the memory changed while the file was read; try again")?;
        }
        table.set_last_id(last_id);
        Ok(())
    };
    edit::edit(store, false, import).map_err(failed)
}

/// The labels of a memory, each with one name or none.
struct Names {
    of_label: HashMap<i32, Name>,
    to_label: HashMap<Name, i32>,
    next: i32,
}

impl Names {
    const NONE: Name = [0; NAME_BYTES];

    fn of(table: &Table<'_>) -> Self {
        let used = table.records().iter().enumerate().filter(|(_, record)| record.id != 0);
        let of_label: HashMap<_, _> = used.map(|(slot, record)| (record.label, *table.name(slot))).collect();
        let to_label = of_label.iter().map(|(&label, &name)| (name, label)).collect();
        Self { of_label, to_label, next: table.header().next_label.min(LABELS as u32) as i32 }
    }

    /// A name that the memory knows keeps its label, and a new one the label that comes with it if that is free.
    fn assign(mut self, entries: &[Taught<'_>]) -> Result<Vec<(i32, Name)>, String> {
        let too_large = || format!("labels must be below {LABELS}; number them afresh");
        let given = |entry: &Entry| entry.label.map_or(NO_LABEL, |label| label.min(LABELS as u32) as i32);
        self.next = entries.iter().map(|one| given(&one.entry) + 1).fold(self.next, i32::max);
        let mut assign = |entry: &Entry| {
            let (label, name) = match entry.name.as_deref().map(parse_label).transpose()? {
                Some(Label::Name(name)) => (given(entry), name),
                Some(Label::Number(label)) => (label, Self::NONE),
                None => (given(entry), Self::NONE),
            };
            let label = match self.to_label.get(&name) {
                _ if name == Self::NONE => label,
                Some(&known) => known,
                None if label != NO_LABEL && !self.of_label.contains_key(&label) => label,
                None => self.next,
            };
            if label >= LABELS {
                return Err(too_large());
            }
            self.next = self.next.max(label + 1);
            self.to_label.insert(name, label);
            Ok((label, *self.of_label.entry(label).or_insert(name)))
        };
        entries.iter().map(|one| assign(&one.entry)).collect()
    }
}

/// Gives an `adapt` stage the weights, root and count of `layer`, which has that stage's name and sizes.
pub fn import_layer(store: &Path, layer: &Layer) -> Result<(), Error> {
    let import = |newest: &mut Newest| {
        let updates = vec![layer.updates as f32];
        for (suffix, values) in
            [(WEIGHTS, Some(&layer.weights)), (UPDATES, Some(&updates)), (ROOT, layer.root.as_ref())]
        {
            let Some(values) = values else { continue };
            let found = newest.tensor(&format!("{}{suffix}", layer.name)).map(|(span, _)| span);
            let span = found.filter(|span| span.len() == values.len());
            newest.values[span.ok_or("the layer changed while the file was read; try again")?]
                .copy_from_slice(values);
        }
        Ok(())
    };
    edit::edit(store, false, import).map_err(failed)
}
