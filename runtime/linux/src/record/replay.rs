//! Running a flight record again, and comparing the outputs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde::Serialize;
use tickwell_bundle::Recall;

use super::format::{Cause, Decoder, Description, Frame, Geometry, Tensor, fingerprint};
use crate::engine::Engine;
use crate::memory::Teaching;
use crate::{Bundle, Error, ErrorKind, Sink};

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
    /// What is missing from the record, and what differs between the two runs' set-ups.
    pub warnings: Vec<String>,
}

/// A recorded command.
#[derive(Clone, Debug, Serialize)]
pub struct Command {
    /// It came just before this tick.
    pub tick: u64,
    /// As `tickwell ctl` spells it.
    pub command: String,
}

fn open(path: &Path) -> io::Result<(BufReader<File>, Geometry, Description)> {
    // Opening a pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a flight record, which is a regular file"));
    }
    let mut file = BufReader::new(File::open(path)?);
    let (geometry, description) = Geometry::read(&mut file)?;
    Ok((file, geometry, description))
}

/// The shapes of the inputs in the record at `path`, by name.
pub fn recorded_inputs(path: &Path) -> Result<BTreeMap<String, Vec<usize>>, Error> {
    let (.., description) = open(path).map_err(|error| Error::at(ErrorKind::Record, path, error))?;
    Ok(description.inputs.into_iter().map(|input| (input.name, input.shape)).collect())
}

/// Runs the record at `path` through `bundle`, oldest tick first, and gives `sink` the outputs.
pub fn replay(bundle: &Bundle, path: &Path, sink: &mut dyn Sink) -> Result<Replayed, Error> {
    let failed = |error: io::Error| Error::at(ErrorKind::Record, path, error);
    let (mut file, geometry, recorded) = open(path).map_err(failed)?;
    let mut warnings = compare(&recorded, &Description::of(bundle)).map_err(failed)?;
    let isa = bundle.0.isa.narrowed(&recorded.simd).unwrap_or_else(|| {
        let (theirs, ours) = (&recorded.simd, bundle.0.isa.name());
        warnings.push(format!(
            "it was recorded on {theirs} and is replayed on {ours}, which may round otherwise"
        ));
        bundle.0.isa
    });
    let engine = Engine::with_isa(bundle, isa)?;
    let decoder = Decoder::new(bundle, engine.cut());
    let Description { app, model_id, .. } = recorded;
    let found = Replayed { app, model_id, complete: true, warnings, ..Replayed::default() };
    let mut player = Player { engine, decoder, sink, found, started: false, goes_on: false, closed: false };
    player.play(&mut file, geometry).map_err(failed)?;
    if player.found.ticks == 0 {
        return Err(failed(io::Error::other("the record holds no whole tick")));
    }
    if !player.closed && player.found.complete {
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
            ("outputs", outputs),
            ("state", state),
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
    decoder: Decoder,
    sink: &'a mut dyn Sink,
    found: Replayed,
    started: bool,
    /// Whether the latest state was passed over, and so its memories are too.
    goes_on: bool,
    closed: bool,
}

impl Player<'_> {
    fn play(&mut self, file: &mut BufReader<File>, geometry: Geometry) -> io::Result<()> {
        // Segments that open with a whole state, and those that have whole frames only further on.
        let (mut segments, mut headless) = (Vec::new(), Vec::new());
        for start in (0..geometry.segments.into()).map(|place| geometry.offset(place)) {
            let belongs = |number| geometry.offset(number) == start;
            file.seek(SeekFrom::Start(start))?;
            match self.decoder.next(file)? {
                Some((number, _, Frame::State(_))) if belongs(number) => segments.push(number),
                _ => headless.extend(self.decoder.search(
                    file,
                    start..start + geometry.segment_bytes,
                    belongs,
                )?),
            }
        }
        segments.sort_unstable();
        for &number in &segments {
            self.play_segment(file, geometry, number)?;
        }
        let Some(&newest) = segments.last() else { return Ok(()) };
        let count = u64::from(geometry.segments);
        let expected = newest.saturating_sub(count - 1)..=newest;
        let lost = expected.filter(|number| !segments.contains(number));
        for number in lost.chain(headless.into_iter().filter(|&number| number > newest)) {
            self.found.warnings.push(format!("segment {number} is damaged"));
            // A crash may have torn the start of the segment that was being written over.
            self.found.complete &= !self.closed && newest.checked_sub(number) == Some(count - 1) && count > 1;
        }
        Ok(())
    }

    fn play_segment(
        &mut self,
        file: &mut BufReader<File>,
        geometry: Geometry,
        number: u64,
    ) -> io::Result<()> {
        let end = file.seek(SeekFrom::Start(geometry.offset(number)))? + geometry.segment_bytes;
        let (mut segment, mut unread) = (file.by_ref().take(geometry.segment_bytes), geometry.segment_bytes);
        // Frames with another number are what is left of an older segment.
        while let Some((_, tick, frame)) = self.decoder.next(&mut segment)?.filter(|next| next.0 == number) {
            unread = segment.limit();
            self.apply(tick, frame)?;
        }
        if self.decoder.search(file, end - unread..end, |other| other == number)?.is_some() {
            self.found.warnings.push(format!("segment {number} is damaged at tick {}", self.engine.tick));
            self.found.complete = false;
        }
        Ok(())
    }

    fn apply(&mut self, tick: u64, frame: Frame) -> io::Result<()> {
        self.closed = matches!(frame, Frame::End);
        match frame {
            Frame::State(cause) => self.restate(tick, cause),
            Frame::Tick { time, rejected, fingerprint: recorded } => {
                self.engine.set_input(&self.decoder.input);
                let (step, _) = self.engine.step(time);
                let (output, found) = (self.engine.machine.output(), &mut self.found);
                found.first_tick.get_or_insert(tick);
                found.ticks += 1;
                found.rejected_ticks += u64::from(step.fault.is_some());
                if fingerprint(&self.engine.bundle, output) != recorded || step.fault.is_some() != rejected {
                    found.differing_ticks += 1;
                    found.first_difference.get_or_insert(tick);
                }
                let written = self.sink.write(&step, output);
                written.map_err(|error| io::Error::other(format!("cannot write its outputs: {error}")))?;
            }
            Frame::Memories if self.goes_on => {}
            Frame::Memories => self.engine.memories.regions.restore(self.decoder.body()),
            Frame::Edit(edit) => {
                self.engine.memories.edit(edit);
                self.found.commands.push(Command { tick, command: edit.action.to_string() });
            }
            Frame::End => {}
        }
        Ok(())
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
            Cause::Memory => Some("memory".into()),
        };
        self.found.commands.extend(command.map(|command| Command { tick, command }));
        self.engine.restore(&self.decoder.cut);
        self.engine.memories.end_lesson(Teaching::Nothing);
        self.started = true;
    }
}
