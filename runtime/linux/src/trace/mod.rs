//! Writing the latency trace: when each part of every tick happened. `tickwell_log::trace` has its bytes.
//!
//! The tick thread only reads a counter and queues fixed-size slots (`tracer`). The trace thread (`writer`) adds
//! what the kernel counted meanwhile (`usage`) and when each output was taken. Neither a slow disk nor a failed one
//! delays a paced tick: what does not fit is counted.

mod deliveries;
pub mod doctor;
mod plan;
mod reporter;
mod tracer;
mod usage;
mod writer;

pub(crate) use deliveries::{Deliveries, TimedSink};
pub(crate) use plan::{Feeding, Plan};
pub(crate) use reporter::Reporter;
pub use tracer::SpanProbe;
pub(crate) use tracer::{Marks, Stamp, Tracer};
pub(crate) use writer::Writer;
