//! The choice of instruction set, and the loops that run on it outside any plan.

use fearless_simd::Level;

use crate::kernels::{keys, roofs, scalar, scan};
use crate::{Keys, SMALL_CORE};

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Isa {
    pub(crate) level: Level,
    /// Whether f16 values are widened 256 bits at a time, even with AVX-512.
    pub(crate) halves: bool,
    /// Whether AVX2 comes with AVX-VNNI, or NEON with its dot product.
    pub(crate) dot_product: bool,
}

/// Evaluates `$body` with `$simd` as the best token of `$isa`. SSE4.2 gets SSE2's code, to save a copy.
macro_rules! with_simd {
    ($isa:expr, $simd:ident => $body:expr) => {{
        let level = $isa.level;
        #[cfg(target_arch = "x86_64")]
        let result = if let Some($simd) = level.as_avx512() {
            $body
        } else if let Some($simd) = level.as_avx2() {
            $body
        } else {
            let Some($simd) = level.as_sse2() else { unreachable!("x86-64 includes SSE2") };
            $body
        };
        #[cfg(not(target_arch = "x86_64"))]
        let result = fearless_simd::dispatch!(level, $simd => $body);
        result
    }};
}
pub(crate) use with_simd;

/// Zen 4 widens a vector of f16 into two halves in 1.3 cycles, and into one 512-bit register in 2.1.
/// On Zen 5, the whole register is the faster.
#[cfg(feature = "detect")]
fn prefers_halves() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        const ZEN_4_FAMILY: u32 = 0x19;
        let signature = core::arch::x86_64::__cpuid(1).eax;
        (signature >> 8 & 0xf) + (signature >> 20 & 0xff) == ZEN_4_FAMILY
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[cfg(feature = "detect")]
fn has_dot_product() -> bool {
    extern crate std;
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("avxvnni");
    #[cfg(target_arch = "aarch64")]
    return std::arch::is_aarch64_feature_detected!("dotprod");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    false
}

impl Isa {
    /// The best one.
    #[cfg(feature = "detect")]
    pub fn detect() -> Self {
        Self { level: Level::new(), halves: prefers_halves(), dot_product: has_dot_product() }
    }

    /// What the build's target guarantees.
    pub const fn baseline() -> Self {
        Self { level: Level::baseline(), halves: false, dot_product: false }
    }

    /// The set called `name`, if this one includes it.
    pub fn narrowed(self, name: &str) -> Option<Self> {
        match name {
            _ if name == self.name() => Some(self),
            #[cfg(target_arch = "x86_64")]
            "avx2" => self.level.as_avx2().map(Level::Avx2).map(|level| Self { level, ..self }),
            #[cfg(target_arch = "x86_64")]
            "sse" => self.level.as_sse2().map(Level::Sse2).map(|level| Self { level, ..self }),
            _ => None,
        }
    }

    /// `avx512`, `avx2`, `sse`, `neon` or `scalar`.
    pub fn name(self) -> &'static str {
        match self.level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Level::Sse2(_) | Level::Sse4_2(_) => "sse",
            #[cfg(target_arch = "aarch64")]
            Level::Neon(_) => "neon",
            _ => "scalar",
        }
    }

    /// Whether no value is infinite or NaN.
    pub fn all_finite(self, values: &[f32]) -> bool {
        if SMALL_CORE {
            return scalar::all_finite(values);
        }
        with_simd!(self, simd => scan::all_finite(simd, values))
    }

    /// Sets subnormal values to zero, and says whether no value is infinite or NaN.
    pub fn flush_and_check(self, values: &mut [f32]) -> bool {
        if SMALL_CORE {
            return scalar::flush_and_check(values);
        }
        with_simd!(self, simd => scan::flush_and_check(simd, values))
    }

    /// For each row of `keys`, its dot product with `query`; or, with `scales`, the squared distance from
    /// `query` to the row times its scale.
    ///
    /// # Panics
    /// Unless `query` is whole vectors, and `keys` has such a row for each of `out`, which is whole groups of
    /// [`crate::KEY_GROUP`].
    pub fn compare(self, keys: Keys<'_>, scales: Option<&[f32]>, query: &[f32], out: &mut [f32]) {
        if SMALL_CORE {
            return scalar::compare(keys, scales, query, out);
        }
        with_simd!(self, simd => keys::floats(simd, self.halves, keys, scales, query, out));
    }

    /// As [`Self::compare`], for dot products of integers that stay within 32 bits.
    pub fn compare_bytes(self, keys: &[i8], query: &[i16], out: &mut [f32]) {
        with_simd!(self, simd => keys::bytes(simd, keys, query, out));
    }

    /// Reads all of `words` and does nothing with them, for measuring bandwidth.
    pub fn stream(self, words: &[u32], backwards: bool) {
        with_simd!(self, simd => roofs::stream(simd, words, backwards));
    }

    /// Multiplies and adds in registers, for measuring the peak rate. Returns how many times.
    pub fn multiply_add(self, rounds: usize) -> usize {
        with_simd!(self, simd => roofs::multiply_add(simd, rounds))
    }
}
