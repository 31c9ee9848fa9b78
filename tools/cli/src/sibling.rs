//! The executables that lie beside `tickwell`, and hold what a process that ticks must not carry.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

use crate::{Failure, Result};

/// The one of this name.
pub fn command(program: &str) -> io::Result<Command> {
    Ok(Command::new(env::current_exe()?.with_file_name(program)))
}

/// Why one could not be started.
pub fn missing(command: &Command, error: &io::Error) -> Failure {
    Failure::at(
        command.get_program().as_ref(),
        format_args!(
            "{error}\nhelp: this is in an executable of its own, which must lie beside `tickwell`; \
             `cargo build --release` and `cargo install --locked --path tools/cli` give both"
        ),
    )
}

/// Becomes one, with this command line. It returns only if it cannot.
pub fn hand_over(program: &str) -> Result {
    let mut command = command(program)?;
    let error = command.arg0("tickwell").args(env::args_os().skip(1)).exec();
    Err(missing(&command, &error))
}
