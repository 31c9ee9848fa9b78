//! What an image or a service carries as `tickwell-net`: a board's roles, without the `fleet` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    tickwell_net::role().unwrap_or_else(|| {
        eprintln!("tickwell-firmware starts this program when it needs the network");
        ExitCode::from(2)
    })
}
