//! From a target and options to a bundle: finding sources, binding inputs, and describing the app.

mod audio;
pub(crate) mod bind;
mod constant;
mod draft;
mod files;
mod health;
mod identity;
mod job;
mod lowering;
mod member;
mod options;
mod pairing;
pub(crate) mod problem;
mod shape;
mod target;
mod wiring;

use std::collections::BTreeMap;

use tickwell_bundle::Dtype;

pub use constant::{Constant, elements, squeeze};
pub use draft::draft;
pub use options::Options;
pub use shape::shape_text;
pub use target::{Source, is_demo, load};

/// The arrays of the file that is to feed a model.
#[derive(Clone, Debug)]
pub struct Recorded {
    /// The file's name, for messages.
    pub file: String,
    /// The shape of one tick of each array.
    pub rows: BTreeMap<String, Vec<usize>>,
}

impl Recorded {
    /// The name of a file's only array, when the file gives it none.
    pub const UNNAMED: &str = "";
}

/// An input or output as a model's file declares it.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Declaration {
    /// Its name.
    pub name: String,
    /// `None` for a type that no plan holds.
    pub dtype: Option<Dtype>,
    /// `None` if the rank is unknown; a `None` dimension is symbolic.
    pub shape: Option<Vec<Option<usize>>>,
    /// The shape, for people.
    #[serde(skip)]
    pub shape_text: String,
}
