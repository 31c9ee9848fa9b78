//! `tickwell bench`: how long a step takes, where the time goes, and how far that is from the floor.

pub(super) mod feed;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use tickwell_bundle::text::duration_text;
use tickwell_recordings::ReadFlags;
use tickwell_runtime::{Options, Pace, Runner, Summary, profile};

use self::feed::Feed;
use self::report::Report;
use crate::target::Target;
use crate::{Failure, Result, note, output};

#[derive(clap::Args)]
pub struct Args {
    /// A recording whose first rows are fed round and round [default: seeded noise]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// How long each of the measurements runs
    #[arg(long, value_name = "N", default_value = "1", value_parser = seconds)]
    seconds: Duration,
    /// How many kernels to list, slowest first; 0 lists all, in the order that they run
    #[arg(long, value_name = "N", default_value_t = 15)]
    kernels: usize,
    /// The CPU to pin the tick thread to
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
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
    let recording = args.target.recording(args.input.as_deref(), &args.reading)?;
    let loaded = args.target.load(recording.as_ref())?;
    let (app, bundle) = (loaded.bundle.app(), loaded.runtime()?);
    let rows = feed::rows(app, &bundle, recording.as_ref())?;
    note!("measuring for {} at a time", duration_text(args.seconds.as_nanos() as u64));

    let timed = |pace: Pace, ticks: Option<u64>, length: Duration| -> Result<Summary> {
        let mut options = Options::default();
        (options.pace, options.ticks, options.cpu) = (pace, ticks, args.cpu);
        let mut runner = Runner::new(&bundle, &options)?;
        runner.fill_memories();
        Ok(runner.run(Feed::new(rows.clone(), length), &mut ())?)
    };
    let back_to_back = timed(Pace::Max, None, args.seconds)?;
    let Summary { rejected_ticks, ticks, .. } = back_to_back;
    let rejected = format!(
        "{rejected_ticks} of {ticks} ticks were rejected, which cuts them short; give real data with --input"
    );
    match rejected_ticks {
        0 => {}
        _ if rejected_ticks == ticks => return Err(Failure::new(rejected)),
        _ => output::warn(rejected),
    }
    let at_rate = bundle.period().map(|period| {
        let ticks = args.seconds.div_duration_f64(period).ceil() as u64;
        timed(Pace::Live, Some(ticks), Duration::MAX)
    });
    let at_rate = at_rate.transpose()?;
    let times = profile::kernel_times(&bundle, &rows, args.seconds)?;
    let report = Report::new(
        &loaded.bundle,
        [Some(&back_to_back), at_rate.as_ref()],
        &times,
        profile::roofs(&bundle),
    )?;

    at_rate.as_ref().unwrap_or(&back_to_back).warnings.iter().for_each(output::warn);
    if args.json {
        output::json(&report)?;
    } else {
        report.print(args.kernels);
    }
    Ok(())
}
