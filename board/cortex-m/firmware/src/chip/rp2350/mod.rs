//! The RP2350 of a Raspberry Pi Pico 2, on its first Cortex-M33 core at 150 MHz.
//!
//! Registers have the data sheet's names. The build has checked that no two devices share a pin.

mod bus;
mod clocks;
pub mod nor;
mod pins;

use tickwell_cortex_m::make_safe;
use tickwell_cortex_m::settings::Target;

pub use self::bus::{Bus, open_bus};
use self::pins::Function;
pub use self::pins::{Pin, Pwm};
use crate::board::Board;
use crate::config::{BAUDS, HANG_US, SETTINGS};
use crate::register::{Register, peripherals};

const CLOCK_HZ: u32 = 150_000_000;
pub const COUNT_NS: u32 = 1000;
/// Those of timer 0's first alarm, and of each UART.
pub const INTERRUPTS: [u16; 3] = [0, 33, 34];

peripherals! {
    PSM_WDSEL = 0x4001_8008,
    RESETS = 0x4002_0000,
    UART0 = 0x4007_0000,
    TIMER0 = 0x400b_0000,
    WATCHDOG = 0x400d_8000,
    ROSC_RANDOMBIT = 0x400e_8020,
}
const RESET_DONE: Register = RESETS.at(0x08);
const TIMER_ALARM0: Register = TIMER0.at(0x10);
const TIMERAWL: Register = TIMER0.at(0x28);
const TIMER_INTR: Register = TIMER0.at(0x3c);
const TIMER_INTE: Register = TIMER0.at(0x40);
const WATCHDOG_LOAD: Register = WATCHDOG.at(0x04);
const UARTFR: usize = 0x18;
const UARTIBRD: usize = 0x24;
const UARTFBRD: usize = 0x28;
const UARTLCR_H: usize = 0x2c;
const UARTCR: usize = 0x30;
const UARTIMSC: usize = 0x38;
const UARTICR: usize = 0x44;
/// The interrupts for a filling receiver, an emptying transmitter, and bytes that have waited.
const UART_INTERRUPTS: u32 = 0x70;

/// The peripherals' bits in [`RESETS`].
#[derive(Clone, Copy)]
enum Unit {
    I2c0 = 4,
    IoBank0 = 6,
    PadsBank0 = 9,
    PllSys = 14,
    Pwm = 16,
    Spi0 = 18,
    Timer0 = 23,
    Uart0 = 26,
    Uart1 = 27,
}

/// The boot ROM looks for this in the first 4 KiB: a block whose one item says that this is a secure Arm executable.
#[used]
#[unsafe(link_section = ".start_block")]
static IMAGE_DEF: [u32; 5] = [0xffff_ded3, 0x1021_0142, 0x0000_01ff, 0, 0xab12_3579];

fn reset(unit: Unit) {
    let bit = 1 << unit as u32;
    RESETS.change(bit, bit);
    RESETS.change(bit, 0);
    while !RESET_DONE.has(bit) {}
}

pub fn init() {
    clocks::start();
    [Unit::Timer0, Unit::PadsBank0, Unit::IoBank0, Unit::Pwm].into_iter().for_each(reset);
    TIMER_INTE.set(1);
    for (number, baud) in (0..).zip(BAUDS) {
        baud.into_iter().for_each(|baud| open_uart(number, baud));
    }
    for actuator in SETTINGS.actuators {
        let (pin, function) = match actuator.device {
            Target::Frames(..) => continue,
            Target::Gpio(line, ..) => (line, Function::Output),
            Target::Pwm(channel, pulses, _) => {
                Pwm(channel).open(pulses.period_ns);
                (channel, Function::Pwm)
            }
        };
        // A pin has its safe value from the moment that it becomes an output.
        make_safe(Board, actuator);
        Pin(pin).connect(function);
    }
}

fn uart(number: u8) -> Register {
    UART0.at(0x8000 * usize::from(number))
}

fn open_uart(number: u8, baud: u32) {
    reset(if number == 0 { Unit::Uart0 } else { Unit::Uart1 });
    // A bit takes 16 times the divisor, which has 6 bits of fraction.
    let (uart, divisor) = (uart(number), (8 * CLOCK_HZ / baud).div_ceil(2));
    uart.at(UARTIBRD).set(divisor >> 6);
    uart.at(UARTFBRD).set(divisor & 63);
    // 8N1 with the FIFOs, in both directions.
    uart.at(UARTLCR_H).set(0x70);
    uart.at(UARTCR).set(0x301);
    uart.at(UARTIMSC).set(UART_INTERRUPTS);
    (4 * number..4 * number + 2).for_each(|pin| Pin(pin).connect(Function::Uart));
}

#[inline(always)]
pub fn counter() -> u32 {
    TIMERAWL.get()
}

pub fn set_alarm(count: u32) {
    TIMER_ALARM0.set(count);
}

pub fn acknowledge() {
    TIMER_INTR.set(1);
    for number in (0..2).filter(|&number| BAUDS[usize::from(number)].is_some()) {
        uart(number).at(UARTICR).set(UART_INTERRUPTS);
    }
}

pub fn read(number: u8) -> Option<u8> {
    const RXFE: u32 = 1 << 4;
    (!uart(number).at(UARTFR).has(RXFE)).then(|| uart(number).get() as u8)
}

pub fn write(number: u8, byte: u8) -> bool {
    const TXFF: u32 = 1 << 5;
    (!uart(number).at(UARTFR).has(TXFF)).then(|| uart(number).set(byte.into())).is_some()
}

pub fn start_watchdog(timeout_us: u32) {
    const ENABLE: u32 = 1 << 30;
    const ALL_BUT_THE_OSCILLATORS: u32 = 0x01ff_fff3;
    WATCHDOG.set(0);
    PSM_WDSEL.set(ALL_BUT_THE_OSCILLATORS);
    WATCHDOG_LOAD.set(timeout_us);
    WATCHDOG.set(ENABLE);
}

pub fn feed_watchdog() {
    WATCHDOG_LOAD.set(HANG_US);
}

/// From the jitter of the ring oscillator.
pub fn seed() -> u64 {
    (0..1024).fold(0, |seed: u64, _| {
        cortex_m::asm::delay(32);
        seed.rotate_left(1) ^ u64::from(ROSC_RANDOMBIT.has(1))
    })
}
