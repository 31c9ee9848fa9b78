//! A store without its app: what `tickwell state` does. Reading takes no lock and writes nothing.

use std::path::Path;

use serde::Serialize;
use tickwell_disk::{Access, DynDisk};

use super::edit::{self, on_disk};
use super::error::{Cause, StoreError};
use super::format::{FIRST_BASE, Placement, VERSION, check_count};
use super::labels::Label;
use super::memory::Stored;
use super::mount::{Mounted, OnMismatch, Spec, mount, mount_as_found};
use super::pages::used_pages;
use super::schema::{Catalog, Image};
use super::snapshots::{SnapshotInfo, Snapshots, check_name};
use super::volume::{Layout, Slot, Volume};

/// How often a fault is looked at again before it is believed.
const SECOND_LOOKS: usize = 2;

/// Everything in a store, with every checksum checked.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Survey {
    /// The version of the format.
    pub version: u32,
    /// The size of the file or partition.
    pub bytes: u64,
    /// Whether it has a label. If not, it is blank.
    #[serde(skip)]
    pub formatted: bool,
    /// What it holds. `None` in a vacant store.
    #[serde(skip)]
    pub catalog: Option<Catalog>,
    /// The whole generations, newest first.
    pub generations: Vec<GenerationInfo>,
    /// The whole snapshots.
    pub snapshots: Vec<SnapshotInfo>,
    /// Bytes written since it was formatted.
    pub lifetime_bytes: u64,
    /// What is damaged.
    pub faults: Vec<String>,
}

/// A whole generation.
#[derive(Clone, Debug, Serialize)]
pub struct GenerationInfo {
    /// Its number, which rises with each checkpoint.
    pub generation: u64,
    /// Its tick count.
    pub tick: u64,
    /// When it was saved, in seconds since 1970 by the device's clock.
    pub saved_at: u64,
}

/// Which state to read.
#[derive(Clone, Copy, Debug)]
pub enum Which<'a> {
    /// The one that an app would resume.
    Newest,
    /// A generation, by its number.
    Generation(u64),
    /// A snapshot, by its name.
    Snapshot(&'a str),
}

/// The model's state, out of a store.
#[derive(Clone, Debug)]
pub struct Contents {
    /// The store's catalog. [`Catalog::state_spans`] divides `values` among its tensors.
    pub catalog: Catalog,
    /// The tick count.
    pub tick: u64,
    /// The words of the tensors, end to end.
    pub values: Vec<f32>,
    /// What had to be passed over.
    pub warnings: Vec<String>,
}

/// What a store holds, without reading any of it.
pub fn catalog(path: &Path) -> Result<Catalog, StoreError> {
    on_disk(path, Access::Read, |disk| Ok(Layout::current(disk)?.catalog))
}

/// Reads and checks all of a store.
pub fn survey(path: &Path) -> Result<Survey, StoreError> {
    on_disk(path, Access::Read, |disk| {
        // A slot that a running app is writing looks damaged, but only for a moment.
        let mut survey = survey_disk(disk)?;
        for _ in 0..SECOND_LOOKS {
            if survey.faults.is_empty() {
                break;
            }
            let again = survey_disk(disk)?;
            let faults = again.faults.iter().filter(|fault| survey.faults.contains(fault)).cloned().collect();
            survey = Survey { faults, ..again };
        }
        Ok(survey)
    })
}

pub(crate) fn survey_disk(disk: &mut DynDisk) -> Result<Survey, Cause> {
    let mut survey = Survey { version: VERSION, bytes: disk.size()?, ..Survey::default() };
    let label = Label::read(disk)?;
    survey.formatted = label.is_some();
    let (layout, bad_copies) = match Layout::find(disk, label.as_ref()) {
        Err(Cause::Empty) => return Ok(survey),
        other => other?,
    };
    if label.is_some_and(|label| label.has_damaged_copy()) {
        survey.faults.push("one copy of the label is damaged".into());
    }
    survey.faults.extend(bad_copies.iter().map(|_| "one copy of the catalog is damaged".into()));
    for slot in 0..layout.geometry.generations() {
        let found = layout.generation(disk, slot);
        survey.faults.extend(found.fault().map(|fault| format!("the checkpoint in slot {slot} {fault}")));
        if let Slot::Whole(whole) = found {
            let (generation, saved_at) = (whole.header.sequence, whole.header.unix_seconds);
            survey.generations.push(GenerationInfo { generation, tick: whole.image.tick, saved_at });
            survey.lifetime_bytes = survey.lifetime_bytes.max(whole.header.lifetime_bytes);
        }
    }
    survey.generations.sort_by_key(|info| std::cmp::Reverse(info.generation));
    if survey.generations.is_empty() {
        survey.faults.push("no generation is whole".into());
    }
    let snapshots = Snapshots::read(disk, &layout);
    survey.snapshots = snapshots.list();
    survey.faults.extend(snapshots.faults);
    survey.catalog = Some(layout.catalog);
    Ok(survey)
}

/// Reads one state.
pub fn export(path: &Path, which: Which<'_>) -> Result<Contents, StoreError> {
    on_disk(path, Access::Read, |disk| export_disk(disk, which))
}

pub(crate) fn export_disk(disk: &mut DynDisk, which: Which<'_>) -> Result<Contents, Cause> {
    let layout = Layout::current(disk)?;
    let catalog = layout.catalog.clone();
    let mut warnings = Vec::new();
    let image = match which {
        Which::Newest => Volume::recover(disk, layout, &mut warnings)?.1,
        Which::Snapshot(name) => Snapshots::read(disk, &layout).load(disk, &layout, name)?,
        Which::Generation(number) => (0..layout.geometry.generations())
            .find_map(|slot| match layout.generation(disk, slot) {
                Slot::Whole(whole) if whole.header.sequence == number => Some(whole.image),
                _ => None,
            })
            .ok_or_else(|| {
                Cause::Request(format!(
                    "there is no whole generation {number}; `tickwell state show` lists them"
                ))
            })?,
    };
    Ok(Contents { catalog, tick: image.tick, values: image.values, warnings })
}

/// Writes a new generation, or the snapshot `snapshot`, and returns its tick count and any warnings.
///
/// `values` gives the catalog's state tensors end to end, or says what is wrong and how to mend it.
/// The tick count stays as it is unless `tick` is given, and so do the regions.
pub fn import(
    path: &Path,
    snapshot: Option<&str>,
    tick: Option<u64>,
    values: impl FnOnce(&Catalog) -> Result<Vec<f32>, String>,
) -> Result<(u64, Vec<String>), StoreError> {
    on_disk(path, Access::Write, |disk| import_disk(disk, snapshot, tick, values))
}

pub(crate) fn import_disk(
    disk: &mut DynDisk,
    snapshot: Option<&str>,
    tick: Option<u64>,
    values: impl FnOnce(&Catalog) -> Result<Vec<f32>, String>,
) -> Result<(u64, Vec<String>), Cause> {
    snapshot.map(check_name).transpose()?;
    if let Some(tick) = tick.filter(|&tick| tick >= 1 << 61) {
        return Err(Cause::Request(format!("the tick count {tick} is too large; give one below 2^61")));
    }
    let layout = Layout::current(disk)?;
    let mut values = values(&layout.catalog).map_err(Cause::Request)?;
    values.resize(layout.catalog.words(), 0.0);
    let mut mounted = mount_as_found(disk, &layout)?;
    let image = Image { tick: tick.unwrap_or(mounted.image.tick), counters: None, values, ..mounted.image };
    match snapshot {
        Some(name) => {
            Snapshots::read(disk, &mounted.volume.layout).save(disk, &mounted.volume, name, &image)?
        }
        None => mounted.volume.commit(disk, &image, &mounted.pages, &[])?,
    }
    Ok((image.tick, mounted.warnings))
}

/// Makes `to` a new store with the newest generation of `from`, and says whether there was one to copy.
///
/// `from` is only read, so an app may be running on it. This is how a check or a benchmark gets a store to use up.
pub fn copy(from: &Path, to: &Path) -> Result<bool, StoreError> {
    let read = |disk: &mut DynDisk| Ok((Layout::current(disk)?.geometry.placement, edit::read(disk)?));
    let (Placement { generations, snapshots, .. }, newest) = match on_disk(from, Access::Read, read) {
        Err(StoreError { cause: Cause::Empty, .. }) => return Ok(false),
        Err(_) if from.try_exists().is_ok_and(|exists| !exists) => return Ok(false),
        other => other?,
    };
    on_disk(to, Access::Create, |disk| {
        if disk.size()? > 0 {
            return Err(Cause::Request("a copy goes only to a new file; use another path".into()));
        }
        let (catalog, initial, on_mismatch) = (&newest.catalog, &newest.image, OnMismatch::Refuse);
        let mut volume = mount(disk, &Spec { catalog, initial, generations, snapshots, on_mismatch })?.volume;
        volume.commit(disk, initial, &newest.pages, &used_pages(&newest.pages))?;
        Ok(true)
    })
}

/// Gives the store on `to` the stop that the one on `from` holds, if it holds one. Nothing may be writing either.
pub fn carry_stop(from: &mut DynDisk, to: &mut DynDisk) -> Result<(), StoreError> {
    let mut carry = || {
        let latch = edit::read(from)?.image.latch;
        if latch != 0 {
            let layout = Layout::current(to)?;
            let Mounted { mut volume, image, pages, .. } = mount_as_found(to, &layout)?;
            volume.commit(to, &Image { latch, ..image }, &pages, &[])?;
        }
        Ok(())
    };
    carry().map_err(|cause: Cause| cause.at(Path::new("the state")))
}

/// Makes a store vacant, so that any app starts afresh on it.
///
/// Without `force` it refuses to lose snapshots, a stop, what was learned, or anything that it cannot read as a store.
pub fn reset(path: &Path, force: bool) -> Result<(), StoreError> {
    on_disk(path, Access::Write, |disk| reset_disk(disk, force))
}

pub(crate) fn reset_disk(disk: &mut DynDisk, force: bool) -> Result<(), Cause> {
    if disk.is_fixed() && disk.size()? < FIRST_BASE {
        return Err(Cause::TooSmall { needs: FIRST_BASE, has: disk.size()? });
    }
    if !force {
        refuse_losses(disk)?;
    }
    match Label::read_to_write(disk) {
        Ok(None) if !force => return Ok(()),
        Ok(None) => Label::claim(disk)?.publish(disk, None)?,
        // There must be an epoch left for the next volume too.
        Ok(Some(mut label)) if check_count(label.epoch() + 2).is_ok() => label.publish(disk, None)?,
        Err(cause) if !force || matches!(cause, Cause::Io(_)) => return Err(cause),
        _ => Label::overwrite(disk)?,
    }
    if !disk.is_fixed() {
        disk.resize(FIRST_BASE)?;
    }
    Ok(())
}

/// Refuses a store that holds more than running the app again would bring back.
fn refuse_losses(disk: &mut DynDisk) -> Result<(), Cause> {
    let survey = survey_disk(disk)?;
    let mut losses = Vec::new();
    losses.extend((!survey.snapshots.is_empty()).then(|| format!("snapshots ({})", survey.snapshots.len())));
    if !survey.generations.is_empty() {
        let newest = edit::read(disk)?;
        losses.extend((newest.image.latch != 0).then(|| "a stop that has not been cleared".into()));
        losses.extend(Stored::of(&newest).map_or_else(|why| vec![why], |stored| stored.learned()));
    }
    if losses.is_empty() {
        return Ok(());
    }
    let remedy = "pass `--force` to erase that too, or keep it with `tickwell ctl reset` on the running app";
    Err(Cause::Request(format!("it holds {}; {remedy}", losses.join(" and "))))
}
