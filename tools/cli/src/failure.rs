//! How a command fails, and how it prints.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::OnceLock;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// A message for standard error, and the exit status that goes with it.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub status: u8,
}

impl Failure {
    /// Refused or failed.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), status: 1 }
    }

    /// Refused or failed, because of the file at `path`.
    pub fn at(path: &Path, message: impl Display) -> Self {
        Self::new(format_args!("{}: {message}", path.display()))
    }

    /// Wrong usage.
    pub fn usage(message: impl Display) -> Self {
        Self { status: 2, ..Self::new(message) }
    }

    /// With nothing more to say.
    pub fn silent(status: u8) -> Self {
        Self { message: String::new(), status }
    }

    /// A timing requirement was not met.
    pub fn timing(message: impl Display) -> Self {
        Self { status: 3, ..Self::new(message) }
    }
}

impl<E: std::error::Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        match (&error as &dyn std::any::Any).downcast_ref::<tickwell_runtime::Error>() {
            Some(error) if error.kind() == tickwell_runtime::ErrorKind::Timing => Self::timing(error),
            _ => Self::new(error),
        }
    }
}

static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

/// A reader that has gone, as `head` does, is no failure. Any other is kept for [`stdout_result`].
pub fn print_line(line: std::fmt::Arguments<'_>) {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => _ = STDOUT_ERROR.set(error),
        _ => {}
    }
}

/// Whether all that was printed was written.
pub fn stdout_result() -> Result {
    STDOUT_ERROR
        .get()
        .map_or(Ok(()), |error| Err(Failure::new(format!("cannot write standard output: {error}"))))
}

/// `println!` that never panics.
macro_rules! out {
    () => { $crate::failure::print_line(format_args!("")) };
    ($($argument:tt)*) => { $crate::failure::print_line(format_args!($($argument)*)) };
}

/// `eprintln!` that never panics.
macro_rules! note {
    ($($argument:tt)*) => {
        _ = std::io::Write::write_all(&mut std::io::stderr(), (format!($($argument)*) + "\n").as_bytes())
    };
}

pub(crate) use {note, out};
