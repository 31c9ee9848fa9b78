//! Choosing a core for a tick thread, so that two apps share one only if they must.
//!
//! A run holds a socket whose abstract name has its core's number. The kernel frees the name however the
//! process ends, and every user sees it. Nothing is ever sent to it.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;
use std::{fs, io, thread};

use super::sched;

/// How many runs on one core can be told apart.
const SEATS: usize = 16;
const YIELDING_NICE: i32 = 10;

/// The core that a thread is pinned to. Other runs avoid it until this is dropped.
#[derive(Debug)]
pub(crate) struct Core {
    pub(crate) cpu: usize,
    /// Whether another run had it first.
    pub(crate) is_shared: bool,
    _seat: Option<UnixDatagram>,
}

fn name(cpu: usize, seat: usize) -> io::Result<SocketAddr> {
    // On the stack, so that the tick thread's calls to the heap do not depend on what else is running.
    let name: heapless::String<64> =
        heapless::format!("tickwell/cpu/{cpu}/{seat}").map_err(io::Error::other)?;
    SocketAddr::from_abstract_name(name.as_bytes())
}

/// How many runs have their tick threads on `cpu`.
pub fn runs_on(cpu: usize) -> usize {
    let Ok(probe) = UnixDatagram::unbound() else { return 0 };
    (0..SEATS).filter(|&seat| name(cpu, seat).and_then(|name| probe.connect_addr(&name)).is_ok()).count()
}

/// Pins the calling thread to the first of `cpus` that has the fewest runs, and that the kernel allows.
pub(crate) fn take(mut cpus: Vec<usize>) -> Option<Core> {
    cpus.sort_by_cached_key(|&cpu| runs_on(cpu));
    // Of two runs that start together only one gets a first seat, and the other tries the next core.
    let mut seats = (0..SEATS).flat_map(|seat| cpus.iter().map(move |&cpu| (cpu, seat)));
    let seated = seats.find_map(|(cpu, seat)| {
        let seat = UnixDatagram::bind_addr(&name(cpu, seat).ok()?).ok().filter(|_| sched::pin(cpu))?;
        Some(Core { cpu, is_shared: runs_on(cpu) > 1, _seat: Some(seat) })
    });
    let unseated = || cpus.iter().find(|&&cpu| sched::pin(cpu));
    seated.or_else(|| unseated().map(|&cpu| Core { cpu, is_shared: runs_on(cpu) > 0, _seat: None }))
}

/// Those of `cpus` that are not `taken`, as far as any are left. The first that is taken is the first to go.
pub(crate) fn left_by(taken: &[usize], mut cpus: Vec<usize>) -> Vec<usize> {
    for cpu in taken {
        if cpus.iter().any(|other| other != cpu) {
            cpus.retain(|other| other != cpu);
        }
    }
    cpus
}

/// The CPUs for a run's other threads: not its ticks', nor another run's, as far as any are left.
pub(crate) fn others(tick_cpus: &[usize]) -> Vec<usize> {
    let left = left_by(tick_cpus, sched::allowed_cpus());
    let free: Vec<_> = left.iter().copied().filter(|&cpu| runs_on(cpu) == 0).collect();
    if free.is_empty() { left } else { free }
}

/// Makes this process give way to every run's ticks from now on: it has a low priority, is the first to be killed if
/// memory runs out, and keeps to the CPUs that have no ticks, which it looks for at this `interval`. Call it before
/// starting any thread.
pub fn yield_to_ticks(interval: Duration) -> io::Result<()> {
    sched::give_way(Some(YIELDING_NICE));
    // A sandbox may forbid it.
    _ = fs::write("/proc/self/oom_score_adj", "1000");
    let (allowed, mut kept_to) = (sched::allowed_cpus(), Vec::new());
    let mut follow = move || {
        let spare: Vec<_> = allowed.iter().copied().filter(|&cpu| runs_on(cpu) == 0).collect();
        if spare != std::mem::replace(&mut kept_to, spare.clone()) {
            sched::confine_process(if spare.is_empty() { &allowed } else { &spare });
        }
    };
    follow();
    let keep_following = move || {
        loop {
            thread::sleep(interval);
            follow();
        }
    };
    thread::Builder::new().name("cpus".into()).spawn(keep_following).map(drop)
}
