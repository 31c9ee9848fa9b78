//! The two app slots and the state, and every step of an update.
//!
//! Each step makes its data durable and only then changes the choice, so a power cut leaves the step before or
//! the step after. The active slot is never written, and the state changes hands only in a trial, while the undo
//! area holds a copy.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tickwell_disk::BLOCK;
use tickwell_store::memory::carry_erasures;
use tickwell_store::offline::{Survey, carry_stop, survey};

use super::area::Area;
use super::choice::{Choice, Phase, Record};
use super::key::PublicKey;
use super::package::{Package, Source};
use crate::error::{about, refusal};

/// How the outcome of an update that was kept begins.
const KEPT: &str = "kept: ";
/// What to say if the undo area is used although [`Slots::carry_erasures`] has failed.
pub const MAY_BE_BACK: &str = "what was forgotten since the update may be back, so forget it again";

/// `A` or `B`.
pub fn slot_name(index: usize) -> char {
    ['A', 'B'][index]
}

/// Whether the state at `path` is beyond any app's use. That of a later release, or on a failing disk, is not.
pub fn is_destroyed(path: &Path) -> bool {
    let is_empty = |survey: Survey| survey.catalog.is_some() && survey.generations.is_empty();
    survey(path).map_or_else(|error| error.is_destroyed(), is_empty)
}

/// What a disk holds. `docs/reference/updates.md` has each key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
pub struct Overview {
    pub key: PublicKey,
    pub active: char,
    pub phase: Phase,
    pub last_update: Option<String>,
    pub slot_bytes: Option<u64>,
    pub slots: [SlotView; 2],
}

impl Overview {
    /// The id of the update that runs: the active slot's or, in a trial, the other's.
    pub fn running(&self) -> Option<&str> {
        match &self.slots[usize::from((self.active == 'B') != (self.phase == Phase::Trial))] {
            SlotView::App { id, .. } => Some(id),
            SlotView::Unusable { .. } => None,
        }
    }
}

/// What a slot holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(missing_docs, reason = "the manual has them")]
pub enum SlotView {
    App { app: String, id: String, model_id: String, source: Source },
    Unusable { unusable: String },
}

/// The areas of one board.
pub struct Slots {
    record: Record,
    apps: [Area; 2],
    state: Area,
    undo: Area,
    key: PublicKey,
}

impl Slots {
    /// Takes an area for each of [`PARTS`](crate::PARTS), and writes nothing.
    pub fn open([choice, a, b, state, undo]: [Area; 5], key: PublicKey) -> io::Result<Self> {
        Ok(Self { record: Record::read(choice)?, apps: [a, b], state, undo, key })
    }

    /// Puts the first app on a blank disk.
    pub fn install(&mut self, package: &Package) -> io::Result<()> {
        self.put(0, package)?;
        self.record.write(Choice::default())
    }

    /// The slot in force. In a trial, that is still the old one.
    pub fn active(&self) -> usize {
        self.record.choice.active
    }

    /// The other slot.
    pub fn idle(&self) -> usize {
        1 - self.active()
    }

    /// How far an update has got.
    pub fn phase(&self) -> Phase {
        self.record.choice.phase
    }

    /// A slot's app.
    pub fn package(&self, index: usize) -> io::Result<Package> {
        Package::read(&self.apps[index], self.key)
    }

    /// The state that the active slot would resume.
    pub fn state(&self) -> io::Result<Vec<u8>> {
        let area = if self.phase() == Phase::Trial { &self.undo } else { &self.state };
        area.read(usize::MAX)
    }

    /// The size of the state partition, if it is one.
    pub fn state_limit(&self) -> Option<u64> {
        self.state.limit()
    }

    /// Reads and checks both slots.
    pub fn overview(&self) -> Overview {
        let view = |index| {
            let package = self.package(index)?;
            let bundle = tickwell_bundle::Bundle::from_bytes(package.bundle_bytes()).map_err(refusal)?;
            let (app, model_id) = (bundle.app().name.clone(), bundle.app().model_id.to_string());
            io::Result::Ok(SlotView::App { app, id: package.id(), model_id, source: package.terms().source })
        };
        let unusable = |error: io::Error| SlotView::Unusable { unusable: error.to_string() };
        Overview {
            key: self.key,
            active: slot_name(self.active()),
            phase: self.phase(),
            last_update: Some(self.record.choice.outcome.clone()).filter(|text| !text.is_empty()),
            slot_bytes: self.apps[self.idle()].limit(),
            slots: [0, 1].map(|index| view(index).unwrap_or_else(unusable)),
        }
    }

    /// Rewrites the choice if a copy of it is not up to date, and says whether both were lost.
    pub fn mend(&mut self) -> io::Result<bool> {
        let is_lost = self.record.is_lost;
        if !self.record.is_whole() {
            self.record.write(self.record.choice.clone())?;
        }
        Ok(is_lost)
    }

    /// Puts an update in the idle slot, where it waits for its trial. One that is refused changes nothing.
    pub fn stage(&mut self, bytes: Vec<u8>) -> io::Result<Package> {
        let package = Package::verify(bytes, Some(self.key))?;
        package.bundle()?;
        self.check_room(self.idle(), &package)?;
        if self.phase() == Phase::Trial {
            self.roll_back("its trial was cut short")?;
        }
        // The only app that works must not be written over.
        if self.phase() == Phase::Settled
            && self.package(self.active()).is_err()
            && self.package(self.idle()).is_ok()
        {
            self.fall_back()?;
        }
        if self.phase() == Phase::Staged {
            self.advance(self.active(), Phase::Settled, None)?;
        }
        self.put(self.idle(), &package)?;
        self.advance(self.active(), Phase::Staged, None).map(|()| package)
    }

    /// Copies the state, which nothing may be writing, so that the staged update can be let loose on it.
    pub fn begin_trial(&mut self) -> io::Result<()> {
        self.undo.copy(&self.state).map_err(about("cannot copy the state"))?;
        self.advance(self.active(), Phase::Trial, None)
    }

    /// Erases from the undo area what the state has forgotten since it was copied. An app may be running.
    pub fn carry_erasures(&mut self) -> io::Result<()> {
        carry_erasures(&mut **self.state.disk(), &mut **self.undo.disk()).map_err(refusal)
    }

    /// Ends a trial in the update's favour.
    pub fn keep(&mut self, why: &str) -> io::Result<()> {
        self.advance(self.idle(), Phase::Settled, Some(format!("{KEPT}{why}")))
    }

    /// Drops the update, and puts back the state if it was on trial. Nothing may be writing the state then.
    pub fn roll_back(&mut self, why: &str) -> io::Result<()> {
        let mut outcome = format!("rolled back: {why}");
        if self.phase() == Phase::Trial {
            if self.carry_erasures().is_err() {
                outcome += &format!("; {MAY_BE_BACK}");
            }
            // A stop is not taken back with the state. A store that cannot be read has none to give.
            let old = self.package(self.active()).and_then(|package| package.bundle());
            if old.is_ok_and(|bundle| bundle.app().modes.is_some()) {
                let _ = carry_stop(&mut **self.state.disk(), &mut **self.undo.disk());
            }
            self.state.copy(&self.undo).map_err(about("cannot put back the state"))?;
        }
        // So that it is never fallen back to. A slot that cannot be written must not prolong the trial.
        let _ = self.apps[self.idle()].write(&[0; BLOCK]);
        self.advance(self.active(), Phase::Settled, Some(outcome))
    }

    /// Fails unless the app in force is the update `id`, and the app and the state from before it are still there.
    pub fn check_revert(&self, id: &str) -> io::Result<()> {
        let is_kept = self.phase() == Phase::Settled && self.record.choice.outcome.starts_with(KEPT);
        if !self.package(self.active()).is_ok_and(|active| active.id() == id) {
            Err(refusal(format!("it does not run {id}")))
        } else if !is_kept || self.package(self.idle()).is_err() {
            Err(refusal("it no longer has the app from before; send that as an update"))
        } else {
            Ok(())
        }
    }

    /// Rolls back an update that was kept, by opening its trial again. [`Self::check_revert`] must allow it.
    pub fn revert(&mut self, why: &str) -> io::Result<()> {
        self.advance(self.idle(), Phase::Trial, None)?;
        self.roll_back(why)
    }

    /// Acts as if no update were staged, and writes nothing.
    pub fn ignore_staged(&mut self) {
        if self.phase() == Phase::Staged {
            self.record.choice.phase = Phase::Settled;
        }
    }

    /// Makes the idle slot the active one, because that is damaged.
    pub fn fall_back(&mut self) -> io::Result<()> {
        self.advance(self.idle(), Phase::Settled, None)
    }

    fn advance(&mut self, active: usize, phase: Phase, outcome: Option<String>) -> io::Result<()> {
        let outcome = outcome.unwrap_or_else(|| self.record.choice.outcome.clone());
        self.record.write(Choice { active, phase, outcome }).map_err(about("cannot write the choice of slot"))
    }

    fn check_room(&self, index: usize, package: &Package) -> io::Result<()> {
        let len = package.as_bytes().len() as u64;
        match self.apps[index].limit() {
            Some(limit) if len > limit => Err(refusal(format!(
                "it has {len} bytes, and a slot holds {limit}; flash an image with a larger --slot-size"
            ))),
            _ => Ok(()),
        }
    }

    fn put(&self, index: usize, package: &Package) -> io::Result<()> {
        self.check_room(index, package)?;
        let (slot, bytes) = (&self.apps[index], package.as_bytes());
        let put = || {
            slot.write(bytes)?;
            match self.package(index) {
                Ok(found) if found.as_bytes() == bytes => Ok(()),
                _ => Err(refusal("it does not read back as it was written; replace the disk")),
            }
        };
        put().map_err(about(format!("cannot write slot {}", slot_name(index))))
    }
}
