//! The tick thread's life around its loop: claiming a core, arming the guards, and reading them.
//!
//! The thread starts before there is anything to run, so that what the system refuses is known, and can
//! be said, before a store is opened or a sensor read.

use std::ffi::c_int;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use super::handle::RaiseOnDrop;
use super::tick::Ticker;
use crate::sys::{clock, heap, memory, sched, seccomp};
use crate::trace::Tracer;
use crate::{Error, ErrorKind, Guarantees};

/// What the thread is to ask the system for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    /// The CPU that the user named.
    pub(super) cpu: Option<usize>,
    pub(super) priority: Option<u8>,
}

/// What the guards saw during the loop.
#[derive(Debug, Default)]
pub(super) struct Guards {
    pub(super) allocations: u64,
    pub(super) page_faults: u64,
    /// Whether the kernel moved any pages, of any process, meanwhile.
    pub(super) pages_moved: bool,
    pub(super) system_call: Option<c_int>,
    pub(super) memory_locked: bool,
    /// Why a strict loop did not start.
    pub(super) refusal: Option<io::Error>,
}

/// Carries one value to another thread. Unlike a channel, it makes the same heap calls whichever thread
/// comes first, so that tools that count them from outside the process see no noise.
struct Letter<T>(OnceLock<Mutex<Option<T>>>);

impl<T> Default for Letter<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Letter<T> {
    /// Only the first call counts.
    fn send(&self, value: Option<T>) {
        let _ = self.0.set(Mutex::new(value));
    }

    fn wait(&self) -> Option<T> {
        self.0.wait().lock().ok()?.take()
    }
}

/// What was granted, and each guarantee that was refused, with its remedy.
pub(super) type Grant = (Guarantees, Vec<String>);

#[derive(Default)]
struct Mail {
    grant: Letter<Result<Grant, Error>>,
    work: Letter<Box<Ticker>>,
    ended: Letter<thread::Result<Ended>>,
    dismissal: Letter<()>,
}

/// A tick thread that waits for its work. Dropping this ends it.
///
/// It outlives the run's other threads. `std` keeps a tree of all threads, so the heap calls that one
/// makes as it ends depend on how many are left.
pub(super) struct TickThread {
    mail: Arc<Mail>,
    thread: Option<JoinHandle<()>>,
}

type Ended = (Box<Ticker>, Guards);

impl TickThread {
    pub(super) fn start(claim: Claim) -> Result<(Self, Grant), Error> {
        let mail = Arc::new(Mail::default());
        let theirs = mail.clone();
        let builder = thread::Builder::new().name("tick".into()).stack_size(4 * memory::STACK_BYTES);
        let thread = builder.spawn(move || {
            let grant = claim.make();
            let was_locked = grant.as_ref().is_ok_and(|(guarantees, _)| guarantees.memory_locked);
            theirs.grant.send(Some(grant));
            let Some(mut ticker) = theirs.work.wait() else { return };
            let guards = catch_unwind(AssertUnwindSafe(|| guarded_run(&mut ticker, was_locked)));
            theirs.ended.send(Some(guards.map(|guards| (ticker, guards))));
            theirs.dismissal.wait();
        });
        let started = Self { thread: Some(thread.map_err(super::cannot_spawn)?), mail };
        let grant = started.mail.grant.wait().expect("the thread sends its grant")?;
        Ok((started, grant))
    }

    /// Runs the loop to its end, once.
    pub(super) fn run(&self, ticker: Box<Ticker>) -> Ended {
        let migrations = memory::migrations();
        self.mail.work.send(Some(ticker));
        let ended = self.mail.ended.wait().expect("the thread runs once");
        let (ticker, guards) = ended.unwrap_or_else(|panic| resume_unwind(panic));
        (ticker, Guards { pages_moved: memory::migrations() != migrations, ..guards })
    }
}

impl Drop for TickThread {
    fn drop(&mut self) {
        self.mail.work.send(None);
        self.mail.dismissal.send(None);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Claim {
    fn make(self) -> Result<Grant, Error> {
        let (mut guarantees, mut missing) = (Guarantees::default(), Vec::new());
        let _ = sched::block_signals();
        sched::lower_timer_slack();
        let (isolated, allowed) = (sched::isolated_cpus(), sched::allowed_cpus());
        // Low CPUs take most interrupts.
        let mut choices = self.cpu.iter().chain(isolated.iter().rev()).chain(allowed.iter().rev()).copied();
        guarantees.cpu = choices.find(|&cpu| sched::confine(&[cpu]).is_ok());
        guarantees.isolated = guarantees.cpu.is_some_and(|cpu| isolated.contains(&cpu));
        if let Some(cpu) = self.cpu.filter(|&cpu| guarantees.cpu != Some(cpu)) {
            let usable: Vec<_> = allowed.iter().chain(&isolated).map(usize::to_string).collect();
            let message = format!("cannot run on CPU {cpu}; choose one of {} with --cpu", usable.join(", "));
            return Err(Error::new(ErrorKind::Usage, message));
        }
        if guarantees.cpu.is_none() {
            missing.push("the tick thread is not pinned: allow sched_setaffinity in this sandbox".into());
        }
        if let Some(priority) = self.priority {
            match sched::set_fifo(priority) {
                Ok(()) => guarantees.priority = Some(priority),
                Err(error) => missing.push(format!(
                    "SCHED_FIFO was refused, so other programs can delay a tick: {error}; \
                     grant CAP_SYS_NICE, or raise `ulimit -r` to {priority}"
                )),
            }
        }
        match memory::lock() {
            Ok(()) => guarantees.memory_locked = true,
            Err(error) => missing.push(not_locked(&error)),
        }
        Ok((guarantees, missing))
    }
}

fn not_locked(error: &io::Error) -> String {
    format!(
        "memory is not locked, so a shortage can make a tick fault: {error}; \
         grant CAP_IPC_LOCK, or set `ulimit -l unlimited`"
    )
}

fn guarded_run(ticker: &mut Ticker, was_locked: bool) -> Guards {
    let _teardown = seccomp::Teardown;
    let signals = ticker.signals.clone();
    let _done = RaiseOnDrop(&signals.ticks_done);
    ticker.tracer.iter().for_each(Tracer::introduce);
    // Locking again takes in what was mapped since the thread started.
    let locked = memory::lock();
    let mut guards = Guards { memory_locked: locked.is_ok(), ..Guards::default() };
    memory::touch_code();
    memory::touch_stack();
    if ticker.strict {
        let filter = |error| io::Error::other(format!("the seccomp filter was refused: {error}"));
        let outgrown = locked.err().filter(|_| was_locked).map(|error| io::Error::other(not_locked(&error)));
        guards.refusal = outgrown.or_else(|| seccomp::confine().map_err(filter).err());
        if guards.refusal.is_some() {
            return guards;
        }
    }
    ticker.engine.warm_up();
    // The clock's code and data are in pages of their own.
    clock::nap(0);

    let (page_faults, allocations) = (memory::faults(), heap::calls());
    ticker.tracer.iter().for_each(|tracer| tracer.begin(page_faults));
    signals.warm.raise();
    ticker.run();
    guards.allocations = heap::calls() - allocations;
    guards.page_faults = memory::faults() - page_faults;
    guards.system_call = seccomp::violation();
    signals.ticks_done.raise();
    ticker.tracer.iter().for_each(Tracer::linger);
    guards
}

impl Guards {
    /// The error that a strict run ends with, if a guard was tripped.
    pub(super) fn breach(&self) -> Option<Error> {
        if let Some(refusal) = &self.refusal {
            return Some(super::strict_refusal(&[refusal.to_string()]));
        }
        let breaches = [
            self.system_call
                .map(|number| format!("tried system call {number}, which its seccomp filter forbids")),
            (self.allocations > 0).then(|| format!("called the allocator {} times", self.allocations)),
            (self.page_faults > 0).then(|| format!("took {} page faults", self.page_faults)),
        ];
        let breaches: Vec<_> = breaches.into_iter().flatten().collect();
        let message = format!("the strict run failed: the tick thread {}", breaches.join(", and "));
        (!breaches.is_empty()).then(|| Error::new(ErrorKind::Timing, message))
    }
}
