//! The subcommands of `tickwell`, and what it shares with the executables beside it: start-up, printing and failures.

mod accuracy;
mod allocator;
mod calibration;
mod commands;
mod failure;
pub mod fleet;
mod footprint;
pub mod knowledge;
pub mod output;
pub mod progress;
pub mod sibling;
mod target;
pub mod watch;

use std::ffi::OsString;
use std::process::ExitCode;

use allocator::RefusingAllocator;
use clap::Parser;
pub use commands::Command;
pub use failure::{Failure, Result};
use tickwell_runtime::CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator<RefusingAllocator> = CountingAllocator::wrapping(RefusingAllocator);

/// Sets the process up, does the work of `main`, and turns its failure into a message and a status.
pub fn report(main: impl FnOnce() -> Result) -> ExitCode {
    allocator::return_large_blocks();
    allocator::refuse_instead_of_crashing();
    tickwell_board::report_to(|level, text| match level {
        tickwell_board::Level::Note => note!("note: {text}"),
        tickwell_board::Level::Warning => output::warn_each_time(text),
    });
    // With a handler, a write past the file size limit is an error to report instead of the end of the process.
    _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default());
    match main().and_then(|()| output::finish()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Failure { message, status }) => {
            if !message.is_empty() {
                note!("error: {message}");
                allocator::explain();
            }
            ExitCode::from(status)
        }
    }
}

/// Reads a command line. Help is printed here, and ends the process.
pub fn parse<C: Parser>(arguments: impl IntoIterator<Item = OsString>) -> Result<C> {
    C::try_parse_from(arguments).map_err(|usage| {
        if !usage.use_stderr() {
            usage.exit()
        }
        // It quotes arguments, which may be the names of files.
        note!("{}", usage.to_string().trim_end());
        Failure::silent(2)
    })
}
