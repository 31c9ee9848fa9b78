//! Processes, threads and the clock.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

// The first arguments that give this binary its other roles.
pub(crate) const SUPERVISE: &str = "--supervise";
pub(crate) const RUN: &str = "--run";

/// This binary in another role, even if its file has been replaced since.
pub(crate) fn command_for_role(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("tickwell-firmware").arg(role);
    command
}

/// The monotonic clock, which every process shares.
pub(crate) fn now() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap_or_default()
}

/// A panic in one thread must not end the others, and no invariant here spans a lock.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

pub(crate) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<std::thread::JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).spawn(work)
}
