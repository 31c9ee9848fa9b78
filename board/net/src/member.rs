//! The process that lasts as long as its board or its run: it keeps the network up, and speaks for it to the fleet.
//!
//! It gives way to the loop in everything. What it writes to standard error goes to the console, and it ends when its
//! standard input does.

use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::time::Duration;
use std::{env, fs, io, thread};

use tickwell_firmware::net::{NET_SETTINGS_FILE, NetSettings, RunAgent};

use crate::fleet::agent::{self, Host};
use crate::wired;

/// How soon it leaves a core that an app has just taken.
const LOOK: Duration = Duration::from_millis(500);

/// Does `work` on a thread. Its failure ends the process, which is then started again.
fn spawn(name: &'static str, work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    let attend = move || {
        if let Err(error) = work() {
            eprintln!("warning: no {name}: {error}");
            process::exit(1);
        }
    };
    thread::Builder::new().name(name.into()).spawn(attend).map(drop)
}

fn main(start: fn() -> io::Result<()>) -> ExitCode {
    // A thread that has died would leave a board that is there, and deaf.
    let say = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        say(panic);
        process::exit(1);
    }));
    let ended = tickwell_runtime::yield_to_ticks(LOOK).and_then(|()| start());
    let ended = ended.and_then(|()| io::copy(&mut io::stdin(), &mut io::sink()));
    ended.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
}

/// Beside a firmware, whose folder is the working one.
pub(crate) fn on_board() -> ExitCode {
    main(|| {
        let read = || io::Result::Ok(serde_json::from_slice(&fs::read(NET_SETTINGS_FILE)?)?);
        let NetSettings { wired, fleet } =
            read().map_err(|error| io::Error::other(format!("{NET_SETTINGS_FILE}: {error}")))?;
        let host = Host::Firmware(env::args_os().nth(2).map(PathBuf::from).unwrap_or_default());
        wired.into_iter().try_for_each(|wired| spawn("network", move || wired::keep_up(&wired)))?;
        fleet.map_or(Ok(()), |fleet| spawn("fleet", move || agent::serve(fleet, host)))
    })
}

/// Beside a plain run.
pub(crate) fn beside_run() -> ExitCode {
    main(|| {
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        let RunAgent { fleet, files } = serde_json::from_str(&line)?;
        spawn("fleet", move || agent::serve(fleet, Host::Run(files)))
    })
}
