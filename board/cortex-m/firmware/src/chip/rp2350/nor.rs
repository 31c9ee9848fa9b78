//! The Pico 2's W25Q flash, commanded through the QMI's direct mode.
//!
//! The boot ROM reads it with a command before every access, so direct commands can go in between. All of this is
//! inlined into a function in RAM, and the link fails if that refers to anything in the flash.

use crate::config::STORE_ADDRESS;
use crate::flash::Operation;
use crate::register::{Register, peripherals};

const XIP: u32 = 0x1000_0000;
const XIP_UNCACHED_UNTRANSLATED: u32 = 0x1c00_0000;
const STORE_OFFSET: u32 = STORE_ADDRESS - XIP;
/// Read past the cache, the store never has stale lines there, and never pushes the weights out.
pub const MAPPED: *const u8 = (XIP_UNCACHED_UNTRANSLATED + STORE_OFFSET) as _;

const PAGE_PROGRAM: u8 = 0x02;
const READ_STATUS: u8 = 0x05;
const WRITE_ENABLE: u8 = 0x06;
const SECTOR_ERASE: u8 = 0x20;
const SUSPEND: u8 = 0x75;
const RESUME: u8 = 0x7a;
const BUSY: u8 = 0x01;

peripherals! {
    DIRECT_CSR = 0x400d_0000,
}
const DIRECT_TX: Register = DIRECT_CSR.at(0x04);
const DIRECT_RX: Register = DIRECT_CSR.at(0x08);
const EN: u32 = 1 << 0;
const SHIFTING: u32 = 1 << 1;
const ASSERT_CS0N: u32 = 1 << 2;
const RXEMPTY: u32 = 1 << 16;
/// A divisor of 6, which any such flash takes.
const AT_25_MHZ: u32 = 6 << 22;

#[inline(always)]
fn wait() {
    while DIRECT_CSR.has(SHIFTING) {}
}

#[inline(always)]
fn exchange(byte: u8) -> u8 {
    DIRECT_TX.set(byte.into());
    while DIRECT_CSR.has(RXEMPTY) {}
    DIRECT_RX.get() as u8
}

/// Sends a command, and the address and the bytes that go with it. Gives the last byte that came back.
#[inline(always)]
fn command(code: u8, offset: Option<u32>, bytes: &[u8]) -> u8 {
    DIRECT_CSR.set(AT_25_MHZ | EN | ASSERT_CS0N);
    let mut last = exchange(code);
    if let Some(address) = offset.map(|offset| STORE_OFFSET + offset) {
        exchange((address >> 16) as u8);
        exchange((address >> 8) as u8);
        exchange(address as u8);
    }
    for &byte in bytes {
        last = exchange(byte);
    }
    wait();
    DIRECT_CSR.set(AT_25_MHZ | EN);
    // The flash must be deselected for 50 ns, and shows that it has resumed within 200.
    for _ in 0..16 {
        DIRECT_CSR.get();
    }
    last
}

#[inline(always)]
pub fn begin(operation: Operation<'_>) {
    DIRECT_CSR.set(AT_25_MHZ | EN);
    // A read for the cache may still be under way.
    wait();
    let (code, offset, bytes) = match operation {
        Operation::Erase(offset) => (SECTOR_ERASE, Some(offset), &[][..]),
        Operation::Program(offset, bytes) => (PAGE_PROGRAM, Some(offset), bytes),
        Operation::Resume => (RESUME, None, &[][..]),
    };
    if offset.is_some() {
        command(WRITE_ENABLE, None, &[]);
    }
    command(code, offset, bytes);
}

#[inline(always)]
pub fn is_busy() -> bool {
    // Any byte will do, and this one lies on the stack.
    let filler = 0;
    command(READ_STATUS, None, core::slice::from_ref(&filler)) & BUSY != 0
}

#[inline(always)]
pub fn suspend() {
    command(SUSPEND, None, &[]);
}

#[inline(always)]
pub fn end() {
    DIRECT_CSR.set(AT_25_MHZ);
    cortex_m::asm::dsb();
    cortex_m::asm::isb();
}
