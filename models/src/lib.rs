//! Compiles ONNX models and app manifests into tickwell bundles.
//!
//! ```no_run
//! let mut options = tickwell_models::Options::default();
//! options.state.insert("h0".into(), "hn".into());
//! options.rate_hz = Some(200.0);
//! let compiled = tickwell_models::compile("gru.onnx", &options)?;
//! std::fs::write("gru.bundle", compiled.as_bytes())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod app;
mod emit;
mod graph;
mod manifest;
mod npy;
mod onnx;
mod passes;
mod program;
mod stages;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::{Path, PathBuf};

pub use app::{Constant, Options};
pub use tickwell_bundle::Precision;

/// Compiles an `app.toml` or a bare `.onnx` file, or brings a bundle up to date from the sources that it carries.
///
/// The same sources and options always give the same bytes.
pub fn compile(target: impl AsRef<Path>, options: &Options) -> Result<Compiled, Error> {
    app::load(app::Source::Path(target.as_ref()), options, None)
}

/// A compiled app.
#[derive(Clone, Debug)]
pub struct Compiled {
    bundle: tickwell_bundle::Bundle,
    notes: Vec<String>,
    /// What was read from disk.
    files: Vec<PathBuf>,
}

impl Compiled {
    /// The bundle, to write to a file or to load with `tickwell_runtime::Bundle::from_bytes`.
    pub fn as_bytes(&self) -> &[u8] {
        self.bundle.as_bytes()
    }

    /// What the compiler assumed, such as state pairs proposed from names. Show these to the user.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

/// Why a target does not compile. It displays as a message that names the file, the cause and the remedy.
#[derive(Clone)]
pub struct Error {
    message: String,
    /// The model's inputs and outputs, if it could be parsed.
    declared: Option<[Vec<app::Declaration>; 2]>,
}

impl Error {
    fn new(message: impl Into<String>) -> Self {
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

/// For tickwell's own crates. Nothing here is stable.
#[doc(hidden)]
pub mod internal {
    use std::path::PathBuf;

    pub use crate::app::problem::{quoted, suggest};
    pub use crate::app::{Declaration, Recorded, Source, draft, is_demo, load, shape_text, squeeze};
    pub use crate::manifest::devices::attach_flags;
    pub use crate::manifest::units;
    pub mod npy {
        pub use crate::npy::*;
    }

    /// The text of a file as editors save it.
    pub fn decode_text(bytes: &[u8]) -> Option<String> {
        crate::manifest::decode(bytes).ok()
    }

    /// The bundle, and the files that were read to make it.
    pub fn into_parts(compiled: crate::Compiled) -> (tickwell_bundle::Bundle, Vec<PathBuf>) {
        (compiled.bundle, compiled.files)
    }

    /// The inputs and outputs of a model that parses but does not compile.
    pub fn declared(error: &crate::Error) -> Option<&[Vec<Declaration>; 2]> {
        error.declared.as_ref()
    }
}
