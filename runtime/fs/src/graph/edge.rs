//! An edge of the graph of cross-references.

use std::collections::BTreeMap;

use crate::facts::{Mark, Role};

/// Why one file leads to another.
pub(crate) struct Edge {
    pub kind: &'static str,
    /// In the file that it leads from, or 0 if a user added it.
    pub line: u32,
    pub text: String,
}

impl From<Mark<'_>> for Edge {
    fn from(mark: Mark<'_>) -> Self {
        let kind = match mark.role {
            Role::Include => "include",
            Role::Mention => "mention",
            Role::PythonImport | Role::RustUse => "import",
            Role::Added => "added",
            _ => "link",
        };
        Self { kind, line: if mark.role == Role::Added { 0 } else { mark.line }, text: mark.text.into() }
    }
}

/// The first edge to or from each path.
pub(crate) type Edges = BTreeMap<String, Edge>;
