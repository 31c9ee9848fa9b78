//! Memory that never faults in a tick.
//!
//! Touching is what prevents faults, and needs no privilege. Locking only keeps the kernel from taking
//! the pages back when memory runs short.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::{io, mem, ptr, slice};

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
        for (len, align) in [(0, PAGE), (1, PAGE), (5000, PAGE), (700_000, 2 << 20)] {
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
