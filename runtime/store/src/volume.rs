//! A volume: the catalog and the generations of one schema, written round-robin.
//!
//! A checkpoint never touches the newest durable generation or its pages, and counts only once a
//! flush has followed its last byte. After any failure all of it is written again, because a
//! second flush would succeed without the data.

use std::io;
use std::time::SystemTime;

use tickwell_disk::{BLOCK, Blocks, DynDisk, Extent, is_blank, ram, write_zeros};

use super::error::Cause;
use super::format::{Geometry, Header, LABEL, Placement, decode_record, encode_record};
use super::labels::Label;
use super::pages::PageMap;
use super::schema::{Catalog, Image};

/// Failures in a row after which a slot is taken for a bad spot, and passed over for this round.
/// Moving on at once would let a short outage ruin every older generation.
const TRIES_PER_SLOT: u32 = 3;

/// What a slot turned out to hold.
pub(crate) enum Slot<T> {
    Unused,
    Whole(T),
    Damaged,
    Unreadable(io::Error),
}

impl<T> Slot<T> {
    /// What is wrong with it, if anything.
    pub fn fault(&self) -> Option<String> {
        match self {
            Self::Unused | Self::Whole(_) => None,
            Self::Damaged => Some("is damaged or was cut short".into()),
            Self::Unreadable(error) => Some(format!("cannot be read: {error}")),
        }
    }
}

/// One whole generation.
pub(crate) struct Generation {
    pub header: Header,
    pub image: Image,
    pub pages: Blocks,
    map: PageMap,
}

/// The parts of a volume that never change. Enough to read it.
pub(crate) struct Layout {
    pub epoch: u64,
    pub catalog: Catalog,
    pub geometry: Geometry,
}

impl Layout {
    /// That of the volume which `label` leads to, and the copies of its catalog that are not whole.
    pub fn find(disk: &mut DynDisk, label: Option<&Label>) -> Result<(Self, Vec<usize>), Cause> {
        match label {
            Some(label) => Self::read(disk, label.epoch(), label.volume.ok_or(Cause::Empty)?),
            None => Err(if is_blank(disk, &LABEL, 0)? { Cause::Empty } else { Cause::Foreign }),
        }
    }

    /// That of the volume in force.
    pub fn current(disk: &mut DynDisk) -> Result<Self, Cause> {
        let label = Label::read(disk)?;
        Ok(Self::find(disk, label.as_ref())?.0)
    }

    /// Also returns the copies of the catalog that are not whole.
    pub fn read(disk: &mut DynDisk, epoch: u64, placement: Placement) -> Result<(Self, Vec<usize>), Cause> {
        let damaged = |what: &str| Cause::Damaged(what.into());
        let len = disk.size()?;
        let cut_short = || Cause::Damaged(format!("it has been cut short, to {len} bytes"));
        if !placement.is_within_limits() {
            return Err(damaged("its label is beyond the limits of the format"));
        }
        if placement.catalog(2) > len {
            return Err(cut_short());
        }
        let (mut text, mut bad_copies) = (None, Vec::new());
        for copy in 0..2 {
            let mut blocks = Blocks::zeroed(placement.catalog_len as usize);
            match disk.read(placement.catalog(copy), &mut blocks) {
                Ok(()) if crc32fast::hash(&blocks) == placement.catalog_crc => text = Some(blocks),
                _ => bad_copies.push(copy),
            }
        }
        let text = text.ok_or_else(|| damaged("neither copy of its catalog is whole"))?;
        let catalog = serde_json::from_slice(&text[..placement.catalog_len as usize])
            .map_err(|error| Cause::Damaged(format!("its catalog makes no sense ({error})")))?;
        let geometry = Geometry::new(placement, &catalog)
            .ok_or_else(|| damaged("its catalog is beyond the limits of the format"))?;
        if geometry.end() > len {
            return Err(cut_short());
        }
        // A generation is read whole, and its record is then decoded.
        ram::check((geometry.pages * BLOCK + 3 * geometry.record_bytes()) as u64)?;
        Ok((Self { epoch, catalog, geometry }, bad_copies))
    }

    /// Rewrites a bad copy of the catalog from the other one. The next flush makes it durable.
    pub fn repair_catalog(&self, disk: &mut DynDisk, bad_copy: usize) -> io::Result<()> {
        let placement = self.geometry.placement;
        let mut blocks = Blocks::zeroed(placement.catalog_len as usize);
        disk.read(placement.catalog(1 - bad_copy), &mut blocks)?;
        disk.write(placement.catalog(bad_copy), &blocks)
    }

    fn read_slot<T>(
        &self,
        disk: &mut DynDisk,
        slot: usize,
        bytes: usize,
        decode: impl FnOnce(&mut DynDisk, &[u8]) -> io::Result<Option<T>>,
    ) -> Slot<T> {
        let mut record = Blocks::zeroed(bytes);
        match disk.read(self.geometry.slot(slot), &mut record).and_then(|()| decode(disk, &record)) {
            Ok(Some(value)) => Slot::Whole(value),
            Ok(None) if record.iter().all(|&byte| byte == 0) => Slot::Unused,
            Ok(None) => Slot::Damaged,
            Err(error) => Slot::Unreadable(error),
        }
    }

    fn decode(&self, record: &[u8]) -> Option<(Header, Image)> {
        let (header, mut image) = decode_record(record, self.geometry.words)?;
        if self.catalog.is_typed() && !self.geometry.placement.typed {
            image.values = self.catalog.retyped(&image.values)?;
        }
        (header.epoch == self.epoch).then_some((header, image))
    }

    /// Reads only a slot's header.
    pub fn header(&self, disk: &mut DynDisk, slot: usize) -> Slot<Header> {
        self.read_slot(disk, slot, BLOCK, |_, block| {
            Ok(Header::decode(block).filter(|s| s.epoch == self.epoch))
        })
    }

    /// Reads a slot's record, without any pages.
    pub fn record(&self, disk: &mut DynDisk, slot: usize) -> Slot<(Header, Image)> {
        self.read_slot(disk, slot, self.geometry.record_bytes(), |_, record| Ok(self.decode(record)))
    }

    pub fn generation(&self, disk: &mut DynDisk, slot: usize) -> Slot<Generation> {
        self.read_slot(disk, slot, self.geometry.record_bytes(), |disk, record| {
            let Some((header, image)) = self.decode(record) else { return Ok(None) };
            let found = PageMap::read(disk, &self.geometry, &record[self.geometry.roots()])?;
            Ok(found.map(|(map, pages)| Generation { header, image, pages, map }))
        })
    }
}

/// A volume that is open for checkpoints.
pub(crate) struct Volume {
    pub layout: Layout,
    /// The slot of the newest durable generation, and its pages.
    newest: usize,
    map: PageMap,
    /// Where the next checkpoint goes, and how often it has failed there.
    next: usize,
    failures: u32,
    sequence: u64,
    /// What had been written to the store before the disk was opened.
    earlier_bytes: u64,
    /// Kept between checkpoints: unmapping memory would interrupt the tick's core.
    draft: PageMap,
    record: Blocks,
}

impl Volume {
    fn new(layout: Layout, newest: usize, map: PageMap, sequence: u64, earlier_bytes: u64) -> Self {
        let next = (newest + 1) % layout.geometry.generations();
        let record = Blocks::zeroed(layout.geometry.record_bytes());
        Self { layout, newest, draft: map.clone(), map, next, failures: 0, sequence, earlier_bytes, record }
    }

    /// Starts a volume in space that nothing uses. It is durable with its first checkpoint.
    pub fn create(
        disk: &mut DynDisk,
        layout: Layout,
        catalog: &Blocks,
        earlier_bytes: u64,
    ) -> io::Result<Self> {
        let geometry = layout.geometry;
        disk.write_many(
            &[0, 1].map(|copy| Extent { offset: geometry.placement.catalog(copy), bytes: catalog }),
        )?;
        // Writing the slots now also spares the filesystem an update of its extents in each first use.
        write_zeros(disk, geometry.slot(0), geometry.bank(1, 0) - geometry.slot(0))?;
        Ok(Self::new(layout, geometry.generations() - 1, PageMap::empty(&geometry), 0, earlier_bytes))
    }

    /// Finds the newest whole generation, and says in `faults` what it had to pass over.
    pub fn recover(
        disk: &mut DynDisk,
        layout: Layout,
        faults: &mut Vec<String>,
    ) -> Result<(Self, Image, Blocks), Cause> {
        let mut candidates = Vec::new();
        let mut unknown = 0;
        for slot in 0..layout.geometry.generations() {
            let found = layout.header(disk, slot);
            faults.extend(found.fault().map(|fault| format!("the checkpoint in slot {slot} {fault}")));
            match found {
                Slot::Whole(header) => candidates.push((header.sequence, slot)),
                // It may be readable another day, and must not outrank what is written from now on.
                Slot::Unreadable(_) => unknown = 1 << 20,
                Slot::Unused | Slot::Damaged => {}
            }
        }
        candidates.sort_unstable_by(|a, b| b.cmp(a));
        for &(sequence, slot) in &candidates {
            match layout.generation(disk, slot) {
                Slot::Whole(Generation { header, image, pages, map }) => {
                    let next = candidates[0].0 + 1 + unknown;
                    let earlier = header.lifetime_bytes.saturating_sub(disk.bytes_written());
                    return Ok((Self::new(layout, slot, map, next, earlier), image, pages));
                }
                other => faults.extend(other.fault().map(|fault| format!("generation {sequence} {fault}"))),
            }
        }
        Err(Cause::Damaged("none of its generations is whole".into()))
    }

    /// The bank of a page in the newest durable generation.
    pub fn bank_of(&self, page: usize) -> u32 {
        self.map.bank_of(page)
    }

    /// All that has ever been written to the store, as far as it knows.
    pub fn lifetime_bytes(&self, disk: &DynDisk) -> u64 {
        self.earlier_bytes.saturating_add(disk.bytes_written())
    }

    /// The header of a record that is about to be written with `bytes` in all.
    pub fn header(&self, disk: &DynDisk, sequence: u64, name: &str, bytes: usize) -> Header {
        Header {
            epoch: self.layout.epoch,
            sequence,
            unix_seconds: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
            lifetime_bytes: self.lifetime_bytes(disk).saturating_add(bytes as u64),
            name: name.into(),
        }
    }

    /// Makes a new generation durable. `changed` lists, in order, the pages that may differ from
    /// the last durable generation: after an error, those of the failed one too.
    #[track_caller]
    pub fn commit(
        &mut self,
        disk: &mut DynDisk,
        image: &Image,
        pages: &[u8],
        changed: &[u32],
    ) -> io::Result<()> {
        let geometry = self.layout.geometry;
        let mut header = self.header(disk, self.sequence, "", self.record.len());
        self.sequence += 1;
        let (mut extents, roots) = self.draft.advance(&self.map, &geometry, pages, changed);
        let page_bytes = extents.iter().map(|extent| extent.bytes.len() as u64).sum();
        header.lifetime_bytes = header.lifetime_bytes.saturating_add(page_bytes);
        encode_record(&mut self.record, &header, image, roots)?;
        extents.push(Extent { offset: geometry.slot(self.next), bytes: &self.record });
        // One flush is enough: if the record lands without its pages, their checksums show it.
        let result = match disk.write_many(&extents) {
            Ok(()) => disk.flush(),
            failed => failed,
        };
        if result.is_ok() {
            self.newest = self.next;
            std::mem::swap(&mut self.map, &mut self.draft);
        }
        self.failures += u32::from(result.is_err());
        if result.is_ok() || self.failures == TRIES_PER_SLOT {
            let after = |slot: usize| (slot + 1) % geometry.generations();
            self.next = if after(self.next) == self.newest { after(self.newest) } else { after(self.next) };
            self.failures = 0;
        }
        result
    }
}
