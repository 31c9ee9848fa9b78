//! Memory that never faults in a tick, because every page of it has been touched.

use std::ffi::{c_int, c_void};
use std::ops::{Deref, DerefMut};
use std::{io, ptr, slice};

use bytemuck::Pod;
use stable_deref_trait::StableDeref;

use super::ram;

/// The smallest page of any supported CPU.
const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
/// Above this size, small pages overflow the first-level TLB and collide in the second-level cache.
const HUGE_FROM: usize = 256 << 10;

/// A zeroed, page-aligned, touched mapping, in huge pages if it is large and the kernel has them.
#[derive(Debug)]
pub struct Pages<T> {
    start: *mut T,
    len: usize,
    mapping: *mut c_void,
    mapped_bytes: usize,
}

impl<T: Pod> Pages<T> {
    /// `len` zeros, or an error that says how much memory they need.
    pub fn zeroed(len: usize) -> io::Result<Self> {
        ram::check((len as u64).saturating_mul(size_of::<T>() as u64))?;
        Self::map(len, touch)
    }

    /// Moves `values` in. Their memory is given back as they go, so that they are never held twice.
    pub fn from_vec(mut values: Vec<T>) -> io::Result<Self> {
        Self::map(values.len(), |pages| {
            while !values.is_empty() {
                let rest = values.len().saturating_sub(HUGE_PAGE / size_of::<T>());
                pages[rest..values.len()].copy_from_slice(&values[rest..]);
                values.truncate(rest);
                values.shrink_to_fit();
            }
        })
    }

    /// `fill` must write to every page.
    fn map(len: usize, fill: impl FnOnce(&mut [T])) -> io::Result<Self> {
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes < isize::MAX as usize / 2);
        let bytes = bytes.ok_or(io::ErrorKind::OutOfMemory)?.max(1);
        let huge = bytes > HUGE_FROM;
        let align = if huge { HUGE_PAGE } else { PAGE };
        let mapped_bytes = bytes.next_multiple_of(align) + align - PAGE;
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), mapped_bytes, access, kind, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return Err(ram::check(mapped_bytes as u64).err().unwrap_or_else(io::Error::last_os_error));
        }
        let start = mapping.map_addr(|address| address.next_multiple_of(align)).cast();
        let mut pages = Self { start, len, mapping, mapped_bytes };
        if huge {
            pages.advise(libc::MADV_HUGEPAGE);
        }
        fill(&mut pages);
        // Huge pages already given are kept. Gathering the rest later would unmap them under a tick.
        pages.advise(libc::MADV_NOHUGEPAGE);
        Ok(pages)
    }

    fn advise(&self, advice: c_int) {
        // SAFETY: the mapping is ours, and advice on page size changes no contents. It may be refused.
        unsafe { libc::madvise(self.mapping, self.mapped_bytes, advice) };
    }
}

impl<T> Deref for Pages<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `zeroed` mapped `len` aligned elements from `start`, of a type for which zero is valid.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> DerefMut for Pages<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl<T> Drop for Pages<T> {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.mapping, self.mapped_bytes) };
    }
}

// SAFETY: the mapping stays where it is when its owner moves.
unsafe impl<T> StableDeref for Pages<T> {}
// SAFETY: it owns its elements, as a `Box<[T]>` does.
unsafe impl<T: Send> Send for Pages<T> {}
// SAFETY: a shared borrow gives only shared access.
unsafe impl<T: Sync> Sync for Pages<T> {}

/// Writes to every page of `values`, changing nothing. Fresh memory is otherwise mapped on first use.
pub fn touch<T: Pod>(values: &mut [T]) {
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
    for at in (0..bytes.len()).step_by(PAGE).chain(bytes.len().checked_sub(1)) {
        let byte = bytes[at];
        // SAFETY: the pointer comes from a reference. Volatile, because the write has no visible effect.
        unsafe { ptr::write_volatile(&mut bytes[at], byte) };
    }
}
