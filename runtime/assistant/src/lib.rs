//! The assistant: a language model whose state is what it has read. Internal to tickwell.
//!
//! It lives in whichever process has a filesystem's volume for writing, once it is [attached](attach) to the volume's
//! address. Others reach it through the filesystem's client, with [`ask`], [`prepare`], [`status`] and [`forget`].
//! docs/reference/assistant.md is the manual.
//!
//! From the bottom: a `catalog` keeps `record`s and pages durably, and `state` gives them meaning and a budget.
//! `memory` keeps that in step with the documents. A `prompt` is a list of pieces, which a `context` restores or
//! computes. A `turn` answers from the `material` that was chosen for its question, and `reading` fills the state
//! beforehand. `service` takes the requests of the `protocol`, and [`serve_chat`] turns OpenAI's into those.
#![forbid(unsafe_code)]

mod catalog;
mod client;
mod context;
mod engine;
mod error;
mod material;
mod memory;
mod openai;
mod prompt;
mod protocol;
mod reading;
mod record;
mod service;
mod state;
#[cfg(test)]
mod tests;
mod trace;
mod turn;

pub use client::{ask, forget, prepare, read, status};
pub use error::Error;
pub use openai::{ChatOptions, serve_chat};
pub use protocol::{
    Answer, Event, Exchange, History, Material, Plan, Preparation, Question, SessionInfo, Source, Status,
    TokenTime, Unread,
};
pub use service::attach;
pub use trace::write_trace;
