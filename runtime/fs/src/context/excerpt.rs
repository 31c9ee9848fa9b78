//! What a budget is filled with.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use crate::storage::file::File;

/// A part of a file's text.
pub(super) struct Excerpt<'a> {
    pub file: &'a Arc<File>,
    pub range: Range<usize>,
    pub text: Rc<str>,
}

pub(super) fn text_bytes(file: &File) -> usize {
    file.facts.sections.last().map_or(0, |&end| end as usize)
}

/// The most that an excerpt of `file` takes beyond its text: `==> PATH:LINE <==`, and two newlines.
pub(super) fn heading_bytes(file: &File) -> usize {
    file.path.len()
        + 11
        + if file.section_count() > 1 { text_bytes(file).max(1).ilog10() as usize + 1 } else { 0 }
}
