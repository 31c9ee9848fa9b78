//! Reading traces. Each reader streams the file, so its memory does not grow with the ticks.

mod analysis;
mod cause;
mod charts;
mod csv;
pub mod diff;
pub mod export;
pub mod html;
mod perfetto;
pub mod text;
pub mod top;

pub use analysis::Analysis;
pub use format::Trace;
use tickwell_models::internal::units::duration_text;
use tickwell_runtime::internal::trace as format;

/// A user's name or message for a terminal or a table: without control characters, and of bounded length.
fn plain(text: &str, most: usize) -> String {
    let shown = text.chars().take(most).map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c });
    shown.chain(text.chars().nth(most).map(|_| '…')).collect()
}

/// A duration, to three figures.
pub fn time(ns: u64) -> String {
    let unit = 10u64.pow(ns.max(1).ilog10().saturating_sub(2));
    duration_text(ns.saturating_add(unit / 2) / unit * unit)
}
