//! `expr`: a formula over signals. `docs/reference/expr.md` defines the language.
//!
//! The text becomes tokens, the tokens become terms in postfix order, and each term builds its part of the graph.
//! Only the parser recurses on what the user wrote, and it bounds its depth.

mod functions;
mod lower;
mod parse;
mod phase;
mod subscript;
mod tokens;

use serde::Deserialize;
use tickwell_plan::Op;
use tickwell_plan::format::Function;

use self::lower::{Item, Operand};
use self::parse::{Formula, Term};
pub(crate) use self::phase::PHASE;
use self::tokens::Token;
use super::names::Lists;
use super::site::{Result, Site};
use crate::graph::Value;
use crate::problem::At;

/// 1 for every number, and NaN for NaN.
pub(super) const NAN_OR_ONE: Function = Op::Clamp.with(1.0, 1.0);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expr {
    expr: At<String>,
    #[serde(skip)]
    formula: Formula,
    /// Its tokens, with every list of names spelled out. Identities hash this, so it is fixed for good.
    #[serde(skip)]
    pub canonical: String,
}

impl Expr {
    /// Parses it, and gives the signals that it reads. `manifest` is the text that it was written in.
    pub fn read(&mut self, manifest: &str, lists: &Lists) -> Result<Vec<At<String>>> {
        let tokens = tokens::split(&self.expr, manifest)?;
        let spelled = tokens.iter().map(|token| match &token.value {
            Token::Number(number) => number.to_string(),
            Token::Word(word) if lists.contains_key(*word) => format!("['{}']", lists[*word].join("','")),
            Token::Word(text) | Token::Signal(text) | Token::Mark(text) => (*text).into(),
            Token::Text(text) => format!("'{text}'"),
            Token::End => String::new(),
        });
        self.canonical = spelled.collect::<Vec<_>>().join(" ");
        self.formula = Formula::parse(&tokens, lists)?;
        Ok(self.formula.reads.clone())
    }

    pub fn has_phase(&self) -> bool {
        self.formula
            .terms
            .iter()
            .any(|term| matches!(term.value, Term::Call(function) if function.name() == "phase"))
    }

    pub(super) fn apply(&self, s: &mut Site<'_>) -> Result<Value> {
        let read = s.sources.iter().map(|source| {
            Item::Tensor(Operand {
                value: source.value.clone(),
                names: source.names.clone(),
                unit: source.unit,
            })
        });
        let Operand { value, names, .. } =
            lower::run(s, &self.formula, &read.collect::<Vec<_>>())?.tensor(s)?;
        s.names = names;
        Ok(value)
    }
}
