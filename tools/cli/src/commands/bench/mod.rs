//! `tickwell bench`: how long a step takes, where the time goes, and how far that is from the floor.
//!
//! Each task is timed alone, back to back. At their rates they run together, as they do in use.

pub(super) mod feed;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use tickwell_bundle::text::duration_text;
use tickwell_recordings::ReadFlags;
use tickwell_runtime::{Bundle, Options, Pace, Runner, Summary, profile};

use self::feed::{Feed, Rows};
use self::report::Report;
use super::startup::{recording_for, sampled_tasks};
use crate::target::Target;
use crate::{Failure, Result, note, output};

#[derive(clap::Args)]
pub struct Args {
    /// A recording whose first rows are fed round and round [default: seeded noise]
    #[arg(long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// How long each of the measurements runs
    #[arg(long, value_name = "N", default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// How many kernels to list, slowest first; 0 lists all, in the order that they run
    #[arg(long, value_name = "N", default_value_t = 15)]
    kernels: usize,
    /// The CPU to pin the main task to
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
    /// How many cores share each step of the main task. The results are the same
    #[arg(long, alias = "threads", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64))]
    cores: Option<u32>,
    /// Print one JSON object, with every kernel
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    reading: ReadFlags,
}

fn seconds(text: &str) -> std::result::Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.01 to 3600".into())
}

pub fn run(args: Args) -> Result {
    let recording = args.target.recordings(&args.input, &args.reading)?;
    let loaded = args.target.load(recording.as_ref())?;
    let (app, bundle) = (loaded.bundle.app(), loaded.runtime()?);
    let tasks = || bundle.tasks().iter().enumerate();
    let rows =
        |(index, task)| feed::rows(&app.task(index), task, recording_for(app, index, recording.as_ref()));
    let rows = tasks().map(rows).collect::<Result<Vec<_>>>()?;
    note!("measuring for {} at a time", duration_text(args.seconds.as_nanos() as u64));

    let alone = tasks().map(|(index, task)| args.back_to_back(task, &rows[index]));
    let alone = alone.collect::<Result<Vec<_>>>()?;
    let at_rate = bundle.period().map(|period| args.at_rate(&bundle, &rows, period)).transpose()?;
    let report = |(index, task): (usize, &Bundle)| {
        let times = profile::kernel_times(task, &rows[index], args.seconds)?;
        let runs = [Some(&alone[index]), at_rate.as_ref().and_then(|run| run.each_task().nth(index))];
        Report::new(&loaded.bundle.task(index), runs, &times, profile::roofs(task))
    };
    let mut reports = tasks().map(report).collect::<Result<Vec<_>>>()?;
    let report = reports.remove(0).with_tasks(reports);

    at_rate.as_ref().unwrap_or(&alone[0]).warnings.iter().for_each(output::warn);
    if args.json {
        output::json(&report)?;
    } else {
        report.print(args.kernels);
    }
    Ok(())
}

impl Args {
    fn runner(&self, bundle: &Bundle, pace: Pace, ticks: Option<u64>) -> Result<Runner> {
        let mut options = Options::default();
        (options.pace, options.ticks, options.cpu, options.repeatable) = (pace, ticks, self.cpu, false);
        options.cores = self.cores;
        let mut runner = Runner::new(bundle, &options)?;
        runner.fill_memories();
        runner.assume_running();
        Ok(runner)
    }

    fn back_to_back(&self, task: &Bundle, rows: &Rows) -> Result<Summary> {
        let summary =
            self.runner(task, Pace::Max, None)?.run(Feed::new(rows.clone(), self.seconds, None), &mut ())?;
        let Summary { rejected_ticks, ticks, .. } = summary;
        let rejected = format!(
            "{rejected_ticks} of {ticks} ticks were rejected, which cuts them short; give real data with --input"
        );
        match rejected_ticks {
            0 => {}
            _ if rejected_ticks == ticks => return Err(Failure::new(rejected)),
            _ => output::warn(rejected),
        }
        Ok(summary)
    }

    /// There are `rows` for each task, and `period` is the main one's.
    fn at_rate(&self, bundle: &Bundle, rows: &[Rows], period: Duration) -> Result<Summary> {
        let ticks = self.seconds.div_duration_f64(period).ceil() as u64;
        let mut runner = self.runner(bundle, Pace::Live, Some(ticks))?;
        for (task, _) in sampled_tasks(bundle.app()) {
            runner
                .feed_task(task, Feed::new(rows[task].clone(), Duration::MAX, bundle.tasks()[task].period()));
        }
        Ok(runner.run(Feed::new(rows[0].clone(), Duration::MAX, None), &mut ())?)
    }
}
