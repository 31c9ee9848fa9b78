//! Turns a lack of memory into a refusal that names the amount, wherever in the command it happens.
//!
//! Rust aborts when an allocation fails. Linux also grants memory that it does not have, and later kills whoever
//! touches it. So as the heap grows, the kernel is asked first whether there is room.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, Cursor, Write};
use std::panic;

use signal_hook::consts::SIGABRT;
use signal_hook::low_level;
use tickwell_disk::ram;

/// How far a thread may grow the heap between two questions to the kernel.
const STRIDE: usize = 8 << 20;

thread_local! {
    /// Bytes that this thread has taken since it last asked, less those that it gave back.
    static GROWTH: Cell<usize> = const { Cell::new(0) };
}

pub struct RefusingAllocator;

/// Has large blocks go back to the kernel when they are freed. glibc otherwise keeps those of up to 32 MB, such as a
/// model's weights once they have been packed.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this sets numbers that the allocator reads, and takes its lock to do so.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

/// A new thread takes memory before its work begins, and not from this allocator. If that fails, Rust panics and names
/// the error, or the C library aborts with it still in `errno`. This makes refusals of both.
pub fn refuse_instead_of_crashing() {
    let (report, shortage) = (panic::take_hook(), io::Error::from_raw_os_error(libc::ENOMEM).to_string());
    panic::set_hook(Box::new(move |panic| match panic.payload_as_str() {
        Some(message) if message.ends_with(&shortage) => refuse(1),
        _ => report(panic),
    }));
    let on_abort = || match io::Error::last_os_error().raw_os_error() {
        Some(libc::ENOMEM) => refuse(1),
        _ => _ = low_level::emulate_default_handler(SIGABRT),
    };
    // SAFETY: the handler neither allocates nor takes a lock.
    _ = unsafe { low_level::register(SIGABRT, on_abort) };
}

/// What a run's threads and buffers take, besides the app itself.
const RUNNING_BYTES: u64 = 32 << 20;

/// Says so if a failure came while memory was short. A thread that cannot get its stack, for one,
/// reports only that a resource is unavailable.
pub fn explain() {
    if let Err(shortage) = ram::check(RUNNING_BYTES) {
        crate::note!("note: memory is short, which may be the cause: on top of what it has, {shortage}");
    }
}

/// Makes `allocate` take `bytes` more, or else ends the process.
fn take(bytes: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    GROWTH.set(GROWTH.get().saturating_add(bytes));
    if GROWTH.get() >= STRIDE {
        // Asking allocates a little, which must not ask again.
        GROWTH.set(0);
        if ram::available().is_some_and(|free| free < bytes.saturating_add(STRIDE) as u64) {
            refuse(bytes.saturating_add(STRIDE));
        }
    }
    let block = allocate();
    if block.is_null() {
        refuse(bytes);
    }
    block
}

/// Nothing here allocates.
fn refuse(bytes: usize) -> ! {
    let (more, mut message) = (bytes.div_ceil(1 << 20), Cursor::new([0; 256]));
    _ = writeln!(
        message,
        "error: short of memory: this needs at least {more} MiB more than it could get\n\
         help: free some memory, raise the limit (`ulimit -v`, or the control group's), or use a smaller model"
    );
    // SAFETY: the buffer holds that many bytes. `_exit` runs no destructor, so no lock of the caller's is needed.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.get_ref().as_ptr().cast(), message.position() as usize);
        libc::_exit(1)
    }
}

// SAFETY: every block comes from `System` and goes back to it unchanged, and nothing here unwinds.
unsafe impl GlobalAlloc for RefusingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        take(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        take(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        take(size.saturating_sub(layout.size()), || unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        GROWTH.set(GROWTH.get().saturating_sub(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{self, Command};
    use std::{env, thread};

    use rustix::process::{Resource, Rlimit, setrlimit};

    use super::*;

    /// Each case ends its process, so this test starts itself.
    #[test]
    fn a_crash_for_lack_of_memory_is_a_refusal_and_no_other_is() {
        if let Ok(case) = env::var("CRASH") {
            let limit =
                |what, bytes| setrlimit(what, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
            let start_thread = || thread::spawn(|| {}).join().unwrap();
            refuse_instead_of_crashing();
            // The next thread gets this one's stack, so it starts, and finds no room for a signal stack.
            start_thread();
            limit(Resource::Core, 0);
            // SAFETY: the block is never used.
            let ask_too_much = || assert!(std::hint::black_box(unsafe { libc::malloc(1 << 60) }).is_null());
            match &*case {
                "thread" => {
                    limit(Resource::Data, 1);
                    start_thread();
                }
                "library" => {
                    ask_too_much();
                    process::abort();
                }
                "panic" => {
                    ask_too_much();
                    panic!("a bug");
                }
                _ => process::abort(),
            }
            return;
        }
        let ends = ["thread", "library", "panic", "abort"].map(|case| {
            let mut child = Command::new(env::current_exe().unwrap());
            let ended = child.args(["a_crash_for_lack", "--nocapture"]).env("CRASH", case).output().unwrap();
            (ended.status.code(), ended.status.signal(), ended.stderr.starts_with(b"error: short of memory"))
        });
        let refused = (Some(1), None, true);
        assert_eq!(ends, [refused, refused, (Some(101), None, false), (None, Some(SIGABRT), false)]);
    }
}
