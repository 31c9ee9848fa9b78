//! tickwell on a Cortex-M, with no operating system and no allocator.
//!
//! From the highest priority down: `fault` ends a run that cannot go on; `interrupts` serves the UARTs and the alarm;
//! `tick` polls the loop; and `service`, which is all that `main` does, saves the state and answers the link.
//! Nothing is formatted with `core::fmt`, and nothing is recursive, so the build can bound the stack.
#![no_std]
#![no_main]

mod board;
#[cfg_attr(feature = "mps2", path = "chip/mps2.rs")]
#[cfg_attr(feature = "rp2350", path = "chip/rp2350/mod.rs")]
mod chip;
mod console;
mod fault;
mod flash;
mod interrupts;
mod link;
mod register;
mod saver;
mod service;
mod tick;
mod uart;

/// The app's code and tables.
mod app {
    include!(concat!(env!("TICKWELL_APP"), "/app.rs"));
}

/// Its clock and devices, and the sizes of the firmware's buffers.
#[allow(dead_code, unused_imports, reason = "each chip and each app needs only some")]
mod config {
    include!(concat!(env!("TICKWELL_APP"), "/config.rs"));
}

#[cortex_m_rt::entry]
fn main() -> ! {
    chip::init();
    interrupts::enable();
    board::make_all_safe();
    service::run()
}
