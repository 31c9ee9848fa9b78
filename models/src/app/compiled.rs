//! What a compilation gives.

use std::path::PathBuf;

use tickwell_bundle::Bundle;

/// A compiled app.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub(crate) bundle: Bundle,
    pub(super) notes: Vec<String>,
    /// What was read from disk.
    pub(super) files: Vec<PathBuf>,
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

    /// The bundle, and the files that were read to make it.
    pub fn into_parts(self) -> (Bundle, Vec<PathBuf>) {
        (self.bundle, self.files)
    }
}
