//! Splits an expression into tokens, each with its place in the manifest.

use crate::problem::{At, Problem};
use crate::stages::site::Result;

/// The most bytes in an expression.
const MAX_LENGTH: usize = 1 << 16;
/// A mark comes before any other that it starts with.
const MARKS: &str = "... ** <= >= == != < > + - * / % ( ) [ ] , :";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Number(f64),
    /// A signal, a list of names, a function or a keyword.
    Word(&'a str),
    /// A signal's name, between backticks.
    Signal(&'a str),
    /// An element's name, between quotes.
    Text(&'a str),
    Mark(&'a str),
    End,
}

/// The tokens of `text`, and then [`Token::End`].
pub(super) fn split<'a>(text: &'a At<String>, manifest: &str) -> Result<Vec<At<Token<'a>>>> {
    if text.value.len() > MAX_LENGTH {
        let problem = text.problem(format!("an expression has at most {MAX_LENGTH} bytes"));
        return Err(problem.help("split it into several stages"));
    }
    // Escapes and line ends make a string differ from how it is written, so each token is looked for there.
    let mut unread = text.span.clone().unwrap_or_default();
    let mut locate = |written: &str| match manifest[unread.clone()].find(written) {
        Some(skipped) => {
            unread.start += skipped + written.len();
            Some(unread.start - written.len()..unread.start)
        }
        None => text.span.clone(),
    };
    let (mut tokens, mut rest) = (Vec::new(), text.value.trim_start());
    while !rest.is_empty() {
        let (length, token) = first(rest);
        let span = locate(&rest[..length]);
        match token {
            Ok(token) => tokens.extend(token.map(|value| At { value, span })),
            Err(problem) => return Err(Problem { span, ..problem }),
        }
        rest = rest[length..].trim_start();
    }
    let end = tokens.last().map_or(text.with(Token::End), |last| last.with(Token::End));
    Ok([tokens, vec![end]].concat())
}

/// The length of what `text` starts with, and its token, unless it is a comment.
fn first(text: &str) -> (usize, Result<Option<Token<'_>>>) {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    if let Some(mark) = MARKS.split(' ').find(|mark| text.starts_with(mark)) {
        return (mark.len(), Ok(Some(Token::Mark(mark))));
    }
    match text.chars().next().unwrap_or_default() {
        '#' => (text.find(['\r', '\n']).unwrap_or(text.len()), Ok(None)),
        quote @ ('\'' | '"' | '`') => match text[1..].split_once(quote) {
            Some((name, _)) => {
                (name.len() + 2, Ok(Some(if quote == '`' { Token::Signal(name) } else { Token::Text(name) })))
            }
            None => (1, Err(Problem::new("this quote is never closed"))),
        },
        '0'..='9' | '.' => {
            let is_exponents_sign = |at: usize, c| matches!(c, '+' | '-') && text[..at].ends_with(['e', 'E']);
            let end = text.char_indices().find(|&(at, c)| !is_word(c) && !is_exponents_sign(at, c));
            let written = &text[..end.map_or(text.len(), |(at, _)| at)];
            let number = written.parse().ok().filter(|number: &f64| (*number as f32).is_finite());
            let problem = || Problem::new(format!("`{written}` is not a number that an f32 can hold"));
            (written.len(), number.map(|number| Some(Token::Number(number))).ok_or_else(problem))
        }
        letter if is_word(letter) => {
            let word = text.split(|c| !is_word(c)).next().unwrap_or(text);
            (word.len(), Ok(Some(Token::Word(word))))
        }
        '?' => (1, Err(Problem::new("this is still to be filled in"))),
        other => {
            let help = match other {
                '^' => "write a power as x ** 2",
                '&' | '|' | '!' | '~' => "write `and`, `or` and `not`",
                '=' => "compare with ==",
                '@' => "write a matrix times a vector as dot(m, v)",
                _ => {
                    "operators are ASCII, and a signal with other characters in its name goes between backticks"
                }
            };
            (other.len_utf8(), Err(Problem::new(format!("{other:?} has no meaning here")).help(help)))
        }
    }
}
