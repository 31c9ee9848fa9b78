//! The tick thread's end of the store. Nothing here waits, allocates or makes a system call.
//!
//! There is one buffer. The store thread lends it when it wants a checkpoint, the tick thread fills it
//! and sends it back, and whoever holds it owns it. While the disk is busy the buffer stays away,
//! so a slow disk costs checkpoints and no ticks, and neither queue can ever be full.

use rtrb::{Consumer, Producer, RingBuffer};
use tickwell_disk::{BLOCK, Blocks};

use super::pages::PageSet;
use super::regions::Regions;
use super::schema::Checkpoint;

/// A checkpoint on its way to the disk.
pub(crate) struct Buffer {
    pub checkpoint: Checkpoint,
    /// A second copy of the regions, which holds still while the disk reads it.
    pub pages: Blocks,
    /// The pages that have been copied since the last durable checkpoint.
    pub changed: PageSet,
    /// No checkpoint follows this one.
    pub last: bool,
}

/// The store thread's end of the queues.
pub(crate) struct Channel {
    pub lend: Producer<Box<Buffer>>,
    pub returned: Consumer<Box<Buffer>>,
}

/// The tick thread's end of a store.
pub struct Checkpointer {
    lent: Consumer<Box<Buffer>>,
    give_back: Producer<Box<Buffer>>,
    /// The buffer, while its copy of the regions catches up.
    held: Option<Box<Buffer>>,
}

impl Checkpointer {
    /// `pages` is a copy of the regions as they are now.
    pub(crate) fn new(checkpoint: Checkpoint, pages: Blocks) -> (Self, Channel, Box<Buffer>) {
        let (lend, lent) = RingBuffer::new(1);
        let (give_back, returned) = RingBuffer::new(1);
        let buffer =
            Box::new(Buffer { checkpoint, changed: PageSet::new(pages.len() / BLOCK), pages, last: false });
        (Self { lent, give_back, held: None }, Channel { lend, returned }, buffer)
    }

    /// Offers the present state. Call it between ticks, after every one.
    ///
    /// If the store wants a checkpoint, `fill` must write all of it and resize nothing. Changed pages are
    /// copied a few at a time, and the checkpoint is taken at the offer that copies the last of them.
    #[inline]
    pub fn offer(&mut self, regions: &mut Regions, fill: impl FnOnce(&mut Checkpoint)) {
        let pages = regions.unsaved.turn();
        if let Some(mut buffer) = self.catch_up(regions, pages) {
            fill(&mut buffer.checkpoint);
            self.send(buffer);
        }
    }

    /// The buffer, if it has been lent and copying at most `pages` brings it up to date.
    pub(crate) fn catch_up(&mut self, regions: &mut Regions, pages: usize) -> Option<Box<Buffer>> {
        let mut buffer = self.held.take().or_else(|| self.lent.pop().ok())?;
        for _ in 0..pages {
            let Some(page) = regions.unsaved.pop() else { break };
            buffer.pages[page * BLOCK..][..BLOCK].copy_from_slice(regions.page(page));
            buffer.changed.insert(page);
        }
        if regions.unsaved.is_empty() {
            return Some(buffer);
        }
        self.held = Some(buffer);
        None
    }

    pub(crate) fn send(&mut self, buffer: Box<Buffer>) {
        if let Err(rtrb::PushError::Full(buffer)) = self.give_back.push(buffer) {
            self.held = Some(buffer);
        }
    }
}
