//! Lowers each of an app's tasks to a program of its own.
//!
//! A signal that one task reads of another becomes an output of that one's program and an input of its own. Those
//! follow the app's own ports, so a task's row starts as its part of the app's row does.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use tickwell_bundle::units::Dimension;
use tickwell_bundle::{App, Dtype, Handed, Handover, Modes, Output, Port, Task, Values};
use tickwell_plan::LANES;

use super::assignment::Assignment;
use super::lowering::Lowering;
use super::wiring::{Source, Step, Wiring};
use super::{modes, ports};
use crate::graph::Value;
use crate::problem::{At, Problem};
use crate::program::Program;
use crate::stages::Signal;

/// What one task reads of another.
struct Link {
    age: Port,
    tick: Port,
    /// Each signal, with the reader's input for it, and a step that computes on it if one does.
    signals: BTreeMap<Source, (Port, Option<At<String>>)>,
}

/// An app whose tasks have all been lowered.
pub(super) struct Tasks<'a> {
    wiring: &'a Wiring<'a>,
    assignment: Assignment<'a>,
    lowerings: Vec<Lowering<'a>>,
    /// How many of each task's inputs are the app's.
    own_inputs: Vec<usize>,
    /// By the task that gives, and the one that reads.
    links: BTreeMap<(usize, usize), Link>,
}

impl<'a> Tasks<'a> {
    pub fn lower(wiring: &'a Wiring<'a>) -> Result<Self, Problem> {
        let (assignment, count) = (Assignment::new(wiring)?, 1 + wiring.manifest.tasks.len());
        let mut lowerings: Vec<_> = (0..count).map(|_| Lowering::new(wiring)).collect();
        for (task, lowering) in lowerings.iter_mut().enumerate() {
            let tick = assignment.table(task).map_or(&wiring.manifest.tick, |table| &table.settings.tick);
            lowering.program.period_ns = tick.period_ns;
        }
        for (index, inlet) in wiring.inputs.iter().enumerate() {
            lowerings[assignment.of(Source::Input(index))].input(index, inlet)?;
        }
        let own_inputs = lowerings.iter().map(|lowering| lowering.program.inputs.len()).collect();
        wiring.manifest.modes.iter().try_for_each(|_| modes::receive(&mut lowerings[0]))?;
        let mut tasks = Self { wiring, assignment, lowerings, own_inputs, links: BTreeMap::new() };
        (1..count).try_for_each(|from| tasks.link(from, 0))?;
        for &step in &wiring.order {
            tasks.supply(step)?;
            tasks.lowerings[tasks.assignment.of_step(step)].step(step)?;
        }
        // A `previous` stage may have come before its source.
        wiring.order.iter().try_for_each(|&step| tasks.supply(step))?;
        tasks.lowerings.iter_mut().try_for_each(Lowering::close_loops)?;
        for (name, source) in &wiring.outputs {
            tasks.hand_over(*source, 0, name, false)?;
            tasks.lowerings[0].output(name, *source)?;
        }
        if let Some(table) = &wiring.manifest.modes {
            wiring.watched.iter().try_for_each(|&(name, source)| tasks.hand_over(source, 0, name, true))?;
            modes::give((wiring, &tasks.assignment), table, &mut tasks.lowerings[0])?;
        }
        for (&(from, _), link) in &tasks.links {
            for (source, (port, _)) in &link.signals {
                if tasks.lowerings[from].program.outputs.iter().all(|output| output.name != port.name) {
                    tasks.lowerings[from].output(&At::option(port.name.clone()), *source)?;
                }
            }
        }
        Ok(tasks)
    }

    /// Gives a step's task whatever the step reads of other tasks, as far as that has been lowered.
    fn supply(&mut self, step: Step) -> Result<(), Problem> {
        let (wiring, to) = (self.wiring, self.assignment.of_step(step));
        wiring.needs(step).try_for_each(|source| self.hand_over(source, to, wiring.name(step), true))
    }

    /// Makes a signal known in task `to`, for a `reader` that computes on it or else is an output.
    fn hand_over(
        &mut self,
        source: Source,
        to: usize,
        reader: &At<String>,
        computes: bool,
    ) -> Result<(), Problem> {
        let from = self.assignment.of(source);
        match source {
            Source::Age(_) | Source::Tick(_) if from == to => {
                let (name, task) = (self.wiring.signal_name(source), self.assignment.name(to));
                return Err(reader.problem(format!("`{name}` is for tasks other than `{task}` to read")));
            }
            Source::Age(_) | Source::Tick(_) => return self.link(from, to),
            _ if from == to || !self.lowerings[from].signals.contains_key(&source) => return Ok(()),
            // Every task has the main one's constants from its first tick.
            Source::Stage(_) if from == 0 && self.lowerings[0].signal(source)?.constant.is_some() => {
                let signal = self.lowerings[0].signal(source)?;
                let (graph, values) = (&mut self.lowerings[to].program.graph, signal.constant.clone());
                let value = graph.constant(signal.value.shape(), values.unwrap_or_default())?;
                self.lowerings[to].receive(source, Signal { value, ..signal });
                return Ok(());
            }
            Source::Input(index) => self.assignment.check_handed_input(index, reader, to)?,
            _ => {}
        }
        self.link(from, to)?;
        let signals = &mut self.links.get_mut(&(from, to)).expect("it was just made").signals;
        let (_, step) = match signals.entry(source) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let name = format!("{}/{}", self.assignment.name(from), self.wiring.signal_name(source));
                let signal = self.lowerings[from].signal(source)?;
                let (value, port) =
                    input(&mut self.lowerings[to].program, &name, signal.dtype, signal.value.shape())?;
                // A view is made of values in the other task's graph.
                self.lowerings[to].receive(source, Signal { value, view: None, constant: None, ..signal });
                new.insert((port, None))
            }
        };
        *step = step.take().or(computes.then(|| reader.clone()));
        Ok(())
    }

    /// Gives task `to` the age and the number of the results of task `from`, unless it has them.
    fn link(&mut self, from: usize, to: usize) -> Result<(), Problem> {
        if self.links.contains_key(&(from, to)) {
            return Ok(());
        }
        let mut stamp = |source, dtype, unit| {
            let (value, port) =
                input(&mut self.lowerings[to].program, &self.wiring.signal_name(source), dtype, &[1])?;
            self.lowerings[to].receive(source, Signal { dtype, unit, ..Signal::derived(value, [].iter()) });
            Ok::<_, Problem>(port)
        };
        let age = stamp(Source::Age(from), Dtype::F32, Some(Dimension::Time.si()))?;
        let tick = stamp(Source::Tick(from), Dtype::I64, None)?;
        self.links.insert((from, to), Link { age, tick, signals: BTreeMap::new() });
        Ok(())
    }

    pub fn programs(&mut self) -> impl Iterator<Item = &mut Program> {
        self.lowerings.iter_mut().map(|lowering| &mut lowering.program)
    }

    /// The signal from each source, in some task that has it.
    pub fn signals(&self) -> BTreeMap<Source, Signal> {
        self.lowerings.iter().flat_map(|lowering| lowering.signals.clone()).collect()
    }

    /// The app's inputs, outputs and state, as they lie in its rows.
    pub fn ports(&self) -> [Vec<Port>; 3] {
        let programs = || self.lowerings.iter().map(|lowering| &lowering.program);
        [
            end_to_end(programs().zip(&self.own_inputs).map(|(program, &own)| &program.inputs[..own])),
            self.lowerings[0].program.outputs[..self.wiring.outputs.len()].to_vec(),
            end_to_end(programs().map(|program| &program.state[..])),
        ]
    }

    /// The description of each task beside the main one.
    pub fn describe(&self) -> Vec<Task> {
        let names = |ports: &[Port]| ports.iter().map(|port| port.name.clone()).collect();
        let tasks = self.wiring.manifest.tasks.iter().zip(&self.lowerings[1..]).zip(&self.own_inputs[1..]);
        let described = tasks.map(|((table, Lowering { program, .. }), &own)| Task {
            inputs: names(&program.inputs[..own]),
            state: names(&program.state),
            memories: program.memories.iter().map(|(memory, _)| memory.name.clone()).collect(),
            ..table.settings.clone()
        });
        described.collect()
    }

    /// The life cycle of `app`, if it has one.
    pub fn modes(&self, app: &App) -> Result<Option<Modes>, Problem> {
        let describe =
            |table| modes::describe((self.wiring, &self.assignment), table, &self.lowerings[0], app);
        self.wiring.manifest.modes.as_ref().map(describe).transpose()
    }

    /// Tells `app` what its tasks read of each other, and gives each of those signals as its own task gives it.
    pub fn connect(&self, app: &mut App) -> Result<Vec<(Output, Source)>, Problem> {
        self.check_safe_keys()?;
        let mut all = Vec::new();
        for (&(from, to), Link { age, tick, signals }) in &self.links {
            let mut handed = Vec::new();
            for (&source, (input, step)) in signals {
                let output = self.given(source, &input.name, &app.outputs)?;
                let needs = step.as_ref().filter(|_| output.safe.is_none());
                if let Some(step) = needs.filter(|_| from > to) {
                    return Err(self.lacks_safe(source, step));
                }
                all.push((output.clone(), source));
                handed.push(Handed { output, offset: input.offset, is_needed: needs.is_some() });
            }
            app.handovers.push(Handover { from, to, age: age.clone(), tick: tick.clone(), signals: handed });
        }
        Ok(all)
    }

    /// A signal as the output `name` of its own task. If the app gives it too, it has that output's safe value and
    /// range, so that a bad value is its own task's fault.
    fn given(&self, source: Source, name: &str, outputs: &[Output]) -> Result<Output, Problem> {
        let from = self.assignment.of(source);
        let port = self.lowerings[from].program.outputs.iter().find(|port| port.name == name);
        let port = port.expect("each handed signal was made an output").clone();
        let mut given = Output { port, safe: None, range: None, meaning: Default::default() };
        let Some(table) = self.assignment.table(from) else { return Ok(given) };
        let mut stated = table.safe.iter().filter(|(key, _)| self.wiring.resolve(key).ok() == Some(source));
        given.safe = stated.next().map(|(_, safe)| ports::safe_values(&given.port, safe)).transpose()?;
        for (output, (name, _)) in
            outputs.iter().zip(&self.wiring.outputs).filter(|(_, (_, own))| *own == source)
        {
            let differs =
                |(a, b): (&Values, &Values)| (0..output.port.elements()).any(|at| a.at(at) != b.at(at));
            given.safe = given.safe.or(output.safe.clone());
            given.range = given.range.or(output.range.clone());
            given.meaning = output.meaning.clone();
            if given.safe.as_ref().zip(output.safe.as_ref()).is_some_and(differs) {
                let problem = name.problem(format!("the signal behind `{}` has two safe values", name.value));
                return Err(problem.help("state it here alone, and the other tasks read that too"));
            }
        }
        Ok(given)
    }

    fn lacks_safe(&self, source: Source, step: &At<String>) -> Problem {
        let (name, task) =
            (self.wiring.signal_name(source), self.assignment.name(self.assignment.of(source)));
        step.problem(format!("`{}` reads `{name}` of the slower task `{task}`, and never waits for it", step.value))
            .help(format!(
                "say what it reads while there is no fresh result, as in safe = {{ \"{name}\" = 0 }} under [task.{task}]"
            ))
    }

    /// Each key under a task's `safe` must be a signal that it hands over.
    fn check_safe_keys(&self) -> Result<(), Problem> {
        for (task, table) in (1..).zip(&self.wiring.manifest.tasks) {
            for (key, _) in &table.safe {
                let source = self.wiring.resolve(key)?;
                let mut own = self.links.iter().filter(|((from, _), _)| *from == task);
                if !own.any(|(_, link)| link.signals.contains_key(&source)) {
                    let (name, task) = (&key.value, &table.name.value);
                    let problem = key.problem(format!("no other task reads `{name}` of task `{task}`"));
                    return Err(problem.help("remove it, or see to the task's `runs`"));
                }
            }
        }
        Ok(())
    }
}

/// One more input of a program, as a value and as a port.
fn input(program: &mut Program, name: &str, dtype: Dtype, shape: &[usize]) -> Result<(Value, Port), Problem> {
    let value = program.input(name, dtype, shape)?;
    Ok((value, program.inputs.last().expect("it was just added").clone()))
}

/// The ports of several rows, as those of one. Each row starts on a cache line.
fn end_to_end<'p>(rows: impl Iterator<Item = &'p [Port]>) -> Vec<Port> {
    let mut all: Vec<Port> = Vec::new();
    for row in rows {
        let base = all.last().map_or(0, |last| last.words().end).next_multiple_of(LANES);
        all.extend(row.iter().map(|port| Port { offset: base + port.offset, ..port.clone() }));
    }
    all
}
