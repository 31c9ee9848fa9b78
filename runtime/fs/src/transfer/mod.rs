//! `import` and `export`: the only code that touches the host's files, and always in the client's process.

pub(crate) mod export;
mod host;
pub(crate) mod import;
