//! A fleet of boards on a Zenoh router. `docs/reference/fleet.md` is the manual, and `docs/formats/fleet.md` has the bytes.
//!
//! A board's agent answers queries, and never speaks first. What it carries are the serial link's requests, so the
//! firmware knows nothing of the network. The router is not trusted: it can delay or drop a message, and no more.

pub(crate) mod agent;
mod member;
mod metrics;
mod operator;
mod report;
mod rollout;
mod switch;
mod wire;

pub use member::Fate;
pub use metrics::metrics;
pub use operator::{Fleet, Remote, Roll, Sighting, is_away};
pub use report::{Figures, Report};
pub use rollout::{Documents, Rollout, take_back};
