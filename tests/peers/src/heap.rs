//! Counts allocations by standing in for glibc's `malloc` and its kin.
//!
//! Rust's allocator and C++'s `new` both end in these, so every engine is counted in one way. The linker
//! exports them because libc has the same names, and libraries then find ours first. `free` stays glibc's.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};

use anyhow::{Result, ensure};

thread_local! {
    // With a constant start and no destructor, this needs no allocation itself.
    static COUNT: Cell<u64> = const { Cell::new(0) };
}

/// How many times this thread has asked for memory.
pub fn allocations() -> u64 {
    COUNT.get()
}

/// Fails unless a shared library would call these functions, since it would otherwise seem to allocate nothing.
pub fn check_interposed() -> Result<()> {
    let ours: [(&CStr, *const ()); 6] = [
        (c"malloc", malloc as _),
        (c"calloc", calloc as _),
        (c"realloc", realloc as _),
        (c"memalign", memalign as _),
        (c"aligned_alloc", aligned_alloc as _),
        (c"posix_memalign", posix_memalign as _),
    ];
    for (name, function) in ours {
        // SAFETY: the name ends in a zero, and the result is only compared.
        let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
        ensure!(
            found.addr() == function.addr(),
            "{name:?} is not interposed, so allocations cannot be counted"
        );
    }
    Ok(())
}

unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> *mut c_void;
    safe fn __libc_calloc(count: usize, size: usize) -> *mut c_void;
    safe fn __libc_memalign(alignment: usize, size: usize) -> *mut c_void;
    fn __libc_realloc(block: *mut c_void, size: usize) -> *mut c_void;
}

fn counted(block: *mut c_void) -> *mut c_void {
    COUNT.set(COUNT.get() + 1);
    block
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    counted(__libc_malloc(size))
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    counted(__libc_calloc(count, size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the caller's block is null or came from glibc, as all of ours do.
    counted(unsafe { __libc_realloc(block, size) })
}

#[unsafe(no_mangle)]
extern "C" fn memalign(alignment: usize, size: usize) -> *mut c_void {
    counted(__libc_memalign(alignment, size))
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    counted(__libc_memalign(alignment, size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(result: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    if !alignment.is_power_of_two() || alignment < size_of::<usize>() {
        return libc::EINVAL;
    }
    let block = counted(__libc_memalign(alignment, size));
    if block.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: the caller gives a place for the pointer.
    unsafe { result.write(block) };
    0
}
