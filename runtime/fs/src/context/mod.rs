//! `context`: a subtree whole if it fits a budget, and otherwise its best sections with what they link to.

mod excerpt;
mod gather;
mod rank;

use std::fmt::Write;
use std::sync::Arc;

use serde_json::json;

use self::excerpt::{Excerpt, text_bytes};
use self::gather::Gatherer;
use self::rank::Ranking;
use crate::error::{Result, refuse};
use crate::facts::keys::is_index;
use crate::output::Output;
use crate::path;
use crate::storage::file::File;
use crate::view::View;

const QUERY_BYTES: usize = 64 << 10;
/// The most sections that compete for a budget, before those that they link to.
const MOST_SEEDS: usize = 1 << 14;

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
            None => error.with("to take it as a query, add --under /"),
        })?;
        let budget = budget.min(output.limit);
        match self.whole(&scope, budget)? {
            Some(files) => {
                let summary = format!("whole: all {} text files of {scope}, with no retrieval", files.len());
                let excerpt =
                    |file| Ok(Excerpt { file, range: 0..text_bytes(file), text: self.prose(file)? });
                print(files.into_iter().map(excerpt).collect::<Result<_>>()?, "whole", &summary, output)
            }
            None => {
                let ranking = query.map(|query| Ranking::new(self, query, &scope)).unwrap_or_default();
                let count = (16 + budget / 256).min(MOST_SEEDS);
                let seeds =
                    if query.is_some() { ranking.best(&scope, count) } else { self.openings(&scope, count)? };
                let has_seeds = !seeds.is_empty();
                let (excerpts, linked) = Gatherer::new(self, &ranking, seeds).fill(budget)?;
                let what = match excerpts.len() {
                    0 if has_seeds => "no section fits either; raise the budget".into(),
                    0 => "nothing in it matches".into(),
                    count => format!("{count} sections were chosen, {linked} of them by links"),
                };
                print(
                    excerpts,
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

fn print(mut excerpts: Vec<Excerpt<'_>>, mode: &str, summary: &str, output: &mut Output) -> Result {
    excerpts.sort_by_key(|excerpt| (stability(excerpt.file), excerpt.range.start));
    excerpts.dedup_by(|next, excerpt| {
        let follows = Arc::ptr_eq(next.file, excerpt.file) && next.range.start == excerpt.range.end;
        excerpt.range.end = if follows { next.range.end } else { excerpt.range.end };
        follows
    });
    let (mut all, mut listed) = (String::new(), Vec::new());
    for Excerpt { file, range, text } in &excerpts {
        // The first release counted offsets differently in a file that is not UTF-8.
        let place = |at| if at == text_bytes(file) { text.len() } else { text.floor_char_boundary(at) };
        let (start, end) = (place(range.start), place(range.end));
        let body = &text[start..end];
        let line = 1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..start]).count();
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
