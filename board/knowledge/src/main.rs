//! A board's filesystem and assistant, in a process that the firmware's supervisor keeps running.
//!
//! It is an executable of its own, so that an image with no volume carries none of it. It gives way to the loop in
//! everything: it stays off the cores that have ticks, has a low priority, and is the first to be killed if memory
//! runs out. What it writes to standard error goes to the console. It ends when its standard input does.

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, io, thread};

use tickwell_assistant::Preparation;
use tickwell_fs::{Address, Client, Server, Session};

/// How soon it leaves a core that an app has just taken.
const LOOK: Duration = Duration::from_millis(200);

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let paths: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    serve(&paths).inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve(paths: &[PathBuf]) -> Result {
    let [store, control, volume, assistant @ ..] = paths else {
        return Err("usage: tickwell-firmware-knowledge STORE CONTROL VOLUME [MODEL STATE]".into());
    };
    tickwell_runtime::yield_to_ticks(LOOK)?;

    let mut address = Address::new(Some(store.clone()), Some(control.clone()), Some(volume.clone()))?;
    tickwell_assistant::attach(&mut address, assistant.get(1).cloned());
    if let Some(Err(error)) = assistant.first().map(|model| adopt(&address, &model.to_string_lossy())) {
        eprintln!("warning: the assistant can only quote: {error}");
    }
    let server = Server::start(&address)?.ok_or("another process has the filesystem")?;
    eprintln!("serving the filesystem{}", if assistant.is_empty() { "" } else { " and the assistant" });

    let lifeline = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    while !lifeline.is_finished() && !server.has_ended() {
        thread::sleep(LOOK);
    }
    // Every change is durable already, and an answer that is under way must not keep the volume from the next server.
    std::process::exit(0)
}

/// Tells the assistant where its model lies on this board. What it has read stays, since the model is the same.
fn adopt(address: &Address, model: &str) -> Result {
    let client = &mut Client::brief(address.clone(), &Session { writable: true, ..Session::default() })?;
    if tickwell_assistant::status(client)?.model.as_deref() != Some(model) {
        let preparation =
            Preparation { model: Some(model.into()), under: "/".into(), disk_budget: None, ram_budget: None };
        tickwell_assistant::prepare(client, &preparation)?;
    }
    Ok(())
}
