//! The store: state that outlives the process and the power supply.
//!
//! A restart finds one whole cut, never older than the reported `durable_tick`, and the tick thread
//! never waits for any of it. docs/store.md gives the reasons and docs/store-format.md the bytes.
//!
//! From the bottom: `disk` is what a medium owes, `file` and `uring` are the real one, `format` is
//! the bytes, and `labels`, `volume`, `pages`, `snapshots` and `mount` order the writes. Those
//! have no threads, so the simulator runs them as they are. `tap` and `worker` are the two threads.

mod client;
mod disk;
pub(crate) mod edit;
mod error;
mod file;
mod format;
mod labels;
pub mod medium;
mod mount;
pub mod offline;
mod pages;
mod regions;
mod report;
mod schedule;
mod schema;
mod scrub;
mod snapshots;
mod tap;
#[cfg(test)]
mod tests;
mod timed;
mod uring;
mod volume;
mod worker;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

pub use client::Client;
pub use error::StoreError;
pub use format::{LABEL_MAGIC, LABEL_OFFSETS};
pub use mount::OnMismatch;
pub use regions::Regions;
pub use report::StoreReport;
pub use schema::{COUNTERS, Catalog, Cut, RegionSpec, Schema, Tensor};
pub use snapshots::SnapshotInfo;
pub use tap::Tap;
use tickwell_bundle::StoreSettings;

use client::Shared;
use disk::Disk;
use error::Cause;
use file::{Access, FileDisk, Tuning};
use mount::{Mounted, Wanted, mount};
use report::Ledger;
use schedule::Schedule;
use schema::Image;
use timed::Timed;
use worker::{Job, Worker};

use crate::trace::Reporter;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
const DEFAULT_GENERATIONS: u32 = 4;
const DEFAULT_SNAPSHOTS: u32 = 4;

/// How long a request or the last checkpoint waits for the disk.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a write may take before the report calls it a stall.
const STALL: Duration = Duration::from_secs(2);
/// The rate of a slow card, at which large state earns more patience.
const SLOW_BYTES_PER_SECOND: u64 = 4 << 20;
/// How many requests may queue. One more is refused.
const QUEUED_JOBS: usize = 16;
const STACK_BYTES: usize = 256 << 10;

/// How to open a store.
#[derive(Clone, Debug)]
pub struct Options {
    /// The app's `[store]` settings.
    pub settings: StoreSettings,
    /// What to do with another model's state.
    pub on_mismatch: OnMismatch,
    /// The CPUs for the store thread and io_uring's workers. Empty means any.
    pub cpus: Vec<usize>,
}

/// A store that has just been opened.
pub struct Opened {
    /// Its thread.
    pub store: Store,
    /// The tick thread's end.
    pub tap: Tap,
    /// The state to start from. It is durable.
    pub cut: Cut,
    /// The regions that go with it.
    pub regions: Regions,
    /// Whether that came from an earlier run.
    pub resumed: bool,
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
    trace: Arc<OnceLock<Reporter>>,
}

impl Store {
    /// Opens or creates the store at `path`, and starts its thread. `initial` is the state of a
    /// first run, and gives the sizes of every cut.
    pub fn open(path: &Path, schema: &Schema, initial: Cut, options: &Options) -> Result<Opened, StoreError> {
        Tuning::from_environment()
            .and_then(|tuning| FileDisk::open(path, Access::Create, tuning))
            .and_then(|disk| Self::open_on(Box::new(disk), path, schema.sorted(), initial, options, PATIENCE))
            .map_err(|cause| cause.at(path))
    }

    fn open_on(
        mut disk: Box<dyn Disk>,
        path: &Path,
        schema: Schema,
        initial: Cut,
        Options { settings, on_mismatch, cpus }: &Options,
        patience: Duration,
    ) -> Result<Opened, Cause> {
        if !schema.fits(&initial) {
            return Err(Cause::Request(
                "a tensor lies outside the app's state; compile the app again".into(),
            ));
        }
        let mut first = Image::default();
        schema.pack(&initial, &mut first);
        let wanted = Wanted {
            catalog: &schema.catalog(),
            initial: &first,
            generations: settings.generations.unwrap_or(DEFAULT_GENERATIONS),
            snapshots: settings.snapshots.unwrap_or(DEFAULT_SNAPSHOTS),
            on_mismatch: *on_mismatch,
        };
        let Mounted { volume, image, pages, resumed, mut warnings } = mount(&mut *disk, &wanted)?;
        let mut cut = initial.clone();
        schema.unpack(&image, &mut cut);
        let record_bytes = volume.layout.geometry.record_bytes() as u64;
        let schedule = schedule(settings, record_bytes, &mut warnings);
        let slowness = Duration::from_secs((record_bytes + pages.len() as u64) / SLOW_BYTES_PER_SECOND);
        let regions = Regions::holding(&schema.regions, &pages)?;
        let (tap, lender, parcel) = Tap::new(cut.clone(), pages);
        let start = Instant::now();
        let ledger = Ledger::new(image.tick, start, schedule.gap(), STALL.min(patience) + slowness);
        let shared = Shared::new(path, patience + slowness, ledger);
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
        };
        let store = Self::spawn(worker, cpus.clone(), |worker, jobs| worker.run(jobs, lender, parcel))?;
        warnings.extend(store.life.recv().ok().flatten());
        if let Some(reason) = store.client.report().fallback {
            warnings.push(format!("io_uring is not available ({reason}); using pwrite, which is as safe"));
        }
        let warnings =
            warnings.iter().map(|warning| format!("store {}: {warning}", path.display())).collect();
        Ok(Opened { store, tap, cut, regions, resumed, warnings })
    }

    fn spawn(
        mut worker: Worker,
        cpus: Vec<usize>,
        run: impl FnOnce(&mut Worker, &Receiver<Job>) + Send + 'static,
    ) -> Result<Self, Cause> {
        let trace = Arc::<OnceLock<_>>::default();
        worker.disk = Box::new(Timed { disk: worker.disk, trace: trace.clone() });
        let (jobs, queue) = mpsc::sync_channel(QUEUED_JOBS);
        let (alive, life) = mpsc::sync_channel(1);
        let client = Client { shared: Arc::clone(&worker.shared), jobs };
        thread::Builder::new().name("store".into()).stack_size(STACK_BYTES).spawn(move || {
            let refused = uring::step_aside(&cpus).err();
            worker.disk.attach(&cpus);
            worker.end(worker.begin());
            let _ =
                alive.send(refused.map(|error| format!("its thread cannot move to CPUs {cpus:?}: {error}")));
            run(&mut worker, &queue);
            // The lock must be free by the time that `alive` goes.
            drop(worker);
        })?;
        Ok(Self { client, life, deadline: None, trace })
    }

    /// Has each later write and flush reported to a trace.
    pub(crate) fn report_to(&self, trace: Reporter) {
        let _ = self.trace.set(trace);
    }

    /// A handle for requests and reports.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Takes a last checkpoint, waits a bounded time for its flush, and closes the store.
    /// [`StoreReport::saved`] says whether that worked.
    pub fn finish(mut self, mut tap: Tap, regions: &mut Regions, fill: impl FnOnce(&mut Cut)) -> StoreReport {
        let deadline = *self.deadline.insert(Instant::now() + self.client.shared.patience);
        self.signal(&self.client.shared.closing);
        let parcel = loop {
            match tap.catch_up(regions, usize::MAX) {
                None if Instant::now() < deadline => thread::sleep(Duration::from_micros(200)),
                parcel => break parcel,
            }
        };
        if let Some(mut parcel) = parcel {
            fill(&mut parcel.cut);
            parcel.last = true;
            tap.send(parcel);
            self.signal(&self.client.shared.closing);
        }
        if !self.has_ended_by(deadline) {
            let waited = self.client.shared.patience;
            self.client.shared.ledger().report.last_error =
                Some(format!("the disk did not answer in {waited:?}"));
        }
        self.client.shared.ledger().report.saved.get_or_insert(false);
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
