//! The exact search. Its time depends on how many slots are in use, and not on what they hold.
//!
//! Every slot gets a rank, of which more is nearer, and every block of slots the best of its ranks.
//! Each match is then found by a look at the blocks, and at the slots of one.

use core::ops::Range;

use bytemuck::cast_slice_mut;
use tickwell_plan::Precision;
use tickwell_plan::{Isa, Keys};

use super::code::{NEGLIGIBLE, nearest, peak};
use super::table::{BLOCK, Metric, Shape, Table};

/// The rank of a slot that cannot match.
const NEVER: f32 = f32::NEG_INFINITY;
/// Slots that are ranked together. Searches take these batches forwards and backwards by turns, so that
/// each starts with the keys that are still in the cache.
const BATCH: usize = 4 * BLOCK;

/// An entry that was found.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Match {
    pub slot: usize,
    /// Its cosine or its distance.
    pub score: f32,
}

impl Metric {
    /// A score as a number of which more is nearer.
    pub(super) fn nearness(self, score: f32) -> f32 {
        if self == Self::Cosine { score } else { -score }
    }
}

/// How many floats a search works in.
pub(super) fn floats(shape: &Shape) -> usize {
    2 * shape.row_len() + shape.slots() + shape.slots() / BLOCK
}

/// A key, made ready to be compared. Both rows are padded with zeros.
struct Query<'a> {
    /// For the cosine, of length 1.
    floats: &'a [f32],
    /// For int8 keys: the same in units of `step`.
    whole: &'a [i16],
    step: f32,
}

impl<'a> Query<'a> {
    /// `None` for a key that has no direction, where one is needed.
    fn new(shape: &Shape, key: &[f32], floats: &'a mut [f32], whole: &'a mut [i16]) -> Option<Self> {
        let (peak, gain) = match (peak(key), shape.metric) {
            (None, Metric::Cosine) => return None,
            (Some(peak), Metric::Cosine) => (peak, 1.0 / libm::sqrt(sum(key, |x| x * x))),
            (peak, Metric::L2) => (peak.unwrap_or(1.0), 1.0),
        };
        for (float, &value) in floats.iter_mut().zip(key) {
            *float = if value.abs() / peak < NEGLIGIBLE { 0.0 } else { (f64::from(value) * gain) as f32 };
        }
        let mut step = 1.0;
        if shape.encoding == Precision::Int8 {
            // As fine as 16 bits allow, and coarse enough that no sum of products passes 31.
            let by_sum = sum(floats, f64::abs) * 256.0 / f64::from(i32::MAX);
            step = by_sum.max(f64::from(peak) * gain / f64::from(i16::MAX - 1)) as f32;
            whole.iter_mut().zip(&*floats).for_each(|(whole, float)| *whole = nearest(float / step) as i16);
        }
        Some(Self { floats, whole, step })
    }

    /// The score of an entry, from its key as it is held.
    fn score(&self, table: &Table<'_>, slot: usize) -> f32 {
        let (scale, norm) = (table.scales(slot..slot + 1)[0], table.norms(slot..slot + 1)[0]);
        let pairs = table.keys::<i8>(slot..slot + 1).iter().zip(self.floats);
        let pairs = pairs.map(|(&key, &query)| (f64::from(key), f64::from(query)));
        match table.shape.metric {
            Metric::Cosine => pairs.map(|(key, query)| key * query).sum::<f64>() as f32 * norm,
            Metric::L2 => {
                let gaps = pairs.map(|(key, query)| key * f64::from(scale) - query);
                (libm::sqrt(gaps.map(|gap| gap * gap).sum()) as f32).min(f32::MAX)
            }
        }
    }

    fn rank(&self, isa: Isa, table: &Table<'_>, slots: Range<usize>, ranks: &mut [f32]) {
        let (scales, norms) = (table.scales(slots.clone()), table.norms(slots.clone()));
        let Shape { encoding, metric, .. } = table.shape;
        let by = (metric == Metric::L2).then_some(scales);
        match encoding {
            Precision::F32 => isa.compare(Keys::F32(table.keys(slots)), by, self.floats, ranks),
            Precision::F16 => isa.compare(Keys::F16(table.keys(slots)), by, self.floats, ranks),
            Precision::Int8 => isa.compare_bytes(table.keys(slots), self.whole, ranks),
        }
        let step = self.step;
        match (metric, encoding) {
            (Metric::Cosine, _) => finish(ranks, scales, norms, |dot, _, norm| dot * norm),
            // The square of the query's length is the same for all, and is left out.
            (Metric::L2, Precision::Int8) => {
                finish(ranks, scales, norms, |dot, scale, norm| 2.0 * step * dot * scale - norm);
            }
            (Metric::L2, _) => finish(ranks, scales, norms, |squared, _, _| -squared),
        }
    }
}

fn sum(values: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    values.iter().map(|&value| term(value.into())).sum()
}

#[inline]
fn finish(ranks: &mut [f32], scales: &[f32], norms: &[f32], rank: impl Fn(f32, f32, f32) -> f32) {
    for ((sum, &scale), &norm) in ranks.iter_mut().zip(scales).zip(norms) {
        let rank = rank(*sum, scale, norm);
        *sum = if scale == 0.0 { NEVER } else { rank };
    }
}

/// A NaN is passed over.
#[inline]
fn best(ranks: &[f32]) -> f32 {
    let greater = |best: f32, rank: f32| if rank > best { rank } else { best };
    let (vectors, rest) = ranks.as_chunks::<8>();
    let mut lanes = [NEVER; 8];
    for vector in vectors {
        lanes = core::array::from_fn(|lane| greater(lanes[lane], vector[lane]));
    }
    lanes.iter().chain(rest).copied().fold(NEVER, greater)
}

/// Fills `found` with the entries nearest to a finite `key`, nearest first, and says how many there are.
/// Of two that are as near, the one in the lower slot comes first. `work` started as zeros.
pub(super) fn nearest_to(
    key: &[f32],
    table: &Table<'_>,
    (isa, backwards): (Isa, bool),
    work: &mut [f32],
    found: &mut [Match],
) -> usize {
    let (shape, slots) = (&table.shape, table.records().len().next_multiple_of(BLOCK));
    let (floats, work) = work.split_at_mut(shape.row_len());
    let (whole, work) = work.split_at_mut(shape.row_len());
    let (ranks, bests) = work.split_at_mut(shape.slots());
    let bests = &mut bests[..slots / BLOCK];
    let whole = &mut cast_slice_mut(whole)[..shape.row_len()];
    let Some(query) = Query::new(shape, key, floats, whole) else { return 0 };
    let batches = slots.div_ceil(BATCH);
    for batch in (0..batches).map(|batch| if backwards { batches - 1 - batch } else { batch }) {
        let span = batch * BATCH..slots.min((batch + 1) * BATCH);
        query.rank(isa, table, span.clone(), &mut ranks[span.clone()]);
        for (most, block) in bests[span.start / BLOCK..].iter_mut().zip(ranks[span].as_chunks::<BLOCK>().0) {
            *most = best(block);
        }
    }
    let mut count = 0;
    while count < found.len() {
        let rank = best(bests);
        let Some(block) = bests.iter().position(|&other| other == rank && rank > NEVER) else { break };
        let ranks = &mut ranks[block * BLOCK..][..BLOCK];
        let at = ranks.iter().position(|&other| other == rank).unwrap_or(0);
        ranks[at] = NEVER;
        bests[block] = best(ranks);
        let slot = block * BLOCK + at;
        let score = match (shape.encoding, shape.metric) {
            (Precision::Int8, _) => query.score(table, slot),
            (_, Metric::Cosine) => rank,
            (_, Metric::L2) => libm::sqrtf(-rank),
        };
        // Only damaged bytes rank a slot that is not in use.
        if slot >= table.records().len() {
            break;
        }
        let score = if shape.metric == Metric::Cosine { score.clamp(-1.0, 1.0) } else { score };
        // An exact score may change the order. A library's sort would recurse, and leave a firmware's stack unbounded.
        let nearness = |score: f32| shape.metric.nearness(score);
        let leads =
            |one: &Match| nearness(one.score).total_cmp(&nearness(score)).then(slot.cmp(&one.slot)).is_gt();
        let place = found[..count].partition_point(leads);
        found.copy_within(place..count, place + 1);
        found[place] = Match { slot, score };
        count += 1;
    }
    count
}
