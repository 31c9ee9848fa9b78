//! A whole firmware that steps the demo. It holds a made-up IMU still at a tilt, and prints the orientation.
//!
//! ```sh
//! tickwell embed demo -o app
//! TICKWELL_APP=$PWD/app cargo build --release --target thumbv7em-none-eabihf
//! qemu-system-arm -M mps2-an386 -nographic -nic none -semihosting \
//!     -kernel target/thumbv7em-none-eabihf/release/tickwell-embedded-example
//! ```
#![no_std]
#![no_main]

use cortex_m_semihosting::{debug, hprintln};
use tickwell_embedded::tick::Action;
use tickwell_embedded::{Dt, Moment};

mod app {
    include!(concat!(env!("TICKWELL_APP"), "/app.rs"));
}

#[cortex_m_rt::entry]
fn main() -> ! {
    // cortex-m-rt hands this over as a `&'static mut`.
    static mut MEMORY: app::Memory = app::Memory::new();
    let mut stepper = app::Stepper::new(&app::APP, MEMORY, 0);
    let accel = app::APP.input("accel").expect("the demo has this input");
    let orientation = app::APP.output("orientation").expect("the demo has this output");

    for tick in 0..2000 {
        // A real firmware waits for its timer here, and reads its sensor.
        let now_ns = tick * 1_000_000;
        stepper.machine.input_mut()[accel.words()].copy_from_slice(&[0.0, 4.905, 8.496]);
        let moment = Moment { time_ns: now_ns, due_ns: now_ns, now_ns, dt: Dt::FromTime };
        match stepper.step(moment) {
            // A real firmware sends its outputs here.
            Ok(outcome) if outcome.rejection.is_none_or(|it| it.action != Action::Stop) => {}
            // A policy says to stop. One more step would go on as if it had not.
            _ => exit(debug::EXIT_FAILURE),
        }
    }
    hprintln!("orientation {:.3?}", &stepper.machine.output()[orientation.words()]);
    exit(debug::EXIT_SUCCESS)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // A real firmware sets its actuators to their safe values here.
    exit(debug::EXIT_FAILURE)
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}
