//! The one call that leaves the plan: a question to a memory that its caller keeps.

use super::{Memory, ORIGIN};
use crate::format::{Ask, Call, DEPTH, LANE};

/// The memories that a plan may ask. They are too large to be state of the plan's own.
pub trait Oracle {
    /// Where to put the question to a memory, if there is such a one.
    fn question(&mut self, memory: usize) -> Option<&mut [f32]>;
    /// Its answer to that question.
    fn answer(&mut self, memory: usize) -> Option<&[f32]>;
}

/// No memories.
impl Oracle for () {
    fn question(&mut self, _: usize) -> Option<&mut [f32]> {
        None
    }

    fn answer(&mut self, _: usize) -> Option<&[f32]> {
        None
    }
}

/// Returns false if there is no answer of the right length.
///
/// # Safety
/// See [the module](super).
pub(crate) unsafe fn ask(memory: &Memory, call: &Call, k: &Ask, oracle: &mut dyn Oracle) -> bool {
    let (out, source) = (memory.at(&k.out, ORIGIN), memory.at(&k.source, ORIGIN));
    let question = oracle.question(k.memory as usize);
    let Some(question) = question.filter(|floats| floats.len() == call.extent(DEPTH)) else { return false };
    for (at, value) in question.iter_mut().enumerate() {
        // SAFETY: this element is in the nest.
        *value = unsafe { *source.deeper(at).at };
    }
    let answer = oracle.answer(k.memory as usize);
    let Some(answer) = answer.filter(|floats| floats.len() == call.extent(LANE)) else { return false };
    for (at, &value) in answer.iter().enumerate() {
        // SAFETY: this element is in the nest.
        unsafe { *out.to(0, at).at = value };
    }
    true
}
