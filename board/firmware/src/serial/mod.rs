//! The serial protocol, as `docs/formats/image.md` specifies it.
//!
//! The laptop asks and the board answers. A request that gets no answer is sent again, and the board answers a
//! repeated request from memory, so each takes effect once however many bytes the line loses.

mod auth;
mod client;
mod messages;
mod packet;
mod relay;
mod rows;
mod run;
pub(crate) mod server;
mod tunnel;

pub use client::Client;
pub use messages::{
    BATCH_ROWS, BoardStatus, CHUNK_BYTES, Description, Drill, Fetched, NEVER_DISARMED, Request, Tunnel,
};
pub use relay::Carrier;
pub(crate) use rows::{get_inputs, output_row};
pub use rows::{get_outputs, put_input};
pub(crate) use run::NOT_RUNNING;
pub use run::{RunFiles, RunLink};
pub use server::Answer;
