//! The loops outside a plan, for a core without vectors. They give the bits of [`super::scan`] and [`super::keys`].

use crate::{Keys, LANES, f16};

const EXPONENT: u32 = 0x7f80_0000;
/// Added to an exponent, it carries into the sign only if that is the exponent of an infinity or a NaN.
const LEAST_EXPONENT: u32 = 0x0080_0000;

pub(crate) fn all_finite(values: &[f32]) -> bool {
    values.iter().fold(0, |carries, value| carries | ((value.to_bits() & EXPONENT) + LEAST_EXPONENT)) >> 31
        == 0
}

pub(crate) fn flush_and_check(values: &mut [f32]) -> bool {
    let mut carries = 0;
    for bits in bytemuck::cast_slice_mut::<f32, u32>(values) {
        carries |= (*bits & EXPONENT) + LEAST_EXPONENT;
        if (*bits << 1).wrapping_sub(1) < (LEAST_EXPONENT << 1) - 1 {
            *bits = 0;
        }
    }
    carries >> 31 == 0
}

pub(crate) fn compare(keys: Keys<'_>, scales: Option<&[f32]>, query: &[f32], out: &mut [f32]) {
    match keys {
        Keys::F32(keys) => rows(keys, |key| key, scales, query, out),
        Keys::F16(keys) => rows(keys, |bits| f16::from_bits(bits).to_f32_const(), scales, query, out),
    }
}

fn rows<T: Copy>(
    keys: &[T],
    widen: impl Fn(T) -> f32,
    scales: Option<&[f32]>,
    query: &[f32],
    out: &mut [f32],
) {
    for (row, (key, out)) in keys.chunks_exact(query.len()).zip(out).enumerate() {
        let (mut sums, scale) = ([0.0; LANES], scales.map(|scales| -scales[row]));
        for (at, (&key, &wanted)) in key.iter().zip(query).enumerate() {
            let gap = scale.map(|scale| mul_add(widen(key), scale, wanted));
            let (a, b) = gap.map_or_else(|| (widen(key), wanted), |gap| (gap, gap));
            sums[at % LANES] = mul_add(a, b, sums[at % LANES]);
        }
        for pairs in [8, 4, 2, 1] {
            (0..pairs).for_each(|pair| sums[pair] = sums[2 * pair] + sums[2 * pair + 1]);
        }
        *out = sums[0];
    }
}

/// `a · b + c`, rounded once.
#[inline(always)]
fn mul_add(a: f32, b: f32, c: f32) -> f32 {
    #[cfg(all(target_arch = "arm", target_os = "none", target_abi = "eabihf"))]
    {
        let mut sum = c;
        // SAFETY: every Cortex-M with a floating-point unit has the instruction. Stable Rust names that unit's
        // registers only as clobbers.
        unsafe {
            core::arch::asm!(
                "vmov s0, s1, {a}, {b}", "vmov s2, {sum}", "vfma.f32 s2, s0, s1", "vmov {sum}, s2",
                a = in(reg) a, b = in(reg) b, sum = inout(reg) sum, out("s0") _, out("s1") _, out("s2") _,
                options(pure, nomem, nostack),
            );
        }
        sum
    }
    #[cfg(not(all(target_arch = "arm", target_os = "none", target_abi = "eabihf")))]
    libm::fmaf(a, b, c)
}

#[cfg(all(test, feature = "detect"))]
mod tests {
    use super::*;
    use crate::Isa;

    #[test]
    fn scans_agree_with_the_vectors_at_each_edge_of_the_exponent() {
        let edges = [0, 1, 0x007f_ffff, 0x0080_0000, 0x7f7f_ffff, 0x7f80_0000, 0x7f80_0001, 0x7fff_ffff];
        for value in edges.into_iter().flat_map(|bits| [bits, bits | 1 << 31]).map(f32::from_bits) {
            let (mut ours, mut theirs) = ([1.0, value, 2.0], [1.0, value, 2.0]);
            assert_eq!(all_finite(&ours), value.is_finite());
            assert_eq!(flush_and_check(&mut ours), Isa::detect().flush_and_check(&mut theirs));
            assert_eq!(ours.map(f32::to_bits), theirs.map(f32::to_bits));
        }
    }

    #[test]
    fn keys_are_compared_in_the_order_of_the_vectors() {
        let (isa, mut random) = (Isa::detect(), fastrand::Rng::with_seed(1));
        let floats: [f32; 8 * 48] = core::array::from_fn(|_| random.f32() - 0.5);
        let halves = floats.map(|key| f16::from_f32_const(key).to_bits());
        for keys in [Keys::F32(&floats), Keys::F16(&halves)].into_iter().filter(|_| isa.name() != "sse") {
            for scales in [None, Some(&floats[100..108])] {
                let (mut ours, mut theirs) = ([0.0; 8], [0.0; 8]);
                compare(keys, scales, &floats[7..55], &mut ours);
                isa.compare(keys, scales, &floats[7..55], &mut theirs);
                assert_eq!(ours, theirs);
            }
        }
    }
}
