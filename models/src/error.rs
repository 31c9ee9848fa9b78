//! Why a target does not compile, as a caller sees it.

use std::fmt;

use crate::onnx::Declared;

/// Why a target does not compile. It displays as a message that names the file, the cause and the remedy.
#[derive(Clone)]
pub struct Error {
    pub(crate) message: String,
    /// The model's inputs and outputs, if it could be parsed.
    pub(crate) declared: Option<[Vec<Declared>; 2]>,
}

impl Error {
    /// The inputs and outputs of a model that parses but does not compile.
    pub fn declared(&self) -> Option<&[Vec<Declared>; 2]> {
        self.declared.as_ref()
    }

    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), declared: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// As `Display`, so that a quoted line of the manifest stays readable after `unwrap` or `?` in `main`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
