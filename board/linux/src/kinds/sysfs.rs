//! Attributes in sysfs. Errors name the file, and none is ever created.

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::str::FromStr;

pub(crate) fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub(crate) fn get<T: FromStr>(path: &Path) -> io::Result<T> {
    let text = fs::read_to_string(path).map_err(|error| at(path, error))?;
    text.trim()
        .parse()
        .map_err(|_| at(path, io::Error::other(format!("cannot understand {:?}", text.trim()))))
}

/// The kernel takes a value in one write.
pub(crate) fn set(path: &Path, value: impl Display) -> io::Result<()> {
    let file = OpenOptions::new().write(true).truncate(true).open(path);
    file.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes())).map_err(|error| at(path, error))
}
