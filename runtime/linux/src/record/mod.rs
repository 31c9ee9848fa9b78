//! The flight recorder: all that went into a run's newest ticks, in a file of bounded size.
//!
//! The file is a ring of segments, each of which opens with the whole state and so replays without the
//! others. Whatever changes the state other than a tick is recorded as the state that it left.
//! docs/control.md specifies the bytes.

mod file;
mod format;
mod recorder;
mod replay;
mod writer;

pub use file::previous_record;
pub(crate) use file::{Format, Lease};
pub(crate) use format::Cause;
pub(crate) use recorder::Recorder;
pub use replay::{Replayed, recorded_inputs, replay};
pub(crate) use writer::{Plan, Writer};
