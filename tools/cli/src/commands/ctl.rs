//! `tickwell ctl`: commands to a running app.

use std::path::PathBuf;

use tickwell_control::{Reply, Request, ask, socket_for};

use super::memory;
use crate::{Failure, Result, note, out, output};

#[derive(clap::Args)]
pub struct Args {
    /// The store of the app to command
    #[arg(long, value_name = "PATH", global = true)]
    store: Option<PathBuf>,
    /// Its socket, if it was started with --control
    #[arg(long, value_name = "PATH", global = true)]
    control: Option<PathBuf>,
    /// Print the reply as one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

/// What a running app can be told.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how the run stands
    Status,
    /// Start from rest, and ramp in
    Arm,
    /// Go to the safe values
    Disarm,
    /// Go to the safe values, and stay there until `clear`, across restarts too
    Stop,
    /// End a stop, which leaves the app disarmed
    Clear,
    /// Let nothing arm a disarmed app, until `release` or the end of its run
    Hold,
    /// End a hold
    Release,
    /// Save the state now, and wait until it is durable
    Checkpoint,
    /// Undo some good ticks
    Rewind {
        /// How many
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        ticks: u32,
    },
    /// Return to the initial state, but for what was learned or is marked as kept
    Reset {
        /// Drop that too, apart from the entries of memories
        #[arg(long)]
        force: bool,
    },
    /// Have a `recall` stage learn the next tick's key
    Teach {
        /// A name, or the number that ticks are to output
        label: String,
        /// The stage, if the app has several
        #[arg(long, value_name = "NAME")]
        stage: Option<String>,
        /// Never evict the entry
        #[arg(long)]
        pin: bool,
    },
    /// Erase entries of a `recall` stage for good, as `tickwell memory forget` does
    Forget {
        /// Which
        #[command(flatten)]
        entries: memory::Entries,
        /// The stage, if the app has several
        #[arg(long, value_name = "NAME")]
        stage: Option<String>,
    },
    /// Keep named states in the store, and switch between them
    #[command(subcommand)]
    Snapshot(Snapshot),
}

#[derive(clap::Subcommand)]
pub enum Snapshot {
    /// Save the state under a name, in place of any of that name
    Save { name: String },
    /// Switch to a saved state
    Load { name: String },
    /// List the saved states
    List,
    /// Erase a saved state
    Delete { name: String },
}

impl From<Command> for Request {
    fn from(command: Command) -> Self {
        match command {
            Command::Status => Self::Status,
            Command::Arm => Self::Arm,
            Command::Disarm => Self::Disarm,
            Command::Stop => Self::Stop,
            Command::Clear => Self::Clear,
            Command::Hold => Self::Hold,
            Command::Release => Self::Release,
            Command::Checkpoint => Self::Checkpoint,
            Command::Rewind { ticks } => Self::Rewind { ticks },
            Command::Teach { label, stage, pin } => Self::Teach { label, stage, pin },
            Command::Forget { entries, stage } => Self::Memory { stage, change: entries.forget() },
            Command::Reset { force } => Self::Reset { force },
            Command::Snapshot(Snapshot::Save { name }) => Self::SaveSnapshot { name },
            Command::Snapshot(Snapshot::Load { name }) => Self::LoadSnapshot { name },
            Command::Snapshot(Snapshot::List) => Self::ListSnapshots,
            Command::Snapshot(Snapshot::Delete { name }) => Self::DeleteSnapshot { name },
        }
    }
}

pub fn run(Args { store, control, json, command }: Args) -> Result {
    let request = command.into();
    let reply = match (control, store) {
        (Some(socket), _) => ask(&socket, &socket, &request)?,
        (None, Some(store)) => ask(&socket_for(&store)?, &store, &request)?,
        (None, None) => {
            return Err(Failure::usage("name the app by its --store PATH, or its --control PATH"));
        }
    };
    report(&request, &reply, json)
}

/// Prints the reply to a request.
pub fn report(request: &Request, reply: &Reply, json: bool) -> Result {
    if let (Request::Memory { change, .. }, Reply::Changed(changed)) = (request, reply) {
        memory::report(change, changed, json)?;
    } else if json {
        output::json(reply)?;
    } else {
        print(request, reply);
    }
    Ok(())
}

fn print(request: &Request, reply: &Reply) {
    match (request, reply) {
        (_, Reply::Status(status)) => out!("{status}"),
        (_, Reply::Look(look)) => out!("{}", look.status),
        (_, Reply::Snapshots { snapshots }) if snapshots.is_empty() => note!("no snapshots"),
        (_, Reply::Snapshots { snapshots }) => {
            snapshots.iter().for_each(|s| out!("{}\ttick {}", s.name, s.tick))
        }
        (_, Reply::Taught { id, label, merged }) => {
            out!("{} entry {id}, with label {label}", if *merged { "merged into" } else { "learned as" })
        }
        (_, Reply::Changed(changed)) => out!("changed {}", changed.stages.join(", ")),
        (_, Reply::Deleted { deleted }) => out!("deleted {deleted}"),
        (Request::Rewind { ticks }, Reply::Done { tick }) => out!("rewound by {ticks} at tick {tick}"),
        (Request::Arm, Reply::Done { tick }) => out!("armed at tick {tick}"),
        (Request::Disarm, Reply::Done { tick }) => out!("disarmed at tick {tick}"),
        (Request::Stop, Reply::Done { tick }) => out!("stopped at tick {tick}"),
        (Request::Clear, Reply::Done { tick }) => out!("cleared at tick {tick}"),
        (Request::Hold, Reply::Done { tick }) => out!("held at tick {tick}"),
        (Request::Release, Reply::Done { tick }) => out!("released at tick {tick}"),
        (Request::Reset { .. }, Reply::Done { tick }) => out!("reset at tick {tick}"),
        (Request::SaveSnapshot { name }, Reply::Done { tick }) => out!("saved {name} at tick {tick}"),
        (Request::LoadSnapshot { name }, Reply::Done { tick }) => out!("loaded {name} at tick {tick}"),
        (_, Reply::Done { tick }) => out!("durable to tick {tick}"),
    }
}
