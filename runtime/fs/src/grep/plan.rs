//! What a file must contain for a pattern to match in it, and the files whose trigrams allow that.

use std::collections::HashMap;
use std::sync::Arc;

use regex_syntax::hir::{Class, Hir, HirKind};

use crate::error::Result;
use crate::path;
use crate::storage::file::{File, Kind};
use crate::storage::segment::Segment;
use crate::text;
use crate::view::{Node, View};

/// The most strings that stand for a part of a pattern.
const MOST_STRINGS: usize = 16;
/// A string's commoner trigrams take longer to decode than the files that they would rule out take to scan.
const RAREST_TRIGRAMS: usize = 16;
/// With so few files left, the same holds for any trigram.
const FEW_FILES: u32 = 2;

pub(crate) enum Plan {
    All,
    /// At least three bytes, in either ASCII case.
    Text(Vec<u8>),
    And(Vec<Plan>),
    Or(Vec<Plan>),
}

/// All the strings that a part of a pattern matches, or else what it needs.
type Known = std::result::Result<Vec<Vec<u8>>, Plan>;

impl Plan {
    pub fn text(bytes: &[u8]) -> Self {
        if bytes.len() < 3 { Self::All } else { Self::Text(bytes.into()) }
    }

    pub fn of(hir: &Hir) -> Self {
        needs(known(hir))
    }

    fn any(plans: Vec<Self>) -> Self {
        if plans.iter().any(|plan| matches!(plan, Self::All)) { Self::All } else { Self::Or(plans) }
    }
}

fn needs(known: Known) -> Plan {
    known.map_or_else(
        |plan| plan,
        |strings| Plan::any(strings.iter().map(|string| Plan::text(string)).collect()),
    )
}

fn distinct(mut strings: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    strings.iter_mut().for_each(|string| string.make_ascii_lowercase());
    strings.sort_unstable();
    strings.dedup();
    strings
}

fn known(hir: &Hir) -> Known {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => Ok(vec![Vec::new()]),
        HirKind::Literal(text) => Ok(vec![text.0.to_vec()]),
        HirKind::Class(Class::Unicode(class)) => {
            let members =
                class.iter().flat_map(|range| range.start()..=range.end()).take(MOST_STRINGS / 2 + 1);
            let strings: Vec<_> = members.map(|c| c.to_string().into_bytes()).collect();
            if strings.len() > MOST_STRINGS / 2 { Err(Plan::All) } else { Ok(distinct(strings)) }
        }
        HirKind::Class(Class::Bytes(_)) => Err(Plan::All),
        HirKind::Capture(group) => known(&group.sub),
        HirKind::Repetition(repeated) => match (repeated.min, repeated.max, known(&repeated.sub)) {
            (0, Some(1), Ok(strings)) => Ok([strings, vec![Vec::new()]].concat()),
            (0, ..) => Err(Plan::All),
            (.., once) => Err(needs(once)),
        },
        HirKind::Alternation(parts) => {
            let parts: Vec<_> = parts.iter().map(known).collect();
            match parts.iter().map(|part| part.as_ref().ok().map(Vec::len)).sum::<Option<usize>>() {
                Some(..=MOST_STRINGS) => Ok(parts.into_iter().flatten().flatten().collect()),
                _ => Err(Plan::any(parts.into_iter().map(needs).collect())),
            }
        }
        HirKind::Concat(parts) => sequence(parts),
    }
}

fn sequence(parts: &[Hir]) -> Known {
    // `heads` are the ways in which a match of the parts so far can end.
    let (mut heads, mut needed) = (vec![Vec::new()], Vec::new());
    for part in parts {
        let tails = known(part).unwrap_or_else(|plan| {
            needed.extend([needs(Ok(std::mem::replace(&mut heads, vec![Vec::new()]))), plan]);
            vec![Vec::new()]
        });
        if heads.len() * tails.len() > MOST_STRINGS {
            let ends =
                distinct(heads.iter().map(|head| head[head.len().saturating_sub(2)..].to_vec()).collect());
            let ends = if ends.len() * tails.len() > MOST_STRINGS { vec![Vec::new()] } else { ends };
            needed.push(needs(Ok(std::mem::replace(&mut heads, ends))));
        }
        heads =
            heads.iter().flat_map(|head| tails.iter().map(move |tail| [&head[..], tail].concat())).collect();
    }
    if needed.is_empty() {
        return Ok(heads);
    }
    needed.push(needs(Ok(heads)));
    needed.retain(|plan| !matches!(plan, Plan::All));
    Err(if needed.is_empty() { Plan::All } else { Plan::And(needed) })
}

/// Runs plans on one segment. A set of its files is one bit for each.
struct Filter<'a> {
    segment: &'a Segment,
    decoded: HashMap<u32, Vec<u64>>,
}

impl Filter<'_> {
    fn filled(&self, word: u64) -> Vec<u64> {
        vec![word; self.segment.files.len().div_ceil(64)]
    }

    fn files_with(&mut self, key: u32) -> &[u64] {
        let segment = self.segment;
        self.decoded.entry(key).or_insert_with(|| {
            let mut bits = vec![0; segment.files.len().div_ceil(64)];
            segment
                .grams
                .get(key)
                .each(|file| _ = bits.get_mut(file as usize / 64).map(|word| *word |= 1 << (file % 64)));
            bits
        })
    }

    fn run(&mut self, plan: &Plan) -> Vec<u64> {
        let and = |bits: &mut [u64], other: &[u64]| bits.iter_mut().zip(other).for_each(|(a, b)| *a &= b);
        let or = |bits: &mut [u64], other: &[u64]| bits.iter_mut().zip(other).for_each(|(a, b)| *a |= b);
        let mut bits = self.filled(if matches!(plan, Plan::Or(_)) { 0 } else { !0 });
        match plan {
            Plan::All => {}
            Plan::And(plans) => plans.iter().for_each(|plan| and(&mut bits, &self.run(plan))),
            Plan::Or(plans) => plans.iter().for_each(|plan| or(&mut bits, &self.run(plan))),
            Plan::Text(bytes) => {
                let counted =
                    bytes.windows(3).map(text::trigram).map(|key| (self.segment.grams.get(key).count, key));
                let mut keys: Vec<_> = counted.collect();
                keys.sort_unstable();
                keys.dedup();
                for &(_, key) in keys.iter().take(RAREST_TRIGRAMS) {
                    and(&mut bits, self.files_with(key));
                    if bits.iter().map(|word| word.count_ones()).sum::<u32>() <= FEW_FILES {
                        break;
                    }
                }
                if !bytes.iter().copied().all(text::is_printable) {
                    or(&mut bits, self.files_with(text::BINARY));
                }
            }
        }
        bits
    }
}

impl View<'_> {
    /// The files at or under `path` that may hold a match, in order.
    pub fn candidates(&self, plan: &Plan, path: &str) -> Result<Vec<&Arc<File>>> {
        if matches!(plan, Plan::All) || matches!(self.node(path)?, Node::File(_)) {
            return self.files(path);
        }
        let mut files = Vec::new();
        for segment in self.layers(path).into_iter().flat_map(|tree| &tree.segments) {
            let bits = Filter { segment, decoded: HashMap::new() }.run(plan);
            for (word, group) in bits.into_iter().zip(segment.files.chunks(64)).filter(|(word, _)| *word != 0)
            {
                files.extend(
                    group.iter().enumerate().filter(|(bit, _)| word >> bit & 1 == 1).map(|(_, file)| file),
                );
            }
        }
        files.retain(|file| file.kind == Kind::File && file.is_live() && path::is_within(&file.path, path));
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }
}
