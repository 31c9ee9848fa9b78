//! The store's NOR flash, which is also where the code and the weights lie.
//!
//! While it erases or programs, nothing can be read from it, and an erase takes 45 to 400 ms. So an operation runs
//! only in the time between two polls, from code in RAM and with interrupts off. It is suspended shortly before the
//! alarm is due, or as soon as another interrupt waits, and resumed once the poll has ended.

use cortex_m::interrupt::free;
use cortex_m::peripheral::SCB;
use embedded_storage::nor_flash::{
    ErrorType, MultiwriteNorFlash, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_read,
    check_write,
};

use crate::chip::{self, nor};
use crate::config::STORE_BYTES;
use crate::interrupts::{alarm_count, has_reached};

/// What is sent to the flash at once, which takes about 15 µs. It divides a page.
const CHUNK_BYTES: usize = 32;
/// The flash needs 20 µs to suspend, and must run for as long before it is told to.
const LEAST_RUN: u32 = 20_000 / chip::COUNT_NS;
const NOTICE: u32 = 30_000 / chip::COUNT_NS;
/// Enough to send a chunk, to run and to suspend.
const LEAST_SLICE: u32 = 75_000 / chip::COUNT_NS;
/// ICSR's bit for an interrupt that waits.
const ISRPENDING: u32 = 1 << 22;

/// What a slice starts with. Offsets are in the store.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Erase(u32),
    Program(u32, &'a [u8]),
    Resume,
}

/// Lets the flash work until the counter is at `end`, and says whether it has finished.
#[inline(never)]
#[unsafe(link_section = ".data.flash")]
fn slice(operation: Operation<'_>, end: u32) -> bool {
    nor::begin(operation);
    let least = chip::counter().wrapping_add(LEAST_RUN);
    let is_done = loop {
        // SAFETY: reading this register changes nothing.
        let is_wanted = unsafe { (*SCB::PTR).icsr.read() } & ISRPENDING != 0 || has_reached(end);
        if !nor::is_busy() {
            break true;
        } else if is_wanted && has_reached(least) {
            nor::suspend();
            while nor::is_busy() {}
            break false;
        }
    };
    nor::end();
    is_done
}

/// Sees an operation through, in as many slices as it takes.
pub fn complete(mut operation: Operation<'_>) {
    let mut is_done = false;
    while !is_done {
        free(|_| {
            let alarm = alarm_count().unwrap_or(chip::counter().wrapping_add(100 * LEAST_SLICE));
            if has_reached(alarm.wrapping_sub(LEAST_SLICE)) {
                return cortex_m::asm::wfi();
            }
            is_done =
                slice(core::mem::replace(&mut operation, Operation::Resume), alarm.wrapping_sub(NOTICE));
        });
    }
}

pub struct Flash;

impl ErrorType for Flash {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Flash {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len())?;
        // SAFETY: the bytes lie in the store, which is mapped there, and no operation is under way.
        unsafe { nor::MAPPED.add(offset as usize).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn capacity(&self) -> usize {
        STORE_BYTES
    }
}

impl NorFlash for Flash {
    const WRITE_SIZE: usize = 1;
    const ERASE_SIZE: usize = tickwell_cortex_m::store::SECTOR_BYTES;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to)?;
        (from..to).step_by(Self::ERASE_SIZE).for_each(|sector| complete(Operation::Erase(sector)));
        Ok(())
    }

    /// `bytes` must lie in RAM.
    fn write(&mut self, mut offset: u32, mut bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len())?;
        while !bytes.is_empty() {
            let (chunk, rest) = bytes.split_at(bytes.len().min(CHUNK_BYTES - offset as usize % CHUNK_BYTES));
            complete(Operation::Program(offset, chunk));
            (offset, bytes) = (offset + chunk.len() as u32, rest);
        }
        Ok(())
    }
}

impl MultiwriteNorFlash for Flash {}
