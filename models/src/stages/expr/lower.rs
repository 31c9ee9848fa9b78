//! Builds a formula's terms on the graph, and matches operands by the names of their elements.

use tickwell_bundle::text::shape_text;
use tickwell_bundle::units::Unit;

use super::parse::{Formula, Subscript, Term};
use super::subscript;
use crate::graph::{Value, broadcast_shapes};
use crate::problem::{At, Problem};
use crate::stages::names::Names;
use crate::stages::site::{Result, Site};

#[derive(Clone)]
pub(super) struct Operand {
    pub value: Value,
    pub names: Option<Names>,
    /// Known only of a signal as it is read.
    pub unit: Option<&'static Unit>,
}

/// What a part of an expression stands for.
#[derive(Clone)]
pub(super) enum Item {
    /// It keeps double precision until it meets a tensor.
    Number(f64),
    Tensor(Operand),
    Text(String),
    Names(Names),
    Open,
}

impl Item {
    pub fn tensor(value: Value, names: Option<Names>) -> Self {
        Self::Tensor(Operand { value, names, unit: None })
    }
}

impl At<Item> {
    /// Its elements as `f32`.
    pub(super) fn tensor(&self, s: &mut Site<'_>) -> Result<Operand> {
        match &self.value {
            Item::Number(number) => Ok(Operand { value: s.scalar(*number as f32)?, names: None, unit: None }),
            Item::Tensor(operand) => Ok(Operand { value: s.floats(&operand.value)?, ..operand.clone() }),
            _ => Err(self
                .problem("names stand here, where numbers are needed")
                .help("names pick elements, as in x['knee']; a signal's name has no quotes")),
        }
    }

    /// Puts a problem here, unless it has a place.
    pub(super) fn blame(&self, problem: Problem) -> Problem {
        Problem { span: problem.span.or(self.span.clone()), ..problem }
    }
}

/// The result of a formula, given what each of its `reads` stands for.
pub(super) fn run(s: &mut Site<'_>, formula: &Formula, read: &[Item]) -> Result<At<Item>> {
    let mut stack: Vec<At<Item>> = Vec::new();
    for term in &formula.terms {
        let mut pop = |count: usize| stack.split_off(stack.len() - count);
        let item = match &term.value {
            Term::Number(number) => Ok(Item::Number(*number)),
            Term::Text(name) => Ok(Item::Text(name.clone())),
            Term::Names(names) => Ok(Item::Names(names.clone())),
            Term::Open => Ok(Item::Open),
            Term::Read(index) => Ok(read[*index].clone()),
            Term::List { count, has_rows } => list(s, &pop(*count), *has_rows),
            Term::Call(function) => function.call(s, pop(function.arity())).and_then(|item| defined(s, item)),
            Term::Index(subscripts) => {
                let count = |subscript: &Subscript| match subscript {
                    Subscript::Leading => 0,
                    Subscript::Pick => 1,
                    Subscript::Slice => 3,
                };
                let items = pop(1 + subscripts.iter().map(count).sum::<usize>());
                subscript::index(s, &items[0], subscripts, &items[1..])
            }
        };
        stack.push(term.with(item.map_err(|problem| term.with(Item::Open).blame(problem))?));
    }
    Ok(stack.pop().expect("a formula has one result"))
}

/// Refuses a result that is NaN whatever the signals are.
fn defined(s: &mut Site<'_>, item: Item) -> Result<Item> {
    let is_nan = match &item {
        Item::Number(number) => number.is_nan(),
        Item::Tensor(x) => s.known(&x.value)?.is_some_and(|values| values.iter().any(|value| value.is_nan())),
        _ => false,
    };
    if is_nan { Err(Problem::new("this is never a number")) } else { Ok(item) }
}

/// `[a, b, c]`: names, the rows of a matrix, or tensors end to end.
fn list(s: &mut Site<'_>, items: &[At<Item>], has_rows: bool) -> Result<Item> {
    let text = |item: &At<Item>| if let Item::Text(name) = &item.value { Some(name.clone()) } else { None };
    if let Some(names) = items.iter().map(text).collect() {
        return Names::new(At::option(names)).map(Item::Names);
    }
    let (mut parts, mut names) = (Vec::<Value>::new(), Vec::new());
    for item in items {
        let Operand { value, names: own, .. } = item.tensor(s)?;
        if has_rows && parts.first().is_some_and(|first| first.shape() != value.shape()) {
            return Err(item.problem("the rows of a matrix must be equally long"));
        }
        names.extend(own.iter().flat_map(|own| own.iter().cloned()));
        parts.push(if has_rows { value } else { s.reshape(&value, &[value.elements()])? });
    }
    if has_rows {
        return Ok(Item::tensor(s.stack(&parts, 0)?, None));
    }
    let joined = s.concat(&parts, 0)?;
    let names = Names::new(At::option(names)).ok().filter(|names| names.len() == joined.elements());
    Ok(Item::tensor(joined, names))
}

/// Operands that broadcast together. Those with names have the order of the first of them, whose names are given too.
pub(super) fn matched(s: &mut Site<'_>, items: &[At<Item>]) -> Result<(Vec<Value>, Option<Names>)> {
    let (mut values, mut shape) = (Vec::new(), Vec::new());
    let mut first: Option<(&At<Item>, Names)> = None;
    for item in items {
        let Operand { mut value, names, .. } = item.tensor(s)?;
        // One number goes with every element, whatever it is called.
        match (names.filter(|names| names.len() > 1), &first) {
            (Some(names), Some((earlier, order))) => {
                let lacks = |item: &At<Item>, problem: Problem| {
                    let help = problem.help.filter(|help| help.ends_with('?')).unwrap_or_else(|| {
                        "pick the elements that both have, as in x[LIST], or match them by place with unnamed(x)".into()
                    });
                    item.problem(format!("{}, which the other operand has", problem.message)).help(help)
                };
                let places = names.places(order).map_err(|problem| lacks(item, problem))?;
                order.places(&names).map_err(|problem| lacks(earlier, problem))?;
                value = s.take(&value, value.rank() - 1, &places)?;
            }
            (Some(names), None) => first = Some((item, names)),
            (None, _) => {}
        }
        shape = broadcast_shapes(&shape, value.shape()).map_err(|_| {
            let (shape, other) = (shape_text(&shape), shape_text(value.shape()));
            Problem::new(format!("shapes {shape} and {other} do not broadcast together"))
        })?;
        values.push(value);
    }
    Ok((values, first.map(|(_, names)| names)))
}
