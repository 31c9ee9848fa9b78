//! QEMU's MPS2 boards, AN386 and AN500: Arm's CMSDK timers, UARTs and watchdog, and two lamps.
//!
//! They have no PWM and no IMU, and the build refuses an app that names one. The flash is a model.

use core::convert::Infallible;

use embedded_hal::{digital, pwm};
use tickwell_drivers::lsm6dso::Registers;

use crate::config::BAUDS;
use crate::register::{Register, peripherals};

const CLOCK_HZ: u32 = 25_000_000;
pub const COUNT_NS: u32 = 1_000_000_000 / CLOCK_HZ;
/// Those of timer 1, and of each UART's receiver and transmitter.
pub const INTERRUPTS: [u16; 5] = [9, 0, 1, 2, 3];

peripherals! {
    COUNTER = 0x4000_0000,
    ALARM = 0x4000_1000,
    UART0 = 0x4000_4000,
    UART1 = 0x4000_5000,
    WATCHDOG = 0x4000_8000,
    LAMPS = 0x4002_8000,
    CLK100HZ = 0x4002_8014,
}
const UARTS: [Register; 2] = [UART0, UART1];

// The registers of a timer, a UART and the watchdog.
const TIMER_CTRL: usize = 0x00;
const TIMER_VALUE: usize = 0x04;
const TIMER_RELOAD: usize = 0x08;
const UART_DATA: usize = 0x00;
const UART_STATE: usize = 0x04;
const UART_CTRL: usize = 0x08;
const UART_BAUDDIV: usize = 0x10;
const WATCHDOG_LOAD: usize = 0x00;
const WATCHDOG_CONTROL: usize = 0x08;
const INTCLEAR: usize = 0x0c;

pub fn init() {
    // Both timers run, and the alarm may interrupt.
    for (timer, control) in [(COUNTER, 0b0001), (ALARM, 0b1001)] {
        timer.at(TIMER_RELOAD).set(u32::MAX);
        timer.at(TIMER_CTRL).set(control);
    }
    for (uart, baud) in UARTS.into_iter().zip(BAUDS) {
        let Some(baud) = baud else { continue };
        uart.at(UART_BAUDDIV).set((CLOCK_HZ / baud).max(16));
        // Both directions, each with its interrupt.
        uart.at(UART_CTRL).set(0b1111);
        // QEMU looks for waiting bytes only when this is read.
        uart.at(UART_DATA).get();
    }
}

#[inline(always)]
pub fn counter() -> u32 {
    !COUNTER.at(TIMER_VALUE).get()
}

pub fn set_alarm(count: u32) {
    // The timers count independently, so one more count makes sure that the interrupt is not early.
    ALARM.at(TIMER_VALUE).set((count.wrapping_sub(counter()) as i32).max(0) as u32 + 1);
}

pub fn acknowledge() {
    ALARM.at(INTCLEAR).set(1);
    UARTS.iter().for_each(|uart| uart.at(INTCLEAR).set(0b11));
}

pub fn read(uart: u8) -> Option<u8> {
    let uart = UARTS[usize::from(uart)];
    uart.at(UART_STATE).has(0b10).then(|| uart.at(UART_DATA).get() as u8)
}

pub fn write(uart: u8, byte: u8) -> bool {
    let uart = UARTS[usize::from(uart)];
    (!uart.at(UART_STATE).has(0b01)).then(|| uart.at(UART_DATA).set(byte.into())).is_some()
}

/// It warns at half the time, and resets the board at the whole.
pub fn start_watchdog(timeout_us: u32) {
    WATCHDOG.at(WATCHDOG_LOAD).set(timeout_us / 2 * (CLOCK_HZ / 1_000_000));
    WATCHDOG.at(WATCHDOG_CONTROL).set(0b11);
}

pub fn feed_watchdog() {
    WATCHDOG.at(INTCLEAR).set(1);
}

/// The board has no source of noise. Its counter of hundredths of a second runs on through a reset.
pub fn seed() -> u64 {
    u64::from(CLK100HZ.get()) << 32 | u64::from(counter())
}

pub struct Pin(pub u8);

impl digital::ErrorType for Pin {
    type Error = Infallible;
}

impl digital::OutputPin for Pin {
    fn set_low(&mut self) -> Result<(), Infallible> {
        cortex_m::interrupt::free(|_| LAMPS.change(1 << self.0, 0));
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        cortex_m::interrupt::free(|_| LAMPS.change(1 << self.0, !0));
        Ok(())
    }
}

pub struct Pwm(#[expect(dead_code, reason = "there is none")] pub u8);

impl pwm::ErrorType for Pwm {
    type Error = Infallible;
}

impl pwm::SetDutyCycle for Pwm {
    fn max_duty_cycle(&self) -> u16 {
        unreachable!()
    }

    fn set_duty_cycle(&mut self, _: u16) -> Result<(), Infallible> {
        unreachable!()
    }
}

pub enum Bus {}

pub fn open_bus(_address: Option<u8>) -> Option<Bus> {
    None
}

impl Registers for Bus {
    type Error = Infallible;

    fn read(&mut self, _: u8, _: &mut [u8]) -> Result<(), Infallible> {
        match *self {}
    }

    fn write(&mut self, _: u8, _: u8) -> Result<(), Infallible> {
        match *self {}
    }
}

/// Memory that the image's file backs, made to act as a serial NOR flash does and to take as long.
pub mod nor {
    use core::sync::atomic::AtomicU32;
    use core::sync::atomic::Ordering::Relaxed;

    use tickwell_cortex_m::store::SECTOR_BYTES;

    use super::{COUNT_NS, counter};
    use crate::config::STORE_ADDRESS;
    use crate::flash::Operation;
    use crate::interrupts::has_reached;

    pub const MAPPED: *const u8 = STORE_ADDRESS as _;
    const ERASE: u32 = 45_000_000 / COUNT_NS;
    const PROGRAM: u32 = 100_000 / COUNT_NS;
    const SUSPEND: u32 = 20_000 / COUNT_NS;

    /// The count at which it is no longer busy, and the counts that a suspended operation has yet to take.
    static READY: AtomicU32 = AtomicU32::new(0);
    static LEFT: AtomicU32 = AtomicU32::new(0);
    /// The next byte that an erase sets, and the end of its sector.
    static ERASING: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

    #[inline(always)]
    fn change(offset: u32, change: impl FnOnce(u8) -> u8) {
        // SAFETY: `Flash` has checked that it lies in the store, of which nothing is borrowed.
        unsafe {
            let byte = MAPPED.add(offset as usize).cast_mut();
            byte.write_volatile(change(byte.read_volatile()));
        }
    }

    #[inline(always)]
    pub fn begin(operation: Operation<'_>) {
        let counts = match operation {
            Operation::Erase(offset) => {
                ERASING[0].store(offset, Relaxed);
                ERASING[1].store(offset + SECTOR_BYTES as u32, Relaxed);
                ERASE
            }
            Operation::Program(offset, bytes) => {
                (offset..).zip(bytes).for_each(|(offset, byte)| change(offset, |old| old & byte));
                PROGRAM
            }
            Operation::Resume => LEFT.swap(0, Relaxed),
        };
        READY.store(counter().wrapping_add(counts), Relaxed);
    }

    /// Asking takes a moment, in which an erase gets a byte further.
    #[inline(always)]
    pub fn is_busy() -> bool {
        cortex_m::asm::delay(200);
        let next = ERASING[0].load(Relaxed);
        if next < ERASING[1].load(Relaxed) {
            change(next, |_| 0xff);
            ERASING[0].store(next + 1, Relaxed);
        }
        !has_reached(READY.load(Relaxed))
    }

    #[inline(always)]
    pub fn suspend() {
        let now = counter();
        LEFT.store(
            (READY.swap(now.wrapping_add(SUSPEND), Relaxed).wrapping_sub(now) as i32).max(0) as u32,
            Relaxed,
        );
    }

    #[inline(always)]
    pub fn end() {}
}
