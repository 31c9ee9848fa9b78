//! What `tickwell` does on a network. It hands `fleet` over to this executable, and a run starts it in its roles.

mod pull;
mod show;
mod update;

use std::env;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tickwell_cli::fleet::{Args, Command, Terminal, report_reply};
use tickwell_cli::{Failure, Result, note, out, output, sibling, warning};
use tickwell_firmware::net::Tls;
use tickwell_firmware::serial::Request;
use tickwell_net::fleet::{Fleet, Sighting};
use tickwell_net::session::{self, Options, Role};

fn main() -> ExitCode {
    tickwell_net::role().unwrap_or_else(|| {
        tickwell_cli::report(|| match tickwell_cli::parse(env::args_os())? {
            tickwell_cli::Command::Fleet(args) => run(*args),
            _ => Err(Failure::usage("this is the part of `tickwell` that holds `fleet`; run that")),
        })
    })
}

fn run(Args { connect, key, timeout, tls, json, command }: Args) -> Result {
    let join = || {
        if connect.is_empty() {
            return Err(Failure::usage("name the fleet's router, as in --connect tcp/10.0.0.1:7447"));
        }
        let key = tickwell_image::fleet_key(key.as_deref(), &Terminal)?;
        Ok(Fleet::join(connect.clone(), tls.files(), key, timeout)?)
    };
    match command {
        Command::List(boards) => show::list(&join()?, &boards.patterns, json),
        Command::Status(boards) => show::status(&join()?, &boards.patterns, json),
        Command::Watch(_) | Command::Metrics { .. } | Command::Router { .. } | Command::Enrol { .. }
            if json =>
        {
            Err(Failure::usage("this has no --json; `tickwell fleet list` has"))
        }
        Command::Watch(boards) => show::watch(&join()?, &boards.patterns),
        Command::Metrics { listen, boards } => show::metrics(&join()?, &boards.patterns, listen),
        Command::Pull(args) => pull::run(&join()?, &args, json),
        Command::Update(args) => update::run(&join()?, &args, json),
        Command::Rollback { update, reach } => update::roll_back(&join()?, &update, &reach, json),
        Command::Ctl { board, command } => {
            let command: tickwell_control::Request = command.into();
            let reply = join()?.board(&board).ask(&Request::Ctl { command: command.clone() });
            report_reply(&command, &reply.map_err(|error| Failure::at(board.as_ref(), error))?, json)
        }
        Command::Router { listen } => route(connect, listen, tls.files()),
        Command::Enrol { name, output } => {
            tickwell_image::enrol(&tickwell_image::fleet_key(key.as_deref(), &Terminal)?, &name, &output)?;
            out!("wrote {}; give it as --key to the run or the image of {name}", output.display());
            Ok(())
        }
    }
}

/// The boards that answer. A name or a pattern that none of them fits is an error.
fn find(fleet: &Fleet, patterns: &[String]) -> Result<Vec<Sighting>> {
    let roll = fleet.roll_call(patterns)?;
    if roll.forged > 0 {
        warning!("{} answers are left out, since no board of this fleet made them", roll.forged);
    }
    for board in roll.boards.iter().filter(|board| board.has_namesake) {
        warning!("several boards are named {}; give each a --name of its own", board.name());
    }
    let nobody = |which: &str| format!("no board{which} answers to the key {}", fleet.key().short());
    match roll.unheard.first() {
        Some(pattern) => return Err(Failure::new(nobody(&format!(" named {pattern}")))),
        None if roll.boards.is_empty() => note!("note: {}", nobody("")),
        None => {}
    }
    Ok(roll.boards)
}

fn route(connect: Vec<String>, listen: Vec<String>, tls: Tls) -> Result {
    // Each board is a connection, and the usual limit is 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let (mut signals, addresses) = (tickwell_cli::watch::stop_signals()?, listen.join(" and "));
    let _session = session::open(Options { connect, listen, tls }.config(Role::Router)?)?;
    note!("routing on {addresses} until Ctrl-C");
    signals.forever().next();
    Ok(())
}
