//! Buffers of whole blocks, and the one place where short writes are made whole.

use std::io;
use std::ops::{Deref, DerefMut};

use bytemuck::Zeroable;

use crate::device::{BLOCK, Block, Disk, Extent};

/// How many times running a batch may make no progress before it counts as failed.
const STUCK_LIMIT: u32 = 16;

/// Any disk of a host with `std`.
pub type DynDisk = dyn Disk<Error = io::Error> + Send;

/// Bytes aligned and sized for `O_DIRECT`.
#[derive(Clone, Default)]
pub struct Blocks(Vec<Block>);

impl Blocks {
    /// At least `bytes` zeros.
    pub fn zeroed(bytes: usize) -> Self {
        Self(vec![Block::zeroed(); bytes.div_ceil(BLOCK)])
    }

    /// A copy of `bytes`, padded with zeros.
    pub fn padded(bytes: &[u8]) -> Self {
        let mut blocks = Self::zeroed(bytes.len());
        blocks[..bytes.len()].copy_from_slice(bytes);
        blocks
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

/// Writes every byte of every extent with `attempt`, which tries each once and says how many bytes it wrote.
pub(crate) fn complete(
    extents: &[Extent<'_>],
    mut attempt: impl FnMut(&[Extent<'_>]) -> Vec<io::Result<usize>>,
) -> io::Result<()> {
    let mut left: Vec<_> = extents.iter().copied().filter(|extent| !extent.bytes.is_empty()).collect();
    let mut stuck = 0;
    while !left.is_empty() {
        stuck += 1;
        let results = attempt(&left);
        for (extent, result) in left.iter_mut().zip(results) {
            let done = match result {
                Ok(bytes) if bytes == extent.bytes.len() => bytes,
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
pub fn write_zeros(disk: &mut DynDisk, offset: u64, len: u64) -> io::Result<()> {
    let zeros = Blocks::zeroed(len.min(1 << 20) as usize);
    let extent = |at: u64| Extent { offset: offset + at, bytes: &zeros[..(len - at).min(1 << 20) as usize] };
    disk.write_many(&(0..len).step_by(1 << 20).map(extent).collect::<Vec<_>>())
}
