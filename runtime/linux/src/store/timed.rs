//! A disk that tells a trace, once there is one, when it writes and flushes.

use std::io;
use std::sync::{Arc, OnceLock};

use super::disk::{Backend, Disk, Extent};
use crate::sys::clock;
use crate::trace::{Event, Reporter};

pub(super) struct Timed {
    pub disk: Box<dyn Disk>,
    pub trace: Arc<OnceLock<Reporter>>,
}

impl Disk for Timed {
    fn write(&mut self, extents: &[Extent<'_>]) -> Vec<io::Result<usize>> {
        let at_ns = clock::now_ns();
        let results = self.disk.write(extents);
        if let Some(trace) = self.trace.get() {
            let bytes = results.iter().flatten().sum::<usize>() as u64;
            trace.report(Event::StoreWrite { at_ns, duration_ns: clock::now_ns() - at_ns, bytes });
        }
        results
    }

    fn flush(&mut self) -> io::Result<()> {
        let at_ns = clock::now_ns();
        let result = self.disk.flush();
        if let Some(trace) = self.trace.get() {
            trace.report(Event::StoreFlush { at_ns, duration_ns: clock::now_ns() - at_ns });
        }
        result
    }

    fn len(&self) -> io::Result<u64> {
        self.disk.len()
    }

    fn is_fixed(&self) -> bool {
        self.disk.is_fixed()
    }

    fn resize(&mut self, len: u64) -> io::Result<()> {
        self.disk.resize(len)
    }

    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.disk.read(offset, bytes)
    }

    fn read_many(&mut self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        self.disk.read_many(reads)
    }

    fn forget_cache(&mut self) {
        self.disk.forget_cache();
    }

    fn attach(&mut self, cpus: &[usize]) {
        self.disk.attach(cpus);
    }

    fn backend(&self) -> Backend {
        self.disk.backend()
    }

    fn bytes_written(&self) -> u64 {
        self.disk.bytes_written()
    }
}
