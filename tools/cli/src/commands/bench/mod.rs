//! `tickwell bench`: how long a step takes, where the time goes, and how far that is from the floor.

pub(super) mod feed;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use tickwell_models::internal::units;
use tickwell_recordings::ReadFlags;
use tickwell_runtime::{Options, Pace, Runner, Summary, internal};

use self::feed::Feed;
use self::report::Report;
use crate::target::Target;
use crate::{Result, note, out};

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
    if !app.memories.is_empty() {
        note!("note: memories start empty here; `tickwell inspect` measures them full");
    }
    note!("measuring for {} at a time", units::duration_text(args.seconds.as_nanos() as u64));

    let timed = |pace: Pace, ticks: Option<u64>, length: Duration| -> Result<Summary> {
        let mut options = Options::default();
        (options.pace, options.ticks, options.cpu) = (pace, ticks, args.cpu);
        Ok(Runner::new(&bundle, &options)?.run(Feed::new(rows.clone(), length), &mut ())?)
    };
    let back_to_back = timed(Pace::Max, None, args.seconds)?;
    let at_rate = bundle.period().map(|period| {
        let ticks = args.seconds.div_duration_f64(period).ceil() as u64;
        timed(Pace::Live, Some(ticks), Duration::MAX)
    });
    let at_rate = at_rate.transpose()?;
    let times = internal::kernel_times(&bundle, &rows, args.seconds)?;
    let report = Report::new(
        &loaded.bundle,
        [Some(&back_to_back), at_rate.as_ref()],
        &times,
        internal::roofs(&bundle),
    )?;

    for warning in &at_rate.as_ref().unwrap_or(&back_to_back).warnings {
        note!("warning: {warning}");
    }
    if back_to_back.rejected_ticks > 0 {
        let Summary { rejected_ticks, ticks, .. } = back_to_back;
        note!(
            "warning: {rejected_ticks} of {ticks} ticks were rejected, which cuts them short; give real data with --input"
        );
    }
    if args.json {
        out!("{}", serde_json::json!(report));
    } else {
        report.print(args.kernels);
    }
    Ok(())
}
