//! The store: state that outlives the process and the power supply.
//!
//! A restart finds one whole checkpoint, never older than the reported `durable_tick`, and the tick thread never
//! waits for any of it. Small state is written whole each time. Large state lies in [`Regions`], of which only the
//! changed pages are written. docs/reference/store.md gives the reasons and docs/formats/store.md the bytes.
//!
//! From the bottom: `format` is the bytes, and `labels`, `volume`, `pages`, `snapshots` and `mount` order the
//! writes. Those have no threads, so the simulator runs them as they are. `checkpointer` and `worker` are the two
//! threads of an open [`Store`]. [`offline`] and [`memory`] work on a store without its app.
#![forbid(unsafe_code)]

mod checkpointer;
mod client;
mod edit;
mod erase;
mod error;
mod format;
mod labels;
pub mod memory;
mod mount;
pub mod offline;
mod open;
mod pages;
mod records;
mod regions;
mod report;
mod schedule;
mod schema;
mod snapshots;
#[cfg(test)]
mod tests;
mod volume;
mod whole;
mod worker;

pub use checkpointer::{Checkpointer, Share};
pub use client::Client;
pub use erase::Erasure;
pub use error::StoreError;
pub use format::{LABEL_MAGIC, LABEL_OFFSETS};
pub use mount::OnMismatch;
pub use open::{Opened, Options, Store, volume_beside};
pub use records::RecordIndex;
pub use regions::{Backlog, Full, Regions};
pub use report::StoreReport;
pub use schema::{COUNTERS, Catalog, Checkpoint, RegionSpec, Schema};
pub use snapshots::SnapshotInfo;
pub use whole::Whole;
