//! An IMU's bus: I2C 0 at 400 kHz on GPIO 8 and 9, or SPI 0 at 5 MHz on GPIO 16 to 19.

use tickwell_drivers::lsm6dso::Registers;

use super::pins::{Function, Pin};
use super::{Unit, counter, reset};
use crate::interrupts::has_reached;
use crate::register::{Register, peripherals};

peripherals! {
    SSPCR0 = 0x4008_0000,
    IC_CON = 0x4009_0000,
}
const SSPCR1: Register = SSPCR0.at(0x04);
const SSPDR: Register = SSPCR0.at(0x08);
const SSPSR: Register = SSPCR0.at(0x0c);
const SSPCPSR: Register = SSPCR0.at(0x10);
const IC_TAR: Register = IC_CON.at(0x04);
const IC_DATA_CMD: Register = IC_CON.at(0x10);
const IC_FS_SCL_HCNT: Register = IC_CON.at(0x1c);
const IC_FS_SCL_LCNT: Register = IC_CON.at(0x20);
const IC_RAW_INTR_STAT: Register = IC_CON.at(0x34);
const IC_CLR_TX_ABRT: Register = IC_CON.at(0x54);
const IC_CLR_STOP_DET: Register = IC_CON.at(0x60);
const IC_ENABLE: Register = IC_CON.at(0x6c);
const IC_SDA_HOLD: Register = IC_CON.at(0x7c);
const IC_FS_SPKLEN: Register = IC_CON.at(0xa0);

const SELECT: Pin = Pin(17);
/// A transfer on a bus that is held low is given up after this many microseconds.
const I2C_TIMEOUT: u32 = 2000;

pub enum Bus {
    I2c,
    Spi,
}

/// Resets and opens the I2C bus for a chip at `address`, or else the SPI bus.
pub fn open_bus(address: Option<u8>) -> Option<Bus> {
    let Some(address) = address else {
        reset(Unit::Spi0);
        // Bytes in mode 3, at the clock divided by 2 and by 15.
        SSPCPSR.set(2);
        SSPCR0.set(14 << 8 | 0xc7);
        SSPCR1.set(0b10);
        SELECT.set(true);
        SELECT.connect(Function::Output);
        [16, 18, 19].into_iter().for_each(|pin| Pin(pin).connect(Function::Spi));
        return Some(Bus::Spi);
    };
    reset(Unit::I2c0);
    IC_ENABLE.set(0);
    // A controller in fast mode, which may repeat a start. A bit takes 375 cycles, and data is held for 300 ns.
    IC_CON.set(0x65);
    IC_FS_SCL_HCNT.set(150);
    IC_FS_SCL_LCNT.set(225);
    IC_FS_SPKLEN.set(14);
    IC_SDA_HOLD.set(46);
    IC_TAR.set(address.into());
    IC_ENABLE.set(1);
    [8, 9].into_iter().for_each(|pin| Pin(pin).connect(Function::I2c));
    Some(Bus::I2c)
}

/// Sends `sent` and then fills `received`. Together they must fit the FIFO's 16 bytes.
#[inline(never)]
fn i2c(sent: &[u8], received: &mut [u8]) -> Result<(), ()> {
    const READ: u32 = 1 << 8;
    const STOP: u32 = 1 << 9;
    const TX_ABRT: u32 = 1 << 6;
    const STOP_DET: u32 = 1 << 9;
    let (last, end) = (sent.len() + received.len() - 1, counter().wrapping_add(I2C_TIMEOUT));
    IC_CLR_TX_ABRT.get();
    IC_CLR_STOP_DET.get();
    // The controller repeats the start by itself where the direction changes.
    for (index, command) in
        sent.iter().map(|&byte| byte.into()).chain(received.iter().map(|_| READ)).enumerate()
    {
        IC_DATA_CMD.set(command | if index == last { STOP } else { 0 });
    }
    while !has_reached(end) && !IC_RAW_INTR_STAT.has(STOP_DET) {}
    if IC_RAW_INTR_STAT.get() & (STOP_DET | TX_ABRT) != STOP_DET {
        return Err(());
    }
    received.fill_with(|| IC_DATA_CMD.get() as u8);
    Ok(())
}

#[inline(never)]
fn spi(sent: &[u8], received: &mut [u8]) -> Result<(), ()> {
    const RNE: u32 = 1 << 2;
    const BSY: u32 = 1 << 4;
    let exchange = |byte: u8| {
        SSPDR.set(byte.into());
        while !SSPSR.has(RNE) {}
        SSPDR.get() as u8
    };
    SELECT.set(false);
    sent.iter().for_each(|&byte| _ = exchange(byte));
    received.fill_with(|| exchange(0));
    while SSPSR.has(BSY) {}
    SELECT.set(true);
    Ok(())
}

impl Registers for Bus {
    type Error = ();

    fn read(&mut self, first: u8, bytes: &mut [u8]) -> Result<(), ()> {
        match self {
            Self::I2c => i2c(&[first], bytes),
            Self::Spi => spi(&[first | 0x80], bytes),
        }
    }

    fn write(&mut self, register: u8, value: u8) -> Result<(), ()> {
        match self {
            Self::I2c => i2c(&[register, value], &mut []),
            Self::Spi => spi(&[register, value], &mut []),
        }
    }
}
