//! Counting a thread's page faults, and telling its own from the kernel's.
//!
//! The kernel unmaps pages for a while to compact or age memory, locked ones too, and `getrusage` counts
//! a touch of one like any other fault. So a perf event notes the address of each fault. It is the thread's
//! own if that page had not been made ready when the count began. Where perf events are forbidden, all are.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::{io, mem, ptr};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

use super::seccomp::USAGE_KEY;

/// Room for 4,096 faults. Any beyond those count as the thread's own.
const LOG_BYTES: usize = 64 << 10;
/// A `perf_event_header` and an address.
const ENTRY_BYTES: usize = 16;
/// Where `data_head` lies in a `perf_event_mmap_page`.
const HEAD_AT: usize = 1024;
const PERF_EVENT_IOC_ENABLE: u32 = 0x2400;
/// A larger mapping is a reservation of addresses, not memory.
const LARGEST_MAPPING: u64 = 1 << 36;

/// How many page faults, minor and major, this thread has taken.
pub(crate) fn total() -> u64 {
    // SAFETY: `rusage` is plain integers, and valid for writing.
    let usage = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::syscall(libc::SYS_getrusage, libc::RUSAGE_THREAD, &mut usage, 0, 0, 0, USAGE_KEY);
        usage
    };
    (usage.ru_minflt + usage.ru_majflt) as u64
}

/// The addresses at which one thread has faulted.
#[derive(Debug)]
pub(crate) struct FaultLog {
    event: OwnedFd,
    /// The address of the kernel's ring.
    ring: usize,
    ready: Vec<Range<u64>>,
}

impl FaultLog {
    /// One for the calling thread, which notes nothing yet.
    pub(crate) fn open() -> io::Result<Self> {
        // The first 64 bytes of a `perf_event_attr`: a software event and this size; page faults; a sample of
        // each; its address; no read format; disabled, and for user mode alone, which needs no privilege.
        let attributes: [u64; 8] = [1 | 64 << 32, 2, 1, 1 << 3, 0, 1 | 1 << 5 | 1 << 6, 0, 0];
        const CLOSE_ON_EXEC: libc::c_ulong = 8;
        // SAFETY: the attributes are as long as they say. A result that is not -1 is a new file, and so ours.
        let event = unsafe {
            match libc::syscall(libc::SYS_perf_event_open, &attributes, 0, -1, -1, CLOSE_ON_EXEC) {
                -1 => return Err(io::Error::last_os_error()),
                fd => OwnedFd::from_raw_fd(fd as _),
            }
        };
        // The kernel never writes over the entries of a ring that is writable.
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping overlaps nothing.
        let ring =
            unsafe { mmap(ptr::null_mut(), page_size() + LOG_BYTES, access, MapFlags::SHARED, &event, 0)? };
        Ok(Self { event, ring: ring.expose_provenance(), ready: Vec::new() })
    }

    /// Notes which pages are ready, and from now on each fault.
    pub(crate) fn start(mut self) -> io::Result<Self> {
        self.len();
        // SAFETY: the event is open, and this request takes no pointer.
        super::checked(unsafe { libc::ioctl(self.event.as_raw_fd(), PERF_EVENT_IOC_ENABLE as _, 0) })?;
        self.ready = ready_pages()?;
        Ok(self)
    }

    fn word(&self, at: usize) -> u64 {
        // SAFETY: callers stay inside the mapping and aligned, and only the kernel writes to it.
        unsafe { &*ptr::with_exposed_provenance::<AtomicU64>(self.ring + at) }.load(Acquire)
    }

    /// How many faults it has noted. This makes no system call.
    pub(crate) fn len(&self) -> usize {
        (self.word(HEAD_AT) as usize).min(LOG_BYTES) / ENTRY_BYTES
    }

    /// How many faults were the thread's own, of the `total` that it took while it noted these `entries`.
    pub(crate) fn own(&self, entries: Range<usize>, total: u64) -> u64 {
        let page = |entry| self.word(page_size() + entry * ENTRY_BYTES + 8) & !(page_size() as u64 - 1);
        let touched_since: Vec<_> = (0..entries.start).map(page).collect();
        let was_ready =
            |page: &u64| self.ready.iter().any(|run| run.contains(page)) || touched_since.contains(page);
        let (noted, own) =
            (entries.len() as u64, entries.map(page).filter(|page| !was_ready(page)).count() as u64);
        let is_full = (self.len() + 2) * ENTRY_BYTES > LOG_BYTES;
        (own + if is_full { total.saturating_sub(noted) } else { 0 }).min(total)
    }
}

impl Drop for FaultLog {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no borrow of it is left.
        _ = unsafe { munmap(ptr::with_exposed_provenance_mut(self.ring), page_size() + LOG_BYTES) };
    }
}

/// The addresses that this process can use without a fault, unless the kernel takes their pages away.
fn ready_pages() -> io::Result<Vec<Range<u64>>> {
    const PRESENT: u64 = 1 << 63;
    const IN_TRANSIT: u64 = 1 << 62;
    const OF_FILE: u64 = 1 << 61;
    const EXCLUSIVE: u64 = 1 << 56;
    let (pagemap, page_bytes) = (File::open("/proc/self/pagemap")?, page_size() as u64);
    // Ample room, so that the thread's calls to the heap do not vary from run to run.
    let (mut ready, mut maps) = (Vec::<Range<u64>>::with_capacity(8192), Vec::with_capacity(128 << 10));
    File::open("/proc/self/maps")?.read_to_end(&mut maps)?;
    let mut entries = [0u64; 2048];
    for line in String::from_utf8_lossy(&maps).lines() {
        let mut fields = line.split([' ', '-']).map(|field| u64::from_str_radix(field, 16));
        let (Some(Ok(start)), Some(Ok(end))) = (fields.next(), fields.next()) else { continue };
        let access = line.split(' ').nth(1).unwrap_or_default();
        // A page that is still shared faults at its first write.
        let is_copied_on_write = access.contains('w') && access.ends_with('p');
        let is_ready = |entry: u64| {
            entry & IN_TRANSIT != 0
                || (entry & PRESENT != 0
                    && (!is_copied_on_write || entry & (OF_FILE | EXCLUSIVE) == EXCLUSIVE))
        };
        let mut address = start;
        while address < end && access.starts_with('r') && end - start <= LARGEST_MAPPING {
            let count = entries.len().min(((end - address) / page_bytes) as usize);
            pagemap
                .read_exact_at(bytemuck::cast_slice_mut(&mut entries[..count]), address / page_bytes * 8)?;
            for &entry in &entries[..count] {
                match ready.last_mut() {
                    _ if !is_ready(entry) => {}
                    Some(run) if run.end == address => run.end += page_bytes,
                    _ => ready.push(address..address + page_bytes),
                }
                address += page_bytes;
            }
        }
    }
    Ok(ready)
}

#[cfg(test)]
mod tests {
    use rustix::mm::{Advice, madvise, mmap_anonymous};

    use super::*;
    use crate::sys::memory::{touch_code, touch_stack};

    #[test]
    #[ignore = "needs perf events: kernel.perf_event_paranoid of 2 or less"]
    fn a_page_that_was_taken_away_is_told_from_one_that_was_never_touched() {
        let (access, page) = (ProtFlags::READ | ProtFlags::WRITE, page_size());
        // SAFETY: a new mapping overlaps nothing.
        let pages = unsafe { mmap_anonymous(ptr::null_mut(), 4 * page, access, MapFlags::PRIVATE) }.unwrap();
        // SAFETY: each of the four pages is mapped, and this test's alone.
        let write = |index| unsafe { pages.cast::<u8>().add(index * page).write_volatile(1) };
        (0..3).for_each(write);
        touch_code();
        touch_stack();
        let log = FaultLog::open().unwrap().start().unwrap();
        // SAFETY: nothing depends on their contents.
        unsafe { madvise(pages, 3 * page, Advice::LinuxDontNeed) }.unwrap();
        let (first, before) = (log.len(), total());
        (0..4).for_each(write);
        let (end, faults) = (log.len(), total() - before);
        assert!(faults >= 4);
        assert_eq!(log.own(first..end, faults), 1);
    }
}
