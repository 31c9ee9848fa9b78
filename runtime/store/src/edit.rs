//! The newest generation of a store with its regions, to read or to change while no app runs.

use std::path::Path;
use std::sync::Arc;

use tickwell_disk::{Access, Blocks, DynDisk, FileDisk};

use super::erase::{Erasure, erase_past};
use super::error::{Cause, StoreError};
use super::mount::{Mounted, mount_as_found};
use super::regions::Regions;
use super::schema::{Catalog, Image};
use super::volume::{Layout, Volume};

/// One whole generation.
pub(crate) struct Newest {
    pub catalog: Catalog,
    pub image: Image,
    pub pages: Arc<Blocks>,
    /// What had to be passed over.
    pub warnings: Vec<String>,
}

/// The generation that is to follow one.
pub(crate) struct Draft {
    pub catalog: Catalog,
    /// The state tensors end to end, and then the loop's own.
    pub values: Vec<f32>,
    pub regions: Regions,
    /// With one, nothing older is left.
    pub erasure: Option<Erasure>,
}

pub(crate) fn on_disk<T>(
    path: &Path,
    access: Access,
    work: impl FnOnce(&mut DynDisk) -> Result<T, Cause>,
) -> Result<T, StoreError> {
    let disk = FileDisk::open(path, access).map_err(Cause::Open);
    disk.and_then(|mut disk| work(&mut disk)).map_err(|cause| cause.at(path))
}

/// Writes nothing.
pub(crate) fn read(disk: &mut DynDisk) -> Result<Newest, Cause> {
    let (layout, mut warnings) = (Layout::current(disk)?, Vec::new());
    let (volume, image, pages) = Volume::recover(disk, layout, &mut warnings)?;
    Ok(Newest { catalog: volume.layout.catalog, image, pages: Arc::new(pages), warnings })
}

/// Writes what `change` makes of the newest generation as a new one, unless it says what is wrong.
pub(crate) fn edit<T>(
    disk: &mut DynDisk,
    change: impl FnOnce(&Newest, &mut Draft) -> Result<T, String>,
) -> Result<T, Cause> {
    let layout = Layout::current(disk)?;
    let Mounted { mut volume, image, pages, warnings, .. } = mount_as_found(disk, &layout)?;
    let (catalog, mut regions) = (layout.catalog, Regions::zeroed(&volume.layout.catalog.regions)?);
    regions.restore(&pages);
    let mut draft = Draft { catalog: catalog.clone(), values: image.values.clone(), regions, erasure: None };
    let old = Newest { catalog, image, pages: Arc::new(pages), warnings };
    let result = change(&old, &mut draft).map_err(Cause::Request)?;
    let mut image = Image { values: draft.values, ..old.image };
    // A fault must not rewind to before the change.
    if image != old.image {
        image.drop_extra(&old.catalog);
    }
    let mut changed: Vec<u32> =
        std::iter::from_fn(|| draft.regions.unsaved.pop()).map(|at| at as u32).collect();
    changed.sort_unstable();
    volume.commit(disk, &image, draft.regions.pages(), &changed)?;
    if let Some(erasure) = &draft.erasure {
        erase_past(disk, &mut volume, image, draft.regions.pages(), erasure)?;
    }
    Ok(result)
}
