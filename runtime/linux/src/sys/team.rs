//! A team of pinned cores for one step.
//!
//! The leader publishes a job, and then takes its parts as the helpers do: from one counter. So it waits only for
//! parts that have been started, and a helper that is asleep or late costs its share of the speed and nothing else.
//! The leader takes parts from the first on and the helpers from the last, so that a core mostly reads what it wrote in
//! the job before. Helpers spin while jobs keep coming, and sleep when they stop.

use std::cell::UnsafeCell;
use std::hint::spin_loop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use tickwell_plan::Cores;

use super::cores::{self, Core};
use super::{clock, memory, sched};
use crate::error::{Error, ErrorKind};

/// How long a helper spins after its last part, if it must then be woken; and after a step, if it naps.
const JOB_PATIENCE_NS: u64 = 2_000_000;
const STEP_PATIENCE_NS: u64 = 2_000;
/// The most that a tick's helper is late for a step.
const NAP_NS: u64 = 50_000;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// A cache line to itself, so that spinning on one counter does not slow the other.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

/// What the leader and its helpers share.
struct Job {
    /// Written only while `unfinished` is zero, and read only by whoever has taken a part.
    work: UnsafeCell<Work<'static>>,
    untaken: Counter,
    unfinished: Counter,
    /// The first of the parts that helpers have taken.
    tail: Counter,
    in_step: AtomicBool,
    panicked: AtomicBool,
    dismissed: AtomicBool,
}

// SAFETY: the counters order every access to `work`, as its comment says.
unsafe impl Sync for Job {}

impl Job {
    /// Does the part that `next` gives, if any is left.
    fn help(&self, next: impl FnOnce() -> usize) -> bool {
        if self.untaken.0.fetch_update(AcqRel, Acquire, |left| left.checked_sub(1)).is_err() {
            return false;
        }
        // SAFETY: this part is unfinished, so the leader is inside `run`, and neither changes nor frees the work.
        let work = unsafe { *self.work.get() };
        if catch_unwind(AssertUnwindSafe(|| work(next()))).is_err() {
            self.panicked.store(true, Relaxed);
        }
        self.unfinished.0.fetch_sub(1, Release);
        true
    }

    /// A helper's life. It spins in a step and for `patience_ns` after its last part, and then calls `rest`.
    fn serve(&self, patience_ns: u64, rest: fn()) {
        while !self.dismissed.load(Relaxed) {
            let mut busy_ns = clock::now_ns();
            loop {
                let has_helped = self.help(|| self.tail.0.fetch_sub(1, Relaxed) - 1);
                let now_ns = clock::now_ns();
                if has_helped || self.in_step.load(Relaxed) {
                    busy_ns = now_ns;
                } else if now_ns - busy_ns > patience_ns {
                    break;
                }
                spin_loop();
            }
            rest();
        }
    }
}

/// The calling thread and some helpers, each pinned to a core of its own.
pub struct Team {
    job: Arc<Job>,
    helpers: Vec<(JoinHandle<()>, Option<Core>)>,
    /// Whether a job is running. A second leader meanwhile works alone.
    is_led: AtomicBool,
}

impl Team {
    /// Pins the calling thread and `count - 1` helpers. It prefers cores on which no app has its ticks, and low ones,
    /// since apps take the high ones first.
    pub fn new(count: usize) -> Result<Self, Error> {
        let mut cpus = sched::allowed_cpus();
        cpus.sort_by_cached_key(|&cpu| cores::runs_on(cpu));
        if count == 0 || count > cpus.len() {
            let message = format!("cannot use {count} cores; this process may run on 1 to {}", cpus.len());
            return Err(Error::new(ErrorKind::Usage, message));
        }
        let mut team = Self::alone();
        for &cpu in &cpus[1..count] {
            let claim = move || {
                sched::pin(cpu);
                None
            };
            team.add(claim, JOB_PATIENCE_NS, thread::park)?;
        }
        sched::pin(cpus[0]);
        Ok(team)
    }

    /// A team without helpers.
    pub(crate) fn alone() -> Self {
        let job = Job {
            work: UnsafeCell::new(&|_| {}),
            untaken: Counter::default(),
            unfinished: Counter::default(),
            tail: Counter::default(),
            in_step: AtomicBool::new(false),
            panicked: AtomicBool::new(false),
            dismissed: AtomicBool::new(false),
        };
        Self { job: Arc::new(job), helpers: Vec::new(), is_led: AtomicBool::new(false) }
    }

    /// Adds a helper for a tick thread, which may not call the system to wake it. So it looks for a step between naps.
    pub(crate) fn add_for_ticks(&mut self, cpu: usize, priority: Option<u8>) -> Result<(), Error> {
        let claim = move || {
            sched::lower_timer_slack();
            memory::touch_stack();
            let core = cores::take(vec![cpu]);
            // Unpinned, it could keep a tick thread from its core.
            let _ = priority.filter(|_| core.is_some()).map(sched::set_fifo);
            core
        };
        self.add(claim, STEP_PATIENCE_NS, || clock::nap(NAP_NS))
    }

    fn add(
        &mut self,
        claim: impl FnOnce() -> Option<Core> + Send + 'static,
        patience_ns: u64,
        rest: fn(),
    ) -> Result<(), Error> {
        let (job, (claimed, core)) = (self.job.clone(), mpsc::channel());
        let builder = thread::Builder::new().name("helper".into()).stack_size(2 * memory::STACK_BYTES);
        let helper = builder.spawn(move || {
            let _ = sched::block_signals();
            let _ = claimed.send(claim());
            job.serve(patience_ns, rest);
        });
        self.helpers.push((helper.map_err(Error::no_thread)?, core.recv().ok().flatten()));
        Ok(())
    }

    /// Keeps the helpers spinning for as long as `step` takes.
    #[inline]
    pub(crate) fn step<T>(&self, step: impl FnOnce() -> T) -> T {
        self.job.in_step.store(true, Relaxed);
        let result = step();
        self.job.in_step.store(false, Relaxed);
        result
    }
}

// SAFETY: the counter lets out as many parts as there are, so the two ends never cross, and `run` returns only when it has seen all of them finished.
unsafe impl Cores for Team {
    fn count(&self) -> usize {
        self.helpers.len() + 1
    }

    fn run(&self, parts: usize, work: Work<'_>) {
        if parts == 1 || self.helpers.is_empty() || self.is_led.swap(true, Acquire) {
            return (0..parts).for_each(work);
        }
        let job = &*self.job;
        // SAFETY: no part is unfinished, so nobody reads the cell, and nobody will once this call has returned.
        unsafe { *job.work.get() = std::mem::transmute::<Work<'_>, Work<'static>>(work) };
        job.unfinished.0.store(parts, Relaxed);
        job.tail.0.store(parts, Relaxed);
        job.untaken.0.store(parts, Release);
        (0..parts).all(|part| job.help(|| part));
        while job.unfinished.0.load(Acquire) != 0 {
            spin_loop();
        }
        self.is_led.store(false, Release);
        assert!(!job.panicked.load(Relaxed), "a part of a job panicked");
    }

    fn wake(&self) {
        self.helpers.iter().for_each(|(helper, _)| helper.thread().unpark());
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.job.dismissed.store(true, Relaxed);
        self.wake();
        self.helpers.drain(..).for_each(|(helper, _)| _ = helper.join());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn unpinned(helpers: usize) -> Team {
        let mut team = Team::alone();
        (0..helpers).for_each(|_| team.add(|| None, JOB_PATIENCE_NS, thread::park).unwrap());
        team
    }

    #[test]
    fn each_part_is_done_once_before_a_job_returns() {
        let team = unpinned(2);
        for parts in (0..40).cycle().take(4000) {
            team.wake();
            let done: Vec<_> = (0..parts).map(|_| AtomicUsize::new(0)).collect();
            team.run(parts, &|part| _ = done[part].fetch_add(1, Relaxed));
            assert!(done.iter().all(|count| count.load(Relaxed) == 1));
        }
    }

    #[test]
    fn a_sleeping_helper_joins_in_when_woken() {
        let (team, both) = (unpinned(1), Barrier::new(2));
        clock::nap(3 * JOB_PATIENCE_NS);
        let helper = team.helpers[0].0.thread();
        team.run(2, &|_| {
            helper.unpark();
            both.wait();
        });
    }

    #[test]
    fn a_ticks_helper_joins_a_step_unasked() {
        let (mut team, both) = (Team::alone(), Barrier::new(2));
        team.add_for_ticks(sched::allowed_cpus()[0], None).unwrap();
        clock::nap(10 * NAP_NS);
        team.step(|| team.run(2, &|_| _ = both.wait()));
    }

    #[test]
    fn a_team_is_pinned_and_no_larger_than_the_machine() {
        let cpus = sched::allowed_cpus().len();
        assert!(Team::new(cpus + 1).is_err_and(|error| error.to_string().contains(&format!("1 to {cpus}"))));
        assert_eq!(Team::new(cpus).unwrap().count(), cpus);
        assert_eq!(sched::allowed_cpus().len(), 1);
    }
}
