//! The one call that leaves the plan: a question to a memory that its caller keeps.

use super::{Memory, ORIGIN};
use crate::Oracle;
use crate::format::{Ask, Call, DEPTH, LANE};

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
