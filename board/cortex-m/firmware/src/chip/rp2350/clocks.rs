//! The clocks: the core and the peripherals at 150 MHz, and the timer and the watchdog at 1 MHz, from a 12 MHz crystal.

use super::{Unit, reset};
use crate::register::{Register, peripherals};

const CRYSTAL_MHZ: u32 = 12;

peripherals! {
    CLK_REF = 0x4001_0030,
    CLK_SYS = 0x4001_003c,
    CLK_PERI = 0x4001_0048,
    XOSC = 0x4004_8000,
    PLL_SYS = 0x4005_0000,
    TICKS_TIMER0 = 0x4010_8018,
    TICKS_WATCHDOG = 0x4010_8030,
}
// A clock's first register chooses its source, and these follow.
const DIV: usize = 4;
const SELECTED: usize = 8;
const UNDIVIDED: u32 = 1 << 16;
const XOSC_STATUS: Register = XOSC.at(0x04);
const XOSC_STARTUP: Register = XOSC.at(0x0c);
const PLL_PWR: Register = PLL_SYS.at(0x04);
const PLL_FBDIV_INT: Register = PLL_SYS.at(0x08);
const PLL_PRIM: Register = PLL_SYS.at(0x0c);
/// That the crystal is stable, and that the PLL has locked.
const READY: u32 = 1 << 31;

/// Changes a clock's source without a glitch.
fn select(clock: Register, source: u32) {
    clock.change(0b11, source);
    while !clock.at(SELECTED).has(1 << source) {}
}

pub fn start() {
    const FROM_1_TO_15_MHZ: u32 = 0xaa0;
    const ENABLE: u32 = 0xfab << 12;
    XOSC.change(0xfff, FROM_1_TO_15_MHZ);
    // 64 ms, in steps of 256 cycles, is enough for a slow crystal.
    XOSC_STARTUP.set(64 * CRYSTAL_MHZ * 1000 / 256);
    XOSC.set(FROM_1_TO_15_MHZ | ENABLE);
    while !XOSC_STATUS.has(READY) {}

    // The core runs from the reference, and that from the crystal, while the PLL is set up.
    select(CLK_SYS, 0);
    select(CLK_REF, 2);
    CLK_REF.at(DIV).set(UNDIVIDED);

    // 12 MHz times 125, divided by 5 and by 2. The oscillator gets power first, and the dividers once it has locked.
    reset(Unit::PllSys);
    PLL_FBDIV_INT.set(125);
    PLL_PWR.change(0b10_0001, 0);
    while !PLL_SYS.has(READY) {}
    PLL_PRIM.set(5 << 16 | 2 << 12);
    PLL_PWR.change(0b1000, 0);

    // The core's auxiliary source 0 is that PLL, and the peripherals' source 0 is the core's clock.
    CLK_SYS.set(0);
    CLK_SYS.at(DIV).set(UNDIVIDED);
    select(CLK_SYS, 1);
    CLK_PERI.at(DIV).set(UNDIVIDED);
    CLK_PERI.set(1 << 11);

    for ticks in [TICKS_TIMER0, TICKS_WATCHDOG] {
        ticks.at(4).set(CRYSTAL_MHZ);
        ticks.set(1);
    }
}
