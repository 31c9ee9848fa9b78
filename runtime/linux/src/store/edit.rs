//! The newest generation of a store with its regions, to read or to change while no app runs.

use std::path::Path;

use super::disk::Disk;
use super::error::{Cause, StoreError};
use super::file::Access;
use super::labels::Labels;
use super::mount::{resume, settled_labels};
use super::offline::{layout_of, on_disk};
use super::regions::Regions;
use super::schema::{Catalog, Image};
use super::scrub::scrub;
use super::volume::Volume;

/// One whole generation.
pub(crate) struct Newest {
    pub catalog: Catalog,
    pub tick: u64,
    /// The state tensors end to end, and then the loop's own.
    pub values: Vec<f32>,
    pub regions: Regions,
    /// What had to be passed over.
    pub warnings: Vec<String>,
}

/// Takes no lock, and writes nothing.
pub(crate) fn read(path: &Path) -> Result<Newest, StoreError> {
    on_disk(path, Access::Read, |disk| {
        let labels = Labels::read(disk, false)?;
        let (layout, _) = layout_of(disk, labels.as_ref())?;
        let mut warnings = Vec::new();
        let (volume, Image { tick, values, .. }, pages) = Volume::recover(disk, layout, &mut warnings)?;
        let catalog = volume.layout.catalog;
        Ok(Newest { regions: Regions::holding(&catalog.regions, &pages)?, catalog, tick, values, warnings })
    })
}

/// Writes what `change` makes of the newest generation as a new one, unless it says what is wrong.
/// If it `erases`, nothing older is left.
pub(crate) fn edit<T>(
    path: &Path,
    erases: bool,
    change: impl FnOnce(&mut Newest) -> Result<T, String>,
) -> Result<T, StoreError> {
    on_disk(path, Access::Write, |disk| edit_disk(disk, erases, change))
}

pub(super) fn edit_disk<T>(
    disk: &mut dyn Disk,
    erases: bool,
    change: impl FnOnce(&mut Newest) -> Result<T, String>,
) -> Result<T, Cause> {
    let labels = settled_labels(disk)?;
    let (layout, bad_copies) = layout_of(disk, labels.as_ref())?;
    let mut old = resume(disk, &mut labels.ok_or(Cause::Empty)?, layout, &bad_copies)?;
    let (catalog, tick) = (old.volume.layout.catalog.clone(), old.image.tick);
    let regions = Regions::holding(&catalog.regions, &old.pages)?;
    let mut new = Newest { catalog, tick, values: old.image.values.clone(), regions, warnings: old.warnings };
    let result = change(&mut new).map_err(Cause::Request)?;
    let state = new.catalog.split(&new.values).map(|(_, values)| values.len()).sum();
    let mut image = Image { values: new.values, ..old.image };
    // A fault must not rewind to before the change, nor a held output keep what was erased.
    if erases || image.values != old.image.values {
        image.values[state..].fill(0.0);
        image.counters = None;
    }
    let mut changed: Vec<u32> =
        std::iter::from_fn(|| new.regions.unsaved.pop()).map(|at| at as u32).collect();
    changed.sort_unstable();
    old.volume.commit(disk, &image, new.regions.pages(), &changed)?;
    if erases {
        scrub(disk, &mut old.volume, &image, new.regions.pages())?;
    }
    Ok(result)
}
