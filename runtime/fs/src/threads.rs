//! Sharing work among the cores that the process may use, and locks that outlive a panic.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

/// More would only compete for memory bandwidth.
const MOST_THREADS: usize = 8;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `work` of each number below `count`, in order.
pub(crate) fn map<T: Send>(count: usize, work: &(dyn Fn(usize) -> T + Sync)) -> Vec<T> {
    let slots: Vec<_> = (0..count).map(|_| Mutex::new(None)).collect();
    each(count, &|index| *lock(&slots[index]) = Some(work(index)));
    slots.iter().filter_map(|slot| lock(slot).take()).collect()
}

fn each(count: usize, work: &(dyn Fn(usize) + Sync)) {
    static CORES: OnceLock<usize> = OnceLock::new();
    let cores = || *CORES.get_or_init(|| thread::available_parallelism().map_or(1, NonZero::get));
    let helpers = if count > 1 { cores().min(count).min(MOST_THREADS) - 1 } else { 0 };
    let next = AtomicUsize::new(0);
    let drain = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        numbers.take_while(|&index| index < count).for_each(work);
    };
    thread::scope(|scope| {
        // A helper that cannot start leaves its share to the others.
        (0..helpers)
            .for_each(|_| _ = thread::Builder::new().name("fs-scan".into()).spawn_scoped(scope, drain));
        drain();
    });
}
