//! The firmware, and what the command shares with it. Anything here may change in any release.
//!
//! One binary is three processes, so that each outlives the faults of the next:
//!
//! | Process | Module | Job |
//! |---|---|---|
//! | PID 1, in an image only | `init` | Prepares the kernel, and keeps a supervisor running |
//! | The supervisor | `supervisor` | Slots, trials, the watchdog, the console and the serial link |
//! | The runtime | `runtime` | One run of one app |
//!
//! Only `init` changes the machine, and only as PID 1 with an image's settings at the root.

mod console;
mod init;
mod runtime;
pub mod serial;
mod site;
mod supervisor;
pub mod update;

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

pub use site::{PARTITION_PREFIX, PARTS, SETTINGS_FILE, SOCKET_FILE, Settings};

const USAGE: &str = "usage: tickwell-firmware FOLDER\n\
                     Runs the app in a folder that `tickwell image service` wrote.";
const SUPERVISE: &str = "--supervise";
const RUN: &str = "--run";

/// The whole of the binary.
pub fn main() -> ExitCode {
    let started = now();
    if std::process::id() == 1 && site::is_image() {
        init::run(started);
    }
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
    let result = match words.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
        [RUN, job] => return runtime::main(job),
        [SUPERVISE, since_ns] if site::is_image() => {
            site::Site::of_image(since_ns.parse().ok().map(Duration::from_nanos)).and_then(supervisor::run)
        }
        ["--version"] => console::print(concat!("tickwell-firmware ", env!("CARGO_PKG_VERSION"))),
        ["--help" | "-h"] => console::print(USAGE),
        [folder] if !folder.starts_with('-') => {
            site::Site::of_folder(Path::new(&arguments[0]), started).and_then(supervisor::run)
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    console::flush();
    result.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// This binary in another role, even if its file has been replaced since.
fn myself(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("tickwell-firmware").arg(role);
    command
}

/// The monotonic clock, which every process shares.
fn now() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap_or_default()
}

fn refusal(message: impl Display) -> io::Error {
    io::Error::other(message.to_string())
}

/// Says what an error is about.
fn about(what: impl Display) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{what}: {error}"))
}

/// A panic in one thread must not end the others, and no invariant here spans a lock.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<std::thread::JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).spawn(work)
}

/// The `N` bytes at `at`, which the caller knows to be there.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

/// Bytes in lower-case hexadecimal.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
