//! The tickwell module for Python.
