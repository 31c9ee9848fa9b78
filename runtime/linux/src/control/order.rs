//! A command as the tick thread sees it, with room for the answer.

use crate::engine::Engine;
use crate::memory::{Edit, Edited, Teaching};
use crate::record::Cause;
use crate::run::tally::Counts;

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Verb {
    #[default]
    Look,
    /// Fill the order's `state` and `output`.
    Copy,
    Rewind(u32),
    Reset,
    /// Take the order's `state`.
    Load,
    /// Take those values of the order's `state` that are not NaN.
    Amend,
    Edit(Edit),
    /// Drop a lesson that no tick has taken.
    Withdraw,
}

/// The tick thread's view, just after an order.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sight {
    pub(super) changed: bool,
    pub(super) tick: u64,
    pub(super) depth: usize,
    pub(super) streak: u32,
    pub(super) max_step_ns: u64,
    pub(super) counts: Counts,
    pub(super) teaching: Teaching,
    pub(super) edited: Edited,
}

#[derive(Debug, Default)]
pub(crate) struct Order {
    pub(super) verb: Verb,
    pub(super) state: Vec<f32>,
    pub(super) output: Vec<f32>,
    pub(super) sight: Sight,
}

impl Order {
    /// Carries the order out, and says why the state changed, if it did.
    pub(crate) fn obey(&mut self, engine: &mut Engine, counts: &Counts, max_step_ns: u64) -> Option<Cause> {
        let mut edited = Edited::default();
        let cause = match self.verb {
            Verb::Look => None,
            Verb::Copy => {
                self.state.copy_from_slice(engine.machine.state());
                self.output.copy_from_slice(engine.machine.held());
                None
            }
            Verb::Rewind(ticks) => engine.machine.rewind(ticks as usize).then_some(Cause::Rewind(ticks)),
            Verb::Reset => {
                engine.machine.reset();
                Some(Cause::Reset)
            }
            Verb::Load => {
                engine.set_state(&self.state);
                Some(Cause::Load)
            }
            Verb::Amend => {
                engine.machine.replace(|state| {
                    let given = state.iter_mut().zip(&self.state).filter(|(_, new)| !new.is_nan());
                    given.for_each(|(value, new)| *value = *new);
                });
                Some(Cause::Memory)
            }
            Verb::Edit(edit) => {
                edited = engine.memories.edit(edit);
                None
            }
            Verb::Withdraw => {
                engine.memories.end_lesson(Teaching::Nothing);
                None
            }
        };
        let (depth, streak) = (engine.machine.depth(), engine.machine.streak());
        self.sight = Sight {
            changed: cause.is_some(),
            tick: engine.tick,
            depth,
            streak,
            max_step_ns,
            counts: *counts,
            teaching: engine.memories.teaching,
            edited,
        };
        cause
    }
}
