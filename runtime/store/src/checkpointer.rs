//! The tick thread's end of the store. Nothing here waits, allocates or makes a system call.
//!
//! There is one buffer. The store thread lends it when it wants a checkpoint, the tick thread fills it
//! and sends it back, and whoever holds it owns it. While the disk is busy the buffer stays away,
//! so a slow disk costs checkpoints and no ticks, and neither queue can ever be full.
//!
//! In an app of several tasks each has a buffer for its [`Share`], and the store thread lends and joins them together.
//! None is filled until all could be. From then on a task fills its own before it reads another's newer result. So no
//! task's stored state depends on a tick that another's has not had.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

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

/// The part of a checkpoint that belongs to a task beside the first. Its regions follow those of the task before.
pub struct Share<'a> {
    /// Its words of the state.
    pub state: Range<usize>,
    /// Its words of the loop's own tensors.
    pub extra: Range<usize>,
    /// Its regions.
    pub regions: &'a mut Regions,
}

/// The store thread's end of all the tasks' queues.
pub(crate) struct Lender {
    accounts: Vec<Account>,
    /// As each [`Checkpointer`] has them.
    ready: Arc<AtomicU64>,
    is_hurried: Arc<AtomicBool>,
}

struct Account {
    channel: Channel,
    /// The buffer, while it is not lent.
    buffer: Option<Box<Buffer>>,
    /// Where its state, its own tensors and its pages start in the first task's buffer, which holds everything.
    starts: [usize; 3],
}

impl Lender {
    /// Fills each task's regions from the stored `pages`, and gives it its end: the first task, and then the others.
    pub(crate) fn new(
        (checkpoint, regions): (&Checkpoint, &mut Regions),
        shares: &mut [Share<'_>],
        pages: Blocks,
    ) -> (Self, Vec<Checkpointer>) {
        let mut end = regions.pages().len();
        regions.restore(&pages[..end]);
        let mut parts = Vec::new();
        for Share { state, extra, regions } in shares {
            let mut own = Blocks::zeroed(regions.pages().len());
            own.copy_from_slice(&pages[end..][..regions.pages().len()]);
            regions.restore(&own);
            let starts = [state.start, extra.start, end / BLOCK];
            end += own.len();
            let (state, extra) =
                (checkpoint.state[state.clone()].into(), checkpoint.extra[extra.clone()].into());
            parts.push((Checkpoint { state, extra, ..Checkpoint::default() }, own, starts));
        }
        parts.insert(0, (checkpoint.clone(), pages, [0; 3]));
        let (ready, tasks) = (Arc::<AtomicU64>::default(), parts.len() as u64);
        let is_hurried = Arc::<AtomicBool>::default();
        let open = |(checkpoint, pages, starts)| {
            let (checkpointer, channel, buffer) = Checkpointer::new(checkpoint, pages);
            let account = Account { channel, buffer: Some(buffer), starts };
            (
                account,
                Checkpointer { ready: ready.clone(), is_hurried: is_hurried.clone(), tasks, ..checkpointer },
            )
        };
        let (accounts, checkpointers) = parts.into_iter().map(open).unzip();
        (Self { accounts, ready, is_hurried }, checkpointers)
    }

    /// Whether a task has asked for a checkpoint since the last call.
    pub(crate) fn take_hurry(&self) -> bool {
        self.is_hurried.swap(false, AcqRel)
    }

    /// Lends every buffer. They must all have been collected.
    pub(crate) fn lend(&mut self) {
        for Account { channel, buffer, .. } in &mut self.accounts {
            let refused = buffer.take().and_then(|buffer| channel.lend.push(buffer).err());
            *buffer = refused.map(|rtrb::PushError::Full(buffer)| buffer);
        }
    }

    /// Whether no buffer had come back at the last [`collect`](Self::collect).
    pub(crate) fn is_all_lent(&self) -> bool {
        self.accounts.iter().all(|account| account.buffer.is_none())
    }

    /// Whether some tasks have done their part in the checkpoint that is lent, and others have not.
    pub(crate) fn is_held_up(&self) -> bool {
        !self.is_all_lent() || !self.ready.load(Acquire).is_multiple_of(self.accounts.len() as u64)
    }

    /// The whole checkpoint, once every buffer has come back.
    pub(crate) fn collect(&mut self) -> Option<&mut Buffer> {
        for Account { channel, buffer, .. } in &mut self.accounts {
            *buffer = buffer.take().or_else(|| channel.returned.pop().ok());
        }
        let returned =
            self.accounts.iter_mut().map(|account| Some((account.buffer.as_deref_mut()?, account.starts)));
        let mut returned = returned.collect::<Option<Vec<_>>>()?.into_iter();
        let (whole, _) = returned.next()?;
        for (part, [state, extra, first_page]) in returned {
            whole.checkpoint.state[state..][..part.checkpoint.state.len()]
                .copy_from_slice(&part.checkpoint.state);
            whole.checkpoint.extra[extra..][..part.checkpoint.extra.len()]
                .copy_from_slice(&part.checkpoint.extra);
            while let Some(page) = part.changed.pop() {
                let bytes = &part.pages[page * BLOCK..][..BLOCK];
                whole.pages[(first_page + page) * BLOCK..][..BLOCK].copy_from_slice(bytes);
                whole.changed.insert(first_page + page);
            }
            whole.last &= part.last;
        }
        Some(whole)
    }
}

/// The tick thread's end of a store.
pub struct Checkpointer {
    lent: Consumer<Box<Buffer>>,
    give_back: Producer<Box<Buffer>>,
    /// The buffer, while its copy of the regions catches up, or the other tasks' do.
    held: Option<Box<Buffer>>,
    /// How many times a task has become ready to fill its buffer, over all tasks and checkpoints.
    ready: Arc<AtomicU64>,
    tasks: u64,
    /// What that count must reach for the present checkpoint, and whether this task is part of it.
    goal: u64,
    is_ready: bool,
    is_hurried: Arc<AtomicBool>,
}

impl Checkpointer {
    /// `pages` is a copy of the regions as they are now.
    pub(crate) fn new(checkpoint: Checkpoint, pages: Blocks) -> (Self, Channel, Box<Buffer>) {
        let (lend, lent) = RingBuffer::new(1);
        let (give_back, returned) = RingBuffer::new(1);
        let buffer =
            Box::new(Buffer { checkpoint, changed: PageSet::new(pages.len() / BLOCK), pages, last: false });
        let (ready, is_hurried) = Default::default();
        let checkpointer =
            Self { lent, give_back, held: None, ready, tasks: 1, goal: 0, is_ready: false, is_hurried };
        (checkpointer, Channel { lend, returned }, buffer)
    }

    /// Offers the present state. Call it between ticks, after every one.
    ///
    /// If the store wants a checkpoint, `fill` must write all of it and resize nothing. Changed pages are
    /// copied a few at a time, and the checkpoint is taken at the offer that copies the last of them.
    #[inline]
    pub fn offer(&mut self, regions: &mut Regions, fill: impl FnOnce(&mut Checkpoint)) {
        let pages = regions.unsaved.turn();
        let Some(mut buffer) = self.catch_up(regions, pages) else { return };
        if !std::mem::replace(&mut self.is_ready, true) {
            self.goal += self.tasks;
            self.ready.fetch_add(1, AcqRel);
        }
        if self.is_due() {
            fill(&mut buffer.checkpoint);
            self.send(buffer);
        } else {
            self.held = Some(buffer);
        }
    }

    /// Asks for a checkpoint now, whatever the schedule says.
    pub fn hurry(&self) {
        self.is_hurried.store(true, Release);
    }

    /// Whether the next offer takes a checkpoint that other tasks may have had their part in already. Until then,
    /// this task must read no newer result of theirs.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.is_ready && self.ready.load(Acquire) >= self.goal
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
        self.is_ready = false;
        if let Err(rtrb::PushError::Full(buffer)) = self.give_back.push(buffer) {
            self.held = Some(buffer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::RegionSpec;

    #[test]
    fn no_share_is_filled_until_all_can_be_and_then_each_is_due() {
        let regions = |pages: usize| {
            Regions::zeroed(&[RegionSpec { name: "r".into(), bytes: (pages * BLOCK) as u64, recall: None }])
                .unwrap()
        };
        let (mut first, mut second) = (regions(1), regions(20));
        let whole = Checkpoint { state: vec![0.0; 3], extra: vec![0.0; 2], ..Checkpoint::default() };
        let shares = &mut [Share { state: 2..3, extra: 1..2, regions: &mut second }];
        let (mut lender, mut ends) = Lender::new((&whole, &mut first), shares, Blocks::zeroed(21 * BLOCK));
        let fill = |value: f32| move |own: &mut Checkpoint| (own.state[0], own.extra[0]) = (value, -value);
        for round in [1, 2] {
            // The second task's copy takes three turns to catch up.
            second.region_mut(0, 0..20 * BLOCK).fill(round);
            second.spread_backlog();
            lender.lend();
            for _ in 0..2 {
                ends[0].offer(&mut first, |_| panic!("the other task is not ready"));
                ends[1].offer(&mut second, |_| panic!("it is not ready"));
                assert!(!ends[0].is_due());
            }
            ends[1].offer(&mut second, fill(7.0));
            assert!(ends[0].is_due() && !ends[1].is_due() && lender.collect().is_none());
            ends[0].offer(&mut first, fill(round.into()));
            let Buffer { checkpoint, pages, changed, .. } = lender.collect().unwrap();
            assert_eq!(checkpoint.state, [round.into(), 0.0, 7.0]);
            assert_eq!(checkpoint.extra, [-f32::from(round), -7.0]);
            assert!(
                pages[..BLOCK].iter().all(|&byte| byte == 0)
                    && pages[BLOCK..].iter().all(|&byte| byte == round)
            );
            assert_eq!(changed.sorted(), Vec::from_iter(1..21));
        }
    }
}
