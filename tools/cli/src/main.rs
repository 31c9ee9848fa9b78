//! The tickwell command. `docs/reference/command.md` is its manual.

mod accuracy;
mod allocator;
mod commands;
mod failure;
mod footprint;
mod output;
mod progress;
mod target;
mod watch;

use std::process::ExitCode;

use allocator::RefusingAllocator;
use clap::Parser;
use failure::{Failure, Result};
use output::{note, out, warning};
use tickwell_runtime::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator<RefusingAllocator> = CountingAllocator::wrapping(RefusingAllocator);

fn main() -> ExitCode {
    allocator::return_large_blocks();
    tickwell_board::report_to(|level, text| match level {
        tickwell_board::Level::Note => note!("note: {text}"),
        tickwell_board::Level::Warning => output::warn_each_time(text),
    });
    // With a handler, a write past the file size limit is an error to report instead of the end of the process.
    _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default());
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { message, status }) => {
            if !message.is_empty() {
                note!("error: {message}");
                allocator::explain(&message);
            }
            ExitCode::from(status)
        }
    }
}

fn run() -> Result {
    match commands::Command::try_parse_from(commands::with_find_options(std::env::args_os())) {
        Ok(command) => command.run()?,
        // It quotes arguments, which may be the names of files.
        Err(usage) if usage.use_stderr() => {
            note!("{}", usage.to_string().trim_end());
            return Err(Failure::silent(2));
        }
        Err(help) => help.exit(),
    }
    output::finish()
}
