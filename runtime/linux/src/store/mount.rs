//! Opening a disk for an app: resume its volume, or build a new one.
//!
//! A new volume is built beside the old one, and the label switches to it only when it is durable.
//! So a cut leaves the old state or the new, and nothing is written before every refusal is past.

use std::str::FromStr;

use super::disk::{BLOCK, Blocks, Disk};
use super::error::Cause;
use super::format::{FIRST_BASE, Geometry, Placement, put};
use super::labels::{Labels, Other, is_blank};
use super::pages::spans;
use super::schema::{Catalog, Image};
use super::snapshots::Snapshots;
use super::volume::{Layout, Volume};

/// What to do with stored state that belongs to another model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
pub(super) struct Wanted<'a> {
    pub catalog: &'a Catalog,
    pub initial: &'a Image,
    pub generations: u32,
    pub snapshots: u32,
    pub on_mismatch: OnMismatch,
}

/// A volume, and its newest durable generation.
pub(super) struct Mounted {
    pub volume: Volume,
    pub image: Image,
    pub pages: Blocks,
    pub resumed: bool,
    pub warnings: Vec<String>,
}

pub(super) fn mount(disk: &mut dyn Disk, wanted: &Wanted<'_>) -> Result<Mounted, Cause> {
    let design = Design::new(wanted)?;
    let labels = match settled_labels(disk)? {
        Some(labels) => labels,
        None if !is_blank(disk, design.bytes())? => return Err(Cause::Foreign),
        None => {
            design.check_room(disk, FIRST_BASE)?;
            Labels::claim(disk)?
        }
    };
    let Some(placement) = labels.label.volume else { return design.build(disk, labels, FIRST_BASE, None) };
    let (layout, bad_copies) = Layout::read(disk, labels.label.epoch, placement)?;
    let (old, new) = (&layout.catalog, wanted.catalog);
    let beside =
        if FIRST_BASE + design.bytes() <= placement.base { FIRST_BASE } else { layout.geometry.end() };
    let change = difference(old, new);
    match (&change, wanted.on_mismatch) {
        (None, _) | (Some((_, true)), OnMismatch::Carry) => {}
        (Some((difference, _)), OnMismatch::Reset) => {
            let mut mounted = design.replace(disk, labels, beside)?;
            mounted.warnings.push(format!("the stored state was discarded: {difference}"));
            return Ok(mounted);
        }
        (Some((difference, carriable)), _) => {
            return Err(Cause::Mismatch { difference: difference.clone(), carriable: *carriable });
        }
    }
    let fits = change.is_none()
        && (&old.state, &old.extra, &old.regions) == (&new.state, &new.extra, &new.regions)
        && (placement.generations, placement.snapshots) == (wanted.generations, wanted.snapshots);
    let mut labels = labels;
    let mut mounted = resume(disk, &mut labels, layout, &bad_copies)?;
    if !fits {
        mounted = design.build(disk, labels, beside, Some(mounted))?;
        mounted
            .warnings
            .extend(change.map(|(difference, _)| format!("the state was carried over: {difference}")));
    }
    Ok(mounted)
}

/// Reads the labels of a disk that is about to be written.
pub(super) fn settled_labels(disk: &mut dyn Disk) -> Result<Option<Labels>, Cause> {
    // A killed process leaves writes that can be read and are not durable. Nothing may build on those.
    disk.flush()?;
    disk.forget_cache();
    Labels::read(disk, true)
}

/// Finds the newest whole generation, and mends the spare copies of the label and the catalog.
pub(super) fn resume(
    disk: &mut dyn Disk,
    labels: &mut Labels,
    layout: Layout,
    bad_copies: &[usize],
) -> Result<Mounted, Cause> {
    let mut faults = Vec::new();
    let (volume, image, pages) = Volume::recover(disk, layout, &mut faults)?;
    let resumed =
        |fault| format!("{fault}; resumed from the newest whole generation, at tick {}", image.tick);
    let mut warnings: Vec<_> = faults.into_iter().map(resumed).collect();
    if labels.other == Other::Damaged {
        warnings.push("one copy of the label was damaged, and has been rewritten".into());
    }
    labels.repair(disk)?;
    for &copy in bad_copies {
        volume.layout.repair_catalog(disk, copy)?;
        warnings.push("one copy of the catalog was damaged, and has been rewritten".into());
    }
    Ok(Mounted { volume, image, pages, resumed: true, warnings })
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
struct Design<'a> {
    wanted: &'a Wanted<'a>,
    catalog: Blocks,
    /// As it would be at [`FIRST_BASE`].
    geometry: Geometry,
}

impl<'a> Design<'a> {
    fn new(wanted: &'a Wanted<'a>) -> Result<Self, Cause> {
        let text = serde_json::to_vec(wanted.catalog).map_err(std::io::Error::from)?;
        let mut catalog = Blocks::zeroed(text.len());
        put(&mut catalog, 0, &text);
        let placement = Placement {
            base: FIRST_BASE,
            generations: wanted.generations,
            snapshots: wanted.snapshots,
            catalog_len: text.len().try_into().unwrap_or(u32::MAX),
            catalog_crc: crc32fast::hash(&catalog),
        };
        let limits = "keep to 2 to 1024 generations, 1024 snapshots, 1 GiB of tensors and 64 GiB of regions";
        let geometry = Geometry::new(placement, wanted.catalog)
            .ok_or_else(|| Cause::Request(format!("the app is beyond what a store can hold; {limits}")))?;
        Ok(Self { wanted, catalog, geometry })
    }

    fn bytes(&self) -> u64 {
        self.geometry.end() - FIRST_BASE
    }

    fn check_room(&self, disk: &mut dyn Disk, base: u64) -> Result<(), Cause> {
        let (needs, has) = (base + self.bytes(), disk.len()?);
        if disk.is_fixed() && needs > has { Err(Cause::TooSmall { needs, has }) } else { Ok(()) }
    }

    /// Builds a fresh volume in place of one that the user has given up.
    fn replace(&self, disk: &mut dyn Disk, mut labels: Labels, beside: u64) -> Result<Mounted, Cause> {
        if self.check_room(disk, beside).is_ok() {
            return self.build(disk, labels, beside, None);
        }
        self.check_room(disk, FIRST_BASE)?;
        labels.publish(disk, None)?;
        self.build(disk, labels, FIRST_BASE, None)
    }

    /// Builds the volume at `base`, with the contents of `old` if given, and switches to it.
    fn build(
        &self,
        disk: &mut dyn Disk,
        mut labels: Labels,
        base: u64,
        old: Option<Mounted>,
    ) -> Result<Mounted, Cause> {
        let Wanted { catalog, initial, .. } = *self.wanted;
        self.check_room(disk, base)?;
        let old = old.map(|old| (Snapshots::read(disk, &old.volume.layout), old));
        if let Some((snapshots, _)) =
            old.as_ref().filter(|(s, _)| s.list().len() > self.wanted.snapshots as usize)
        {
            return Err(Cause::Request(format!(
                "it holds the snapshots {}, and the app has room for {}; raise `snapshots` in [store]",
                snapshots.names(),
                self.wanted.snapshots
            )));
        }
        let mut geometry = self.geometry;
        geometry.placement.base = base;
        if disk.len()? < geometry.end() {
            disk.resize(geometry.end())?;
        }
        let layout = Layout { epoch: labels.label.epoch + 1, catalog: catalog.clone(), geometry };
        let earlier_bytes =
            old.as_ref().map_or(0, |(_, old)| old.volume.lifetime_bytes(disk) - disk.bytes_written());
        let mut new = Mounted {
            volume: Volume::create(disk, layout, &self.catalog, earlier_bytes)?,
            image: Image { counters: None, ..initial.clone() },
            pages: Blocks::zeroed(geometry.pages * BLOCK),
            resumed: false,
            warnings: Vec::new(),
        };
        if let Some((snapshots, old)) = old {
            carry(disk, old, &snapshots, &mut new, initial)?;
        }
        let used = |&page: &u32| new.pages[page as usize * BLOCK..][..BLOCK] != [0; BLOCK];
        let used: Vec<u32> = (0..geometry.pages as u32).filter(used).collect();
        new.volume.commit(disk, &new.image, &new.pages, &used)?;
        labels.publish(disk, Some(geometry.placement))?;
        Ok(new)
    }
}

/// Moves the newest generation and the snapshots of `old` into `new`.
fn carry(
    disk: &mut dyn Disk,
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
    new.resumed = true;
    new.warnings = old.warnings;
    new.warnings.extend(snapshots.faults.iter().map(|fault| format!("{fault}, and was left behind")));
    Ok(())
}
