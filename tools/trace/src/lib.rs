//! Reading latency traces. Each reader streams the file, so its memory does not grow with the ticks.
//!
//! An [`Analysis`] of a [`Trace`] gives a [`text_report`], an [`html_report`] or JSON, and two of them a [`Comparison`]. [`export`]
//! writes a trace for other programs, and a [`Top`] follows one that is still growing.

mod analysis;
mod cause;
mod charts;
mod diff;
mod export;
mod html;
mod screen;
mod text;
mod top;
mod wording;

pub use analysis::Analysis;
pub use diff::{Comparison, GATES, Limits};
pub use export::{Format, export};
pub use html::report as html_report;
pub use screen::{Screen, watch};
pub use text::report as text_report;
pub use tickwell_log::trace::Trace;
pub use top::Top;
pub use wording::{plain, time};
