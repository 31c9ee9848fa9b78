//! Lines of text on the link's UART, between its packets.

use crate::interrupts::{now_ns, raise};
use crate::uart::put;

/// A line that is being written. It ends when it is dropped.
pub struct Line(());

/// Starts a line with the time, and with `text`.
#[inline(never)]
pub fn say(text: &str) -> Line {
    let ms = now_ns() / 1_000_000;
    Line(())
        .text("[")
        .padded(ms / 1000, 5, b' ')
        .text(".")
        .padded(ms % 1000, 3, b'0')
        .text("] tickwell: ")
        .text(text)
}

impl Line {
    #[inline(never)]
    pub fn text(self, text: &str) -> Self {
        text.bytes().for_each(put);
        self
    }

    pub fn number(self, number: u64) -> Self {
        self.padded(number, 1, b'0')
    }

    #[inline(never)]
    fn padded(self, number: u64, width: u32, filler: u8) -> Self {
        let digits = number.checked_ilog10().unwrap_or(0) + 1;
        (digits..width).for_each(|_| put(filler));
        (0..digits).rev().for_each(|place| put(b'0' + (number / 10u64.pow(place) % 10) as u8));
        self
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        b"\r\n".iter().copied().for_each(put);
        raise();
    }
}
