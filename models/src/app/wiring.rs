//! Joins inputs, stages, models and outputs by the names of their signals, and finds their order.
//!
//! Once a [`Wiring`] exists, every name is resolved, every stage is used, and there is no cycle.

use std::collections::{BTreeMap, BTreeSet};

use tickwell_bundle::text::{quoted, suggest};
use tickwell_bundle::{Dtype, MAIN_TASK, Quantity};

use super::bind::Feed;
use super::member::Member;
use super::modes;
use crate::manifest::{Manifest, PortTable, needs_modes};
use crate::problem::{At, Problem};
use crate::stages::Kind;

/// Where a signal comes from, by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Input(usize),
    Stage(usize),
    /// One of the further results of a stage.
    Part {
        stage: usize,
        part: usize,
    },
    Output {
        model: usize,
        output: usize,
    },
    /// The age of a task's latest result, and the number of the tick that gave it.
    Age(usize),
    Tick(usize),
    /// One of the life cycle's signals.
    Mode(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Stage(usize),
    Model(usize),
}

/// An input of the app.
pub(super) struct Inlet {
    pub name: At<String>,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
}

pub(super) struct Wiring<'a> {
    pub manifest: &'a Manifest,
    pub members: &'a [Member<'a>],
    pub inputs: Vec<Inlet>,
    pub outputs: Vec<(At<String>, Source)>,
    /// What each step reads: a stage in the order of its `from`, and a model in that of its `feeds`.
    pub reads: BTreeMap<Step, Vec<Source>>,
    /// For a step that runs only on some ticks, the signal that says which.
    pub whens: BTreeMap<Step, Source>,
    /// What the life cycle watches.
    pub watched: Vec<(&'a At<String>, Source)>,
    /// Each step comes after those that it reads during the same tick.
    pub order: Vec<Step>,
}

impl Source {
    pub fn step(self) -> Option<Step> {
        match self {
            Self::Input(_) | Self::Age(_) | Self::Tick(_) | Self::Mode(_) => None,
            Self::Stage(stage) | Self::Part { stage, .. } => Some(Step::Stage(stage)),
            Self::Output { model, .. } => Some(Step::Model(model)),
        }
    }
}

impl<'a> Wiring<'a> {
    pub fn new(manifest: &'a Manifest, members: &'a [Member<'a>]) -> Result<Self, Problem> {
        let inputs = inlets(manifest, members)?;
        let mut wiring = Self {
            manifest,
            members,
            inputs,
            outputs: Vec::new(),
            reads: BTreeMap::new(),
            whens: BTreeMap::new(),
            watched: Vec::new(),
            order: Vec::new(),
        };
        modes::check_absent(&wiring)?;
        let watched = manifest.watched().map(|name| Ok((name, wiring.resolve(name)?)));
        wiring.watched = watched.collect::<Result<_, Problem>>()?;
        for (index, stage) in manifest.stages.iter().enumerate() {
            let sources = stage.from.iter().map(|name| wiring.resolve(name)).collect::<Result<_, _>>()?;
            wiring.reads.insert(Step::Stage(index), sources);
        }
        for (index, member) in members.iter().enumerate() {
            let sources = member.feeds.values().map(|name| wiring.resolve(name)).collect::<Result<_, _>>()?;
            wiring.reads.insert(Step::Model(index), sources);
        }
        let whens = wiring.reads.keys().filter_map(|&step| Some((step, wiring.when(step)?)));
        wiring.whens =
            whens.map(|(step, name)| Ok((step, wiring.resolve(name)?))).collect::<Result<_, Problem>>()?;
        wiring.outputs = wiring.outlets()?;
        let mut order = Vec::new();
        wiring.reads.keys().try_for_each(|&step| wiring.place(step, &mut Vec::new(), &mut order))?;
        wiring.order = order;
        wiring.check_use()?;
        Ok(wiring)
    }

    /// A step's `when`, as it is written.
    pub fn when(&self, step: Step) -> Option<&'a At<String>> {
        match step {
            Step::Stage(stage) => self.manifest.stages[stage].when.as_ref(),
            Step::Model(model) => self.members[model].table.when.as_ref(),
        }
    }

    /// All that a step reads, with its `when`.
    pub fn needs(&self, step: Step) -> impl Iterator<Item = Source> {
        self.reads[&step].iter().chain(self.whens.get(&step)).copied()
    }

    fn needed(&self) -> impl Iterator<Item = Source> {
        let watched = self.watched.iter().map(|(_, source)| *source);
        self.reads.keys().flat_map(|&step| self.needs(step)).chain(watched)
    }

    /// For a signal that is held between the ticks that compute it: its step, and its name in full.
    pub fn held(&self, source: Source) -> Option<(Step, String)> {
        let step = source.step().filter(|step| self.whens.contains_key(step))?;
        // A `previous` stage is state already.
        let is_state =
            matches!(step, Step::Stage(at) if matches!(self.manifest.stages[at].kind, Kind::Previous { .. }));
        (!is_state).then(|| (step, self.signal_name(source)))
    }

    /// A signal's name in full.
    pub fn signal_name(&self, source: Source) -> String {
        match source {
            Source::Input(input) => self.inputs[input].name.value.clone(),
            Source::Stage(stage) => self.manifest.stages[stage].name.value.clone(),
            Source::Output { model, output } => {
                let Member { table, outputs, .. } = &self.members[model];
                format!("{}.{}", table.name.value, outputs[output].name)
            }
            _ => self
                .parts()
                .chain(self.stamps())
                .find(|(own, _)| *own == source)
                .map(|(_, name)| name)
                .unwrap_or_default(),
        }
    }

    /// What each task says of its results, with their names, if there are several tasks. Then the life cycle's signals.
    fn stamps(&self) -> impl Iterator<Item = (Source, String)> {
        let others = self.manifest.tasks.iter().map(|task| task.name.value.as_str());
        let tasks = (!self.manifest.tasks.is_empty()).then_some(MAIN_TASK).into_iter().chain(others);
        let stamps = tasks.enumerate().flat_map(|(task, name)| {
            [(Source::Age(task), format!("{name}.age")), (Source::Tick(task), format!("{name}.tick"))]
        });
        let modes = self.manifest.modes.iter().flat_map(|_| modes::SIGNALS.into_iter().enumerate());
        stamps.chain(modes.map(|(index, name)| (Source::Mode(index), name.into())))
    }

    /// Every output of every model.
    fn results(&self) -> impl Iterator<Item = (Source, &'a Member<'a>, &'a str)> {
        self.members.iter().enumerate().flat_map(|(model, member)| {
            let names = member.outputs.iter().map(|output| output.name.as_str()).enumerate();
            names.map(move |(output, name)| (Source::Output { model, output }, member, name))
        })
    }

    /// The further results of every stage that has any, with their names.
    fn parts(&self) -> impl Iterator<Item = (Source, String)> {
        let stages = self.manifest.stages.iter().enumerate();
        stages.flat_map(|(stage, owner)| {
            let named =
                move |(part, name)| (Source::Part { stage, part }, format!("{}.{name}", owner.name.value));
            owner.kind.parts().iter().enumerate().map(named)
        })
    }

    pub fn resolve(&self, name: &At<String>) -> Result<Source, Problem> {
        let (stages, wanted) = (&self.manifest.stages, name.value.as_str());
        let input = self.inputs.iter().position(|input| input.name.value == wanted).map(Source::Input);
        let stage = stages.iter().position(|stage| stage.name.value == wanted).map(Source::Stage);
        let in_full = |member: &Member<'_>, output: &str| format!("{}.{output}", member.table.name.value);
        let qualified = || self.results().find(|(_, member, output)| in_full(member, output) == wanted);
        let part = self.parts().find(|(_, name)| name == wanted).map(|(source, _)| source);
        let stamp = self.stamps().find(|(_, name)| name == wanted).map(|(source, _)| source);
        match (input.or(stage).or(part).or_else(|| Some(qualified()?.0)), stamp) {
            (Some(_), Some(Source::Mode(_))) => {
                return Err(name
                    .problem(format!("the life cycle has a `{wanted}` too"))
                    .help("rename this one"));
            }
            (None, None) if modes::SIGNALS.contains(&wanted) => {
                return Err(needs_modes(name, &format!("`{wanted}`")));
            }
            (Some(_), Some(_)) => {
                return Err(name.problem(format!("a task has a `{wanted}` too")).help("rename the task"));
            }
            (Some(source), None) | (None, Some(source)) => return Ok(source),
            (None, None) => {}
        }
        let bare: Vec<_> = self.results().filter(|(.., output)| *output == wanted).collect();
        if let [(source, ..)] = bare[..] {
            return Ok(source);
        }
        if !bare.is_empty() {
            let names: Vec<String> = bare.iter().map(|(_, member, output)| in_full(member, output)).collect();
            let problem = name.problem(format!("several models have an output `{wanted}`"));
            return Err(problem.help(format!("name one of {}", quoted(names.iter().map(String::as_str)))));
        }
        let own = self.inputs.iter().map(|input| &input.name).chain(stages.iter().map(|stage| &stage.name));
        let results = self.results().map(|(_, member, output)| match wanted.contains('.') {
            true => in_full(member, output),
            false => output.to_owned(),
        });
        let results = results.chain(self.parts().chain(self.stamps()).map(|(_, name)| name));
        let known: Vec<String> = own.map(|name| name.value.clone()).chain(results).collect();
        let help = suggest(wanted, "signals", known.iter().map(String::as_str));
        Err(name.problem(format!("no input, stage or model gives `{wanted}`")).help(help))
    }

    /// The models' outputs that nothing else takes or that a table names, and then the other tables.
    fn outlets(&self) -> Result<Vec<(At<String>, Source)>, Problem> {
        let (mut kept, mut others) = (BTreeSet::new(), Vec::new());
        let public = || self.results().filter(|(_, member, output)| !member.feeds_state(output));
        for PortTable { name, from, .. } in &self.manifest.outputs {
            let own = public().find(|(_, member, output)| format!("{}{output}", member.prefix) == name.value);
            let is_stage = self.manifest.stages.iter().any(|stage| stage.name.value == name.value)
                || self.parts().chain(self.stamps()).any(|(_, part)| part == name.value);
            match (from, own) {
                (Some(from), _) => others.push((name.clone(), self.resolve(from)?)),
                (None, Some((source, ..))) if !is_stage => _ = kept.insert(source),
                // A table that names nothing is reported once the app's ports are known.
                (None, _) => {
                    let fits = |source: &Source| is_stage || public().any(|(other, ..)| other == *source);
                    others.extend(self.resolve(name).ok().filter(fits).map(|source| (name.clone(), source)));
                }
            }
        }
        let read: BTreeSet<Source> = self.needed().chain(others.iter().map(|(_, source)| *source)).collect();
        let own = public().filter(|(source, ..)| kept.contains(source) || !read.contains(source));
        let own =
            own.map(|(source, member, output)| (At::option(format!("{}{output}", member.prefix)), source));
        Ok(own.chain(others).collect())
    }

    /// The shape of a `previous` stage, if that is known before its source is computed.
    pub fn known_ahead(&self, stage: usize) -> Option<Vec<usize>> {
        match (&self.manifest.stages[stage].kind, *self.reads[&Step::Stage(stage)].first()?) {
            (Kind::Previous { shape: Some(shape) }, _) => Some(shape.0.value.clone()),
            (Kind::Previous { .. }, Source::Output { model, output }) => {
                self.members[model].outputs[output].shape.as_ref()?.iter().copied().collect()
            }
            _ => None,
        }
    }

    pub fn name(&self, step: Step) -> &'a At<String> {
        match step {
            Step::Stage(stage) => &self.manifest.stages[stage].name,
            Step::Model(model) => &self.members[model].table.name,
        }
    }

    /// Appends `step` after all that it waits for. The manifest's limits bound the depth.
    fn place(&self, step: Step, waiting: &mut Vec<Step>, order: &mut Vec<Step>) -> Result<(), Problem> {
        if order.contains(&step) {
            return Ok(());
        }
        if let Some(start) = waiting.iter().position(|&other| other == step) {
            return Err(self.cycle(&waiting[start..]));
        }
        if !matches!(step, Step::Stage(stage) if self.known_ahead(stage).is_some()) {
            waiting.push(step);
            let mut earlier = self.needs(step).filter_map(Source::step);
            earlier.try_for_each(|earlier| self.place(earlier, waiting, order))?;
            waiting.pop();
        }
        order.push(step);
        Ok(())
    }

    /// Each of `steps` reads the next, and the last reads the first.
    fn cycle(&self, steps: &[Step]) -> Problem {
        let is_previous = |step: &&Step| match **step {
            Step::Stage(at) => matches!(self.manifest.stages[at].kind, Kind::Previous { .. }),
            Step::Model(_) => false,
        };
        if let Some(name) = steps.iter().find(is_previous).map(|&step| self.name(step)) {
            let problem =
                name.problem(format!("stage `{}` closes a loop, so its shape is not known", name.value));
            return problem.help("add it, as in shape = [12]");
        }
        let along = steps[..1].iter().chain(steps.iter().rev());
        let names: Vec<&str> = along.map(|&step| self.name(step).value.as_str()).collect();
        let problem =
            self.name(steps[0]).problem(format!("the signals form a cycle: {}", names.join(" -> ")));
        problem.help("to use the value of the tick before, put a stage of kind \"previous\" in the loop")
    }

    /// These steps, and all that they read on this tick or an earlier one.
    pub fn upstream(&self, steps: impl Iterator<Item = Step>) -> BTreeSet<Step> {
        let (mut pending, mut found): (Vec<Step>, _) = (steps.collect(), BTreeSet::new());
        while let Some(step) = pending.pop() {
            if found.insert(step) {
                pending.extend(self.needs(step).filter_map(Source::step));
            }
        }
        found
    }

    fn check_use(&self) -> Result<(), Problem> {
        let watched = || self.watched.iter().map(|(_, source)| *source);
        let given = || self.outputs.iter().map(|(_, source)| *source).chain(watched());
        let used =
            self.upstream(given().filter_map(Source::step).chain((0..self.members.len()).map(Step::Model)));
        // The last of a chain is the one that lacks a reader.
        if let Some(name) = self.order.iter().rfind(|step| !used.contains(step)).map(|&step| self.name(step))
        {
            let help = "name it in a model's `feed`, or in the `from` of a stage or an output; or remove it";
            return Err(name.problem(format!("nothing uses stage `{}`", name.value)).help(help));
        }
        let read: BTreeSet<Source> = self.needed().chain(given()).collect();
        match self.inputs.iter().enumerate().find(|(index, _)| !read.contains(&Source::Input(*index))) {
            None => Ok(()),
            Some((_, Inlet { name, .. })) => Err(name
                .problem(format!("nothing uses input `{}`", name.value))
                .help("name it in a model's `feed`, or in the `from` of a stage; or remove it")),
        }
    }
}

/// The models' own live inputs, and then those that only the manifest declares.
fn inlets(manifest: &Manifest, members: &[Member<'_>]) -> Result<Vec<Inlet>, Problem> {
    let mut inlets: Vec<Inlet> = Vec::new();
    let has = |inlets: &[Inlet], name: &str| inlets.iter().any(|inlet| inlet.name.value == name);
    for Member { table, model, inputs, bound, .. } in members {
        for name in inputs.iter().map(|input| &input.name) {
            if let Some((shape, Feed::Live)) = bound.get(name).filter(|_| !has(&inlets, name)) {
                let dtype = model.input_type(name).map_err(|error| table.problem(error))?;
                inlets.push(Inlet { name: At::option(name.clone()), dtype, shape: shape.clone() });
            }
        }
    }
    let read = (manifest.stages.iter().flat_map(|stage| &stage.from))
        .chain(members.iter().flat_map(|member| member.feeds.values()))
        .chain(manifest.stages.iter().flat_map(|stage| &stage.when))
        .chain(manifest.models.iter().flat_map(|model| &model.when))
        .chain(manifest.watched())
        .chain(manifest.outputs.iter().flat_map(|output| &output.from));
    let read: BTreeSet<&str> = read.map(|name| name.value.as_str()).collect();
    for input @ PortTable { name, shape, .. } in &manifest.inputs {
        if manifest.stages.iter().any(|stage| stage.name.value == name.value) {
            return Err(name
                .problem(format!("`{}` is both an input and a stage", name.value))
                .help("rename one"));
        }
        if !has(&inlets, &name.value) && (shape.is_some() || read.contains(name.value.as_str())) {
            let dtype = if input.meaning.picture.is_some() { Dtype::U8 } else { Dtype::F32 };
            inlets.push(Inlet { name: name.clone(), dtype, shape: declared_shape(input)? });
        }
    }
    // A camera can lend its buffer as the end of a row.
    let is_picture =
        |name: &str| manifest.inputs.iter().any(|it| it.name.value == name && it.meaning.picture.is_some());
    inlets.sort_by_key(|inlet| is_picture(&inlet.name.value));
    Ok(inlets)
}

fn declared_shape(PortTable { name, shape, meaning, .. }: &PortTable) -> Result<Vec<usize>, Problem> {
    Ok(match (shape, meaning.columns.len(), meaning.quantity) {
        (Some(shape), ..) => shape.clone(),
        (None, columns @ 1.., _) => vec![columns],
        (.., Some(Quantity::Dt | Quantity::Age)) => vec![1],
        (.., Some(Quantity::Acceleration | Quantity::AngularRate | Quantity::MagneticField)) => vec![3],
        (.., Some(Quantity::Orientation)) => vec![4],
        _ => {
            let problem = name.problem(format!("input `{}` has no shape", name.value));
            return Err(problem.help("say what one tick brings, as in shape = [3]"));
        }
    })
}
