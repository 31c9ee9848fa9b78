//! The latest ticks, each as its [`Timing`] and its row of outputs.

use bytemuck::{bytes_of, cast_slice};

use crate::link::Timing;

pub(crate) struct History<'a> {
    bytes: &'a mut [u8],
    entry_bytes: usize,
    /// The entry that is written next, and how many are filled.
    next: usize,
    len: usize,
    /// The number of the tick after the newest.
    end_tick: u64,
}

impl<'a> History<'a> {
    pub fn new(bytes: &'a mut [u8], output_words: usize) -> Self {
        Self { bytes, entry_bytes: Timing::entry_bytes(output_words), next: 0, len: 0, end_tick: 0 }
    }

    fn capacity(&self) -> usize {
        self.bytes.len() / self.entry_bytes
    }

    pub fn push(&mut self, timing: &Timing, output: &[f32]) {
        let entry = &mut self.bytes[self.next * self.entry_bytes..][..self.entry_bytes];
        let (head, row) = entry.split_at_mut(size_of::<Timing>());
        head.copy_from_slice(bytes_of(timing));
        row.copy_from_slice(&cast_slice(output)[..row.len()]);
        (self.next, self.len) = ((self.next + 1) % self.capacity(), (self.len + 1).min(self.capacity()));
        self.end_tick = timing.tick + 1;
    }

    /// The entries from that of `tick` on, or from the oldest if that one is gone.
    pub fn since(&self, tick: u64) -> impl Iterator<Item = &[u8]> {
        let count = self.end_tick.saturating_sub(tick).min(self.len as u64) as usize;
        let place = move |age| (self.next + self.capacity() - age) % self.capacity() * self.entry_bytes;
        (1..=count).rev().map(move |age| &self.bytes[place(age)..][..self.entry_bytes])
    }
}
