//! The end of a run: the safe values, a line on the console, and the watchdog's reset.

use core::panic::PanicInfo;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use cortex_m_rt::exception;

use crate::console::say;
use crate::{board, chip};

/// How long the safe values stand before the reset, in which a UART sends its last bytes, and a servo gets pulses.
const LINGER_US: u32 = 100_000;

static HAS_FAILED: AtomicBool = AtomicBool::new(false);
static MUST_HANG: AtomicBool = AtomicBool::new(false);
static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

pub fn has_failed() -> bool {
    HAS_FAILED.load(Relaxed)
}

/// Makes the next poll hang.
pub fn drill_hang() {
    MUST_HANG.store(true, Relaxed);
}

pub fn hang_if_drilled() {
    while MUST_HANG.load(Relaxed) {
        cortex_m::asm::wfi();
    }
}

/// It becomes a hard fault, which no lock or priority can hold up.
#[panic_handler]
fn panic(_: &PanicInfo<'_>) -> ! {
    HAS_PANICKED.store(true, Relaxed);
    cortex_m::asm::udf()
}

#[exception(trampoline = false)]
unsafe fn HardFault() -> ! {
    restart(if HAS_PANICKED.load(Relaxed) { "a panic" } else { "a hard fault" })
}

#[inline(never)]
pub fn restart(why: &str) -> ! {
    cortex_m::interrupt::disable();
    HAS_FAILED.store(true, Relaxed);
    board::make_all_safe();
    chip::start_watchdog(LINGER_US);
    say("restarting after ").text(why);
    loop {
        cortex_m::asm::wfi();
    }
}
