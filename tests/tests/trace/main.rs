//! Traces, their readers, `doctor` and `check`, as their users meet them.

mod causes;
mod check;
mod file;
mod readers;
mod support;
mod top;
