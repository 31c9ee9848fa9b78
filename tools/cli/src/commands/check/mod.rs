//! `tickwell check`: an acceptance run of the real app, with a store on, judged against its budget and its rate.
//!
//! The run learns from whatever feeds it, noise included, so it gets a copy of the user's store and never the store.

mod feed;
mod latency;
mod load;
mod timer;
mod verdict;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use tickwell_bundle::App;
use tickwell_bundle::text::{duration_ns, size_text};
use tickwell_recordings::{AtomicFile, ReadFlags, Recording};
use tickwell_runtime::{OnMismatch, Options, Summary};
use tickwell_trace::{Analysis, Trace, text_report, time};

use self::latency::Latency;
use self::load::{Done, Load};
use self::timer::{Ending, Observed, stop_after};
use self::verdict::{Allowance, shortfalls};
use super::live::DeviceFlags;
use super::run::inherits_store;
use super::startup::{self, Started};
use super::trace::{fraction, write_html};
use super::tracing::TraceFlags;
use crate::target::{Loaded, Target};
use crate::{Failure, Result, note, out, output, progress, warning};

const LONGEST_SECONDS: f64 = 30.0 * 86_400.0;
/// A longer run's own trace keeps only what is around each miss, so that none gives way.
const MOST_TRACED_TICKS: u64 = 1_000_000;
/// In the temporary folder.
const STORE: &str = "store";
const WORST_TICKS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run
    #[arg(long, value_name = "N", default_value = "10", value_parser = seconds)]
    seconds: Duration,
    /// Time allowed from release to commit in the main task, such as 500us [default: the app's, or its period]
    #[arg(long, value_name = "TIME", value_parser = budget)]
    budget: Option<u64>,
    /// Time allowed from a sample's arrival until its command has left [default: the budget; a period more under a timer or a camera]
    #[arg(long, value_name = "TIME", value_parser = budget)]
    latency: Option<u64>,
    /// How many ticks may miss either: a count, or a share such as 0.1%
    #[arg(long, value_name = "N|PERCENT%", default_value = "0", value_parser = allowance)]
    allow: Allowance,
    /// Load to put on the other cores meanwhile
    #[arg(long, value_name = "KINDS", value_delimiter = ',', num_args = 0..=1, default_missing_value = "all")]
    load: Vec<load::Kind>,
    /// A recording to feed, round and round; several are for several tasks, or are joined [default: the app's sensors, or noise]
    #[arg(long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// A store to start from. It is only read: the run saves to a temporary copy beside it
    #[arg(long, value_name = "PATH")]
    store: Option<PathBuf>,
    /// The CPU to pin the main task to
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
    /// How many cores share each step of the main task. The results are the same
    #[arg(long, alias = "threads", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64))]
    cores: Option<u32>,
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

type Parsed<T> = std::result::Result<T, String>;

fn seconds(text: &str) -> Parsed<Duration> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0 && seconds <= LONGEST_SECONDS);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or(format!("expected a number above 0, and at most {LONGEST_SECONDS}"))
}

fn budget(text: &str) -> Parsed<u64> {
    Some(duration_ns(text)?).filter(|&ns| ns > 0).ok_or("a budget is at least 1ns".into())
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

/// How the run went, besides what its trace tells.
struct Trial {
    summary: Summary,
    period_ns: Option<u64>,
    observed: Observed,
    load: Done,
    failure: Option<tickwell_runtime::Error>,
}

pub fn run(args: Args) -> Result {
    args.devices.allow_input(&args.input)?;
    let recording = args.target.recordings(&args.input, &args.reading)?;
    let loaded = args.app(recording.as_ref())?;
    let mut protected: Vec<_> = loaded.files.iter().chain(&args.store).cloned().collect();
    args.tracing
        .trace
        .iter()
        .try_for_each(|path| startup::protect_log(path, loaded.bundle.app(), &mut protected))?;
    let page =
        args.html.as_ref().map(|path| AtomicFile::prepare(path, &["html", "htm"], &protected)).transpose()?;
    let scratch = args.scratch()?;
    let options = args.options(&loaded, scratch.path());
    let trial = args.try_out(&loaded, recording, &options, scratch.path())?;
    let analysis =
        Analysis::new(Trace::open(options.trace.as_deref().unwrap_or(scratch.path()))?, WORST_TICKS)?;
    args.conclude(loaded.bundle.app(), &analysis, trial, page)
}

impl Args {
    /// The app, with the devices and the budget of this check.
    fn app(&self, recording: Option<&Recording>) -> Result<Loaded> {
        let mut loaded = self.target.load(recording)?;
        self.devices.choose(&mut loaded, recording.is_some())?;
        if let (None, Some(recording)) = (loaded.bundle.app().tick.period_ns, recording) {
            let period_ns = recording.rows(loaded.bundle.app())?.period_ns;
            startup::adopt_rate(&mut loaded, period_ns)?;
        }
        let mut app = loaded.bundle.app().clone();
        if app.tick.period_ns.is_none() && app.devices.clock_sensor().is_none() {
            return Err(startup::no_rate(&app, ""));
        }
        app.tick.budget_ns = self.budget.or(app.tick.budget_ns).or(app.tick.period_ns);
        if app.tick.budget_ns.is_none() {
            let help = "help: give --budget TIME, or `budget` under [tick] in a manifest";
            return Err(Failure::new(format!("`{}` has no budget to check\n{help}", app.name)));
        }
        loaded.bundle = loaded.bundle.with_app(&app)?;
        Ok(loaded)
    }

    /// A temporary folder with a copy of the store, on the store's own disk if it is a file.
    fn scratch(&self) -> Result<TempDir> {
        let store = self.store.as_deref().filter(|store| store.is_file() || !store.exists());
        let store =
            store.map(|store| store.canonicalize().or_else(|_| std::path::absolute(store))).transpose()?;
        let builder = tempfile::Builder::new()
            .prefix(".tickwell-check-")
            .permissions(Permissions::from_mode(0o700))
            .clone();
        // The folder for temporary files may be on no real disk, so it comes last.
        let scratch = match store.as_deref().and_then(Path::parent) {
            Some(folder) => builder.tempdir_in(folder),
            None => builder.tempdir_in(".").or_else(|_| builder.tempdir()),
        };
        let scratch = scratch
            .map_err(|error| Failure::new(format!("cannot make a folder for the check's store: {error}")))?;
        if let Some(original) = &self.store {
            tickwell_store::offline::copy(original, &scratch.path().join(STORE))?;
            if store.is_none() {
                warning!("{} is only read, so the disk that is timed is this folder's", original.display());
            }
        }
        Ok(scratch)
    }

    /// A refusal of the copy is one of the user's store.
    fn of_the_original(&self, mut failure: Failure, scratch: &Path) -> Failure {
        if let Some(store) = &self.store {
            failure.message =
                failure.message.replace(&*scratch.join(STORE).to_string_lossy(), &store.to_string_lossy());
        }
        failure
    }

    fn expected_ticks(&self, loaded: &Loaded) -> Option<u64> {
        loaded.bundle.app().tick.period_ns.map(|period_ns| self.seconds.as_nanos() as u64 / period_ns)
    }

    fn options(&self, loaded: &Loaded, scratch: &Path) -> Options {
        let mut options = Options::default();
        // Tasks are to meet as they do among live sensors, whatever feeds them here.
        (options.cpu, options.strict, options.repeatable) = (self.cpu, self.strict, false);
        options.cores = self.cores;
        options.store = Some(scratch.join(STORE));
        if inherits_store(&loaded.bundle, options.store.as_deref()) {
            options.on_mismatch = OnMismatch::Carry;
        }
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
        let recording = recording.map(Arc::new);
        let feed = |task| feed::choose(loaded, &bundle, task, recording.as_ref());
        let others =
            startup::sampled_tasks(bundle.app()).into_iter().map(|(task, _)| Ok((task, feed(task)?)));
        let (sensor, others) = (feed(0)?, others.collect::<Result<Vec<_>>>()?);
        let cannot_load = |error: std::io::Error| {
            Failure::new(format!("the load failed: {error}; see that the store's disk has room"))
        };
        let load = Load::new(&self.load, scratch).map_err(cannot_load)?;

        let Started { devices, mut runner, .. } =
            startup::start(&bundle, options).map_err(|failure| self.of_the_original(failure, scratch))?;
        runner.fill_memories();
        runner.assume_running();
        others
            .into_iter()
            .filter_map(|(task, own)| Some((task, own?)))
            .for_each(|(task, own)| runner.feed_task(task, own));
        let length = self.seconds;
        let app = loaded.bundle.app();
        let clock = app.devices.clock_sensor().map(|index| &app.devices.sensors[index]);
        let period_ns = app.tick.period_ns.or(clock.and_then(|sensor| sensor.usual_period_ns(app)));
        let timer = runner.handle();
        let timer = thread::Builder::new()
            .name("timer".into())
            .spawn(move || stop_after(&timer, length, period_ns))?;
        let run = || progress::lasting(length, || devices.run(runner, sensor, true, &mut ()));
        let (outcome, load) = load.during(run).map_err(cannot_load)?;
        let Some(summary) = startup::summary(&outcome).filter(|summary| summary.ticks > 0) else {
            outcome?;
            return Err(Failure::new(
                "no tick ran, so there is nothing to judge; see that the sensor gives samples",
            ));
        };
        summary.warnings.iter().for_each(output::warn);
        let (summary, observed) = (summary.clone(), timer.join().unwrap_or_default());
        Ok(Trial { summary, period_ns, observed, load, failure: outcome.err() })
    }

    fn conclude(&self, app: &App, analysis: &Analysis, trial: Trial, page: Option<AtomicFile>) -> Result {
        let Summary { ticks, deadline_misses: misses, rejected_ticks, .. } = trial.summary;
        let allowed = self.allow.of(ticks);
        let mut shortfalls = shortfalls(&trial.summary, &trial.observed, trial.period_ns, allowed);
        let (path, mut others) = (Latency::new(app, 0, self.latency, analysis), Vec::new());
        shortfalls.extend(path.shortfall(allowed));
        for (index, task) in (1..).zip(&trial.summary.tasks) {
            let (name, allowed) = (app.task_name(index), self.allow.of(task.ticks));
            // Only the main task's pauses are watched. Another's show as stale results.
            let observed = Observed { length: trial.observed.length, ..Observed::default() };
            let mut own = verdict::shortfalls(task, &observed, app.tasks[index - 1].tick.period_ns, allowed);
            let trace = analysis.tasks.iter().find(|(traced, _)| traced == name);
            own.extend(trace.and_then(|(_, trace)| Latency::new(app, index, None, trace).shortfall(allowed)));
            shortfalls.extend(own.iter().map(|shortfall| format!("task `{name}`: {shortfall}")));
            others.push(format!("; task {name}: {} missed, {allowed} allowed", task.deadline_misses));
        }
        let proves_nothing = |why: &str| Err(Failure::new(format!("the run proves nothing: {why}")));
        if let Ending::Silent(time) = trial.observed.ending {
            shortfalls
                .insert(0, format!("no tick came for {time:?}; see that the sensor keeps giving samples"));
        }
        let verdict = match (trial.failure, trial.observed.ending) {
            (Some(error), _) => Err(error.into()),
            (_, Ending::Silent(_)) if ticks == 1 => proves_nothing(&shortfalls[0]),
            _ if rejected_ticks == ticks => proves_nothing(&shortfalls.join("\n")),
            _ if !shortfalls.is_empty() => Err(Failure::timing(shortfalls.join("\nerror: "))),
            _ if path.outputs == 0 => {
                proves_nothing("no command reached an actuator; see that it has a reader")
            }
            (_, Ending::Early) => {
                proves_nothing(&format!("it ended before its {:?} were over", self.seconds))
            }
            _ => Ok(()),
        };
        let margin_ns = analysis.margin_ns();
        analysis.caveats.iter().for_each(|caveat| note!("note: {caveat}"));
        if self.json {
            let mut all = analysis.json();
            let own = [
                ("passed", json!(verdict.is_ok())),
                ("shortfalls", json!(shortfalls)),
                ("allowed_misses", json!(allowed)),
                ("margin_ns", json!(margin_ns)),
                ("sensor_to_output", json!(path)),
                ("sensors", json!(trial.summary.sensors)),
                ("actuators", json!(trial.summary.actuators)),
                ("load", json!(trial.load)),
            ];
            all.extend(own.map(|(key, value)| (key.into(), value)));
            output::json(&all)?;
        } else {
            out!("{}\n", text_report(analysis));
            if !self.load.is_empty() {
                let [copied, flushed] = [trial.load.bytes_copied, trial.load.bytes_flushed].map(size_text);
                out!("load: {} spinning, {copied} copied, {flushed} flushed", trial.load.spinning_threads);
            }
            out!("{path}");
            let (word, sign) =
                (if verdict.is_ok() { "passed" } else { "FAILED" }, if margin_ns < 0 { "-" } else { "" });
            out!(
                "{word}: {misses} missed, {allowed} allowed; margin {sign}{}{}",
                time(margin_ns.unsigned_abs()),
                others.concat()
            );
        }
        page.map_or(Ok(()), |page| write_html(&page, analysis))?;
        verdict
    }
}
