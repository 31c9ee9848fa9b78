//! What the parsers add their finds to.

use super::types::{Facts, Role};
use crate::codec::{put_bytes, put_number};

/// A shorter section, such as a title alone, is joined to the next.
const SHORTEST_SECTION: usize = 200;
/// A longer one is cut, at a paragraph if it has any.
const LONGEST_SECTION: usize = 8 << 10;
pub(super) const LONGEST_MARK: usize = 1024;

/// Facts as a parser comes upon them.
#[derive(Default)]
pub(super) struct Builder {
    /// Where sections start.
    pub breaks: Vec<usize>,
    pub comments_and_strings: Vec<u32>,
    pub marks: Vec<(usize, Role, String)>,
}

impl Builder {
    pub fn mark(&mut self, offset: usize, role: Role, text: &str) {
        if !text.is_empty() && text.len() <= LONGEST_MARK {
            self.marks.push((offset, role, text.into()));
        }
    }

    /// Marks the path in a URL, unless it leads to another host or stays in this file.
    pub fn url(&mut self, offset: usize, role: Role, url: &str) {
        let url = url.trim();
        let has_scheme = url.find([':', '/', '#', '?']).is_some_and(|at| url[at..].starts_with(':'));
        if !has_scheme && !url.starts_with("//") && !url.starts_with(['#', '?']) {
            let (path, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
            self.mark(offset, role, &(unescape(path.split('?').next().unwrap_or(path)) + fragment));
        }
    }

    pub fn finish(mut self, text: &str) -> Facts {
        self.marks.sort_by_key(|mark| mark.0);
        let (mut marks, mut line, mut counted) = (Vec::new(), 1, 0);
        for (offset, role, name) in &self.marks {
            line += memchr::memchr_iter(b'\n', &text.as_bytes()[counted..*offset]).count() as u64;
            counted = *offset;
            marks.push(*role as u8);
            put_number(&mut marks, *offset as u64);
            put_number(&mut marks, line);
            put_bytes(&mut marks, name.as_bytes());
        }
        Facts {
            sections: sections(text, &self.breaks),
            comments_and_strings: self.comments_and_strings.into(),
            marks: marks.into(),
        }
    }
}

/// Undoes percent-encoding.
fn unescape(path: &str) -> String {
    let mut pieces = path.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
            None => bytes.extend(b"%".iter().chain(piece.as_bytes())),
        }
    }
    String::from_utf8(bytes).unwrap_or_else(|_| path.into())
}

fn sections(text: &str, breaks: &[usize]) -> Box<[u32]> {
    let (mut ends, mut start) = (Vec::new(), 0);
    for &end in breaks.iter().chain([&text.len()]) {
        if end <= start || (end - start < SHORTEST_SECTION && end < text.len()) {
            continue;
        }
        while end - start > LONGEST_SECTION {
            let from = text.ceil_char_boundary(start + LONGEST_SECTION / 4);
            let window = &text[from..text.floor_char_boundary(start + LONGEST_SECTION)];
            let after = |gap: &str| window.find(gap).map(|at| at + gap.len());
            start = from + ["\n\n", "\n\r\n", "\n", " "].into_iter().find_map(after).unwrap_or(window.len());
            ends.push(start as u32);
        }
        ends.push(end as u32);
        start = end;
    }
    ends.into()
}
