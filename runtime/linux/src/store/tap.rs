//! The tick thread's end of the store. Nothing here waits, allocates or makes a system call.
//!
//! There is one parcel. The store thread lends it when it wants a cut, the tick thread fills it
//! and sends it back, and whoever holds it owns it. While the disk is busy the parcel stays away,
//! so a slow disk costs checkpoints and no ticks, and neither queue can ever be full.

use rtrb::{Consumer, Producer, RingBuffer};

use super::disk::{BLOCK, Blocks};
use super::pages::PageSet;
use super::regions::Regions;
use super::schema::Cut;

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

/// The tick thread's end of a store.
pub struct Tap {
    lent: Consumer<Box<Parcel>>,
    give_back: Producer<Box<Parcel>>,
    /// The parcel, while its copy of the regions catches up.
    held: Option<Box<Parcel>>,
}

impl Tap {
    /// `pages` is a copy of the regions as they are now.
    pub(super) fn new(cut: Cut, pages: Blocks) -> (Self, Lender, Box<Parcel>) {
        let (lend, lent) = RingBuffer::new(1);
        let (give_back, returned) = RingBuffer::new(1);
        let parcel = Box::new(Parcel { cut, changed: PageSet::new(pages.len() / BLOCK), pages, last: false });
        (Self { lent, give_back, held: None }, Lender { lend, returned }, parcel)
    }

    /// Offers the present state. Call it between ticks, after every one.
    ///
    /// If the store wants a cut, `fill` must write all of it and resize nothing. Changed pages are
    /// copied a few at a time, and the cut is taken at the offer that copies the last of them.
    #[inline]
    pub fn offer(&mut self, regions: &mut Regions, fill: impl FnOnce(&mut Cut)) {
        let pages = regions.unsaved.turn();
        if let Some(mut parcel) = self.catch_up(regions, pages) {
            fill(&mut parcel.cut);
            self.send(parcel);
        }
    }

    /// The parcel, if it has been lent and copying at most `pages` brings it up to date.
    pub(super) fn catch_up(&mut self, regions: &mut Regions, pages: usize) -> Option<Box<Parcel>> {
        let mut parcel = self.held.take().or_else(|| self.lent.pop().ok())?;
        for _ in 0..pages {
            let Some(page) = regions.unsaved.pop() else { break };
            parcel.pages[page * BLOCK..][..BLOCK].copy_from_slice(regions.page(page));
            parcel.changed.insert(page);
        }
        if regions.unsaved.is_empty() {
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
}
