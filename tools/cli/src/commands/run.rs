//! `tickwell run`: the sensor loop, fed from devices, a file or the simulated IMU.
//!
//! Everything that can be refused is refused before the store is opened. Once ticks have run, the
//! output is written and the summary printed, however the run ended.

use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tickwell_board::SimulatedImu;
use tickwell_bundle::{App, Bundle, limits, text};
use tickwell_models::{FIRST_DEMO_ID, is_demo};
use tickwell_recordings::{OutputFile, Overlay, ReadFlags, Recording, Rows, Streamed, Writing, unfed};
use tickwell_runtime::{OnMismatch, Options, Pace, Runner, Sensor, Sink, Step, Summary};
use tickwell_store::offline;

use super::inclination::{Inclination, InclinationError};
use super::live::DeviceFlags;
use super::plot::{self, Plot, Plotted};
use super::startup::{self, Started};
use super::tracing::TraceFlags;
use crate::target::{Loaded, Target, report};
use crate::{Failure, Result, note, out, output, progress, warning};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PaceFlag {
    Live,
    Max,
}

/// The flags that `run` and `demo` share.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Flags {
    /// A recording to feed: a table, audio, a video, a folder of pictures, a ROS bag, .npz or .npy; - is standard input. Several are joined by time
    #[arg(long, value_name = "FILE")]
    pub input: Vec<PathBuf>,
    /// Where to write the outputs: a .csv, .tsv, .wav, .mcap, .npz or .npy file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Draw the boxes and landmarks on each picture: a video, a .png or .jpg, or a folder
    #[arg(long, value_name = "FILE")]
    overlay: Option<PathBuf>,
    /// Send each tick's inputs and outputs to PlotJuggler's UDP server [default: 9870, on this machine]
    #[arg(long, value_name = "[HOST:]PORT", value_parser = plot::address, num_args = 0..=1, default_missing_value = plot::USUAL_PORT)]
    plot: Option<SocketAddr>,
    /// Tick at the app's rate, or else the recording's; or as fast as possible [default: max for a file, live for a sensor]
    #[arg(long)]
    pace: Option<PaceFlag>,
    /// End after this many ticks
    #[arg(long, value_name = "N")]
    pub ticks: Option<u64>,
    /// Arm an app that has a life cycle, for its first tick
    #[arg(long)]
    arm: bool,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
    /// Require a pinned core, locked memory and, at live pace, SCHED_FIFO; forbid a tick any system call but its wait
    #[arg(long)]
    strict: bool,
    /// The CPU to pin the main task to
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
    /// How many cores share each step of the main task. The results are the same
    #[arg(long, alias = "threads", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64))]
    cores: Option<u32>,
    /// The socket for `tickwell ctl` [default: one found by the store's path]
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Keep a flight record, for `tickwell replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The most that the flight record may take [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = text::size_bytes, requires = "record")]
    record_limit: Option<u64>,
    #[command(flatten)]
    pub reading: ReadFlags,
    /// The file or partition to resume from and save to
    #[arg(long, value_name = "PATH", help_heading = "Store")]
    pub store: Option<PathBuf>,
    /// If the store belongs to another model: refuse, carry its state over, or reset it
    #[arg(long, value_name = "refuse|carry|reset", default_value = "refuse", help_heading = "Store")]
    on_mismatch: OnMismatch,
    /// Time between checkpoints, such as 100ms [default: the app's, or 1s]
    #[arg(long, value_name = "TIME", value_parser = interval, help_heading = "Store")]
    store_interval: Option<u64>,
    /// The most to write in a day, such as 500MB; checkpoints are spaced out to fit
    #[arg(long, value_name = "SIZE", value_parser = budget, help_heading = "Store")]
    store_bytes_per_day: Option<u64>,
    #[command(flatten)]
    pub devices: DeviceFlags,
    #[command(flatten)]
    filesystem: crate::knowledge::FsFlags,
    #[command(flatten)]
    fleet: crate::fleet::FleetFlags,
    #[command(flatten)]
    pub tracing: TraceFlags,
}

fn within(
    value: u64,
    allowed: RangeInclusive<u64>,
    spell: fn(u64) -> String,
) -> std::result::Result<u64, String> {
    let (least, most) = (spell(*allowed.start()), spell(*allowed.end()));
    if allowed.contains(&value) { Ok(value) } else { Err(format!("it must be from {least} to {most}")) }
}

fn interval(text: &str) -> std::result::Result<u64, String> {
    within(text::duration_ns(text)?, limits::INTERVAL_NS, text::duration_text)
}

fn budget(text: &str) -> std::result::Result<u64, String> {
    within(text::size_bytes(text)?, limits::BYTES_PER_DAY, text::size_text)
}

pub fn run(Args { mut flags, target }: Args) -> Result {
    let (loaded, recording) = flags.open(&target)?;
    flags.run(loaded, recording.as_ref())
}

/// The JSON summary.
#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    inclination_error_degrees: Option<InclinationError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plot: Option<Plotted>,
}

/// Where the outputs go.
struct Sinks {
    file: Option<OutputFile>,
    overlay: Option<Overlay>,
    streamed: Option<Streamed>,
    plot: Option<Plot>,
    inclination: Option<Inclination>,
}

impl Sink for Sinks {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        self.inclination.iter_mut().for_each(|inclination| inclination.add(step.tick, output));
        self.streamed.write(step, output)?;
        self.plot.write(step, output)?;
        self.file.write(step, output).and_then(|()| self.overlay.write(step, output))
    }

    fn see_input(&mut self, input: &[f32]) {
        self.overlay.see_input(input);
        self.plot.see_input(input);
    }

    fn see_task(&mut self, task: usize, step: &Step, input: &[f32], output: &[f32]) -> io::Result<()> {
        self.plot.see_task(task, step, input, output)?;
        self.overlay.see_task(task, step, input, output)
    }

    fn is_urgent(&self) -> bool {
        self.file.is_none() && self.overlay.is_none()
    }
}

impl Flags {
    /// The app, and the recording that feeds it.
    pub fn open(&mut self, target: &Target) -> Result<(Loaded, Option<Recording>)> {
        self.devices.allow_input(&self.input)?;
        self.devices.take_stdout(&mut self.output, self.json)?;
        if self.input != [Path::new("-")] {
            let recording = target.recordings(&self.input, &self.reading)?;
            return Ok((target.load(recording.as_ref())?, recording));
        }
        // Only the app can say whether bytes with no container are audio.
        let mut loaded = target.load(None)?;
        if !startup::sampled_tasks(loaded.bundle.app()).is_empty() {
            return Err(Failure::usage(
                "standard input feeds only an app's main task; give --input FILE for each task",
            ));
        }
        let recording = Recording::stream(loaded.bundle.app(), target.reading(&self.reading), report)?;
        recording.follow_sensors(loaded.bundle.app());
        loaded.files.extend_from_slice(recording.files());
        Ok((loaded, Some(recording)))
    }

    pub fn run(&self, mut loaded: Loaded, recording: Option<&Recording>) -> Result {
        self.override_store_settings(&mut loaded)?;
        self.devices.choose(&mut loaded, recording.is_some())?;
        let has_sensors = !loaded.bundle.app().devices.sensors.is_empty();
        let mut rows = if has_sensors { None } else { rows(&loaded, 0, recording, self.ticks)? };
        let others =
            if has_sensors { Vec::new() } else { other_rows(&loaded, rows.as_ref(), recording, self.ticks)? };
        let paced = matches!(self.pace, Some(PaceFlag::Live));
        startup::adopt_rate(&mut loaded, rows.as_ref().and_then(|rows| rows.period_ns).filter(|_| paced))?;
        let app = loaded.bundle.app();
        let mut options = self.options(app)?;
        if self.on_mismatch == OnMismatch::Refuse && inherits_store(&loaded.bundle, self.store.as_deref()) {
            options.on_mismatch = OnMismatch::Carry;
        }
        let frames = others.iter().find(|(task, _)| app.task(*task).pictures().next().is_some());
        let frame_period_ns = match frames {
            Some((task, rows)) => rows.period_ns.max(app.task(*task).tick.period_ns),
            None => rows.as_ref().and_then(|rows| rows.period_ns),
        };
        let (file, overlay) = self.output_files(&loaded, rows.as_mut(), frame_period_ns, options.pace)?;
        let bundle = loaded.runtime()?;
        let total = [rows.as_ref().map(Rows::ticks).filter(|&ticks| ticks < u64::MAX), self.ticks]
            .into_iter()
            .flatten()
            .min();
        if rows.is_none() && !has_sensors {
            // The real one needs the stored tick count, but a refusal should come before the store is opened.
            SimulatedImu::new(&bundle, 0)?;
        }
        let refused = |error| Failure::new(format!("cannot open a socket for --plot: {error}"));
        let viewer =
            self.plot.map(|at| plot::socket(at).map(|socket| (socket, at))).transpose().map_err(refused)?;

        let fleet = self.fleet.prepare(&mut options)?;
        let Started { devices, mut runner, is_interrupted } = startup::start(&bundle, &options)?;
        if self.arm {
            runner.arm()?;
        }
        let watcher = runner.handle();
        if has_sensors || options.pace == Pace::Live {
            crate::watch::modes(runner.handle());
        }
        self.announce(&runner, total.is_none() && others.is_empty(), app);
        others.into_iter().for_each(|(task, rows)| runner.feed_task(task, rows));
        self.store.iter().for_each(|store| crate::watch::store(runner.handle(), store));
        self.filesystem.serve_beside(runner.handle(), self.store.as_deref(), options.control.as_deref());
        if let Some(fleet) = fleet {
            crate::fleet::join(
                fleet,
                runner.handle(),
                &options,
                self.filesystem.place(self.store.as_deref()),
            )?;
        }

        let streamed = self
            .devices
            .writes_stdout
            .then(|| Streamed::new(app, rows.as_ref(), runner.handle(), is_interrupted));
        let streamed = streamed.transpose()?;
        let (sensor, inclination): (Option<Box<dyn Sensor>>, _) = match rows {
            Some(rows) => (Some(Box::new(rows)), None),
            None if has_sensors => (None, None),
            None => {
                let imu = SimulatedImu::new(&bundle, runner.first_tick())?;
                (Some(Box::new(imu.clone())), Inclination::new(imu, app))
            }
        };
        let plot = viewer.map(|(socket, at)| Plot::start(app, socket, at)).transpose()?;
        let mut sinks = Sinks { file, overlay, streamed, plot, inclination };
        let outcome =
            progress::during(total, || watcher.ticks(), || devices.run(runner, sensor, paced, &mut sinks));
        self.conclude(outcome, sinks)
    }

    /// Keeps what the run gave, even if it failed.
    fn conclude(
        &self,
        outcome: std::result::Result<Summary, tickwell_runtime::Error>,
        sinks: Sinks,
    ) -> Result {
        let Some(summary) = startup::summary(&outcome) else {
            return Ok(outcome.map(drop)?);
        };
        let is_all_rejected = summary.ticks > 0 && summary.rejected_ticks == summary.ticks;
        let has_failed = is_all_rejected || (outcome.is_err() && summary.ticks == summary.rejected_ticks);
        // A run that failed before its first good tick is no reason to replace an earlier output.
        let keeps_earlier =
            has_failed && (summary.ticks == 0 || self.output.as_deref().is_some_and(Path::exists));
        let written = sinks.file.filter(|_| !keeps_earlier).map_or(Ok(()), |file| file.finish(report));
        let written = written.and(sinks.overlay.filter(|_| !has_failed).map_or(Ok(()), Overlay::finish));
        let inclination = sinks.inclination.and_then(|inclination| inclination.error());
        self.print(summary, inclination, sinks.plot.map(Plot::finish))?;
        if let (true, Err(error)) = (outcome.is_err() || is_all_rejected, &written) {
            note!("error: {error}");
        }
        if summary.mode.as_ref().is_some_and(|mode| mode.is_as_started()) && !self.input.is_empty() {
            warning!("nothing armed the app, so its commands stayed at their safe values; give --arm");
        }
        let ticks = outcome?.ticks;
        if is_all_rejected {
            return Err(Failure::new(format!(
                "all {ticks} ticks were rejected, so the run gave no result; the summary names the input or the result at fault"
            )));
        }
        Ok(written?)
    }

    fn override_store_settings(&self, loaded: &mut Loaded) -> Result {
        if self.store_interval.is_some() || self.store_bytes_per_day.is_some() {
            let mut app = loaded.bundle.app().clone();
            app.store.interval_ns = self.store_interval.or(app.store.interval_ns);
            app.store.bytes_per_day = self.store_bytes_per_day.or(app.store.bytes_per_day);
            loaded.bundle = loaded.bundle.with_app(&app)?;
            if self.store.is_none() {
                warning!("without --store nothing is stored");
            }
        }
        Ok(())
    }

    fn options(&self, app: &App) -> Result<Options> {
        let mut options = Options::default();
        let has_clock = app.devices.clock_sensor().is_some();
        let is_replay = !self.input.is_empty() || (has_clock && self.devices.replays_stdin(app));
        options.pace = match (self.pace, is_replay) {
            (Some(PaceFlag::Max), _) | (None, true) => Pace::Max,
            (Some(PaceFlag::Live), _) | (None, false) => Pace::Live,
        };
        let lacks_rate = (is_replay || !has_clock) && app.tick.period_ns.is_none();
        if lacks_rate && self.ticks == Some(0) {
            options.pace = Pace::Max;
        } else if lacks_rate && options.pace == Pace::Live {
            return Err(startup::no_rate(app, ", or run with --pace max"));
        }
        (options.ticks, options.strict, options.cpu) = (self.ticks, self.strict, self.cpu);
        options.cores = self.cores;
        (options.store, options.on_mismatch) = (self.store.clone(), self.on_mismatch);
        let warn = |error: &_| warning!("`tickwell ctl` cannot reach this run: {error}");
        let beside_store = || tickwell_control::socket_for(self.store.as_ref()?).inspect_err(warn).ok();
        options.control = self.control.clone().or_else(beside_store);
        options.shows_pictures = self.overlay.is_some();
        options.shows_inputs = self.overlay.is_some() || self.plot.is_some();
        options.record = self.record.clone();
        options.record_limit_bytes = self.record_limit.unwrap_or(options.record_limit_bytes);
        self.tracing.apply(&mut options);
        Ok(options)
    }

    /// Also checks that no two of the files to be written are one.
    fn output_files(
        &self,
        loaded: &Loaded,
        rows: Option<&mut Rows>,
        frame_period_ns: Option<u64>,
        pace: Pace,
    ) -> Result<(Option<OutputFile>, Option<Overlay>)> {
        let mut protected: Vec<PathBuf> =
            loaded.files.iter().chain(&self.store).chain(&self.control).cloned().collect();
        protected.extend(self.filesystem.volume(self.store.as_deref()));
        for path in self.record.iter().chain(&self.tracing.trace) {
            startup::protect_log(path, loaded.bundle.app(), &mut protected)?;
        }
        let app = loaded.bundle.app();
        let draw = |path| Overlay::create(path, app, frame_period_ns, &protected);
        let overlay = self.overlay.as_deref().map(draw).transpose()?;
        protected.extend(self.overlay.clone());
        let is_live = pace == Pace::Live || rows.as_ref().is_none_or(|rows| rows.ticks() == u64::MAX);
        let writing = Writing { protected: &protected, rows, is_stored: self.store.is_some(), is_live };
        let path = self.output.as_deref().filter(|path| *path != Path::new("/dev/null"));
        Ok((path.map(|path| OutputFile::create(path, app, writing)).transpose()?, overlay))
    }

    fn announce(&self, runner: &Runner, is_endless: bool, app: &App) {
        match (&self.store, runner.resumed()) {
            (Some(store), false) => note!("cold start; state is saved to {}", store.display()),
            (Some(store), true) => note!("resumed at tick {} from {}", runner.first_tick(), store.display()),
            (None, _) => {}
        }
        if is_endless {
            let can_end = !self.input.is_empty() || tickwell_board::reads_stdin(app);
            note!("running until Ctrl-C{}", if can_end { ", or the end of standard input" } else { "" });
        }
    }

    fn print(
        &self,
        summary: &Summary,
        inclination: Option<InclinationError>,
        plot: Option<Plotted>,
    ) -> Result {
        if self.json {
            summary.warnings.iter().for_each(|text| warning!("{text}"));
            output::json(&Report { summary, inclination_error_degrees: inclination, plot })?;
        } else if self.devices.writes_stdout {
            note!("{summary}");
            plot.iter().for_each(|plot| note!("{plot}"));
        } else {
            out!("{summary}");
            plot.iter().for_each(|plot| out!("{plot}"));
            inclination.iter().for_each(|error| out!("{error}"));
        }
        Ok(())
    }
}

/// The rows of each task beside the main one that takes samples, on the clock of the `main` task's.
fn other_rows(
    loaded: &Loaded,
    main: Option<&Rows>,
    recording: Option<&Recording>,
    ticks: Option<u64>,
) -> Result<Vec<(usize, Rows)>> {
    let (app, mut others) = (loaded.bundle.app(), Vec::new());
    for (index, _) in startup::sampled_tasks(app) {
        let name = app.task_name(index);
        let Some((mut own, main)) = rows(loaded, index, recording, ticks)?.zip(main) else { continue };
        let starts_with_it = own
            .align(main)
            .map_err(|error| Failure::new(format!("the recording for task `{name}`: {error}")))?;
        if starts_with_it && recording.is_some_and(|recording| recording.files().len() > 1) {
            note!(
                "note: task `{name}` and the main task have no clock in common, so their first samples are taken to coincide"
            );
        }
        others.push((index, own));
    }
    Ok(others)
}

/// Whether a task reads the same rows as the main one. Where they have no times, they are then one of its periods apart.
fn shares_rows(whole: &App, task: &App, recording: &Recording) -> bool {
    let has_footage = task.pictures().next().is_some() && recording.shapes().is_none();
    recording.files().len() == 1 && startup::is_sampled(&whole.task(0)) && !has_footage
}

/// The rows that feed a task, or `None` if the simulated IMU is to.
fn rows(
    loaded: &Loaded,
    task: usize,
    recording: Option<&Recording>,
    ticks: Option<u64>,
) -> Result<Option<Rows>> {
    let (whole, app) = (loaded.bundle.app(), &mut loaded.bundle.app().task(task));
    if recording.is_some_and(|recording| shares_rows(whole, app, recording)) {
        app.tick.period_ns = whole.tick.period_ns;
    }
    match startup::recording_for(whole, task, recording) {
        Some(recording) => Ok(Some(recording.rows(app)?)),
        None if app.inputs.is_empty() || (!whole.tasks.is_empty() && !startup::is_sampled(app)) => {
            Ok(Some(Rows::endless(app)))
        }
        None if is_demo(&loaded.bundle) && whole.tasks.is_empty() => Ok(None),
        // Such a run only makes or changes the store.
        None if ticks == Some(0) => Ok(Some(Rows::endless(app))),
        None => {
            let ports: Vec<_> = app.inputs.iter().map(|input| &input.port).collect();
            Err(Failure::new(unfed(app, &ports, "give --input FILE.npz, with an array of that name")))
        }
    }
}

/// Whether the app is the demo and the store is its first model's, whose state it carries over unasked.
pub fn inherits_store(bundle: &Bundle, store: Option<&Path>) -> bool {
    let is_first = |store| offline::catalog(store).is_ok_and(|catalog| catalog.model == FIRST_DEMO_ID);
    is_demo(bundle) && store.is_some_and(is_first)
}
