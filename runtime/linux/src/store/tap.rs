//! The tick thread's end of the store. Nothing here waits, allocates or makes a system call.
//!
//! There is one parcel. The store thread lends it when it wants a cut, the tick thread fills it
//! and sends it back, and whoever holds it owns it. While the disk is busy the parcel stays away,
//! so a slow disk costs checkpoints and no ticks, and neither queue can ever be full.

use std::ops::Range;

use rtrb::{Consumer, Producer, RingBuffer};

use super::disk::{BLOCK, Blocks};
use super::pages::{PageSet, spans};
use super::schema::{Cut, RegionSpec};

/// How many pages one offer copies beyond those that have changed since the offer before.
const PAGES_PER_OFFER: usize = 8;

/// A cut on its way to the disk.
pub(super) struct Parcel {
    pub cut: Cut,
    /// A second copy of the regions, which holds still while the disk reads it.
    pub pages: Blocks,
    /// The pages that have been copied since the last durable checkpoint.
    pub changed: PageSet,
    /// No cut follows this one.
    pub last: bool,
}

/// The store thread's end of the queues.
pub(super) struct Lender {
    pub lend: Producer<Box<Parcel>>,
    pub returned: Consumer<Box<Parcel>>,
}

/// The tick thread's end of a store, and the owner of its regions.
pub struct Tap {
    lent: Consumer<Box<Parcel>>,
    give_back: Producer<Box<Parcel>>,
    /// The parcel, while its copy of the regions catches up.
    held: Option<Box<Parcel>>,
    pages: Blocks,
    regions: Vec<Range<usize>>,
    /// The pages that differ from the parcel's copy, and how many have joined since the last offer.
    stale: PageSet,
    newly_stale: usize,
}

impl Tap {
    pub(super) fn new(cut: Cut, regions: &[RegionSpec], pages: Blocks) -> (Self, Lender, Box<Parcel>) {
        let (lend, lent) = RingBuffer::new(1);
        let (give_back, returned) = RingBuffer::new(1);
        let count = pages.len() / BLOCK;
        let parcel =
            Box::new(Parcel { cut, pages: pages.clone(), changed: PageSet::new(count), last: false });
        let regions = spans(regions).collect();
        let tap =
            Self { lent, give_back, held: None, pages, regions, stale: PageSet::new(count), newly_stale: 0 };
        (tap, Lender { lend, returned }, parcel)
    }

    /// Offers the present state. Call it between ticks, after every one.
    ///
    /// If the store wants a cut, `fill` must write all of it and resize nothing. Changed pages are
    /// copied a few at a time, and the cut is taken at the offer that copies the last of them.
    #[inline]
    pub fn offer(&mut self, fill: impl FnOnce(&mut Cut)) {
        let pages = PAGES_PER_OFFER + std::mem::take(&mut self.newly_stale);
        if let Some(mut parcel) = self.catch_up(pages) {
            fill(&mut parcel.cut);
            self.send(parcel);
        }
    }

    /// The parcel, if it has been lent and copying at most `pages` brings it up to date.
    pub(super) fn catch_up(&mut self, pages: usize) -> Option<Box<Parcel>> {
        let mut parcel = self.held.take().or_else(|| self.lent.pop().ok())?;
        for page in std::iter::from_fn(|| self.stale.pop()).take(pages) {
            let bytes = page * BLOCK..(page + 1) * BLOCK;
            parcel.pages[bytes.clone()].copy_from_slice(&self.pages[bytes]);
            parcel.changed.insert(page);
        }
        if self.stale.is_empty() {
            return Some(parcel);
        }
        self.held = Some(parcel);
        None
    }

    pub(super) fn send(&mut self, parcel: Box<Parcel>) {
        if let Err(rtrb::PushError::Full(parcel)) = self.give_back.push(parcel) {
            self.held = Some(parcel);
        }
    }

    /// The bytes of a region, by its index in the schema. They are aligned to a page.
    pub fn region(&self, index: usize) -> &[u8] {
        &self.pages[self.regions[index].clone()]
    }

    /// Some bytes of a region to change in place. The pages that they lie in will be stored.
    ///
    /// # Panics
    ///
    /// As indexing does, if the region or the bytes do not exist.
    pub fn region_mut(&mut self, index: usize, bytes: Range<usize>) -> &mut [u8] {
        let region = self.regions[index].clone();
        let pages = (region.start + bytes.start) / BLOCK..(region.start + bytes.end).div_ceil(BLOCK);
        let bytes = &mut self.pages[region][bytes];
        if !bytes.is_empty() {
            self.newly_stale += pages.filter(|&page| self.stale.insert(page)).count();
        }
        bytes
    }
}
