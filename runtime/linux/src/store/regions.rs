//! Large state in memory. It is changed in place, and knows which pages its two copies lack.
//!
//! The store has one copy and the flight recorder the other. Each catches up between ticks, by a few
//! pages more than the tick changed, so no tick copies the whole.

use std::io;
use std::ops::Range;

use super::disk::BLOCK;
use super::pages::{PageSet, spans};
use super::schema::RegionSpec;
use crate::sys::memory::Pages;

/// How many pages a copy gains at a turn, beyond those that have changed since its turn before.
const PAGES_PER_TURN: usize = 8;

/// The pages that a copy lacks.
pub(crate) struct Backlog {
    pages: PageSet,
    /// How many have joined since its last turn.
    new: usize,
}

impl Backlog {
    /// How many pages may be copied now.
    pub(crate) fn turn(&mut self) -> usize {
        PAGES_PER_TURN + std::mem::take(&mut self.new)
    }

    pub(crate) fn pop(&mut self) -> Option<usize> {
        self.pages.pop()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }
}

/// The regions of an app, each starting on a page.
pub struct Regions {
    bytes: Pages<u8>,
    spans: Vec<Range<usize>>,
    pub(super) unsaved: Backlog,
    pub(crate) unrecorded: Backlog,
}

impl Regions {
    /// The bytes in a page.
    pub const PAGE: usize = BLOCK;

    /// The bytes of all the pages of these regions.
    pub(crate) fn bytes_for(specs: &[RegionSpec]) -> usize {
        spans(specs).last().map_or(0, |last| last.end.next_multiple_of(BLOCK))
    }

    /// Regions of zeros.
    pub fn zeroed(specs: &[RegionSpec]) -> io::Result<Self> {
        let bytes = Pages::zeroed(Self::bytes_for(specs))?;
        let backlog = || Backlog { pages: PageSet::new(bytes.len() / BLOCK), new: 0 };
        Ok(Self { spans: spans(specs).collect(), unsaved: backlog(), unrecorded: backlog(), bytes })
    }

    /// Regions with the contents of `pages`, which count as unchanged.
    pub(super) fn holding(specs: &[RegionSpec], pages: &[u8]) -> io::Result<Self> {
        let mut regions = Self::zeroed(specs)?;
        regions.restore(pages);
        Ok(regions)
    }

    /// Replaces all pages, without telling the copies.
    pub(crate) fn restore(&mut self, pages: &[u8]) {
        self.bytes.copy_from_slice(pages);
    }

    /// All pages, end to end.
    pub fn pages(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn page(&self, page: usize) -> &[u8] {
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
}
