//! The two copies of the label, which make a disk a store and switch it from one volume to the next.
//!
//! At every moment one copy is whole and durable, and the other is the only one being written.
//! The one exception is the first write to a blank disk, which is why blankness allows for it being torn.

use std::io;

use super::disk::{BLOCK, Blocks, Disk, Extent, write_all};
use super::error::Cause;
use super::format::{FIRST_BASE, LABEL_MAGIC, LABEL_OFFSETS, Label, Placement, check_count};

/// How much of each end of a partition must be blank, beyond what the store will cover.
/// Filesystems, partition tables and arrays all leave their marks there.
const MARGIN: u64 = 4 << 20;

/// The length that a new file is given before its first write. No file has it by chance, so a garbled first
/// write can be told from someone's data.
const CLAIMED_LEN: u64 = FIRST_BASE + 509;
const SECTOR: usize = 512;
const VACANT: Label = Label { epoch: 0, volume: None };

/// The label in force.
pub(super) struct Labels {
    pub label: Label,
    /// A copy that holds it.
    good: usize,
    /// What is in the other copy.
    pub other: Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Other {
    Same,
    Older,
    Damaged,
}

impl Labels {
    /// `None` if the disk has never had a label.
    pub fn read(disk: &mut dyn Disk, to_write: bool) -> Result<Option<Self>, Cause> {
        let mut copies = [None; 2];
        let mut failure = None;
        let mut block = Blocks::zeroed(BLOCK);
        for (copy, offset) in copies.iter_mut().zip(LABEL_OFFSETS) {
            if let Err(error) = disk.read(offset, &mut block) {
                failure = Some(Cause::Io(error));
                continue;
            }
            *copy = Label::decode(&block, to_write)?;
            if offset == 0 && block.starts_with(LABEL_MAGIC) {
                failure = Some(Cause::Damaged("neither copy of its label is whole".into()));
            }
        }
        let good = usize::from(copies[1].map(|label| label.epoch) > copies[0].map(|label| label.epoch));
        let Some(label) = copies[good] else { return failure.map_or(Ok(None), Err) };
        let other = match copies[1 - good] {
            Some(other) if other == label => Other::Same,
            Some(_) => Other::Older,
            None => Other::Damaged,
        };
        Ok(Some(Self { label, good, other }))
    }

    /// Makes a disk with no label a vacant store.
    pub fn claim(disk: &mut dyn Disk) -> io::Result<Self> {
        if !disk.is_fixed() && disk.len()? < CLAIMED_LEN {
            disk.resize(CLAIMED_LEN)?;
        }
        write(disk, 1, VACANT)?;
        Ok(Self { label: VACANT, good: 1, other: Other::Damaged })
    }

    /// Makes a vacant store of one whose labels cannot be used.
    pub fn overwrite(disk: &mut dyn Disk) -> io::Result<()> {
        let bytes = VACANT.encode();
        write_all(disk, &LABEL_OFFSETS.map(|offset| Extent { offset, bytes: &bytes }))?;
        disk.flush()
    }

    /// Switches to `volume`, which must be durable, and must have been written for the next epoch.
    pub fn publish(&mut self, disk: &mut dyn Disk, volume: Option<Placement>) -> io::Result<()> {
        let label = Label { epoch: self.label.epoch + 1, volume };
        check_count(label.epoch)?;
        write(disk, 1 - self.good, label)?;
        write(disk, self.good, label)?;
        *self = Self { label, good: self.good, other: Other::Same };
        Ok(())
    }

    /// Brings the other copy up to date, so that it can never lead back to an older volume.
    pub fn repair(&mut self, disk: &mut dyn Disk) -> io::Result<()> {
        if self.other != Other::Same {
            write(disk, 1 - self.good, self.label)?;
            self.other = Other::Same;
        }
        Ok(())
    }
}

#[track_caller]
fn write(disk: &mut dyn Disk, copy: usize, label: Label) -> io::Result<()> {
    write_all(disk, &[Extent { offset: LABEL_OFFSETS[copy], bytes: &label.encode() }])?;
    disk.flush()
}

/// Whether a disk with no label holds nothing that a store of `span` bytes could destroy.
pub(super) fn is_blank(disk: &mut dyn Disk, span: u64) -> io::Result<bool> {
    const STEP: u64 = 1 << 20;
    let len = disk.len()?;
    let unmarked = if disk.is_fixed() { span + MARGIN..len.saturating_sub(MARGIN + STEP) } else { 0..0 };
    let mut chunk = Blocks::zeroed(len.min(STEP) as usize);
    for offset in (0..len).step_by(STEP as usize).filter(|offset| !unmarked.contains(offset)) {
        disk.read(offset, &mut chunk)?;
        let blocks = chunk[..(len - offset).min(STEP) as usize].chunks(BLOCK).zip((offset..).step_by(BLOCK));
        for (block, at) in blocks {
            let excused = at == LABEL_OFFSETS[1]
                && len >= FIRST_BASE
                && (disk.is_fixed() || len == CLAIMED_LEN || is_torn_claim(block));
            if !excused && !is_erased(block) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

fn is_erased(bytes: &[u8]) -> bool {
    bytes == &[0; BLOCK][..bytes.len()] || bytes == &[0xFF; BLOCK][..bytes.len()]
}

/// Whether each sector of `block` is erased, or is that sector of the first label.
fn is_torn_claim(block: &[u8]) -> bool {
    block
        .chunks(SECTOR)
        .zip(VACANT.encode().chunks(SECTOR))
        .all(|(found, ours)| found == ours || is_erased(found))
}
