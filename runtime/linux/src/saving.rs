//! Joins an engine to a store.

use std::path::Path;

use crate::engine::Engine;
use crate::store::{self, Opened, Store, StoreReport, Tap};
use crate::{Error, ErrorKind, OnMismatch};

/// Opens a store whose thread keeps to `cpus`, and resumes `engine` from it.
pub(crate) fn open(
    engine: &mut Engine,
    path: &Path,
    on_mismatch: OnMismatch,
    cpus: Vec<usize>,
    warnings: &mut Vec<String>,
) -> Result<(Store, Tap), Error> {
    let options = store::Options { settings: engine.bundle.0.app.store, on_mismatch, cpus };
    let opened = Store::open(path, &engine.schema(), engine.cut(), &options);
    let Opened { store, tap, cut, warnings: found, .. } =
        opened.map_err(|error| Error::new(ErrorKind::Store, error))?;
    engine.restore(&cut);
    warnings.extend(found);
    Ok((store, tap))
}

/// An error, if the last checkpoint failed.
pub(crate) fn check(report: &StoreReport) -> Result<(), Error> {
    if report.saved {
        return Ok(());
    }
    let cause = report.last_error.as_deref().unwrap_or("the disk did not answer");
    let message =
        format!("the state was not saved: {cause}; the store still has tick {}", report.durable_tick);
    Err(Error::new(ErrorKind::Store, message))
}
