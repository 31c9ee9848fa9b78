//! Numbers and strings of variable length. Reading never goes out of bounds, whatever the bytes.

use tickwell_disk::varint;
pub(crate) use tickwell_disk::varint::put as put_number;

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// Rising numbers, as their count and their differences.
pub(crate) fn put_rising(out: &mut Vec<u8>, numbers: &[u32]) {
    put_number(out, numbers.len() as u64);
    let mut last = 0;
    for &number in numbers {
        put_number(out, (number - std::mem::replace(&mut last, number)).into());
    }
}

/// The bytes that are left to read.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn number(&mut self) -> Option<u64> {
        varint::take(&mut self.0)
    }

    pub fn small(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.small()? as usize;
        self.0.split_off(..len)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub fn rising(&mut self) -> Option<Box<[u32]>> {
        let (count, mut last) = (self.small()? as usize, 0u32);
        let mut numbers = Vec::with_capacity(count.min(self.0.len()));
        for _ in 0..count {
            last = last.checked_add(self.small()?)?;
            numbers.push(last);
        }
        Some(numbers.into())
    }
}
