//! What is read out of a file when it is written: its sections, what it refers to, and what it defines.
//!
//! Facts depend on that file alone. What a reference leads to is worked out when it is followed, by `graph`.

mod code;
mod markup;
mod rst;

use crate::path;
use crate::storage::codec::{Reader, put_bytes, put_number};
use crate::text::offset_in;

/// A shorter section, such as a title alone, is joined to the next.
const SHORTEST_SECTION: usize = 200;
/// A longer one is cut, at a paragraph if it has any.
const LONGEST_SECTION: usize = 8 << 10;
const LONGEST_MARK: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Markdown,
    Rst,
    Html,
    Rust,
    C,
    Python,
    Plain,
}

impl Format {
    /// By the extension. Sphinx publishes its sources with `.txt` after theirs.
    pub fn of(path: &str) -> Self {
        let name = path::name(path).to_ascii_lowercase();
        match name.strip_suffix(".txt").unwrap_or(&name).rsplit_once('.').map_or("", |parts| parts.1) {
            "md" | "markdown" | "mdx" => Self::Markdown,
            "rst" | "rest" => Self::Rst,
            "html" | "htm" | "xhtml" => Self::Html,
            "rs" => Self::Rust,
            "c" | "h" => Self::C,
            "py" | "pyi" => Self::Python,
            _ => Self::Plain,
        }
    }

    pub fn is_code(self) -> bool {
        matches!(self, Self::Rust | Self::C | Self::Python)
    }
}

/// What a mark's text is. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A path, perhaps with no extension or with a fragment.
    Link = 0,
    /// The path of something that becomes part of the file.
    Include = 1,
    /// What looks like a path in running text.
    Mention = 2,
    /// A label of reStructuredText.
    LabelLink = 3,
    /// A dotted module path.
    PythonImport = 4,
    /// A module path with `::`.
    RustUse = 5,
    /// A path in the tree that a user linked to.
    Added = 6,
    /// A label that is defined here.
    Label = 7,
    /// A symbol that is defined here, at the top level.
    Definition = 8,
    /// One that is defined inside another, such as a method.
    Member = 9,
}

const ROLES: [Role; 10] = {
    use Role::*;
    [Link, Include, Mention, LabelLink, PythonImport, RustUse, Added, Label, Definition, Member]
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark<'a> {
    pub role: Role,
    pub offset: usize,
    pub line: u32,
    pub text: &'a str,
}

/// Offsets count in the file's [prose](crate::text::prose).
#[derive(Default)]
pub(crate) struct Facts {
    /// Where each section ends.
    pub sections: Box<[u32]>,
    /// Where comments and strings start and end, by turns.
    pub quiet: Box<[u32]>,
    pub marks: Box<[u8]>,
}

impl Facts {
    pub fn extract(path: &str, text: &str) -> Self {
        let (mut notes, format) = (Notes::default(), Format::of(path));
        match format {
            Format::Markdown => markup::markdown(text, &mut notes),
            Format::Html => markup::html(text, 0, &mut notes),
            Format::Rst => rst::read(text, &mut notes),
            Format::Rust | Format::C | Format::Python => code::read(text, format, &mut notes),
            Format::Plain => {}
        }
        if matches!(format, Format::Markdown | Format::Rst | Format::Plain) {
            mentions(text, &mut notes);
        }
        notes.finish(text)
    }

    /// The facts of a user's links to `targets`.
    pub fn added(targets: &[String]) -> Self {
        let marks = targets.iter().map(|target| (0, Role::Added, target.clone())).collect();
        Notes { marks, ..Notes::default() }.finish("")
    }

    pub fn marks(&self) -> impl Iterator<Item = Mark<'_>> {
        let mut reader = Reader(&self.marks);
        std::iter::from_fn(move || {
            let role = *ROLES.get(usize::from(reader.byte()?))?;
            Some(Mark { role, offset: reader.small()? as usize, line: reader.small()?, text: reader.text()? })
        })
    }

    /// Whether `offset` is in a comment or a string.
    pub fn is_quiet(&self, offset: usize) -> bool {
        self.quiet.partition_point(|&edge| edge as usize <= offset) % 2 == 1
    }
}

/// Facts as a parser comes upon them.
#[derive(Default)]
struct Notes {
    /// Where sections start.
    breaks: Vec<usize>,
    quiet: Vec<u32>,
    marks: Vec<(usize, Role, String)>,
}

impl Notes {
    fn mark(&mut self, offset: usize, role: Role, text: &str) {
        if !text.is_empty() && text.len() <= LONGEST_MARK {
            self.marks.push((offset, role, text.into()));
        }
    }

    /// Marks the path in a URL, unless it leads to another host or stays in this file.
    fn url(&mut self, offset: usize, role: Role, url: &str) {
        let url = url.trim();
        let has_scheme = url.find([':', '/', '#', '?']).is_some_and(|at| url[at..].starts_with(':'));
        if !has_scheme && !url.starts_with("//") && !url.starts_with(['#', '?']) {
            let (path, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
            self.mark(offset, role, &(unescape(path.split('?').next().unwrap_or(path)) + fragment));
        }
    }

    fn finish(mut self, text: &str) -> Facts {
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
        Facts { sections: sections(text, &self.breaks), quiet: self.quiet.into(), marks: marks.into() }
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

/// Marks what has a folder and an extension, as `Documentation/mm/slub.rst` has, unless a link covers it.
fn mentions(text: &str, notes: &mut Notes) {
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-+./".contains(byte);
    let mut end = 0;
    for slash in memchr::memchr_iter(b'/', text.as_bytes()) {
        if slash >= end {
            let (before, after) = text.as_bytes().split_at(slash);
            let start = slash - before.iter().rev().take_while(is_part).count();
            end = slash + after.iter().take_while(is_part).count();
            let word = text[start..end].trim_end_matches(['.', '-']);
            let extension = path::name(word).rsplit_once('.').map_or("", |parts| parts.1);
            let is_path = (1..=5).contains(&extension.len())
                && extension.bytes().all(|byte| byte.is_ascii_alphabetic());
            if is_path && !word.starts_with("//") {
                notes.mark(offset_in(text, word), Role::Mention, word);
            }
        }
    }
}
