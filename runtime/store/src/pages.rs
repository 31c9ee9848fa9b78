//! Large regions on disk: only changed pages are written, and never over a page in use.
//!
//! There is a bank for each generation, with a place for every page. A page moves to the next bank when it
//! changes. So the bank that it leaves alone longest is one that no kept generation still needs.
//! A table gives each page's bank and checksum; the table's own pages move in the same way, and a
//! generation's record holds their entries, the roots.

use std::io;
use std::ops::Range;

use tickwell_disk::{BLOCK, Blocks, DynDisk, Extent, put, u32_at};

use super::format::{ENTRY_BYTES, Geometry};
use super::schema::RegionSpec;

/// The bank of a page that has never been written, and is all zeros.
const NOWHERE: u32 = 0;

/// A set of pages that never allocates once it is made.
pub(crate) struct PageSet {
    member: Vec<bool>,
    /// The members are `list[..len]`.
    list: Vec<u32>,
    len: usize,
}

impl PageSet {
    pub fn new(pages: usize) -> Self {
        // Not made as zeros, for which the allocator may give memory that faults on first use.
        let mut member = std::hint::black_box(vec![true; pages]);
        member.fill(false);
        Self { member, list: vec![u32::MAX; pages], len: 0 }
    }

    /// Says whether the page is new to the set.
    pub fn insert(&mut self, page: usize) -> bool {
        let new = !std::mem::replace(&mut self.member[page], true);
        if new {
            self.list[self.len] = page as u32;
            self.len += 1;
        }
        new
    }

    pub fn pop(&mut self) -> Option<usize> {
        self.len = self.len.checked_sub(1)?;
        let page = self.list[self.len] as usize;
        self.member[page] = false;
        Some(page)
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn clear(&mut self) {
        while self.pop().is_some() {}
    }

    pub fn sorted(&mut self) -> &[u32] {
        self.list[..self.len].sort_unstable();
        &self.list[..self.len]
    }
}

/// Where each region lies among the pages of all of them, in bytes.
pub(crate) fn spans(regions: &[RegionSpec]) -> impl Iterator<Item = Range<usize>> {
    regions.iter().scan(0, |next: &mut usize, region| {
        let span = *next..*next + region.bytes as usize;
        *next = span.end.next_multiple_of(BLOCK);
        Some(span)
    })
}

/// The pages that are not all zeros.
pub(crate) fn used_pages(pages: &[u8]) -> Vec<u32> {
    (0..).zip(pages.chunks(BLOCK)).filter(|(_, bytes)| **bytes != [0; BLOCK]).map(|(page, _)| page).collect()
}

/// Where the pages of one generation are.
#[derive(Clone)]
pub(crate) struct PageMap {
    table: Blocks,
    pub roots: Vec<u8>,
}

impl PageMap {
    /// The map of regions that are all zeros.
    pub fn empty(geometry: &Geometry) -> Self {
        Self { table: Blocks::zeroed(geometry.table_pages * BLOCK), roots: vec![0; geometry.roots().len()] }
    }

    /// Reads the table that `roots` leads to, and all pages. `None` if any is not whole.
    pub fn read(disk: &mut DynDisk, geometry: &Geometry, roots: &[u8]) -> io::Result<Option<(Self, Blocks)>> {
        let Some(table) = read_pages(disk, geometry, roots, geometry.pages)? else { return Ok(None) };
        let pages = read_pages(disk, geometry, &table[..geometry.pages * ENTRY_BYTES], 0)?;
        Ok(pages.map(|pages| (Self { table, roots: roots.to_vec() }, pages)))
    }

    /// The bank that a page lies in.
    pub fn bank_of(&self, page: usize) -> u32 {
        bank_of(&self.table, page)
    }

    /// Becomes `before` with the `changed` pages moved on, and returns the writes that make it true.
    /// `changed` must be sorted.
    pub fn advance<'a>(
        &'a mut self,
        before: &Self,
        geometry: &Geometry,
        pages: &'a [u8],
        changed: &[u32],
    ) -> (Vec<Extent<'a>>, &'a [u8]) {
        self.table.copy_from_slice(&before.table);
        self.roots.copy_from_slice(&before.roots);
        let mut extents = move_pages(geometry, &mut self.table, 0, pages, changed);
        let mut tables: Vec<u32> = changed.iter().map(|page| page / (BLOCK / ENTRY_BYTES) as u32).collect();
        tables.dedup();
        extents.extend(move_pages(geometry, &mut self.roots, geometry.pages, &self.table, &tables));
        (extents, &self.roots)
    }
}

fn bank_of(entries: &[u8], page: usize) -> u32 {
    u32_at(entries, page * ENTRY_BYTES)
}

/// The bytes of a run of neighbouring pages.
fn bytes_of(run: &[u32]) -> Range<usize> {
    run[0] as usize * BLOCK..(run[0] as usize + run.len()) * BLOCK
}

/// Splits sorted pages into runs that are neighbours on the disk too.
fn runs<'a>(entries: &'a [u8], pages: &'a [u32]) -> impl Iterator<Item = &'a [u32]> {
    pages.chunk_by(|&a, &b| a + 1 == b && bank_of(entries, a as usize) == bank_of(entries, b as usize))
}

/// `first` is the number, on the disk, of the page that `entries` and `pages` start with.
fn move_pages<'a>(
    geometry: &Geometry,
    entries: &mut [u8],
    first: usize,
    pages: &'a [u8],
    changed: &[u32],
) -> Vec<Extent<'a>> {
    for page in changed.iter().map(|&page| page as usize) {
        let bank = bank_of(entries, page) % geometry.placement.generations + 1;
        let checksum = crc32fast::hash(&pages[page * BLOCK..][..BLOCK]);
        put(entries, page * ENTRY_BYTES, [bank, checksum].map(u32::to_le_bytes).as_flattened());
    }
    let extent = |run: &[u32]| {
        let page = run[0] as usize;
        Extent { offset: geometry.bank(bank_of(entries, page), first + page), bytes: &pages[bytes_of(run)] }
    };
    runs(entries, changed).map(extent).collect()
}

fn read_pages(
    disk: &mut DynDisk,
    geometry: &Geometry,
    entries: &[u8],
    first: usize,
) -> io::Result<Option<Blocks>> {
    let count = entries.len() / ENTRY_BYTES;
    let mut pages = Blocks::zeroed(count * BLOCK);
    let stored: Vec<u32> =
        (0..count as u32).filter(|&page| bank_of(entries, page as usize) != NOWHERE).collect();
    for run in runs(entries, &stored) {
        let bank = bank_of(entries, run[0] as usize);
        if bank > geometry.placement.generations {
            return Ok(None);
        }
        disk.read(geometry.bank(bank, first + run[0] as usize), &mut pages[bytes_of(run)])?;
    }
    let is_whole = |page: usize| {
        crc32fast::hash(&pages[page * BLOCK..][..BLOCK]) == u32_at(entries, page * ENTRY_BYTES + 4)
    };
    Ok(stored.iter().all(|&page| is_whole(page as usize)).then_some(pages))
}
