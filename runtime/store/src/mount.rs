//! Opening a disk for an app: resume its volume, or build a new one.
//!
//! A new volume is built beside the old one, and the label switches to it only when it is durable.
//! So a power cut leaves the old state or the new, and nothing is written before every refusal is past.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tickwell_disk::{BLOCK, Blocks, DynDisk, is_blank, ram};

use super::error::Cause;
use super::format::{FIRST_BASE, Geometry, LABEL, Placement};
use super::labels::Label;
use super::pages::{spans, used_pages};
use super::schema::{Catalog, Image};
use super::snapshots::Snapshots;
use super::volume::{Layout, Volume};

/// What to do with stored state that belongs to another model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnMismatch {
    /// Refuse to start, and name the difference.
    #[default]
    Refuse,
    /// Keep the state, the snapshots and the tick count. Refused if a stored tensor has no place.
    Carry,
    /// Discard the state and the snapshots, and start at tick 0.
    Reset,
}

impl FromStr for OnMismatch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "refuse" => Ok(Self::Refuse),
            "carry" => Ok(Self::Carry),
            "reset" => Ok(Self::Reset),
            _ => Err("choose refuse, carry or reset".into()),
        }
    }
}

/// The store that an app wants.
pub(crate) struct Spec<'a> {
    pub catalog: &'a Catalog,
    pub initial: &'a Image,
    pub generations: u32,
    pub snapshots: u32,
    pub on_mismatch: OnMismatch,
}

/// A volume, and its newest durable generation.
pub(crate) struct Mounted {
    pub volume: Volume,
    pub image: Image,
    pub pages: Blocks,
    pub resumed: bool,
    /// Whether a generation that may be newer had to be passed over.
    pub is_damaged: bool,
    pub warnings: Vec<String>,
}

pub(crate) fn mount(disk: &mut DynDisk, spec: &Spec<'_>) -> Result<Mounted, Cause> {
    let new_volume = NewVolume::new(spec)?;
    let label = match Label::read_to_write(disk)? {
        Some(label) => label,
        None if !is_blank(disk, &LABEL, new_volume.bytes())? => return Err(Cause::Foreign),
        None => {
            new_volume.check_room(disk, FIRST_BASE)?;
            Label::claim(disk)?
        }
    };
    let Some(placement) = label.volume else { return new_volume.build(disk, label, FIRST_BASE, None) };
    let (layout, bad_copies) = Layout::read(disk, label.epoch(), placement)?;
    let (old, new) = (&layout.catalog, spec.catalog);
    let beside =
        if FIRST_BASE + new_volume.bytes() <= placement.base { FIRST_BASE } else { layout.geometry.end() };
    let change = difference(old, new);
    match (&change, spec.on_mismatch) {
        (None, _) | (Some((_, true)), OnMismatch::Carry) => {}
        // The same model has only gained state, as a stage may in a later release.
        (Some((_, true)), _) if old.model == new.model => {}
        (Some((difference, _)), OnMismatch::Reset) => {
            let mut faults = Vec::new();
            let latch = Volume::recover(disk, layout, &mut faults).ok().map(|(_, image, _)| image.latch);
            let initial = &Image { latch: latch.unwrap_or(0), ..spec.initial.clone() };
            let mut mounted = NewVolume::new(&Spec { initial, ..*spec })?.replace(disk, label, beside)?;
            mounted.is_damaged = latch.is_none() || !faults.is_empty();
            mounted.warnings.push(format!("the stored state was discarded: {difference}"));
            return Ok(mounted);
        }
        (Some((difference, carriable)), _) => {
            return Err(Cause::Mismatch { difference: difference.clone(), carriable: *carriable });
        }
    }
    let fits = change.is_none()
        && placement.typed == new.is_typed()
        && (&old.state, &old.extra, &old.regions) == (&new.state, &new.extra, &new.regions)
        && (placement.generations, placement.snapshots) == (spec.generations, spec.snapshots);
    let mut label = label;
    let mut mounted = resume(disk, &mut label, layout, &bad_copies)?;
    if !fits {
        mounted = new_volume.build(disk, label, beside, Some(mounted))?;
        mounted
            .warnings
            .extend(change.map(|(difference, _)| format!("the state was carried over: {difference}")));
    }
    Ok(mounted)
}

/// Opens a store as it is, for a change while no app runs. Tensors that are held as floats get their own types.
pub(crate) fn mount_as_found(disk: &mut DynDisk, layout: &Layout) -> Result<Mounted, Cause> {
    let (catalog, Placement { generations, snapshots, .. }) = (&layout.catalog, layout.geometry.placement);
    let initial = &Image { values: vec![0.0; catalog.words()], ..Image::default() };
    mount(disk, &Spec { catalog, initial, generations, snapshots, on_mismatch: OnMismatch::Refuse })
}

/// Finds the newest whole generation, and mends the spare copies of the label and the catalog.
fn resume(
    disk: &mut DynDisk,
    label: &mut Label,
    layout: Layout,
    bad_copies: &[usize],
) -> Result<Mounted, Cause> {
    let mut faults = Vec::new();
    let (volume, image, pages) = Volume::recover(disk, layout, &mut faults)?;
    let resumed =
        |fault| format!("{fault}; resumed from the newest whole generation, at tick {}", image.tick);
    let is_damaged = !faults.is_empty();
    let mut warnings: Vec<_> = faults.into_iter().map(resumed).collect();
    if label.has_damaged_copy() {
        warnings.push("one copy of the label was damaged, and has been rewritten".into());
    }
    label.repair(disk)?;
    for &copy in bad_copies {
        volume.layout.repair_catalog(disk, copy)?;
        warnings.push("one copy of the catalog was damaged, and has been rewritten".into());
    }
    Ok(Mounted { volume, image, pages, resumed: true, is_damaged, warnings })
}

/// How the models differ, if they do, and whether all stored state has a place in the new one.
fn difference(old: &Catalog, new: &Catalog) -> Option<(String, bool)> {
    const SHOWN: usize = 6;
    let mut changes = old.lost_in(new);
    let carriable = changes.is_empty();
    changes.extend(old.added_in(new));
    if changes.len() > SHOWN {
        let more = changes.split_off(SHOWN).len();
        changes.push(format!("{more} more differ"));
    }
    let state = if changes.is_empty() { "the state has the same shapes".into() } else { changes.join(", ") };
    if old.model == new.model {
        return (!changes.is_empty()).then_some((state, carriable));
    }
    let named = |catalog: &Catalog| format!("`{}` (model {:.12})", catalog.app, catalog.model);
    Some((format!("it was written by {} and this is {}; {state}", named(old), named(new)), carriable))
}

/// A volume that is yet to be placed.
struct NewVolume<'a> {
    spec: &'a Spec<'a>,
    catalog: Blocks,
    /// As it would be at [`FIRST_BASE`].
    geometry: Geometry,
}

impl<'a> NewVolume<'a> {
    fn new(spec: &'a Spec<'a>) -> Result<Self, Cause> {
        let text = serde_json::to_vec(spec.catalog).map_err(std::io::Error::from)?;
        let catalog = Blocks::padded(&text);
        let placement = Placement {
            base: FIRST_BASE,
            generations: spec.generations,
            snapshots: spec.snapshots,
            catalog_len: text.len().try_into().unwrap_or(u32::MAX),
            catalog_crc: crc32fast::hash(&catalog),
            typed: spec.catalog.is_typed(),
        };
        let limits = "keep to 2 to 1024 generations, 1024 snapshots, 1 GiB of tensors and 64 GiB of regions";
        let geometry = Geometry::new(placement, spec.catalog)
            .ok_or_else(|| Cause::Request(format!("the app is beyond what a store can hold; {limits}")))?;
        Ok(Self { spec, catalog, geometry })
    }

    fn bytes(&self) -> u64 {
        self.geometry.end() - FIRST_BASE
    }

    fn check_room(&self, disk: &mut DynDisk, base: u64) -> Result<(), Cause> {
        let (needs, has) = (base + self.bytes(), disk.size()?);
        if disk.is_fixed() && needs > has { Err(Cause::TooSmall { needs, has }) } else { Ok(()) }
    }

    /// Builds a fresh volume in place of one that the user has given up.
    fn replace(&self, disk: &mut DynDisk, mut label: Label, beside: u64) -> Result<Mounted, Cause> {
        if self.check_room(disk, beside).is_ok() {
            return self.build(disk, label, beside, None);
        }
        self.check_room(disk, FIRST_BASE)?;
        label.publish(disk, None)?;
        self.build(disk, label, FIRST_BASE, None)
    }

    /// Builds the volume at `base`, with the contents of `old` if given, and switches to it.
    fn build(
        &self,
        disk: &mut DynDisk,
        mut label: Label,
        base: u64,
        old: Option<Mounted>,
    ) -> Result<Mounted, Cause> {
        let Spec { catalog, initial, .. } = *self.spec;
        self.check_room(disk, base)?;
        ram::check((self.geometry.pages * BLOCK) as u64)?;
        let old = old.map(|old| (Snapshots::read(disk, &old.volume.layout), old));
        if let Some((snapshots, _)) =
            old.as_ref().filter(|(s, _)| s.list().len() > self.spec.snapshots as usize)
        {
            return Err(Cause::Request(format!(
                "it holds the snapshots {}, and the app has room for {}; raise `snapshots` in [store]",
                snapshots.names(),
                self.spec.snapshots
            )));
        }
        let mut geometry = self.geometry;
        geometry.placement.base = base;
        if disk.size()? < geometry.end() {
            disk.resize(geometry.end())?;
        }
        let layout = Layout { epoch: label.epoch() + 1, catalog: catalog.clone(), geometry };
        let earlier_bytes =
            old.as_ref().map_or(0, |(_, old)| old.volume.lifetime_bytes(disk) - disk.bytes_written());
        let mut new = Mounted {
            volume: Volume::create(disk, layout, &self.catalog, earlier_bytes)?,
            image: Image { counters: None, ..initial.clone() },
            pages: Blocks::zeroed(geometry.pages * BLOCK),
            resumed: false,
            is_damaged: false,
            warnings: Vec::new(),
        };
        if let Some((snapshots, old)) = old {
            carry(disk, old, &snapshots, &mut new, initial)?;
        }
        new.volume.commit(disk, &new.image, &new.pages, &used_pages(&new.pages))?;
        label.publish(disk, Some(geometry.placement))?;
        Ok(new)
    }
}

/// Moves the newest generation and the snapshots of `old` into `new`.
fn carry(
    disk: &mut DynDisk,
    old: Mounted,
    snapshots: &Snapshots,
    new: &mut Mounted,
    initial: &Image,
) -> Result<(), Cause> {
    let (from, to) = (&old.volume.layout, &new.volume.layout);
    new.image = from.catalog.convert(&old.image, &to.catalog, initial);
    for (region, source) in from.catalog.regions.iter().zip(spans(&from.catalog.regions)) {
        let mut places = to.catalog.regions.iter().zip(spans(&to.catalog.regions));
        if let Some((_, target)) = places.find(|(other, _)| *other == region) {
            new.pages[target].copy_from_slice(&old.pages[source]);
        }
    }
    let convert = |image: &Image| from.catalog.convert(image, &to.catalog, initial);
    Snapshots::read(disk, to).adopt(disk, to, (snapshots, from), convert)?;
    (new.resumed, new.is_damaged) = (true, old.is_damaged);
    new.warnings = old.warnings;
    new.warnings.extend(snapshots.faults.iter().map(|fault| format!("{fault}, and was left behind")));
    Ok(())
}
