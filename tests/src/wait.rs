//! Waiting on another process, with a limit that only a hang reaches.

use std::time::{Duration, Instant};

/// Waits for `look` to find something.
#[track_caller]
pub fn eventually<T>(look: impl FnMut() -> Option<T>) -> T {
    within(Duration::from_secs(120), look)
}

/// As [`eventually`], with a limit of the caller's own.
#[track_caller]
pub fn within<T>(limit: Duration, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    while start.elapsed() < limit {
        if let Some(found) = look() {
            return found;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    panic!("it never happened");
}
