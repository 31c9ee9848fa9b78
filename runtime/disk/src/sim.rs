//! A seeded disk that does all that [`Disk`] allows it to.
//!
//! Reads see a cache, and only a flush moves writes to the medium for sure. At a power cut or a
//! failed flush each other write is kept, dropped, torn by sector or garbled, in any order. After a
//! failed flush the cache still shows the lost writes and the next flush succeeds, as on Linux.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::panic::Location;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;

use crate::device::{BLOCK, Backend, Disk, Extent};
use crate::host::complete;

const SECTOR: usize = 512;
/// No simulated file grows beyond this.
const FREE_SPACE: u64 = 256 << 20;
const STALL: Duration = Duration::from_millis(500);

/// A place in the source that flushes.
pub type Site = &'static Location<'static>;

/// Handles that are cloned share one disk.
#[derive(Clone)]
pub struct SimDisk {
    state: Arc<Mutex<State>>,
    /// Every flush passes through this, so that a test can hang the disk for as long as it likes.
    pub gate: Arc<Mutex<()>>,
}

/// What a test may set and look at.
#[derive(Default)]
pub struct State {
    /// Decides every fate.
    pub rng: Rng,
    medium: Vec<u8>,
    cache: Vec<u8>,
    unflushed: Vec<(usize, Vec<u8>)>,
    flushed_len: usize,
    fixed: bool,
    written: u64,
    /// How many more writes, flushes and resizes happen. After that nothing does.
    pub fuse: Option<u32>,
    /// The same, for it and some other disks together.
    shared_fuse: Option<Arc<AtomicU32>>,
    /// Whether every flush does nothing.
    pub ignores_flushes: bool,
    /// The chance that an operation is short, or fails with EIO or ENOSPC.
    pub fault_rate: f64,
    /// The chance that a flush stalls.
    pub stall_rate: f64,
    /// How many of the next flushes fail.
    pub failing_flushes: u32,
    /// Bytes that can be neither read nor written.
    pub bad_spot: Range<u64>,
    /// The flush that does nothing, as if it had been deleted.
    pub removed: Option<Site>,
    /// The flushes that have been reached.
    pub sites: BTreeSet<Site>,
    /// How many flushes have begun.
    pub flushes_begun: u64,
}

impl SimDisk {
    /// A file that can grow, with these contents.
    pub fn file(bytes: Vec<u8>) -> Self {
        let state = State {
            rng: Rng::with_seed(0),
            flushed_len: bytes.len(),
            cache: bytes.clone(),
            medium: bytes,
            ..State::default()
        };
        Self { state: Arc::new(Mutex::new(state)), gate: Arc::default() }
    }

    /// A disk of a fixed size, with these contents.
    pub fn partition(bytes: Vec<u8>) -> Self {
        let disk = Self::file(bytes);
        disk.state().fixed = true;
        disk
    }

    /// Its settings and counts.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Lets `disks` do so many more operations between them, as the partitions of one card would.
    pub fn share_power(disks: &[Self], operations: u32) {
        let fuse = Arc::new(AtomicU32::new(operations));
        disks.iter().for_each(|disk| disk.state().shared_fuse = Some(fuse.clone()));
    }

    /// What a reader would see.
    pub fn bytes(&self) -> Vec<u8> {
        self.state().cache.clone()
    }

    /// Bit rot, once all writes have landed.
    pub fn flip(&self, at: usize, bits: u8) {
        let mut state = self.state();
        state.land();
        state.medium[at] ^= bits;
        state.cache[at] ^= bits;
    }

    /// Cuts the power and brings it back.
    pub fn power_cycle(&self) {
        let state = &mut *self.state();
        state.scatter();
        if state.rng.bool() {
            state.medium.truncate(state.flushed_len);
        }
        state.flushed_len = state.medium.len();
        state.cache.clone_from(&state.medium);
        (state.fuse, state.shared_fuse) = (None, None);
    }
}

impl State {
    fn land(&mut self) {
        for (offset, bytes) in self.unflushed.drain(..) {
            self.medium[offset..][..bytes.len()].copy_from_slice(&bytes);
        }
        self.flushed_len = self.medium.len();
    }

    /// Gives each unflushed write its fate.
    fn scatter(&mut self) {
        let mut writes = std::mem::take(&mut self.unflushed);
        self.rng.shuffle(&mut writes);
        for (offset, bytes) in writes {
            let fate = self.rng.u8(..6);
            let place = self.medium[offset..].chunks_mut(SECTOR);
            for (sector, new) in place.zip(bytes.chunks(SECTOR)) {
                match (fate, self.rng.bool()) {
                    (0 | 1, _) | (2, true) => sector[..new.len()].copy_from_slice(new),
                    (3, true) => self.rng.fill(sector),
                    _ => {}
                }
            }
        }
    }

    /// Burns the fuse, and says whether this operation is to fail.
    fn begin(&mut self) -> io::Result<Option<io::Error>> {
        let burn = |left: u32| left.checked_sub(1).ok_or_else(|| io::Error::other("the power is off"));
        self.fuse = self.fuse.map(burn).transpose()?;
        if let Some(fuse) = &self.shared_fuse {
            fuse.store(burn(fuse.load(Ordering::Relaxed))?, Ordering::Relaxed);
        }
        let code = if self.rng.bool() { libc::EIO } else { libc::ENOSPC };
        Ok((self.rng.f64() < self.fault_rate).then(|| io::Error::from_raw_os_error(code)))
    }

    fn check_spot(&self, offset: u64, len: usize) -> io::Result<()> {
        assert!(offset.is_multiple_of(BLOCK as u64) && len.is_multiple_of(BLOCK), "unaligned I/O");
        let hit = offset < self.bad_spot.end && self.bad_spot.start < offset + len as u64;
        if hit { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    }

    fn set_len(&mut self, len: usize) {
        assert!(!self.fixed, "a partition cannot be resized or written past its end");
        self.medium.resize(len, 0);
        self.cache.resize(len, 0);
    }

    fn write(&mut self, extent: &Extent<'_>) -> io::Result<usize> {
        let failure = self.begin()?;
        self.check_spot(extent.offset, extent.bytes.len())?;
        let short = failure.is_some() || self.rng.f64() < 4.0 * self.fault_rate;
        let len = if short { self.rng.usize(..=extent.bytes.len()) } else { extent.bytes.len() };
        let offset = extent.offset as usize;
        if offset + extent.bytes.len() > self.cache.len() {
            self.set_len(offset + extent.bytes.len());
        }
        self.cache[offset..][..len].copy_from_slice(&extent.bytes[..len]);
        self.unflushed.push((offset, extent.bytes[..len].to_vec()));
        self.written += len as u64;
        failure.map_or(Ok(len), Err)
    }
}

impl Disk for SimDisk {
    type Error = io::Error;

    fn size(&self) -> io::Result<u64> {
        Ok(self.state().cache.len() as u64)
    }

    fn is_fixed(&self) -> bool {
        self.state().fixed
    }

    fn resize(&mut self, len: u64) -> io::Result<()> {
        let mut state = self.state();
        match state.begin()? {
            Some(error) => return Err(error),
            None if len > FREE_SPACE => return Err(io::Error::from_raw_os_error(libc::ENOSPC)),
            None => state.set_len(len as usize),
        }
        Ok(())
    }

    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let state = self.state();
        state.check_spot(offset, bytes.len())?;
        let there = state.cache.get(offset as usize..).unwrap_or_default();
        let (known, beyond) = bytes.split_at_mut(there.len().min(bytes.len()));
        known.copy_from_slice(&there[..known.len()]);
        beyond.fill(0);
        Ok(())
    }

    fn write_many(&mut self, extents: &[Extent<'_>]) -> io::Result<()> {
        let mut state = self.state();
        complete(extents, |left| {
            let mut order: Vec<_> = (0..left.len()).collect();
            state.rng.shuffle(&mut order);
            let mut results: Vec<_> = order.into_iter().map(|i| (i, state.write(&left[i]))).collect();
            results.sort_by_key(|&(index, _)| index);
            results.into_iter().map(|(_, result)| result).collect()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        let stalls = {
            let mut state = self.state();
            state.flushes_begun += 1;
            state.rng.f64() < state.stall_rate
        };
        if stalls {
            std::thread::sleep(STALL);
        }
        drop(self.gate.lock());
        let state = &mut *self.state();
        state.sites.insert(Location::caller());
        if state.ignores_flushes || state.removed == Some(Location::caller()) {
            return Ok(());
        }
        let mut failure = state.begin()?;
        if state.failing_flushes > 0 {
            state.failing_flushes -= 1;
            failure = Some(io::Error::from_raw_os_error(libc::EIO));
        }
        if let Some(error) = failure {
            state.scatter();
            return Err(error);
        }
        state.land();
        Ok(())
    }

    fn forget_cache(&mut self) {
        let state = &mut *self.state();
        state.cache.clone_from(&state.medium);
        for (offset, bytes) in &state.unflushed {
            state.cache[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    fn backend(&self) -> Backend<'_> {
        Backend { name: "simulated", direct: false, fallback: None }
    }

    fn bytes_written(&self) -> u64 {
        self.state().written
    }
}

/// A number from the environment, for longer runs of a simulation or another seed.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
}
