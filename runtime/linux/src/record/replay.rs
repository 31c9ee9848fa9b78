//! Running a flight record again, and comparing the outputs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde::Serialize;

use super::format::{Cause, Decoder, Description, Frame, Geometry, Tensor, fingerprint};
use crate::engine::Engine;
use crate::{Bundle, Error, ErrorKind, Sink};

/// What a replay found.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Replayed {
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
    let found = Replayed { warnings, ..Replayed::default() };
    let mut player = Player { engine, decoder, sink, found, started: false, closed: false };
    player.play(&mut file, geometry).map_err(failed)?;
    if player.found.ticks == 0 {
        return Err(failed(io::Error::other("the record holds no whole tick")));
    }
    if !player.closed {
        let tick = player.engine.tick;
        player
            .found
            .warnings
            .push(format!("it breaks off before tick {tick}: the run did not end, or it is damaged"));
    }
    Ok(player.found)
}

/// Refuses an app whose frames would differ, and warns of another model.
fn compare(recorded: &Description, ours: &Description) -> io::Result<Vec<String>> {
    let list = |tensors: &[Tensor]| {
        let tensors: Vec<_> =
            tensors.iter().map(|tensor| format!("{} {:?}", tensor.name, tensor.shape)).collect();
        if tensors.is_empty() { "none".into() } else { tensors.join(", ") }
    };
    let facts = |app: &Description| {
        let [inputs, outputs, state] = [&app.inputs, &app.outputs, &app.state].map(|tensors| list(tensors));
        [
            ("inputs", inputs),
            ("outputs", outputs),
            ("state", state),
            ("rewind_ticks", app.rewind_ticks.to_string()),
        ]
    };
    if let Some(((what, theirs), (_, ours))) =
        facts(recorded).into_iter().zip(facts(ours)).find(|(a, b)| a != b)
    {
        let app = &recorded.app;
        let message = format!("it was recorded from `{app}` with {what} {theirs}, but the target has {ours}");
        return Err(io::Error::other(message + "; replay it with the app that made it"));
    }
    Ok((recorded.model != ours.model)
        .then(|| "it was recorded with another model".into())
        .into_iter()
        .collect())
}

struct Player<'a> {
    engine: Engine,
    decoder: Decoder,
    sink: &'a mut dyn Sink,
    found: Replayed,
    started: bool,
    closed: bool,
}

impl Player<'_> {
    fn play(&mut self, file: &mut BufReader<File>, geometry: Geometry) -> io::Result<()> {
        let mut segments = Vec::new();
        for place in 0..geometry.segments.into() {
            file.seek(SeekFrom::Start(geometry.offset(place)))?;
            match self.decoder.next(file)? {
                Some((number, _, Frame::State(_))) if geometry.offset(number) == geometry.offset(place) => {
                    segments.push(number);
                }
                _ => {}
            }
        }
        segments.sort_unstable();
        let overwritten =
            segments.last().map_or(0, |newest| newest.saturating_sub(u64::from(geometry.segments) - 1));
        if segments.first().is_some_and(|&oldest| oldest > overwritten) {
            self.found.warnings.push("its oldest segment is damaged".into());
        }
        for number in segments {
            file.seek(SeekFrom::Start(geometry.offset(number)))?;
            let mut segment = file.take(geometry.segment_bytes);
            // Frames with another number are what is left of an older segment.
            while let Some((_, tick, frame)) =
                self.decoder.next(&mut segment)?.filter(|next| next.0 == number)
            {
                self.apply(tick, frame)?;
            }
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
            Frame::End => {}
        }
        Ok(())
    }

    fn restate(&mut self, tick: u64, cause: Cause) {
        let follows = self.started && tick == self.engine.tick;
        if self.started && !follows {
            let (first, last) = (self.engine.tick, tick.saturating_sub(1));
            self.found.warnings.push(format!("ticks {first} to {last} were dropped or are damaged"));
        }
        let command = match cause {
            // Going on from its own state lets the replay show every later effect of a difference.
            Cause::Continued if follows => return,
            Cause::Start | Cause::Continued | Cause::Gap => None,
            Cause::Rewind(ticks) => Some(format!("rewind {ticks}")),
            Cause::Reset => Some("reset".into()),
            Cause::Load => Some("snapshot load".into()),
        };
        self.found.commands.extend(command.map(|command| Command { tick, command }));
        self.engine.restore(&self.decoder.cut);
        self.started = true;
    }
}
