//! The bytes of a store, as docs/formats/store.md gives them. Nothing here does I/O.
//!
//! Decoding trusts no field before its checksum, and no size before [`Geometry::new`] has bounded it.

use std::io;

use tickwell_disk::superblock::{self, SEQUENCE_LIMIT as MAX_COUNT, is_sealed, seal};
use tickwell_disk::{BLOCK, put, u32_at, u64_at};

use super::error::Cause;
use super::schema::{COUNTERS, Catalog, Image};

pub(crate) const VERSION: u32 = 1;
/// The first bytes of a label.
pub const LABEL_MAGIC: &[u8; 8] = b"TICKWELL";
pub(crate) const RECORD_MAGIC: &[u8; 8] = b"TWRECORD";

/// Where the two copies of the label lie. The second is written first on a blank disk, and is
/// in a block that no common filesystem or array uses alone.
pub const LABEL_OFFSETS: [u64; 2] = [0, 3 * BLOCK as u64];
/// The label says that a disk is a store, and where its volume is. Its sequence number is the volume's epoch.
pub(crate) static LABEL: superblock::Format =
    superblock::Format { magic: *LABEL_MAGIC, version: VERSION, offsets: LABEL_OFFSETS, sequence_at: 24 };
/// The first byte that a volume may use.
pub(crate) const FIRST_BASE: u64 = 4 * BLOCK as u64;

pub(crate) const HEADER_BYTES: usize = 256;
pub(crate) const NAME_BYTES: usize = 64;
/// The size of a page's entry in a table.
pub(crate) const ENTRY_BYTES: usize = 8;

const MAX_SLOTS: u32 = 1024;
const MAX_CATALOG_BYTES: u32 = 16 << 20;
const MAX_WORDS: usize = 1 << 28;
const MAX_PAGES: u64 = 1 << 24;

/// The read feature of a volume whose tensors are packed in their own types. Without it each element is an `f32`.
const TYPED: u32 = 1;
/// The record holds the loop's own state.
const HAS_EXTRA: u32 = 1;

/// Where a label says that its volume is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    pub base: u64,
    pub generations: u32,
    pub snapshots: u32,
    pub catalog_len: u32,
    pub catalog_crc: u32,
    /// Whether tensors are packed in their own types.
    pub typed: bool,
}

impl Placement {
    pub fn encode(&self, label: &mut [u8]) {
        put(label, 12, if self.typed { TYPED } else { 0 }.to_le_bytes());
        put(label, 32, self.base.to_le_bytes());
        let fields = [self.generations, self.snapshots, self.catalog_len, self.catalog_crc];
        put(label, 40, fields.map(u32::to_le_bytes).as_flattened());
    }

    /// `None` if the store is vacant, and an error if it must not be used.
    pub fn decode(label: &[u8], to_write: bool) -> Result<Option<Self>, Cause> {
        let unknown = u32_at(label, 12) & !TYPED | if to_write { u32_at(label, 16) } else { 0 };
        if unknown != 0 {
            return Err(Cause::Newer(format!("the features {unknown:#x}")));
        }
        let (base, typed) = (u64_at(label, 32), u32_at(label, 12) & TYPED != 0);
        let [generations, snapshots, catalog_len, catalog_crc] = [40, 44, 48, 52].map(|at| u32_at(label, at));
        Ok((base != 0).then_some(Self { base, generations, snapshots, catalog_len, catalog_crc, typed }))
    }

    pub fn is_within_limits(&self) -> bool {
        (FIRST_BASE..MAX_COUNT).contains(&self.base)
            && self.base.is_multiple_of(BLOCK as u64)
            && (2..=MAX_SLOTS).contains(&self.generations)
            && self.snapshots <= MAX_SLOTS
            && self.catalog_len <= MAX_CATALOG_BYTES
    }

    /// Where copy 0 or 1 of the catalog starts; 2 gives the end of both.
    pub fn catalog(&self, copy: usize) -> u64 {
        self.base + (copy * (self.catalog_len as usize).next_multiple_of(BLOCK)) as u64
    }
}

/// Where everything in a volume lies. Slots are numbered through generations, then snapshots.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub placement: Placement,
    pub words: usize,
    /// Pages of all regions together.
    pub pages: usize,
    /// Pages that hold the entries of those.
    pub table_pages: usize,
}

impl Geometry {
    /// `None` beyond the limits of the format.
    pub fn new(placement: Placement, catalog: &Catalog) -> Option<Self> {
        let words = if placement.typed { catalog.words() } else { catalog.elements() };
        let pages = catalog.regions.iter().map(|region| region.bytes.div_ceil(BLOCK as u64));
        let pages = pages.fold(0, u64::saturating_add);
        (placement.is_within_limits() && words <= MAX_WORDS && pages <= MAX_PAGES).then(|| {
            let pages = pages as usize;
            Self { placement, words, pages, table_pages: (pages * ENTRY_BYTES).div_ceil(BLOCK) }
        })
    }

    pub fn generations(&self) -> usize {
        self.placement.generations as usize
    }

    /// One more than the snapshots, so that a new one never overwrites the one that it replaces.
    pub fn snapshot_slots(&self) -> std::ops::Range<usize> {
        let snapshots = self.placement.snapshots as usize;
        self.generations()..self.generations() + snapshots + usize::from(snapshots > 0)
    }

    /// Where the entries of the table's pages lie in a record.
    pub fn roots(&self) -> std::ops::Range<usize> {
        let start = HEADER_BYTES + 4 * self.words;
        start..start + ENTRY_BYTES * self.table_pages
    }

    pub fn record_bytes(&self) -> usize {
        self.roots().end.next_multiple_of(BLOCK)
    }

    pub fn slot(&self, slot: usize) -> u64 {
        self.placement.catalog(2) + slot as u64 * self.record_bytes() as u64
    }

    /// Where a page lies in bank 1 to `generations`. The table's pages are numbered after the others.
    pub fn bank(&self, bank: u32, page: usize) -> u64 {
        let before = u64::from(bank - 1) * (self.pages + self.table_pages) as u64 + page as u64;
        self.slot(self.snapshot_slots().end) + before * BLOCK as u64
    }

    pub fn end(&self) -> u64 {
        self.bank(self.placement.generations + 1, 0)
    }
}

/// What a record says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub epoch: u64,
    /// Rises with each attempt to write a generation, and apart from that with each snapshot.
    pub sequence: u64,
    pub unix_seconds: u64,
    /// All that has been written to the store, this record included.
    pub lifetime_bytes: u64,
    /// A snapshot's name. A generation has none.
    pub name: String,
}

impl Header {
    /// Reads a record's first block. `None` unless the header is whole.
    pub fn decode(record: &[u8]) -> Option<Self> {
        let header = &record[..HEADER_BYTES];
        if !header.starts_with(RECORD_MAGIC) || !is_sealed(header) {
            return None;
        }
        let [epoch, sequence, tick, unix_seconds, lifetime_bytes] =
            [16, 24, 32, 40, 48].map(|at| u64_at(header, at));
        let name = str::from_utf8(&header[128..][..NAME_BYTES]).ok()?.trim_end_matches('\0').to_owned();
        (sequence < MAX_COUNT && tick < MAX_COUNT).then_some(Self {
            epoch,
            sequence,
            unix_seconds,
            lifetime_bytes,
            name,
        })
    }
}

/// Fills all of `record`. `roots` is empty for a snapshot.
pub(crate) fn encode_record(record: &mut [u8], own: &Header, image: &Image, roots: &[u8]) -> io::Result<()> {
    check_count(own.sequence.max(image.tick))?;
    record.fill(0);
    let (header, body) = record.split_at_mut(HEADER_BYTES);
    put(body, 0, bytemuck::cast_slice::<f32, u8>(&image.values));
    put(body, 4 * image.values.len(), roots);
    put(header, 0, RECORD_MAGIC);
    put(header, 8, if image.counters.is_some() { HAS_EXTRA } else { 0 }.to_le_bytes());
    let fields = [own.epoch, own.sequence, image.tick, own.unix_seconds, own.lifetime_bytes, image.latch];
    put(header, 16, fields.map(u64::to_le_bytes).as_flattened());
    put(header, 64, image.counters.unwrap_or_default().map(u64::to_le_bytes).as_flattened());
    put(header, 128, &own.name);
    put(header, 248, crc32fast::hash(body).to_le_bytes());
    seal(header);
    Ok(())
}

/// `None` unless header and body are whole.
pub(crate) fn decode_record(record: &[u8], words: usize) -> Option<(Header, Image)> {
    let decoded = Header::decode(record)?;
    let (header, body) = record.split_at(HEADER_BYTES);
    if crc32fast::hash(body) != u32_at(header, 248) {
        return None;
    }
    let counters: [u64; COUNTERS] = std::array::from_fn(|i| u64_at(header, 64 + 8 * i));
    let image = Image {
        tick: u64_at(header, 32),
        counters: (u32_at(header, 8) & HAS_EXTRA != 0).then_some(counters),
        latch: u64_at(header, 56),
        values: body.as_chunks().0[..words].iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
    };
    Some((decoded, image))
}

/// Refuses to write a count that would not be read back.
pub(crate) fn check_count(count: u64) -> io::Result<()> {
    if count < MAX_COUNT { Ok(()) } else { Err(io::Error::other("a count has reached 2^62")) }
}
