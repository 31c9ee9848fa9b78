//! The control threads' way to the tick thread.

use std::sync::{Mutex, PoisonError};

use tickwell_control::{Answer, ENDED};

use super::order::{Operation, Order, Outcome};
use crate::bundle::Bundle;
use crate::handle::Signals;
use crate::queue::End;
use crate::sys::clock;
use crate::trace::Reporter;

const ANSWER_POLL_NS: u64 = 200_000;

/// A running app.
pub(super) struct Link<'a> {
    pub(super) bundle: &'a Bundle,
    pub(super) signals: &'a Signals,
    pub(super) orders: Mutex<End<Order>>,
    pub(super) is_recorded: bool,
    pub(super) trace: Option<Reporter>,
}

impl Link<'_> {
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
        };
        orders.pass(prepare).ok_or(ENDED)?;
        loop {
            let done = self.signals.ticks_done.is_raised();
            match orders.peek() {
                Some(order) => return Ok(read(order)),
                None if done => return Err(ENDED.into()),
                None => clock::nap(ANSWER_POLL_NS),
            }
        }
    }
}
