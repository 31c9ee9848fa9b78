//! What a compilation gives.

use std::path::PathBuf;

use tickwell_bundle::Bundle;

/// An app that is ready to run or to write.
#[derive(Clone, Debug)]
pub struct Built {
    /// The app.
    pub bundle: Bundle,
    /// What the compiler assumed. Show these to the user.
    pub notes: Vec<String>,
    /// The files that were read to make it.
    pub files: Vec<PathBuf>,
}
