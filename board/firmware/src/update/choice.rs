//! The record of which slot is in force, and how far an update has got.
//!
//! It has two copies. At every moment one is whole and durable, and the other is the only one being written.

use std::io;

use serde::{Deserialize, Serialize};

use super::area::Area;
use crate::bytes::field;
use crate::error::refusal;

const MAGIC: [u8; 8] = *b"TWCHOICE";
const VERSION: u32 = 1;
const BYTES: usize = 4096;
const OFFSETS: [u64; 2] = [0, 64 << 10];
const OUTCOME_AT: usize = 32;
const CHECKSUM_AT: usize = BYTES - 4;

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
    pub(super) fn encode(&self, sequence: u64) -> Vec<u8> {
        let outcome = &self.outcome[..self.outcome.floor_char_boundary(CHECKSUM_AT - OUTCOME_AT)];
        let mut bytes = MAGIC.to_vec();
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend([self.active as u8, self.phase as u8]);
        bytes.extend((outcome.len() as u16).to_le_bytes());
        bytes.extend(sequence.to_le_bytes());
        bytes.resize(OUTCOME_AT, 0);
        bytes.extend(outcome.bytes());
        bytes.resize(CHECKSUM_AT, 0);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// `None` if the copy is not whole.
    fn decode(bytes: &[u8; BYTES]) -> io::Result<Option<(u64, Self)>> {
        let (body, checksum) = bytes.split_at(CHECKSUM_AT);
        if !body.starts_with(&MAGIC) || crc32fast::hash(body).to_le_bytes() != checksum {
            return Ok(None);
        }
        let version = u32::from_le_bytes(field(body, 8));
        if version != VERSION {
            return Err(refusal(format!("the choice of slot has version {version}; upgrade tickwell")));
        }
        let phase = [Phase::Settled, Phase::Staged, Phase::Trial].get(usize::from(body[13]));
        let outcome = body[OUTCOME_AT..].get(..u16::from_le_bytes(field(body, 14)).into());
        let sequence = u64::from_le_bytes(field(body, 16));
        Ok(phase.zip(outcome).filter(|_| body[12] < 2 && sequence < 1 << 62).map(|(&phase, outcome)| {
            (
                sequence,
                Self { active: body[12].into(), phase, outcome: String::from_utf8_lossy(outcome).into() },
            )
        }))
    }
}

pub(super) struct Record<A> {
    area: A,
    pub(super) choice: Choice,
    sequence: u64,
    /// Which copies hold `choice`.
    pub(super) holds: [bool; 2],
}

impl<A: Area> Record<A> {
    /// With no whole copy, the choice is slot A.
    pub(super) fn read(area: A) -> io::Result<Self> {
        let read = |offset| {
            let mut bytes = [0; BYTES];
            area.read(offset, &mut bytes).map_or(Ok(None), |()| Choice::decode(&bytes))
        };
        let copies = [read(OFFSETS[0])?, read(OFFSETS[1])?];
        let newest = copies.iter().flatten().max_by_key(|(sequence, _)| *sequence).cloned();
        let holds = copies.map(|copy| copy.is_some() && copy == newest);
        let (sequence, choice) = newest.unwrap_or_default();
        Ok(Self { area, choice, sequence, holds })
    }

    /// The choice is made once one copy is durable. The second keeps rot from leading back to the one before.
    pub(super) fn write(&mut self, choice: Choice) -> io::Result<()> {
        // A killed process leaves writes that can be read and are not durable.
        self.area.flush()?;
        self.sequence += 1;
        let bytes = choice.encode(self.sequence);
        let put = |copy: usize| self.area.write(OFFSETS[copy], &bytes).and_then(|()| self.area.flush());
        let first = usize::from(self.holds[0]);
        self.holds[first] = false;
        put(first)?;
        (self.choice, self.holds[first], self.holds[1 - first]) = (choice, true, put(1 - first).is_ok());
        Ok(())
    }
}
