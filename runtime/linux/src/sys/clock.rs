//! The monotonic clock, in nanoseconds. Sixty-four bits of them last 584 years.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) const NS_PER_SECOND: u64 = 1_000_000_000;

/// A duration in nanoseconds, or the most that fits.
pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The time now. The vDSO answers this without a system call.
#[inline]
pub(crate) fn now_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing, and this clock always exists.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * NS_PER_SECOND + time.tv_nsec as u64
}

/// The CPU's own counter, which takes a third of the time to read. It runs steadily, at a rate that is not known.
#[inline]
pub(crate) fn count() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    let count = unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: Linux lets programs read this register, and that touches no memory.
    let count = unsafe {
        let count: u64;
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags));
        count
    };
    count
}

pub(super) fn timespec(time_ns: u64) -> libc::timespec {
    libc::timespec { tv_sec: (time_ns / NS_PER_SECOND) as _, tv_nsec: (time_ns % NS_PER_SECOND) as _ }
}

/// Sleeps until `time_ns`. A signal may end it early.
pub(crate) fn sleep_until(time_ns: u64) {
    let time = timespec(time_ns);
    // SAFETY: `time` is valid for reading, and an absolute sleep takes no remainder.
    unsafe { libc::clock_nanosleep(libc::CLOCK_MONOTONIC, libc::TIMER_ABSTIME, &time, std::ptr::null_mut()) };
}

/// Sleeps for about `duration_ns`.
pub(crate) fn nap(duration_ns: u64) {
    sleep_until(now_ns() + duration_ns);
}

/// One moment on both scales. `Instant` reads the same clock, but does not say what it read.
static EPOCH: LazyLock<(Instant, u64)> = LazyLock::new(|| {
    let attempt = |_| (now_ns(), Instant::now(), now_ns());
    let closest = (0..4).map(attempt).min_by_key(|(before_ns, _, after_ns)| after_ns - before_ns);
    closest.map(|(before_ns, instant, _)| (instant, before_ns)).expect("there were attempts")
});

/// The time of `instant`.
pub(crate) fn ns_at(instant: Instant) -> u64 {
    let (epoch, epoch_ns) = *EPOCH;
    (epoch_ns + nanoseconds(instant.duration_since(epoch)))
        .saturating_sub(nanoseconds(epoch.duration_since(instant)))
}

/// The reverse of [`ns_at`].
pub(crate) fn instant_at(time_ns: u64) -> Instant {
    let (epoch, epoch_ns) = *EPOCH;
    epoch + Duration::from_nanos(time_ns) - Duration::from_nanos(epoch_ns)
}
