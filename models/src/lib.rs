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
mod constant;
mod emit;
mod error;
mod graph;
mod keys;
mod manifest;
mod npy;
mod onnx;
mod passes;
mod problem;
mod program;
mod stages;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use app::{Compiled, Options, Recorded, Source, draft, is_demo, load};
pub use constant::Constant;
pub use error::{Declaration, Error};
pub use manifest::devices::attach_flags;
pub use tickwell_bundle::Precision;

/// Compiles an `app.toml` or a bare `.onnx` file, or brings a bundle up to date from the sources that it carries.
///
/// The same sources and options always give the same bytes.
pub fn compile(target: impl AsRef<Path>, options: &Options) -> Result<Compiled, Error> {
    load(Source::Path(target.as_ref()), options, None)
}

/// For tickwell's own crates. Nothing here is stable.
#[doc(hidden)]
pub mod internal {
    use std::path::PathBuf;

    pub use tickwell_bundle::shape::squeeze;
    pub use tickwell_bundle::text::{self as units, quoted, shape_text, suggest};

    pub use crate::{Recorded, Source, attach_flags, is_demo, load};
    pub mod npy {
        pub use crate::npy::*;
    }

    /// The text of a file as editors save it.
    pub fn decode_text(bytes: &[u8]) -> Option<String> {
        tickwell_bundle::text::decode(bytes).ok()
    }

    /// The bundle, and the files that were read to make it.
    pub fn into_parts(compiled: crate::Compiled) -> (tickwell_bundle::Bundle, Vec<PathBuf>) {
        compiled.into_parts()
    }
}
