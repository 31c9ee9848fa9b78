//! The control threads' way to the tick threads.

use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::sync::{Mutex, PoisonError};

use tickwell_control::{Answer, ENDED};
use tickwell_store::Client;
use tickwell_store::memory::Edit;

use super::order::{Operation, Order, Outcome};
use crate::bundle::Bundle;
use crate::handle::Signals;
use crate::queue::End;
use crate::sys::clock;
use crate::trace::Reporter;

const ANSWER_POLL_NS: u64 = 200_000;
/// A task beside the main one has hung if it takes no order for this long beyond its budget.
const PATIENCE_NS: u64 = 4 * clock::NS_PER_SECOND;

/// The refusal of a command that needs a task which has hung, with that task's name.
#[derive(Debug)]
pub(super) struct Hung(String);

impl fmt::Display for Hung {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "task `{}` is stuck in a tick, so the command was dropped; restart the app if that lasts",
            self.0
        )
    }
}

impl std::error::Error for Hung {}

/// What a task answered, or `None` if it has hung.
pub(super) fn unless_hung<T>(answer: Answer<T>) -> Answer<Option<T>> {
    answer.map(Some).or_else(|error| if error.is::<Hung>() { Ok(None) } else { Err(error) })
}

/// A running app.
pub(super) struct Link<'a> {
    pub(super) bundle: &'a Bundle,
    /// The main task, and then the others.
    pub(super) tasks: Vec<TaskLink<'a>>,
    pub(super) store: Option<&'a Client>,
    pub(super) is_recorded: bool,
    pub(super) trace: Option<Reporter>,
}

/// One of its tasks.
pub(super) struct TaskLink<'a> {
    /// Its name, unless it is the main one.
    pub(super) name: Option<&'a str>,
    pub(super) bundle: &'a Bundle,
    pub(super) signals: &'a Signals,
    pub(super) orders: Mutex<End<Order>>,
}

impl<'a> Link<'a> {
    /// Does something to each task, the main one last, so that it reads nothing more from before. Gives that one's answer.
    pub(super) fn each<T>(&self, mut work: impl FnMut(usize, &TaskLink<'a>) -> Answer<T>) -> Answer<T> {
        // One that has hung is found before any is changed.
        self.tasks[1..].iter().try_for_each(|task| task.order(Operation::Look).map(drop))?;
        self.tasks
            .iter()
            .enumerate()
            .skip(1)
            .rev()
            .try_for_each(|(index, task)| work(index, task).map(drop))?;
        work(0, &self.tasks[0])
    }

    /// The task that an edit of one of the app's memories is for, and the edit as that task numbers them.
    pub(super) fn route(&self, edit: Edit) -> (&TaskLink<'a>, Operation) {
        let app = self.bundle.app();
        let task = app.task_of_memory(&app.memories[edit.memory].name);
        let earlier: usize = self.tasks[..task].iter().map(|task| task.bundle.app().memories.len()).sum();
        (&self.tasks[task], Operation::Edit(Edit { memory: edit.memory - earlier, ..edit }))
    }
}

impl TaskLink<'_> {
    /// Has the tick thread carry out an operation, and waits for what it saw.
    pub(super) fn order(&self, operation: Operation) -> Answer<Outcome> {
        self.exchange(operation, |_| {}, |order| order.outcome)
    }

    /// The same, for one that takes what `fill` puts into the order, or leaves there what `read` takes.
    pub(super) fn exchange<T>(
        &self,
        operation: Operation,
        fill: impl FnOnce(&mut Order),
        read: impl Fn(&Order) -> T,
    ) -> Answer<T> {
        let mut orders = self.orders.lock().unwrap_or_else(PoisonError::into_inner);
        let prepare = |order: &mut Order| {
            order.operation = operation;
            fill(order);
            order.is_open.store(true, Release);
            order.is_open.clone()
        };
        // The one order is away only if its task has ended, or has yet to find that it was cancelled.
        let hung = self.name.filter(|_| !self.signals.ticks_done.is_raised()).map(|name| Hung(name.into()));
        let Some(is_open) = orders.pass(prepare) else { return Err(hung.map_or(ENDED.into(), Into::into)) };
        self.signals.bell.ring();
        let tick = &self.bundle.app().tick;
        let latest_ns = clock::now_ns() + PATIENCE_NS + tick.budget_ns.or(tick.period_ns).unwrap_or(0);
        loop {
            let done = self.signals.ticks_done.is_raised();
            match orders.peek() {
                Some(order) => return Ok(read(order)),
                None if done => return Err(ENDED.into()),
                None => clock::nap(ANSWER_POLL_NS),
            }
            if let Some(name) =
                self.name.filter(|_| clock::now_ns() > latest_ns && is_open.swap(false, AcqRel))
            {
                return Err(Hung(name.into()).into());
            }
        }
    }
}
