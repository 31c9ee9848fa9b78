//! A run's answers to the commands of `tickwell_control`.
//!
//! The control threads do all the parsing and waiting; the tick thread sees only an [`Order`], between two ticks.

mod learning;
mod link;
mod order;
mod server;

pub(crate) use order::Order;
pub(crate) use server::Server;
