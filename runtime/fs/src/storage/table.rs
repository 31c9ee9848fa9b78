//! An immutable map from keys to sets of numbers, which is searched in the form that it is stored in.
//!
//! A set is Rice-coded, which takes within a bit a member of the least possible, whether it is dense or sparse.

use crate::codec::{Reader, put_bytes, put_number};

/// How many keys follow each signpost.
const STRIDE: usize = 32;

#[derive(Default)]
pub(crate) struct Table(pub Vec<u8>);

/// The numbers of one key.
#[derive(Clone, Copy, Default)]
pub(crate) struct Set<'a> {
    pub count: u32,
    first: u32,
    low_bits: u8,
    gaps: &'a [u8],
}

impl Set<'_> {
    /// Gives `visit` each member, rising.
    #[inline]
    pub fn each(&self, mut visit: impl FnMut(u32)) {
        let (mut member, mut at) = (self.first, 0);
        for left in (0..self.count).rev() {
            visit(member);
            if left == 0 {
                return;
            }
            let mut high = 0u32;
            while self.bits(at) as u32 == 0 {
                if at / 8 >= self.gaps.len() {
                    return;
                }
                (high, at) = (high.wrapping_add(32), at + 32);
            }
            let zeros = self.bits(at).trailing_zeros();
            at += zeros as usize + 1;
            let low = self.bits(at) as u32 & ((1 << self.low_bits) - 1);
            at += usize::from(self.low_bits);
            member = member.wrapping_add(high.wrapping_add(zeros) << self.low_bits | low).wrapping_add(1);
        }
    }

    /// At least 57 bits from bit `at`.
    #[inline]
    fn bits(&self, at: usize) -> u64 {
        let rest = self.gaps.get(at / 8..).unwrap_or_default();
        let word = match rest.first_chunk() {
            Some(&bytes) => u64::from_le_bytes(bytes),
            None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        word >> (at % 8)
    }
}

impl Table {
    /// From pairs of a key, in the high half, and a member.
    pub fn from_pairs(mut pairs: Vec<u64>) -> Self {
        pairs.sort_unstable();
        pairs.dedup();
        let (mut builder, mut members) = (Builder::default(), Vec::new());
        for group in pairs.chunk_by(|a, b| a >> 32 == b >> 32) {
            members.clear();
            members.extend(group.iter().map(|&pair| pair as u32));
            builder.add((group[0] >> 32) as u32, &members);
        }
        builder.finish()
    }

    /// Joins tables. A member's bits above the lowest `kept_bits` are replaced from its table's list, or it is
    /// dropped. The replacements must rise from one table to the next.
    pub fn merge(tables: &[(&Table, Vec<Option<u32>>)], kept_bits: u32) -> Self {
        let mut cursors: Vec<_> = tables.iter().map(|(table, _)| table.entries(0).peekable()).collect();
        let (mut builder, mut members) = (Builder::default(), Vec::new());
        while let Some(key) = cursors.iter_mut().filter_map(|cursor| Some(cursor.peek()?.0)).min() {
            members.clear();
            for (cursor, (_, renumbered)) in cursors.iter_mut().zip(tables) {
                let Some((_, set)) = cursor.next_if(|entry| entry.0 == key) else { continue };
                set.each(|member| {
                    let new = renumbered.get((member >> kept_bits) as usize).copied().flatten();
                    let new = new.map(|new| new << kept_bits | member & ((1 << kept_bits) - 1));
                    members.extend(new.filter(|new| members.last().is_none_or(|last| last < new)));
                });
            }
            builder.add(key, &members);
        }
        builder.finish()
    }

    /// The entries, and the signposts: the key before an entry, and the entry's offset.
    fn parts(&self) -> Option<(&[u8], &[[u8; 8]])> {
        let (rest, count) = self.0.split_last_chunk()?;
        let end = rest.len().checked_sub((u32::from_le_bytes(*count) as usize).checked_mul(8)?)?;
        Some((&rest[..end], rest[end..].as_chunks().0))
    }

    /// The entries from the last signpost before `key`.
    fn entries(&self, key: u32) -> impl Iterator<Item = (u32, Set<'_>)> {
        let (bytes, signposts) = self.parts().unwrap_or_default();
        let split =
            |post: &[u8; 8]| (u64::from_le_bytes(*post) as u32, (u64::from_le_bytes(*post) >> 32) as usize);
        let passed = signposts.partition_point(|post| split(post).0 < key);
        let (mut last, offset) = signposts[..passed].last().map_or((0, 0), split);
        let mut reader = Reader(bytes.get(offset..).unwrap_or_default());
        std::iter::from_fn(move || {
            last = last.checked_add(reader.small()?)?;
            let mut set = Set { count: reader.small()?, first: reader.small()?, ..Set::default() };
            if set.count > 1 {
                (set.low_bits, set.gaps) = (reader.byte().filter(|&bits| bits < 32)?, reader.bytes()?);
            }
            Some((last, set))
        })
    }

    pub fn get(&self, key: u32) -> Set<'_> {
        let found = self.entries(key).find(|entry| entry.0 >= key);
        found.filter(|entry| entry.0 == key).map_or_else(Set::default, |entry| entry.1)
    }
}

#[derive(Default)]
struct Builder {
    bytes: Vec<u8>,
    signposts: Vec<u8>,
    gaps: Vec<u8>,
    entries: usize,
    last_key: u32,
}

impl Builder {
    /// Keys and members must rise.
    fn add(&mut self, key: u32, members: &[u32]) {
        let (Some(&first), Some(&last)) = (members.first(), members.last()) else { return };
        if self.entries > 0 && self.entries.is_multiple_of(STRIDE) {
            self.signposts.extend(self.last_key.to_le_bytes());
            self.signposts.extend((self.bytes.len() as u32).to_le_bytes());
        }
        for number in [key - self.last_key, members.len() as u32, first] {
            put_number(&mut self.bytes, number.into());
        }
        (self.entries, self.last_key) = (self.entries + 1, key);
        if members.len() > 1 {
            // The best divisor for geometric gaps is near 0.7 of their mean.
            let low_bits = (u64::from(last - first) * 7 / 10 / (members.len() as u64 - 1)).max(1).ilog2();
            self.code(members, low_bits);
            self.bytes.push(low_bits as u8);
            put_bytes(&mut self.bytes, &self.gaps);
        }
    }

    fn code(&mut self, members: &[u32], low_bits: u32) {
        self.gaps.clear();
        let (mut word, mut used) = (0u64, 0);
        for pair in members.windows(2) {
            let gap = pair[1] - pair[0] - 1;
            used += gap >> low_bits;
            while used >= 8 {
                self.gaps.push(word as u8);
                (word, used) = (word >> 8, used - 8);
            }
            word |= (u64::from(gap & ((1 << low_bits) - 1)) << 1 | 1) << used;
            used += low_bits + 1;
        }
        self.gaps.extend(&word.to_le_bytes()[..used.div_ceil(8) as usize]);
    }

    fn finish(mut self) -> Table {
        self.bytes.extend(&self.signposts);
        self.bytes.extend((self.signposts.len() as u32 / 8).to_le_bytes());
        self.bytes.shrink_to_fit();
        Table(self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    #[test]
    fn a_table_gives_back_dense_sparse_and_clustered_sets() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut sets = BTreeMap::<u32, BTreeSet<u32>>::new();
        for key in (0..900).step_by(3) {
            let spread = 1 << rng.u32(1..32);
            let set = sets.entry(key).or_default();
            set.extend((0..rng.u32(1..200)).map(|_| rng.u32(..spread)));
            set.extend(rng.bool().then_some(u32::MAX));
        }
        let pair = |key: u32, member: u32| u64::from(key) << 32 | u64::from(member);
        let table = Table::from_pairs(
            sets.iter().flat_map(|(&k, set)| set.iter().map(move |&m| pair(k, m))).collect(),
        );
        for key in 0..910 {
            let mut members = Vec::new();
            table.get(key).each(|member| members.push(member));
            assert!(members.iter().eq(sets.get(&key).into_iter().flatten()), "key {key}");
        }
    }
}
