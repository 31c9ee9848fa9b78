//! From a target and options to a bundle: finding sources, binding inputs, and describing the app.

mod assignment;
mod audio;
mod bind;
mod built;
mod calibration;
mod draft;
mod files;
mod identity;
mod initial;
mod job;
mod lowering;
mod member;
mod modes;
mod options;
mod pairing;
mod pictures;
mod ports;
mod ramp;
mod shape;
mod target;
mod tasks;
mod wiring;

pub use built::Built;
pub use draft::draft;
pub(crate) use files::read_definition;
pub use options::{Measured, Options, Ranges, Recorded};
pub use target::{FIRST_DEMO_ID, Source, is_demo, load, stated_pictures, with_pictures};
