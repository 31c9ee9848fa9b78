//! Load on the cores that the tick thread leaves free.

use std::fs::File;
use std::hint::black_box;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde::Serialize;

/// More than a last-level cache, shared among the threads.
const MEMORY_BYTES: usize = 128 << 20;
const DISK_BYTES: u64 = 32 << 20;
const BLOCK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Cpu,
    Memory,
    Disk,
    All,
}

/// How much work the load did.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Done {
    pub spinning_threads: u64,
    pub bytes_copied: u64,
    pub bytes_flushed: u64,
}

enum Job {
    Spin,
    /// Its memory is taken once, since mapping more would interrupt the tick's core too.
    Copy(Vec<u8>),
    Flush(File),
}

pub struct Load(Vec<Job>);

impl Job {
    fn run(self, stop: &AtomicBool) -> io::Result<Done> {
        let (mut done, goes_on) = (Done::default(), || !stop.load(Ordering::Relaxed));
        match self {
            Self::Spin => {
                let mut value = 1.0f64;
                while goes_on() {
                    value = (0..1000).fold(value, |value, _| black_box(value).sqrt() + 1.0);
                }
                done.spinning_threads = 1;
            }
            Self::Copy(mut bytes) => {
                let half = bytes.len() / 2;
                while done.bytes_copied == 0 || goes_on() {
                    black_box(&mut bytes).copy_within(..half, half);
                    done.bytes_copied += half as u64;
                }
            }
            Self::Flush(file) => {
                let mut block = vec![0; BLOCK_BYTES];
                fastrand::fill(&mut block);
                while done.bytes_flushed == 0 || goes_on() {
                    file.write_all_at(&block, done.bytes_flushed % DISK_BYTES)?;
                    file.sync_data()?;
                    done.bytes_flushed += BLOCK_BYTES as u64;
                }
            }
        }
        Ok(done)
    }
}

impl Load {
    /// For all CPUs but one. The disk's file has no name, and lies in `folder`.
    pub fn new(kinds: &[Kind], folder: &Path) -> io::Result<Self> {
        let cores = thread::available_parallelism().map_or(1, |count| (count.get() - 1).max(1));
        let count =
            |kind, threads| 0..if kinds.contains(&kind) || kinds.contains(&Kind::All) { threads } else { 0 };
        let mut jobs: Vec<_> = count(Kind::Cpu, cores).map(|_| Job::Spin).collect();
        jobs.extend(count(Kind::Memory, cores).map(|_| Job::Copy(vec![1; MEMORY_BYTES / cores])));
        for _ in count(Kind::Disk, 1) {
            jobs.push(Job::Flush(tempfile::tempfile_in(folder)?));
        }
        Ok(Self(jobs))
    }

    /// Does `work` under the load, whose threads keep to the caller's CPUs.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> io::Result<(T, Done)> {
        /// Ends the load however `work` does.
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let flag = &AtomicBool::new(false);
        thread::scope(|scope| {
            let stop = Stop(flag);
            let start = |job: Job| {
                thread::Builder::new().name("load".into()).spawn_scoped(scope, move || job.run(flag))
            };
            let threads = self.0.into_iter().map(start).collect::<io::Result<Vec<_>>>()?;
            let (result, mut all) = (work(), Done::default());
            drop(stop);
            for thread in threads {
                let done = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                all.spinning_threads += done.spinning_threads;
                all.bytes_copied += done.bytes_copied;
                all.bytes_flushed += done.bytes_flushed;
            }
            Ok((result, all))
        })
    }
}
