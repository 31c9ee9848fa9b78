//! The indices of the state ring.
//!
//! A tick reads slot `head` and writes the one after it. That one is spoiled even if the tick is
//! rejected, so it never counts as history.

/// Slots that hold no history: the current state, and the one being written.
pub const SPARE_SLOTS: usize = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    slots: usize,
    head: usize,
    depth: usize,
}

impl Ring {
    pub(crate) fn new(history: usize) -> Self {
        Self { slots: history + SPARE_SLOTS, head: 0, depth: 0 }
    }

    /// How many earlier states it holds.
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// The slot of the current state.
    #[inline]
    pub(crate) fn head(&self) -> usize {
        self.head
    }

    /// The slot that the next tick writes.
    #[inline]
    pub(crate) fn next(&self) -> usize {
        if self.head + 1 == self.slots { 0 } else { self.head + 1 }
    }

    /// The slot of the state `ticks` commits ago, if it is still held.
    pub(crate) fn back(&self, ticks: usize) -> Option<usize> {
        (ticks <= self.depth).then(|| (self.head + self.slots - ticks) % self.slots)
    }

    #[inline]
    pub(crate) fn commit(&mut self) {
        self.head = self.next();
        self.depth = (self.depth + 1).min(self.slots - SPARE_SLOTS);
    }

    /// Undoes `ticks` commits, or none if that many are not held.
    pub(crate) fn rewind(&mut self, ticks: usize) -> bool {
        let Some(slot) = self.back(ticks) else { return false };
        self.head = slot;
        self.depth -= ticks;
        true
    }

    pub(crate) fn forget(&mut self) {
        self.depth = 0;
    }
}
