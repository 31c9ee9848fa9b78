//! `context`: a subtree whole if it fits a budget, and otherwise its best sections with what they link to.

mod gather;
mod rank;

use std::fmt::Write;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;

use self::gather::Gatherer;
use self::rank::Ranking;
use crate::answer::Output;
use crate::error::{Error, Result, refuse};
use crate::graph::keys::is_index;
use crate::path;
use crate::storage::file::File;
use crate::view::View;

const QUERY_BYTES: usize = 64 << 10;
/// The most sections that compete for a budget, before those that they link to.
const MOST_SEEDS: usize = 1 << 14;

/// A part of a file's text.
struct Piece<'a> {
    file: &'a Arc<File>,
    range: Range<usize>,
    text: Rc<str>,
}

fn text_bytes(file: &File) -> usize {
    file.facts.sections.last().map_or(0, |&end| end as usize)
}

/// The most that a piece of `file` takes beyond its text: `==> PATH:LINE <==`, and two newlines.
fn heading_bytes(file: &File) -> usize {
    file.path.len()
        + 11
        + if file.section_count() > 1 { text_bytes(file).max(1).ilog10() as usize + 1 } else { 0 }
}

/// What changes least comes first, so that a model's cache of a prefix stays valid for longest.
fn stability(file: &File) -> (u8, u64, &str) {
    let class = [file.origin == 0, path::is_reserved(&file.path), path::is_within(&file.path, path::LIVE)];
    (class.into_iter().map(u8::from).sum(), file.epoch, &file.path)
}

impl View<'_> {
    pub fn context(&self, target: &str, under: Option<&str>, budget: usize, output: &mut Output) -> Result {
        if target.trim().is_empty() || target.len() > QUERY_BYTES {
            refuse!("give a path, or a query of at most {QUERY_BYTES} bytes");
        }
        let query = (under.is_some() || !target.starts_with('/')).then_some(target);
        let scope = self.locate(if query.is_some() { under.unwrap_or("/") } else { target })?;
        self.node(&scope).map_err(|error| match query {
            Some(_) => error,
            None => Error { message: format!("{error}; to take it as a query, add --under /"), ..error },
        })?;
        let budget = budget.min(output.limit);
        match self.whole(&scope, budget)? {
            Some(files) => {
                let summary = format!("whole: all {} text files of {scope}, with no retrieval", files.len());
                let piece = |file| Ok(Piece { file, range: 0..text_bytes(file), text: self.prose(file)? });
                print(files.into_iter().map(piece).collect::<Result<_>>()?, "whole", &summary, output)
            }
            None => {
                let ranking = query.map(|query| Ranking::new(self, query, &scope)).unwrap_or_default();
                let count = (16 + budget / 256).min(MOST_SEEDS);
                let seeds =
                    if query.is_some() { ranking.best(&scope, count) } else { self.openings(&scope, count)? };
                let has_seeds = !seeds.is_empty();
                let (pieces, linked) = Gatherer::new(self, &ranking, seeds).fill(budget)?;
                let what = match pieces.len() {
                    0 if has_seeds => "no section fits either; raise the budget".into(),
                    0 => "nothing in it matches".into(),
                    count => format!("{count} sections were chosen, {linked} of them by links"),
                };
                print(
                    pieces,
                    "retrieved",
                    &format!("retrieved: {scope} is over the budget, and {what}"),
                    output,
                )
            }
        }
    }

    /// The text files at or under `path`, if they fit.
    fn whole(&self, path: &str, mut budget: usize) -> Result<Option<Vec<&Arc<File>>>> {
        let is_text = |file: &&Arc<File>| file.size == 0 || file.section_count() > 0;
        let fitted = |file| {
            budget = budget.checked_sub(whole_bytes(file))?;
            Some(file)
        };
        Ok(self.walk(path)?.filter(is_text).map(fitted).collect())
    }

    /// With no query, the best sections are the first ones of the shallowest files.
    fn openings(&self, path: &str, count: usize) -> Result<Vec<(f32, &Arc<File>, usize)>> {
        let depth = |path: &str| path.matches('/').count() as f32;
        let level =
            |file: &File| depth(&file.path) - depth(path) + if is_index(&file.path) { 0.0 } else { 0.5 };
        let mut files: Vec<_> = self.walk(path)?.map(|file| (level(file), file)).collect();
        files.sort_by(|a, b| a.0.total_cmp(&b.0));
        let sections = files.into_iter().take(count).flat_map(|(level, file)| {
            (0..file.section_count().min(count))
                .map(move |section| (1.0 / (2.0 + level + 0.25 * section as f32), file, section))
        });
        Ok(sections.collect())
    }
}

fn whole_bytes(file: &Arc<File>) -> usize {
    file.path.len() + 10 + text_bytes(file)
}

fn print(mut pieces: Vec<Piece<'_>>, mode: &str, summary: &str, output: &mut Output) -> Result {
    pieces.sort_by_key(|piece| (stability(piece.file), piece.range.start));
    pieces.dedup_by(|next, piece| {
        let follows = Arc::ptr_eq(next.file, piece.file) && next.range.start == piece.range.end;
        piece.range.end = if follows { next.range.end } else { piece.range.end };
        follows
    });
    let (mut all, mut listed) = (String::new(), Vec::new());
    for Piece { file, range, text } in &pieces {
        let body = text
            .get(range.clone())
            .ok_or_else(|| Error::damaged(&format!("the sections of {} are wrong", file.path)))?;
        let line = 1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..range.start]).count();
        let is_whole = body.len() == text.len();
        let place = if is_whole { String::new() } else { format!(":{line}") };
        _ = write!(
            all,
            "==> {}{place} <==\n{body}{}",
            file.path,
            if body.ends_with('\n') { "" } else { "\n" }
        );
        if output.is_json {
            listed.push(json!({"path": &*file.path, "line": line, "whole": is_whole, "text": body}));
        }
    }
    if output.is_json {
        output.object(&json!({"mode": mode, "bytes": all.len(), "sections": listed}));
    } else {
        output.lines(all.as_bytes());
    }
    output.note(summary.into());
    Ok(())
}
