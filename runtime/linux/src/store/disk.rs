//! The little that the store asks of a disk, and the one place where writes are made whole.
//!
//! All I/O is in whole, aligned blocks, so that a torn write harms only what was being written.

#![allow(missing_docs, clippy::len_without_is_empty, reason = "only tickwell's own crates see it")]

use std::io;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

/// The unit of all I/O, and the size of a region's page.
pub const BLOCK: usize = 4096;

/// How many times running a batch may make no progress before it counts as failed.
const STUCK_LIMIT: u32 = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(4096))]
struct Block([u8; BLOCK]);

/// Bytes aligned and sized for `O_DIRECT`.
#[derive(Clone, Default)]
pub struct Blocks(Vec<Block>);

impl Blocks {
    /// At least `bytes` zeros.
    pub fn zeroed(bytes: usize) -> Self {
        Self(vec![Block::zeroed(); bytes.div_ceil(BLOCK)])
    }
}

impl Deref for Blocks {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// Whole blocks, and where they go.
#[derive(Clone, Copy)]
pub struct Extent<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
}

/// How a disk is written.
#[derive(Clone, Debug)]
pub struct Backend {
    pub name: &'static str,
    pub direct: bool,
    /// Why this is not io_uring, unless the user asked for that.
    pub fallback: Option<String>,
}

/// A file, a partition or a simulation of one.
///
/// An implementer owes this much: a write changes nothing outside its extent, and once `flush`
/// succeeds, every write that completed since the flush before it is durable. Until then a write
/// may be lost, torn or garbled, in any order, and after a failed flush it may stay so.
pub trait Disk: Send {
    fn len(&self) -> io::Result<u64>;

    /// Whether the length is given, as a partition's is.
    fn is_fixed(&self) -> bool;

    /// Sets a file's length, and reserves the space where the filesystem can.
    fn resize(&mut self, len: u64) -> io::Result<()>;

    /// Fills `bytes`, with zeros for whatever lies past the end.
    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;

    /// Fills each buffer from its offset, as [`read`](Self::read) does, in any order.
    fn read_many(&mut self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        reads.iter_mut().try_for_each(|(offset, bytes)| self.read(*offset, bytes))
    }

    /// Tries each extent once, in any order, and says how many bytes of each were written.
    /// Nothing is in flight when it returns.
    fn write(&mut self, extents: &[Extent<'_>]) -> Vec<io::Result<usize>>;

    /// The simulator tells flushes apart by their callers, to show that each one is needed.
    #[track_caller]
    fn flush(&mut self) -> io::Result<()>;

    /// Makes later reads come from the disk itself.
    fn forget_cache(&mut self) {}

    /// Called by the store thread before it writes. Any helper threads must stay on `cpus`.
    fn attach(&mut self, _cpus: &[usize]) {}

    fn backend(&self) -> Backend;

    /// How many bytes have been written since it was opened.
    fn bytes_written(&self) -> u64;
}

/// Writes every byte of every extent. The flush is a separate step, and so follows the last byte.
pub fn write_all(disk: &mut dyn Disk, extents: &[Extent<'_>]) -> io::Result<()> {
    let mut left: Vec<_> = extents.iter().copied().filter(|extent| !extent.bytes.is_empty()).collect();
    let mut stuck = 0;
    while !left.is_empty() {
        stuck += 1;
        let results = disk.write(&left);
        for (extent, result) in left.iter_mut().zip(results) {
            let done = match result {
                // A part of a block is written again, to keep the alignment.
                Ok(bytes) => bytes - bytes % BLOCK,
                Err(e) if matches!(e.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => 0,
                Err(e) => return Err(e),
            };
            if done > 0 {
                *extent = Extent { offset: extent.offset + done as u64, bytes: &extent.bytes[done..] };
                stuck = 0;
            }
        }
        left.retain(|extent| !extent.bytes.is_empty());
        if stuck == STUCK_LIMIT {
            return Err(io::Error::new(io::ErrorKind::WriteZero, "the disk takes no more bytes"));
        }
    }
    Ok(())
}

/// Writes `len` zeros.
pub(super) fn write_zeros(disk: &mut dyn Disk, offset: u64, len: u64) -> io::Result<()> {
    let zeros = Blocks::zeroed(len.min(1 << 20) as usize);
    let extent = |at: u64| Extent { offset: offset + at, bytes: &zeros[..(len - at).min(1 << 20) as usize] };
    write_all(disk, &(0..len).step_by(1 << 20).map(extent).collect::<Vec<_>>())
}
