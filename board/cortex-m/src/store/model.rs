//! A NOR flash whose power can be cut, leaving bits half written.
//!
//! Writing only clears bits, and erasing only sets them. A bit that was on its way when the power went is weak: it
//! reads at random until it is written as 0, or erased whole.

use std::vec::Vec;

use embedded_storage::nor_flash::{
    ErrorType, MultiwriteNorFlash, NorFlash, NorFlashErrorKind, ReadNorFlash, check_erase, check_read,
    check_write,
};

pub const SECTOR: usize = 128;

#[derive(Clone)]
pub struct Nor {
    pub bytes: Vec<u8>,
    pub weak: Vec<u8>,
    /// How many more bytes are written or erased before the power goes.
    pub power: usize,
    pub erases: Vec<u32>,
    /// A sector whose bits no longer clear.
    pub worn: Option<usize>,
    pub random: fastrand::Rng,
}

impl Nor {
    pub fn new(sectors: usize) -> Self {
        let (bytes, weak) = (vec![0xff; sectors * SECTOR], vec![0; sectors * SECTOR]);
        let random = fastrand::Rng::with_seed(0);
        Self { bytes, weak, power: usize::MAX, erases: vec![0; sectors], worn: None, random }
    }

    /// Takes the bytes from `start` to `target`, of which those where `moves` says were to change.
    ///
    /// The cut leaves one byte weak, or else all that the operation had touched or was yet to: chips work on a page
    /// or a sector at once. Often only one bit is left weak, so that the whole reads right half of the time.
    fn change(&mut self, start: usize, target: &[u8], is_erase: bool) -> Result<(), NorFlashErrorKind> {
        let (cut, manner) = (self.power, self.random.u8(..4));
        self.power = cut.saturating_sub(target.len());
        for (index, &byte) in target.iter().enumerate() {
            let at = start + index;
            if self.worn == Some(at / SECTOR) && !is_erase {
                continue;
            }
            let moving = if is_erase {
                !self.bytes[at] | self.weak[at]
            } else {
                !byte & (self.bytes[at] | self.weak[at])
            };
            let (done, weak) = match manner {
                _ if cut >= target.len() => (0xff, 0),
                0 => (self.random.u8(..), self.random.u8(..)),
                _ if index < cut => (0xff, 0),
                1 if index == cut => (0, 0xff),
                2 if index == cut => (0xff, moving & moving.wrapping_neg()),
                2 => (0xff, 0),
                _ => (0, 0),
            };
            let done = done & moving;
            self.bytes[at] = if is_erase { self.bytes[at] | done } else { self.bytes[at] & !done };
            self.weak[at] = self.weak[at] & !done | weak & moving;
        }
        if cut >= target.len() { Ok(()) } else { Err(NorFlashErrorKind::Other) }
    }

    fn check_power(&self) -> Result<(), NorFlashErrorKind> {
        if self.power > 0 { Ok(()) } else { Err(NorFlashErrorKind::Other) }
    }
}

impl ErrorType for Nor {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Nor {
    const READ_SIZE: usize = 1;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), Self::Error> {
        check_read(self, offset, bytes.len()).unwrap();
        for (at, byte) in (offset as usize..).zip(bytes) {
            *byte = match self.weak[at] {
                0 => self.bytes[at],
                weak => self.bytes[at] & !weak | self.random.u8(..) & weak,
            };
        }
        self.check_power()
    }

    fn capacity(&self) -> usize {
        self.bytes.len()
    }
}

impl NorFlash for Nor {
    const WRITE_SIZE: usize = 4;
    const ERASE_SIZE: usize = SECTOR;

    fn erase(&mut self, from: u32, to: u32) -> Result<(), Self::Error> {
        check_erase(self, from, to).unwrap();
        (from as usize / SECTOR..to as usize / SECTOR).try_for_each(|sector| {
            self.check_power()?;
            self.erases[sector] += 1;
            self.change(sector * SECTOR, &[0xff; SECTOR], true)
        })
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), Self::Error> {
        check_write(self, offset, bytes.len()).unwrap();
        self.check_power().and_then(|()| self.change(offset as usize, bytes, false))
    }
}

impl MultiwriteNorFlash for Nor {}
