//! `tickwell serial`: driving and diagnosing a board from the other end of its link.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use tickwell_bundle::{Dtype, Quantity};
use tickwell_firmware::serial::{
    BATCH_ROWS, CHUNK_BYTES, Client, Description, Drill, Fetched, Request, get_outputs, put_input,
};
use tickwell_image::cortex_m::Remote;
use tickwell_image::{LinkOptions, Observer};
use tickwell_recordings::{AtomicFile, OutputFile, ReadFlags, Recording, Rows, Writing, extension};
use tickwell_runtime::{Sensor, Sink};

use super::image::Terminal;
use crate::target::report;
use crate::{Failure, Result, knowledge, out, progress, warning};

#[derive(clap::Args)]
pub struct Args {
    /// The board's serial port, the socket of `image boot --serial`, or a running service's folder
    port: PathBuf,
    #[command(flatten)]
    link: LinkOptions,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the board's app on a recording
    Feed {
        /// The recording
        #[arg(long, value_name = "FILE")]
        input: PathBuf,
        /// Where to write the board's outputs
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// End after this many ticks
        #[arg(long, value_name = "N")]
        ticks: Option<u64>,
        #[command(flatten)]
        reading: ReadFlags,
    },
    /// Record the outputs of the running app
    Watch {
        /// Where to write them
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
        /// End after this many rows [default: at Ctrl-C]
        #[arg(long, value_name = "N")]
        ticks: Option<u64>,
    },
    /// Copy the trace, the flight record, the console's log or the state
    Fetch {
        #[arg(value_name = "trace|record|log|state", value_parser = word::<Fetched>)]
        file: Fetched,
        /// Where to write it
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        /// That of the run before, which may have crashed
        #[arg(long)]
        previous: bool,
        /// That of the last run that crashed, however many have followed it
        #[arg(long, conflicts_with = "previous")]
        crashed: bool,
    },
    /// Command the running app, as `tickwell ctl` does
    Ctl {
        /// Print the reply as one JSON object
        #[arg(long, global = true)]
        json: bool,
        #[command(subcommand)]
        command: super::ctl::Command,
    },
    /// Kill the runtime, hang its loop or kill the supervisor, to see the board recover
    Drill {
        #[arg(value_name = "crash|hang|supervisor", value_parser = word::<Drill>)]
        fault: Drill,
    },
    /// Explore and change the board's filesystem, as `tickwell fs` does
    Fs(Passed),
    /// Ask the board's assistant, as `tickwell ask` does
    Ask(Passed),
    /// Prepare, serve and look after it, as `tickwell assistant` does
    Assistant(Passed),
}

#[derive(clap::Args)]
struct Passed {
    /// Those of that subcommand, without --store
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn word<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.into())
}

pub fn run(Args { port, link, command }: Args) -> Result {
    let connect = || {
        let mut client = link.connect(&port)?;
        let cortex_m = Remote::new(&mut client).map_err(|error| Failure::at(&port, error))?;
        Ok::<_, Failure>(Link { client, cortex_m, port: &port })
    };
    let on_board = |subcommand, Passed { arguments }| {
        knowledge::run_on_board(&mut connect()?.client, subcommand, arguments)
    };
    match command {
        Command::Fs(passed) => on_board("fs", passed),
        Command::Ask(passed) => on_board("ask", passed),
        Command::Assistant(passed) => on_board("assistant", passed),
        Command::Feed { input, output, ticks, reading } => {
            let recording = Recording::open(&[input], reading, report)?;
            connect()?.feed(&recording, output.as_deref(), ticks.unwrap_or(u64::MAX))
        }
        Command::Watch { output, ticks } => connect()?.watch(&output, ticks),
        Command::Fetch { file, output, previous, crashed } => {
            let (mut board, previous) = (connect()?, previous || crashed);
            fetch_to(file, &output, |task| {
                board.fetch(|offset| Request::Fetch {
                    file,
                    previous,
                    crashed,
                    task: task.cloned(),
                    offset,
                    chunk: None,
                })
            })
        }
        Command::Ctl { json, command } => {
            let command: tickwell_control::Request = command.into();
            let (reply, _) = connect()?.exchange(&Request::Ctl { command: command.clone() }, &[])?;
            super::ctl::report(&command, &reply, json)
        }
        Command::Drill { fault } => connect()?.exchange(&Request::Drill { fault }, &[]).map(|((), _)| ()),
    }
}

struct Link<'a> {
    client: Client,
    cortex_m: Option<Remote>,
    port: &'a Path,
}

impl Link<'_> {
    fn exchange<T: serde::de::DeserializeOwned>(
        &mut self,
        request: &Request,
        body: &[u8],
    ) -> Result<(T, Vec<u8>)> {
        let answer = match &mut self.cortex_m {
            Some(remote) => (remote.exchange(&mut self.client, request, body))
                .and_then(|(head, body)| Ok((serde_json::from_value(head)?, body))),
            None => self.client.exchange(request, body),
        };
        answer.map_err(|error| Failure::at(self.port, error))
    }

    fn describe(&mut self) -> Result<Description> {
        let running: Description = self.exchange(&Request::Describe, &[])?.0;
        let inputs = || running.app.inputs.iter();
        let mut ports =
            inputs().map(|input| &input.port).chain(running.app.outputs.iter().map(|output| &output.port));
        let has_dt = inputs().any(|input| input.meaning.quantity == Some(Quantity::Dt));
        if !running.is_typed && (has_dt || ports.any(|port| port.dtype != Dtype::F32)) {
            return Err(Failure::at(
                self.port,
                "its firmware would misread this app's rows; renew it with `tickwell flash --keep-state`",
            ));
        }
        Ok(running)
    }

    fn feed(&mut self, recording: &Recording, output: Option<&Path>, limit: u64) -> Result {
        // A recording that does not fit is refused before the app is interrupted, if there is an app to ask.
        let running = self.describe().ok();
        let prepare = |running: &Description| {
            let (app, protected) = (&running.app, recording.files());
            let mut rows = recording.rows(app)?;
            let writing = Writing { protected, rows: Some(&mut rows), ..Writing::default() };
            let file = output.map(|path| OutputFile::create(path, app, writing));
            Ok::<_, Failure>((rows, file.transpose()?))
        };
        let prepared = running.as_ref().map(prepare).transpose()?;
        let signals = crate::watch::stop_signals()?;
        self.exchange::<()>(&Request::BeginFeed, &[])?;
        let outcome = self.describe().and_then(|fed| {
            let (rows, mut file) =
                match prepared.filter(|_| running.is_some_and(|running| running.app == fed.app)) {
                    Some(prepared) => prepared,
                    None => prepare(&fed)?,
                };
            let (total, done) = (rows.ticks().min(limit), AtomicU64::new(0));
            let mut feed = Feed { fed: &fed, rows, file: file.as_mut(), total, done: &done, signals };
            let outcome = progress::during(Some(total), || done.load(Ordering::Relaxed), || feed.run(self));
            let written = file.filter(|_| done.into_inner() > 0).map_or(Ok(()), |file| file.finish(report));
            outcome.and(written.map_err(Failure::from))
        });
        // A board that cannot be told goes back by itself.
        outcome.and_then(|()| self.exchange::<()>(&Request::EndFeed, &[]).map(drop))
    }

    fn watch(&mut self, output: &Path, limit: Option<u64>) -> Result {
        let running = self.describe()?;
        let (mut file, mut signals) = (
            OutputFile::create(output, &running.app, Writing { is_live: true, ..Writing::default() })?,
            crate::watch::stop_signals()?,
        );
        let (done, mut from_tick, mut missed) = (AtomicU64::new(0), None, 0);
        let left = || limit.unwrap_or(u64::MAX) - done.load(Ordering::Relaxed);
        let watch = || {
            while left() > 0 && signals.pending().next().is_none() {
                let ((), bytes) = self.exchange(&Request::Outputs { from_tick }, &[])?;
                for (step, values) in
                    get_outputs(&bytes, running.output_len)?.into_iter().take(left() as usize)
                {
                    missed += from_tick.map_or(0, |expected| step.tick.saturating_sub(expected));
                    from_tick = Some(step.tick.saturating_add(1));
                    file.write(&step, &values)?;
                    done.fetch_add(1, Ordering::Relaxed);
                }
            }
            Ok(())
        };
        let outcome: Result = progress::during(limit, || done.load(Ordering::Relaxed), watch);
        if missed > 0 {
            warning!("{missed} ticks are missing, since the link is slower than the app");
        }
        let rows = done.into_inner();
        if rows > 0 {
            file.finish(report)?;
            out!("wrote {rows} rows to {}", output.display());
        }
        outcome
    }

    fn fetch(&mut self, from: impl Fn(u64) -> Request) -> Result<Vec<u8>> {
        let (len, mut bytes): (usize, _) = self.exchange(&from(0), &[])?;
        let mut advance = Terminal.transfer("fetching", len as u64);
        advance(bytes.len());
        while bytes.len() < len {
            let (_, more) = self.exchange::<usize>(&from(bytes.len() as u64), &[])?;
            if more.is_empty() {
                return Err(Failure::at(self.port, "the fetch was interrupted; try again"));
            }
            advance(more.len());
            bytes.extend(more);
        }
        Ok(bytes)
    }
}

struct Feed<'a> {
    fed: &'a Description,
    rows: Rows,
    file: Option<&'a mut OutputFile>,
    total: u64,
    done: &'a AtomicU64,
    signals: signal_hook::iterator::Signals,
}

impl Feed<'_> {
    fn run(&mut self, link: &mut Link<'_>) -> Result {
        let Description { app, input_len, output_len, is_stored, .. } = self.fed;
        let batch = (CHUNK_BYTES / (20 + 4 * input_len.max(output_len))).clamp(1, BATCH_ROWS) as u64;
        let (mut row, mut first_tick, mut rejected, mut done) = (vec![0.0; *input_len], None, 0, 0);
        while done < self.total && self.signals.pending().next().is_none() {
            let mut body = Vec::new();
            for _ in 0..batch.min(self.total - done) {
                self.rows.read(&mut row)?.inspect(|&time| put_input(&mut body, time, &row));
            }
            if body.is_empty() {
                break;
            }
            let ((), bytes) = link.exchange(&Request::Feed, &body)?;
            for (step, values) in get_outputs(&bytes, *output_len)? {
                if step.tick.checked_sub(*first_tick.get_or_insert(step.tick)) != Some(done) {
                    return Err(Failure::at(link.port, format!("the app started again after {done} rows")));
                }
                self.file.iter_mut().try_for_each(|file| file.write(&step, &values))?;
                (rejected, done) = (rejected + u64::from(step.fault.is_some()), done + 1);
            }
            self.done.store(done, Ordering::Relaxed);
        }
        let start = match first_tick.filter(|_| *is_stored) {
            Some(tick) => format!("from tick {tick} of its stored state"),
            None => "from a cold start".into(),
        };
        out!("fed {done} rows to `{}` {start}; {rejected} were rejected", app.name);
        Ok(())
    }
}

/// Writes what `fetch` gives for the main task to `output`, and what it gives for each other task beside that.
pub fn fetch_to(
    file: Fetched,
    output: &Path,
    mut fetch: impl FnMut(Option<&String>) -> Result<Vec<u8>>,
) -> Result {
    let mut save = |task: Option<&String>, path: &Path, extensions: &[&str]| -> Result {
        let destination = AtomicFile::prepare(path, extensions, &[])?.private();
        let bytes = fetch(task)?;
        Ok(destination.write(|file| file.write_all(&bytes))?)
    };
    save(None, output, file.extensions())?;
    other_tasks(output).iter().try_for_each(|task| {
        let path = tickwell_log::of_task(output, task);
        save(Some(task), &path, &[&extension(&path)])
    })
}

/// The tasks that have files of their own beside the trace or flight record at `path`.
fn other_tasks(path: &Path) -> Vec<String> {
    let of_trace = || tickwell_log::trace::Trace::open(path).ok()?.header.run;
    let run =
        tickwell_log::record::Record::open(path).ok().map_or_else(of_trace, |record| record.description.run);
    run.into_iter().flat_map(|run| run.tasks.into_iter().skip(1)).collect()
}
