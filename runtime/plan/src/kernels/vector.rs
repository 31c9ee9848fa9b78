//! Loading and storing vectors: whole, partial, strided, and from narrow weights.

#[cfg(target_arch = "x86_64")]
use core::arch::x86_64 as x86;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16, i32x16, mask32x16};

use super::Cursor;
use crate::LANES;

pub(super) type V<S> = f32x16<S>;

/// The lower half of a vector.
pub(super) type Half<S> = f32x8<S>;

/// A vector or its lower half, which is what a narrow tile keeps in registers. Arithmetic is written for whole
/// vectors, and the compiler drops the half that is not kept.
pub(super) trait Part<S: Simd>: Copy {
    const LANES: usize;
    fn of(vector: V<S>) -> Self;
    /// Its other lanes hold anything.
    fn vector(self) -> V<S>;

    /// Itself, computed just here. Otherwise the compiler may reorder a long run of sums until they spill.
    #[inline(always)]
    fn pinned(self) -> Self {
        self
    }
}

impl<S: Simd> Part<S> for V<S> {
    const LANES: usize = LANES;

    #[inline(always)]
    fn of(vector: V<S>) -> Self {
        vector
    }

    #[inline(always)]
    fn vector(self) -> V<S> {
        self
    }
}

impl<S: Simd> Part<S> for Half<S> {
    const LANES: usize = LANES / 2;

    #[inline(always)]
    fn of(vector: V<S>) -> Self {
        vector.simd.split_f32x16(vector).0
    }

    #[inline(always)]
    fn vector(self) -> V<S> {
        self.simd.combine_f32x8(self, self)
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn pinned(self) -> Self {
        #[inline]
        #[target_feature(enable = "avx")]
        fn pin(mut register: x86::__m256) -> x86::__m256 {
            // SAFETY: it is no instruction at all.
            unsafe {
                core::arch::asm!("/* {} */", inout(ymm_reg) register, options(nomem, nostack, preserves_flags))
            };
            register
        }
        match self.simd.level().as_avx2() {
            // SAFETY: the token proves AVX.
            Some(_) => unsafe { pin(self.into()) }.simd_into(self.simd),
            None => self,
        }
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn pinned(self) -> Self {
        let (simd, (low, high)) = (self.simd, self.simd.split_f32x8(self));
        let [mut low, mut high]: [core::arch::aarch64::float32x4_t; 2] = [low.into(), high.into()];
        // SAFETY: it is no instruction at all.
        unsafe {
            core::arch::asm!("/* {:v} {:v} */", inout(vreg) low, inout(vreg) high, options(nomem, nostack, preserves_flags));
        }
        simd.combine_f32x4(low.simd_into(simd), high.simd_into(simd))
    }
}

/// The floats in one register.
pub(super) const fn register_lanes<S: Simd>() -> usize {
    <S::f32s as SimdBase<S>>::LEN
}

/// Whether there are registers for 32 vectors, and not 8 or fewer.
#[inline(always)]
pub(super) fn is_wide<S: Simd>(_simd: S) -> bool {
    register_lanes::<S>() == LANES
}

/// Whether the instruction set gets code that is only there for speed. SSE and scalar code are kept small.
pub(super) const fn is_tuned<S: Simd>() -> bool {
    register_lanes::<S>() > 4 || cfg!(target_arch = "aarch64")
}

/// Evaluates `$body` with `$simd` replaced by AVX2's token if `$halves`, which is [`crate::Isa`]'s
/// choice of how to stream f16 values. The result is the same.
macro_rules! for_halves {
    ($halves:expr, $simd:ident => $body:expr) => {{
        if $halves {
            #[cfg(target_arch = "x86_64")]
            if let Some($simd) = $simd.level().as_avx2() {
                return $body;
            }
        }
        $body
    }};
}
pub(super) use for_halves;

/// Starts to bring a cache line near. The address may be anything.
#[inline(always)]
pub(super) fn prefetch<T>(_at: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        x86::_mm_prefetch::<{ x86::_MM_HINT_T0 }>(_at.cast());
    }
}

/// True in the first `count` lanes.
#[inline(always)]
pub(super) fn first_lanes<S: Simd>(simd: S, count: usize) -> mask32x16<S> {
    i32x16::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]).simd_lt(count as i32)
}

/// Defines a choice between two vectors, for which AVX2 has one instruction in place of two.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident, $compare:ident, $instruction:ident) => {
        $(#[$doc])*
        #[inline(always)]
        pub(super) fn $name<S: Simd>(first: V<S>, second: V<S>) -> V<S> {
            #[cfg(target_arch = "x86_64")]
            if !is_wide(first.simd) && first.simd.level().as_avx2().is_some() {
                let simd = first.simd;
                let (first, second) = (simd.split_f32x16(first), simd.split_f32x16(second));
                // SAFETY: the token proves the instruction.
                let (low, high) = unsafe {
                    (x86::$instruction(first.0.into(), second.0.into()), x86::$instruction(first.1.into(), second.1.into()))
                };
                return simd.combine_f32x8(low.simd_into(simd), high.simd_into(simd));
            }
            first.$compare(second).select(first, second)
        }
    };
}
choice! {
    /// The first where it is greater, and elsewhere the second, as when either is NaN.
    greater_or_second, simd_gt, _mm256_max_ps
}
choice! {
    /// The first where it is less, and elsewhere the second, as when either is NaN.
    less_or_second, simd_lt, _mm256_min_ps
}

/// A type that weights are stored in.
pub(super) trait Element: Copy {
    /// # Safety
    /// 16 elements are readable at `at`.
    unsafe fn load<S: Simd>(simd: S, at: *const Self) -> V<S>;
}

impl Element for f32 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, at: *const Self) -> V<S> {
        // SAFETY: the caller's promise.
        V::load_array_ref(simd, unsafe { &*at.cast() })
    }
}

/// The bits of a finite half-precision float.
impl Element for u16 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, at: *const Self) -> V<S> {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the tokens prove the instructions (AVX2's includes F16C); the caller vouches for `at`.
        unsafe {
            if is_wide(simd) {
                return x86::_mm512_cvtph_ps(x86::_mm256_loadu_si256(at.cast())).simd_into(simd);
            } else if simd.level().as_avx2().is_some() {
                let low: f32x8<S> = x86::_mm256_cvtph_ps(x86::_mm_loadu_si128(at.cast())).simd_into(simd);
                let high: f32x8<S> =
                    x86::_mm256_cvtph_ps(x86::_mm_loadu_si128(at.add(8).cast())).simd_into(simd);
                return simd.combine_f32x8(low, high);
            }
        }
        // SAFETY: the caller's promise.
        let halves: &[i16; LANES] = unsafe { &*at.cast() };
        // Move the fields to their places in an f32; what remains is the exponents' bias, 2¹¹².
        let bits = (i32x16::load_array(simd, halves.map(i32::from)) << 13) & (0x8fff_e000_u32 as i32);
        bits.bitcast::<V<S>>() * f32::from_bits((127 + 112) << 23)
    }
}

impl Element for i8 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, at: *const Self) -> V<S> {
        // SAFETY: the caller's promise.
        let bytes: &[i8; LANES] = unsafe { &*at.cast() };
        let mut wide = [0; LANES];
        for (wide, &byte) in wide.iter_mut().zip(bytes) {
            *wide = i32::from(byte);
        }
        i32x16::load_array(simd, wide).to_float()
    }
}

impl Cursor<f32> {
    /// `count` elements along the lanes. The other lanes hold anything.
    ///
    /// # Safety
    /// Those elements are in a region that has its slack, and `count` is 1 to 16.
    #[inline(always)]
    pub(super) unsafe fn load<S: Simd>(self, simd: S, count: usize) -> V<S> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.lane {
                1 => f32::load(simd, self.at),
                0 => V::splat(simd, *self.at),
                stride => V::load_array(simd, gather(self.at, stride, count)),
            }
        }
    }

    /// Stores the first `count` lanes.
    ///
    /// # Safety
    /// Those elements are writable, and `count` is 1 to 16.
    #[inline(always)]
    pub(super) unsafe fn store<S: Simd>(self, value: V<S>, count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.lane == 1 {
                store_first(self.at, value, count);
            } else {
                scatter(self.at, self.lane, count, &value.to_array());
            }
        }
    }
}

/// Stores the first `count` lanes side by side.
///
/// # Safety
/// `count` floats are writable at `at`, and it is 1 to 16.
#[inline(always)]
pub(super) unsafe fn store_first<S: Simd>(at: *mut f32, value: V<S>, count: usize) {
    // SAFETY: each branch writes `count` floats and no more; the token proves the masked store.
    unsafe {
        if count == LANES {
            return value.store_array(&mut *at.cast());
        }
        #[cfg(target_arch = "x86_64")]
        if is_wide(value.simd) {
            return x86::_mm512_mask_storeu_ps(at, (1 << count) - 1, value.into());
        }
        if count == LANES / 2 {
            return value.simd.split_f32x16(value).0.store_array(&mut *at.cast());
        }
        copy_first(&value.to_array(), at, count);
    }
}

/// Copies in two overlapping pieces, as AVX2's masked store is slow on some cores and NEON has none.
///
/// # Safety
/// `count` floats are writable at `to`, and it is 1 to 16.
#[inline(always)]
pub(super) unsafe fn copy_first(lanes: &[f32; LANES], to: *mut f32, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match count {
            8.. => copy_ends::<8>(lanes, to, count),
            4.. => copy_ends::<4>(lanes, to, count),
            2.. => copy_ends::<2>(lanes, to, count),
            _ => *to = lanes[0],
        }
    }
}

/// # Safety
/// `count` floats are writable at `to`, and it is `N` to 16.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(lanes: &[f32; LANES], to: *mut f32, count: usize) {
    // SAFETY: both pieces lie within the first `count` floats of either side.
    unsafe {
        to.copy_from_nonoverlapping(lanes.as_ptr(), N);
        to.add(count - N).copy_from_nonoverlapping(lanes.as_ptr().add(count - N), N);
    }
}

/// # Safety
/// The `count` elements are readable.
#[inline(never)]
unsafe fn gather(at: *const f32, stride: isize, count: usize) -> [f32; LANES] {
    let mut lanes = [0.0; LANES];
    for (i, lane) in lanes.iter_mut().enumerate().take(count) {
        // SAFETY: the caller's promise.
        *lane = unsafe { *at.offset(i as isize * stride) };
    }
    lanes
}

/// # Safety
/// The `count` elements are writable.
#[inline(never)]
pub(super) unsafe fn scatter(at: *mut f32, stride: isize, count: usize, lanes: &[f32]) {
    for (i, &lane) in lanes.iter().enumerate().take(count) {
        // SAFETY: the caller's promise.
        unsafe { *at.offset(i as isize * stride) = lane };
    }
}
