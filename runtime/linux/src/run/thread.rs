//! The tick thread's life around its loop: claiming a core, arming the guards, and reading them.
//!
//! The thread starts before there is anything to run, so that what the system refuses is known, and can
//! be said, before a store is opened or a sensor read.

use std::ffi::c_int;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use super::tick::Ticker;
use crate::error::{Error, ErrorKind};
use crate::handle::RaiseOnDrop;
use crate::summary::Guarantees;
use crate::sys::cores::{self, Core};
use crate::sys::faults::{self, FaultLog};
use crate::sys::{clock, heap, memory, sched, seccomp};
use crate::trace::Tracer;

/// How much nicer each task is than the one before, where it shares a core without SCHED_FIFO.
const NICENESS: usize = 3;

/// What the thread is to ask the system for.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    /// The CPU that the user named.
    pub(super) cpu: Option<usize>,
    /// Those that faster tasks have, the main task's first, and those that the user named for any.
    pub(super) avoided: Vec<usize>,
    pub(super) priority: Option<u8>,
    /// The number of its task, and what the main one was granted.
    pub(super) rank: usize,
    pub(super) main: Option<Guarantees>,
    /// The one CPU that is left for the threads of sensors and files, if it is to give way to them there.
    pub(super) last_cpu: Option<usize>,
}

/// What the guards saw during the loop.
#[derive(Debug, Default)]
pub(super) struct Guards {
    pub(super) allocations: u64,
    pub(super) page_faults: u64,
    pub(super) kernel_page_faults: u64,
    /// Where the faults were. It tells the kernel's from the rest, and only another thread can free it.
    pub(super) fault_log: Option<FaultLog>,
    pub(super) logged: Range<usize>,
    pub(super) system_call: Option<c_int>,
    pub(super) memory_locked: bool,
    /// Why a strict loop did not start.
    pub(super) refusal: Option<io::Error>,
}

/// Carries one value to another thread. Unlike a channel, it makes the same heap calls whichever thread
/// comes first, so that tools that count them from outside the process see no noise.
struct Oneshot<T>(OnceLock<Mutex<Option<T>>>);

impl<T> Default for Oneshot<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Oneshot<T> {
    /// Only the first call counts.
    fn send(&self, value: Option<T>) {
        let _ = self.0.set(Mutex::new(value));
    }

    fn wait(&self) -> Option<T> {
        self.0.wait().lock().ok()?.take()
    }
}

/// What the thread was granted.
pub(super) struct Grant {
    pub(super) guarantees: Guarantees,
    /// Each guarantee that was refused, with its remedy.
    pub(super) missing: Vec<String>,
    /// Whether other ticks had its core first, and whether that is the claim's `last_cpu`.
    pub(super) is_shared: bool,
    pub(super) is_crowded: bool,
    core: Option<Core>,
}

#[derive(Default)]
struct Channels {
    grant: Oneshot<Result<Grant, Error>>,
    work: Oneshot<Box<Ticker>>,
    ended: Oneshot<thread::Result<Ended>>,
    dismissal: Oneshot<()>,
}

/// A tick thread that waits for its work. Dropping this ends it.
///
/// It outlives the run's other threads. `std` keeps a tree of all threads, so the heap calls that one
/// makes as it ends depend on how many are left.
pub(super) struct TickThread {
    channels: Arc<Channels>,
    thread: Option<JoinHandle<()>>,
    core: Option<Core>,
}

type Ended = (Box<Ticker>, Guards);

impl TickThread {
    /// Starts it, and gives what it was granted.
    pub(super) fn spawn(claim: Claim) -> Result<(Self, Grant), Error> {
        let channels = Arc::new(Channels::default());
        let theirs = channels.clone();
        let builder = thread::Builder::new().name("tick".into()).stack_size(4 * memory::STACK_BYTES);
        let thread = builder.spawn(move || {
            let grant = claim.make();
            let was_locked = grant.as_ref().is_ok_and(|grant| grant.guarantees.memory_locked);
            theirs.grant.send(Some(grant));
            // The kernel takes some milliseconds over this, while the store is being opened.
            let log = FaultLog::open().ok();
            let Some(mut ticker) = theirs.work.wait() else { return };
            let guards = catch_unwind(AssertUnwindSafe(|| guarded_run(&mut ticker, was_locked, log)));
            theirs.ended.send(Some(guards.map(|guards| (ticker, guards))));
            theirs.dismissal.wait();
        });
        let mut started = Self { thread: Some(thread.map_err(Error::no_thread)?), channels, core: None };
        let mut grant = started.channels.grant.wait().expect("the thread sends its grant")?;
        started.core = grant.core.take();
        Ok((started, grant))
    }

    /// Starts the loop, once.
    pub(super) fn begin(&self, ticker: Box<Ticker>) {
        self.channels.work.send(Some(ticker));
    }

    /// Waits for its end.
    pub(super) fn end(&self) -> Ended {
        let ended = self.channels.ended.wait().expect("the thread runs once");
        let (ticker, mut guards) = ended.unwrap_or_else(|panic| resume_unwind(panic));
        if let Some(log) = guards.fault_log.take() {
            guards.kernel_page_faults =
                guards.page_faults - log.own(guards.logged.clone(), guards.page_faults);
            guards.page_faults -= guards.kernel_page_faults;
        }
        (ticker, guards)
    }
}

impl Drop for TickThread {
    fn drop(&mut self) {
        self.channels.work.send(None);
        self.channels.dismissal.send(None);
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
        let all = || isolated.iter().rev().chain(allowed.iter().rev()).copied();
        let choices = || {
            let free: Vec<_> = all().filter(|cpu| !self.avoided.contains(cpu)).collect();
            let main = self.main.and_then(|main| main.cpu);
            if free.is_empty() { cores::left_by(main.as_slice(), all().collect()) } else { free }
        };
        let core = cores::take(self.cpu.map_or_else(choices, |cpu| vec![cpu]));
        guarantees.cpu = core.as_ref().map(|core| core.cpu);
        guarantees.isolated = guarantees.cpu.is_some_and(|cpu| isolated.contains(&cpu));
        if let Some(cpu) = self.cpu.filter(|&cpu| guarantees.cpu != Some(cpu)) {
            let usable: Vec<_> = allowed.iter().chain(&isolated).map(usize::to_string).collect();
            let message = format!("cannot run on CPU {cpu}; choose one of {} with --cpu", usable.join(", "));
            return Err(Error::new(ErrorKind::Usage, message));
        }
        if guarantees.cpu.is_none() {
            missing.push("the tick thread is not pinned: allow sched_setaffinity in this sandbox".into());
        }
        let is_shared = core.as_ref().is_some_and(|core| core.is_shared);
        let is_crowded = guarantees.cpu.is_some() && guarantees.cpu == self.last_cpu;
        if let Some(priority) = self.priority.filter(|_| !is_crowded) {
            match sched::set_fifo(priority) {
                Ok(()) => guarantees.priority = Some(priority),
                Err(error) => missing.push(format!(
                    "SCHED_FIFO was refused, so other programs can delay a tick: {error}; \
                     grant CAP_SYS_NICE, or raise `ulimit -r` to {priority}"
                )),
            }
        }
        let has_company =
            is_crowded || guarantees.cpu.is_some_and(|cpu| self.avoided.contains(&cpu) && is_shared);
        if let Some(main) =
            self.main.filter(|_| has_company && self.priority.is_some() && guarantees.priority.is_none())
        {
            // Niceness alone would let it finish its time slice before a tick of the main task could start.
            let is_in_the_way = main.cpu == guarantees.cpu && main.priority.is_none();
            sched::give_way((!is_in_the_way).then_some((NICENESS * self.rank) as i32));
        }
        match memory::lock() {
            Ok(()) => guarantees.memory_locked = true,
            Err(error) => missing.push(not_locked(&error)),
        }
        Ok(Grant { guarantees, missing, is_shared, is_crowded, core })
    }
}

fn not_locked(error: &io::Error) -> String {
    format!(
        "memory is not locked, so a shortage can make a tick fault: {error}; \
         grant CAP_IPC_LOCK, or set `ulimit -l unlimited`"
    )
}

fn guarded_run(ticker: &mut Ticker, was_locked: bool, log: Option<FaultLog>) -> Guards {
    let _teardown = seccomp::Teardown;
    let signals = ticker.signals.clone();
    // The end of one task is the end of all.
    let _done = (RaiseOnDrop(&signals.ticks_done), RaiseOnDrop(&signals.stop));
    ticker.tracer.iter().for_each(Tracer::introduce);
    // Locking again takes in what was mapped since the thread started.
    let locked = memory::lock();
    let mut guards = Guards { memory_locked: locked.is_ok(), ..Guards::default() };
    memory::touch_code();
    memory::touch_stack();
    guards.fault_log = log.and_then(|log| log.start().ok());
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
    signals.bell.wait(0);

    let logged = || guards.fault_log.as_ref().map_or(0, FaultLog::len);
    let (first_logged, page_faults, allocations) = (logged(), faults::total(), heap::calls());
    ticker.tracer.iter().for_each(|tracer| tracer.begin(page_faults));
    signals.warm.raise();
    ticker.run();
    guards.allocations = heap::calls() - allocations;
    guards.page_faults = faults::total() - page_faults;
    guards.logged = first_logged..logged();
    guards.system_call = seccomp::violation();
    signals.ticks_done.raise();
    signals.stop.raise();
    ticker.ring();
    ticker.tracer.iter().for_each(Tracer::linger);
    guards
}

pub(super) fn strict_refusal(missing: &[String]) -> Error {
    let message = format!("a strict run needs every guarantee, but\n  {}", missing.join("\n  "));
    Error::new(ErrorKind::System, message)
}

impl Guards {
    /// The error that a strict run ends with, if a guard was tripped.
    pub(super) fn breach(&self) -> Option<Error> {
        if let Some(refusal) = &self.refusal {
            return Some(strict_refusal(&[refusal.to_string()]));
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
