//! The operators and functions of an expression. Most are one operation of the graph, or a formula of others.

use tickwell_bundle::text::{shape_text, suggest};
use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use self::Rule::{Binary, Compare, Defined, Own, Reduce, Unary};
use super::lower::{self, Item, Operand, matched};
use super::parse::Formula;
use super::{NAN_OR_ONE, phase, tokens};
use crate::graph::{Value, broadcast_shapes};
use crate::problem::{At, Problem};
use crate::stages::arithmetic;
use crate::stages::names::{Lists, Names};
use crate::stages::site::{Result, Site};

#[derive(Debug)]
enum Rule {
    Unary(Op),
    Binary(Op),
    Compare(Op),
    /// Along the last axis, which stays with length 1.
    Reduce(Combine),
    Defined(&'static str),
    Own(fn(&mut Site<'_>, &[At<Item>]) -> Result<Item>),
}

/// A name, its parameters and its rule.
///
/// The rule gets `p` and `q` as unit quaternions in the order w, x, y, z, and `u` and `v` as rows of three without names.
#[derive(Debug)]
pub(super) struct Function(&'static str, &'static str, Rule);

#[rustfmt::skip]
static FUNCTIONS: &[Function] = &[
    Function("+", "x, y", Binary(Op::Add)),
    Function("-", "x, y", Binary(Op::Sub)),
    Function("*", "x, y", Binary(Op::Mul)),
    Function("/", "x, y", Binary(Op::Div)),
    Function("**", "x, y", Binary(Op::Pow)),
    Function("%", "x, y", Defined("fmod(x, y) + y * (sign(fmod(x, y)) * y < 0)")),
    Function("<", "x, y", Compare(Op::Less)),
    Function("<=", "x, y", Compare(Op::LessOrEqual)),
    Function("==", "x, y", Compare(Op::Equal)),
    Function("!=", "x, y", Compare(Op::NotEqual)),
    Function(">", "x, y", Defined("1 - (x <= y)")),
    Function(">=", "x, y", Defined("1 - (x < y)")),
    Function("and", "x, y", Defined("(x != 0) * (y != 0)")),
    Function("or", "x, y", Defined("max(x != 0, y != 0)")),
    Function("not", "x", Defined("x == 0")),
    Function("where", "condition, yes, no", Own(choose)),

    Function("abs", "x", Unary(Op::Abs)),
    Function("sign", "x", Unary(Op::Sign)),
    Function("floor", "x", Unary(Op::Floor)),
    Function("ceil", "x", Unary(Op::Ceil)),
    Function("round", "x", Unary(Op::Round)),
    Function("sqrt", "x", Unary(Op::Sqrt)),
    Function("exp", "x", Unary(Op::Exp)),
    Function("log", "x", Unary(Op::Ln)),
    Function("sigmoid", "x", Unary(Op::Sigmoid)),
    Function("tanh", "x", Unary(Op::Tanh)),
    Function("sin", "x", Unary(Op::Sin)),
    Function("cos", "x", Unary(Op::Cos)),
    Function("tan", "x", Unary(Op::Tan)),
    Function("asin", "x", Unary(Op::Asin)),
    Function("acos", "x", Unary(Op::Acos)),
    Function("atan", "x", Unary(Op::Atan)),
    Function("atan2", "y, x", Defined(
        "atan(y / max(abs(x), 1e-37)) * (1 - 2 * (x < 0)) + pi * (x < 0) * (1 - 2 * (y < 0))")),
    Function("fmod", "x, y", Binary(Op::Fmod)),
    Function("min", "x, y", Binary(Op::Min)),
    Function("max", "x, y", Binary(Op::Max)),
    Function("clamp", "x, low, high", Own(clamp)),
    Function("wrap", "x, low, high", Own(wrap)),

    Function("min", "x", Reduce(Combine::Min)),
    Function("max", "x", Reduce(Combine::Max)),
    Function("sum", "x", Reduce(Combine::MulAdd)),
    Function("mean", "x", Own(mean)),
    Function("any", "x", Defined("max(x != 0)")),
    Function("all", "x", Defined("min(x != 0)")),
    Function("norm", "x", Defined("sqrt(sum(x * x))")),
    Function("softmax", "x", Defined("exp(x - max(x)) / sum(exp(x - max(x)))")),
    Function("dot", "x, y", Defined("sum(x * y)[..., 0]")),
    Function("cross", "u, v", Defined("u[..., [1, 2, 0]] * v[..., [2, 0, 1]] - u[..., [2, 0, 1]] * v[..., [1, 2, 0]]")),

    Function("named", "x, names", Own(named)),
    Function("unnamed", "x", Own(|s, x| Ok(Item::tensor(x[0].tensor(s)?.value, None)))),
    Function("phase", "period", Own(phase::phase)),
    Function("phase", "period, dt", Own(phase::phase)),

    Function("wxyz", "x", Own(|s, x| in_order(s, &x[0], "wxyz"))),
    Function("xyzw", "x", Own(|s, x| in_order(s, &x[0], "xyzw"))),
    Function("rotate", "q, v", Defined("v + 2 * cross(q[1:], cross(q[1:], v) + q[0] * v)")),
    Function("unrotate", "q, v", Defined("v + 2 * cross(q[1:], cross(q[1:], v) - q[0] * v)")),
    Function("gravity", "q", Defined("unrotate(q, [0, 0, -1])")),
    Function("tilt", "q", Defined("2 * atan(norm(q[1:3]) / norm(q[::3]))")),
    Function("conjugate", "q", Defined("q * [1, -1, -1, -1]")),
    Function("compose", "p, q", Defined(
        "wxyz([p[0] * q[0] - dot(p[1:], q[1:]), p[0] * q[1:] + q[0] * p[1:] + cross(p[1:], q[1:])])")),
    Function("euler", "q", Defined(
        "[atan2(q[0] * q[1] + q[2] * q[3], 0.5 - q[1] ** 2 - q[2] ** 2),
          asin(clamp(2 * (q[0] * q[2] - q[1] * q[3]), -1, 1)),
          atan2(q[0] * q[3] + q[1] * q[2], 0.5 - q[2] ** 2 - q[3] ** 2)]")),
];

pub(super) fn find(name: &At<&str>, arguments: usize) -> Result<&'static Function> {
    let namesakes = || FUNCTIONS.iter().filter(|function| function.0 == name.value);
    namesakes().find(|function| function.arity() == arguments).ok_or_else(|| {
        let forms: Vec<String> = namesakes().map(|Function(name, all, _)| format!("{name}({all})")).collect();
        if !forms.is_empty() {
            let problem = name.problem(format!("`{}` does not take {arguments} arguments", name.value));
            return problem.help(format!("write {}", forms.join(" or ")));
        }
        let known = FUNCTIONS.iter().map(|function| function.0).skip_while(|name| *name != "where");
        name.problem(format!("there is no function `{}`", name.value)).help(suggest(
            name.value,
            "functions",
            known,
        ))
    })
}

impl Function {
    pub fn name(&self) -> &str {
        self.0
    }

    pub fn arity(&self) -> usize {
        self.1.split(", ").count()
    }

    pub fn call(&self, s: &mut Site<'_>, mut arguments: Vec<At<Item>>) -> Result<Item> {
        for (parameter, argument) in self.1.split(", ").zip(&mut arguments) {
            match parameter {
                "p" | "q" => argument.value = quaternion(s, argument)?,
                "u" | "v" => argument.value = vector(s, argument)?,
                _ => {}
            }
        }
        match (&self.2, &arguments[..]) {
            (&Unary(op), [At { value: Item::Number(x), .. }]) => {
                Ok(Item::Number(op.apply_to_doubles(*x, 0., 0., 0.)))
            }
            (&Unary(op), _) => {
                let x = arguments[0].tensor(s)?;
                Ok(Item::tensor(s.unary(op, &x.value)?, x.names))
            }
            (&Binary(op), _) => binary(s, op, &arguments),
            (&Compare(op), _) => compare(s, op, &arguments),
            (&Reduce(combine), _) => {
                let x = arguments[0].tensor(s)?.value;
                Ok(Item::tensor(s.reduce(combine, &x, &[x.rank().saturating_sub(1)])?, None))
            }
            (Defined(text), _) => {
                let text = At::option((*text).into());
                let formula = Formula::parse(&tokens::split(&text, "")?, &Lists::new())?;
                let given = |read: &At<String>| {
                    let mut all = self.1.split(", ").zip(&arguments);
                    all.find(|(name, _)| *name == read.value)
                        .expect("a formula reads its parameters")
                        .1
                        .value
                        .clone()
                };
                let result = lower::run(s, &formula, &formula.reads.iter().map(given).collect::<Vec<_>>());
                result.map(|result| result.value).map_err(|problem| Problem { span: None, ..problem })
            }
            (Own(rule), _) => rule(s, &arguments),
        }
    }
}

fn binary(s: &mut Site<'_>, op: Op, arguments: &[At<Item>]) -> Result<Item> {
    let (values, names) = matched(s, arguments)?;
    if matches!(op, Op::Div | Op::Fmod) && s.known(&values[1])?.is_some_and(|all| all.contains(&0.0)) {
        return Err(arguments[1].problem("this divides by zero"));
    }
    match (&arguments[0].value, &arguments[1].value) {
        (Item::Number(x), Item::Number(y)) => Ok(Item::Number(op.apply_to_doubles(*x, *y, 0., 0.))),
        _ => Ok(Item::tensor(s.binary(op, &values[0], &values[1])?, names)),
    }
}

/// `result`, but NaN where `decider` is, so that the tick is still rejected.
fn unless_nan(s: &mut Site<'_>, result: Value, decider: &Value) -> Result<Value> {
    if s.is_known(decider) {
        return Ok(result);
    }
    let one = s.unary(NAN_OR_ONE, decider)?;
    s.mul(&result, &one)
}

fn compare(s: &mut Site<'_>, op: Op, arguments: &[At<Item>]) -> Result<Item> {
    // A count of ticks outgrows a float within days, so integers are compared as they are.
    let whole = |argument: &At<Item>| match &argument.value {
        Item::Number(number) if *number as i64 as f64 == *number => {
            s.integers(&[], [*number as i64].into()).ok()
        }
        Item::Tensor(Operand { value, names: None, .. }) if s.is_wide(value) => Some(value.clone()),
        _ => None,
    };
    if let Some(integers) = arguments.iter().map(whole).collect::<Option<Vec<_>>>() {
        return Ok(Item::tensor(s.binary(op, &integers[0], &integers[1])?, None));
    }
    let (values, names) = matched(s, arguments)?;
    let result = s.binary(op, &values[0], &values[1])?;
    Ok(Item::tensor(values.iter().try_fold(result, |result, value| unless_nan(s, result, value))?, names))
}

/// With one number for a condition, what only the other side needs is not computed.
fn choose(s: &mut Site<'_>, arguments: &[At<Item>]) -> Result<Item> {
    let (values, names) = matched(s, arguments)?;
    if values[0].elements() > 1 {
        let chosen = s.select(&values[0], &values[1], &values[2])?;
        return Ok(Item::tensor(unless_nan(s, chosen, &values[0])?, names));
    }
    let (condition, shape) =
        (s.reshape(&values[0], &[])?, broadcast_shapes(values[1].shape(), values[2].shape())?);
    let (yes, no) = (s.broadcast(&values[1], &shape)?, s.broadcast(&values[2], &shape)?);
    let chosen = s.choose(&condition, &yes, &no)?;
    Ok(Item::tensor(unless_nan(s, chosen, &condition)?, names))
}

fn clamp(s: &mut Site<'_>, arguments: &[At<Item>]) -> Result<Item> {
    let (values, names) = matched(s, arguments)?;
    let is_empty = s.binary(Op::Less, &values[2], &values[1])?;
    if s.known(&is_empty)?.is_some_and(|each| each.contains(&1.0)) {
        return Err(Problem::new("the low limit is above the high one").help("write clamp(x, low, high)"));
    }
    let raised = s.binary(Op::Max, &values[0], &values[1])?;
    Ok(Item::tensor(s.binary(Op::Min, &raised, &values[2])?, names))
}

fn wrap(s: &mut Site<'_>, arguments: &[At<Item>]) -> Result<Item> {
    let end = |end: &At<Item>| if let Item::Number(number) = end.value { number as f32 } else { f32::NAN };
    let (x, range) = (arguments[0].tensor(s)?, At::option(arguments[1..].iter().map(end).collect()));
    let misfit = |_| Problem::new("the ends of a wrap must be two finite numbers that rise");
    Ok(Item::tensor(arithmetic::wrap(s, &x.value, &range).map_err(misfit)?, x.names))
}

fn mean(s: &mut Site<'_>, arguments: &[At<Item>]) -> Result<Item> {
    let x = arguments[0].tensor(s)?.value;
    Ok(Item::tensor(s.mean(&x, &[x.rank().saturating_sub(1)])?, None))
}

fn named(s: &mut Site<'_>, arguments: &[At<Item>]) -> Result<Item> {
    let Item::Names(names) = &arguments[1].value else {
        let help = "name a list of [names], or write one, as in ['hip', 'knee']";
        return Err(arguments[1].problem("this must be a list of names").help(help));
    };
    let Operand { value, names: own, .. } = arguments[0].tensor(s)?;
    if own.is_some_and(|own| own != *names) {
        let help = "reorder them with x[LIST], or rename them in their order with named(unnamed(x), LIST)";
        return Err(arguments[0].problem("these elements have other names already").help(help));
    } else if value.shape().last() != Some(&names.len()) {
        let (shape, count) = (shape_text(value.shape()), names.len());
        return Err(arguments[0].problem(format!("this has shape {shape}, and the list has {count} names")));
    }
    Ok(Item::tensor(value, Some(names.clone())))
}

/// Four numbers, with one axis.
fn four(s: &mut Site<'_>, argument: &At<Item>) -> Result<(Value, Option<[usize; 4]>)> {
    let Operand { value, names, .. } = argument.tensor(s)?;
    if value.elements() != 4 {
        let shape = shape_text(value.shape());
        return Err(argument.problem(format!("this has shape {shape}, and a quaternion has 4 elements")));
    }
    Ok((s.reshape(&value, &[4])?, names.as_ref().and_then(Names::components)))
}

/// Says which order a quaternion has.
fn in_order(s: &mut Site<'_>, argument: &At<Item>, order: &str) -> Result<Item> {
    let ((value, known), names) = (four(s, argument)?, Names::spelled(order));
    if known.is_some() && known != names.components() {
        let help = format!("leave out `{order}`, which states an order and does not change it");
        return Err(argument.problem("this quaternion is known to have another order").help(help));
    }
    Ok(Item::tensor(value, Some(names)))
}

/// A quaternion of length zero becomes NaN.
fn quaternion(s: &mut Site<'_>, argument: &At<Item>) -> Result<Item> {
    let (value, Some(places)) = four(s, argument)? else {
        return Err(argument
            .problem("the order of this quaternion is not known")
            .help("say it with wxyz(q), as MuJoCo has it, or with xyzw(q), as ROS does"));
    };
    let ordered = s.take(&value, 0, &places)?;
    let length = s.squares(&ordered).and_then(|squares| Ok(s.unary(Op::Sqrt, &squares)?))?;
    Ok(Item::tensor(s.binary(Op::Div, &ordered, &length)?, Some(Names::spelled("wxyz"))))
}

fn vector(s: &mut Site<'_>, argument: &At<Item>) -> Result<Item> {
    let value = argument.tensor(s)?.value;
    if value.shape().last() != Some(&3) {
        let shape = shape_text(value.shape());
        return Err(argument.problem(format!("this has shape {shape}, and a vector has 3 elements")));
    }
    Ok(Item::tensor(value, None))
}
