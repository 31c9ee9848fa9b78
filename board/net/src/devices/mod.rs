//! The bridge: a process that holds one `ros2`, `zenoh` or `can` device for a run.
//!
//! [`tickwell_board::bridge`] has the protocol. Each kind first checks its setup, which is all that the compiler asks
//! for, and gives a closure that opens the device and serves it.

mod actuator;
mod can;
mod gather;
mod ros2;
mod run;
mod zenoh;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use tickwell_board::bridge::{Channel, Network, Setup, Tag};

/// Just below the threads of the run that it serves.
const PRIORITY: u8 = 68;
const SETUP_PATIENCE: Duration = Duration::from_secs(30);

/// Why the bridge ends, and the device's key that is to blame.
#[derive(Debug)]
struct Failure(&'static str, String);

type Result<T = ()> = std::result::Result<T, Failure>;

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self("", error.to_string())
    }
}

/// Returns a [`Failure`] that blames a key.
macro_rules! refuse {
    ($key:expr, $($argument:tt)*) => { return Err($crate::devices::Failure($key, format!($($argument)*))) };
}
use refuse;

/// Opens a device, and serves it until the run ends.
type Serve<'a> = Box<dyn FnOnce(Channel) -> Result + 'a>;

fn bridge() -> Result {
    let mut channel = Channel::new(rustix::stdio::stdin().try_clone_to_owned()?);
    channel.receive(SETUP_PATIENCE)?;
    let setup: Setup = serde_json::from_slice(&channel.body).map_err(|error| {
        Failure("", format!("tickwell-net is of another release than the run ({error}); install both again"))
    })?;
    let only_checks = std::env::args().any(|argument| argument == "--check");
    if only_checks {
        run::end_after_run()?;
    }
    let serve = match &setup.network {
        Network::Ros2(keys) => ros2::check(keys, &setup)?,
        Network::Zenoh(keys) => zenoh::check(keys, &setup)?,
        Network::Can(keys) => can::check(keys, &setup)?,
    };
    if only_checks {
        run::tell(Tag::Ready, "");
        return Ok(());
    }
    // The libraries' threads inherit all this. With signals blocked, it ends after the run and not with it.
    _ = rustix::thread::set_name(c"bridge");
    tickwell_runtime::shield_thread(PRIORITY);
    run::end_after_run()?;
    serve(channel)
}

/// The life of the process.
pub fn main() -> ExitCode {
    let Err(Failure(key, why)) = bridge() else { return ExitCode::SUCCESS };
    if !run::tell(Tag::Failed, &format!("{key}\n{why}")) && std::io::IsTerminal::is_terminal(&io::stdin()) {
        eprintln!("error: a run starts this for its devices; see `tickwell run --help`");
    }
    ExitCode::FAILURE
}
