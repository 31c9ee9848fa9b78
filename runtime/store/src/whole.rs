//! All that a run resumes from, out of a store and into a new one. This is how state reaches a microcontroller.

use std::path::Path;

use tickwell_disk::{Access, Blocks, DynDisk};

use super::edit::{self, on_disk};
use super::error::{Cause, StoreError};
use super::mount::{OnMismatch, Spec, mount};
use super::open::{DEFAULT_GENERATIONS, DEFAULT_SNAPSHOTS};
use super::pages::{spans, used_pages};
use super::regions::Regions;
use super::schema::{COUNTERS, Catalog, Image};

/// One generation.
#[derive(Clone, Debug)]
pub struct Whole {
    /// What it holds.
    pub catalog: Catalog,
    /// The tick count.
    pub tick: u64,
    /// The loop's own counters.
    pub counters: [u64; COUNTERS],
    /// As [`Checkpoint::latch`](crate::Checkpoint::latch).
    pub latch: u64,
    /// The bytes of the catalog's state, of the loop's own tensors and of the regions, end to end.
    pub bytes: Vec<u8>,
}

impl Whole {
    /// The newest generation of a store.
    pub fn read(path: &Path) -> Result<Self, StoreError> {
        let edit::Newest { catalog, image, pages, .. } = on_disk(path, Access::Read, edit::read)?;
        let mut bytes = bytemuck::cast_slice(&image.values).to_vec();
        spans(&catalog.regions).for_each(|span| bytes.extend(&pages[span]));
        Ok(Self {
            catalog,
            tick: image.tick,
            counters: image.counters.unwrap_or_default(),
            latch: image.latch,
            bytes,
        })
    }

    /// Makes a store that holds just this, in a file that is new or empty.
    pub fn write(&self, path: &Path) -> Result<(), StoreError> {
        on_disk(path, Access::Create, |disk| self.write_disk(disk))
    }

    fn write_disk(&self, disk: &mut DynDisk) -> Result<(), Cause> {
        let Self { catalog, tick, counters, latch, bytes } = self;
        let lengths = catalog.regions.iter().map(|region| region.bytes);
        let len = lengths.fold((catalog.words() as u64).saturating_mul(4), u64::saturating_add);
        if len != bytes.len() as u64 || disk.size()? > 0 {
            return Err(Cause::Request("the state does not fit its catalog, or the file is not new".into()));
        }
        let (values, mut rest) = bytes.split_at(4 * catalog.words());
        let values = values.as_chunks().0.iter().map(|word| f32::from_le_bytes(*word)).collect();
        let initial = &Image { tick: *tick, counters: Some(*counters), latch: *latch, values };
        let mut pages = Blocks::zeroed(Regions::bytes_for(&catalog.regions));
        for span in spans(&catalog.regions) {
            let region;
            (region, rest) = rest.split_at(span.len());
            pages[span].copy_from_slice(region);
        }
        let (generations, snapshots, on_mismatch) =
            (DEFAULT_GENERATIONS, DEFAULT_SNAPSHOTS, OnMismatch::Refuse);
        let mut volume = mount(disk, &Spec { catalog, initial, generations, snapshots, on_mismatch })?.volume;
        Ok(volume.commit(disk, initial, &pages, &used_pages(&pages))?)
    }
}
