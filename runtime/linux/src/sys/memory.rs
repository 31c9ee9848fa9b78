//! Memory that never faults in a tick.
//!
//! Touching is what prevents faults, and needs no privilege. Locking only keeps the kernel from taking
//! the pages back when memory runs short.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::ops::{Deref, DerefMut};
use std::{io, mem, ptr, slice};

use bytemuck::Pod;
use stable_deref_trait::StableDeref;

use super::checked;

/// The smallest page of any supported CPU.
const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
/// Above this size, small pages overflow the first-level TLB and collide in the second-level cache.
const HUGE_FROM: usize = 256 << 10;
/// How much stack [`touch_stack`] makes ready.
pub(crate) const STACK_BYTES: usize = 256 << 10;

/// A zeroed, page-aligned, touched mapping, in huge pages if it is large and the kernel has them.
#[derive(Debug)]
pub(crate) struct Pages<T> {
    start: *mut T,
    len: usize,
    mapping: *mut c_void,
    mapped_bytes: usize,
}

impl<T: Pod> Pages<T> {
    pub(crate) fn zeroed(len: usize) -> io::Result<Self> {
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes < isize::MAX as usize / 2);
        let bytes = bytes.ok_or(io::ErrorKind::OutOfMemory)?.max(1);
        let huge = bytes > HUGE_FROM;
        let align = if huge { HUGE_PAGE } else { PAGE };
        let mapped_bytes = bytes.next_multiple_of(align) + align - PAGE;
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), mapped_bytes, access, kind, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let start = mapping.map_addr(|address| address.next_multiple_of(align)).cast();
        let mut pages = Self { start, len, mapping, mapped_bytes };
        if huge {
            pages.advise(libc::MADV_HUGEPAGE);
        }
        touch(&mut pages);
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
pub(crate) fn touch<T: Pod>(values: &mut [T]) {
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
    for at in (0..bytes.len()).step_by(PAGE).chain(bytes.len().checked_sub(1)) {
        let byte = bytes[at];
        // SAFETY: the pointer comes from a reference. Volatile, because the write has no visible effect.
        unsafe { ptr::write_volatile(&mut bytes[at], byte) };
    }
}

/// `len` zeros on the heap, touched.
pub(crate) fn touched_floats(len: usize) -> Vec<f32> {
    let mut floats = vec![0.0; len];
    touch(&mut floats);
    floats
}

/// Touches the stack below the caller's frame.
#[inline(never)]
pub(crate) fn touch_stack() {
    touch(black_box(&mut [0u8; STACK_BYTES]));
}

/// Maps every page of the program and of the C library, so that code first reached late in a run, such as
/// the answer to a fault, does not fault.
pub(crate) fn touch_code() {
    // SAFETY: the callback has the required signature, and takes no data.
    unsafe { libc::dl_iterate_phdr(Some(touch_object), ptr::null_mut()) };
}

unsafe extern "C" fn touch_object(info: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader passes a valid description of a loaded object, with `dlpi_phnum` headers.
    let (base, headers) =
        unsafe { ((*info).dlpi_addr, slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into())) };
    let readable = headers.iter().filter(|h| h.p_type == libc::PT_LOAD && h.p_flags & libc::PF_R != 0);
    let segments = readable.map(|header| {
        let start = base.wrapping_add(header.p_vaddr) as usize;
        start..start + header.p_memsz as usize
    });
    // A host program's other libraries may be huge, and no tick enters them.
    let ours = [touch_code as *const () as usize, libc::clock_nanosleep as *const () as usize];
    if segments.clone().any(|segment| ours.iter().any(|address| segment.contains(address))) {
        for segment in segments {
            (segment.start - segment.start % PAGE..segment.end).step_by(PAGE).for_each(load);
        }
    }
    0
}

/// Reads a byte of a loaded object. Another thread may be writing it, which only assembly may overlook.
fn load(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the address lies in a readable page of an object that the loader is holding in place.
    unsafe {
        std::arch::asm!("mov {}, byte ptr [{}]", out(reg_byte) _, in(reg) address, options(nostack, readonly));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the address lies in a readable page of an object that the loader is holding in place.
    unsafe {
        std::arch::asm!("ldrb {:w}, [{}]", out(reg) _, in(reg) address, options(nostack, readonly));
    }
}

/// Keeps every page that is mapped now in memory, once it has been touched.
///
/// Later mappings are left out: under a small limit, locking them would make allocations fail.
pub(crate) fn lock() -> io::Result<()> {
    // SAFETY: locking changes no contents.
    checked(unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_ONFAULT) })
}

/// How many page faults, minor and major, this thread has taken.
pub(crate) fn faults() -> u64 {
    // SAFETY: `rusage` is plain integers, and valid for writing.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::syscall(
            libc::SYS_getrusage,
            libc::RUSAGE_THREAD,
            &mut usage,
            0,
            0,
            0,
            super::seccomp::USAGE_KEY,
        );
        usage
    };
    (usage.ru_minflt + usage.ru_majflt) as u64
}

/// How many pages the kernel has moved since boot, if it says. A thread that touches one in transit faults,
/// locked or not.
pub(crate) fn migrations() -> Option<u64> {
    let counters = std::fs::read_to_string("/proc/vmstat").ok()?;
    let count =
        |name: &str| counters.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
    Some(count("pgmigrate_success")? + count("pgmigrate_fail")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_are_aligned_zero_and_already_mapped() {
        touch_stack();
        touch_code();
        for (len, align) in [(0, PAGE), (1, PAGE), (5000, PAGE), (700_000, HUGE_PAGE)] {
            let mut pages = Pages::<u32>::zeroed(len).unwrap();
            assert_eq!(pages.as_ptr().addr() % align, 0);
            let before = faults();
            assert!(pages.iter().all(|&word| word == 0));
            black_box(&mut pages).fill(1);
            assert_eq!(faults(), before, "{len} words");
        }
        assert!(Pages::<u32>::zeroed(usize::MAX / 4).is_err());
    }
}
