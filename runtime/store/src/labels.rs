//! The label, which makes a disk a store and switches it from one volume to the next.

use std::io;

use tickwell_disk::superblock::{Spare, Superblock};
use tickwell_disk::{DynDisk, Extent};

use super::error::Cause;
use super::format::{LABEL, Placement, check_count};

/// The label in force.
pub(crate) struct Label {
    copies: Superblock,
    /// `None` in a vacant store.
    pub volume: Option<Placement>,
}

impl Label {
    /// `None` if the disk has never had a label.
    pub fn read(disk: &mut DynDisk) -> Result<Option<Self>, Cause> {
        Superblock::read(disk, &LABEL)?.map(|copies| Self::decode(copies, false)).transpose()
    }

    /// The same, of a disk that is about to be written.
    pub fn read_to_write(disk: &mut DynDisk) -> Result<Option<Self>, Cause> {
        Superblock::read_durable(disk, &LABEL)?.map(|copies| Self::decode(copies, true)).transpose()
    }

    fn decode(copies: Superblock, to_write: bool) -> Result<Self, Cause> {
        Ok(Self { volume: Placement::decode(copies.bytes(), to_write)?, copies })
    }

    /// Makes a disk with no label a vacant store.
    pub fn claim(disk: &mut DynDisk) -> io::Result<Self> {
        Ok(Self { copies: tickwell_disk::claim(disk, &LABEL)?, volume: None })
    }

    /// Makes a vacant store of one whose label cannot be used.
    pub fn overwrite(disk: &mut DynDisk) -> io::Result<()> {
        let vacant = LABEL.encode(0, |_| {});
        disk.make_private();
        disk.write_many(&LABEL.offsets.map(|offset| Extent { offset, bytes: &vacant.0 }))?;
        disk.flush()
    }

    /// Rises with each new label.
    pub fn epoch(&self) -> u64 {
        self.copies.sequence()
    }

    pub fn has_damaged_copy(&self) -> bool {
        self.copies.spare() == Spare::Damaged
    }

    /// Switches to `volume`, which must be durable, and must have been written for the next epoch.
    pub fn publish(&mut self, disk: &mut DynDisk, volume: Option<Placement>) -> io::Result<()> {
        check_count(self.epoch() + 1)?;
        disk.make_private();
        self.copies.commit(disk, |label| volume.iter().for_each(|volume| volume.encode(label)))?;
        self.volume = volume;
        self.copies.repair(disk)
    }

    /// Brings the spare copy up to date, so that it can never lead back to an older volume.
    pub fn repair(&mut self, disk: &mut DynDisk) -> io::Result<()> {
        disk.make_private();
        self.copies.repair(disk)
    }
}
