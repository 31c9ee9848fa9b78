//! The little that a stored format asks of a disk.

use bytemuck::{Pod, Zeroable};

/// The unit of all I/O, in bytes.
pub const BLOCK: usize = 4096;

/// One block, aligned for direct I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(4096))]
pub struct Block(pub [u8; BLOCK]);

/// Whole blocks, and where they go.
#[derive(Clone, Copy, Debug)]
pub struct Extent<'a> {
    /// In bytes from the start of the disk.
    pub offset: u64,
    /// What to write there.
    pub bytes: &'a [u8],
}

/// How a disk is driven.
#[derive(Clone, Copy, Debug)]
pub struct Backend<'a> {
    /// Such as `io_uring` or `pwrite`.
    pub name: &'static str,
    /// Whether I/O goes past the page cache.
    pub direct: bool,
    /// Why this is not io_uring, unless the user asked for that.
    pub fallback: Option<&'a str>,
}

/// A file, a partition or a simulation of one.
///
/// An implementer owes this much: a write changes nothing outside its extent, and once `flush`
/// succeeds, every write that completed since the flush before it is durable. Until then a write
/// may be lost, torn or garbled, in any order, and after a failed flush it may stay so.
pub trait Disk {
    /// Why an operation failed.
    type Error;

    /// Its length in bytes.
    fn size(&self) -> Result<u64, Self::Error>;

    /// Whether the length is given, as a partition's is.
    fn is_fixed(&self) -> bool;

    /// Sets a file's length, and reserves the space where the filesystem can.
    fn resize(&mut self, len: u64) -> Result<(), Self::Error>;

    /// Fills `bytes`, with zeros for whatever lies past the end.
    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<(), Self::Error>;

    /// Fills each buffer from its offset, as [`read`](Self::read) does, in any order.
    fn read_many(&mut self, reads: &mut [(u64, &mut [u8])]) -> Result<(), Self::Error> {
        reads.iter_mut().try_for_each(|(offset, bytes)| self.read(*offset, bytes))
    }

    /// Writes every byte of every extent, in any order. Nothing is in flight when it returns.
    fn write_many(&mut self, extents: &[Extent<'_>]) -> Result<(), Self::Error>;

    /// Writes one extent.
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Self::Error> {
        self.write_many(&[Extent { offset, bytes }])
    }

    /// Makes the writes so far durable. The simulator tells flushes apart by their callers, to show that each is needed.
    #[track_caller]
    fn flush(&mut self) -> Result<(), Self::Error>;

    /// Makes later reads come from the disk itself.
    fn forget_cache(&mut self) {}

    /// Shuts other users out. A writer calls it once it knows that the disk holds its own format.
    fn make_private(&mut self) {}

    /// Called by the thread that will do the I/O from now on. Any helper threads must stay on `cpus`.
    fn attach(&mut self, _cpus: &[usize]) {}

    /// How it is driven now.
    fn backend(&self) -> Backend<'_>;

    /// How many bytes have been written since it was opened.
    fn bytes_written(&self) -> u64;
}

/// The little-endian field at an offset.
#[inline]
pub fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(core::array::from_fn(|i| bytes[at + i]))
}

/// The little-endian field at an offset.
#[inline]
pub fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(core::array::from_fn(|i| bytes[at + i]))
}

/// Sets the field at an offset.
pub fn put(bytes: &mut [u8], at: usize, field: impl AsRef<[u8]>) {
    bytes[at..][..field.as_ref().len()].copy_from_slice(field.as_ref());
}
