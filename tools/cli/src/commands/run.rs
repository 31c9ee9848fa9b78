//! `tickwell run`: the sensor loop, fed from devices, a file or the simulated IMU.
//!
//! Everything that can be refused is refused before the store is opened. Once ticks have run, the
//! output is written and the summary printed, however the run ended.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tickwell_board::{Devices, SimulatedImu};
use tickwell_bundle::{App, limits};
use tickwell_models::internal::{is_demo, units};
use tickwell_runtime::{OnMismatch, Options, Pace, Runner, Sensor, Sink, Step, Summary};

use super::demo::{self, Inclination, InclinationError};
use super::live::{self, DeviceFlags};
use super::tracing::TraceFlags;
use crate::recording::{self, OutputFile, ReadFlags, Recording, Rows, Streamed};
use crate::target::{Loaded, Target};
use crate::{Failure, Result, atomic, note, out, progress};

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
    /// A recording to feed: CSV, TSV, WAV, MCAP, .npz or .npy; - is standard input
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Where to write the outputs: a .csv, .tsv, .wav, .mcap, .npz or .npy file
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Tick at the app's rate, or else the recording's; or as fast as possible [default: max for a file, live for a sensor]
    #[arg(long)]
    pace: Option<PaceFlag>,
    /// End after this many ticks
    #[arg(long, value_name = "N")]
    pub ticks: Option<u64>,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
    /// Require a pinned core, locked memory and, at live pace, SCHED_FIFO; forbid a tick any system call but its wait
    #[arg(long)]
    strict: bool,
    /// The CPU to pin the tick thread to
    #[arg(long, value_name = "N")]
    cpu: Option<usize>,
    /// The socket for `tickwell ctl` [default: one found by the store's path]
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Keep a flight record, for `tickwell replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The most that the flight record may take [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size_bytes, requires = "record")]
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
    filesystem: super::fs::serve::FsFlags,
    #[command(flatten)]
    pub tracing: TraceFlags,
}

fn within(
    value: u64,
    allowed: RangeInclusive<u64>,
    text: fn(u64) -> String,
) -> std::result::Result<u64, String> {
    let (least, most) = (text(*allowed.start()), text(*allowed.end()));
    if allowed.contains(&value) { Ok(value) } else { Err(format!("it must be from {least} to {most}")) }
}

fn interval(text: &str) -> std::result::Result<u64, String> {
    within(units::duration_ns(text)?, limits::INTERVAL_NS, units::duration_text)
}

fn budget(text: &str) -> std::result::Result<u64, String> {
    within(units::size_bytes(text)?, limits::BYTES_PER_DAY, units::size_text)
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
}

/// Where the outputs go.
struct Sinks {
    file: Option<OutputFile>,
    streamed: Option<Streamed>,
    inclination: Option<Inclination>,
}

impl Sink for Sinks {
    fn write(&mut self, step: &Step, output: &[f32]) -> io::Result<()> {
        self.inclination.iter_mut().for_each(|inclination| inclination.add(step.tick, output));
        self.streamed.iter_mut().try_for_each(|streamed| streamed.write(step, output))?;
        self.file.iter_mut().try_for_each(|file| file.write(step, output))
    }
}

impl Flags {
    /// The app, and the recording that feeds it.
    pub fn open(&mut self, target: &Target) -> Result<(Loaded, Option<Recording>)> {
        self.devices.allow_input(self.input.as_deref())?;
        self.devices.take_stdout(&mut self.output, self.json)?;
        if self.input.as_deref() != Some(Path::new("-")) {
            let recording = target.recording(self.input.as_deref(), &self.reading)?;
            return Ok((target.load(recording.as_ref())?, recording));
        }
        // Only the app can say whether the bytes are PCM.
        let mut loaded = target.load(None)?;
        if self.devices.take_pcm(loaded.bundle.app()) {
            self.input = None;
            let kind = "PCM, which takes keys as in --sensor stdin,encoding=s24,channels=2";
            self.reading.allow(kind, "").map_err(Failure::usage)?;
        }
        self.reading.may_stream = true;
        let recording = target.recording(self.input.as_deref(), &self.reading)?;
        loaded.files.push("/dev/stdin".into());
        Ok((loaded, recording))
    }

    /// Gives an app that has no rate that of its recording, if it is to be paced.
    fn adopt_rate(&self, loaded: &mut Loaded, rows: Option<&Rows>) -> Result {
        if let (Some(PaceFlag::Live), None, Some(period_ns)) =
            (self.pace, loaded.bundle.app().tick.period_ns, rows.and_then(|rows| rows.period_ns))
        {
            let mut app = loaded.bundle.app().clone();
            app.tick.period_ns = Some(period_ns);
            loaded.bundle = loaded.bundle.with_app(&app)?;
        }
        Ok(())
    }

    pub fn run(&self, mut loaded: Loaded, recording: Option<&Recording>) -> Result {
        self.override_store_settings(&mut loaded)?;
        self.devices.choose(&mut loaded, recording.is_some())?;
        let has_sensors = !loaded.bundle.app().devices.sensors.is_empty();
        let mut rows = if has_sensors { None } else { rows(&loaded, recording, self.ticks)? };
        self.adopt_rate(&mut loaded, rows.as_ref())?;
        let app = loaded.bundle.app();
        let mut options = self.options(app)?;
        if self.on_mismatch == OnMismatch::Refuse && demo::inherits(&loaded.bundle, self.store.as_deref()) {
            options.on_mismatch = OnMismatch::Carry;
        }
        let file = self.output_file(&loaded, rows.as_mut())?;
        let bundle = loaded.runtime()?;
        let total = [rows.as_ref().map(Rows::ticks).filter(|&ticks| ticks < u64::MAX), self.ticks]
            .into_iter()
            .flatten()
            .min();
        if rows.is_none() && !has_sensors {
            // The real one needs the stored tick count, but a refusal should come before the store is opened.
            SimulatedImu::new(&bundle, 0)?;
        }

        // From here on a signal ends the run in order, even if it comes before the first tick.
        let mut signals = crate::watch::stop_signals()?;
        let devices = tickwell_board::open(Devices::new(&bundle))?;
        live::describe(app).iter().for_each(|line| note!("{line}"));
        let runner = Runner::new(&bundle, &options)?;
        let (stopper, watcher) = (runner.handle(), runner.handle());
        let listen = move || signals.forever().for_each(|_| stopper.stop());
        std::thread::Builder::new().name("signals".into()).spawn(listen)?;
        self.announce(&runner, total, app);
        let announced = runner.warnings().len();
        self.store.iter().for_each(|store| crate::watch::store(runner.handle(), store));
        self.filesystem.serve_beside(runner.handle(), self.store.as_deref(), options.control.as_deref());

        let streamed = self.devices.writes_stdout.then(|| Streamed::new(app, rows.as_ref(), runner.handle()));
        let streamed = streamed.transpose()?;
        let (sensor, inclination): (Option<Box<dyn Sensor>>, _) = match rows {
            Some(rows) => (Some(Box::new(rows)), None),
            None if has_sensors => (None, None),
            None => {
                let imu = SimulatedImu::new(&bundle, runner.first_tick())?;
                (Some(Box::new(imu.clone())), Inclination::new(imu, app))
            }
        };
        let mut sinks = Sinks { file, streamed, inclination };
        let paced = matches!(self.pace, Some(PaceFlag::Live));
        let outcome =
            progress::during(total, || watcher.ticks(), || devices.run(runner, sensor, paced, &mut sinks));
        self.conclude(outcome, sinks, announced)
    }

    /// Keeps what the run gave, even if it failed.
    fn conclude(
        &self,
        outcome: std::result::Result<Summary, tickwell_runtime::Error>,
        sinks: Sinks,
        announced: usize,
    ) -> Result {
        let Some(summary) = outcome.as_ref().map_or_else(|error| error.summary(), Some) else {
            return Ok(outcome.map(drop)?);
        };
        // A failure before the first tick is no reason to replace an earlier output with an empty one.
        let file = sinks.file.filter(|_| outcome.is_ok() || summary.ticks > 0);
        let written = file.map_or(Ok(()), OutputFile::finish);
        self.print(summary, announced, sinks.inclination.and_then(|inclination| inclination.error()))?;
        if let (Err(_), Err(failure)) = (&outcome, &written) {
            note!("error: {}", failure.message);
        }
        outcome?;
        written
    }

    fn override_store_settings(&self, loaded: &mut Loaded) -> Result {
        if self.store_interval.is_some() || self.store_bytes_per_day.is_some() {
            let mut app = loaded.bundle.app().clone();
            app.store.interval_ns = self.store_interval.or(app.store.interval_ns);
            app.store.bytes_per_day = self.store_bytes_per_day.or(app.store.bytes_per_day);
            loaded.bundle = loaded.bundle.with_app(&app)?;
            if self.store.is_none() {
                note!("warning: without --store nothing is stored");
            }
        }
        Ok(())
    }

    fn options(&self, app: &App) -> Result<Options> {
        let mut options = Options::default();
        let has_clock = app.devices.clock_sensor().is_some();
        let is_replay = self.input.is_some() || (has_clock && self.devices.replays_stdin(app));
        options.pace = match (self.pace, is_replay) {
            (Some(PaceFlag::Max), _) | (None, true) => Pace::Max,
            (Some(PaceFlag::Live), _) | (None, false) => Pace::Live,
        };
        let lacks_rate = (is_replay || !has_clock) && app.tick.period_ns.is_none();
        if lacks_rate && self.ticks == Some(0) {
            options.pace = Pace::Max;
        } else if lacks_rate && options.pace == Pace::Live {
            return Err(Failure::new(format!(
                "`{}` has no rate to tick at\nhelp: give --rate HZ, or `rate_hz` under [tick] in a manifest, \
                 or run with --pace max",
                app.name
            )));
        }
        (options.ticks, options.strict, options.cpu) = (self.ticks, self.strict, self.cpu);
        (options.store, options.on_mismatch) = (self.store.clone(), self.on_mismatch);
        let warn = |error: &_| note!("warning: `tickwell ctl` cannot reach this run: {error}");
        let beside_store =
            || tickwell_runtime::internal::socket_for(self.store.as_ref()?).inspect_err(warn).ok();
        options.control = self.control.clone().or_else(beside_store);
        options.record = self.record.clone();
        options.record_limit_bytes = self.record_limit.unwrap_or(options.record_limit_bytes);
        self.tracing.apply(&mut options);
        Ok(options)
    }

    /// Also checks that no two of the files to be written are one.
    fn output_file(&self, loaded: &Loaded, rows: Option<&mut Rows>) -> Result<Option<OutputFile>> {
        let mut protected: Vec<PathBuf> =
            loaded.files.iter().chain(&self.store).chain(&self.control).cloned().collect();
        protected.extend(self.filesystem.volume(self.store.as_deref()));
        for record in self.record.iter().chain(&self.tracing.trace) {
            atomic::refuse_precious(record, &protected)?;
            let previous = tickwell_runtime::internal::previous_record(record);
            atomic::refuse_precious(&previous, &protected)?;
            protected.extend([record.clone(), previous]);
        }
        let path = self.output.as_deref().filter(|path| *path != Path::new("/dev/null"));
        path.map(|path| {
            OutputFile::following(path, loaded.bundle.app(), &protected, rows, self.store.is_some())
        })
        .transpose()
    }

    fn announce(&self, runner: &Runner, total: Option<u64>, app: &App) {
        runner.warnings().iter().for_each(|text| note!("warning: {text}"));
        match (&self.store, runner.resumed()) {
            (Some(store), false) => note!("cold start; state is saved to {}", store.display()),
            (Some(store), true) => note!("resumed at tick {} from {}", runner.first_tick(), store.display()),
            (None, _) => {}
        }
        if total.is_none() {
            let can_end = self.input.is_some() || tickwell_board::reads_stdin(app);
            note!("running until Ctrl-C{}", if can_end { ", or the end of standard input" } else { "" });
        }
    }

    /// The first `announced` warnings have been printed already.
    fn print(&self, summary: &Summary, announced: usize, inclination: Option<InclinationError>) -> Result {
        if self.json {
            summary.warnings.iter().skip(announced).for_each(|text| note!("warning: {text}"));
            out!("{}", serde_json::to_string(&Report { summary, inclination_error_degrees: inclination })?);
        } else if self.devices.writes_stdout {
            note!("{summary}");
        } else {
            out!("{summary}");
            inclination.iter().for_each(|error| out!("{error}"));
        }
        Ok(())
    }
}

/// The rows that feed the app, or `None` if the simulated IMU is to.
fn rows(loaded: &Loaded, recording: Option<&Recording>, ticks: Option<u64>) -> Result<Option<Rows>> {
    let app = loaded.bundle.app();
    match recording {
        Some(recording) => recording.rows(app).map(Some),
        None if app.inputs.is_empty() => Ok(Some(Rows::endless(app))),
        None if is_demo(&loaded.bundle) => Ok(None),
        // Such a run only makes or changes the store.
        None if ticks == Some(0) => Ok(Some(Rows::endless(app))),
        None => {
            let ports: Vec<_> = app.inputs.iter().map(|input| &input.port).collect();
            Err(Failure::new(recording::unfed(
                app,
                &ports,
                "give --input FILE.npz, with an array of that name",
            )))
        }
    }
}
