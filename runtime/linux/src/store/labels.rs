//! The two copies of the label, which make a disk a store and switch it from one volume to the next.
//!
//! At every moment one copy is whole and durable, and the other is the only one being written.
//! The one exception is the first write to a blank disk, which is why blankness ignores that block.

use std::io;

use super::disk::{BLOCK, Blocks, Disk, Extent, write_all};
use super::error::Cause;
use super::format::{FIRST_BASE, LABEL_MAGIC, LABEL_OFFSETS, Label, Placement, check_count};

/// How much of each end of a partition must be blank, beyond what the store will cover.
/// Filesystems, partition tables and arrays all leave their marks there.
const MARGIN: u64 = 4 << 20;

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
        let label = Label { epoch: 0, volume: None };
        write(disk, 1, label)?;
        Ok(Self { label, good: 1, other: Other::Damaged })
    }

    /// Makes a vacant store of one whose labels cannot be used.
    pub fn overwrite(disk: &mut dyn Disk) -> io::Result<()> {
        let bytes = Label { epoch: 0, volume: None }.encode();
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
            let may_be_a_torn_claim = at == LABEL_OFFSETS[1] && len >= FIRST_BASE;
            if !may_be_a_torn_claim
                && block != &[0; BLOCK][..block.len()]
                && block != &[0xFF; BLOCK][..block.len()]
            {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
