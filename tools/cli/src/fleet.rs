//! The flags of `tickwell fleet`, which `tickwell-net` carries out, and those with which a run joins a fleet.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use tickwell_bundle::text::duration_ns;
use tickwell_firmware::net::{AGENT_ROLE, Membership, NET_PROGRAM, RunAgent, check_endpoint, check_name};
use tickwell_firmware::serial::{Fetched, RunFiles};
use tickwell_image::{Joining, TlsFlags};
use tickwell_runtime::{Handle, Options};

pub use crate::commands::ctl::{Command as Ctl, report as report_reply};
pub use crate::commands::image::Terminal;
use crate::commands::image::percent;
pub use crate::commands::serial::fetch_to;
use crate::commands::serial::word;
use crate::{Failure, Result, sibling, warning};

/// The pause before a run starts its agent again.
const RESTART_PAUSE: Duration = Duration::from_secs(5);

/// `tickwell fleet`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Args {
    /// The fleet's router, such as tcp/10.0.0.1:7447. Of several, the first that answers is used
    #[arg(long, value_name = "ADDRESS", value_parser = check_endpoint, global = true, help_heading = "Fleet")]
    pub connect: Vec<String>,
    /// The fleet's secret key [default: ~/.config/tickwell/update.key]
    #[arg(long, value_name = "FILE", global = true, help_heading = "Fleet")]
    pub key: Option<PathBuf>,
    /// How long to wait for boards that are slow to answer a roll call
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = timeout, global = true, help_heading = "Fleet")]
    pub timeout: Duration,
    /// The files of a `tls/` address.
    #[command(flatten)]
    pub tls: TlsFlags,
    /// Print one JSON object
    #[arg(long, global = true)]
    pub json: bool,
    /// What to do.
    #[command(subcommand)]
    pub command: Command,
}

/// Its subcommands.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a line for each board: its app, version, mode, misses, latency and store
    List(Boards),
    /// Show all that each board says of itself
    Status(Boards),
    /// Keep the list on the screen
    Watch(Boards),
    /// Print the list's figures for Prometheus, or serve them
    Metrics {
        /// Serve them at http://ADDRESS/metrics, such as 127.0.0.1:9464
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
        /// Whose.
        #[command(flatten)]
        boards: Boards,
    },
    /// Copy a board's trace, flight record, log or state, which holds what it has learned
    Pull(Pull),
    /// Send a signed update or documents in stages, and stop if boards fail
    Update(Update),
    /// Return the boards that run an update to the app and the state that they had before it
    Rollback {
        /// What `tickwell image sign` wrote
        update: PathBuf,
        /// Which boards, and how.
        #[command(flatten)]
        reach: Reach,
    },
    /// Command a board's app, as `tickwell ctl` does
    Ctl {
        /// The board's name
        #[arg(value_parser = name)]
        board: String,
        /// What to tell it.
        #[command(subcommand)]
        command: Ctl,
    },
    /// Be the router, until Ctrl-C. It needs no key
    Router {
        /// Where boards reach it, such as tcp/0.0.0.0:7447
        #[arg(long, value_name = "ADDRESS", value_parser = check_endpoint, required = true)]
        listen: Vec<String>,
    },
    /// Write a board's own key, which lets a run or an image join without the fleet's secret key
    #[command(alias = "enroll")]
    Enrol {
        /// The name that the key is good for, where {mac} stands for any Ethernet address
        #[arg(value_parser = check_name)]
        name: String,
        /// The file to make
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
}

/// A choice of boards.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Boards {
    /// Names, in which * stands for anything [default: all]
    #[arg(value_name = "BOARD", value_parser = pattern)]
    pub patterns: Vec<String>,
}

/// `tickwell fleet pull`.
#[derive(clap::Args)]
pub struct Pull {
    /// The board's name
    #[arg(value_parser = name)]
    pub board: String,
    /// What to copy
    #[arg(value_name = "trace|record|log|state", value_parser = word::<Fetched>)]
    pub file: Fetched,
    /// Where to write it [default: the board's name, with .trace, .rec, .log or .store]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// That of the run before, which may have crashed
    #[arg(long)]
    pub previous: bool,
    /// That of the last run that crashed, however many have followed it
    #[arg(long, conflicts_with = "previous")]
    pub crashed: bool,
}

/// The flags of what changes many boards.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Reach {
    /// Only these boards; * stands for anything [default: all that answer]
    #[arg(long = "board", value_name = "NAME", value_parser = pattern, value_delimiter = ',')]
    pub patterns: Vec<String>,
    /// How long to wait for boards that are armed or away
    #[arg(long, value_name = "TIME", default_value = "5min", value_parser = time)]
    pub wait: Duration,
    /// The most boards to work on at one time
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub at_once: u16,
}

/// `tickwell fleet update`.
#[derive(clap::Args)]
pub struct Update {
    /// What `tickwell image sign` wrote
    #[arg(required_unless_present = "documents")]
    pub update: Option<PathBuf>,
    /// A folder or a file to import into each board's filesystem, as `tickwell fs import` does
    #[arg(long, value_name = "PATH", requires = "to")]
    pub documents: Option<PathBuf>,
    /// Where they go in that filesystem, such as /manuals
    #[arg(long, value_name = "PATH", requires = "documents")]
    pub to: Option<String>,
    /// How many boards go first
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub first: u32,
    /// How long each stage is observed, after its boards' own trials
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = time)]
    pub observe: Duration,
    /// The share of deadlines that a board may miss meanwhile [default: the update's own, or 0.1%]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub allow_misses: Option<f64>,
    /// How many boards may fail before the rollout stops
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub allow_failures: usize,
    /// Which boards, and how.
    #[command(flatten)]
    pub reach: Reach,
}

fn time(text: &str) -> std::result::Result<Duration, String> {
    duration_ns(text).map(Duration::from_nanos)
}

fn timeout(text: &str) -> std::result::Result<Duration, String> {
    let is_enough = |time: &Duration| time.as_millis() > 0;
    Some(time(text)?).filter(is_enough).ok_or("no board answers in less than 1 ms".into())
}

/// The name of one board, as it is in the fleet.
fn name(text: &str) -> std::result::Result<String, String> {
    check_name(&text.replace('{', "?"))
}

fn pattern(text: &str) -> std::result::Result<String, String> {
    name(&text.replace('*', "x"))
        .map(|_| text.into())
        .map_err(|why| format!("{why}; * stands for any of those"))
}

/// The flags of a run.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct FleetFlags {
    #[command(flatten)]
    joining: Joining,
    /// The fleet's secret key, or a board's from `tickwell fleet enrol` [default: ~/.config/tickwell/update.key]
    #[arg(long, value_name = "FILE", requires = "fleet", help_heading = "Fleet")]
    key: Option<PathBuf>,
}

impl FleetFlags {
    /// How a run joins its fleet, if it has one. It is then given a control socket in any case.
    pub fn prepare(&self, options: &mut Options) -> Result<Option<Membership>> {
        if self.joining.has_idle_files() {
            return Err(Failure::usage(
                "the TLS flags are for --fleet; a zenoh device has keys such as tls_ca",
            ));
        }
        let host_name = || fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into();
        let Some(fleet) = self.joining.membership(self.key.as_deref(), host_name, &Terminal)? else {
            return Ok(None);
        };
        let command = sibling::command(NET_PROGRAM)?;
        fs::metadata(command.get_program()).map_err(|error| sibling::missing(&command, &error))?;
        if options.control.is_none() {
            // Runs in different containers may have one process number.
            let own = format!("/fleet/{}", fastrand::u64(..));
            options.control = Some(tickwell_control::socket_for(Path::new(&own))?);
        }
        Ok(Some(fleet))
    }
}

/// Keeps an agent beside the run, in a process of its own, which ends when this one does. `fs` is the run's volume.
pub fn join(fleet: Membership, run: Handle, options: &Options, fs: Option<PathBuf>) -> Result {
    let Options { control, store, trace, record, .. } = options.clone();
    let files = RunFiles { control: control.unwrap_or_default(), store, trace, record, fs };
    // It holds the board's secret, which a command line would show to every user.
    let job = serde_json::to_string(&RunAgent { fleet, files })? + "\n";
    let attend = move |mut agent: Child| {
        let mut lifeline = agent.stdin.take();
        _ = lifeline.as_mut().map(|pipe| pipe.write_all(job.as_bytes()));
        agent.wait()
    };
    let start = || -> io::Result<Child> {
        sibling::command(NET_PROGRAM)?.arg(AGENT_ROLE).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()
    };
    let keep_running = move || {
        loop {
            let ending =
                start().and_then(&attend).map_or_else(|error| error.to_string(), |status| status.to_string());
            thread::sleep(RESTART_PAUSE);
            if run.is_ticking_over() || run.is_finished() {
                return;
            }
            warning!("the fleet's agent ended ({ending}), and is started again");
        }
    };
    Ok(thread::Builder::new().name("fleet".into()).spawn(keep_running).map(drop)?)
}
