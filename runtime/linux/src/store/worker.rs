//! The store thread: it borrows cuts from the tick thread, writes them, and serves requests.
//!
//! The tick thread wakes nobody, so while the parcel is away this thread polls for it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, mem};

use super::client::{Reply, Shared};
use super::disk::Disk;
use super::error::Cause;
use super::schedule::Schedule;
use super::schema::{Cut, Image, Schema};
use super::scrub::scrub;
use super::snapshots::{SnapshotInfo, Snapshots};
use super::tap::{Lender, Parcel};
use super::volume::Volume;

/// Polls for the parcel start at the first gap, and slow down to the second if no tick comes.
const POLL: [Duration; 2] = [Duration::from_micros(500), Duration::from_millis(20)];

/// How often the last checkpoint is tried: enough to pass over one bad slot.
const LAST_TRIES: usize = 4;

pub(super) enum Job {
    /// Look at the shared flags.
    Wake,
    Cut(CutJob),
    Load(String, Reply<Cut>),
    List(Reply<Vec<SnapshotInfo>>),
    Delete(String, Reply<()>),
}

/// A checkpoint, or a snapshot if it has a name, of a state no older than the request.
pub(super) struct CutJob {
    pub name: Option<String>,
    /// Whether the checkpoint is to be all that is left.
    pub erases: bool,
    pub reply: Reply<u64>,
}

pub(super) struct Worker {
    pub shared: Arc<Shared>,
    pub disk: Box<dyn Disk>,
    pub volume: Volume,
    /// Read when first needed, which keeps a restart quick.
    pub snapshots: Option<Snapshots>,
    pub schema: Schema,
    pub initial: Cut,
    /// What a restart would find. `None` after a failure, which may have left either state.
    pub durable: Option<Image>,
    pub image: Image,
    pub schedule: Schedule,
    pub start: Instant,
}

/// The parcel's stay with the tick thread.
struct Loan {
    since: Instant,
    /// The last time that the parcel was seen to be away: the cut is no older.
    away_at: Instant,
    checkpoint: bool,
    jobs: Vec<CutJob>,
}

impl Worker {
    pub fn run(&mut self, jobs: &Receiver<Job>, mut lender: Lender, parcel: Box<Parcel>) {
        let mut home = Some(parcel);
        let mut loan: Option<Loan> = None;
        let mut waiting: Vec<CutJob> = Vec::new();
        while !self.shared.abandoned.load(Ordering::Acquire) {
            let now = Instant::now();
            if let Ok(mut parcel) = lender.returned.pop() {
                if let Some(loan) = loan.take() {
                    self.take_in(&mut parcel, loan);
                }
                if parcel.last {
                    return;
                }
                home = Some(parcel);
                continue;
            }
            let due = self.start + self.schedule.due();
            let wanted = now >= due || !waiting.is_empty() || self.shared.closing.load(Ordering::Acquire);
            if let Some(parcel) = home.take_if(|_| wanted) {
                home = lender.lend.push(parcel).err().map(|rtrb::PushError::Full(parcel)| parcel);
                loan = Some(Loan {
                    since: now,
                    away_at: now,
                    checkpoint: now >= due,
                    jobs: mem::take(&mut waiting),
                });
            }
            let patience = loan.as_mut().map_or(due.saturating_duration_since(now), |loan| {
                loan.away_at = now;
                (now - loan.since).clamp(POLL[0], POLL[1])
            });
            waiting.retain(|job| !job.reply.is_withdrawn());
            match jobs.recv_timeout(patience) {
                Ok(job) => waiting.extend(self.serve(job)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Gives the job back if it needs a cut. A job whose caller has given up is dropped.
    fn serve(&mut self, job: Job) -> Option<CutJob> {
        match job {
            Job::Wake => {}
            Job::Cut(job) => return Some(job),
            Job::List(reply) => reply.serve(|| self.with_snapshots(|all, _, _| Ok(all.list()))),
            Job::Delete(name, reply) => {
                reply.serve(|| {
                    self.with_snapshots(|all, disk, volume| all.delete(disk, &volume.layout, &name))
                });
            }
            Job::Load(name, reply) => reply.serve(|| {
                let image = self.with_snapshots(|all, disk, volume| all.load(disk, &volume.layout, &name))?;
                let mut cut = self.initial.clone();
                self.schema.unpack(&image, &mut cut);
                Ok(cut)
            }),
        }
        None
    }

    fn with_snapshots<T>(
        &mut self,
        work: impl FnOnce(&mut Snapshots, &mut dyn Disk, &Volume) -> Result<T, Cause>,
    ) -> Result<T, Cause> {
        let began = self.begin();
        let disk = &mut *self.disk;
        let snapshots = self.snapshots.get_or_insert_with(|| Snapshots::read(disk, &self.volume.layout));
        let result = work(snapshots, disk, &self.volume);
        self.end(began);
        result
    }

    /// Does all that a returned cut was wanted for.
    fn take_in(&mut self, parcel: &mut Parcel, mut loan: Loan) {
        loan.jobs.retain(|job| !job.reply.is_withdrawn());
        self.schema.pack(&parcel.cut, &mut self.image);
        let tick = self.image.tick;
        let mut outcome = Ok(());
        if loan.checkpoint || parcel.last || loan.jobs.iter().any(|job| job.name.is_none()) {
            self.schedule.cut(loan.away_at - self.start);
            for _ in 0..if parcel.last { LAST_TRIES } else { 1 } {
                outcome = self.checkpoint(parcel, loan.away_at);
                if outcome.is_ok() {
                    break;
                }
            }
        }
        for CutJob { name, erases, reply } in loan.jobs {
            reply.serve(|| match (&name, &outcome) {
                (Some(name), _) => {
                    let image = self.image.clone();
                    self.with_snapshots(|all, disk, volume| all.save(disk, volume, name, &image))
                        .map(|()| tick)
                }
                (None, Ok(())) if erases => {
                    let began = self.begin();
                    let result = scrub(&mut *self.disk, &mut self.volume, &self.image, &parcel.pages);
                    self.end(began);
                    Ok(result.map(|()| tick)?)
                }
                (None, Ok(())) => Ok(tick),
                (None, Err(error)) => Err(io::Error::new(error.kind(), error.to_string()).into()),
            });
        }
        if parcel.last {
            let mut ledger = self.shared.ledger();
            ledger.settle(Instant::now());
            ledger.report.saved = Some(outcome.is_ok());
            ledger.closed = true;
        }
    }

    /// Makes `self.image` and the parcel's pages durable, unless they are already.
    fn checkpoint(&mut self, parcel: &mut Parcel, taken_at: Instant) -> io::Result<()> {
        let unchanged = parcel.changed.is_empty() && self.durable.as_ref() == Some(&self.image);
        let mut slow = false;
        if !unchanged {
            let began = self.begin();
            let result =
                self.volume.commit(&mut *self.disk, &self.image, &parcel.pages, parcel.changed.sorted());
            if let Err(error) = result {
                self.end(began);
                self.durable = None;
                let report = &mut self.shared.ledger().report;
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
            slow = began.0.elapsed() > self.shared.ledger().stall;
            parcel.changed.clear();
            let durable = self.durable.get_or_insert_default();
            (durable.tick, durable.counters) = (self.image.tick, self.image.counters);
            durable.values.clone_from(&self.image.values);
        }
        let mut ledger = self.shared.ledger();
        ledger.settle(Instant::now());
        ledger.durable_at = taken_at;
        // A disk that stalls on every write has not recovered between them.
        ledger.report.trouble.take_if(|_| !slow);
        ledger.report.durable_tick = self.image.tick;
        ledger.report.checkpoints_written += u64::from(!unchanged);
        Ok(())
    }

    /// Marks the disk as busy. Returns the time and the bytes written so far.
    pub fn begin(&self) -> (Instant, u64) {
        let now = Instant::now();
        self.shared.ledger().busy_since = Some(now);
        (now, self.disk.bytes_written())
    }

    /// Books what the disk has done since [`Self::begin`].
    pub fn end(&mut self, (began, bytes_before): (Instant, u64)) {
        self.schedule.charge(began - self.start, self.disk.bytes_written() - bytes_before);
        let backend = self.disk.backend();
        let mut ledger = self.shared.ledger();
        ledger.settle(Instant::now());
        ledger.gap = self.schedule.gap();
        let report = &mut ledger.report;
        (report.backend, report.direct, report.fallback) =
            (backend.name.into(), backend.direct, backend.fallback);
        report.bytes_written = self.disk.bytes_written();
        report.wear_bytes_per_day = self.schedule.bytes_per_day();
        report.lifetime_bytes = self.volume.lifetime_bytes(&*self.disk);
    }
}
