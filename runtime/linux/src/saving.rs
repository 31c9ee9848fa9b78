//! Joins the engines of an app's tasks to its store. One checkpoint holds them all, end to end.

use std::ops::Range;
use std::path::{Path, PathBuf};

use tickwell_bundle::Port;
use tickwell_store::{
    self as store, Checkpoint, Checkpointer, OnMismatch, Opened, Schema, Share, Store, StoreReport, memory,
};

use crate::bundle::Bundle;
use crate::engine::{Engine, REACH, STREAK};
use crate::error::{Error, ErrorKind};

/// A task's words of the state, and of the loop's own tensors.
type Place = (Range<usize>, Range<usize>);

/// What the store is to hold, a checkpoint of the present, and each task's place in that.
fn lay_out(bundle: &Bundle, engines: &[&mut Engine]) -> (Schema, Checkpoint, Vec<Place>) {
    let (app, mut extra, mut places) = (bundle.app(), Vec::new(), Vec::new());
    let mut whole = Checkpoint { state: vec![0.0; bundle.state_len()], ..Checkpoint::default() };
    for (task, engine) in engines.iter().enumerate() {
        let (mut own, start) = (engine.checkpoint(), whole.extra.len());
        let mut end = start;
        for tensor in engine.extra() {
            let offset = end;
            end += tensor.word_count();
            extra.push(Port { tensor, offset });
        }
        own.extra.resize(end - start, 0.0);
        engine.save(&mut own);
        let state = app.bases(task).state..app.bases(task).state + own.state.len();
        whole.state[state.clone()].copy_from_slice(&own.state);
        whole.extra.extend(own.extra);
        places.push((state, start..end));
    }
    let (state, regions) = (bundle.state().to_vec(), memory::specs(&app.memories));
    (Schema { app: app.name.clone(), model: app.model_id.to_string(), state, extra, regions }, whole, places)
}

/// Opens a store whose thread keeps to `cpus`, resumes each task's engine from it, and gives each task's end of it.
pub(crate) fn open(
    bundle: &Bundle,
    mut engines: Vec<&mut Engine>,
    path: &Path,
    on_mismatch: OnMismatch,
    (cpus, record_folder): (Vec<usize>, Option<PathBuf>),
    warnings: &mut Vec<String>,
) -> Result<(Store, Vec<Checkpointer>), Error> {
    let has_modes = bundle.app().modes.is_some();
    let options = store::Options {
        settings: bundle.0.app.store,
        on_mismatch,
        cpus,
        record_folder,
        may_hurry: has_modes,
    };
    let (schema, initial, places) = lay_out(bundle, &engines);
    let tasks = engines.iter_mut().zip(places.clone());
    let mut shares: Vec<_> = tasks
        .map(|(engine, (state, extra))| Share { state, extra, regions: &mut engine.memories.regions })
        .collect();
    let first = (initial, shares.remove(0).regions);
    let Opened { store, checkpointer, others, checkpoint, resumed, is_damaged, warnings: found } =
        Store::open_shared(path, &schema, first, &mut shares, &options)
            .map_err(|error| Error::new(ErrorKind::Store, error))?;
    if let Some(stray) = out_of_range(bundle, &checkpoint.state) {
        let path = path.display();
        let message = format!(
            "cannot resume from the store {path}: {stray}; widen that range, mend the state with \
             `tickwell state export` and `import`, or discard it with `tickwell state reset {path}`"
        );
        return Err(Error::new(ErrorKind::Store, message));
    }
    if checkpoint.latch != 0 && !has_modes {
        let path = path.display();
        let message = format!(
            "cannot resume from the store {path}: it holds a stop, and this app has no [mode] to obey it; clear the \
             stop with the app that had one, or discard the state with `tickwell state reset --force {path}`"
        );
        return Err(Error::new(ErrorKind::Store, message));
    }
    for (engine, (state, extra)) in engines.into_iter().zip(places) {
        let (state, extra) = (checkpoint.state[state].into(), checkpoint.extra[extra].into());
        resume(engine, Checkpoint { state, extra, ..checkpoint });
        engine.resumed = resumed;
        if has_modes {
            engine.start_from_rest(checkpoint.latch, is_damaged);
        }
    }
    warnings.extend(found);
    Ok((store, [checkpointer].into_iter().chain(others).collect()))
}

/// `own` has the task's part of the stored tensors, and the main task's counts.
fn resume(engine: &mut Engine, mut own: Checkpoint) {
    if !engine.exchange.is_alone() {
        let counts = engine.exchange.restore(&own.extra[engine.own_extra()..]);
        if engine.exchange.task > 0 {
            [own.tick, own.counters[STREAK], own.counters[REACH]] = counts;
        }
    }
    engine.restore(&own);
    // The ranges may have narrowed since, and a fault must not rewind to a state outside them.
    let mut history = (1..=engine.machine.reach()).filter_map(|age| engine.machine.past(age));
    if history.any(|state| out_of_range(&engine.bundle, state).is_some()) {
        engine.set_state(&own.state);
    }
}

/// Waits until the store has the main task's latch, unless that says nothing. This comes before the first tick.
pub(crate) fn save_latch(
    store: &Store,
    mut tasks: Vec<(&mut Checkpointer, &mut Engine)>,
) -> Result<(), Error> {
    if tasks.iter().all(|(_, engine)| engine.machine.latch(false) == 0) {
        return Ok(());
    }
    let offer = || tasks.iter_mut().for_each(|(checkpointer, engine)| engine.offer(checkpointer));
    store.client().checkpoint_offering(offer).map(drop).map_err(|error| Error::new(ErrorKind::Store, error))
}

/// Takes the last checkpoint of every task, and closes the store.
pub(crate) fn finish<'a>(
    store: Store,
    tasks: impl Iterator<Item = (Checkpointer, &'a mut Engine)>,
) -> StoreReport {
    let share = |(checkpointer, engine): (_, &'a mut Engine)| {
        engine.is_ending = true;
        let (regions, fill) = engine.saving();
        (checkpointer, regions, fill)
    };
    store.finish_shared(tasks.map(share).collect())
}

/// The state of a snapshot, if the app may go on from it.
pub(crate) fn snapshot(bundle: &Bundle, store: &store::Client, name: &str) -> Result<Vec<f32>, Error> {
    let state = store.load_snapshot(name).map_err(|error| Error::new(ErrorKind::Store, error))?.state;
    let Some(stray) = out_of_range(bundle, &state) else { return Ok(state) };
    let help = "widen that range, or mend the snapshot with `tickwell state export` and `import`";
    Err(Error::new(ErrorKind::Store, format!("cannot load the snapshot `{name}`: {stray}; {help}")))
}

/// In words, the first value of a row of state that lies outside its range. Ticks from there could all be
/// rejected. An initial value passes, since the app itself starts from it.
pub(crate) fn out_of_range(bundle: &Bundle, row: &[f32]) -> Option<String> {
    let tasks = bundle
        .tasks()
        .iter()
        .enumerate()
        .map(|(index, task)| (task, &row[bundle.app().bases(index).state..]));
    let mut state =
        tasks.flat_map(|(task, row)| task.0.app.state.iter().map(move |state| (task, row, state)));
    state.find_map(|(task, row, state)| {
        let (range, port) = (state.range.as_ref()?, &state.port);
        let values = port.span().values(row).zip(port.span().values(&task.0.initial_state));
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
