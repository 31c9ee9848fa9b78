//! The clock, its one alarm, and the one handler of every interrupt.
//!
//! Between two polls of the loop the alarm is the next poll's. During a poll it is the guardian's, which sets the safe
//! values if the poll outlasts an actuator's timeout.

use core::cell::Cell;

use cortex_m::interrupt::{InterruptNumber, Mutex, free};
use cortex_m::peripheral::scb::SystemHandler;
use cortex_m::peripheral::{NVIC, SCB};
use cortex_m_rt::exception;

use crate::{board, chip, uart};

/// That of the polls, which is below every interrupt's.
pub const POLL_PRIORITY: u8 = 0xe0;
/// The guardian sends the safe values this often, since a frame can be lost.
const GUARD_REPEAT_NS: u64 = 100_000_000;

/// What an alarm is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Alarm {
    Poll,
    Guard,
}

/// The chip's counter, without its wrapping round. The polls read it often enough for that.
static COUNTS: Mutex<Cell<u64>> = Mutex::new(Cell::new(0));
/// With the count at which it is due.
static ALARM: Mutex<Cell<Option<(Alarm, u32)>>> = Mutex::new(Cell::new(None));
static HAS_GUARDED: Mutex<Cell<bool>> = Mutex::new(Cell::new(false));

#[derive(Clone, Copy)]
struct Interrupt(u16);

// SAFETY: each is one of the chip's own numbers.
unsafe impl InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        self.0
    }
}

pub fn enable() {
    // SAFETY: nothing else uses the core's peripherals, and no critical section relies on these priorities yet.
    unsafe {
        cortex_m::Peripherals::steal().SCB.set_priority(SystemHandler::PendSV, POLL_PRIORITY);
        chip::INTERRUPTS.iter().for_each(|&number| NVIC::unmask(Interrupt(number)));
    }
}

/// Has the handler run, as soon as it may.
pub fn raise() {
    NVIC::pend(Interrupt(chip::INTERRUPTS[0]));
}

/// The time since the start.
#[inline(never)]
pub fn now_ns() -> u64 {
    free(|cs| {
        let counts = COUNTS.borrow(cs);
        counts.set(counts.get() + u64::from(chip::counter().wrapping_sub(counts.get() as u32)));
        counts.get() * u64::from(chip::COUNT_NS)
    })
}

/// Whether the counter has come to `count`.
#[inline(always)]
pub fn has_reached(count: u32) -> bool {
    chip::counter().wrapping_sub(count) as i32 >= 0
}

/// Sets the alarm, for no more than two seconds from now.
#[inline(never)]
pub fn set_alarm(alarm: Alarm, at_ns: u64) {
    free(|cs| {
        let wait_ns = at_ns.saturating_sub(now_ns()).min(2_000_000_000) as u32;
        let count = (COUNTS.borrow(cs).get() as u32).wrapping_add(wait_ns.div_ceil(chip::COUNT_NS));
        ALARM.borrow(cs).set(Some((alarm, count)));
        chip::set_alarm(count);
        if has_reached(count) {
            raise();
        }
    });
}

/// The count at which the alarm is due, if it is set.
pub fn alarm_count() -> Option<u32> {
    free(|cs| Some(ALARM.borrow(cs).get()?.1))
}

/// Calls the guardian off, and says whether it has acted. Only a poll calls this, which sets the alarm as it ends.
pub fn stand_down() -> bool {
    free(|cs| {
        ALARM.borrow(cs).update(|alarm| alarm.filter(|(alarm, _)| *alarm == Alarm::Poll));
        HAS_GUARDED.borrow(cs).take()
    })
}

#[exception]
unsafe fn DefaultHandler(number: i16) {
    // The only such exception is a watchdog's warning, which its reset follows.
    if number < 0 {
        loop {
            cortex_m::asm::wfi();
        }
    }
    chip::acknowledge();
    uart::serve();
    match free(|cs| ALARM.borrow(cs).get()).filter(|&(_, count)| has_reached(count)) {
        Some((Alarm::Poll, _)) => {
            free(|cs| ALARM.borrow(cs).set(None));
            SCB::set_pendsv();
        }
        Some((Alarm::Guard, _)) => {
            board::make_all_safe();
            free(|cs| HAS_GUARDED.borrow(cs).set(true));
            set_alarm(Alarm::Guard, now_ns() + GUARD_REPEAT_NS);
        }
        None => {}
    }
}
