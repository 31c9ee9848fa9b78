//! When each tick's result left: for the last of the actuators, or else for the sink or the main task.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rtrb::{Consumer, Producer};

use super::reporter::Shared;
use crate::io::{Sink, Step};
use crate::queue::touched_ring;
use crate::sys::clock;

/// As many ticks as the trace's own queue holds at most.
const QUEUED: usize = 8 << 10;

/// A tick's number, and when its result left, unless it was passed over.
type Report = (u64, Option<u64>);

/// One destination's way to tell the trace.
#[derive(Debug)]
pub(crate) struct Deliveries(Producer<Report>, Arc<Shared>);

impl Deliveries {
    #[inline]
    pub(crate) fn report(&mut self, tick: u64, at_ns: Option<u64>) {
        if self.0.push((tick, at_ns)).is_err() {
            self.1.lost.fetch_add(1, Relaxed);
        }
    }
}

/// The trace thread's end of every destination's reports.
#[derive(Debug, Default)]
pub(super) struct Destinations {
    reports: Vec<Consumer<Report>>,
    next: Option<(u64, u64)>,
}

impl Destinations {
    pub(super) fn add(&mut self, shared: &Arc<Shared>) -> Deliveries {
        let (sent, taken) = touched_ring(QUEUED, || (u64::MAX, Some(u64::MAX)));
        self.reports.push(taken);
        Deliveries(sent, shared.clone())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.reports.is_empty()
    }

    /// The next tick whose result went anywhere, and when it last did, once every destination has got that far.
    pub(super) fn peek(&mut self) -> Option<(u64, u64)> {
        while self.next.is_none() {
            // `None` is the least, so one destination that has not reported is enough.
            let tick = self.reports.iter().map(|reports| Some(reports.peek().ok()?.0)).min()??;
            let own =
                self.reports.iter_mut().filter(|reports| reports.peek().is_ok_and(|next| next.0 == tick));
            self.next = own.filter_map(|reports| reports.pop().ok()?.1).max().map(|at_ns| (tick, at_ns));
        }
        self.next
    }

    /// Moves on from what [`peek`](Self::peek) gave.
    pub(super) fn pop(&mut self) {
        self.next = None;
    }
}

/// A sink that tells the trace when it has taken each output, if it is that trace's destination.
pub(crate) struct TimedSink<'a, S: ?Sized>(pub(crate) &'a mut S, pub(crate) Option<Deliveries>);

impl<S: Sink + ?Sized> Sink for TimedSink<'_, S> {
    fn see_input(&mut self, input: &[f32]) {
        self.0.see_input(input);
    }

    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        self.0.write(step, output)?;
        self.1.iter_mut().for_each(|trace| trace.report(step.tick, Some(clock::now_ns())));
        Ok(())
    }

    fn see_task(&mut self, task: usize, step: &Step, input: &[f32], output: &[f32]) -> io::Result<()> {
        self.0.see_task(task, step, input, output)
    }

    fn is_urgent(&self) -> bool {
        self.0.is_urgent()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_has_left_when_the_last_destination_that_sends_it_has() {
        let (mut all, shared) = (Destinations::default(), Arc::default());
        let [mut quick, mut slow] = [all.add(&shared), all.add(&shared)];
        [(1, Some(10)), (2, Some(20)), (3, None), (4, Some(40)), (5, Some(50))]
            .into_iter()
            .for_each(|(tick, at_ns)| quick.report(tick, at_ns));
        assert_eq!(all.peek(), None);
        [(1, Some(19)), (3, None), (4, None)].into_iter().for_each(|(tick, at_ns)| slow.report(tick, at_ns));
        let left = std::iter::from_fn(|| all.peek().inspect(|_| all.pop()));
        assert_eq!(left.collect::<Vec<_>>(), [(1, 19), (2, 20), (4, 40)]);
    }
}
