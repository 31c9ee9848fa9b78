//! The loop's place: it is polled from PendSV, and lent to the background in between.

use core::cell::{RefCell, UnsafeCell};
use core::sync::atomic::{Ordering, compiler_fence};

use cortex_m::register::basepri;
use cortex_m_rt::exception;
use tickwell_cortex_m::{Buffers, Control, Engine, Machine, Role};
use tickwell_embedded::{Halt, Moment, Outcome};

use crate::board::Board;
use crate::config::{FRAME_BYTES, HANG_US, HISTORY_BYTES, SETTINGS};
use crate::interrupts::{self, Alarm, POLL_PRIORITY};
use crate::{app, chip};

pub type Loop = Control<'static, Board, App, { SETTINGS.sensors.len() }, { SETTINGS.actuators.len() }>;

pub struct App(pub app::Stepper<'static>);

impl Engine for App {
    fn machine(&mut self) -> &mut Machine {
        &mut self.0.machine
    }

    fn tick(&mut self) -> &mut u64 {
        &mut self.0.tick
    }

    #[inline(never)]
    fn step(&mut self, moment: Moment) -> Result<Outcome, Halt> {
        self.0.step(moment)
    }

    fn recall(&mut self, index: usize) -> Option<&mut [u8]> {
        (index < app::APP.recalls.len()).then(|| self.0.recall_mut(index))
    }
}

/// What is used only at the polls' priority.
struct AtPollPriority<T>(T);

// SAFETY: there is one core, and the two places that use these run at that priority, so neither interrupts the other.
unsafe impl<T> Sync for AtPollPriority<T> {}

type Memory = (app::Memory, [u8; FRAME_BYTES], [u8; HISTORY_BYTES]);

static LOOP: AtPollPriority<RefCell<Option<Loop>>> = AtPollPriority(RefCell::new(None));
static MEMORY: AtPollPriority<UnsafeCell<Memory>> =
    AtPollPriority(UnsafeCell::new((app::Memory::new(), [0; FRAME_BYTES], [0; HISTORY_BYTES])));

/// Keeps polls waiting during `work`, but not the interrupts.
fn locked<T>(work: impl FnOnce(&mut Option<Loop>) -> T) -> T {
    // SAFETY: only the background calls this, and never from `work`, so no other critical section ends here.
    let set_priority = |priority| unsafe { basepri::write(priority) };
    // An early Cortex-M7 would take an interrupt just after the write.
    cortex_m::interrupt::free(|_| set_priority(POLL_PRIORITY));
    compiler_fence(Ordering::SeqCst);
    let result = work(&mut LOOP.0.borrow_mut());
    compiler_fence(Ordering::SeqCst);
    set_priority(0);
    result
}

/// Makes a loop in place of any other, from a cold start or from what `restore` gives it.
#[inline(never)]
pub fn make(role: Role, restore: impl FnOnce(&mut App)) {
    locked(|place| {
        *place = None;
        // SAFETY: only a loop borrows this, and there is none now.
        let (memory, frames, history) = unsafe { &mut *MEMORY.0.get() };
        let mut app = App(app::Stepper::new(&app::APP, memory, chip::seed()));
        restore(&mut app);
        *place =
            Some(Control::new((&SETTINGS, app::APP.sensor), Board, app, Buffers { frames, history }, role));
    });
}

/// Starts the polls, and the watchdog that only they feed.
pub fn start() {
    chip::start_watchdog(HANG_US);
    interrupts::set_alarm(Alarm::Poll, 0);
}

/// Lends the loop to the background, once that makes no tick late.
pub fn between_ticks<T>(work: impl FnOnce(&mut Loop) -> T) -> T {
    let (mut work, mut has_waited) = (Some(work), false);
    loop {
        let attempt = |place: &mut Option<Loop>| {
            let control = place.as_mut()?;
            control.has_slack(has_waited).then(|| work.take().map(|work| work(control)))?
        };
        if let Some(result) = locked(attempt) {
            return result;
        }
        cortex_m::asm::wfi();
        has_waited = true;
    }
}

#[exception]
fn PendSV() {
    if let Some(control) = &mut *LOOP.0.borrow_mut() {
        interrupts::set_alarm(Alarm::Poll, control.poll());
        chip::feed_watchdog();
    }
}
