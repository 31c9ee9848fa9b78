//! Timing a `recall` memory on this machine.

use tickwell_bundle::Recall;
use tickwell_store::memory::{self, WorstCase};

use crate::bundle::chosen_isa;
use crate::error::{Error, ErrorKind};

/// The most that a memory can add to a tick, measured on the calling thread.
pub fn worst_case(settings: &Recall) -> Result<WorstCase, Error> {
    let measured = memory::worst_case(settings, chosen_isa()?);
    measured
        .map_err(|error| Error::new(ErrorKind::System, format!("cannot time `{}`: {error}", settings.name)))
}
