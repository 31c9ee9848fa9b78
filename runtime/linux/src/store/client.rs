//! Requests to the store thread, from any thread but the tick's. Each waits a bounded time.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::error::{Cause, StoreError};
use super::report::{Ledger, StoreReport};
use super::schema::Cut;
use super::snapshots::{SnapshotInfo, check_name};
use super::worker::{CutJob, Job, Reply};

/// What the store thread shares with its clients. The lock is never held during I/O.
pub(super) struct Shared {
    pub path: PathBuf,
    /// How long anyone waits for the store thread.
    pub patience: Duration,
    pub ledger: Mutex<Ledger>,
    /// The last cut is on offer.
    pub closing: AtomicBool,
    /// No cut will come any more.
    pub abandoned: AtomicBool,
}

impl Shared {
    pub fn new(path: &Path, patience: Duration, ledger: Ledger) -> Arc<Self> {
        let (closing, abandoned) = Default::default();
        Arc::new(Self { path: path.into(), patience, ledger: Mutex::new(ledger), closing, abandoned })
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A handle on an open store.
#[derive(Clone)]
pub struct Client {
    pub(super) shared: Arc<Shared>,
    pub(super) jobs: SyncSender<Job>,
}

impl Client {
    /// The report so far. It answers at once, even if the disk does not.
    pub fn report(&self) -> StoreReport {
        self.shared.ledger().report_at(Instant::now())
    }

    /// Takes a checkpoint at the next offer. Returns its tick count once it is durable.
    pub fn checkpoint(&self) -> Result<u64, StoreError> {
        self.cut(None)
    }

    /// Saves the state at the next offer under `name`, in place of any snapshot of that name.
    /// Returns its tick count once it is durable. Regions are no part of a snapshot.
    pub fn save_snapshot(&self, name: &str) -> Result<u64, StoreError> {
        check_name(name).map_err(|cause| cause.at(&self.shared.path))?;
        self.cut(Some(name.into()))
    }

    /// Reads a snapshot.
    pub fn load_snapshot(&self, name: &str) -> Result<Cut, StoreError> {
        self.ask(|reply| Job::Load(name.into(), reply))
    }

    /// The snapshots, by name.
    pub fn snapshots(&self) -> Result<Vec<SnapshotInfo>, StoreError> {
        self.ask(Job::List)
    }

    /// Overwrites a snapshot with zeros, and returns once that is durable.
    pub fn delete_snapshot(&self, name: &str) -> Result<(), StoreError> {
        self.ask(|reply| Job::Delete(name.into(), reply))
    }

    fn cut(&self, name: Option<String>) -> Result<u64, StoreError> {
        let expires = Instant::now() + self.shared.patience;
        self.ask(|reply| Job::Cut(CutJob { name, expires, reply }))
    }

    fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T, StoreError> {
        let (reply, answer) = mpsc::sync_channel(1);
        let sent = self.jobs.try_send(job(reply)).ok();
        let answer = sent.and_then(|()| answer.recv_timeout(self.shared.patience).ok());
        answer.unwrap_or(Err(Cause::Unanswered)).map_err(|cause| cause.at(&self.shared.path))
    }
}
