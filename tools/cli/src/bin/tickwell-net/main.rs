//! What `tickwell` does on a network. It hands `fleet` over to this executable, and a run starts it in its roles.

use std::process::ExitCode;

fn main() -> ExitCode {
    tickwell_net::role().unwrap_or(ExitCode::from(2))
}
