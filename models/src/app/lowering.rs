//! Builds a task's [`Program`] from the app's wiring: inputs, each stage and model in turn, and outputs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tickwell_bundle::Dtype;
use tickwell_bundle::shape::{elements, squeeze};
use tickwell_bundle::text::shape_text;

use super::bind::Feed;
use super::member::Member;
use super::shape::{fit, pattern};
use super::wiring::{Inlet, Source, Step, Wiring};
use crate::graph::{self, Refusal, Value, require};
use crate::onnx::{Argument, Declared, ModelError, pattern_text};
use crate::problem::{At, Problem};
use crate::program::{Program, Slot};
use crate::stages::{Names, Signal};

pub(super) struct Lowering<'a> {
    wiring: &'a Wiring<'a>,
    pub program: Program,
    pub signals: BTreeMap<Source, Signal>,
    /// Those of the signals that are held, as a step with another `when` reads them.
    held: BTreeMap<Source, Signal>,
    /// The `previous` stages whose sources are computed after them.
    pending: Vec<(usize, Slot)>,
}

fn about(kind: &str, name: &At<String>) -> impl Fn(Refusal) -> Problem {
    move |Refusal(reason)| name.problem(format!("{kind} `{}`: {reason}", name.value))
}

impl<'a> Lowering<'a> {
    pub fn new(wiring: &'a Wiring<'a>) -> Self {
        let (program, signals, held, pending) = Default::default();
        Self { wiring, program, signals, held, pending }
    }

    /// Takes a signal that another task computes. It has a value on every tick.
    pub fn receive(&mut self, source: Source, signal: Signal) {
        self.held.insert(source, signal.clone());
        self.signals.insert(source, signal);
    }

    pub fn step(&mut self, step: Step) -> Result<(), Problem> {
        match step {
            Step::Stage(index) => self.stage(index),
            Step::Model(index) => self.model(index),
        }
    }

    pub fn input(&mut self, index: usize, Inlet { name, dtype, shape }: &Inlet) -> Result<(), Problem> {
        let value = self.program.input(&name.value, *dtype, shape).map_err(about("input", name))?;
        let table = self.wiring.manifest.inputs.iter().find(|table| table.name.value == name.value);
        let is_one_row = |names: &Names| shape.last() == Some(&names.len());
        let signal = Signal {
            dtype: *dtype,
            unit: table.and_then(|table| table.meaning.effective_unit()),
            sample_rate_hz: table.and_then(|table| table.meaning.sample_rate_hz),
            picture: table.and_then(|table| table.meaning.picture),
            names: table.and_then(|table| Names::of_input(&table.meaning)).filter(is_one_row),
            binds_names: table.is_some_and(|table| table.shares_names),
            ..Signal::derived(value, [].iter())
        };
        self.signals.insert(Source::Input(index), signal);
        Ok(())
    }

    pub fn output(&mut self, name: &At<String>, source: Source) -> Result<(), Problem> {
        let signal = self.signal(source)?;
        self.program.graph.origin = name.value.as_str().into();
        self.program.output(&name.value, signal.dtype, &signal.value).map_err(about("output", name))
    }

    /// A signal that has a value on every tick.
    pub fn signal(&mut self, source: Source) -> Result<Signal, Problem> {
        let fresh = self.signals[&source].clone();
        let Some((step, name)) = self.wiring.held(source) else { return Ok(fresh) };
        if !self.held.contains_key(&source)
            && let Some(when) = self.condition(step)?
        {
            self.program.graph.origin = name.as_str().into();
            let value = self.program.hold(&name, fresh.dtype, &fresh.value, &when);
            let value = value.map_err(about("signal", &self.wiring.name(step).with(name)))?;
            self.held.insert(source, Signal { value, constant: None, ..fresh });
        }
        Ok(self.held[&source].clone())
    }

    /// The number that says whether a step runs, unless it always does.
    fn condition(&mut self, step: Step) -> Result<Option<Value>, Problem> {
        let Some(name) = self.wiring.when(step) else { return Ok(None) };
        let value = self.signal(self.wiring.whens[&step])?.value;
        if value.elements() != 1 {
            let message = format!(
                "`{}` has shape {}, and `when` needs one number",
                name.value,
                shape_text(value.shape())
            );
            return Err(name.problem(message).help("pick one with a \"select\" stage"));
        }
        Ok(Some(value))
    }

    /// What a step reads. From here on, the state that is kept is the step's, and changes only when it runs.
    fn enter(&mut self, step: Step) -> Result<Vec<Signal>, Problem> {
        let Wiring { reads, whens, .. } = self.wiring;
        self.program.when = self.condition(step)?;
        // Steps that run on the same ticks need nothing held between them.
        let runs_with =
            |source: &Source| source.step().is_some_and(|from| whens.get(&from) == whens.get(&step));
        let read =
            |source| if runs_with(source) { Ok(self.signals[source].clone()) } else { self.signal(*source) };
        reads[&step].iter().map(read).collect()
    }

    fn stage(&mut self, index: usize) -> Result<(), Problem> {
        let stage = &self.wiring.manifest.stages[index];
        self.program.graph.stage = stage.name.value.as_str().into();
        let signal = match self.wiring.known_ahead(index) {
            Some(shape) => {
                let dtype = self.type_ahead(index);
                let state = self.program.state(&stage.name.value, dtype, &shape, &stage.from[0].value);
                let (value, slot) = state.map_err(about("stage", &stage.name))?;
                self.pending.push((index, slot));
                // Only an input is sure to be there, whatever the order of the steps.
                let source = self.wiring.reads[&Step::Stage(index)][0];
                let known = matches!(source, Source::Input(_)).then(|| &self.signals[&source]);
                let unit = known.and_then(|source| source.unit);
                let names = known.and_then(|source| source.names.clone());
                let names = names.filter(|names| shape.last() == Some(&names.len()));
                Signal { dtype, unit, names, ..Signal::derived(value, known.into_iter()) }
            }
            None => {
                let sources = self.enter(Step::Stage(index))?;
                let (signal, parts) = stage.lower(&mut self.program, &sources)?;
                for (part, value) in parts.into_iter().enumerate() {
                    self.signals
                        .insert(Source::Part { stage: index, part }, Signal::derived(value, [].iter()));
                }
                signal
            }
        };
        self.signals.insert(Source::Stage(index), signal);
        Ok(())
    }

    /// The type of a `previous` stage whose source may not have been computed yet.
    fn type_ahead(&self, stage: usize) -> Dtype {
        match self.wiring.reads[&Step::Stage(stage)][0] {
            Source::Input(input) => self.wiring.inputs[input].dtype,
            Source::Output { model, output } => {
                self.wiring.members[model].outputs[output].dtype.unwrap_or(Dtype::F32)
            }
            Source::Tick(_) => Dtype::I64,
            Source::Stage(_) | Source::Part { .. } | Source::Age(_) | Source::Mode(_) => Dtype::F32,
        }
    }

    /// Comes after the last step.
    pub fn close_loops(&mut self) -> Result<(), Problem> {
        self.program.graph.stage = "".into();
        for (index, slot) in std::mem::take(&mut self.pending) {
            let (stage, source) = (&self.wiring.manifest.stages[index], &self.enter(Step::Stage(index))?[0]);
            let (found, wanted) = (source.value.shape(), &self.program.port(&slot).shape);
            if squeeze(found) != squeeze(wanted) {
                let (from, name, wanted) = (&stage.from[0], &stage.name.value, shape_text(wanted));
                let message = format!(
                    "`{}` has shape {}, and stage `{name}` keeps {wanted}",
                    from.value,
                    shape_text(found)
                );
                return Err(from.problem(message).help(format!("give the stage shape = {found:?}")));
            }
            self.program.graph.origin = stage.name.value.as_str().into();
            self.program.keep(slot, &source.value).map_err(about("stage", &stage.name))?;
        }
        Ok(())
    }

    fn model(&mut self, index: usize) -> Result<(), Problem> {
        let (member, sources) = (&self.wiring.members[index], self.enter(Step::Model(index))?);
        self.program.graph.stage = member.table.name.value.as_str().into();
        let fed: BTreeMap<&String, &Signal> = member.feeds.keys().zip(&sources).collect();
        let refused = |kind: &str, name: &str, Refusal(reason)| {
            member.table.problem(ModelError(format!("{kind} `{name}`: {reason}")))
        };
        let (mut arguments, mut slots) = (BTreeMap::new(), Vec::new());
        for input @ Declared { name, .. } in &member.inputs {
            let dtype = || member.model.input_type(name).map_err(|error| member.table.problem(error));
            let argument = match (member.bound.get(name), fed.get(name)) {
                (_, Some(signal)) => Argument::Value(self.fitted(member, input, dtype()?, signal)?),
                (Some((shape, Feed::Const(values))), _) => Argument::Pinned(shape, values),
                (Some((shape, Feed::State(output))), _) => {
                    let [state, fed_by] = [name, output].map(|name| format!("{}{name}", member.prefix));
                    let state = self.program.state(&state, dtype()?, shape, &fed_by);
                    let (value, slot) = state.map_err(|why| refused("input", name, why))?;
                    slots.push((output, slot));
                    Argument::Value(value)
                }
                _ => continue,
            };
            arguments.insert(name.as_str(), argument);
        }
        let results = member.model.lower(&mut self.program.graph, arguments);
        let results = results.map_err(|error| member.table.problem(error))?;
        for (output, ((dtype, value), Declared { name, .. })) in
            results.into_iter().zip(&member.outputs).enumerate()
        {
            self.program.graph.origin = name.as_str().into();
            for (_, slot) in slots.extract_if(.., |(fed_by, _)| *fed_by == name) {
                self.carry(slot, dtype, &value).map_err(|why| refused("output", name, why))?;
            }
            let signal = Signal { dtype, ..Signal::derived(value, sources.iter()) };
            self.signals.insert(Source::Output { model: index, output }, signal);
        }
        Ok(())
    }

    /// Sends a model's output to the state that it is paired with.
    fn carry(&mut self, slot: Slot, dtype: Dtype, value: &Value) -> graph::Result<()> {
        let (port, shape) = (self.program.port(&slot), value.shape());
        let (name, wanted, kind) = (&port.name, &port.shape, &port.dtype);
        require!(
            squeeze(shape) == squeeze(wanted),
            "its shape is {shape:?}, so it cannot feed the state `{name}` of shape {wanted:?}. \
             Pair another output with it, or give `{name}` the shape that comes back. \
             A state cannot grow, so export a cache with a fixed length"
        );
        require!(
            dtype == *kind || dtype.is_float() && kind.is_float(),
            "its type is not that of the state `{name}`. Pair another output with it"
        );
        self.program.keep(slot, value)
    }

    /// The signal, in the shape that the model takes at `input`.
    fn fitted(
        &mut self,
        member: &Member<'_>,
        input: &Declared,
        dtype: Dtype,
        signal: &Signal,
    ) -> Result<Value, Problem> {
        let (name, from, found) = (&input.name, &member.feeds[&input.name], signal.value.shape());
        let taker = format!("input `{name}` of model `{}`", member.table.name.value);
        let holds = |all: RangeInclusive<i64>| {
            signal.dtype.range().is_some_and(|some| all.contains(some.start()) && all.contains(some.end()))
        };
        if !dtype.range().is_none_or(holds) {
            let problem = from.problem(format!(
                "{taker} takes integers or booleans of a type that `{}` is not",
                from.value
            ));
            return Err(
                problem.help("leave that input live, with no `feed` and no `shape`, or pin it with `const`")
            );
        }
        let asked = member.table.request.shapes.iter().find(|(key, _)| key.value == *name);
        let fixed = member.bound.get(name).map(|(shape, _)| shape).or(asked.map(|(_, shape)| &shape.value));
        let Some(wanted) = fixed.map(|shape| pattern(shape)).or_else(|| input.shape.clone()) else {
            return Ok(signal.value.clone());
        };
        let Some(shape) = fit(&wanted, found).or_else(|| flattened(&wanted, found)) else {
            let (count, found, wanted) = (signal.value.elements(), shape_text(found), pattern_text(&wanted));
            let problem =
                from.problem(format!("`{}` has shape {found}, and {taker} takes {wanted}", from.value));
            return Err(problem.help(format!(
                "it has {count} elements; if that is right, order them with a \"reshape\" or \"transpose\" stage"
            )));
        };
        self.program.graph.reshape(&signal.value, &shape).map_err(about("signal", from))
    }
}

/// The shape of a flat input that takes all the elements of a signal.
fn flattened(wanted: &[Option<usize>], found: &[usize]) -> Option<Vec<usize>> {
    let shape: Vec<usize> = wanted.iter().map(|size| size.unwrap_or(1)).collect();
    (squeeze(&shape).len() == 1 && elements(&shape) == elements(found)).then_some(shape)
}
