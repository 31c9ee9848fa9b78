//! Internal to tickwell: the description of an app, and the bundle file that holds it.
//!
//! A [`Bundle`] exists only if its checksum holds, its plan verifies and its [`App`] fits that plan.
//! Whoever has one may index the plan's regions by its ports, and allocate by its settings, without
//! further checks. `docs/formats/bundle.md` specifies the bytes.
#![forbid(unsafe_code)]

mod app;
mod blob;
mod bundle;
mod container;
mod device;
pub mod devices;
mod error;
pub mod layer;
pub mod limits;
mod meaning;
mod modes;
pub mod picture;
mod port;
mod recall;
pub mod rules;
pub mod shape;
mod task;
pub mod text;
pub mod units;
mod v1;
mod v1_devices;
mod v1_ports;
mod validate;

pub use app::{App, Bounds, Input, ModelId, Output, State, StoreSettings, TickSettings, Values};
pub use blob::Blob;
pub use bundle::{Bundle, Parts, Planned, SharedPlan, Sources};
pub use container::MAGIC;
pub use error::{Error, VERSION};
pub use meaning::{Meaning, Quantity};
pub use modes::{Guard, ModeReport, Modes, NO_MODES};
pub use port::{KernelInfo, Port, Tensor, ViewError};
pub use recall::{Metric, RECALL_VERSION, Recall, RecallLayout};
pub use task::{Bases, Handed, Handover, MAIN_TASK, Task};
pub use tickwell_plan::{Dtype, Element, Precision, Scalar, Span, Unfit, f16};
pub use tickwell_tick::{
    Action, Escalation, FaultPolicy, MOST_GUARDS, Mode, ModeRequest, OnStaleResult, Ramp,
};
