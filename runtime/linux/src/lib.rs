//! Runs a stateful model in a pinned, allocation-free loop whose state survives power loss.
//!
//! Load a [`Bundle`] that `tickwell compile` wrote. Then either step it from a loop of your own with a
//! [`Stepper`], or give a [`Runner`] a [`Sensor`] and a [`Sink`] and let it keep the time.
//!
//! ```no_run
//! use std::time::Duration;
//! use tickwell_runtime::{Bundle, OnMismatch, Stepper};
//!
//! let bundle = Bundle::open("app.bundle")?;
//! let mut stepper = Stepper::with_store(&bundle, "app.state", OnMismatch::Refuse)?;
//! let input = vec![0.0; bundle.input_len()];
//! stepper.step(Duration::ZERO, &input)?;
//! println!("{:?}", &stepper.output()[bundle.outputs()[0].range()]);
//! stepper.finish()?;
//! # Ok::<(), tickwell_runtime::Error>(())
//! ```
#![deny(unsafe_code)]

mod bundle;
mod control;
mod engine;
mod error;
mod handle;
mod io;
mod latest;
mod memory;
mod modes;
mod options;
pub mod profile;
mod queue;
mod record;
mod run;
mod saving;
mod stepper;
mod summary;
mod sys;
mod tally;
mod tasks;
mod trace;

pub use bundle::Bundle;
pub use error::{Error, ErrorKind};
pub use handle::Handle;
pub use io::{LentRow, Origin, Sensor, Sink, Step};
pub use memory::worst_case;
pub use options::{Options, Pace};
pub use record::{Replayed, recorded_inputs, recorded_pictures, recorded_version, replay};
pub use run::{Delivery, Outlet, Runner};
pub use stepper::Stepper;
pub use summary::{ActuatorReport, Guarantees, Percentiles, SensorReport, Summary, TaskReport};
pub use sys::cores::{runs_on, yield_to_ticks};
pub use sys::heap::CountingAllocator;
pub use sys::memory::set_unused_by_ticks;
pub use sys::sched::{shield_thread, stop_signals};
pub use sys::team::Team;
pub use tickwell_bundle::{Dtype, Element, ModeReport, Port, Scalar, Span, Tensor, Unfit, ViewError, f16};
pub use tickwell_store::{OnMismatch, SnapshotInfo, StoreReport};
pub use tickwell_tick::{Fault, Mode, ModeRequest};
pub use trace::{SpanProbe, doctor};
