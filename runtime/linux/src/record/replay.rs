//! Running a flight record again, and comparing the outputs.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;

use serde::Serialize;
use tickwell_bundle::picture::Picture;
use tickwell_bundle::{Dtype, Recall, Span, Tensor};
use tickwell_disk::u64_at;
use tickwell_log::record::{Description, Kind, Record, TICK_BYTES};
use tickwell_store::Checkpoint;
use tickwell_store::memory::{Edit, Teaching};
use tickwell_tick::Mode;

use super::frames::{Cause, Decoder, describe, fingerprint};
use crate::bundle::Bundle;
use crate::engine::{Engine, LIFE};
use crate::error::{Error, ErrorKind};
use crate::io::{Sink, Step};

/// What a replay found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Replayed {
    /// The app that was recorded.
    pub app: String,
    /// The identity of its model.
    pub model_id: String,
    /// Whether all that was recorded could be read. An end that a crash cut off does not count against that.
    pub complete: bool,
    /// Ticks replayed.
    pub ticks: u64,
    /// The number of the oldest.
    pub first_tick: Option<u64>,
    /// How many the replay rejected.
    pub rejected_ticks: u64,
    /// How many gave other outputs than were recorded.
    pub differing_ticks: u64,
    /// The first of those.
    pub first_difference: Option<u64>,
    /// The commands that changed the state.
    pub commands: Vec<Command>,
    /// Each mode that the app was in, if it has a life cycle.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modes: Vec<ModeChange>,
    /// What is missing from the record, and what differs between the two runs' set-ups.
    pub warnings: Vec<String>,
    /// For each other task whose results it read, the numbers of the ticks that gave the first and the last.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub results_read: BTreeMap<String, RangeInclusive<u64>>,
    /// What the replay of each other task found, by its name. The figures above are then the main task's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tasks: BTreeMap<String, Replayed>,
}

/// A recorded command.
#[derive(Clone, Debug, Serialize)]
pub struct Command {
    /// It came just before this tick.
    pub tick: u64,
    /// As `tickwell ctl` spells it.
    pub command: String,
}

/// The start of a mode in a replay.
#[derive(Clone, Debug, Serialize)]
pub struct ModeChange {
    /// It holds as this tick begins.
    pub tick: u64,
    /// The mode.
    pub mode: Mode,
    /// What led there, in words.
    pub cause: String,
}

/// The description of the record at `path`, and of those of the other tasks of its run.
fn descriptions(path: &Path) -> Result<impl Iterator<Item = Description>, Error> {
    let record = Record::open(path).map_err(|error| Error::at(ErrorKind::Record, path, error))?;
    let others = record.others(path).into_iter().filter_map(|(_, record)| record);
    Ok([record].into_iter().chain(others).map(|record| record.description))
}

/// The shapes of the inputs in the record at `path`, by name.
pub fn recorded_inputs(path: &Path) -> Result<BTreeMap<String, Vec<usize>>, Error> {
    Ok(descriptions(path)?.flat_map(|task| task.inputs).map(|input| (input.name, input.shape)).collect())
}

/// The pictures among those inputs.
pub fn recorded_pictures(path: &Path) -> Result<BTreeMap<String, Picture>, Error> {
    Ok(descriptions(path)?.flat_map(|task| task.pictures).collect())
}

/// The version of that record's format.
pub fn recorded_version(path: &Path) -> Result<u32, Error> {
    Ok(Record::open(path).map_err(|error| Error::at(ErrorKind::Record, path, error))?.version)
}

/// Gives a sink the ticks of a task beside the main one.
struct OtherTask<'a>(usize, &'a mut dyn Sink, Vec<f32>);

impl Sink for OtherTask<'_> {
    fn see_input(&mut self, input: &[f32]) {
        input.clone_into(&mut self.2);
    }

    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        self.1.see_task(self.0, step, &self.2, output)
    }
}

/// Runs the record at `path` through `bundle`, oldest tick first, and gives `sink` the outputs. Then it does the
/// same with the record of each other task. Each replays alone, since it holds all that its ticks read of the others.
pub fn replay(bundle: &Bundle, path: &Path, sink: &mut dyn Sink) -> Result<Replayed, Error> {
    let failed = |error: io::Error| Error::at(ErrorKind::Record, path, error);
    let (app, record) = (bundle.app(), Record::open(path).map_err(failed)?);
    if let Some(run) = record.description.run.as_ref().filter(|run| run.task > 0) {
        let name = run.tasks.get(run.task).map_or("", String::as_str);
        let why =
            format!("it is the record of task {name:?}; give the main task's, whose name has no `.task-`");
        return Err(failed(io::Error::other(why)));
    }
    let mut found = replay_task(bundle, 0, &record, sink).map_err(failed)?;
    if found.ticks == 0 {
        return Err(failed(io::Error::other("the record holds no whole tick")));
    }
    // The main task's inputs name every other, so the two apps have the same tasks.
    for (name, record) in record.others(path) {
        let task = (1..app.task_count()).find(|&task| app.task_name(task) == name);
        let Some((task, record)) = task.zip(record) else {
            let own = tickwell_log::of_task(path, &name);
            found.warnings.push(format!("task {name:?} is not replayed, since its record {own:?} is gone"));
            continue;
        };
        let own = replay_task(bundle, task, &record, &mut OtherTask(task, sink, Vec::new()));
        let mut own = own.map_err(|error| failed(io::Error::other(format!("task `{name}`: {error}"))))?;
        found.warnings.extend(own.warnings.drain(..).map(|warning| format!("task `{name}`: {warning}")));
        found.tasks.insert(name, own);
    }
    Ok(found)
}

fn replay_task(whole: &Bundle, task: usize, record: &Record, sink: &mut dyn Sink) -> io::Result<Replayed> {
    let (bundle, recorded) = (&whole.tasks()[task], &record.description);
    let mut warnings = compare(recorded, &describe(bundle))?;
    let isa = bundle.0.isa.narrowed(&recorded.simd).unwrap_or_else(|| {
        let (theirs, ours) = (&recorded.simd, bundle.0.isa.name());
        warnings.push(format!(
            "it was recorded on {theirs} and is replayed on {ours}, which may round otherwise"
        ));
        bundle.0.isa
    });
    let engine = Engine::with_isa(bundle, isa).map_err(io::Error::other)?;
    let read = whole.app().handovers.iter().filter(|handover| handover.to == task);
    let stamps = read.map(|handover| (whole.app().task_name(handover.from), handover.tick.span())).collect();
    let output_len = if task == 0 { whole.output_len() } else { bundle.output_len() };
    let (decoder, rows) =
        (Decoder { bundle, recorded }, (engine.checkpoint(), vec![0.0; bundle.input_len()]));
    let (app, model_id) = (recorded.app.clone(), recorded.model_id.clone());
    let found = Replayed { app, model_id, complete: true, warnings, ..Replayed::default() };
    let mut player = Player {
        engine,
        decoder,
        rows,
        stamps,
        output_len,
        sink,
        found,
        started: false,
        goes_on: false,
        closed: false,
    };
    player.play(record)?;
    if !player.closed && player.found.complete && player.started {
        let tick = player.engine.tick;
        player.found.warnings.push(format!(
            "it breaks off before tick {tick}: the run did not end, or the file was cut short"
        ));
    }
    Ok(player.found)
}

/// Refuses an app whose frames would differ, and warns of another model or precision.
fn compare(recorded: &Description, ours: &Description) -> io::Result<Vec<String>> {
    let list = |tensors: &[Tensor]| {
        let tensors: Vec<_> =
            tensors.iter().map(|tensor| format!("{} {:?}", tensor.name, tensor.shape)).collect();
        if tensors.is_empty() { "none".into() } else { tensors.join(", ") }
    };
    let memory = |Recall { name, layout, .. }: &Recall| format!("{name} {}", serde_json::json!(layout));
    let facts = |app: &Description| {
        let [inputs, outputs, state] = [&app.inputs, &app.outputs, &app.state].map(|tensors| list(tensors));
        [
            ("inputs", inputs),
            ("pictures", app.pictures.values().map(Picture::to_string).collect::<Vec<_>>().join(" and ")),
            ("outputs", outputs),
            ("state", state),
            (
                "guards",
                app.guards.as_ref().map_or("none, and no [mode]".into(), |names| format!("{names:?}")),
            ),
            ("rewind_ticks", app.rewind_ticks.to_string()),
            ("memories", format!("[{}]", app.memories.iter().map(memory).collect::<Vec<_>>().join(", "))),
        ]
    };
    if let Some(((what, theirs), (_, ours))) =
        facts(recorded).into_iter().zip(facts(ours)).find(|(a, b)| a != b)
    {
        let app = &recorded.app;
        let message = format!("it was recorded from `{app}` with {what} {theirs}, but the target has {ours}");
        return Err(io::Error::other(message + "; replay it with the app that made it"));
    }
    let tensors = |app: &Description| [&app.inputs[..], &app.outputs, &app.state].concat();
    // A record from before tensors had types holds each as `f32`.
    let is_retyped = |(theirs, ours): &(Tensor, Tensor)| ![Dtype::F32, ours.dtype].contains(&theirs.dtype);
    if let Some((theirs, ours)) = tensors(recorded).into_iter().zip(tensors(ours)).find(is_retyped) {
        let message =
            format!("it has {:?} as {}, but the target as {}", theirs.name, theirs.dtype, ours.dtype);
        return Err(io::Error::other(message + "; replay it with the app that made it"));
    }
    let mut warnings = Vec::new();
    if recorded.model_id != ours.model_id {
        warnings.push("it was recorded with another model".into());
    }
    if recorded.memories != ours.memories {
        warnings.push("it was recorded with other settings of a `recall` stage".into());
    }
    if recorded.precision != ours.precision {
        let (theirs, ours) = (recorded.precision, ours.precision);
        warnings.push(format!(
            "it was recorded with {theirs} weights and is replayed with {ours}; give --precision {theirs}"
        ));
    }
    Ok(warnings)
}

struct Player<'a> {
    engine: Engine,
    decoder: Decoder<'a>,
    /// The latest state frame's state, and the latest tick frame's input.
    rows: (Checkpoint, Vec<f32>),
    /// For each task that it reads, the input that says which result.
    stamps: Vec<(&'a str, Span)>,
    /// How much of a row of outputs the sink takes.
    output_len: usize,
    sink: &'a mut dyn Sink,
    found: Replayed,
    started: bool,
    /// Whether the latest state was passed over, and so its memories are too.
    goes_on: bool,
    closed: bool,
}

impl Player<'_> {
    fn play(&mut self, record: &Record) -> io::Result<()> {
        let (headless, whole): (Vec<_>, Vec<_>) =
            record.segments()?.into_iter().partition(|one| one.is_headless);
        let segments: Vec<_> = whole.iter().map(|segment| segment.first).collect();
        for &number in &segments {
            if record.visit(number, |kind, body| self.apply(kind, body))? {
                self.found.warnings.push(format!("segment {number} is damaged at tick {}", self.engine.tick));
                self.found.complete = false;
            }
        }
        let Some(&newest) = segments.last() else { return Ok(()) };
        let count = record.ring.segments;
        let expected = newest.saturating_sub(count - 1)..=newest;
        let lost = expected.filter(|number| !segments.contains(number));
        for number in
            lost.chain(headless.iter().map(|segment| segment.first).filter(|&number| number > newest))
        {
            self.found.warnings.push(format!("segment {number} is damaged"));
            // A crash may have torn the start of the segment that was being written over.
            self.found.complete &= !self.closed && newest.checked_sub(number) == Some(count - 1) && count > 1;
        }
        Ok(())
    }

    fn apply(&mut self, kind: Kind, body: &[u8]) -> io::Result<()> {
        let (tick, rest) = (u64_at(body, 0), &body[TICK_BYTES..]);
        let unknown = || io::Error::other(format!("a command at tick {tick} is unknown; update tickwell"));
        self.closed = matches!(kind, Kind::End | Kind::Failure);
        match kind {
            Kind::State => {
                let cause = self.decoder.state(body, &mut self.rows.0).ok_or_else(unknown)?;
                self.restate(tick, cause);
            }
            Kind::Tick => self.step(tick, body)?,
            Kind::Memories if !self.goes_on => self.engine.memories.regions.restore(rest),
            Kind::Edit => {
                let edit = Edit::decode(rest, self.decoder.recorded.memories.len()).ok_or_else(unknown)?;
                self.engine.memories.edit(edit);
                self.found.commands.push(Command { tick, command: edit.kind.to_string() });
            }
            Kind::Memories | Kind::End | Kind::Failure => {}
        }
        if self.engine.machine.mode().map(|status| status.mode)
            != self.found.modes.last().map(|last| last.mode)
        {
            let (tick, report) = (self.engine.tick, self.engine.mode_report());
            self.found.modes.extend(report.map(|report| ModeChange {
                tick,
                mode: report.mode,
                cause: report.cause,
            }));
        }
        Ok(())
    }

    fn step(&mut self, tick: u64, body: &[u8]) -> io::Result<()> {
        let recorded = self.decoder.tick(body, &mut self.rows.1);
        self.engine.set_input(&self.rows.1);
        // The record has the inputs and the state as time left them.
        let begun = self.engine.machine.begin_recorded(recorded.time_ns, recorded.is_stale.then_some(0));
        let (step, _) = self.engine.finish_tick(recorded.time_ns, begun, None);
        let (output, found) = (self.engine.machine.output(), &mut self.found);
        found.first_tick.get_or_insert(tick);
        found.ticks += 1;
        found.rejected_ticks += u64::from(step.fault.is_some());
        let ours = fingerprint(&self.decoder.recorded.outputs, self.decoder.bundle.outputs(), output);
        if ours != recorded.fingerprint
            || (step.fault.is_some(), step.mode) != (recorded.rejected, recorded.mode)
        {
            found.differing_ticks += 1;
            found.first_difference.get_or_insert(tick);
        }
        for &(task, span) in &self.stamps {
            if let result @ 0.0.. = span.get(&self.rows.1, 0).to_f64() {
                let read = found.results_read.entry(task.into()).or_insert(result as u64..=0);
                *read = *read.start()..=result as u64;
            }
        }
        self.sink.see_input(&self.rows.1);
        let written = self.sink.write(&step, &output[..self.output_len]);
        written.map_err(|error| io::Error::other(format!("cannot write its outputs: {error}")))
    }

    fn restate(&mut self, tick: u64, cause: Cause) {
        let follows = self.started && tick == self.engine.tick;
        if self.started && !follows {
            let (first, last) = (self.engine.tick, tick.saturating_sub(1));
            self.found.warnings.push(format!("ticks {first} to {last} were dropped or are damaged"));
            // After dropping ticks, the recorder gives another cause.
            self.found.complete &= cause != Cause::Continued;
        }
        self.goes_on = follows && cause == Cause::Continued;
        let command = match cause {
            // Going on from its own state lets the replay show every later effect of a difference.
            _ if self.goes_on => return,
            Cause::Start | Cause::Continued | Cause::Gap => None,
            Cause::Rewind(ticks) => Some(format!("rewind {ticks}")),
            Cause::Reset => Some("reset".into()),
            Cause::Load => Some("snapshot load".into()),
            Cause::Memory | Cause::Erasure => Some("memory".into()),
            Cause::Request(request) => Some(request.name().into()),
        };
        self.found.commands.extend(command.map(|command| Command { tick, command }));
        self.engine.restore(&self.rows.0);
        self.engine.machine.restore_life(std::array::from_fn(|word| self.rows.0.counters[LIFE][word]));
        self.engine.memories.end_lesson(Teaching::Nothing);
        self.started = true;
    }
}
