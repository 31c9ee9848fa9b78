//! The memory filesystem.
