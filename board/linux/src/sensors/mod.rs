//! The sensors of a run. A [`Supervised`] converts, times and reopens each.

mod gravity;
mod supervised;

pub(crate) use self::supervised::{Counts, Supervised};
