//! The store thread: it borrows checkpoints from the tick thread, writes them, and serves requests.
//!
//! The tick thread wakes nobody, so while the buffer is away this thread polls for it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, mem};

use tickwell_disk::DynDisk;

use super::checkpointer::{Buffer, Lender};
use super::client::{Job, Purpose, Reply, Shared};
use super::erase::erase_past;
use super::error::Cause;
use super::schedule::Schedule;
use super::schema::{Checkpoint, Image, Schema};
use super::snapshots::Snapshots;
use super::volume::Volume;

/// Polls for the buffer start at the first gap, and slow down to the second if no tick comes.
const POLL: [Duration; 2] = [Duration::from_micros(500), Duration::from_millis(20)];

/// How often it looks whether the tick thread is in a hurry.
const HURRY_POLL: Duration = Duration::from_millis(10);

/// How often the last checkpoint is tried: enough to pass over one bad slot.
const LAST_TRIES: usize = 4;

/// A request that waits for the tick thread's next offer.
type Waiting = (Purpose, Reply<u64>);

pub(crate) struct Worker {
    pub shared: Arc<Shared>,
    pub disk: Box<DynDisk>,
    pub volume: Volume,
    /// Read when first needed, which keeps a restart quick.
    pub snapshots: Option<Snapshots>,
    pub schema: Schema,
    pub initial: Checkpoint,
    /// What a restart would find. `None` after a failure, which may have left either state.
    pub durable: Option<Image>,
    pub image: Image,
    pub schedule: Schedule,
    pub start: Instant,
    pub may_hurry: bool,
}

/// The buffer's stay with the tick thread.
struct Loan {
    since: Instant,
    /// The last time that the buffer was seen to be away: the checkpoint is no older.
    away_at: Instant,
    checkpoint: bool,
    jobs: Vec<Waiting>,
}

impl Worker {
    pub fn run(&mut self, jobs: &Receiver<Job>, mut lender: Lender) {
        let mut loan: Option<Loan> = None;
        let mut waiting: Vec<Waiting> = Vec::new();
        while !self.shared.abandoned.load(Ordering::Acquire) {
            let now = Instant::now();
            if loan.is_some()
                && let Some(buffer) = lender.collect()
            {
                self.shared.progress().held_up_since = None;
                loan.take().into_iter().for_each(|loan| self.take_in(buffer, loan));
                if buffer.last {
                    return;
                }
                continue;
            }
            let is_hurried = loan.is_none() && lender.take_hurry();
            let due = if is_hurried { now } else { self.start + self.schedule.due() };
            let wanted = now >= due || !waiting.is_empty() || self.shared.closing.load(Ordering::Acquire);
            if wanted && loan.is_none() {
                lender.lend();
                loan = Some(Loan {
                    since: now,
                    away_at: now,
                    checkpoint: now >= due,
                    jobs: mem::take(&mut waiting),
                });
            }
            let patience = loan.as_mut().map_or(due.saturating_duration_since(now), |loan| {
                if lender.is_all_lent() {
                    loan.away_at = now;
                }
                if lender.is_held_up() {
                    self.shared.progress().held_up_since.get_or_insert(now);
                }
                (now - loan.since).clamp(POLL[0], POLL[1])
            });
            waiting.retain(|(_, reply)| !reply.is_withdrawn());
            match jobs.recv_timeout(if self.may_hurry { patience.min(HURRY_POLL) } else { patience }) {
                Ok(job) => waiting.extend(self.serve(job)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Gives the job back if it needs a checkpoint. A job whose caller has given up is dropped.
    fn serve(&mut self, job: Job) -> Option<Waiting> {
        match job {
            Job::Wake => {}
            Job::Save(purpose, reply) => return Some((purpose, reply)),
            Job::List(reply) => reply.serve(|| self.with_snapshots(|all, _, _| Ok(all.list()))),
            Job::Delete(name, reply) => {
                reply.serve(|| {
                    self.with_snapshots(|all, disk, volume| all.delete(disk, &volume.layout, &name))
                });
            }
            Job::Load(name, reply) => reply.serve(|| {
                let image = self.with_snapshots(|all, disk, volume| all.load(disk, &volume.layout, &name))?;
                let mut checkpoint = self.initial.clone();
                self.schema.unpack(&image, &mut checkpoint);
                Ok(checkpoint)
            }),
        }
        None
    }

    fn with_snapshots<T>(
        &mut self,
        work: impl FnOnce(&mut Snapshots, &mut DynDisk, &Volume) -> Result<T, Cause>,
    ) -> Result<T, Cause> {
        let began = self.begin();
        let disk = &mut *self.disk;
        let snapshots = self.snapshots.get_or_insert_with(|| Snapshots::read(disk, &self.volume.layout));
        let result = work(snapshots, disk, &self.volume);
        self.end(began);
        result
    }

    /// Does all that a returned checkpoint was wanted for.
    fn take_in(&mut self, buffer: &mut Buffer, mut loan: Loan) {
        loan.jobs.retain(|(_, reply)| !reply.is_withdrawn());
        self.schema.pack(&buffer.checkpoint, &mut self.image);
        let tick = self.image.tick;
        let mut outcome = Ok(());
        let is_asked = loan.jobs.iter().any(|(purpose, _)| !matches!(purpose, Purpose::Snapshot(_)));
        if loan.checkpoint || buffer.last || is_asked {
            self.schedule.taken(loan.away_at - self.start);
            for _ in 0..if buffer.last { LAST_TRIES } else { 1 } {
                outcome = self.checkpoint(buffer, loan.away_at);
                if outcome.is_ok() {
                    break;
                }
            }
        }
        for (purpose, reply) in loan.jobs {
            reply.serve(|| {
                match (purpose, &outcome) {
                    (Purpose::Snapshot(name), _) => {
                        let image = self.image.clone();
                        self.with_snapshots(|all, disk, volume| all.save(disk, volume, &name, &image))?;
                    }
                    (_, Err(error)) => Err(io::Error::new(error.kind(), error.to_string()))?,
                    (Purpose::Checkpoint, Ok(())) => {}
                    (Purpose::Erase(erasure), Ok(())) => {
                        let (began, image) = (self.begin(), self.image.clone());
                        let result =
                            erase_past(&mut *self.disk, &mut self.volume, image, &buffer.pages, &erasure);
                        (self.durable, self.snapshots) = (None, None);
                        self.end(began);
                        result?;
                    }
                }
                Ok(tick)
            });
        }
        if buffer.last {
            let mut progress = self.shared.progress();
            progress.settle(Instant::now());
            progress.report.saved = Some(outcome.is_ok());
            progress.closed = true;
        }
    }

    /// Makes `self.image` and the buffer's pages durable, unless they are already.
    fn checkpoint(&mut self, buffer: &mut Buffer, taken_at: Instant) -> io::Result<()> {
        let unchanged = buffer.changed.is_empty() && self.durable.as_ref() == Some(&self.image);
        let mut slow = false;
        if !unchanged {
            let began = self.begin();
            let result =
                self.volume.commit(&mut *self.disk, &self.image, &buffer.pages, buffer.changed.sorted());
            if let Err(error) = result {
                self.end(began);
                self.durable = None;
                let report = &mut self.shared.progress().report;
                report.checkpoints_failed += 1;
                report.last_error = Some(error.to_string());
                report.trouble = Some(format!("checkpoints are failing: {error}"));
                if error.kind() == io::ErrorKind::NotFound {
                    report.durable_tick = 0;
                }
                return Err(error);
            }
            self.schedule.sample(self.disk.bytes_written() - began.1);
            self.end(began);
            slow = began.0.elapsed() > self.shared.progress().stall;
            buffer.changed.clear();
            let durable = self.durable.get_or_insert_default();
            Image { tick: durable.tick, counters: durable.counters, latch: durable.latch, .. } = self.image;
            durable.values.clone_from(&self.image.values);
        }
        let mut progress = self.shared.progress();
        progress.settle(Instant::now());
        progress.durable_at = taken_at;
        // A disk that stalls on every write has not recovered between them.
        progress.report.trouble.take_if(|_| !slow);
        progress.report.durable_tick = self.image.tick;
        progress.report.checkpoints_written += u64::from(!unchanged);
        Ok(())
    }

    /// Marks the disk as busy. Returns the time and the bytes written so far.
    pub fn begin(&self) -> (Instant, u64) {
        let now = Instant::now();
        self.shared.progress().busy_since = Some(now);
        (now, self.disk.bytes_written())
    }

    /// Books what the disk has done since [`Self::begin`].
    pub fn end(&mut self, (began, bytes_before): (Instant, u64)) {
        self.schedule.charge(began - self.start, self.disk.bytes_written() - bytes_before);
        let backend = self.disk.backend();
        let mut progress = self.shared.progress();
        progress.settle(Instant::now());
        progress.gap = self.schedule.gap();
        let report = &mut progress.report;
        (report.backend, report.direct, report.fallback) =
            (backend.name.into(), backend.direct, backend.fallback.map(String::from));
        report.bytes_written = self.disk.bytes_written();
        report.wear_bytes_per_day = self.schedule.bytes_per_day();
        report.lifetime_bytes = self.volume.lifetime_bytes(&*self.disk);
    }
}
