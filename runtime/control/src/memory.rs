//! Changing what an app has learned, whether or not it is running.

use std::path::{Path, PathBuf};

use tickwell_log::record::{self, Description};
use tickwell_store::memory::{self, Change, Changed};
use tickwell_store::{RecordIndex, offline};

use crate::client::ask;
use crate::protocol::{Error, Reply, Request};
use crate::socket::{connect, socket_for};

/// Sends a request to the app at `control`, or else to the one that runs on `store`, if one does.
fn ask_if_running(store: &Path, control: Option<&Path>, request: &Request) -> Result<Option<Reply>, Error> {
    let Some(socket) = control else {
        let running = socket_for(store).ok().filter(|socket| connect(socket).is_ok());
        return running.map(|socket| ask(&socket, store, request)).transpose();
    };
    ask(socket, socket, request).map(Some)
}

/// Has a running app, if there is one, bring its store up to date. `control` is its socket, if it chose one.
pub fn refresh(store: &Path, control: Option<&Path>) -> Result<(), Error> {
    ask_if_running(store, control, &Request::Checkpoint).map(drop)
}

/// Makes a change durable: through the running app if there is one, and otherwise in the store.
pub fn change(
    store: &Path,
    control: Option<&Path>,
    stage: Option<&str>,
    change: &Change,
) -> Result<Changed, Error> {
    let request = Request::Memory { stage: stage.map(String::from), change: change.clone() };
    match ask_if_running(store, control, &request)? {
        Some(Reply::Changed(changed)) => Ok(changed),
        Some(_) => Err(Error::at(store, "the app gave another command's answer")),
        None => {
            let mut changed = memory::change(store, stage, change)?;
            changed.erased_records = if change.erases() { erase_records(store)? } else { Vec::new() };
            Ok(changed)
        }
    }
}

/// Erases the flight records of a store's earlier runs, in its own folder and wherever it has recorded.
///
/// A record holds the memories whole, and the inputs that they were learned from, so none of it can stay. One of
/// version 1 does not name its store, and is known by its model.
pub fn erase_records(store: &Path) -> Result<Vec<String>, Error> {
    let (RecordIndex { id, mut folders, .. }, model) =
        (RecordIndex::read(store)?, offline::catalog(store)?.model);
    let own = store.canonicalize().ok().filter(|store| store.is_file());
    folders.extend(own.as_deref().and_then(Path::parent).map(PathBuf::from));
    let is_its_own = |found: &Description| match found.store {
        Some(_) => id != 0 && found.store == Description::store_name(id),
        None => found.model_id == model,
    };
    let erased = record::erase(&folders, is_its_own).map_err(|error| {
        Error(format!("the store has forgotten, but a flight record has not: {error}; remove that file"))
    })?;
    Ok(erased.iter().map(|path| path.display().to_string()).collect())
}
