//! Giving a store what was learned elsewhere.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tickwell_bundle::layer::{ROOT, UPDATES, WEIGHTS};
use tickwell_disk::Access;
use tickwell_tick::recall::{
    Choice, LABELS, Label, NAME_BYTES, NO_LABEL, Name, Nonce, Record, Table, TableMut,
};

use super::edit::parse_label;
use super::region::Region;
use super::stored::{Entry, Layer, layouts, only};
use crate::edit::{Draft, Newest, edit, on_disk};
use crate::error::StoreError;
use crate::records::random_seed;

/// An entry to import. Its id may be 0 for none, and with only a name it is given a label.
pub struct Taught<'a> {
    /// What is known about it.
    pub entry: Entry,
    /// Its key.
    pub key: &'a [f32],
    /// Its value.
    pub value: &'a [f32],
}

/// Adds entries to a memory as they are, all or none, after emptying it if they `replace` its own.
///
/// Links in the filesystem name entries by id and nonce. So an entry keeps both unless the memory may have given
/// that id already, and new ids come after `last_id`, that of the memory which they are from.
pub fn import_entries(
    store: &Path,
    stage: &str,
    entries: &[Taught<'_>],
    last_id: u64,
    replace: bool,
) -> Result<(), StoreError> {
    let import = |_: &Newest, draft: &mut Draft| {
        let names: Vec<_> = draft.catalog.regions.iter().map(|region| region.name.as_str()).collect();
        let memory = only(&names, Some(stage), "`recall`")?;
        let shape = layouts(&draft.catalog)?[memory].shape();
        let table = &mut TableMut { shape, bytes: &mut Region(&mut draft.regions, memory) };
        if replace {
            table.forget(&Choice::All, u64::MAX, usize::MAX);
        }
        let room = shape.capacity - table.table().records().iter().filter(|record| record.id != 0).count();
        if entries.len() > room {
            let (count, remedy) = (entries.len(), "forget some, pass --replace, or raise its `capacity`");
            return Err(format!("`{stage}` has room for {room} more entries, and not for {count}; {remedy}"));
        }
        insert_all(table, entries, last_id)
    };
    on_disk(store, Access::Write, |disk| edit(disk, import))
}

fn insert_all(table: &mut TableMut<'_>, entries: &[Taught<'_>], last_id: u64) -> Result<(), String> {
    let own = table.table();
    let (labels, shape, seed) = (Names::of(&own).assign(entries)?, own.shape, random_seed());
    let used = own.records().iter().filter(|record| record.id != 0);
    let mut of_label: HashMap<_, _> = used.map(|record| (record.label, record.nonce())).collect();
    let (given, mut kept) = (own.header().last_id, HashSet::new());
    let mut last_id = entries.iter().map(|one| one.entry.id).fold(last_id.max(given), u64::max);
    for (row, (Taught { entry, key, value }, (label, name))) in (0..).zip(entries.iter().zip(labels)) {
        let keeps_id = entry.id > given && kept.insert(entry.id);
        table.set_last_id(if keeps_id { entry.id - 1 } else { last_id });
        last_id = last_id.saturating_add((!keeps_id).into());
        let nonce = entry.nonce.filter(|_| keeps_id).unwrap_or_else(|| Nonce::draw(seed, row));
        // A label that comes back is the same label, though its entries have new ids.
        let former = entry.nonce.filter(|nonce| nonce.label_bits() != 0).unwrap_or(nonce);
        let nonce = nonce.with_label_of(*of_label.entry(label).or_insert(former));
        let (taught, recalled) = (entry.taught.max(1), entry.recalled);
        let record = Record { taught, recalled, ..Record::new(label, entry.pinned, nonce) };
        let fits = (key.len(), value.len()) == (shape.key_len, shape.value_len);
        let id = fits.then(|| table.insert(record, &name, key, value, false)).flatten();
        id.ok_or("the memory changed while the file was read; try again")?;
    }
    table.set_last_id(last_id);
    Ok(())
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
pub fn import_layer(store: &Path, layer: &Layer) -> Result<(), StoreError> {
    let updates = vec![layer.updates as f32];
    let parts = [(WEIGHTS, Some(&layer.weights)), (UPDATES, Some(&updates)), (ROOT, layer.root.as_ref())];
    let import = |old: &Newest, draft: &mut Draft| {
        for (suffix, values) in parts.into_iter().filter_map(|(suffix, values)| Some((suffix, values?))) {
            let name = format!("{}{suffix}", layer.name);
            let mut spans = old.catalog.state_spans();
            let found =
                spans.find(|(tensor, span)| tensor.name == name && span.words().len() == values.len());
            let (_, span) = found.ok_or("the layer changed while the file was read; try again")?;
            draft.values[span.words()].copy_from_slice(values);
        }
        Ok(())
    };
    on_disk(store, Access::Write, |disk| edit(disk, import))
}
