//! POSIX regular expressions, with GNU's additions, in the syntax of `regex-syntax`.
//!
//! Classes and case follow GNU grep in a UTF-8 locale.

use std::fmt::Write;
use std::str::Chars;

use crate::error::{Error, Result, refuse};

const MOST_REPEATS: u32 = 32_767;
const WORD: &str = r"_\p{Alphabetic}\p{Nd}";
const SPACE: &str = r"\t-\r \x{1680}\x{2000}-\x{2006}\x{2008}-\x{200a}\x{2028}\x{2029}\x{205f}\x{3000}";
const UNPRINTABLE: &str = r"\p{Cc}\p{Cn}\x{2028}\x{2029}";

/// Adds `c` as itself.
pub(super) fn literal(out: &mut String, c: char, ignore_case: bool) {
    let plain = |out: &mut String, c: char| {
        out.extend(regex_syntax::is_meta_character(c).then_some('\\'));
        out.push(c);
    };
    if !ignore_case || !c.is_alphabetic() {
        return plain(out, c);
    }
    // GNU grep matches the letters that have the same capital, which these share with a commoner one.
    const LONESOME: &str = "µıſǅǈǋǲ\u{345}ςϐϑϕϖϰϱϲϵẛ\u{1fbe}";
    let only = |mapped: &mut dyn ExactSizeIterator<Item = char>| {
        (mapped.len() == 1).then(|| mapped.next()).flatten()
    };
    let capital = |c: char| only(&mut c.to_uppercase()).unwrap_or(c);
    let others = only(&mut capital(c).to_lowercase()).into_iter().chain(LONESOME.chars());
    out.extend(['[', c, capital(c)]);
    out.extend(others.filter(|&other| capital(other) == capital(c)));
    out.push(']');
}

/// Translates one pattern, which has no newline.
pub(super) fn translate(pattern: &str, is_basic: bool, ignore_case: bool) -> Result<String> {
    let mut translator = Translator {
        rest: pattern.chars(),
        is_basic,
        ignore_case,
        out: String::new(),
        groups: Vec::new(),
        atom: None,
        is_repeated: false,
    };
    while let Some(c) = translator.rest.next() {
        translator.element(c)?;
    }
    if !translator.groups.is_empty() {
        refuse!("Unmatched ( or \\(; escape it, or use -F for plain text");
    }
    Ok(translator.out)
}

struct Translator<'a> {
    rest: Chars<'a>,
    is_basic: bool,
    ignore_case: bool,
    out: String,
    /// Where each open group starts in `out`.
    groups: Vec<usize>,
    /// Where the thing that a `*` would repeat starts.
    atom: Option<usize>,
    is_repeated: bool,
}

impl Translator<'_> {
    fn eat(&mut self, text: &str) -> bool {
        self.rest.as_str().strip_prefix(text).map(|rest| self.rest = rest.chars()).is_some()
    }

    fn start_atom(&mut self) -> &mut String {
        (self.atom, self.is_repeated) = (Some(self.out.len()), false);
        &mut self.out
    }

    fn literal(&mut self, c: char) {
        let ignore_case = self.ignore_case;
        literal(self.start_atom(), c, ignore_case);
    }

    fn element(&mut self, first: char) -> Result {
        let is_escaped = first == '\\';
        let c = if is_escaped {
            self.rest.next().ok_or_else(|| Error::new("Trailing backslash"))?
        } else {
            first
        };
        let ends_branch = |rest: &str| rest.is_empty() || rest.starts_with("\\)") || rest.starts_with("\\|");
        match c {
            '(' | ')' | '|' | '{' | '+' | '?' if is_escaped == self.is_basic => return self.operator(c),
            _ if is_escaped => return self.escape(c),
            '*' => return self.operator(c),
            '[' => return self.bracket(),
            '.' => self.start_atom().push('.'),
            '^' if self.is_basic && self.atom.is_none() && !self.out.ends_with('^') => self.out.push('^'),
            '^' if !self.is_basic => self.start_atom().push('^'),
            '$' if !self.is_basic || ends_branch(self.rest.as_str()) => self.start_atom().push('$'),
            _ => self.literal(c),
        }
        Ok(())
    }

    fn operator(&mut self, c: char) -> Result {
        match c {
            '(' => {
                if !self.is_basic && !self.eat("?:") && self.rest.as_str().starts_with('?') {
                    refuse!("`(?` is not POSIX; use -P for flags such as (?i). Look-around is not supported");
                }
                self.groups.push(self.out.len());
                self.out.push_str("(?:");
                self.atom = None;
            }
            ')' => match self.groups.pop() {
                Some(start) => {
                    self.out.push(')');
                    (self.atom, self.is_repeated) = (Some(start), false);
                }
                None if self.is_basic => refuse!("Unmatched ) or \\); escape it, or use -F for plain text"),
                None => self.literal(c),
            },
            '|' => {
                self.out.push('|');
                self.atom = None;
            }
            _ if self.is_basic && self.atom.is_none() => self.literal(c),
            '{' => match self.interval()? {
                Some(interval) => self.repeat(&interval),
                None if self.is_basic => refuse!("Unmatched \\{{, or invalid content of \\{{\\}}"),
                None => self.literal(c),
            },
            _ => self.repeat(c.encode_utf8(&mut [0; 4])),
        }
        Ok(())
    }

    fn repeat(&mut self, operator: &str) {
        let Some(start) = self.atom else { return };
        if std::mem::replace(&mut self.is_repeated, true) {
            self.out.insert_str(start, "(?:");
            self.out.push(')');
        }
        self.out.push_str(operator);
    }

    /// What follows a `{`, if it is an interval.
    fn interval(&mut self) -> Result<Option<String>> {
        let text = self.rest.as_str();
        let (bounds, rest) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != ',').unwrap_or(text.len()));
        let Some(rest) = rest.strip_prefix(if self.is_basic { "\\}" } else { "}" }) else { return Ok(None) };
        let (least, most) = bounds.split_once(',').unwrap_or((bounds, bounds));
        let number = |digits: &str| (!digits.is_empty()).then(|| digits.parse().unwrap_or(u32::MAX));
        let is_malformed = bounds.is_empty() || most.contains(',');
        let (least, most) = (number(least).unwrap_or(0), number(most));
        if is_malformed || most.is_some_and(|most| most < least) {
            refuse!("Invalid content of \\{{\\}}; escape the brace, or use -F for plain text");
        }
        if most.unwrap_or(least) > MOST_REPEATS {
            refuse!("Regular expression too big: a count is over {MOST_REPEATS}");
        }
        self.rest = rest.chars();
        Ok(Some(format!("{{{least},{}}}", most.map(|most| most.to_string()).unwrap_or_default())))
    }

    fn escape(&mut self, c: char) -> Result {
        let not = if c.is_uppercase() { "^" } else { "" };
        let text = match c {
            'w' | 'W' => format!("[{not}{WORD}]"),
            's' | 'S' => format!("[{not}{SPACE}]"),
            'd' | 'D' => format!("[{not}0-9]"),
            'b' | 'B' | 't' => format!("(?:\\{c})"),
            '<' => r"(?:\b{start})".into(),
            '>' => r"(?:\b{end})".into(),
            '`' => "^".into(),
            '\'' => "$".into(),
            '1'..='9' => {
                refuse!("the back-reference \\{c} is not supported, since it can take exponential time")
            }
            _ if c.is_ascii_alphabetic() => {
                refuse!("stray \\ before {c}; remove it, or use -P for Perl's escapes")
            }
            _ => {
                self.literal(c);
                return Ok(());
            }
        };
        self.start_atom().push_str(&text);
        Ok(())
    }

    fn bracket(&mut self) -> Result {
        let body = self.rest.as_str().split(']').next().unwrap_or_default();
        if body.len() > 2 && body.starts_with(':') && body.ends_with(':') {
            refuse!("character class syntax is [[:space:]], not [:space:]");
        }
        let mut set = String::from(if self.eat("^") { "^" } else { "" });
        let start = set.len();
        while set.len() == start || !self.eat("]") {
            if self.eat("[:") {
                let name = self.until(":]")?;
                set.push_str(&class(name, self.ignore_case)?);
                continue;
            }
            let low = self.member()?;
            let high =
                if !self.rest.as_str().starts_with("-]") && self.eat("-") { self.member()? } else { low };
            if high < low {
                refuse!("Invalid range end in [{low}-{high}]");
            }
            _ = write!(set, "\\x{{{:x}}}-\\x{{{:x}}}", u32::from(low), u32::from(high));
        }
        let flags = if self.ignore_case { "i" } else { "" };
        _ = write!(self.start_atom(), "(?{flags}:[{set}])");
        Ok(())
    }

    fn member(&mut self) -> Result<char> {
        let end = [("[.", ".]"), ("[=", "=]")].into_iter().find(|(start, _)| self.eat(start));
        match end {
            Some((_, end)) => self.until(end)?.parse().map_err(|_| Error::new("Invalid collation character")),
            None => self.rest.next().ok_or_else(unmatched_bracket),
        }
    }
}

impl<'a> Translator<'a> {
    fn until(&mut self, end: &str) -> Result<&'a str> {
        let (taken, rest) = self.rest.as_str().split_once(end).ok_or_else(unmatched_bracket)?;
        self.rest = rest.chars();
        Ok(taken)
    }
}

fn unmatched_bracket() -> Error {
    Error::new("Unmatched [, [^, [:, [., or [=; escape it, or use -F for plain text")
}

fn class(name: &str, ignore_case: bool) -> Result<String> {
    Ok(match if ignore_case && matches!(name, "upper" | "lower") { "alpha" } else { name } {
        "alpha" => r"[\p{Alphabetic}\p{Nd}--0-9]".into(),
        "alnum" => r"\p{Alphabetic}\p{Nd}".into(),
        "digit" => "0-9".into(),
        "xdigit" => "0-9a-fA-F".into(),
        "upper" => r"\p{Uppercase}\p{Lt}".into(),
        "lower" => r"\p{Lowercase}".into(),
        "space" => SPACE.into(),
        "blank" => format!(r"[{SPACE}--\n-\r\x{{2028}}\x{{2029}}]"),
        "cntrl" => r"\p{Cc}\x{2028}\x{2029}".into(),
        "print" => format!("[^{UNPRINTABLE}]"),
        "graph" => format!("[^{UNPRINTABLE}{SPACE}]"),
        "punct" => format!(r"[^{UNPRINTABLE}{SPACE}\p{{Alphabetic}}\p{{Nd}}]"),
        _ => refuse!("Invalid character class name [:{name}:]"),
    })
}
