//! Setting a stepper's state, and saving and loading it on request. All of this may allocate and wait.

use tickwell_store::{Client, SnapshotInfo, StoreError};

use super::{Stepper, offer};
use crate::error::{Error, ErrorKind};
use crate::modes::ARMED;
use crate::saving;

impl Stepper {
    /// Replaces the state with a row that is laid out as [`state`](Self::state) is. A value that is not finite, or
    /// lies outside its range, is refused, since every tick from there could be rejected. So is any state while the app is armed.
    ///
    /// As when a snapshot is loaded, tasks drop each other's results, and `recall` stages keep their entries.
    pub fn set_state(&mut self, row: &[f32]) -> Result<(), Error> {
        let refuse = |why: String| Err(Error::new(ErrorKind::Usage, format!("cannot set the state: {why}")));
        if self.is_armed() {
            return Err(Error::new(ErrorKind::Mode, ARMED));
        } else if row.len() != self.state().len() {
            return refuse(format!("the row has {} words, and not {}", row.len(), self.state().len()));
        }
        let invalid = self.bundle.state().iter().find_map(|port| {
            let at = port.span().first_invalid(row)?;
            Some(format!("{}[{at}] is {}", port.name, port.span().get(row, at)))
        });
        if let Some(why) = invalid.or_else(|| saving::out_of_range(&self.bundle, row)) {
            return refuse(why);
        }
        for task in &mut self.tasks {
            task.engine.set_state(&row[task.bases.state..]);
            task.engine.exchange.withdraw();
            task.show_state(&mut self.state);
        }
        Ok(())
    }

    /// As [`rewind`](Self::rewind), but it says why it cannot.
    pub fn try_rewind(&mut self, ticks: usize) -> Result<(), Error> {
        if self.rewind(ticks) {
            return Ok(());
        } else if self.is_armed() {
            return Err(Error::new(ErrorKind::Mode, ARMED));
        }
        let why = "the ring does not hold that many now; `ring` under [tick] sets its size";
        Err(Error::new(ErrorKind::Usage, format!("cannot rewind {ticks} ticks: {why}")))
    }

    /// Saves the state now, and waits until it is durable. It fails without a store, or if the disk does not
    /// answer in about five seconds. Stepping may go on either way.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        self.client()?.checkpoint_offering(|| offer(&mut self.tasks)).map(drop).map_err(failed)
    }

    /// Keeps the state in the store under `name`, in place of any snapshot of that name, and waits until it is durable.
    pub fn save_snapshot(&mut self, name: &str) -> Result<(), Error> {
        self.client()?.save_snapshot_offering(name, || offer(&mut self.tasks)).map(drop).map_err(failed)
    }

    /// Switches to the state of a snapshot. Ticks go on being counted.
    pub fn load_snapshot(&mut self, name: &str) -> Result<(), Error> {
        self.set_state(&saving::snapshot(&self.bundle, &self.client()?, name)?)
    }

    /// The store's snapshots, by name.
    pub fn snapshots(&self) -> Result<Vec<SnapshotInfo>, Error> {
        self.client()?.snapshots().map_err(failed)
    }

    /// Erases a snapshot, and waits until that is durable.
    pub fn delete_snapshot(&mut self, name: &str) -> Result<(), Error> {
        self.client()?.delete_snapshot(name).map_err(failed)
    }

    fn client(&self) -> Result<Client, Error> {
        let lack = || Error::new(ErrorKind::Usage, "the app has no store; give it one when you open it");
        Ok(self.store.as_ref().ok_or_else(lack)?.client())
    }
}

fn failed(error: StoreError) -> Error {
    Error::new(ErrorKind::Store, error)
}
