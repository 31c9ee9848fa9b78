//! Opening a store for a running app, and closing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use tickwell_bundle::StoreSettings;
use tickwell_disk::{Access, DynDisk, FileDisk, Observer, Operation, ram, step_aside};

use crate::checkpointer::{Checkpointer, Lender, Share};
use crate::client::{Client, Job, Shared};
use crate::error::{Cause, StoreError};
use crate::mount::{Mounted, OnMismatch, Spec, mount};
use crate::records::RecordIndex;
use crate::regions::Regions;
use crate::report::{Progress, StoreReport};
use crate::schedule::Schedule;
use crate::schema::{Checkpoint, Image, Schema};
use crate::worker::Worker;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
pub(crate) const DEFAULT_GENERATIONS: u32 = 4;
pub(crate) const DEFAULT_SNAPSHOTS: u32 = 4;

/// How long a request or the last checkpoint waits for the disk.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often the end of a run looks for the buffer.
const CLOSING_POLL: Duration = Duration::from_micros(200);
/// How long a write may take before the report calls it a stall.
const STALL: Duration = Duration::from_secs(2);
/// The rate of a slow card, at which large state earns more patience.
const SLOW_BYTES_PER_SECOND: u64 = 4 << 20;
/// How many requests may queue. One more is refused.
const QUEUED_JOBS: usize = 16;
/// How many copies of the small state an open store holds at most.
const STATE_COPIES: usize = 7;
const STACK_BYTES: usize = 256 << 10;

/// How to open a store.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The app's `[store]` settings.
    pub settings: StoreSettings,
    /// What to do with another model's state.
    pub on_mismatch: OnMismatch,
    /// The CPUs for the store thread and io_uring's workers. Empty means any.
    pub cpus: Vec<usize>,
    /// The absolute folder of the run's flight record, which the store is to [remember](RecordIndex).
    pub record_folder: Option<PathBuf>,
    /// Whether its thread looks out for [`Checkpointer::hurry`].
    pub may_hurry: bool,
}

/// A store that has just been opened.
pub struct Opened {
    /// Its thread.
    pub store: Store,
    /// The tick thread's end.
    pub checkpointer: Checkpointer,
    /// The end of each other task.
    pub others: Vec<Checkpointer>,
    /// The state to start from. It is durable.
    pub checkpoint: Checkpoint,
    /// Whether that came from an earlier run.
    pub resumed: bool,
    /// Whether a checkpoint that may be newer is damaged.
    pub is_damaged: bool,
    /// What the user should be told.
    pub warnings: Vec<String>,
}

/// An open store and its thread. Dropping it stops the thread without a last checkpoint.
pub struct Store {
    client: Client,
    /// Gets one message, with any warning, when the thread is ready. It is cut off once the disk is closed.
    life: Receiver<Option<String>>,
    /// When to stop waiting for the thread, once it has been told to end.
    deadline: Option<Instant>,
    observer: Observer,
    id: Option<u64>,
}

impl Store {
    /// Opens or creates the store at `path`, fills `regions` from it, and starts its thread. `initial` is the
    /// state of a first run, and gives the sizes of every checkpoint.
    pub fn open(
        path: &Path,
        schema: &Schema,
        first: (Checkpoint, &mut Regions),
        options: &Options,
    ) -> Result<Opened, StoreError> {
        Self::open_shared(path, schema, first, &mut [], options)
    }

    /// As [`Self::open`], for an app of several tasks. `regions` are the first task's, and so is whatever in a
    /// checkpoint is in no other's share.
    pub fn open_shared(
        path: &Path,
        schema: &Schema,
        (initial, regions): (Checkpoint, &mut Regions),
        shares: &mut [Share<'_>],
        options: &Options,
    ) -> Result<Opened, StoreError> {
        let open = || {
            let state_bytes = size_of::<f32>() * (initial.state.len() + initial.extra.len());
            let shared: usize = shares.iter().map(|share| 2 * share.regions.pages().len()).sum();
            ram::check((regions.pages().len() + shared + STATE_COPIES * state_bytes) as u64)?;
            let disk = FileDisk::open(path, Access::Create).map_err(Cause::Open)?;
            let (observer, disk) = (disk.observer(), Box::new(disk));
            let mut opened =
                Self::open_on(disk, path, schema.sorted(), (initial, regions, shares), options, PATIENCE)?;
            opened.store.observer = observer;
            Ok(opened)
        };
        open().map_err(|cause: Cause| cause.at(path))
    }

    pub(crate) fn open_on(
        mut disk: Box<DynDisk>,
        path: &Path,
        schema: Schema,
        (initial, regions, shares): (Checkpoint, &mut Regions, &mut [Share<'_>]),
        Options { settings, on_mismatch, cpus, record_folder, may_hurry }: &Options,
        patience: Duration,
    ) -> Result<Opened, Cause> {
        if !schema.fits(&initial) {
            return Err(Cause::Request(
                "a tensor lies outside the app's state; compile the app again".into(),
            ));
        }
        let mut first = Image::default();
        schema.pack(&initial, &mut first);
        let spec = Spec {
            catalog: &schema.catalog(),
            initial: &first,
            generations: settings.generations.unwrap_or(DEFAULT_GENERATIONS),
            snapshots: settings.snapshots.unwrap_or(DEFAULT_SNAPSHOTS),
            on_mismatch: *on_mismatch,
        };
        let Mounted { volume, image, pages, resumed, is_damaged, mut warnings } = mount(&mut *disk, &spec)?;
        let id = record_folder.as_ref().map(|folder| RecordIndex::add(&mut *disk, folder)).transpose()?;
        let mut checkpoint = initial.clone();
        schema.unpack(&image, &mut checkpoint);
        let record_bytes = volume.layout.geometry.record_bytes() as u64;
        let schedule = schedule(settings, record_bytes, &mut warnings);
        let slowness = Duration::from_secs((record_bytes + pages.len() as u64) / SLOW_BYTES_PER_SECOND);
        let (lender, mut others) = Lender::new((&checkpoint, regions), shares, pages);
        let start = Instant::now();
        let progress = Progress::new(image.tick, start, schedule.gap(), STALL.min(patience) + slowness);
        let shared = Shared::new(path, patience + slowness, progress);
        let worker = Worker {
            shared,
            disk,
            volume,
            snapshots: None,
            schema,
            initial,
            durable: Some(image),
            image: first,
            schedule,
            start,
            may_hurry: *may_hurry,
        };
        let mut store = Self::spawn(worker, cpus.clone(), |worker, jobs| worker.run(jobs, lender))?;
        store.id = id;
        warnings.extend(store.life.recv().ok().flatten());
        if let Some(reason) = store.client.report().fallback {
            warnings.push(format!("io_uring is not available ({reason}); using pwrite, which is as safe"));
        }
        let warnings =
            warnings.iter().map(|warning| format!("store {}: {warning}", path.display())).collect();
        Ok(Opened {
            store,
            checkpointer: others.remove(0),
            others,
            checkpoint,
            resumed,
            is_damaged,
            warnings,
        })
    }

    fn spawn(
        mut worker: Worker,
        cpus: Vec<usize>,
        run: impl FnOnce(&mut Worker, &Receiver<Job>) + Send + 'static,
    ) -> Result<Self, Cause> {
        let (jobs, queue) = mpsc::sync_channel(QUEUED_JOBS);
        let (alive, life) = mpsc::sync_channel(1);
        let client = Client { shared: Arc::clone(&worker.shared), jobs };
        thread::Builder::new().name("store".into()).stack_size(STACK_BYTES).spawn(move || {
            let refused = step_aside(&cpus).err();
            worker.disk.attach(&cpus);
            worker.end(worker.begin());
            let _ =
                alive.send(refused.map(|error| format!("its thread cannot move to CPUs {cpus:?}: {error}")));
            run(&mut worker, &queue);
            // The lock must be free by the time that `alive` goes.
            drop(worker);
        })?;
        Ok(Self { client, life, deadline: None, observer: Observer::default(), id: None })
    }

    /// Has `observe` told of each later write and flush, on the store's thread.
    pub fn observe(&self, observe: impl Fn(Operation) + Send + Sync + 'static) {
        let _ = self.observer.set(Box::new(observe));
    }

    /// What the run's flight record is to call this store, if it was opened with a `record_folder`.
    pub fn id(&self) -> Option<u64> {
        self.id
    }

    /// A handle for requests and reports.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Takes a last checkpoint, waits a bounded time for its flush, and closes the store.
    /// [`StoreReport::saved`] says whether that worked.
    pub fn finish(
        self,
        checkpointer: Checkpointer,
        regions: &mut Regions,
        fill: impl FnOnce(&mut Checkpoint),
    ) -> StoreReport {
        // With no other task to wait for, the first checkpoint is the last.
        let mut fill = Some(fill);
        let once = |last: &mut Checkpoint| fill.take().map_or((), |fill| fill(last));
        self.finish_shared(vec![(checkpointer, regions, once)])
    }

    /// As [`Self::finish`], with each task's end of the store, its regions, and what fills its share.
    pub fn finish_shared(
        mut self,
        mut tasks: Vec<(Checkpointer, &mut Regions, impl FnMut(&mut Checkpoint))>,
    ) -> StoreReport {
        let deadline = *self.deadline.insert(Instant::now() + self.client.shared.patience);
        self.signal(&self.client.shared.closing);
        // Some tasks may have had their part in a checkpoint already. That is finished first, and then comes the last.
        while !self.has_ended_by(Instant::now() + CLOSING_POLL) && Instant::now() < deadline {
            for (checkpointer, regions, fill) in &mut tasks {
                let Some(mut buffer) = checkpointer.catch_up(regions, usize::MAX) else { continue };
                fill(&mut buffer.checkpoint);
                buffer.last = true;
                checkpointer.send(buffer);
                self.signal(&self.client.shared.closing);
            }
        }
        if !self.has_ended_by(deadline) {
            let waited = self.client.shared.patience;
            self.client.shared.progress().report.last_error =
                Some(format!("the disk did not answer in {waited:?}"));
        }
        self.client.shared.progress().report.saved.get_or_insert(false);
        self.client.report()
    }

    fn signal(&self, flag: &AtomicBool) {
        flag.store(true, Ordering::Release);
        // If the queue is full, the thread has reason enough to wake.
        let _ = self.client.jobs.try_send(Job::Wake);
    }

    fn has_ended_by(&self, deadline: Instant) -> bool {
        self.life.recv_timeout(deadline.saturating_duration_since(Instant::now()))
            != Err(RecvTimeoutError::Timeout)
    }
}

/// Warns if the budget, and not the interval, will set the pace.
fn schedule(settings: &StoreSettings, record_bytes: u64, warnings: &mut Vec<String>) -> Schedule {
    let interval = settings.interval_ns.map_or(DEFAULT_INTERVAL, Duration::from_nanos);
    let schedule = Schedule::new(interval, settings.bytes_per_day, record_bytes);
    if schedule.gap() > interval {
        warnings.push(format!(
            "`bytes_per_day` allows a checkpoint of {record_bytes} bytes only every {:.1?}; \
             raise it to lose less at a power cut",
            schedule.gap()
        ));
    }
    schedule
}

impl Drop for Store {
    fn drop(&mut self) {
        self.signal(&self.client.shared.abandoned);
        // A thread that is stuck in the kernel is left there. It owns all that the kernel may read.
        self.has_ended_by(self.deadline.unwrap_or_else(|| Instant::now() + self.client.shared.patience));
    }
}

/// Where the memory filesystem of the store at `store` lies, unless it is given a place of its own.
pub fn volume_beside(store: &Path) -> PathBuf {
    store.canonicalize().unwrap_or_else(|_| store.into()).with_added_extension("fs")
}
