//! Large state in memory. It is changed in place or by appending, and knows which pages its two copies lack.
//!
//! The store has one copy and the flight recorder the other. Each catches up between ticks, by a few
//! pages more than the tick changed, so no tick copies the whole.

use std::io;
use std::ops::Range;

use tickwell_disk::{BLOCK, Pages, u64_at};

use super::pages::{PageSet, spans};
use super::schema::RegionSpec;

/// How many pages a copy gains at a turn, beyond those that have changed since its turn before.
const PAGES_PER_TURN: usize = 8;

/// The pages that a copy lacks.
pub struct Backlog {
    pages: PageSet,
    /// How many have joined since its last turn.
    new: usize,
}

impl Backlog {
    /// How many pages may be copied now.
    pub fn turn(&mut self) -> usize {
        PAGES_PER_TURN + std::mem::take(&mut self.new)
    }

    /// Takes the number of one page, which the caller must copy.
    pub fn pop(&mut self) -> Option<usize> {
        self.pages.pop()
    }

    /// Whether the copy is up to date.
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }
}

/// An append did not fit its region, and changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// The regions of an app, each starting on a page.
pub struct Regions {
    bytes: Pages<u8>,
    spans: Vec<Range<usize>>,
    pub(crate) unsaved: Backlog,
    /// What the flight recorder's copy lacks.
    pub unrecorded: Backlog,
}

impl Regions {
    /// The bytes in a page.
    pub const PAGE: usize = BLOCK;

    /// A region that is appended to starts with its length, in a header of this many bytes.
    pub const APPEND_HEADER: usize = 64;

    /// The bytes of all the pages of these regions.
    pub fn bytes_for(specs: &[RegionSpec]) -> usize {
        spans(specs).last().map_or(0, |last| last.end.next_multiple_of(BLOCK))
    }

    /// Regions of zeros.
    pub fn zeroed(specs: &[RegionSpec]) -> io::Result<Self> {
        let bytes = Pages::zeroed(Self::bytes_for(specs))?;
        let backlog = || Backlog { pages: PageSet::new(bytes.len() / BLOCK), new: 0 };
        Ok(Self { spans: spans(specs).collect(), unsaved: backlog(), unrecorded: backlog(), bytes })
    }

    /// Replaces all pages, without telling the copies.
    pub fn restore(&mut self, pages: &[u8]) {
        self.bytes.copy_from_slice(pages);
    }

    /// All pages, end to end.
    pub fn pages(&self) -> &[u8] {
        &self.bytes
    }

    /// One page, by its number among all.
    pub fn page(&self, page: usize) -> &[u8] {
        &self.bytes[page * BLOCK..][..BLOCK]
    }

    /// The bytes of a region, by its index in the schema.
    #[inline]
    pub fn region(&self, index: usize) -> &[u8] {
        &self.bytes[self.spans[index].clone()]
    }

    /// Some bytes of a region to change in place. The pages that they lie in will be stored.
    ///
    /// # Panics
    ///
    /// As indexing does, if the region or the bytes do not exist.
    pub fn region_mut(&mut self, index: usize, bytes: Range<usize>) -> &mut [u8] {
        let region = self.spans[index].clone();
        let pages = (region.start + bytes.start) / BLOCK..(region.start + bytes.end).div_ceil(BLOCK);
        let bytes = &mut self.bytes[region][bytes];
        if !bytes.is_empty() {
            for backlog in [&mut self.unsaved, &mut self.unrecorded] {
                backlog.new += pages.clone().filter(|&page| backlog.pages.insert(page)).count();
            }
        }
        bytes
    }

    /// All that has been appended to a region.
    pub fn appended(&self, index: usize) -> &[u8] {
        let (header, rest) = self.region(index).split_at(Self::APPEND_HEADER);
        &rest[..u64_at(header, 0).min(rest.len() as u64) as usize]
    }

    /// Adds bytes at the end. The length is stored in the same checkpoint, so a restart finds all of them or none.
    pub fn append(&mut self, index: usize, bytes: &[u8]) -> Result<(), Full> {
        let len = self.appended(index).len();
        let added = Self::APPEND_HEADER + len..Self::APPEND_HEADER + len + bytes.len();
        if added.end > self.spans[index].len() {
            return Err(Full);
        }
        self.region_mut(index, added).copy_from_slice(bytes);
        self.set_appended(index, len + bytes.len());
        Ok(())
    }

    /// Zeroes all that was appended after the first `len` bytes.
    pub fn truncate(&mut self, index: usize, len: usize) {
        let end = self.appended(index).len();
        if len < end {
            self.region_mut(index, Self::APPEND_HEADER + len..Self::APPEND_HEADER + end).fill(0);
            self.set_appended(index, len);
        }
    }

    fn set_appended(&mut self, index: usize, len: usize) {
        self.region_mut(index, 0..8).copy_from_slice(&(len as u64).to_le_bytes());
    }

    /// Has the copies take what has changed so far a few pages at a turn, since no one tick changed it.
    pub(crate) fn spread_backlog(&mut self) {
        (self.unsaved.new, self.unrecorded.new) = (0, 0);
    }
}
