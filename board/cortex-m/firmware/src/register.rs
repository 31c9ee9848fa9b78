//! A peripheral's register.

#[derive(Clone, Copy)]
pub struct Register(usize);

impl Register {
    /// # Safety
    /// There is a register of 32 bits at `address`, and at each offset from it that is used. None can reach memory.
    pub const unsafe fn new(address: usize) -> Self {
        Self(address)
    }

    /// The one that lies this many bytes further on.
    #[inline(always)]
    pub const fn at(self, offset: usize) -> Self {
        Self(self.0 + offset)
    }

    #[inline(always)]
    pub fn get(self) -> u32 {
        // SAFETY: `new` was promised that it is there.
        unsafe { (self.0 as *const u32).read_volatile() }
    }

    #[inline(always)]
    pub fn set(self, value: u32) {
        // SAFETY: as above.
        unsafe { (self.0 as *mut u32).write_volatile(value) }
    }

    /// Gives the bits in `mask` those of `value`.
    #[inline(always)]
    pub fn change(self, mask: u32, value: u32) {
        self.set(self.get() & !mask | value & mask);
    }

    /// Whether any bit in `mask` is set.
    #[inline(always)]
    pub fn has(self, mask: u32) -> bool {
        self.get() & mask != 0
    }
}

/// Names the first register of each peripheral.
macro_rules! peripherals {
    ($($name:ident = $address:literal,)*) => {
        // SAFETY: the addresses and offsets are those of the chip's data sheet, and none is of a DMA engine.
        $(const $name: $crate::register::Register = unsafe { $crate::register::Register::new($address) };)*
    };
}

pub(crate) use peripherals;
