//! Keeping the server's heap near what it uses. glibc otherwise holds the most that each thread ever had.
#![allow(unsafe_code)]

/// Stops glibc from raising its thresholds to the largest block that has been freed.
pub(super) fn keep_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this sets numbers that the allocator reads, and takes its lock to do so.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}

pub(super) fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only returns free pages to the kernel, and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}
