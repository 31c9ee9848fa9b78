//! What tells an entry, and its label, from others that have had the same numbers.
//!
//! Ids and labels count from the start again in a new store, and from the same point again in a copy of one. So
//! whatever refers to an entry from outside the store holds its nonce too. No answer of a memory depends on one.

/// 53 random bits: 26 that the entries of a label share for as long as it has any, and 27 of an entry's own.
/// It is zero in an entry that was learned before there were nonces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Nonce(u64);

impl Nonce {
    /// The greatest. An `f64` holds it exactly.
    pub const MAX: u64 = (1 << 53) - 1;
    const OWN: u64 = (1 << 27) - 1;

    /// The one that `seed` gives at a count. Neither of its parts is zero.
    pub fn draw(seed: u64, count: u64) -> Self {
        // The finaliser of SplitMix64.
        let mut bits = seed.wrapping_add(count.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        let bits = (bits ^ bits >> 31) & Self::MAX;
        Self((bits & !Self::OWN).max(Self::OWN + 1) | (bits & Self::OWN).max(1))
    }

    /// The one with the low 53 of these bits.
    pub fn from_bits(bits: u64) -> Self {
        Self(bits & Self::MAX)
    }

    /// All its bits.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// Those that its label's entries share.
    pub fn label_bits(self) -> u64 {
        self.0 & !Self::OWN
    }

    /// The same, as that of an entry with the label of `other`'s.
    pub fn with_label_of(self, other: Self) -> Self {
        Self(other.label_bits() | self.0 & Self::OWN)
    }
}
