//! The latency trace: when each part of every tick happened, in a file of bounded size.
//!
//! The tick thread only reads a counter and queues fixed-size slots (`tracer`). The trace thread (`writer`) adds
//! what the kernel counted meanwhile (`evidence`) and when each output was taken, and appends to a ring of
//! checksummed frames (`file`). Neither a slow disk nor a failed one delays a paced tick: what does not fit is
//! counted. docs/trace-format.md specifies the bytes.

mod board;
mod codec;
mod event;
mod evidence;
mod file;
mod plan;
mod totals;
mod tracer;
mod writer;

pub use board::{Finding, survey, tick_cpu};
pub use codec::Decoder;
pub use event::{Counter, Event, Tick};
pub use file::{Appender, Frame, Header, SEGMENT_BYTES, Span};
pub(crate) use plan::{Feeding, Plan};
pub use totals::{Distribution, Totals, Trailer};
pub use tracer::SpanProbe;
pub(crate) use tracer::{Marks, Stamp, Tracer};
pub(crate) use writer::{Reporter, Witnessed, Writer};
