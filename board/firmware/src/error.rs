//! Errors are messages, in an `io::Error`.

use std::fmt::Display;
use std::io;

pub(crate) fn refusal(message: impl Display) -> io::Error {
    io::Error::other(message.to_string())
}

/// Says what an error is about.
pub(crate) fn about(what: impl Display) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{what}: {error}"))
}
