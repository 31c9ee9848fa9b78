//! The keys by which a reference is found from its target. They are part of the stored format.
//!
//! If `resolve` can lead from a mark to a file, the two have a key in common.

use super::types::{Facts, Mark, Role};
use crate::path;
use crate::text::Name;

/// The key of a name without its extensions or version, so that `tract-core-0.23.1` has that of `tract_core`.
fn stem(name: &str) -> u32 {
    let stem = name.split('.').next().unwrap_or(name).replace('-', "_");
    let unversioned = stem.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix('_');
    Name::Target.key(unversioned.unwrap_or(&stem))
}

pub(crate) fn of_mark(mark: &Mark<'_>, keys: &mut Vec<u32>) {
    let text = mark.text;
    match mark.role {
        Role::Link | Role::Include | Role::Mention => {
            keys.push(stem(path::name(text.split('#').next().unwrap_or(text).trim_end_matches('/'))));
        }
        Role::Added => keys.push(stem(path::name(text))),
        Role::LabelLink => keys.push(Name::Target.key(text)),
        Role::PythonImport => keys.extend(text.rsplit('.').take(2).map(stem)),
        Role::RustUse => keys.extend(text.split("::").map(stem)),
        Role::Label => keys.push(Name::Label.key(text)),
        Role::Definition | Role::Member => keys.push(Name::Symbol.key(text)),
    }
}

/// Whether a file stands for its folder.
pub(crate) fn is_index(path: &str) -> bool {
    matches!(
        path::name(path).split('.').next(),
        Some("index" | "README" | "__init__" | "mod" | "lib" | "main")
    )
}

/// Rising.
pub(crate) fn of_target(path: &str, facts: Option<&Facts>) -> Vec<u32> {
    let mut names = vec![path::name(path)];
    if is_index(path) {
        names.extend(["", path::name(path::parent(path))]);
    }
    if path.ends_with(".rs") {
        names.push("super");
    }
    if matches!(path::name(path), "lib.rs" | "main.rs") {
        names.extend(["crate", path::name(path::parent(path::parent(path)))]);
    }
    let labels = facts.into_iter().flat_map(Facts::marks).filter(|mark| mark.role == Role::Label);
    let mut keys: Vec<_> =
        names.into_iter().map(stem).chain(labels.map(|mark| Name::Target.key(mark.text))).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}
