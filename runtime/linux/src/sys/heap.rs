//! Counting a thread's calls to the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

thread_local! {
    // With a constant start and no destructor, using this never allocates.
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

/// An allocator that counts each thread's calls, so that a run can show that its ticks made none.
///
/// Without it, [`Summary::allocations`](crate::Summary::allocations) is `None`.
///
/// ```
/// #[global_allocator]
/// static HEAP: tickwell_runtime::CountingAllocator = tickwell_runtime::CountingAllocator::new();
/// ```
#[derive(Debug, Default)]
pub struct CountingAllocator<A = System>(A);

impl CountingAllocator {
    /// Counts calls to the system's allocator.
    pub const fn new() -> Self {
        Self(System)
    }
}

impl<A> CountingAllocator<A> {
    /// Counts calls to another allocator.
    pub const fn wrapping(allocator: A) -> Self {
        Self(allocator)
    }

    fn counted(&self) -> &A {
        CALLS.set(CALLS.get().wrapping_add(1));
        &self.0
    }
}

// SAFETY: every call goes unchanged to an allocator that keeps the contract, and counting cannot unwind.
unsafe impl<A: GlobalAlloc> GlobalAlloc for CountingAllocator<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.counted().alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.counted().alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.counted().realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.counted().dealloc(block, layout) }
    }
}

/// How often this thread has called the allocator.
#[inline]
pub(crate) fn calls() -> u64 {
    CALLS.get()
}

/// Whether the program's allocator is a [`CountingAllocator`].
pub(crate) fn is_counted() -> bool {
    let before = calls();
    drop(black_box(Box::new(0u8)));
    calls() != before
}
