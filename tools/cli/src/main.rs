//! The tickwell command. `docs/reference/command.md` is its manual.

use std::env;
use std::process::ExitCode;

use tickwell_cli::{Command, knowledge, sibling};

fn main() -> ExitCode {
    tickwell_cli::report(|| match knowledge::is_asked_for(env::args_os()) {
        true => sibling::hand_over(knowledge::PROGRAM),
        false => tickwell_cli::parse::<Command>(env::args_os())?.run(),
    })
}
