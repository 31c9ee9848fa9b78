//! Checkpoints in NOR flash, as `docs/formats/cortex-m.md` gives their bytes.
//!
//! The flash is a ring of blocks, each of whole sectors. Records go into it one after another, so every sector is
//! erased equally often. Three rules make a power cut harmless, even one that leaves bits half written, which then
//! read differently from one time to the next:
//!
//! - The block that holds the newest whole record is never erased.
//! - Nothing is written to a block that was not erased since the last start, however blank it reads.
//! - The record that a start resumes is programmed once more, so that it reads the same from then on.

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use embedded_storage::nor_flash::MultiwriteNorFlash;

const MAGIC: [u8; 4] = *b"TWN1";
/// What the flash of every board so far erases at once.
pub const SECTOR_BYTES: usize = 4096;
/// The bytes before a record's body.
pub const HEADER_BYTES: usize = size_of::<Header>();
/// A write that does not read back is tried in this many blocks.
const ATTEMPTS: usize = 3;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed)]
struct Header {
    magic: [u8; 4],
    record_bytes: u32,
    sequence: u64,
    identity: u64,
    latch: u64,
    body_checksum: u32,
    checksum: u32,
}

impl Header {
    fn own_checksum(&self) -> u32 {
        crc32fast::hash(&bytes_of(self)[..HEADER_BYTES - 4])
    }

    fn is_whole(&self) -> bool {
        self.magic == MAGIC
            && self.record_bytes as usize >= HEADER_BYTES
            && self.checksum == self.own_checksum()
    }
}

/// Fills the header of `record`, whose body follows it.
pub fn seal(record: &mut [u8], sequence: u64, identity: u64, latch: u64) {
    let (record_bytes, body_checksum) = (record.len() as u32, crc32fast::hash(&record[HEADER_BYTES..]));
    let mut header =
        Header { magic: MAGIC, record_bytes, sequence, identity, latch, body_checksum, checksum: 0 };
    header.checksum = header.own_checksum();
    record[..HEADER_BYTES].copy_from_slice(bytes_of(&header));
}

/// The latch of a record, if the record is whole and has that identity.
pub fn unseal(record: &[u8], identity: u64) -> Option<u64> {
    let (header, body) = record.split_at_checked(HEADER_BYTES)?;
    let header: Header = bytemuck::pod_read_unaligned(header);
    let is_whole = header.is_whole() && header.body_checksum == crc32fast::hash(body);
    (is_whole && header.identity == identity).then_some(header.latch)
}

/// How records of one size lie in a flash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    record_bytes: u32,
    block_bytes: u32,
    blocks: u32,
}

impl Geometry {
    /// The least flash that can hold such records: two blocks.
    pub fn least_bytes(record_bytes: usize, sector_bytes: usize) -> usize {
        2 * record_bytes.next_multiple_of(sector_bytes)
    }

    /// `None` if the flash is too small.
    pub fn new(record_bytes: usize, sector_bytes: usize, flash_bytes: usize) -> Option<Self> {
        let block_bytes = record_bytes.next_multiple_of(sector_bytes);
        let blocks = flash_bytes / block_bytes;
        (blocks >= 2).then_some(Self {
            record_bytes: record_bytes as u32,
            block_bytes: block_bytes as u32,
            blocks: blocks as u32,
        })
    }

    /// How many records are written for each erase of a sector.
    pub fn records(&self) -> u64 {
        u64::from(self.blocks * (self.block_bytes / self.record_bytes))
    }

    fn block_of(&self, offset: u32) -> u32 {
        offset / self.block_bytes
    }
}

/// What a start finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// No whole record.
    Nothing,
    /// One of this app's, which is now in the buffer.
    Own,
    /// The newest is another app's.
    Foreign,
}

/// The outcome of [`Store::mount`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mounted {
    /// Whose the newest record is.
    pub found: Found,
    /// Its latch, or 0.
    pub latch: u64,
    /// Whether a newer one was begun, and is not whole.
    pub has_newer_damaged: bool,
}

/// The flash failed, or does not hold what was written to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failed;

/// An app's checkpoints in a flash.
#[derive(Debug)]
pub struct Store<F> {
    flash: F,
    geometry: Geometry,
    identity: u64,
    /// That of the next record.
    sequence: u64,
    /// Where the newest whole record starts.
    newest: Option<u32>,
    /// The block that was last written or erased.
    block: u32,
    /// Where the next record goes, if that block has room and was erased in this run.
    free: Option<u32>,
}

impl<F: MultiwriteNorFlash> Store<F> {
    /// Finds the newest whole record, and reads it into `record` if it has this `identity`.
    ///
    /// Every record is as long as `record`, in whole words. It fails if the flash has no room for two blocks.
    pub fn mount(flash: F, identity: u64, record: &mut [u8]) -> Result<(Self, Mounted), Failed> {
        const { assert!(4 % F::WRITE_SIZE == 0 && 4 % F::READ_SIZE == 0) };
        let geometry = Geometry::new(record.len(), F::ERASE_SIZE, flash.capacity()).ok_or(Failed)?;
        let block = geometry.blocks - 1;
        let mut store = Self { flash, geometry, identity, sequence: 0, newest: None, block, free: None };
        let mut mounted = Mounted { found: Found::Nothing, latch: 0, has_newer_damaged: false };
        let mut below = u64::MAX;
        while let Some((offset, header)) = store.newest_below(below)? {
            // One number is left out, for a record that was cut short and did not read as whole this time.
            store.sequence = store.sequence.max(header.sequence.saturating_add(2));
            let is_own = header.identity == identity && header.record_bytes == geometry.record_bytes;
            if is_own && !store.recover(offset, record)? {
                (mounted.has_newer_damaged, below) = (true, header.sequence);
                continue;
            }
            (store.newest, store.block) = (Some(offset), geometry.block_of(offset));
            (mounted.found, mounted.latch) = (if is_own { Found::Own } else { Found::Foreign }, header.latch);
            break;
        }
        Ok((store, mounted))
    }

    /// The whole header with the highest sequence number under `below`, and where it lies.
    fn newest_below(&mut self, below: u64) -> Result<Option<(u32, Header)>, Failed> {
        let (sector_bytes, mut newest) = (F::ERASE_SIZE as u32, None::<(u32, Header)>);
        for sector in (0..self.flash.capacity() as u32 / sector_bytes).map(|sector| sector * sector_bytes) {
            // Another app's records have another length.
            let (mut offset, mut stride) = (sector, self.geometry.record_bytes);
            while offset == sector || (offset - sector).saturating_add(stride) <= sector_bytes {
                let mut header = Header::zeroed();
                self.flash.read(offset, bytes_of_mut(&mut header)).map_err(|_| Failed)?;
                if header.is_whole() {
                    stride = header.record_bytes;
                    if header.sequence < below && newest.is_none_or(|(_, old)| old.sequence < header.sequence)
                    {
                        newest = Some((offset, header));
                    }
                }
                offset = offset.saturating_add(stride);
            }
        }
        Ok(newest)
    }

    /// Reads a record and, if it is whole, makes sure that it stays so.
    fn recover(&mut self, offset: u32, record: &mut [u8]) -> Result<bool, Failed> {
        let is_whole = self.flash.read(offset, record).is_ok() && unseal(record, self.identity).is_some();
        if is_whole {
            self.flash.write(offset, record).map_err(|_| Failed)?;
        }
        Ok(is_whole)
    }

    /// Writes `record`, whose body is filled, and reads it back. It is durable when this returns.
    pub fn save(&mut self, record: &mut [u8], latch: u64) -> Result<(), Failed> {
        (0..ATTEMPTS).find_map(|_| self.append(record, latch).ok()).ok_or(Failed)
    }

    fn append(&mut self, record: &mut [u8], latch: u64) -> Result<(), Failed> {
        let offset = self.free.take().map_or_else(|| self.erase_next_block(), Ok)?;
        seal(record, self.sequence, self.identity, latch);
        self.sequence = self.sequence.saturating_add(1);
        self.flash.write(offset, record).map_err(|_| Failed)?;
        let mut found = [0; 32];
        for (at, written) in (offset..).step_by(found.len()).zip(record.chunks(found.len())) {
            let found = &mut found[..written.len()];
            if self.flash.read(at, found).is_err() || found != written {
                return Err(Failed);
            }
        }
        let (geometry, next) = (self.geometry, offset + self.geometry.record_bytes);
        self.newest = Some(offset);
        self.free = (geometry.block_of(next + geometry.record_bytes - 1) == self.block).then_some(next);
        Ok(())
    }

    fn erase_next_block(&mut self) -> Result<u32, Failed> {
        let Geometry { block_bytes, blocks, .. } = self.geometry;
        self.block = (self.block + 1) % blocks;
        if self.newest.is_some_and(|offset| self.geometry.block_of(offset) == self.block) {
            self.block = (self.block + 1) % blocks;
        }
        let start = self.block * block_bytes;
        self.flash.erase(start, start + block_bytes).map(|()| start).map_err(|_| Failed)
    }

    /// Where the newest whole record starts.
    pub fn newest(&self) -> Option<u32> {
        self.newest
    }
}
