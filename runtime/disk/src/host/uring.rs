//! Reads, writes and flushes through io_uring.
//!
//! No call returns while the kernel may still use a buffer, and every completion is handed back.
//! Requests are never linked: a short write would cancel the flush behind it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, mem, thread};

use io_uring::{IoUring, Probe, opcode, squeue, types};

use crate::device::Extent;

const DEPTH: usize = 64;

/// The most threads that the kernel may start for a ring. A card gains nothing from more.
const WORKERS: u32 = 4;

/// The most that one request asks for. The rest of a longer extent comes back as a short write.
const LONGEST_WRITE: usize = 1 << 30;

/// A ring with nothing in it. Methods take it by value and give it back only if that still holds.
pub(super) struct Ring(IoUring);

impl Ring {
    /// Must be called by the thread that will use the ring, because workers belong to a thread.
    pub fn new(cpus: &[usize]) -> io::Result<Self> {
        let ring = IoUring::new(DEPTH as u32)?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Write::CODE) {
            return Err(io::Error::other("this kernel's io_uring cannot write"));
        }
        if !cpus.is_empty() {
            // Workers do not take their CPUs from the thread that submits.
            let pinned = ring.submitter().register_iowq_aff(&cpu_set(cpus));
            pinned.map_err(|e| {
                io::Error::other(format!("its workers cannot be kept off the tick's CPU: {e}"))
            })?;
        }
        // Kernels before 5.15 have no such limit, and keep to the ring's depth.
        let _ = ring.submitter().register_iowq_max_workers(&mut [WORKERS; 2]);
        // A sandbox may allow a ring to be made and not to be entered.
        // SAFETY: this request refers to no memory.
        unsafe { Self(ring).run(&[opcode::Nop::new().build()]) }.map(|(ring, _)| ring)
    }

    pub fn write(
        mut self,
        file: &File,
        extents: &[Extent<'_>],
    ) -> io::Result<(Self, Vec<io::Result<usize>>)> {
        let request = |extent: &Extent<'_>| {
            let len = extent.bytes.len().min(LONGEST_WRITE) as u32;
            opcode::Write::new(types::Fd(file.as_raw_fd()), extent.bytes.as_ptr(), len)
                .offset(extent.offset)
                .build()
        };
        let mut results = Vec::with_capacity(extents.len());
        for batch in extents.chunks(DEPTH) {
            let done;
            // SAFETY: the file and the bytes are borrowed for all of this call.
            (self, done) = unsafe { self.run(&batch.iter().map(request).collect::<Vec<_>>()) }?;
            results.extend(done);
        }
        Ok((self, results))
    }

    /// Says how many bytes of each buffer were filled.
    pub fn read(
        mut self,
        file: &File,
        reads: &mut [(u64, &mut [u8])],
    ) -> io::Result<(Self, Vec<io::Result<usize>>)> {
        let request = |(offset, bytes): &mut (u64, &mut [u8])| {
            let len = bytes.len().min(LONGEST_WRITE) as u32;
            opcode::Read::new(types::Fd(file.as_raw_fd()), bytes.as_mut_ptr(), len).offset(*offset).build()
        };
        let mut results = Vec::with_capacity(reads.len());
        for batch in reads.chunks_mut(DEPTH) {
            let done;
            // SAFETY: the file is borrowed, and the buffers exclusively so, for all of this call.
            (self, done) = unsafe { self.run(&batch.iter_mut().map(request).collect::<Vec<_>>()) }?;
            results.extend(done);
        }
        Ok((self, results))
    }

    pub fn flush(self, file: &File) -> io::Result<(Self, io::Result<()>)> {
        let request =
            opcode::Fsync::new(types::Fd(file.as_raw_fd())).flags(types::FsyncFlags::DATASYNC).build();
        // SAFETY: this request refers to no memory, and the file is borrowed for all of this call.
        let (ring, results) = unsafe { self.run(&[request]) }?;
        Ok((ring, results.into_iter().try_for_each(|result| result.map(drop))))
    }

    /// Runs at most [`DEPTH`] requests, and gives their results in the same order.
    ///
    /// # Safety
    ///
    /// Whatever the requests refer to must be valid until this returns.
    unsafe fn run(mut self, requests: &[squeue::Entry]) -> io::Result<(Self, Vec<io::Result<usize>>)> {
        for (index, request) in requests.iter().enumerate() {
            // SAFETY: the caller keeps the memory valid. Below, each request is either waited for, or
            // dropped with the ring before the kernel has seen it.
            unsafe { self.0.submission().push(&request.clone().user_data(index as u64)) }
                .map_err(io::Error::other)?;
        }
        let mut results = vec![0; requests.len()];
        let mut open = requests.len();
        while open > 0 {
            match self.0.submit_and_wait(open) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    self.abandon(open);
                    return Err(error);
                }
                _ => {}
            }
            for completion in self.0.completion() {
                results[completion.user_data() as usize] = completion.result();
                open -= 1;
            }
        }
        let checked = |code: i32| usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
        Ok((self, results.into_iter().map(checked).collect()))
    }

    /// Waits, without entering the ring, for those of `open` requests that the kernel has taken.
    fn abandon(mut self, open: usize) {
        let mut taken = open - self.0.submission().len();
        while taken > 0 {
            thread::sleep(Duration::from_millis(1));
            taken -= self.0.completion().count();
        }
    }
}

/// Why disks cannot use io_uring here, if they cannot.
pub fn probe_io_uring() -> io::Result<()> {
    Ring::new(&[]).map(drop)
}

fn cpu_set(cpus: &[usize]) -> libc::cpu_set_t {
    // SAFETY: a CPU set is an array of integers, and all zeros is the empty set.
    let mut set = unsafe { mem::zeroed() };
    for &cpu in cpus.iter().filter(|&&cpu| cpu < 8 * size_of::<libc::cpu_set_t>()) {
        // SAFETY: the bit lies within the set.
        unsafe { libc::CPU_SET(cpu, &mut set) };
    }
    set
}

/// Moves the calling thread to `cpus`, unless that is empty, and out of any real-time class.
/// A thread inherits both from its parent, which in a user's own loop is the one that ticks.
pub fn step_aside(cpus: &[usize]) -> io::Result<()> {
    // SAFETY: the parameters are integers, and zero is the priority of an ordinary thread.
    let ordinary: libc::sched_param = unsafe { mem::zeroed() };
    // SAFETY: the thread is this one, and the pointer is valid for the call. A refusal leaves the
    // thread as it was, which harms no tick on another CPU.
    unsafe { libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_OTHER, &ordinary) };
    if cpus.is_empty() {
        return Ok(());
    }
    // SAFETY: the pointer is valid for the call, and the size is that of its target.
    let status = unsafe { libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &cpu_set(cpus)) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
