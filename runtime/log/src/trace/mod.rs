//! The bytes of a latency trace, as docs/formats/trace.md gives them, with their writer and reader.
//!
//! A frame's tag is the length of its body, and frames are numbered from 0. Each holds events, but the last may be
//! a [`Trailer`], which has the number of the frame that will replace it.

mod appender;
mod codec;
mod event;
mod header;
mod reader;
mod totals;

pub use appender::Appender;
pub use event::{Counter, Event, Tick, rejection_number};
pub use header::{Finding, Header, MOST_SPANS, SEGMENT_BYTES, Span};
pub use reader::{FORMAT, Scan, Trace};
pub use totals::{Distribution, TRAILER_DIGITS, Totals, Trailer};
