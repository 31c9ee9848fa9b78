//! A command as the tick thread sees it, with room for the answer.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::AcqRel;

use tickwell_bundle::limits;
use tickwell_store::memory::{Edit, Edited, Teaching};
use tickwell_tick::recall::Recognised;

use crate::engine::Engine;
use crate::record::Cause;
use crate::tally::Counts;

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Operation {
    #[default]
    Look,
    /// Fill the order's `state` and `output`.
    Copy,
    Rewind(u32),
    /// Return all state to its initial values, or only what is not kept.
    Reset {
        force: bool,
    },
    /// Take the order's `state`.
    Load,
    /// Set the order's `state_words` to a value.
    Fill(f32),
    /// Zero its `state_words` and `output_words`, and have the flight record erased.
    Erase,
    Edit(Edit),
    /// Drop a lesson that no tick has taken.
    Withdraw,
}

/// The tick thread's view, just after an order.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outcome {
    pub(super) changed: bool,
    pub(super) tick: u64,
    pub(super) depth: usize,
    pub(super) streak: u32,
    pub(super) max_step_ns: u64,
    pub(super) counts: Counts,
    pub(super) teaching: Teaching,
    pub(super) edited: Edited,
    pub(super) recognised: [Option<Recognised>; limits::RECALL_STAGES],
}

#[derive(Debug, Default)]
pub(crate) struct Order {
    pub(super) operation: Operation,
    /// Whichever thread clears this decides: the tick thread carries the order out, and the control thread cancels it.
    pub(super) is_open: Arc<AtomicBool>,
    pub(super) state: Vec<f32>,
    pub(super) output: Vec<f32>,
    pub(super) state_words: Vec<Range<usize>>,
    pub(super) output_words: Vec<Range<usize>>,
    pub(super) outcome: Outcome,
}

impl Order {
    /// Carries the order out, and says why the state changed, if it did.
    pub(crate) fn obey(&mut self, engine: &mut Engine, counts: &Counts, max_step_ns: u64) -> Option<Cause> {
        if !self.is_open.swap(false, AcqRel) {
            return None;
        }
        let mut edited = Edited::default();
        let cause = match self.operation {
            Operation::Look => None,
            Operation::Copy => {
                self.state.copy_from_slice(engine.machine.state());
                self.output.copy_from_slice(engine.machine.held());
                None
            }
            Operation::Rewind(ticks) => engine.machine.rewind(ticks as usize).then_some(Cause::Rewind(ticks)),
            Operation::Reset { force } => {
                if force {
                    engine.machine.reset()
                } else {
                    engine.machine.restart()
                }
                Some(Cause::Reset)
            }
            Operation::Load => {
                engine.set_state(&self.state);
                Some(Cause::Load)
            }
            Operation::Fill(value) => {
                engine.machine.replace(|state| fill(state, &self.state_words, value));
                Some(Cause::Memory)
            }
            Operation::Erase => {
                engine.machine.replace(|state| fill(state, &self.state_words, 0.0));
                self.output.copy_from_slice(engine.machine.held());
                fill(&mut self.output, &self.output_words, 0.0);
                engine
                    .machine
                    .restore_health(engine.machine.streak(), |held| held.copy_from_slice(&self.output));
                Some(Cause::Erasure)
            }
            Operation::Edit(edit) => {
                edited = engine.memories.edit(edit);
                None
            }
            Operation::Withdraw => {
                engine.memories.end_lesson(Teaching::Nothing);
                None
            }
        };
        if matches!(cause, Some(Cause::Reset | Cause::Load | Cause::Erasure)) {
            engine.exchange.withdraw();
        }
        let (depth, streak) = (engine.machine.depth(), engine.machine.streak());
        let mut recognised = engine.memories.recognised();
        self.outcome = Outcome {
            changed: cause.is_some(),
            tick: engine.tick,
            depth,
            streak,
            max_step_ns,
            counts: *counts,
            teaching: engine.memories.teaching,
            edited,
            recognised: std::array::from_fn(|_| recognised.next().flatten()),
        };
        cause
    }
}

fn fill(row: &mut [f32], words: &[Range<usize>], value: f32) {
    words.iter().for_each(|words| row[words.clone()].fill(value));
}
