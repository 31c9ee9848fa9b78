//! `tickwell replay`: runs a flight record again, and compares the outputs bit for bit.

use std::path::{Path, PathBuf};

use tickwell_models::Recorded;
use tickwell_recordings::{OutputFile, Overlay, Writing};
use tickwell_runtime::{Replayed, recorded_inputs, recorded_pictures, recorded_version, replay};

use crate::target::Target;
use crate::{Failure, Result, out, output, warning};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// A flight record, from `tickwell run --record`
    record: PathBuf,
    /// Where to write the outputs: a .csv, .tsv, .wav, .mcap, .npz or .npy file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Draw the boxes and landmarks on each picture: a video, a .png or .jpg, or a folder
    #[arg(long, value_name = "FILE")]
    overlay: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(Args { target, record, output, overlay, json }: Args) -> Result {
    let recorded = Recorded { file: record.display().to_string(), rows: recorded_inputs(&record)? };
    let target = if recorded_version(&record)? == 1 { target.keeping_old_plan() } else { target };
    let mut loaded = target.with_pictures(recorded_pictures(&record)?).load_shaped(&recorded)?;
    loaded.files.push(record.clone());
    let create = |path| {
        OutputFile::create(
            path,
            loaded.bundle.app(),
            Writing { protected: &loaded.files, ..Writing::default() },
        )
    };
    let file = output.as_deref().map(create).transpose()?;
    let draw = |path| Overlay::create(path, loaded.bundle.app(), None, &loaded.files);
    let mut sinks = (file, overlay.as_deref().map(draw).transpose()?);
    let found = replay(&loaded.runtime()?, &record, &mut sinks)?;
    let (file, overlay) = sinks;
    file.map_or(Ok(()), |file| file.finish(crate::target::report))?;
    overlay.map_or(Ok(()), Overlay::finish)?;

    found.warnings.iter().for_each(|text| warning!("{}: {text}", record.display()));
    if json {
        output::json(&found)?;
    } else {
        print(&found);
    }
    verdict(&found, &record, "")?;
    found.tasks.iter().try_for_each(|(name, task)| verdict(task, &record, &format!("in task `{name}`, ")))
}

/// `lead` starts a message with the task that it is about.
fn verdict(found: &Replayed, record: &Path, lead: &str) -> Result {
    let Replayed { differing_ticks, ticks, .. } = found;
    match found.first_difference {
        Some(tick) => Err(Failure::new(format!(
            "{lead}outputs first differ at tick {tick}; {differing_ticks} of {ticks} ticks differ"
        ))),
        None if found.complete => Ok(()),
        None => Err(Failure::at(
            record,
            format!("{lead}it is damaged, and only {ticks} of its ticks could be replayed"),
        )),
    }
}

fn print(found: &Replayed) {
    let others = found.tasks.iter().map(|(name, task)| (format!("task {name}: "), task));
    let tasks: Vec<_> = [(String::new(), found)].into_iter().chain(others).collect();
    for (lead, Replayed { ticks, first_tick, rejected_ticks, commands, modes, results_read, .. }) in &tasks {
        out!(
            "{lead}replayed {ticks} ticks from tick {}, {rejected_ticks} rejected",
            first_tick.unwrap_or_default()
        );
        for (task, read) in results_read {
            out!("  they read the results of task {task} from its tick {} to {}", read.start(), read.end());
        }
        commands.iter().for_each(|command| out!("  before tick {}: {}", command.tick, command.command));
        modes
            .iter()
            .for_each(|change| out!("  from tick {}: {} ({})", change.tick, change.mode, change.cause));
    }
    if tasks.iter().all(|(_, task)| task.first_difference.is_none()) {
        out!("every replayed output is the same, bit for bit");
    }
}
