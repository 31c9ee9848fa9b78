//! How well each section matches a query, by BM25 on the index of words. No file is read.

use std::sync::Arc;

use crate::path;
use crate::storage::file::File;
use crate::storage::segment::{FREQUENCIES, FREQUENCY_BITS, Segment};
use crate::text;
use crate::view::View;

/// BM25's usual constants: how soon repeats stop counting, and how much length does.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// Only the rarest words of a long query count.
const MOST_WORDS: usize = 48;
/// A word that is in a greater share of all sections costs most and tells least.
const COMMON: f32 = 0.25;

#[derive(Default)]
pub(super) struct Ranking<'a> {
    /// The query's keys, each with its rarity.
    words: Vec<(u32, f32)>,
    scores: Vec<(&'a Segment, Vec<f32>)>,
}

impl<'a> Ranking<'a> {
    pub fn new(view: &'a View<'_>, query: &str, folder: &str) -> Self {
        let segments: Vec<_> = view.layers(folder).into_iter().flat_map(|tree| &tree.segments).collect();
        let sections = segments.iter().map(|segment| segment.section_bytes.len()).sum::<usize>() as f32;
        let mean_bytes = segments.iter().map(|segment| segment.text_bytes).sum::<u64>() as f32 / sections;
        let mut keys = Vec::new();
        text::words(query, &mut keys);
        keys.sort_unstable();
        keys.dedup();
        let count = |key| {
            segments.iter().map(|segment| segment.words.get(key).count as f32).sum::<f32>().min(sections)
        };
        let mut counted: Vec<_> =
            keys.into_iter().map(|key| (key, count(key))).filter(|word| word.1 > 0.0).collect();
        counted.sort_by(|a, b| a.1.total_cmp(&b.1));
        // In a small tree every word is common, and none is costly.
        let telling = counted.partition_point(|word| word.1 <= (COMMON * sections).max(1000.0));
        counted.truncate(if telling > 0 { telling } else { counted.len() }.min(MOST_WORDS));
        let rarity = |count: f32| (1.0 + (sections - count + 0.5) / (count + 0.5)).ln();
        let words: Vec<_> = counted.into_iter().map(|(key, count)| (key, rarity(count))).collect();
        let score = |segment: &'a Segment| {
            let mut scores = vec![0.0; segment.section_bytes.len()];
            for &(key, rarity) in &words {
                segment.words.get(key).each(|member| {
                    let section = (member >> FREQUENCY_BITS) as usize;
                    if let Some((score, &bytes)) =
                        scores.get_mut(section).zip(segment.section_bytes.get(section))
                    {
                        let times = FREQUENCIES[member as usize % FREQUENCIES.len()] as f32;
                        *score +=
                            rarity * times / (times + K1 * (1.0 - B + B * f32::from(bytes) / mean_bytes));
                    }
                });
            }
            (segment, scores)
        };
        Self { scores: segments.into_iter().map(score).collect(), words }
    }

    /// The score of each section of `file`, or none.
    pub fn of(&self, file: &File) -> &[f32] {
        let (serial, first) = file.position();
        let scores = self.scores.iter().find(|(segment, _)| segment.serial == serial);
        scores.map_or(&[], |(_, scores)| &scores[first..][..file.section_count()])
    }

    /// The best `count` sections at or under `path`, best first.
    pub fn best(&self, path: &str, count: usize) -> Vec<(f32, &'a Arc<File>, usize)> {
        let (mut best, mut least) = (Vec::new(), 0.0);
        let trim = |best: &mut Vec<(f32, &Arc<File>, usize)>| {
            best.sort_unstable_by(|a, b| {
                b.0.total_cmp(&a.0).then_with(|| (&a.1.path, a.2).cmp(&(&b.1.path, b.2)))
            });
            best.truncate(count);
        };
        for &(segment, ref scores) in &self.scores {
            for (number, &score) in scores.iter().enumerate() {
                let file = (score > least).then(|| segment.file_of_section(number)).flatten();
                if let Some(file) = file.filter(|file| file.is_live() && path::is_within(&file.path, path)) {
                    best.push((score, file, number - file.position().1));
                    if best.len() == 2 * count {
                        trim(&mut best);
                        least = best[count - 1].0;
                    }
                }
            }
        }
        trim(&mut best);
        best
    }

    /// The share of the query, by rarity, that `text` holds. A half if there is no query.
    pub fn share_in(&self, text: &str) -> f32 {
        if self.words.is_empty() {
            return 0.5;
        }
        let mut keys = Vec::new();
        text::words(text, &mut keys);
        let held = self.words.iter().filter(|word| keys.contains(&word.0));
        held.map(|word| word.1).sum::<f32>() / self.words.iter().map(|word| word.1).sum::<f32>()
    }
}
