//! The stages around a model, lowered onto the compiler's graph. `docs/reference/stages.md` defines each.
//!
//! But for `recall`, `picture`, `nms` and `top_k`, a stage has no kernel of its own, and all that it remembers is named state of the program.

mod adapt;
mod adapt_keys;
mod arithmetic;
mod arrange;
mod expr;
mod geometry;
pub(crate) mod inverse;
mod logic;
mod mel;
mod memory;
mod names;
mod one_euro;
mod ramp_in;
mod recall;
mod rotation;
mod site;
mod spectral;
mod stage;
#[cfg(test)]
mod tests;
mod view;
mod vision;

pub(crate) use self::expr::PHASE;
pub(crate) use self::memory::{FILLED, Fill};
pub(crate) use self::names::{Lists, Names};
pub(crate) use self::site::Signal;
pub(crate) use self::stage::{Kind, Stage};
