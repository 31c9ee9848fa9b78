//! `adapt`: a linear layer that learns as it runs. docs/reference/learning.md gives its rules.
//!
//! All that it learns is state in the ring, and is all zeros before the first lesson. Least squares keeps a
//! square root of the inverse covariance, as Potter does: a matrix times its own transpose cannot turn
//! indefinite, however it is rounded, and the root needs half the digits.

mod guard;

use tickwell_bundle::layer::{ERRORS, FROZEN, ROOT, UPDATES, WEIGHTS};
use tickwell_plan::Op;

use super::site::{Result, Site};
use crate::graph::Value;
use crate::problem::Problem;

/// The root has the square of this many elements.
const MOST_RLS_INPUTS: usize = 1024;
/// A lesson may outweigh all earlier ones by this much. More would round the root to zero, for good.
const MOST_LEVERAGE: f32 = 1e8;
/// How far forgetting may raise a weight's variance beyond its first.
const MOST_WIDENING: f32 = 1e4;
/// With a ridge of 1 or more, a lesson can work with sums of squares up to this, and overflow nothing.
const MOST_SQUARES: f32 = 1e30;
/// Keeps the mean square of the errors from 0, which it could not grow from.
const LEAST_SQUARES: f32 = 1e-30;
/// The share of each lesson in that mean.
const ERROR_SHARE: f32 = 0.01;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rule {
    LeastSquares { forgetting: f32, cautious: bool },
    Gradient { rate: f32 },
}

/// The first source is the input, and the second the target.
#[derive(Debug)]
pub(crate) struct Adapt {
    pub rule: Rule,
    pub ridge: f32,
    pub delay: usize,
    pub rest: Option<f32>,
    pub outlier: Option<f32>,
    pub bias: bool,
    pub guarded: bool,
    /// Which of the sources each is.
    pub base: Option<usize>,
    pub when: Option<usize>,
}

const TARGET: usize = 1;

/// An input, what was to be added to the layer's result for it, and 1 if they exist.
struct Example {
    input: Value,
    base: Option<Value>,
    exists: Value,
}

impl Example {
    /// `x` and the base, if there is one, joined by `op`.
    fn with_base(&self, s: &mut Site<'_>, op: Op, x: &Value) -> Result<Value> {
        match &self.base {
            Some(base) => Ok(s.binary(op, x, base)?),
            None => Ok(x.clone()),
        }
    }
}

impl Adapt {
    pub(super) fn apply(&self, s: &mut Site<'_>) -> Result<Value> {
        let target = s.flat(TARGET)?;
        let now = self.present(s, target.elements())?;
        let past = self.delayed(s, &now)?;
        let (inputs, outputs) = (now.input.elements(), target.elements());
        let (weights, weights_slot) = s.state(WEIGHTS, &[outputs, inputs])?;
        let (updates, updates_slot) = s.state(UPDATES, &[1])?;
        let is_due = self.is_due(s, &past)?;
        let learns = self.gate(s, &past, &is_due)?;
        let counted = s.binary(Op::Add, &updates, &learns)?;
        s.program.keep(updates_slot, &counted)?;

        let fitted = predict(s, &weights, &past.input, None)?;
        let guess = past.with_base(s, Op::Add, &fitted)?;
        let error = s.binary(Op::Sub, &target, &guess)?;
        let trust = self.trust(s, &error, &learns)?;
        let (gain, roots) = match self.rule {
            Rule::Gradient { rate } => (self.gradient(s, &past.input, &trust, rate)?, None),
            Rule::LeastSquares { forgetting, cautious } => {
                let (gain, roots) =
                    self.least_squares(s, &past.input, [&learns, &trust], &updates, forgetting)?;
                (gain, cautious.then_some(roots))
            }
        };
        let learned = s.plus_outer(&weights, &error, &gain)?;
        s.program.keep(weights_slot, &learned)?;

        // With no delay, the lesson is this tick's answer, and must not be used for it.
        let is_early = self.delay == 0;
        let root = roots.as_ref().map(|[before, after]| if is_early { before } else { after });
        let mut correction = match (is_early, root) {
            (true, None) => fitted,
            _ => predict(s, if is_early { &weights } else { &learned }, &now.input, root)?,
        };
        if self.guarded {
            let needed = past.with_base(s, Op::Sub, &target)?;
            correction = self.guard(s, &correction, &needed, &is_due)?;
        }
        let result = now.with_base(s, Op::Add, &correction)?;
        let shape = s.sources[TARGET].value.shape();
        Ok(s.reshape(&result, shape)?)
    }

    /// The part of `correction` to apply. If `is_due`, the base `needed` that much `delay` ticks ago.
    fn guard(&self, s: &mut Site<'_>, correction: &Value, needed: &Value, is_due: &Value) -> Result<Value> {
        let offered = match self.delay {
            0 => self.tamed(s, correction)?,
            _ => self.queued(s, ".pending_corrections", correction)?,
        };
        let needed = self.tamed(s, needed)?;
        let [before, after] = guard::score(s, &offered, &needed, is_due)?;
        let share = guard::share(s, if self.delay == 0 { &before } else { &after })?;
        Ok(s.binary(Op::Mul, correction, &share)?)
    }

    fn present(&self, s: &mut Site<'_>, outputs: usize) -> Result<Example> {
        let (mut input, exists) = (s.flat(0)?, s.fill(&[1], 1.0)?);
        if matches!(self.rule, Rule::LeastSquares { .. }) && input.elements() > MOST_RLS_INPUTS {
            let problem = s.misshapen(0, &format!("at most {MOST_RLS_INPUTS} elements for least squares"));
            return Err(problem.help("use rule = \"nlms\", whose work grows only in step with its input"));
        }
        if self.bias {
            input = s.concat(&[input, exists.clone()], 0)?;
        }
        let base = self.base.map(|base| match s.sources[base].value.elements() == outputs {
            true => s.flat(base),
            false => Err(s.misshapen(base, &format!("{outputs} elements there, as its target has"))),
        });
        Ok(Example { input, base: base.transpose()?, exists })
    }

    /// The example that this tick's target belongs to.
    fn delayed(&self, s: &mut Site<'_>, now: &Example) -> Result<Example> {
        let Example { input, base, exists } = now;
        if self.delay == 0 {
            return Ok(Example { input: input.clone(), base: base.clone(), exists: exists.clone() });
        }
        let parts: Vec<Value> = [input].into_iter().chain(base).chain([exists]).cloned().collect();
        let row = s.concat(&parts, 0)?;
        let (inputs, width) = (input.elements(), row.elements());
        let oldest = self.queued(s, ".pending", &row)?;
        Ok(Example {
            input: s.slice(&oldest, 0, 0..inputs)?,
            base: base.as_ref().map(|_| s.slice(&oldest, 0, inputs..width - 1)).transpose()?,
            exists: s.slice(&oldest, 0, width - 1..width)?,
        })
    }

    /// Adds `row` to a queue in the state, and gives the row of `delay` ticks ago.
    fn queued(&self, s: &mut Site<'_>, suffix: &str, row: &Value) -> Result<Value> {
        // A rejected tick leaves the queue as it is, so a row that overflowed its lesson would never leave.
        let (row, width) = (self.tamed(s, row)?, row.elements());
        let (queue, slot) = s.state(suffix, &[self.delay, width])?;
        let row = s.reshape(&row, &[1, width])?;
        let longer = s.concat(&[queue.clone(), row], 0)?;
        let next = s.slice(&longer, 0, 1..self.delay + 1)?;
        s.program.keep(slot, &next)?;
        Ok(s.index(&queue, 0, 0)?)
    }

    /// `row`, or zeros if it is so large that a lesson could overflow.
    fn tamed(&self, s: &mut Site<'_>, row: &Value) -> Result<Value> {
        let squares = s.squares(row)?;
        let is_tame = s.binary_with(Op::Less, &squares, self.most_squares())?;
        Ok(s.binary(Op::Mul, row, &is_tame)?)
    }

    /// 1 if this tick's target is the answer to `past`, and otherwise 0.
    fn is_due(&self, s: &mut Site<'_>, past: &Example) -> Result<Value> {
        let Some(when) = self.when else { return Ok(past.exists.clone()) };
        let when = s.single(when)?;
        let is_fresh = s.above(&when, 0.0)?;
        Ok(s.binary(Op::Mul, &past.exists, &is_fresh)?)
    }

    /// 1 if this tick learns, and otherwise 0.
    fn gate(&self, s: &mut Site<'_>, past: &Example, is_due: &Value) -> Result<Value> {
        let (frozen, slot) = s.state(FROZEN, &[1])?;
        s.program.keep(slot, &frozen)?;
        let mut learns = s.binary(Op::DropIf, is_due, &frozen)?;
        if let Some(rest) = self.rest {
            let count = past.input.elements() - usize::from(self.bias);
            let input = s.slice(&past.input, 0, 0..count)?;
            let squares = s.squares(&input)?;
            let moves = s.above(&squares, rest * rest * count as f32)?;
            learns = s.binary(Op::Mul, &learns, &moves)?;
        }
        Ok(learns)
    }

    fn most_squares(&self) -> f32 {
        MOST_SQUARES * self.ridge.min(1.0)
    }

    /// How much this tick's lesson counts, from 0 to 1. Past a limit, that falls with the square of the error.
    fn trust(&self, s: &mut Site<'_>, error: &Value, learns: &Value) -> Result<Value> {
        let (squares, most) = (s.squares(error)?, self.most_squares());
        let mut limit = s.fill(&[1], most)?;
        if let Some(outlier) = self.outlier {
            let (mean, slot) = s.state(ERRORS, &[1])?;
            let is_first = s.binary_with(Op::Equal, &mean, 0.0)?;
            let usual = s.scaled(&mean, outlier * outlier)?;
            let usual = s.binary_with(Op::Min, &usual, most)?;
            limit = s.select(&is_first, &limit, &usual)?;

            // An outlier counts as the limit, so the mean ignores a jolt, and still follows a lasting change.
            let counted = s.binary(Op::Min, &squares, &limit)?;
            let counted = s.binary_with(Op::Max, &counted, LEAST_SQUARES)?;
            let share = s.affine(&is_first, 1.0 - ERROR_SHARE, ERROR_SHARE)?;
            let share = s.binary(Op::Mul, &share, learns)?;
            let next = s.towards(&mean, &counted, &share)?;
            s.program.keep(slot, &next)?;
        }
        let larger = s.binary(Op::Max, &squares, &limit)?;
        let trust = s.binary(Op::Div, &limit, &larger)?;
        Ok(s.binary(Op::Mul, &trust, learns)?)
    }

    /// What each weight gains for an error of 1.
    fn gradient(&self, s: &mut Site<'_>, input: &Value, trust: &Value, rate: f32) -> Result<Value> {
        let squares = s.squares(input)?;
        let norm = s.affine(&squares, 1.0 / rate, self.ridge / rate)?;
        let step = s.binary(Op::Div, trust, &norm)?;
        Ok(s.binary(Op::Mul, input, &step)?)
    }

    /// What each weight gains for an error of 1, and the root before and after.
    fn least_squares(
        &self,
        s: &mut Site<'_>,
        input: &Value,
        [learns, trust]: [&Value; 2],
        updates: &Value,
        forgetting: f32,
    ) -> Result<(Value, [Value; 2])> {
        let (count, widest) = (input.elements(), self.ridge.sqrt().recip());
        // A weight waits `count` lessons for its turn to be restrained, and widens meanwhile.
        let least = MOST_WIDENING.powf(-1.0 / count as f32);
        if forgetting < least {
            let problem =
                Problem::new(format!("with {count} weights an output, it forgets faster than it can learn"));
            return Err(problem.help(format!("raise `forgetting` to {} or more", (least * 1e4).ceil() / 1e4)));
        }
        // Row i is column i of the root, so that the sums over a column run along memory.
        let (kept, slot) = s.state(ROOT, &[count, count])?;
        let first = s.table(&[count, count], |at| if at % (count + 1) == 0 { widest } else { 0.0 })?;
        let root = s.select(updates, &kept, &first)?;

        let seen = s.einsum("cn,n->c", &root, input)?;
        let leverage = s.squares(&seen)?;
        let excess = s.scaled(&leverage, 1.0 / MOST_LEVERAGE)?;
        let excess = s.binary_with(Op::Max, &excess, 1.0)?;
        let weight = s.binary(Op::Div, trust, &excess)?;
        let spread = s.binary(Op::Mul, &leverage, &weight)?;
        let spread = s.affine(&spread, 1.0, forgetting)?;
        let step = s.binary(Op::Div, &weight, &spread)?;
        let direction = s.einsum("cn,c->n", &root, &seen)?;
        let gain = s.binary(Op::Mul, &direction, &step)?;

        // Less seen · gainᵀ / (1 + √(forgetting / spread)).
        let ratio = s.reciprocal(&spread)?;
        let ratio = s.unary(Op::Sqrt, &ratio)?;
        let divisor = s.affine(&ratio, -forgetting.sqrt(), -1.0)?;
        let share = s.binary(Op::Div, &seen, &divisor)?;
        let narrowed = s.plus_outer(&root, &share, &gain)?;

        let widening = s.affine(learns, forgetting.sqrt().recip() - 1.0, 1.0)?;
        let widened = s.binary(Op::Mul, &narrowed, &widening)?;
        let next = restrain(s, &widened, learns, widest)?;
        s.program.keep(slot, &next)?;
        Ok((gain, [root, next]))
    }
}

/// Stops wind-up. Forgetting makes a weight that no input informs ever less sure, without end. So each lesson
/// looks at the next weight in turn and, if its deviation is over `widest`, observes it just enough to bring it back.
fn restrain(s: &mut Site<'_>, root: &Value, learns: &Value, widest: f32) -> Result<Value> {
    let count = root.shape()[0];
    let (turn, slot) = s.state(".turn", &[1])?;
    let next = s.binary(Op::Add, &turn, learns)?;
    let is_inside = s.binary_with(Op::Less, &next, count as f32)?;
    let next = s.binary(Op::Mul, &next, &is_inside)?;
    s.program.keep(slot, &next)?;

    let numbers = s.table(&[count], |at| at as f32)?;
    let chosen = s.binary(Op::Equal, &numbers, &turn)?;
    let seen = s.einsum("cn,n->c", root, &chosen)?;
    let variance = s.squares(&seen)?;
    let variance = s.binary_with(Op::Max, &variance, widest * widest)?;
    let limit = s.scalar(widest * widest)?;
    let kept = s.binary(Op::Div, &limit, &variance)?;
    let kept = s.unary(Op::Sqrt, &kept)?;
    let change = s.affine(&kept, 1.0, -1.0)?;
    let change = s.binary(Op::Mul, &change, learns)?;
    let change = s.binary(Op::Div, &change, &variance)?;
    let share = s.binary(Op::Mul, &seen, &change)?;
    let direction = s.einsum("cn,c->n", root, &seen)?;
    s.plus_outer(root, &share, &direction)
}

/// With a `root`, the layer's share fades for an input that is unlike those it has learned from.
fn predict(s: &mut Site<'_>, weights: &Value, input: &Value, root: Option<&Value>) -> Result<Value> {
    let result = s.einsum("mn,n->m", weights, input)?;
    let Some(root) = root else { return Ok(result) };
    let seen = s.einsum("cn,n->c", root, input)?;
    let leverage = s.squares(&seen)?;
    let doubt = s.unary(Op::Square, &leverage)?;
    let doubt = s.affine(&doubt, 1.0, 1.0)?;
    Ok(s.binary(Op::Div, &result, &doubt)?)
}
