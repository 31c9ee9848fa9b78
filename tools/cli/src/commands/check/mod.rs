//! `tickwell check`: an acceptance run of the real app, with its store on, judged against its budget.

mod feed;
mod load;

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use tickwell_board::Devices;
use tickwell_models::internal::units;
use tickwell_recordings::{AtomicFile, ReadFlags, Recording, refuse_precious};
use tickwell_runtime::{Handle, Options, Runner};

use self::load::{Done, Load};
use super::live::{self, DeviceFlags};
use super::trace::{fraction, write_html};
use super::tracing::TraceFlags;
use crate::target::{Loaded, Target};
use crate::trace::{Analysis, Trace, text};
use crate::{Failure, Result, note, out, progress};

const LONGEST_SECONDS: f64 = 30.0 * 86_400.0;
/// How long the first tick may take to come.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// How long any later one may: this many periods, and no less than that time.
const SILENT_PERIODS: u32 = 10;
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(5);
/// A longer run's own trace keeps only what is around each miss, so that none gives way.
const MOST_TRACED_TICKS: u64 = 1_000_000;
const WORST_TICKS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run
    #[arg(long, value_name = "N", default_value = "10", value_parser = seconds)]
    seconds: Duration,
    /// Time allowed from release to commit, such as 500us [default: the app's, or its period]
    #[arg(long, value_name = "TIME", value_parser = budget)]
    budget: Option<u64>,
    /// How many ticks may miss it: a count, or a share such as 0.1%
    #[arg(long, value_name = "N|PERCENT%", default_value = "0", value_parser = allowance)]
    allow: Allowance,
    /// Load to put on the other cores meanwhile
    #[arg(long, value_name = "KINDS", value_delimiter = ',', num_args = 0..=1, default_missing_value = "all")]
    load: Vec<load::Kind>,
    /// A recording to feed, round and round [default: the app's sensors, or noise]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// A store to resume from and save to, as a run would [default: a temporary one in this folder]
    #[arg(long, value_name = "PATH")]
    store: Option<PathBuf>,
    /// The CPU to pin the tick thread to
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
    /// Require every guarantee, as `run --strict` does
    #[arg(long)]
    strict: bool,
    /// Print one JSON object: that of `trace report`, and the verdict
    #[arg(long)]
    json: bool,
    /// Also write the report as one page
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    tracing: TraceFlags,
    #[command(flatten)]
    reading: ReadFlags,
    #[command(flatten)]
    devices: DeviceFlags,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy)]
enum Allowance {
    Count(u64),
    Fraction(f64),
}

type Parsed<T> = std::result::Result<T, String>;

fn seconds(text: &str) -> Parsed<Duration> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0 && seconds <= LONGEST_SECONDS);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or(format!("expected a number above 0, and at most {LONGEST_SECONDS}"))
}

fn budget(text: &str) -> Parsed<u64> {
    Some(units::duration_ns(text)?).filter(|&ns| ns > 0).ok_or("a budget is at least 1ns".into())
}

fn allowance(text: &str) -> Parsed<Allowance> {
    let share =
        || fraction(text).ok().filter(|&share| text.ends_with('%') && share <= 1.0).map(Allowance::Fraction);
    text.parse()
        .ok()
        .map(Allowance::Count)
        .or_else(share)
        .ok_or("expected a count, or a share such as 0.1%".into())
}

/// Why a check's run came to an end.
#[derive(Clone, Copy, Default)]
enum Ending {
    Lasted,
    /// No tick came for this long.
    Silent(Duration),
    #[default]
    Early,
}

/// Stops the run once it has ticked for `length`, or has fallen silent.
fn stop_after(run: &Handle, length: Duration, period_ns: Option<u64>) -> Ending {
    let longest_gap = period_ns
        .map_or(START_PATIENCE, |ns| (Duration::from_nanos(ns) * SILENT_PERIODS).max(LEAST_PATIENCE));
    let (mut ticks, mut started, mut silence) = (0, None::<Instant>, Duration::ZERO);
    let ending = loop {
        let patience = if started.is_some() { longest_gap } else { longest_gap.max(START_PATIENCE) };
        if started.is_some_and(|started| started.elapsed() >= length) {
            break Ending::Lasted;
        } else if run.is_ticking_over() {
            break Ending::Early;
        } else if silence >= patience {
            break Ending::Silent(patience);
        }
        thread::sleep(POLL);
        // Counting polls keeps a pause of the whole machine from being laid to the sensor.
        silence += POLL;
        if run.ticks() != ticks {
            (ticks, silence) = (run.ticks(), Duration::ZERO);
            started.get_or_insert_with(Instant::now);
        }
    };
    run.stop();
    ending
}

/// How the run went, besides what its trace tells.
struct Trial {
    ending: Ending,
    load: Done,
    failure: Option<tickwell_runtime::Error>,
}

pub fn run(args: Args) -> Result {
    args.devices.allow_input(args.input.as_slice())?;
    let recording = args.target.recording(args.input.as_deref(), &args.reading)?;
    let loaded = args.app(recording.as_ref())?;
    let mut protected: Vec<_> = loaded.files.iter().chain(&args.store).cloned().collect();
    for path in args
        .tracing
        .trace
        .iter()
        .flat_map(|path| [path.clone(), tickwell_runtime::internal::previous_record(path)])
    {
        refuse_precious(&path, &protected)?;
        protected.push(path);
    }
    let page =
        args.html.as_ref().map(|path| AtomicFile::prepare(path, &["html", "htm"], &protected)).transpose()?;
    // The store is to meet a real disk, which the folder for temporary files may not be on.
    let builder = tempfile::Builder::new().prefix(".tickwell-check-").clone();
    let scratch = builder.tempdir_in(".").or_else(|_| builder.tempdir());
    let scratch = scratch.map_err(|error| {
        Failure::new(format!("no folder for the store: {error}; run this where it can write"))
    })?;
    let options = args.options(&loaded, scratch.path());
    let trial = args.try_out(&loaded, recording, &options, scratch.path())?;
    let analysis =
        Analysis::new(Trace::open(options.trace.as_deref().unwrap_or(scratch.path()))?, WORST_TICKS)?;
    args.conclude(&analysis, trial, page)
}

impl Args {
    /// The app, with the devices and the budget of this check.
    fn app(&self, recording: Option<&Recording>) -> Result<Loaded> {
        let mut loaded = self.target.load(recording)?;
        self.devices.choose(&mut loaded, recording.is_some())?;
        let mut app = loaded.bundle.app().clone();
        if let (None, Some(recording)) = (app.tick.period_ns, recording) {
            app.tick.period_ns = recording.rows(&app)?.period_ns;
        }
        if app.tick.period_ns.is_none() && app.devices.clock_sensor().is_none() {
            let help = "help: give --rate HZ, or `rate_hz` under [tick] in a manifest";
            return Err(Failure::new(format!("`{}` has no rate to tick at\n{help}", app.name)));
        }
        app.tick.budget_ns = self.budget.or(app.tick.budget_ns).or(app.tick.period_ns);
        if app.tick.budget_ns.is_none() {
            let help = "help: give --budget TIME, or `budget` under [tick] in a manifest";
            return Err(Failure::new(format!("`{}` has no budget to check\n{help}", app.name)));
        }
        loaded.bundle = loaded.bundle.with_app(&app)?;
        Ok(loaded)
    }

    fn expected_ticks(&self, loaded: &Loaded) -> Option<u64> {
        loaded.bundle.app().tick.period_ns.map(|period_ns| self.seconds.as_nanos() as u64 / period_ns)
    }

    fn options(&self, loaded: &Loaded, scratch: &Path) -> Options {
        let mut options = Options::default();
        (options.cpu, options.strict) = (self.cpu, self.strict);
        options.store = Some(self.store.clone().unwrap_or_else(|| scratch.join("store")));
        self.tracing.apply(&mut options);
        if options.trace.is_none() {
            options.trace = Some(scratch.join("trace"));
            let expected = self.expected_ticks(loaded).unwrap_or(self.seconds.as_millis() as u64);
            options.trace_misses_only = expected > MOST_TRACED_TICKS;
        }
        options
    }

    fn try_out(
        &self,
        loaded: &Loaded,
        recording: Option<Recording>,
        options: &Options,
        scratch: &Path,
    ) -> Result<Trial> {
        let bundle = loaded.runtime()?;
        let sensor = feed::choose(loaded, &bundle, recording)?;
        let is_on_a_filesystem = |store: &&Path| store.is_file() || !store.exists();
        let store = self.store.as_deref().filter(is_on_a_filesystem).map(std::path::absolute).transpose()?;
        let folder = store.as_deref().and_then(Path::parent).unwrap_or(scratch);
        let cannot_load = |error: std::io::Error| {
            Failure::at(folder, format!("the load failed: {error}; see that this folder exists and has room"))
        };
        let load = Load::new(&self.load, folder).map_err(cannot_load)?;

        let mut signals = crate::watch::stop_signals()?;
        let devices = tickwell_board::open(Devices::new(&bundle))?;
        live::describe(loaded.bundle.app()).iter().for_each(|line| note!("{line}"));
        let runner = Runner::new(&bundle, options)?;
        runner.warnings().iter().for_each(|text| note!("warning: {text}"));
        let (announced, length) = (runner.warnings().len(), self.seconds);
        let app = loaded.bundle.app();
        let clock = app.devices.clock_sensor().map(|index| &app.devices.sensors[index]);
        let period_ns = app.tick.period_ns.max(clock.and_then(|sensor| sensor.usual_period_ns(app)));
        let [stopper, timer, watcher] = [(); 3].map(|()| runner.handle());
        thread::Builder::new()
            .name("signals".into())
            .spawn(move || signals.forever().for_each(|_| stopper.stop()))?;
        let timer = thread::Builder::new()
            .name("timer".into())
            .spawn(move || stop_after(&timer, length, period_ns))?;
        let run = || {
            progress::during(
                self.expected_ticks(loaded),
                || watcher.ticks(),
                || devices.run(runner, sensor, true, &mut ()),
            )
        };
        let (outcome, load) = load.during(run).map_err(cannot_load)?;
        let Some(summary) =
            outcome.as_ref().map_or_else(|error| error.summary(), Some).filter(|summary| summary.ticks > 0)
        else {
            outcome?;
            return Err(Failure::new(
                "no tick ran, so there is nothing to judge; see that the sensor gives samples",
            ));
        };
        summary.warnings.iter().skip(announced).for_each(|text| note!("warning: {text}"));
        Ok(Trial { ending: timer.join().unwrap_or_default(), load, failure: outcome.err() })
    }

    fn conclude(&self, analysis: &Analysis, trial: Trial, page: Option<AtomicFile>) -> Result {
        let [ticks, misses, rejected] =
            ["ticks", "deadline_misses", "rejected_ticks"].map(|key| analysis.count(key));
        let allowed = match self.allow {
            Allowance::Count(count) => count,
            // The nudge keeps 0.1% of 1,000 from being rounded down to 0.
            Allowance::Fraction(share) => (share * ticks as f64 + 1e-6) as u64,
        };
        let verdict = match (trial.failure, trial.ending) {
            (Some(error), _) => Err(error.into()),
            _ if misses > allowed => Err(Failure::timing(format!(
                "{misses} of {ticks} ticks missed the budget, and {allowed} may"
            ))),
            (_, Ending::Silent(time)) => Err(Failure::new(format!(
                "no tick came for {time:?}, so the run proves nothing; see that the sensor keeps giving samples"
            ))),
            (_, Ending::Early) => Err(Failure::new(format!(
                "the run ended before its {:?} were over, so it proves nothing",
                self.seconds
            ))),
            _ if rejected > ticks / 2 => Err(Failure::new(format!(
                "{rejected} of {ticks} ticks were rejected, and those may skip the model; \
                 feed it valid samples with --input FILE"
            ))),
            _ => Ok(()),
        };
        let budget_ns = analysis.trace.header.budget_ns.unwrap_or(0);
        let margin_ns = budget_ns as i64 - analysis.totals.latency.quantile(1.0) as i64;
        analysis.caveats.iter().for_each(|caveat| note!("note: {caveat}"));
        if self.json {
            let mut all = analysis.json();
            let own = [
                ("passed", json!(verdict.is_ok())),
                ("allowed_misses", json!(allowed)),
                ("margin_ns", json!(margin_ns)),
                ("load", json!(trial.load)),
            ];
            all.extend(own.map(|(key, value)| (key.into(), value)));
            out!("{}", serde_json::to_string(&all)?);
        } else {
            out!("{}\n", text::report(analysis));
            if !self.load.is_empty() {
                let [copied, flushed] =
                    [trial.load.bytes_copied, trial.load.bytes_flushed].map(units::size_text);
                out!("load: {} spinning, {copied} copied, {flushed} flushed", trial.load.spinning_threads);
            }
            let (word, sign) =
                (if verdict.is_ok() { "passed" } else { "FAILED" }, if margin_ns < 0 { "-" } else { "" });
            out!(
                "{word}: {misses} missed, {allowed} allowed; margin {sign}{}",
                crate::trace::time(margin_ns.unsigned_abs())
            );
        }
        page.map_or(Ok(()), |page| write_html(&page, analysis))?;
        verdict
    }
}
