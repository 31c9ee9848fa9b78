//! The layout of one scan in an IIO buffer.
//!
//! A scan holds the enabled elements in the order of their indices, each aligned to its own size, and is
//! padded to the largest.

use std::io;
use std::path::Path;
use std::str::FromStr;

use crate::kinds::sysfs::{get, set};

/// `[be|le]:[s|u]bits/storagebits[Xrepeat][>>shift]`
#[derive(Clone, Copy, Debug, PartialEq)]
struct ScanType {
    is_big_endian: bool,
    is_signed: bool,
    bits: u32,
    bytes: usize,
    repeat: usize,
    shift: u32,
}

impl FromStr for ScanType {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let number = |text: &str| text.parse::<u8>().map(u32::from).map_err(drop);
        let (order, rest) =
            text.split_once(':').filter(|(order, _)| ["be", "le"].contains(order)).ok_or(())?;
        let (sign, rest) = rest.split_at_checked(1).filter(|(sign, _)| ["s", "u"].contains(sign)).ok_or(())?;
        let (rest, shift) = rest.split_once(">>").unwrap_or((rest, "0"));
        let (rest, repeat) = rest.split_once('X').unwrap_or((rest, "1"));
        let (bits, storage) = rest.split_once('/').ok_or(())?;
        let (bits, storage, shift) = (number(bits)?, number(storage)?, number(shift)?);
        if ![8, 16, 32, 64].contains(&storage) || bits == 0 || bits + shift > storage {
            return Err(());
        }
        let (bytes, repeat) = (storage as usize / 8, number(repeat)?.max(1) as usize);
        Ok(Self { is_big_endian: order == "be", is_signed: sign == "s", bits, bytes, repeat, shift })
    }
}

impl ScanType {
    /// The number that `bytes` start with.
    fn raw(self, bytes: &[u8]) -> i128 {
        let (bytes, push) = (bytes[..self.bytes].iter(), |sum: u128, &byte: &u8| sum << 8 | u128::from(byte));
        let word = if self.is_big_endian { bytes.fold(0, push) } else { bytes.rev().fold(0, push) };
        let (spare, top) = (128 - self.bits, word >> self.shift << (128 - self.bits));
        if self.is_signed { top as i128 >> spare } else { (top >> spare) as i128 }
    }
}

pub(super) struct Element {
    index: u32,
    kind: ScanType,
    /// Where it starts in a scan.
    start: usize,
}

impl Element {
    pub(super) fn enable(folder: &Path, name: &str) -> io::Result<Self> {
        let file = |suffix| folder.join(format!("scan_elements/in_{name}_{suffix}"));
        set(&file("en"), 1)?;
        Ok(Self { index: get(&file("index"))?, kind: get(&file("type"))?, start: 0 })
    }

    /// How many values it has.
    pub(super) fn repeat(&self) -> usize {
        self.kind.repeat
    }

    /// Its value number `at`.
    pub(super) fn raw(&self, scan: &[u8], at: usize) -> i128 {
        self.kind.raw(&scan[self.start + at * self.kind.bytes..])
    }
}

/// Gives each element its place, and returns the size of a scan.
pub(super) fn lay_out(mut elements: Vec<&mut Element>) -> usize {
    elements.sort_by_key(|element| element.index);
    let (mut end, mut largest) = (0usize, 1);
    for element in elements {
        let size = element.kind.bytes * element.kind.repeat.next_power_of_two();
        element.start = end.next_multiple_of(size);
        (end, largest) = (element.start + size, largest.max(size));
    }
    end.next_multiple_of(largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn type_strings_say_where_the_bits_are() {
        let cases: [(&str, &[u8], i128); 6] = [
            ("le:s16/16>>0", &[0xfe, 0xff], -2),
            ("be:s12/16>>4", &[0x80, 0x1f], -2047),
            ("be:u10/16>>2", &[0xff, 0xfb], 1022),
            ("le:s24/32", &[0, 0, 0x80, 0x55], -(1 << 23)),
            ("le:u64/64>>0", &[0xff; 8], u64::MAX.into()),
            ("le:s32/32X4>>0", &[7, 0, 0, 0], 7),
        ];
        for (text, bytes, raw) in cases {
            assert_eq!(text.parse::<ScanType>().unwrap().raw(bytes), raw, "{text}");
        }
        for text in ["", "le:", "le:f32/32>>0", "me:s8/8", "le:s16/16>>1", "le:s0/8", "le:s12/12", "le:é"] {
            assert!(text.parse::<ScanType>().is_err(), "{text}");
        }
    }
}
