//! The sensors of a run. A [`Supervised`] converts, times and reopens each.

mod conversion;
mod supervised;

pub(crate) use self::supervised::{Counts, Supervised};
