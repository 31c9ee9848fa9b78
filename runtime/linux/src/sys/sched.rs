//! Which core a thread runs on, and at what priority. Every setting is read back.

use std::{fs, io, mem, ptr};

use core_affinity::CoreId;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, Pid, gettid, sched_setaffinity};

use super::{checked, memory};

/// The CPUs that the calling thread may use, by number. Isolated ones are normally not among them.
pub(crate) fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().into_iter().map(|core| core.id).collect()
}

/// The CPUs that the kernel keeps other work away from.
pub(crate) fn isolated_cpus() -> Vec<usize> {
    parse_cpus(&fs::read_to_string("/sys/devices/system/cpu/isolated").unwrap_or_default())
}

/// Reads a list such as `1,4-7`.
pub(crate) fn parse_cpus(list: &str) -> Vec<usize> {
    let span = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(span).flatten().collect()
}

fn set_affinity(thread: Option<Pid>, cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(thread, &set)?)
}

/// Pins the calling thread to the CPU of this number, and says whether the kernel has.
pub(crate) fn pin(cpu: usize) -> bool {
    // The id is the kernel's number. A place in the library's list is not, since that leaves isolated CPUs out.
    cpu < CpuSet::MAX_CPU && core_affinity::set_for_current(CoreId { id: cpu }) && allowed_cpus() == [cpu]
}

/// Confines the calling thread to `cpus`.
pub(crate) fn confine(cpus: &[usize]) -> io::Result<()> {
    set_affinity(None, cpus)?;
    if allowed_cpus() == cpus { Ok(()) } else { Err(io::Error::other("the kernel chose other CPUs")) }
}

/// Confines every thread of this process to `cpus`.
pub(crate) fn confine_process(cpus: &[usize]) {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    // It fails for a thread that has just ended.
    threads
        .filter_map(|thread| Pid::from_raw(thread.file_name().to_str()?.parse().ok()?))
        .for_each(|thread| _ = set_affinity(Some(thread), cpus));
}

/// Keeps a thread, and those that it starts, on some CPUs until this is dropped.
#[derive(Debug)]
pub(crate) struct Confinement {
    thread: Pid,
    before: Vec<usize>,
}

impl Confinement {
    /// Confines the calling thread, as far as the kernel lets it.
    pub(crate) fn new(cpus: &[usize]) -> Self {
        let before = allowed_cpus();
        let _ = confine(cpus);
        Self { thread: gettid(), before }
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        let _ = set_affinity(Some(self.thread), &self.before);
    }
}

/// Gives the calling thread a SCHED_FIFO priority from 1 to 99.
pub(crate) fn set_fifo(priority: u8) -> io::Result<()> {
    // SAFETY: `sched_param` is plain integers, and the pointers are valid for the calls.
    let (status, policy, found) = unsafe {
        let (mut param, mut policy): (libc::sched_param, _) = (mem::zeroed(), 0);
        param.sched_priority = priority.into();
        let status = libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &param);
        // The C library would answer from its own record, and musl has no wrappers for these calls.
        if libc::syscall(libc::SYS_sched_getparam, 0, &mut param) == 0 {
            policy = libc::syscall(libc::SYS_sched_getscheduler, 0);
        }
        (status, policy, param.sched_priority)
    };
    match status {
        0 if policy == libc::c_long::from(libc::SCHED_FIFO) && found == i32::from(priority) => Ok(()),
        0 => Err(io::Error::other("the kernel chose another policy")),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// As [`set_fifo`], or else at the highest priority that `ulimit -r` allows, if any.
pub(crate) fn raise_priority(priority: u8) {
    let allowed = || getrlimit(Resource::Rtprio).current.unwrap_or(u64::MAX).min(priority.into()) as u8;
    _ = set_fifo(priority).or_else(|_| set_fifo(allowed()));
}

/// Makes the calling thread give way to others of normal priority: by `nice`, or else whenever one can run.
pub(crate) fn give_way(nice: Option<i32>) {
    // SAFETY: `sched_param` is plain integers, and the pointer is valid for the call. Both calls take 0 for the
    // calling thread alone.
    unsafe {
        let param: libc::sched_param = mem::zeroed();
        match nice {
            Some(nice) => _ = libc::setpriority(libc::PRIO_PROCESS, 0, nice),
            None => _ = libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_IDLE, &param),
        }
    }
}

/// Keeps signals, other programs and a shortage of memory from holding up the calling thread, as far as
/// that is allowed: it blocks signals, takes a SCHED_FIFO `priority`, and locks the process's memory.
pub fn shield_thread(priority: u8) {
    _ = block_signals();
    raise_priority(priority);
    lower_timer_slack();
    _ = memory::lock();
}

/// Stops the kernel from delaying the calling thread's wake-ups by 50 µs to batch them.
pub(crate) fn lower_timer_slack() {
    let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZeroU64::MIN));
}

/// Leaves signals to the other threads, but for those that the calling thread itself causes.
pub(crate) fn block_signals() -> io::Result<()> {
    // SAFETY: `sigset_t` is plain integers, and the pointers are valid or null as the calls allow.
    checked(unsafe {
        let mut set: libc::sigset_t = mem::zeroed();
        libc::sigfillset(&mut set);
        for signal in [libc::SIGSYS, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::sigdelset(&mut set, signal);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &set, ptr::null_mut())
    })
}

/// The signals on which a program should stop its run: SIGINT, SIGTERM, and SIGHUP unless `nohup` has it ignored.
pub fn stop_signals() -> impl Iterator<Item = libc::c_int> {
    [libc::SIGINT, libc::SIGTERM].into_iter().chain((!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP))
}

/// Whether the process ignores `signal`, as `nohup` has it do for SIGHUP.
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zero is a valid `sigaction`, and with no new action the call only writes the present one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_are_read_by_number() {
        assert_eq!(parse_cpus("1,4-6\n"), [1, 4, 5, 6]);
        assert!(parse_cpus("\n").is_empty());
    }

    #[test]
    fn a_confinement_ends_when_dropped() {
        let all = allowed_cpus();
        let confinement = Confinement::new(&all[..1]);
        assert_eq!(allowed_cpus(), all[..1]);
        drop(confinement);
        assert_eq!(allowed_cpus(), all);
        assert!(!pin(usize::MAX) && pin(all[0]));
        assert_eq!(allowed_cpus(), all[..1]);
    }
}
