//! The memories of `recall` stages, in RAM.

use core::ops::Range;

use bytemuck::cast_slice_mut;
use tickwell_tick::recall::{Bytes, Learned, Lesson, Policy, Recall, Shape, Table, TableMut, Unlearned};

/// A `recall` stage.
#[derive(Debug)]
pub struct RecallStage {
    /// The stage's name.
    pub name: &'static str,
    /// What its table's bytes mean.
    pub shape: Shape,
    /// How it answers and learns.
    pub policy: Policy,
    /// The words of its table, among those of all the memories. The floats that it works in follow.
    pub table: Range<usize>,
}

/// The memories of a running app, as its code asks them.
#[derive(Debug)]
pub struct Memories<'a> {
    pub(crate) stages: &'static [RecallStage],
    pub(crate) recalls: &'a mut [Recall],
    pub(crate) words: &'a mut [f32],
}

/// A table whose changes nobody keeps track of.
struct Untracked<'a>(&'a mut [u8]);

impl Bytes for Untracked<'_> {
    fn all(&self) -> &[u8] {
        self.0
    }

    fn change(&mut self, span: Range<usize>) -> &mut [u8] {
        &mut self.0[span]
    }
}

impl Memories<'_> {
    /// One memory, with its table's bytes and the floats that it works in.
    fn open(&mut self, memory: usize) -> Option<(&mut Recall, &mut [u8], &mut [f32])> {
        let (recall, table) = (self.recalls.get_mut(memory)?, &self.stages.get(memory)?.table);
        let (table, work) = self.words[table.start..].split_at_mut(table.len());
        let work = &mut work[..recall.floats()];
        Some((recall, cast_slice_mut(table), work))
    }

    /// Replaces a question, which is the first `asked` floats, by its answer of `answered`. False if there is none.
    pub fn ask(&mut self, memory: usize, floats: &mut [f32], asked: usize, answered: usize) -> bool {
        let Some((recall, bytes, work)) = self.open(memory) else { return false };
        recall.question(work).copy_from_slice(&floats[..asked]);
        let answer = recall.answer(&Table { shape: recall.shape(), bytes }, work);
        answer.map(|answer| floats[..answered].copy_from_slice(answer)).is_some()
    }

    /// Lets a memory learn from a tick that was good.
    pub(crate) fn commit(
        &mut self,
        memory: usize,
        lesson: Option<&Lesson>,
    ) -> Option<Result<Learned, Unlearned>> {
        let (recall, bytes, work) = self.open(memory)?;
        Some(recall.commit(
            &mut TableMut { shape: recall.shape(), bytes: &mut Untracked(bytes) },
            work,
            lesson,
        ))
    }
}
