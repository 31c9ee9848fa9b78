//! Joins the main task's program to the life cycle, which the step decides.
//!
//! The program takes the mode as one more input, and gives what the life cycle watches as one more output. That holds
//! only 0 and 1, so a NaN in a guard's signal trips the guard, and does not merely have its tick rejected.

use std::collections::BTreeSet;

use tickwell_bundle::text::{shape_text, suggest};
use tickwell_bundle::{App, Dtype, Mode, Modes, Output, Port, Ramp};
use tickwell_plan::Op;
use tickwell_plan::format::Combine;

use super::assignment::Assignment;
use super::lowering::Lowering;
use super::ports::table;
use super::wiring::{Source, Step, Wiring};
use crate::constant::{Constant, Range};
use crate::graph::{Graph, Value};
use crate::manifest::{Check, Manifest, ModeTable, Test, needs_modes};
use crate::problem::{At, Problem};
use crate::stages::{Kind, Signal};

/// The names of [`Source::Mode`], in its order.
pub(super) const SIGNALS: [&str; 7] = [
    "mode.disarmed",
    "mode.ramping_in",
    "mode.running",
    "mode.stopped",
    "mode.armed",
    "mode.number",
    "mode.ramp",
];
const INPUT: &str = "mode/input";
const CHECKS: &str = "mode/checks";

/// Refuses what only an app with a life cycle can have, in one without.
pub(super) fn check_absent(wiring: &Wiring<'_>) -> Result<(), Problem> {
    let manifest = wiring.manifest;
    let stage = manifest.stages.iter().find(|stage| matches!(stage.kind, Kind::RampIn(_)));
    let output = manifest.outputs.iter().find(|output| output.has_ramp());
    match (&manifest.modes, stage.map(|stage| &stage.name).or(output.map(|output| &output.name))) {
        (None, Some(name)) => Err(needs_modes(name, &format!("the ramp of `{}`", name.value))),
        _ => Ok(()),
    }
}

/// Gives the main task the mode's signals.
pub(super) fn receive(main: &mut Lowering<'_>) -> Result<(), Problem> {
    let input = main.program.input(INPUT, Dtype::F32, &[2])?;
    let g = &mut main.program.graph;
    g.origin = INPUT.into();
    let (number, ramp) = (g.slice(&input, 0, 0..1)?, g.slice(&input, 0, 1..2)?);
    let is_in = Mode::ALL.iter().map(|&mode| g.binary_with(Op::Equal, &number, (mode as u8).into()));
    let mut values = is_in.collect::<Result<Vec<_>, _>>()?;
    let armed = g.binary(Op::Add, &values[Mode::RampingIn as usize], &values[Mode::Running as usize])?;
    values.extend([armed, number, ramp]);
    for (index, value) in values.into_iter().enumerate() {
        main.receive(Source::Mode(index), Signal::derived(value, [].iter()));
    }
    Ok(())
}

/// The tasks, beside the main one, without whose results the app cannot be armed.
fn needed_tasks(
    wiring: &Wiring<'_>,
    assignment: &Assignment<'_>,
    modes: &ModeTable,
) -> Result<BTreeSet<usize>, Problem> {
    let Manifest { tasks, outputs, .. } = wiring.manifest;
    let find = |name: &At<String>| {
        let names = || tasks.iter().map(|task| task.name.value.as_str());
        names().position(|task| task == name.value).map(|at| at + 1).ok_or_else(|| {
            name.problem(format!("there is no [task.{}]", name.value)).help(suggest(
                &name.value,
                "tasks",
                names(),
            ))
        })
    };
    if let Some(names) = &modes.needs {
        return names.iter().map(find).collect();
    }
    let is_command =
        |name: &At<String>| outputs.iter().any(|own| own.name.value == name.value && own.safe.is_some());
    let commands = wiring.outputs.iter().filter(|(name, _)| is_command(name)).map(|(_, source)| *source);
    let read = commands.chain(wiring.watched.iter().map(|(_, source)| *source));
    Ok(read.flat_map(|source| tasks_behind(wiring, assignment, source)).collect())
}

/// The tasks, beside the main one, from whose results a signal is computed.
fn tasks_behind(wiring: &Wiring<'_>, assignment: &Assignment<'_>, source: Source) -> BTreeSet<usize> {
    // An app that only looks at a task's age has its own answer to that task's silence.
    let results =
        behind(wiring, source).into_iter().filter(|it| !matches!(it, Source::Age(_) | Source::Tick(_)));
    results.map(|source| assignment.of(source)).filter(|&task| task > 0).collect()
}

/// A signal, and all that it is computed from.
fn behind(wiring: &Wiring<'_>, source: Source) -> BTreeSet<Source> {
    let steps = wiring.upstream(source.step().into_iter());
    steps.iter().flat_map(|&step| wiring.needs(step)).chain([source]).collect()
}

/// Has the main task give its checks. It must have all the signals that they read.
pub(super) fn give(
    (wiring, assignment): (&Wiring<'_>, &Assignment<'_>),
    modes: &ModeTable,
    main: &mut Lowering<'_>,
) -> Result<(), Problem> {
    main.program.graph.stage = "guards".into();
    let needed = needed_tasks(wiring, assignment, modes)?;
    let has_results = have_results(main, needed.iter().copied())?;
    let mut found = Vec::new();
    for check in
        modes.buttons.iter().map(Option::as_ref).chain(modes.guards.iter().map(|(_, check)| Some(check)))
    {
        main.program.graph.origin = CHECKS.into();
        let Some(check) = check else {
            found.push(main.program.graph.fill(&[1], 0.0)?);
            continue;
        };
        let source = wiring.resolve(&check.from)?;
        let signal = main.signal(source)?;
        let mut passed = passes(&mut main.program.graph, check, &signal.value)?;
        let awaited = &tasks_behind(wiring, assignment, source) & &needed;
        if !awaited.is_empty() {
            let is_excused = is_waiting_for(main, awaited)?;
            passed = main.program.graph.binary(Op::Max, &passed, &is_excused)?;
        }
        found.push(passed);
    }
    found.insert(modes.buttons.len(), has_results);
    let all = main.program.graph.concat(&found, 0)?;
    main.program.output(CHECKS, Dtype::F32, &all)?;
    main.program.graph.stage = "".into();
    Ok(())
}

/// 1 if each of these tasks has a fresh result, and otherwise 0.
fn have_results(main: &mut Lowering<'_>, tasks: impl Iterator<Item = usize>) -> Result<Value, Problem> {
    let mut all = main.program.graph.fill(&[1], 1.0)?;
    for task in tasks {
        let (tick, g) = (main.signal(Source::Tick(task))?.value, &mut main.program.graph);
        let (tick, zero) = (g.floats(&tick)?, g.scalar(0.0)?);
        all = g.binary(Op::LessOrEqual, &zero, &tick).and_then(|has| g.binary(Op::Mul, &all, &has))?;
    }
    Ok(all)
}

/// 1 while the ramp in is held at its start for one of these tasks, and otherwise 0.
///
/// Arming restarts them, so their signals are then at their safe values, which a guard on them need not allow.
fn is_waiting_for(main: &mut Lowering<'_>, tasks: BTreeSet<usize>) -> Result<Value, Problem> {
    let is_ramping_in = main.signal(Source::Mode(Mode::RampingIn as usize))?.value;
    let ramp = main.signal(Source::Mode(SIGNALS.len() - 1))?.value;
    let (has_results, g) = (have_results(main, tasks.into_iter())?, &mut main.program.graph);
    let has_begun = g.binary(Op::Max, &has_results, &ramp)?;
    let is_at_start = g.binary_with(Op::Equal, &has_begun, 0.0)?;
    Ok(g.binary(Op::Mul, &is_ramping_in, &is_at_start)?)
}

/// 1 if every element of `x` passes the test, and otherwise 0.
fn passes(g: &mut Graph, Check { from, test, key }: &Check, x: &Value) -> Result<Value, Problem> {
    if let Some(key) = key.filter(|_| x.elements() != 1) {
        let message =
            format!("`{}` has shape {}, and `{key}` needs one number", from.value, shape_text(x.shape()));
        return Err(from.problem(message).help("pick one with a stage"));
    }
    let tile = |side: &At<Constant>| side.tile(&from.value, x.shape());
    let (low, high) = match test {
        Test::Pressed => (vec![0.5], vec![f64::MAX]),
        Test::Zero => (vec![0.0], vec![0.0]),
        Test::Within(Range { low, high }) => (tile(low)?, tile(high)?),
    };
    // An open end lets no infinity pass.
    let at = |side: &[f64], at: usize| (side[at % side.len()] as f32).clamp(f32::MIN, f32::MAX);
    if (0..x.elements()).any(|index| at(&low, index) > at(&high, index)) {
        let problem = from.problem(format!("the range for `{}` is empty", from.value));
        return Err(problem.help("write it as [low, high]"));
    }
    let x = g.floats(x).and_then(|x| g.reshape(&x, &[x.elements()]))?;
    let (low, high) =
        (g.table(x.shape(), |index| at(&low, index))?, g.table(x.shape(), |index| at(&high, index))?);
    let (above, below) = (g.binary(Op::LessOrEqual, &low, &x)?, g.binary(Op::LessOrEqual, &x, &high)?);
    let outside = g.binary(Op::Mul, &above, &below).and_then(|within| g.affine(&within, -1.0, 1.0))?;
    let any = g.reduce(Combine::Max, &outside, &[0]).and_then(|any| g.reshape(&any, &[1]))?;
    Ok(g.affine(&any, -1.0, 1.0)?)
}

/// The inputs behind a button or a switch.
///
/// It must follow from the present samples alone. Otherwise a restart, or a result of another task that comes late,
/// could look like a press of a button that is only held.
fn inputs_behind(
    wiring: &Wiring<'_>,
    assignment: &Assignment<'_>,
    check: &Check,
) -> Result<Vec<String>, Problem> {
    let sources = behind(wiring, wiring.resolve(&check.from)?);
    let is_plain = |&source: &Source| match source {
        _ if assignment.of(source) != 0 => false,
        Source::Input(_) => true,
        Source::Stage(at) | Source::Part { stage: at, .. } => {
            !wiring.manifest.stages[at].kind.keeps_state() && wiring.when(Step::Stage(at)).is_none()
        }
        _ => false,
    };
    if let Some(other) = sources.iter().find(|source| !is_plain(source)) {
        let (key, name) = (check.key.unwrap_or_default(), wiring.signal_name(*other));
        let message =
            format!("`{key}` must follow from the main task's present inputs alone, and `{name}` does not");
        let help =
            "use no model, no stage that keeps state or has a `when`, no mode and no other task; a guard may";
        return Err(check.from.problem(message).help(help));
    }
    let inputs = sources.into_iter().filter(|source| matches!(source, Source::Input(_)));
    Ok(inputs.map(|input| wiring.signal_name(input)).collect())
}

/// How an output that has a safe value leaves it and returns.
fn ramp(wiring: &Wiring<'_>, port: &Port, source: Source) -> Ramp {
    let is_ramp = |step: &Step| matches!(*step, Step::Stage(at) if matches!(wiring.manifest.stages[at].kind, Kind::RampIn(_)));
    let is_ramped = wiring.upstream(source.step().into_iter()).iter().any(is_ramp);
    let own = table(&wiring.manifest.outputs, port);
    Ramp {
        blends_in: own.and_then(|own| own.ramp_in).unwrap_or(!is_ramped),
        to_safe_ns: own.and_then(|own| own.ramp_to_safe_ns).unwrap_or(0),
    }
}

/// The life cycle of `app`, whose `main` task has been given all that it needs.
pub(super) fn describe(
    (wiring, assignment): (&Wiring<'_>, &Assignment<'_>),
    modes: &ModeTable,
    main: &Lowering<'_>,
    app: &App,
) -> Result<Modes, Problem> {
    for (at, stage) in wiring.manifest.stages.iter().enumerate() {
        let is_always_run = assignment.of_step(Step::Stage(at)) == 0 && stage.when.is_none();
        if matches!(stage.kind, Kind::RampIn(_)) && !is_always_run {
            let message = format!("stage `{}` must run on every tick of the main task", stage.name.value);
            return Err(stage
                .name
                .problem(message)
                .help("give it no `when`, and list it in no task's `runs`"));
        }
    }
    if let Some(output) =
        wiring.manifest.outputs.iter().find(|output| output.has_ramp() && output.safe.is_none())
    {
        let problem = output.name.problem(format!("`{}` has a ramp, and no safe value", output.name.value));
        return Err(problem.help("add it, as in safe = 0"));
    }
    let commands = app.outputs.iter().zip(&wiring.outputs).filter(|(output, _)| output.safe.is_some());
    let ramps =
        commands.map(|(Output { port, .. }, (_, source))| (port.name.clone(), ramp(wiring, port, *source)));
    let mut switches = BTreeSet::new();
    for check in modes.checks().filter(|check| check.key.is_some()) {
        let inputs = inputs_behind(wiring, assignment, check)?;
        switches.extend(inputs.into_iter().filter(|_| matches!(check.key, Some("stop" | "dead_man"))));
    }
    let port =
        |ports: &[Port], name| ports.iter().find(|port| port.name == name).expect("it was added").clone();
    let described = Modes {
        input: port(&main.program.inputs, INPUT),
        checks: port(&main.program.outputs, CHECKS),
        is_automatic: modes.is_automatic,
        stops_after_crash: modes.stops_after_crash,
        ramp_in_ns: modes.ramp_in_ns,
        timeout_ns: modes.timeout_ns,
        wait_ns: needed_tasks(wiring, assignment, modes)?
            .into_iter()
            .map(|task| app.staleness(task).0)
            .max()
            .unwrap_or(0),
        guards: modes.guards.iter().map(|(guard, _)| guard.clone()).collect(),
        ramps: ramps.collect(),
        switches: switches.into_iter().collect(),
    };
    if described.ramps.is_empty() {
        let problem = modes.place.problem("no output has a safe value, so a stop would change nothing");
        Err(problem.help("give each command one, as in safe = 0 under [output.NAME]"))
    } else if app.tick.period_ns.is_none() {
        Err(modes.place.problem("a life cycle needs a rate").help("add `rate_hz` under [tick]"))
    } else {
        Ok(described)
    }
}
