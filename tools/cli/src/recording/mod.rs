//! Files of ticks: a recording as a sensor, and an output file as a sink. Both stream, in bounded memory.

mod arrays;
mod audio;
mod flags;
mod input;
mod mcap;
mod output;
mod plausible;
mod series;
mod span;
mod stdin;
mod text;
mod timing;
mod wav;
mod zstd;

pub use arrays::unfed;
pub use flags::ReadFlags;
pub use input::{Recording, Rows};
pub use output::{OutputFile, Streamed};
pub use span::Span;
pub use stdin::{is_stdin_wav, stdin};
