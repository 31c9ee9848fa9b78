//! Which of its three processes this one is.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use crate::process::{RUN, SUPERVISE, now};
use crate::{console, init, runtime, site, supervisor};

const USAGE: &str = "usage: tickwell-firmware FOLDER\n\
                     Runs the app in a folder that `tickwell image service` wrote.";

/// The whole of the binary.
pub fn main() -> ExitCode {
    let started = now();
    if std::process::id() == 1 && site::is_image() {
        init::run(started);
    }
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
    let result = match words.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
        [RUN, job] => return runtime::main(job),
        [SUPERVISE, since_ns] if site::is_image() => {
            site::Site::of_image(since_ns.parse().ok().map(Duration::from_nanos)).and_then(supervisor::run)
        }
        ["--version"] => console::print(concat!("tickwell-firmware ", env!("CARGO_PKG_VERSION"))),
        ["--help" | "-h"] => console::print(USAGE),
        [folder] if !folder.starts_with('-') => {
            site::Site::of_folder(Path::new(&arguments[0]), started).and_then(supervisor::run)
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    console::flush();
    result.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
