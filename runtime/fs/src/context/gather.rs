//! Filling a budget with sections: the best matches, and what they link to, most promising first.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::excerpt::{Excerpt, heading_bytes};
use super::rank::Ranking;
use crate::error::Result;
use crate::facts::Mark;
use crate::storage::file::File;
use crate::view::{Node, View};

const HOPS: u8 = 2;
/// A linked section's priority is a share of that of the section that links to it. The share has a fixed part,
/// and parts that grow with how well the text around the link, and the linked section itself, match the query.
const ANY_LINK: f32 = 0.5;
const NEAR_THE_QUERY: f32 = 0.35;
const MATCHES_ITSELF: f32 = 0.15;
/// How far on each side of a link its text is taken to reach.
const NEAR_BYTES: usize = 160;
/// Each further link from one section counts for this much of the one before, so a table of contents
/// does not take the whole budget.
const CROWDING: f32 = 0.9;

#[derive(Clone, Copy)]
struct Candidate<'a> {
    file: &'a Arc<File>,
    section: usize,
    hops: u8,
}

pub(super) struct Gatherer<'a> {
    view: &'a View<'a>,
    ranking: &'a Ranking<'a>,
    top_score: f32,
    candidates: Vec<Candidate<'a>>,
    /// The bits of a priority, which sort as a positive float does, and the number of its candidate.
    queue: BinaryHeap<(u32, Reverse<usize>)>,
    texts: HashMap<&'a str, Rc<str>>,
}

impl<'a> Gatherer<'a> {
    pub fn new(
        view: &'a View<'a>,
        ranking: &'a Ranking<'a>,
        seeds: Vec<(f32, &'a Arc<File>, usize)>,
    ) -> Self {
        let top_score = seeds.first().map_or(1.0, |seed| seed.0);
        let mut gatherer = Self {
            view,
            ranking,
            top_score,
            candidates: Vec::new(),
            queue: BinaryHeap::new(),
            texts: HashMap::new(),
        };
        seeds
            .into_iter()
            .for_each(|(score, file, section)| gatherer.offer(score, Candidate { file, section, hops: 0 }));
        gatherer
    }

    fn offer(&mut self, priority: f32, candidate: Candidate<'a>) {
        self.queue.push((priority.to_bits(), Reverse(self.candidates.len())));
        self.candidates.push(candidate);
    }

    /// The sections that fit, and how many of them were reached by a link.
    pub fn fill(mut self, mut budget: usize) -> Result<(Vec<Excerpt<'a>>, usize)> {
        let (mut excerpts, mut taken, mut linked) = (Vec::new(), HashSet::new(), 0);
        while let Some((priority, Reverse(number))) = self.queue.pop() {
            let candidate @ Candidate { file, section, hops } = self.candidates[number];
            let cost = heading_bytes(file) + file.section(section).len();
            if cost <= budget && taken.insert((&*file.path, section)) {
                (budget, linked) = (budget - cost, linked + usize::from(hops > 0));
                let text = self.text(file)?;
                if hops < HOPS {
                    self.follow(f32::from_bits(priority), candidate, &text)?;
                }
                excerpts.push(Excerpt { file, range: file.section(section), text });
            }
        }
        Ok((excerpts, linked))
    }

    fn text(&mut self, file: &'a Arc<File>) -> Result<Rc<str>> {
        if !self.texts.contains_key(&*file.path) {
            self.texts.insert(&file.path, self.view.prose(file)?);
        }
        Ok(self.texts[&*file.path].clone())
    }

    fn follow(
        &mut self,
        priority: f32,
        Candidate { file, section, hops }: Candidate<'a>,
        text: &str,
    ) -> Result {
        let (view, ranking, range) = (self.view, self.ranking, file.section(section));
        let nearness = |at: usize| {
            let start = text.floor_char_boundary(at.saturating_sub(NEAR_BYTES));
            ranking.share_in(&text[start..text.floor_char_boundary(at + NEAR_BYTES)])
        };
        let mut targets = Vec::new();
        for mark in view.added_links(&file.path) {
            if let Ok(Node::File(target)) = view.node(mark.text) {
                targets.push((1.0, target, None));
            }
        }
        for mark in file
            .marks()
            .skip_while(|mark| mark.offset < range.start)
            .take_while(|mark| mark.offset < range.end)
        {
            if let Some((target, offset)) = view.resolve(file, &mark) {
                let offset = if offset.is_some() { offset } else { self.fragment(target, &mark)? };
                targets.push((nearness(mark.offset), target, offset));
            }
        }
        if hops == 0 {
            let named = view.symbols_named(file, text, range).into_iter();
            targets.extend(
                named.map(|(at, target, definition)| (nearness(at), target, Some(definition.offset))),
            );
        }
        let mut candidates = Vec::new();
        for (nearness, target, offset) in targets.into_iter().filter(|target| target.1.section_count() > 0) {
            let scores = ranking.of(target);
            // A link to a whole page leads to its opening, and to its best match.
            let best = (0..scores.len())
                .rev()
                .max_by(|&a, &b| scores[a].total_cmp(&scores[b]))
                .filter(|_| offset.is_none());
            for section in best.into_iter().chain([target.section_at(offset.unwrap_or(0))]) {
                let itself = scores.get(section).map_or(0.0, |score| (score / self.top_score).min(1.0));
                let share = ANY_LINK + NEAR_THE_QUERY * nearness + MATCHES_ITSELF * itself;
                candidates.push((share, Candidate { file: target, section, hops: hops + 1 }));
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut seen, mut priority) = (HashSet::from([(&*file.path, section)]), priority);
        for (share, candidate) in candidates
            .into_iter()
            .filter(|(_, candidate)| seen.insert((&*candidate.file.path, candidate.section)))
        {
            self.offer(priority * share, candidate);
            priority *= CROWDING;
        }
        Ok(())
    }

    /// Where the `#fragment` of a link leads: to an element with that id, or a heading with those letters.
    fn fragment(&mut self, target: &'a Arc<File>, mark: &Mark<'_>) -> Result<Option<usize>> {
        let Some((_, name)) = mark.text.split_once('#') else { return Ok(None) };
        let text = self.text(target)?;
        let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let mut headings = text.lines().filter(|line| line.starts_with('#'));
        let heading = || {
            headings
                .find(|line| letters(line) == letters(name))
                .map(|line| crate::text::offset_in(&text, line))
        };
        Ok(text.find(&format!("id=\"{name}\"")).or_else(heading))
    }
}
