//! Why an image could not be made, read or written.

use std::fmt::Display;
use std::io;
use std::path::Path;

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// A message that names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl Display) -> Self {
        Self(message.to_string())
    }

    pub(crate) fn at(path: &Path, message: impl Display) -> Self {
        Self(format!("{}: {message}", path.display()))
    }
}

/// For `map_err`: says which file an error is about.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::at(path, error)
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}
