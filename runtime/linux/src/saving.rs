//! Joins an engine to a store.

use std::path::{Path, PathBuf};

use tickwell_store::{self as store, Checkpointer, OnMismatch, Opened, Store, StoreReport};

use crate::bundle::Bundle;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};

/// Opens a store whose thread keeps to `cpus`, and resumes `engine` from it.
pub(crate) fn open(
    engine: &mut Engine,
    path: &Path,
    on_mismatch: OnMismatch,
    (cpus, record_folder): (Vec<usize>, Option<PathBuf>),
    warnings: &mut Vec<String>,
) -> Result<(Store, Checkpointer), Error> {
    let options = store::Options { settings: engine.bundle.0.app.store, on_mismatch, cpus, record_folder };
    let opened =
        Store::open(path, &engine.schema(), (engine.checkpoint(), &mut engine.memories.regions), &options);
    let Opened { store, checkpointer, checkpoint, resumed, warnings: found } =
        opened.map_err(|error| Error::new(ErrorKind::Store, error))?;
    if let Some(stray) = out_of_range(&engine.bundle, &checkpoint.state) {
        let path = path.display();
        let message = format!(
            "cannot resume from the store {path}: {stray}; widen that range, mend the state with \
             `tickwell state export` and `import`, or discard it with `tickwell state reset {path}`"
        );
        return Err(Error::new(ErrorKind::Store, message));
    }
    engine.restore(&checkpoint);
    engine.resumed = resumed;
    // The ranges may have narrowed since, and a fault must not rewind to a state outside them.
    let mut history = (1..=engine.machine.reach()).filter_map(|age| engine.machine.past(age));
    if history.any(|state| out_of_range(&engine.bundle, state).is_some()) {
        engine.set_state(&checkpoint.state);
    }
    warnings.extend(found);
    Ok((store, checkpointer))
}

/// In words, the first value of a row of state that lies outside its range. Ticks from there could all be
/// rejected. An initial value passes, since the app itself starts from it.
pub(crate) fn out_of_range(bundle: &Bundle, row: &[f32]) -> Option<String> {
    bundle.0.app.state.iter().find_map(|state| {
        let (range, port) = (state.range.as_ref()?, &state.port);
        let values = port.span().values(row).zip(port.span().values(&bundle.0.initial_state));
        values.enumerate().find_map(|(at, (value, initial))| {
            let (name, low, high) = (&port.name, range.low.at(at), range.high.at(at));
            (!(low.into()..=high.into()).contains(&value) && value != initial).then(|| {
                format!("{name}[{at}] is {value}, outside `range` under [state.{name}], {low:?} to {high:?}")
            })
        })
    })
}

/// An error, if the last checkpoint failed.
pub(crate) fn check(report: &StoreReport) -> Result<(), Error> {
    if report.saved == Some(true) {
        return Ok(());
    }
    let cause = report.last_error.as_deref().unwrap_or("the disk did not answer");
    let left = match report.durable_tick {
        0 => String::new(),
        tick => format!("; the store still has tick {tick}"),
    };
    Err(Error::new(ErrorKind::Store, format!("the state was not saved: {cause}{left}")))
}
