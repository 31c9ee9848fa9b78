//! Puts an expression's tokens in postfix order. Precedence is Python's.

use super::functions::{self, Function};
use super::tokens::Token;
use crate::problem::{At, Problem};
use crate::stages::names::{Lists, Names};
use crate::stages::site::Result;

const MAX_DEPTH: usize = 64;
const MAX_OPERATIONS: usize = 1024;
/// How tightly these operators bind. The others are in [`infix`].
const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const SIGN: u8 = 7;

/// Each takes its operands from a stack, and leaves one result there.
#[derive(Debug)]
pub(super) enum Term {
    Number(f64),
    Text(String),
    Names(Names),
    /// A bound that a slice leaves out.
    Open,
    /// One of the formula's `reads`.
    Read(usize),
    /// Of this many items. Those that are all lists themselves are the rows of a matrix.
    List {
        count: usize,
        has_rows: bool,
    },
    Call(&'static Function),
    Index(Vec<Subscript>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Subscript {
    /// Takes one operand: a place, a name, or a list of either.
    Pick,
    /// Takes three: the start, the end and the step.
    Slice,
    /// `...`, which comes first.
    Leading,
}

#[derive(Debug, Default)]
pub(super) struct Formula {
    /// Each has the place of all that it is made from.
    pub terms: Vec<At<Term>>,
    /// The signals that it names, each once.
    pub reads: Vec<At<String>>,
}

impl Formula {
    pub fn parse(tokens: &[At<Token<'_>>], lists: &Lists) -> Result<Self> {
        let mut parser = Parser { tokens, lists, next: 0, depth: 0, formula: Self::default() };
        parser.expression(0)?;
        if tokens[parser.next].value != Token::End {
            return Err(parser.unexpected("an operator"));
        }
        let terms = parser.formula.terms.iter();
        let mut operations = terms.filter(|term| matches!(term.value, Term::Call(_) | Term::Index(_)));
        match operations.nth(MAX_OPERATIONS) {
            None => Ok(parser.formula),
            Some(term) => Err(term
                .problem(format!("an expression has at most {MAX_OPERATIONS} operations"))
                .help("split it into several stages")),
        }
    }
}

struct Parser<'a> {
    tokens: &'a [At<Token<'a>>],
    lists: &'a Lists,
    next: usize,
    depth: usize,
    formula: Formula,
}

/// An operator between two operands, and how tightly it binds.
fn infix(token: Token<'_>) -> Option<(&str, u8)> {
    let (Token::Word(operator) | Token::Mark(operator)) = token else { return None };
    let power = match operator {
        "or" => 1,
        "and" => 2,
        "<" | "<=" | ">" | ">=" | "==" | "!=" => COMPARISON,
        "+" | "-" => 5,
        "*" | "/" | "%" => 6,
        "**" => SIGN + 1,
        _ => return None,
    };
    Some((operator, power))
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens[self.next].value
    }

    fn takes(&mut self, mark: &str) -> bool {
        let is_next = self.peek() == Token::Mark(mark);
        self.next += usize::from(is_next);
        is_next
    }

    fn unexpected(&self, wanted: &str) -> Problem {
        let token = &self.tokens[self.next];
        token.problem(match token.value {
            Token::End => format!("the expression ends where it needs {wanted}"),
            _ => format!("{wanted} must come here"),
        })
    }

    /// Adds a term that is made from the tokens since `first`.
    fn push(&mut self, first: usize, value: Term) {
        let ends = self.tokens[first].span.as_ref().zip(self.tokens[self.next - 1].span.as_ref());
        let span = ends.map(|(a, b)| a.start.min(b.start)..a.end.max(b.end));
        self.formula.terms.push(At { value, span });
    }

    fn call(&mut self, first: usize, name: &str, arguments: usize) -> Result<()> {
        let function = functions::find(&self.tokens[first].with(name), arguments)?;
        self.push(first, Term::Call(function));
        Ok(())
    }

    /// Operands, and the operators between them that bind at least as tightly as `least`.
    fn expression(&mut self, least: u8) -> Result<()> {
        if self.depth > MAX_DEPTH {
            let problem =
                self.tokens[self.next].problem(format!("an expression nests at most {MAX_DEPTH} deep"));
            return Err(problem.help("split it into several stages"));
        }
        self.depth += 1;
        let (first, mut has_compared) = (self.next, false);
        self.operand()?;
        while let Some((operator, power)) = infix(self.peek()).filter(|(_, power)| *power >= least) {
            if power == COMPARISON && std::mem::replace(&mut has_compared, true) {
                let problem = self.tokens[self.next].problem("comparisons do not chain");
                return Err(problem.help("write a < x and x < b"));
            }
            self.next += 1;
            self.expression(if operator == "**" { SIGN } else { power + 1 })?;
            self.call(first, operator, 2)?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn operand(&mut self) -> Result<()> {
        let (first, token) = (self.next, self.peek());
        self.next += 1;
        match token {
            Token::Word("not") => return self.expression(NOT).and_then(|()| self.call(first, "not", 1)),
            Token::Mark("+") => return self.expression(SIGN),
            Token::Mark("-") => return self.negative(first),
            Token::Mark("(") => {
                self.expression(0)?;
                self.takes(")").then_some(()).ok_or_else(|| self.unexpected("`)`"))?;
            }
            Token::Mark("[") => self.list(first)?,
            Token::Number(number) => self.push(first, Term::Number(number)),
            Token::Text(name) => self.push(first, Term::Text(name.into())),
            Token::Word("pi") => self.push(first, Term::Number(std::f64::consts::PI)),
            Token::Word("inf") => self.push(first, Term::Number(f64::INFINITY)),
            Token::Word(name) if self.takes("(") => {
                let arguments = self.items(")", |parser| parser.expression(0))?;
                self.call(first, name, arguments.len())?;
            }
            Token::Word(name) if self.lists.contains_key(name) => {
                self.push(first, Term::Names(self.lists[name].clone()));
            }
            Token::Word(name) | Token::Signal(name) if infix(token).is_none() => self.read(first, name),
            _ => {
                self.next = first;
                return Err(self.unexpected("a number, a signal or a function"));
            }
        }
        while self.takes("[") {
            let subscripts = self.items("]", Self::subscript)?;
            self.push(first, Term::Index(subscripts));
        }
        Ok(())
    }

    /// A negative number is no operation, so that a long list of them stays within the limit.
    fn negative(&mut self, first: usize) -> Result<()> {
        self.expression(SIGN)?;
        if let Some(&At { value: Term::Number(number), .. }) = self.formula.terms.last() {
            self.formula.terms.pop();
            self.push(first, Term::Number(-number));
            return Ok(());
        }
        self.push(first, Term::Number(-1.0));
        self.call(first, "*", 2)
    }

    fn read(&mut self, first: usize, name: &str) {
        let reads = &mut self.formula.reads;
        let index = reads.iter().position(|read| read.value == name).unwrap_or(reads.len());
        reads.extend((index == reads.len()).then(|| self.tokens[first].with(name.into())));
        self.push(first, Term::Read(index));
    }

    fn list(&mut self, first: usize) -> Result<()> {
        let are_lists = self.items("]", |parser| {
            parser.expression(0)?;
            Ok(matches!(parser.formula.terms.last(), Some(At { value: Term::List { .. }, .. })))
        })?;
        self.push(first, Term::List { count: are_lists.len(), has_rows: !are_lists.contains(&false) });
        Ok(())
    }

    /// One or more, between commas, and the mark that closes them.
    fn items<T>(&mut self, close: &str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            items.push(item(self)?);
            let has_comma = self.takes(",");
            if self.takes(close) {
                return Ok(items);
            } else if !has_comma {
                return Err(self.unexpected(&format!("`,` or `{close}`")));
            }
        }
    }

    fn subscript(&mut self) -> Result<Subscript> {
        if self.tokens[self.next - 1].value == Token::Mark("[") && self.takes("...") {
            return Ok(Subscript::Leading);
        }
        if self.peek() == Token::Mark(":") {
            self.bound()?;
        } else {
            self.expression(0)?;
        }
        if !self.takes(":") {
            return Ok(Subscript::Pick);
        }
        self.bound()?;
        self.takes(":");
        self.bound().map(|()| Subscript::Slice)
    }

    fn bound(&mut self) -> Result<()> {
        if !matches!(self.peek(), Token::Mark(":" | "," | "]")) {
            return self.expression(0);
        }
        self.push(self.next - 1, Term::Open);
        Ok(())
    }
}
