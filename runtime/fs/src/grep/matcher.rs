//! A compiled pattern. No match ever holds a newline, and every search takes linear time.

use memchr::memmem::Finder;
use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{
    Class, ClassBytes, ClassBytesRange, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look, Repetition,
};

use super::plan::Plan;
use super::syntax;
use crate::error::{Error, Result, refuse};
use crate::request::{Grep, Syntax};

const PATTERN_BYTES: usize = 32 << 10;
const AUTOMATON_BYTES: usize = 16 << 20;
/// Each class of all letters takes kilobytes before the automaton's limit can refuse it.
const MOST_CLASSES: usize = 1000;

pub(super) enum Matcher {
    Text(Box<Finder<'static>>),
    Regex(Regex),
}

impl Matcher {
    pub fn new(grep: &Grep) -> Result<(Self, Plan)> {
        let pattern = &*grep.pattern;
        if pattern.len() > PATTERN_BYTES {
            refuse!("the pattern is over the limit of {PATTERN_BYTES} bytes; search for its parts in turn");
        }
        let is_special = |c| c == '\n' || (grep.syntax != Syntax::Fixed && "\\.[*^$(){|+?".contains(c));
        if !(grep.ignore_case || grep.word || grep.line || pattern.contains(is_special)) {
            return Ok((
                Self::Text(Box::new(Finder::new(pattern).into_owned())),
                Plan::text(pattern.as_bytes()),
            ));
        }
        let branches =
            pattern.split('\n').map(|pattern| branch(pattern, grep)).collect::<Result<Vec<_>>>()?;
        let (before, after) = match (grep.line, grep.word) {
            (true, _) => ("^", "$"),
            (_, true) => (r"\b{start-half}", r"\b{end-half}"),
            _ => ("", ""),
        };
        let whole = format!("{before}(?:(?:{})){after}", branches.join(")|(?:"));
        let too_big = || Error::new("Regular expression too big; lower its counts, or shorten it");
        if ["\\p", "\\P", "\\w", "\\W"].iter().any(|class| whole.matches(class).count() > MOST_CLASSES) {
            return Err(too_big());
        }
        let hir =
            ParserBuilder::new().multi_line(true).build().parse(&whole).map_err(|error| match error {
                regex_syntax::Error::Parse(error) => {
                    Error::new(format!("the pattern is refused: {}", error.kind()))
                }
                regex_syntax::Error::Translate(error) => {
                    Error::new(format!("the pattern is refused: {}", error.kind()))
                }
                error => Error::new(format!("the pattern is refused: {error}")),
            })?;
        let hir = within_a_line(hir);
        let config = Regex::config().utf8_empty(false).nfa_size_limit(Some(AUTOMATON_BYTES)).onepass(false);
        let regex = Regex::builder().configure(config).build_from_hir(&hir).map_err(|_| too_big())?;
        Ok((Self::Regex(regex), Plan::of(&hir)))
    }

    /// An offset in, or at the end of, the first line that matches.
    pub fn find(&self, lines: &[u8]) -> Option<usize> {
        match self {
            Self::Text(finder) => finder.find(lines),
            Self::Regex(regex) => {
                regex.search_half(&Input::new(lines).earliest(true)).map(|end| end.offset())
            }
        }
    }
}

fn branch(pattern: &str, grep: &Grep) -> Result<String> {
    match grep.syntax {
        Syntax::Perl => Ok(format!("{}{pattern}", if grep.ignore_case { "(?i)" } else { "" })),
        Syntax::Fixed => Ok(pattern.chars().fold(String::new(), |mut out, c| {
            syntax::literal(&mut out, c, grep.ignore_case);
            out
        })),
        syntax => syntax::translate(pattern, syntax == Syntax::Basic, grep.ignore_case),
    }
}

/// The parser's limit on nesting bounds the recursion.
fn within_a_line(hir: Hir) -> Hir {
    match hir.into_kind() {
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(text) if text.0.contains(&b'\n') => Hir::fail(),
        HirKind::Literal(text) => Hir::literal(text.0),
        HirKind::Class(mut class) => {
            match &mut class {
                Class::Unicode(set) => {
                    set.difference(&ClassUnicode::new([ClassUnicodeRange::new('\n', '\n')]))
                }
                Class::Bytes(set) => set.difference(&ClassBytes::new([ClassBytesRange::new(b'\n', b'\n')])),
            }
            Hir::class(class)
        }
        HirKind::Look(Look::Start) => Hir::look(Look::StartLF),
        HirKind::Look(Look::End) => Hir::look(Look::EndLF),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Repetition(repeated) => {
            Hir::repetition(Repetition { sub: Box::new(within_a_line(*repeated.sub)), ..repeated })
        }
        HirKind::Capture(group) => within_a_line(*group.sub),
        HirKind::Concat(parts) => Hir::concat(parts.into_iter().map(within_a_line).collect()),
        HirKind::Alternation(parts) => Hir::alternation(parts.into_iter().map(within_a_line).collect()),
    }
}
