//! Why something could not start, or a run ended badly.

use std::fmt;

use crate::summary::Summary;

/// What an [`Error`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The bundle could not be read.
    Bundle,
    /// An option or argument does not fit the app.
    Usage,
    /// The system refused memory, a thread, or a guarantee that a strict run needs.
    System,
    /// The store could not be opened, or the state was not saved.
    Store,
    /// The control socket could not be opened, or a command failed.
    Control,
    /// A flight record could not be written or read.
    Record,
    /// A trace could not be written.
    Trace,
    /// A sensor failed or panicked, or went stale where that is to end the run.
    Sensor,
    /// The sink failed or panicked, or an actuator could not be opened or left safe.
    Sink,
    /// The app's policy for faults or gaps stopped the run.
    Health,
    /// In a strict run, the tick thread allocated, faulted or called the system; or an overrun ended the run.
    Timing,
    /// The app's life cycle refused a request.
    Mode,
}

/// A failure. It displays as a message that names the cause and, where there is one, the remedy.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    summary: Option<Box<Summary>>,
}

impl Error {
    /// An error with this message.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), summary: None }
    }

    /// An error about the file at `path`.
    pub(crate) fn at(kind: ErrorKind, path: &std::path::Path, message: impl fmt::Display) -> Self {
        Self::new(kind, format_args!("{}: {message}", path.display()))
    }

    pub(crate) fn no_thread(error: std::io::Error) -> Self {
        Self::new(
            ErrorKind::System,
            format!("cannot start a thread, which needs up to 2 MiB of memory: {error}"),
        )
    }

    /// The summary of a run, inside the first of its `errors` if there is any. The others become warnings.
    pub fn conclude(mut summary: Summary, errors: impl IntoIterator<Item = Self>) -> Result<Summary, Self> {
        let mut errors = errors.into_iter();
        let Some(first) = errors.next() else { return Ok(summary) };
        summary.warnings.extend(errors.map(|error| error.message));
        Err(Self { summary: Some(Box::new(summary)), ..first })
    }

    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the run had done, if the failure ended one.
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_deref()
    }
}

impl From<tickwell_bundle::Error> for Error {
    fn from(error: tickwell_bundle::Error) -> Self {
        Self::new(ErrorKind::Bundle, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
