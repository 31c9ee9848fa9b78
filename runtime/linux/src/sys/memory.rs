//! Memory that never faults in a tick.
//!
//! Touching is what prevents faults, and needs no privilege. Locking only keeps the kernel from taking
//! the pages back when memory runs short.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::ops::Range;
use std::sync::OnceLock;
use std::{io, ptr, slice};

pub(crate) use tickwell_disk::{Pages, touch};

use super::checked;

/// The smallest page of any supported CPU.
const PAGE: usize = 4096;
/// How much stack [`touch_stack`] makes ready.
pub(crate) const STACK_BYTES: usize = 256 << 10;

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

static UNUSED_BY_TICKS: OnceLock<Vec<Range<usize>>> = OnceLock::new();

/// Names addresses in this program whose code and constants the tick thread never uses.
///
/// A run makes the rest of the program resident, so that no tick faults. Only the first call counts.
pub fn set_unused_by_ticks(addresses: Vec<Range<usize>>) {
    _ = UNUSED_BY_TICKS.set(addresses);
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
        // Beyond its file, a segment has something to read only if it can be written.
        start
            ..start + if header.p_flags & libc::PF_W == 0 { header.p_filesz } else { header.p_memsz } as usize
    });
    // A host program's other libraries may be huge, and no tick enters them.
    let ours = [touch_code as *const () as usize, libc::clock_nanosleep as *const () as usize];
    if segments.clone().any(|segment| ours.iter().any(|address| segment.contains(address))) {
        let unused = UNUSED_BY_TICKS.get().map_or(&[][..], Vec::as_slice);
        for segment in segments {
            let pages = (segment.start - segment.start % PAGE..segment.end).step_by(PAGE);
            pages.filter(|page| !unused.iter().any(|range| range.contains(page))).for_each(load);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::faults::{self, FaultLog};

    #[test]
    #[ignore = "needs perf events: kernel.perf_event_paranoid of 2 or less"]
    fn pages_are_aligned_zero_and_already_mapped() {
        touch_stack();
        touch_code();
        for (len, align) in [(0, PAGE), (1, PAGE), (5000, PAGE), (700_000, 2 << 20)] {
            let mut pages = Pages::<u32>::zeroed(len).unwrap();
            assert_eq!(pages.as_ptr().addr() % align, 0);
            let log = FaultLog::open().unwrap().start().unwrap();
            let (first, before) = (log.len(), faults::total());
            assert!(pages.iter().all(|&word| word == 0));
            black_box(&mut pages).fill(1);
            let (end, total) = (log.len(), faults::total() - before);
            assert_eq!(log.own(first..end, total), 0, "{len} words");
        }
        assert!(Pages::<u32>::zeroed(usize::MAX / 4).is_err());
    }
}
