//! What an app has learned: its `recall` memories as it runs, and those and its `adapt` layers in a store.
//!
//! `live` is the tick thread's. `change` says once what each command does, to a running app or to a store.

mod change;
mod copy;
mod edit;
mod import;
mod live;
mod region;
mod stored;
mod worst;

pub use tickwell_tick::recall::Nonce;

pub use self::change::{Change, Changed, Learners, Target, change};
pub use self::copy::carry_erasures;
pub use self::edit::{Edit, EditKind, Edited, parse_label};
pub use self::import::{Taught, import_entries, import_layer};
pub use self::live::{Memories, Teaching};
pub use self::region::specs;
pub use self::stored::{Entry, Layer, Memory, Stored, only, read};
pub use self::worst::{WorstCase, worst_case};
