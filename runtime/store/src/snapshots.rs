//! Named snapshots: records in slots of their own, which checkpoints never touch.
//!
//! A snapshot is written to a free slot before the one that it replaces is erased. Whatever a power cut
//! or a failure leaves behind is erased before the next change, so a deleted name cannot return.

use std::io;

use serde::{Deserialize, Serialize};
use tickwell_disk::{Blocks, DynDisk, write_zeros};

use super::error::Cause;
use super::format::{Header, NAME_BYTES, encode_record};
use super::schema::Image;
use super::volume::{Layout, Slot, Volume};

/// A stored snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// Its name.
    pub name: String,
    /// The tick count when it was saved.
    pub tick: u64,
    /// When it was saved, in seconds since 1970 by the device's clock.
    pub saved_at: u64,
}

struct Saved {
    slot: usize,
    header: Header,
    tick: u64,
}

/// What the snapshot slots hold.
pub(crate) struct Snapshots {
    /// Sorted by name.
    live: Vec<Saved>,
    /// Slots that hold something else than zeros or a live snapshot.
    stale: Vec<usize>,
    sequence: u64,
    /// What is wrong with any slots.
    pub faults: Vec<String>,
}

pub(crate) fn check_name(name: &str) -> Result<(), Cause> {
    if name.is_empty() || name.len() > NAME_BYTES || name.chars().any(char::is_control) {
        let rule = format!("give 1 to {NAME_BYTES} bytes with no control characters");
        return Err(Cause::Request(format!("{name:?} cannot name a snapshot; {rule}")));
    }
    Ok(())
}

impl Snapshots {
    pub fn read(disk: &mut DynDisk, layout: &Layout) -> Self {
        let mut found = Self { live: Vec::new(), stale: Vec::new(), sequence: 0, faults: Vec::new() };
        for slot in layout.geometry.snapshot_slots() {
            match layout.record(disk, slot) {
                Slot::Unused => {}
                Slot::Whole((header, image)) => {
                    found.sequence = found.sequence.max(header.sequence + 1);
                    found.admit(Saved { slot, header, tick: image.tick });
                }
                other => {
                    let which = match layout.header(disk, slot) {
                        Slot::Whole(header) => format!("a copy of snapshot `{}`", header.name.escape_debug()),
                        _ => format!("the snapshot in slot {slot}"),
                    };
                    found.faults.extend(other.fault().map(|fault| format!("{which} {fault}")));
                    found.stale.push(slot);
                }
            }
        }
        found
    }

    /// Of two with one name, the later is live.
    fn admit(&mut self, mut saved: Saved) {
        match self.live.binary_search_by(|other| other.header.name.cmp(&saved.header.name)) {
            Ok(index) => {
                if saved.header.sequence > self.live[index].header.sequence {
                    std::mem::swap(&mut saved, &mut self.live[index]);
                }
                self.stale.push(saved.slot);
            }
            Err(index) => self.live.insert(index, saved),
        }
    }

    pub fn list(&self) -> Vec<SnapshotInfo> {
        let info = |s: &Saved| SnapshotInfo {
            name: s.header.name.clone(),
            tick: s.tick,
            saved_at: s.header.unix_seconds,
        };
        self.live.iter().map(info).collect()
    }

    /// The live names, for a message.
    pub fn names(&self) -> String {
        self.live.iter().map(|saved| format!("`{}`", saved.header.name)).collect::<Vec<_>>().join(", ")
    }

    fn find(&self, name: &str) -> Result<usize, Cause> {
        self.live.iter().position(|saved| saved.header.name == name).ok_or_else(|| {
            let remedy = match self.live.len() {
                0 => "none has been saved".into(),
                _ => format!("choose one of {}", self.names()),
            };
            let faults: String = self.faults.iter().map(|fault| format!("; {fault}")).collect();
            Cause::Request(format!("there is no snapshot `{name}`{faults}; {remedy}"))
        })
    }

    pub fn load(&self, disk: &mut DynDisk, layout: &Layout, name: &str) -> Result<Image, Cause> {
        let saved = &self.live[self.find(name)?];
        match layout.record(disk, saved.slot) {
            Slot::Whole((header, image)) if header == saved.header => Ok(image),
            Slot::Unreadable(error) => Err(error.into()),
            _ => Err(Cause::Request(format!("snapshot `{name}` is damaged; save it again, or delete it"))),
        }
    }

    /// On an error the name holds either what it held before, or `image`.
    pub fn save(
        &mut self,
        disk: &mut DynDisk,
        volume: &Volume,
        name: &str,
        image: &Image,
    ) -> Result<(), Cause> {
        let header = volume.header(disk, 0, name, volume.layout.geometry.record_bytes());
        self.insert(disk, &volume.layout, header, image)
    }

    /// Copies the snapshots of another volume into this one, as `convert` makes them.
    pub fn adopt(
        &mut self,
        disk: &mut DynDisk,
        layout: &Layout,
        (from, from_layout): (&Self, &Layout),
        convert: impl Fn(&Image) -> Image,
    ) -> Result<(), Cause> {
        for saved in &from.live {
            let image = convert(&from.load(disk, from_layout, &saved.header.name)?);
            self.insert(disk, layout, Header { epoch: layout.epoch, ..saved.header.clone() }, &image)?;
        }
        Ok(())
    }

    /// Replaces each snapshot that `change` changes, and leaves nothing of what it was.
    pub fn rewrite(
        &mut self,
        disk: &mut DynDisk,
        layout: &Layout,
        change: impl Fn(&mut Image),
    ) -> Result<(), Cause> {
        for header in self.live.iter().map(|saved| saved.header.clone()).collect::<Vec<_>>() {
            let old = self.load(disk, layout, &header.name)?;
            let mut new = old.clone();
            change(&mut new);
            if new != old {
                self.insert(disk, layout, header, &new)?;
            }
        }
        Ok(self.sweep(disk, layout)?)
    }

    fn insert(
        &mut self,
        disk: &mut DynDisk,
        layout: &Layout,
        mut header: Header,
        image: &Image,
    ) -> Result<(), Cause> {
        let geometry = layout.geometry;
        let room = geometry.placement.snapshots as usize;
        let others = self.live.iter().filter(|saved| saved.header.name != header.name).count();
        let free = geometry.snapshot_slots().find(|&slot| self.live.iter().all(|saved| saved.slot != slot));
        let Some(slot) = free.filter(|_| others < room) else {
            let delete =
                if room == 0 { String::new() } else { format!("delete one of {}, or ", self.names()) };
            return Err(Cause::Request(format!(
                "there is room for {room} snapshots and no more; {delete}raise `snapshots` in [store]"
            )));
        };
        self.sweep(disk, layout)?;
        header.sequence = self.sequence;
        self.sequence += 1;
        let mut record = Blocks::zeroed(geometry.record_bytes());
        encode_record(&mut record, &header, image, &[])?;
        self.stale.push(slot);
        disk.write(geometry.slot(slot), &record)?;
        disk.flush()?;
        self.stale.clear();
        self.admit(Saved { slot, header, tick: image.tick });
        // The snapshot is safe by now. If its forerunner cannot be erased, the next change does that.
        let _ = self.sweep(disk, layout);
        Ok(())
    }

    /// On an error the snapshot may or may not be there after a restart.
    pub fn delete(&mut self, disk: &mut DynDisk, layout: &Layout, name: &str) -> Result<(), Cause> {
        let index = self.find(name)?;
        self.sweep(disk, layout)?;
        self.stale.push(self.live.remove(index).slot);
        Ok(self.sweep(disk, layout)?)
    }

    /// Erases the stale slots.
    fn sweep(&mut self, disk: &mut DynDisk, layout: &Layout) -> io::Result<()> {
        if !self.stale.is_empty() {
            for &slot in &self.stale {
                write_zeros(disk, layout.geometry.slot(slot), layout.geometry.record_bytes() as u64)?;
            }
            disk.flush()?;
            self.stale.clear();
            self.faults.clear();
        }
        Ok(())
    }
}
