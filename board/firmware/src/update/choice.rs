//! The record of which slot is in force, and how far an update has got.

use std::io;

use serde::{Deserialize, Serialize};
use tickwell_disk::superblock::{Error, Format, Spare, Superblock};
use tickwell_disk::{BLOCK, put};

use super::area::Area;
use crate::bytes::field;
use crate::error::refusal;

pub(super) static CHOICE: Format =
    Format { magic: *b"TWCHOICE", version: 1, offsets: [0, 64 << 10], sequence_at: 16 };
const OUTCOME: std::ops::Range<usize> = 32..BLOCK - 4;

/// How far an update has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// None is under way.
    #[default]
    Settled,
    /// One waits in the idle slot.
    Staged,
    /// It has been started. The active slot's state is in the undo area.
    Trial,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Choice {
    pub(super) active: usize,
    pub(super) phase: Phase,
    /// What became of the last update, in words.
    pub(super) outcome: String,
}

impl Choice {
    pub(super) fn encode(&self, block: &mut [u8]) {
        let outcome = &self.outcome[..self.outcome.floor_char_boundary(OUTCOME.len())];
        put(block, 12, [self.active as u8, self.phase as u8]);
        put(block, 14, (outcome.len() as u16).to_le_bytes());
        put(block, OUTCOME.start, outcome);
    }

    fn decode(block: &[u8]) -> Option<Self> {
        let phase = *[Phase::Settled, Phase::Staged, Phase::Trial].get(usize::from(block[13]))?;
        let outcome =
            String::from_utf8_lossy(block[OUTCOME].get(..u16::from_le_bytes(field(block, 14)).into())?);
        (block[12] < 2).then(|| Self { active: block[12].into(), phase, outcome: outcome.into() })
    }
}

/// The choice, as the superblock of its area.
pub(super) struct Record {
    area: Area,
    copies: Superblock,
    pub(super) choice: Choice,
    /// Whether neither copy was whole.
    pub(super) is_lost: bool,
}

impl Record {
    /// With no whole copy, the choice is slot A.
    pub(super) fn read(area: Area) -> io::Result<Self> {
        let found = match Superblock::read(&mut **area.disk(), &CHOICE) {
            Err(Error::Version(version)) => {
                return Err(refusal(format!("the choice of slot has version {version}; upgrade tickwell")));
            }
            found => found.ok().flatten(),
        };
        let choice = found.as_ref().and_then(|copies| Choice::decode(copies.bytes()));
        let copies = found.unwrap_or_else(|| Superblock::absent(&CHOICE));
        Ok(Self { area, copies, is_lost: choice.is_none(), choice: choice.unwrap_or_default() })
    }

    /// Whether both copies hold the choice.
    pub(super) fn is_whole(&self) -> bool {
        !self.is_lost && self.copies.spare() == Spare::Same
    }

    /// The choice is made once one copy is durable. The second keeps rot from leading back to the one before.
    pub(super) fn write(&mut self, choice: Choice) -> io::Result<()> {
        let disk = &mut **self.area.disk();
        // A killed process leaves writes that can be read and are not durable.
        disk.flush()?;
        self.copies.commit(disk, |block| choice.encode(block))?;
        (self.choice, self.is_lost) = (choice, false);
        let _ = self.copies.repair(disk);
        Ok(())
    }
}
