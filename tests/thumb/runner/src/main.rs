//! Steps each app of `$TICKWELL_APPS/apps.rs` through its rows in `in.bin`, and writes `out.bin`. `board.py` drives it.
//!
//! An app has a number of runs. Each starts with the number of its rows, and the timeout of its actuators or 0. A row has
//! a time and each input. Its result has the timer's count, whether the tick was rejected, and each output.
//! Last comes the stack that was used.
#![no_std]
#![no_main]

use bytemuck::{bytes_of, bytes_of_mut};
use cortex_m_semihosting::{debug, nr, syscall};
use tickwell_embedded::{App, Dt, Moment, Stepper};

/// The board's first timer: its control, its value, which counts down, and the value that it starts again from.
const TIMER: *mut u32 = 0x4000_0000 as _;
const PAINT: u32 = 0x5afe_57ac;
const PAINTED_WORDS: usize = 1 << 14;
const STACK_TOP: *mut u32 = 0x2200_0000 as _;

struct File(usize);

impl File {
    fn open(name: &core::ffi::CStr, mode: usize) -> Self {
        // SAFETY: the name is a string of that length.
        Self(unsafe { syscall!(OPEN, name.as_ptr(), mode, name.count_bytes()) })
    }

    fn read(&self, bytes: &mut [u8]) {
        // SAFETY: the host writes only these bytes.
        assert!(unsafe { syscall!(READ, self.0, bytes.as_mut_ptr(), bytes.len()) } == 0);
    }

    fn number(&self) -> u64 {
        let mut number = 0;
        self.read(bytes_of_mut(&mut number));
        number
    }

    fn write(&self, bytes: &[u8]) {
        // SAFETY: the host only reads these bytes.
        assert!(unsafe { syscall!(WRITE, self.0, bytes.as_ptr(), bytes.len()) } == 0);
    }
}

fn timer() -> u32 {
    // SAFETY: the board has this register.
    unsafe { TIMER.add(1).read_volatile() }
}

#[inline(never)]
fn is_rejected<const RECALLS: usize>(stepper: &mut Stepper<'_, RECALLS>, moment: &Moment) -> bool {
    !stepper.step(*moment).is_ok_and(|outcome| core::hint::black_box(outcome).rejection.is_none())
}

#[inline(never)]
fn run<const RECALLS: usize>(app: &App, stepper: &mut Stepper<'_, RECALLS>, [rows, results]: &[File; 2]) {
    let (ticks, timeout_ns) = (rows.number(), rows.number());
    if timeout_ns > 0 {
        stepper.machine.drive(timeout_ns);
        (0..).map_while(app.sensor).for_each(|rule| stepper.machine.watch(rule));
    }
    for _ in 0..ticks {
        let time_ns = rows.number();
        app.inputs.iter().for_each(|port| rows.read(port.span.bytes_mut(stepper.machine.input_mut())));
        let moment = Moment { time_ns, due_ns: time_ns, now_ns: time_ns, dt: Dt::FromTimeIfZero };
        let (start, is_rejected, end) = (timer(), is_rejected(stepper, &moment), timer());
        results.write(bytes_of(&[start.wrapping_sub(end), is_rejected.into()]));
        app.outputs.iter().for_each(|port| results.write(port.span.bytes(stepper.machine.output())));
    }
}

macro_rules! apps {
    ($($name:ident)*) => {
        $(mod $name {
            include!(concat!(env!("TICKWELL_APPS"), "/", stringify!($name), "/app.rs"));

            #[inline(never)]
            pub fn run(files: &[super::File; 2]) {
                static mut MEMORY: Memory = Memory::new();
                for _ in 0..files[0].number() {
                    // SAFETY: the last stepper is gone.
                    super::run(&APP, &mut Stepper::new(&APP, unsafe { &mut *&raw mut MEMORY }, 1), files);
                }
            }
        })*

        fn run_all(files: &[File; 2]) {
            $($name::run(files);)*
        }
    };
}
include!(concat!(env!("TICKWELL_APPS"), "/apps.rs"));

#[cortex_m_rt::entry]
fn main() -> ! {
    let (bottom, used) = (STACK_TOP.wrapping_sub(PAINTED_WORDS), cortex_m::register::msp::read());
    let words = || (0..PAINTED_WORDS).map(|at| bottom.wrapping_add(at));
    // SAFETY: nothing lies below the stack pointer, and the board has the timer.
    unsafe {
        words().take_while(|&word| (word as u32) < used).for_each(|word| word.write_volatile(PAINT));
        TIMER.add(2).write_volatile(u32::MAX);
        TIMER.write_volatile(1);
    }
    let files = [File::open(c"in.bin", nr::open::R_BINARY), File::open(c"out.bin", nr::open::W_TRUNC_BINARY)];
    run_all(&files);
    // SAFETY: these words are RAM.
    let untouched = words().take_while(|word| unsafe { word.read_volatile() } == PAINT).count();
    files[1].write(bytes_of(&(4 * (PAINTED_WORDS - untouched))));
    exit(debug::EXIT_SUCCESS)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    exit(debug::EXIT_FAILURE)
}

#[cortex_m_rt::exception]
unsafe fn HardFault(_: &cortex_m_rt::ExceptionFrame) -> ! {
    exit(debug::EXIT_FAILURE)
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}
