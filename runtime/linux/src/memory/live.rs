//! The memories of a running app. Nothing here allocates once they are made.
//!
//! They lie outside the ring, so a rewind, a reset or a snapshot leaves them as they are.

use std::io;

use tickwell_bundle::Recall as Settings;
use tickwell_plan::{Isa, Oracle};
use tickwell_tick::recall::{Learned, Lesson, Recall, TableMut, Unlearned};

use super::{Action, Edit, Edited, Region, habits, shape, spec, table};
use crate::store::Regions;
use crate::sys::memory::Pages;

/// What has become of the latest order to teach.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Teaching {
    /// There is none, or it was withdrawn.
    #[default]
    Nothing,
    /// It waits for the next tick, and is for that one alone.
    Due(usize, Lesson),
    Rejected,
    Done(Result<Learned, Unlearned>),
}

pub(crate) struct Memories {
    pub regions: Regions,
    /// Each with the floats that it works in.
    stages: Vec<(Recall, Pages<f32>)>,
    pub teaching: Teaching,
    /// The latest edit that changed a memory, until the flight recorder takes it.
    pub unrecorded: Option<Edit>,
}

impl Memories {
    /// Empty ones.
    pub fn new(settings: &[Settings], isa: Isa) -> io::Result<Self> {
        let stage = |settings: &Settings| {
            let recall = Recall::new(shape(&settings.layout), habits(settings), isa);
            Pages::zeroed(recall.floats()).map(|work| (recall, work))
        };
        Ok(Self {
            regions: Regions::zeroed(&settings.iter().map(spec).collect::<Vec<_>>())?,
            stages: settings.iter().map(stage).collect::<io::Result<_>>()?,
            teaching: Teaching::Nothing,
            unrecorded: None,
        })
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

    /// If a lesson is due, it is no longer.
    pub fn end_lesson(&mut self, how: Teaching) {
        if matches!(self.teaching, Teaching::Due(..)) {
            self.teaching = how;
        }
    }

    /// Makes an edit between two ticks.
    pub fn edit(&mut self, edit: Edit) -> Edited {
        let Edit { memory, action } = edit;
        let (shape, bytes) = (self.stages[memory].0.shape(), &mut Region(&mut self.regions, memory));
        let edited = action.apply(&mut TableMut { shape, bytes });
        match action {
            Action::Teach(lesson) => self.teaching = Teaching::Due(memory, lesson),
            Action::Forget(..) if edited.erased == 0 => {}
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
        recall.answer(&table(&self.regions, memory, recall.shape()), work)
    }
}
