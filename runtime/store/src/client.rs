//! Requests to the store thread, from any thread but the tick's. Each waits a bounded time.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::erase::Erasure;
use super::error::{Cause, StoreError};
use super::report::{Progress, StoreReport};
use super::schema::Checkpoint;
use super::snapshots::{SnapshotInfo, check_name};

/// How often a caller that holds the checkpointer makes an offer while it waits.
const OFFER_GAP: Duration = Duration::from_micros(200);

pub(crate) enum Job {
    /// Look at the shared flags.
    Wake,
    Save(Purpose, Reply<u64>),
    Load(String, Reply<Checkpoint>),
    List(Reply<Vec<SnapshotInfo>>),
    Delete(String, Reply<()>),
}

/// What to do with a state that is no older than the request.
pub(crate) enum Purpose {
    Checkpoint,
    Snapshot(String),
    /// A checkpoint that is to be all that is left.
    Erase(Erasure),
}

/// The way back to a caller.
pub(crate) struct Reply<T> {
    answer: SyncSender<Result<T, Cause>>,
    /// Set by the store thread as it begins the request, or by the caller as it gives up. The first wins.
    taken: Arc<AtomicBool>,
}

impl<T> Reply<T> {
    /// Whether the caller has given up a request that is not yet begun.
    pub fn is_withdrawn(&self) -> bool {
        self.taken.load(Ordering::Acquire)
    }

    /// Does the work and sends its result, unless the caller has given up.
    pub fn serve(self, work: impl FnOnce() -> Result<T, Cause>) {
        if !self.taken.swap(true, Ordering::AcqRel) {
            let _ = self.answer.send(work());
        }
    }
}

/// What the store thread shares with its clients. The lock is never held during I/O.
pub(crate) struct Shared {
    pub path: PathBuf,
    /// How long anyone waits for the store thread.
    pub patience: Duration,
    pub progress: Mutex<Progress>,
    /// The last checkpoint is on offer.
    pub closing: AtomicBool,
    /// No checkpoint will come any more.
    pub abandoned: AtomicBool,
}

impl Shared {
    pub fn new(path: &Path, patience: Duration, progress: Progress) -> Arc<Self> {
        let (closing, abandoned) = Default::default();
        Arc::new(Self { path: path.into(), patience, progress: Mutex::new(progress), closing, abandoned })
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A handle on an open store.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    pub(crate) jobs: SyncSender<Job>,
}

impl Client {
    /// The path that the store was opened by.
    pub fn path(&self) -> &Path {
        &self.shared.path
    }

    /// The report so far. It answers at once, even if the disk does not.
    pub fn report(&self) -> StoreReport {
        self.shared.progress().report_at(Instant::now())
    }

    /// Takes a checkpoint at the next offer, or counts the last one if the store closes. Returns its tick count once
    /// it is durable.
    pub fn checkpoint(&self) -> Result<u64, StoreError> {
        self.ask(|reply| Job::Save(Purpose::Checkpoint, reply)).or_else(|error| match self.report() {
            StoreReport { saved: Some(true), durable_tick, .. } => Ok(durable_tick),
            _ => Err(error),
        })
    }

    /// As [`Self::checkpoint`], and then overwrites all that the disk holds of older ones. The snapshots
    /// stay, without what `erasure` takes out of them.
    pub fn erase_past(&self, erasure: Erasure) -> Result<u64, StoreError> {
        self.ask(|reply| Job::Save(Purpose::Erase(erasure), reply))
    }

    /// As [`Self::checkpoint`], for the thread that holds the checkpointer. `offer` is called again and again.
    pub fn checkpoint_offering(&self, offer: impl FnMut()) -> Result<u64, StoreError> {
        self.ask_doing(|reply| Job::Save(Purpose::Checkpoint, reply), OFFER_GAP, offer)
    }

    /// Saves the state at the next offer under `name`, in place of any snapshot of that name.
    /// Returns its tick count once it is durable. Regions are no part of a snapshot.
    pub fn save_snapshot(&self, name: &str) -> Result<u64, StoreError> {
        check_name(name).map_err(|cause| cause.at(&self.shared.path))?;
        self.ask(|reply| Job::Save(Purpose::Snapshot(name.into()), reply))
    }

    /// As [`Self::save_snapshot`], for the thread that holds the checkpointer. `offer` is called again and again.
    pub fn save_snapshot_offering(&self, name: &str, offer: impl FnMut()) -> Result<u64, StoreError> {
        check_name(name).map_err(|cause| cause.at(&self.shared.path))?;
        self.ask_doing(|reply| Job::Save(Purpose::Snapshot(name.into()), reply), OFFER_GAP, offer)
    }

    /// Reads a snapshot.
    pub fn load_snapshot(&self, name: &str) -> Result<Checkpoint, StoreError> {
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

    fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T, StoreError> {
        self.ask_doing(job, self.shared.patience, || {})
    }

    /// Waits for the answer, and does `chore` after each `gap` without one.
    fn ask_doing<T>(
        &self,
        job: impl FnOnce(Reply<T>) -> Job,
        gap: Duration,
        mut chore: impl FnMut(),
    ) -> Result<T, StoreError> {
        let ((answer, answered), taken) = (mpsc::sync_channel(1), Arc::<AtomicBool>::default());
        let deadline = Instant::now() + self.shared.patience;
        // A job that the queue refuses is dropped, which ends the wait.
        let _ = self.jobs.try_send(job(Reply { answer, taken: taken.clone() }));
        let result = loop {
            match answered.recv_timeout(gap) {
                Ok(result) => break result,
                Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => chore(),
                Err(_) if taken.swap(true, Ordering::AcqRel) => break Err(Cause::Unfinished),
                Err(_) => break Err(Cause::Unanswered),
            }
        };
        result.map_err(|cause| cause.at(&self.shared.path))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("path", &self.shared.path).finish_non_exhaustive()
    }
}
