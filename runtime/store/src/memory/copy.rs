//! Forgetting in an earlier copy of a store, such as the one that an update rolls back to.

use std::collections::HashSet;
use std::path::Path;

use tickwell_disk::DynDisk;

use super::change::Change;
use super::stored::{Entry, Memory, newest};
use crate::error::{Cause, StoreError};
use crate::records::RecordIndex;

/// Erases from `copy` what has been erased from `store` since the copy was made. An app may be running on `store`.
///
/// The copy is treated as an older generation is. A memory that has forgotten anything also loses there the entries
/// that it has since evicted or replaced.
pub fn carry_erasures(store: &mut DynDisk, copy: &mut DynDisk) -> Result<(), StoreError> {
    carry(store, copy).map_err(|cause| cause.at(Path::new("for a rollback")))
}

fn carry(store: &mut DynDisk, copy: &mut DynDisk) -> Result<(), Cause> {
    let stamps = |disk| RecordIndex::load(disk).map(|(_, index)| index.stamps).unwrap_or_default();
    let (mut due, carried) = (stamps(&mut *store), stamps(&mut *copy));
    due.retain(|stamp| !carried.contains(stamp));
    if due.is_empty() {
        return Ok(());
    }
    let past = match newest(copy) {
        Err(Cause::Empty) => return Ok(()),
        past => past?,
    };
    let present = newest(store)?;
    let is_due = |stage: &str| due.iter().any(|stamp| stamp.is_of(stage));
    for memory in past.memories.iter().filter(|memory| is_due(memory.name())) {
        let own = present.memories.iter().filter(|own| own.name() == memory.name());
        let identity = |entry: &Entry| (entry.id, entry.nonce);
        let kept: HashSet<_> = own.flat_map(Memory::entries).map(|entry| identity(&entry)).collect();
        let gone = memory.entries().into_iter().filter(|entry| !kept.contains(&identity(entry)));
        let change = match kept.is_empty() {
            true => Change::Reset,
            false => Change::Forget { ids: gone.map(|entry| entry.id).collect(), labels: Vec::new() },
        };
        change.make_on(copy, Some(memory.name()))?;
    }
    for layer in past.layers.iter().filter(|layer| is_due(&layer.name)) {
        Change::Reset.make_on(copy, Some(&layer.name))?;
    }
    Ok(RecordIndex::stamp(copy, &due)?)
}
