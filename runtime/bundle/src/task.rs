//! An app's tasks, and the signals that they hand each other.
//!
//! Tasks are numbered from the fastest. Task 0 is the main one: it has the app's own settings, gives all its outputs,
//! and has whatever no other lists. Each task is itself an app of one task, which [`App::task`] describes, and that is
//! all that its sensors, its plan and its step ever see.
//!
//! In the app's rows of inputs and of state, those of the tasks lie end to end.

use serde::{Deserialize, Serialize};
use tickwell_tick::{FaultPolicy, OnStaleResult};

use crate::device::{Clock, Devices, Sensor};
use crate::devices::default_timeout_ns;
use crate::{App, Dtype, Input, Meaning, Output, Port, State, TickSettings, limits};

/// The name of task 0.
pub const MAIN_TASK: &str = "main";

/// A task beside the main one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// Its name in the manifest.
    pub name: String,
    /// The app's inputs that are sampled on its clock.
    pub inputs: Vec<String>,
    /// The app's state that it keeps.
    pub state: Vec<String>,
    /// The app's memories that it asks.
    pub memories: Vec<String>,
    /// Pacing and scheduling. It always has a period.
    pub tick: TickSettings,
    /// What follows a rejected tick.
    pub fault: FaultPolicy,
    /// What releases its ticks.
    pub clock: Clock,
    /// The age beyond which its result is stale.
    pub stale_after_ns: Option<u64>,
    /// What follows then.
    pub on_stale: OnStaleResult,
}

/// All that one task reads of another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Handover {
    /// The task that gives.
    pub from: usize,
    /// The task that reads.
    pub to: usize,
    /// The reader's input for the result's age: one `f32`, in seconds.
    pub age: Port,
    /// Its input for the number of the tick that gave the result: one `i64`, which is -1 while there is none.
    pub tick: Port,
    /// What the result holds.
    pub signals: Vec<Handed>,
}

/// A signal that passes from one task's plan to another's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Handed {
    /// As an output of the task that gives it.
    pub output: Output,
    /// Where it lies among the reader's inputs.
    pub offset: usize,
    /// Whether the reader cannot tick without it, since it computes on it and there is no safe value.
    pub is_needed: bool,
}

impl Handed {
    /// As an input of the task that reads it.
    pub fn input(&self) -> Port {
        Port { offset: self.offset, ..self.output.port.clone() }
    }
}

/// Where a task's part of the app's rows starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bases {
    /// In the row of inputs.
    pub input: usize,
    /// In the row of state.
    pub state: usize,
}

impl App {
    /// How many tasks it has, the main one included.
    pub fn task_count(&self) -> usize {
        1 + self.tasks.len()
    }

    /// The description of task `index`, unless that is the main one.
    pub fn other_task(&self, index: usize) -> Option<&Task> {
        self.tasks.get(index.checked_sub(1)?)
    }

    /// The name of task `index`.
    pub fn task_name(&self, index: usize) -> &str {
        self.other_task(index).map_or(MAIN_TASK, |task| &task.name)
    }

    /// The task on whose clock an input is sampled.
    pub fn task_of_input(&self, name: &str) -> usize {
        self.owner(name, |task| &task.inputs)
    }

    /// The task that asks a memory.
    pub fn task_of_memory(&self, name: &str) -> usize {
        self.owner(name, |task| &task.memories)
    }

    fn owner(&self, name: &str, list: fn(&Task) -> &Vec<String>) -> usize {
        self.tasks.iter().position(|task| list(task).iter().any(|own| own == name)).map_or(0, |at| at + 1)
    }

    fn inputs_of(&self, index: usize) -> impl Iterator<Item = &Input> {
        self.inputs.iter().filter(move |input| self.task_of_input(&input.port.name) == index)
    }

    fn state_of(&self, index: usize) -> impl Iterator<Item = &State> {
        self.state.iter().filter(move |state| self.owner(&state.port.name, |task| &task.state) == index)
    }

    /// Where the ports of task `index` start in the app's rows.
    pub fn bases(&self, index: usize) -> Bases {
        let first = |least: Option<usize>| least.filter(|_| index > 0).unwrap_or(0);
        Bases {
            input: first(self.inputs_of(index).map(|input| input.port.offset).min()),
            state: first(self.state_of(index).map(|state| state.port.offset).min()),
        }
    }

    /// The age beyond which a result of task `index` is stale, and what follows then.
    pub fn staleness(&self, index: usize) -> (u64, OnStaleResult) {
        let task = self.other_task(index);
        let tick = task.map_or(self.tick, |task| task.tick);
        let usual_ns = default_timeout_ns(tick.period_ns.max(tick.budget_ns));
        let stale_ns = task.and_then(|task| task.stale_after_ns).unwrap_or(usual_ns);
        (stale_ns, task.map(|task| task.on_stale).unwrap_or_default())
    }

    /// Task `index` as its sensors and recordings see it: an app with only its own inputs, state and devices.
    pub fn task(&self, index: usize) -> Self {
        let (mut app, bases) = (self.clone(), self.bases(index));
        (app.tasks, app.handovers) = Default::default();
        app.inputs = self.inputs_of(index).cloned().collect();
        app.inputs.iter_mut().for_each(|input| input.port.offset -= bases.input);
        let others = self.inputs.iter().map(|input| &input.port.name);
        app.unread.extend(others.filter(|name| self.task_of_input(name) != index).cloned());
        app.state = self.state_of(index).cloned().collect();
        app.state.iter_mut().for_each(|state| state.port.offset -= bases.state);
        app.memories.retain(|memory| self.task_of_memory(&memory.name) == index);
        let sensors = self.devices.sensors.iter().filter(|sensor| sensor.task == index);
        app.devices.sensors = sensors.map(|sensor| Sensor { task: 0, ..sensor.clone() }).collect();
        if let Some(Task { name, tick, fault, clock, .. }) = self.other_task(index) {
            (app.name, app.tick, app.fault) = (format!("{}/{name}", self.name), *tick, *fault);
            app.devices = Devices { clock: clock.clone(), actuators: Vec::new(), ..app.devices };
            (app.outputs, app.modes) = Default::default();
        }
        app
    }

    /// The same as its plan sees it. What it reads of other tasks follows its inputs, and what it gives them its outputs.
    pub fn planned(&self, index: usize) -> Self {
        let mut app = self.task(index);
        for handover in &self.handovers {
            if handover.to == index {
                let stamps = [handover.age.clone(), handover.tick.clone()];
                let ports = stamps.into_iter().chain(handover.signals.iter().map(Handed::input));
                app.inputs.extend(ports.map(|port| Input { port, range: None, meaning: Meaning::default() }));
            }
            for Handed { output, .. } in handover.signals.iter().filter(|_| handover.from == index) {
                if !app.outputs.contains(output) {
                    app.outputs.push(output.clone());
                }
            }
        }
        app
    }

    /// The task that sensor `index` feeds, as [`Self::planned`] gives it, and the sensor's number there.
    pub fn sensor_in_task(&self, index: usize) -> (Self, usize) {
        let task = self.devices.sensors[index].task;
        (
            self.planned(task),
            self.devices.sensors[..index].iter().filter(|sensor| sensor.task == task).count(),
        )
    }
}

/// Checks how the tasks fit together. Each is then checked against its own plan.
pub(crate) fn check(app: &App) -> Result<(), String> {
    let count = app.task_count();
    if count > limits::TASKS {
        return Err(format!("an app has at most {} tasks", limits::TASKS));
    }
    let mut faster = (MAIN_TASK, app.tick.period_ns);
    for (index, Task { name, tick, stale_after_ns, .. }) in app.tasks.iter().enumerate() {
        let is_plain = name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_' || c == b'-');
        if !is_plain || !(1..=64).contains(&name.len()) || (0..=index).any(|at| app.task_name(at) == name) {
            return Err(
                "a task needs a name of its own, of 1 to 64 ASCII letters, digits, `_` and `-`".into()
            );
        }
        if faster.1.zip(tick.period_ns).is_none_or(|(faster_ns, period_ns)| period_ns < faster_ns) {
            return Err(format!("task `{}` needs a rate no lower than that of task `{name}`", faster.0));
        }
        if stale_after_ns.is_some_and(|ns| !limits::PERIOD_NS.contains(&ns)) {
            return Err(format!("`stale_after` of task `{name}` must be from 1 µs to a day"));
        }
        faster = (name, tick.period_ns);
    }
    let is_scalar = |port: &Port, dtype| port.dtype == dtype && port.elements() == 1;
    let is_sound = |Handover { from, to, age, tick, signals }: &Handover| {
        let has_ends = from != to && *from.max(to) < count;
        let is_private = signals.iter().all(|handed| !app.outputs.contains(&handed.output));
        has_ends && is_private && is_scalar(age, Dtype::F32) && is_scalar(tick, Dtype::I64)
    };
    // A store holds the pages of the tasks' memories end to end.
    let is_in_order = app.memories.is_sorted_by_key(|memory| app.task_of_memory(&memory.name));
    let has_tasks = app.devices.sensors.iter().all(|sensor| sensor.task < count);
    if app.handovers.iter().all(is_sound) && is_in_order && has_tasks {
        Ok(())
    } else {
        Err("its tasks do not fit together".into())
    }
}
