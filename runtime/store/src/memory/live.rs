//! The memories of a running app. Nothing here allocates once they are made.
//!
//! They lie outside the ring, so a rewind, a reset or a snapshot leaves them as they are.

use std::io;

use tickwell_bundle::Recall as Settings;
use tickwell_disk::Pages;
use tickwell_plan::{Isa, Oracle};
use tickwell_tick::recall::{
    Learned, Lesson, NAME_BYTES, Nonce, Policy, Recall, Recognised, Record, Table, TableMut, Unlearned,
};

use super::edit::{Edit, EditKind, Edited};
use super::region::{Region, specs};
use crate::records::random_seed;
use crate::regions::Regions;

/// Fills `values` with numbers between -1 and 1 that follow from `state`.
pub(super) fn noise(state: &mut u32, values: &mut [f32]) {
    for value in values {
        *state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        *value = (*state >> 8) as f32 / (1 << 23) as f32 - 1.0;
    }
}

/// What has become of the latest order to teach.
#[derive(Clone, Copy, Debug, Default)]
pub enum Teaching {
    /// There is none, or it was withdrawn.
    #[default]
    Nothing,
    /// It waits for the next tick, and is for that one alone.
    Due(usize, Lesson),
    /// That tick was rejected.
    Rejected,
    /// That tick took it.
    Done(Result<Learned, Unlearned>),
}

/// The memories of a running app, which its plan asks as an [`Oracle`].
pub struct Memories {
    /// Their bytes.
    pub regions: Regions,
    /// Each with the floats that it works in.
    stages: Vec<(Recall, Pages<f32>)>,
    /// The latest order to teach.
    pub teaching: Teaching,
    /// The latest edit that changed a memory, until the flight recorder takes it.
    pub unrecorded: Option<Edit>,
}

impl Memories {
    /// Empty ones.
    pub fn new(settings: &[Settings], isa: Isa) -> io::Result<Self> {
        let stage =
            |&Settings { layout, top, temperature, threshold, merge, novelty, evict, pin, .. }| {
                let policy = Policy { top, temperature, threshold, merge, novelty, evict, pin };
                let recall = Recall::new(layout.shape(), policy, isa, random_seed());
                Pages::zeroed(recall.floats()).map(|work| (recall, work))
            };
        Ok(Self {
            regions: Regions::zeroed(&specs(settings))?,
            stages: settings.iter().map(stage).collect::<io::Result<_>>()?,
            teaching: Teaching::Nothing,
            unrecorded: None,
        })
    }

    /// Fills every free slot with noise, so that a tick takes as long as it ever will.
    pub fn fill(&mut self) {
        for (index, (recall, _)) in self.stages.iter().enumerate() {
            let shape = recall.shape();
            let mut table = TableMut { shape, bytes: &mut Region(&mut self.regions, index) };
            let (mut key, value, mut state) = (vec![0.0; shape.key_len], vec![0.0; shape.value_len], 1);
            noise(&mut state, &mut key);
            for slot in table.table().header().count as usize..shape.capacity {
                // The time does not depend on the keys, as long as they differ.
                noise(&mut state, &mut key[slot % shape.key_len..][..1]);
                let record = Record::new(0, false, Nonce::default());
                table.insert(record, &[0; NAME_BYTES], &key, &value, false);
            }
        }
        self.regions.spread_backlog();
    }

    /// Ends a tick. The memories learn from it only if it was good.
    #[inline]
    pub fn conclude(&mut self, is_good: bool) {
        if !is_good {
            self.end_lesson(Teaching::Rejected);
            return;
        }
        for (index, (recall, work)) in self.stages.iter_mut().enumerate() {
            let lesson = match &self.teaching {
                Teaching::Due(memory, lesson) if *memory == index => Some(lesson),
                _ => None,
            };
            let table = &mut TableMut { shape: recall.shape(), bytes: &mut Region(&mut self.regions, index) };
            let outcome = recall.commit(table, work, lesson);
            if lesson.is_some() {
                self.teaching = Teaching::Done(outcome);
            }
        }
    }

    /// What each of them matched on the last good tick.
    pub fn recognised(&self) -> impl Iterator<Item = Option<Recognised>> {
        self.stages.iter().map(|(recall, _)| recall.recognised())
    }

    /// If a lesson is due, it is no longer.
    pub fn end_lesson(&mut self, how: Teaching) {
        if matches!(self.teaching, Teaching::Due(..)) {
            self.teaching = how;
        }
    }

    /// Makes an edit between two ticks.
    pub fn edit(&mut self, edit: Edit) -> Edited {
        let Edit { memory, kind } = edit;
        let (shape, bytes) = (self.stages[memory].0.shape(), &mut Region(&mut self.regions, memory));
        let edited = kind.apply(&mut TableMut { shape, bytes });
        match kind {
            EditKind::Teach(lesson) => self.teaching = Teaching::Due(memory, lesson),
            EditKind::Forget(..) if edited.erased == 0 => {}
            _ => self.unrecorded = Some(edit),
        }
        edited
    }
}

impl Oracle for Memories {
    fn question(&mut self, memory: usize) -> Option<&mut [f32]> {
        self.stages.get_mut(memory).map(|(recall, work)| recall.question(work))
    }

    fn answer(&mut self, memory: usize) -> Option<&[f32]> {
        let (recall, work) = self.stages.get_mut(memory)?;
        recall.answer(&Table { shape: recall.shape(), bytes: self.regions.region(memory) }, work)
    }
}
