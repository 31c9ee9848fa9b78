//! Waking the one thread that waits for a queue.
//!
//! It is the standard library's parker but for one thing: its calls carry the key by which the tick thread's seccomp
//! filter tells them from those of a lock.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::clock;
use super::seccomp::BELL_KEY;

const QUIET: u32 = 0;
const RUNG: u32 = 1;
const ASLEEP: u32 = 2;

/// Any thread may ring it, and one waits for it. A ring that comes before the wait is not lost.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Bell(AtomicU32);

impl Bell {
    /// Never blocks, and makes a system call only if the waiter is asleep. That then sees all that was done before.
    #[inline]
    pub(crate) fn ring(&self) {
        if self.0.swap(RUNG, AcqRel) == ASLEEP {
            self.futex(libc::FUTEX_WAKE_BITSET, 1, ptr::null());
        }
    }

    /// Sleeps until it has been rung since the last wait, or until `latest_ns`, and says whether it has. A signal may
    /// end that early.
    pub(crate) fn wait(&self, latest_ns: u64) -> bool {
        if self.0.compare_exchange(QUIET, ASLEEP, Acquire, Acquire).is_ok() {
            self.futex(libc::FUTEX_WAIT_BITSET, ASLEEP, &clock::timespec(latest_ns));
        }
        self.0.swap(QUIET, AcqRel) == RUNG
    }

    /// Whether a wait would return at once.
    #[inline]
    pub(crate) fn is_rung(&self) -> bool {
        self.0.load(Relaxed) == RUNG
    }

    fn futex(&self, operation: c_int, value: u32, deadline: *const libc::timespec) {
        let (operation, any_bit) = (operation | libc::FUTEX_PRIVATE_FLAG, u64::from(u32::MAX));
        // SAFETY: the word and the deadline, if there is one, are valid for the call, which writes neither.
        unsafe {
            libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, value, deadline, 0, BELL_KEY | any_bit)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEVER_NS: u64 = 600 * clock::NS_PER_SECOND;

    #[test]
    fn no_ring_is_lost_and_a_wait_without_one_lasts_to_its_deadline() {
        let (bells, count) = ([Bell::default(), Bell::default()], AtomicU32::new(0));
        let never_ns = clock::now_ns() + NEVER_NS;
        let play = |side: usize| {
            for turn in (side as u32..400).step_by(2) {
                while count.load(Relaxed) != turn {
                    bells[side].wait(never_ns);
                }
                count.store(turn + 1, Relaxed);
                bells[1 - side].ring();
            }
        };
        std::thread::scope(|scope| (scope.spawn(|| play(1)), play(0)).1);
        assert!(clock::now_ns() < never_ns);

        let deadline_ns = clock::now_ns() + 2_000_000;
        assert!(!Bell::default().wait(deadline_ns) && clock::now_ns() >= deadline_ns);
    }
}
