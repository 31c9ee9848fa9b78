//! Starts each rate limit and held signal where its actuator already is: at the safe value of its output.
//!
//! Safe values are traced back from the outputs, element by element, through every stage that moves, scales or
//! limits. The trace ends at a model, and at a stage that makes another quantity. Only the initial state is set, so
//! the model's identity does not change.

use std::collections::{BTreeMap, BTreeSet};

use tickwell_bundle::{App, Output, State};

use super::ports::table;
use super::wiring::{Source, Step, Wiring};
use crate::problem::Problem;
use crate::program::HELD;
use crate::stages::inverse::{Inverse, Origin};
use crate::stages::{FILLED, Fill, Kind, Signal, Stage};

/// What an element of a signal must be for the outputs to be at their safe values.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// It reaches no output that has one.
    Free,
    /// This value, for the output of this index.
    Value(f64, usize),
    /// No one value is known to do.
    Unclear(usize),
}

impl Need {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Free, need) | (need, Self::Free) | (need @ Self::Unclear(_), _) => need,
            (Self::Value(a, _), Self::Value(b, _)) if is_close(a, b) => self,
            (_, Self::Value(_, output) | Self::Unclear(output)) => Self::Unclear(output),
        }
    }
}

/// Safe values are 32-bit floats, and each scale rounds.
fn is_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-6 * (1.0 + a.abs())
}

struct Trace<'a> {
    wiring: &'a Wiring<'a>,
    signals: &'a BTreeMap<Source, Signal>,
    /// The app's outputs, and what its tasks hand each other.
    outputs: &'a [(Output, Source)],
    /// For each signal that has been reached, the need of each of its elements.
    needs: BTreeMap<Source, Vec<Need>>,
    /// The stages whose needs have changed since they were passed on.
    pending: BTreeSet<usize>,
}

/// Writes where each of them starts into `initial`, the state region.
pub(super) fn start(
    wiring: &Wiring<'_>,
    signals: &BTreeMap<Source, Signal>,
    app: &App,
    handed: Vec<(Output, Source)>,
    initial: &mut [f32],
    notes: &mut Vec<String>,
) -> Result<(), Problem> {
    let stages = &wiring.manifest.stages;
    if wiring.whens.is_empty()
        && !stages.iter().any(|stage| {
            matches!(stage.kind, Kind::Clamp { .. } | Kind::Wrap { .. } | Kind::RateLimit { .. })
        })
    {
        return Ok(());
    }
    let own = app.outputs.iter().cloned().zip(wiring.outputs.iter().map(|(_, source)| *source));
    let outputs = &own.chain(handed).collect::<Vec<_>>();
    let mut trace = Trace { wiring, signals, outputs, needs: BTreeMap::new(), pending: BTreeSet::new() };
    trace.run()?;
    let state = |name: &str| app.state.iter().find(|state| state.port.name == name);
    for (&source, needs) in &trace.needs {
        if let Some((step, name)) = wiring.held(source)
            && let Some(held) = state(&format!("{name}{HELD}"))
        {
            trace.start_held(step, held, needs, initial)?;
        }
        let Source::Stage(index) = source else { continue };
        let stage @ Stage { name, kind: Kind::RateLimit { .. }, .. } = &stages[index] else { continue };
        let Some(last) = state(&name.value) else { continue };
        trace.start_limit(stage, last, needs, &mut initial[last.port.offset..])?;
        if let Some(filled) = state(&format!("{}{FILLED}", name.value)) {
            initial[filled.port.offset] = 1.0;
            notes.push(format!(
                "stage `{}` starts from the safe value of its output, not from its first sample",
                name.value
            ));
        }
    }
    Ok(())
}

impl Trace<'_> {
    fn run(&mut self) -> Result<(), Problem> {
        for (index, (output, source)) in self.outputs.iter().enumerate() {
            if let Some(safe) = &output.safe {
                (0..output.port.elements())
                    .for_each(|at| self.require(*source, at, Need::Value(safe.at(at).into(), index)));
            }
        }
        // A need changes at most twice, so this ends even where signals loop.
        while let Some(stage) = self.pending.pop_last() {
            self.pass_back(stage)?;
        }
        Ok(())
    }

    fn require(&mut self, source: Source, at: usize, need: Need) {
        if need == Need::Free {
            return;
        }
        let needs = self
            .needs
            .entry(source)
            .or_insert_with(|| vec![Need::Free; self.signals[&source].value.elements()]);
        let both = match needs[at].and(need) {
            Need::Value(value, output) if !value.is_finite() => Need::Unclear(output),
            both => both,
        };
        if std::mem::replace(&mut needs[at], both) != both
            && let Source::Stage(stage) = source
        {
            self.pending.insert(stage);
        }
    }

    fn pass_back(&mut self, index: usize) -> Result<(), Problem> {
        let (stage, reads) = (&self.wiring.manifest.stages[index], &self.wiring.reads[&Step::Stage(index)]);
        let sources: Vec<Signal> = reads.iter().map(|source| self.signals[source].clone()).collect();
        let (inverse, needs) = (stage.inverse(&sources)?, self.needs[&Source::Stage(index)].clone());
        // What is needed of every element of every source.
        let mut of_all = Need::Free;
        for (at, need) in needs.into_iter().enumerate() {
            match (&inverse, need) {
                (Inverse::Opaque, _) => break,
                // It starts from the measured pose, wherever its target is.
                (_, Need::Unclear(_)) if matches!(stage.kind, Kind::RampIn(_)) => {}
                // These start at zero themselves, so that is the only value that they can pass on at once.
                (Inverse::Delays, Need::Value(value, output)) if value != 0.0 => {
                    of_all = of_all.and(Need::Unclear(output));
                }
                (Inverse::Delays, _) => of_all = of_all.and(need),
                (Inverse::Elements(origins), _) => {
                    origins[at]
                        .iter()
                        .for_each(|&origin| of_all = of_all.and(self.pass_to(origin, need, reads)));
                }
                (Inverse::Within { low, high }, Need::Value(value, output)) => {
                    let nearest = value.clamp(low.at(at), high.at(at));
                    if !is_close(value, nearest) {
                        self.allow_beyond(stage, output)?;
                    }
                    self.require(reads[0], at, Need::Value(nearest, output));
                }
                _ => self.require(reads[0], at, need),
            }
        }
        for (&source, signal) in reads.iter().zip(&sources) {
            (0..signal.value.elements()).for_each(|at| self.require(source, at, of_all));
        }
        Ok(())
    }

    /// Passes a need on to its origin among `reads`. What is given back is needed of all of them.
    fn pass_to(&mut self, origin: Origin, need: Need, reads: &[Source]) -> Need {
        match (origin, need) {
            (Origin::Constant, _) | (_, Need::Free) => {}
            (Origin::Affine { source, at, gain, offset }, Need::Value(value, output)) => {
                self.require(reads[source], at, Need::Value((value - offset) / gain, output));
            }
            (Origin::Affine { source, at, .. }, _) => self.require(reads[source], at, need),
            (Origin::Mixed, Need::Value(_, output) | Need::Unclear(output)) => return Need::Unclear(output),
        }
        Need::Free
    }

    /// A safe value may lie beyond a limit on the way to its output only if the output's own `range` says so.
    fn allow_beyond(&self, stage: &Stage, output: usize) -> Result<(), Problem> {
        let port = &self.outputs[output].0.port;
        let unbounded = table(&self.wiring.manifest.outputs, port).filter(|table| table.range.is_none());
        let Some(safe) = unbounded.and_then(|table| table.safe.as_ref()) else { return Ok(()) };
        let message = format!(
            "the safe value of `{}` is outside the range that stage `{}` allows",
            port.name, stage.name.value
        );
        Err(safe
            .problem(message)
            .help("give a value inside it, or give the output a `range` that holds both"))
    }

    /// Until its step first runs, a held signal gives what the manifest says, or else what keeps the outputs safe.
    fn start_held(
        &self,
        step: Step,
        State { port, .. }: &State,
        needs: &[Need],
        region: &mut [f32],
    ) -> Result<(), Problem> {
        if table(&self.wiring.manifest.state, port).is_some_and(|table| table.initial.is_some()) {
            return Ok(());
        }
        for (at, need) in needs.iter().enumerate() {
            let output = match *need {
                Need::Free => continue,
                // The life cycle keeps the outputs safe itself, and ramps them in.
                Need::Unclear(_) if matches!(self.wiring.whens[&step], Source::Mode(_)) => continue,
                Need::Value(value, _) if port.span().set(region, at, value.into()).is_ok() => continue,
                Need::Value(_, output) | Need::Unclear(output) => &self.outputs[output].0.port.name,
            };
            let name = self.wiring.name(step);
            let message = format!(
                "the safe value of `{output}` does not settle what `{}` gives until it first runs",
                name.value
            );
            return Err(name
                .problem(message)
                .help(format!("say it with `initial` under [state.\"{}\"]", port.name)));
        }
        Ok(())
    }

    fn start_limit(
        &self,
        stage: &Stage,
        last: &State,
        needs: &[Need],
        values: &mut [f32],
    ) -> Result<(), Problem> {
        let (name, stated) = (&stage.name.value, table(&self.wiring.manifest.state, &last.port));
        if let Some(keep) = stated.and_then(|table| table.keep.as_ref()).filter(|keep| keep.value) {
            let problem = keep
                .problem(format!("if it were kept, `{name}` would jump from the safe value to its old one"));
            return Err(problem.help("remove this key"));
        }
        let initial = stated.and_then(|table| table.initial.as_ref());
        let remedy = format!("say where it starts, with `initial` under [state.{name}]");
        for (at, (need, value)) in needs.iter().zip(values).enumerate() {
            let output = |index: usize| &self.outputs[index].0.port.name;
            match (*need, initial) {
                (Need::Value(wanted, _), None) => *value = wanted as f32,
                (Need::Value(wanted, index), Some(initial)) if !is_close(wanted, (*value).into()) => {
                    let message = format!(
                        "starting at {value}, `{name}` would make `{}` jump from its safe value",
                        output(index)
                    );
                    return Err(initial
                        .problem(message)
                        .help(format!("remove this key, and it starts at {}", wanted as f32)));
                }
                (Need::Unclear(index), None) => {
                    let message = format!(
                        "the safe value of `{}` does not settle where stage `{name}` starts",
                        output(index)
                    );
                    return Err(stage.name.problem(message).help(remedy));
                }
                (Need::Free, None)
                    if matches!(stage.kind, Kind::RateLimit { fill: Some(Fill::First), .. }) =>
                {
                    let message =
                        format!("only some elements of stage `{name}` have a safe value to start from");
                    return Err(stage.name.problem(message).help(format!("remove `fill`, or {remedy}")));
                }
                _ => {}
            }
            if !value.is_finite() || last.range.as_ref().is_some_and(|range| !range.contains(at, *value)) {
                let message = format!(
                    "to ramp from the safe value, `{name}` would start at {value}, outside its range"
                );
                return Err(stage.name.problem(message));
            }
        }
        Ok(())
    }
}
