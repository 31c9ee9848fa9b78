//! Files of ticks: a recording as a sensor, and an output file as a sink. Both stream, in bounded memory.

mod input;
mod output;

pub use input::{Recording, Rows, unfed};
pub use output::OutputFile;
