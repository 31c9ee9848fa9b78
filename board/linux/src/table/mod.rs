//! Lines of text as loggers write them: their cells, numbers and timestamps, and which column feeds what.
//!
//! Nothing here reads a file or a device, so recordings and serial ports understand the same spellings.

mod bind;
mod cells;
mod choices;
mod heading;
mod number;
mod recognise;
mod stamp;
#[cfg(test)]
mod tests;
mod time_column;

pub use bind::{Binding, Feed, bind};
pub use cells::{Cells, Separator};
pub use choices::{Choices, NO_TIME};
pub use heading::is_unit;
pub use number::{number, respelled};
pub use stamp::Stamp;
pub use time_column::{TimeColumn, TimeUnit, Trend};
