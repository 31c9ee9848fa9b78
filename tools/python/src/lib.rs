//! `tickwell._native`, the part of the Python module that steps a bundle. `docs/reference/python.md` is its manual.
//!
//! A call first turns its arguments into [arrays](arrays), then works on them in a [session](session) that knows
//! nothing of Python, and then builds its result. So the GIL can be released for the work, and no Python code runs
//! while the session is locked.

mod app;
mod arrays;
mod ports;
mod session;

use pyo3::prelude::*;

pyo3::import_exception!(tickwell._errors, Error);
pyo3::import_exception!(tickwell._errors, InputError);
pyo3::import_exception!(tickwell._errors, RejectedTick);
pyo3::import_exception!(tickwell._errors, Halted);

/// An exception with the message that the command would print.
fn failed(error: impl ToString) -> PyErr {
    Error::new_err(error.to_string())
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<app::App>()
}
