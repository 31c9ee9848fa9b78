//! Everything that the compiler reads, from disk or from a bundle.
//!
//! Files are kept by their role, never by their path, so a bundle does not depend on where its
//! sources lay, and no name inside a bundle is ever opened.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tickwell_bundle::Blob;

pub(super) const MANIFEST: &str = "manifest";
/// A protobuf cannot be longer.
const FILE_BYTES: u64 = 2 << 30;
const MANIFEST_BYTES: u64 = 4 << 20;

pub(super) fn model_role(model: &str) -> String {
    format!("model/{model}")
}

pub(super) fn side_role(model: &str, location: &str) -> String {
    format!("side/{model}/{location}")
}

pub(super) fn initial_role(state: &str) -> String {
    format!("initial/{state}")
}

pub(super) fn device_role(place: &str) -> String {
    format!("device/{place}")
}

/// A file that a device's flag names.
pub(crate) fn read_definition(path: &Path) -> io::Result<Blob> {
    read_regular(path, FILE_BYTES)
}

#[derive(Default)]
pub(super) struct Files {
    /// The contents by role.
    pub kept: BTreeMap<String, Blob>,
    /// What was read from disk.
    pub paths: Vec<PathBuf>,
    /// The folder that relative paths start from. `None` when all comes from `kept`.
    pub folder: Option<PathBuf>,
}

impl Files {
    /// The file with this role, read from `path` unless it is already kept.
    pub fn read(&mut self, role: &str, path: &Path) -> io::Result<Blob> {
        if !self.kept.contains_key(role) {
            if self.folder.is_none() {
                return Err(io::Error::new(ErrorKind::NotFound, "it is not among the bundle's sources"));
            }
            let limit = if role == MANIFEST { MANIFEST_BYTES } else { FILE_BYTES };
            self.kept.insert(role.into(), read_regular(path, limit)?);
            self.paths.push(path.into());
        }
        Ok(self.kept[role].clone())
    }

    /// A path as the manifest gives it.
    pub fn beside_manifest(&self, file: &str) -> PathBuf {
        self.folder.as_deref().unwrap_or(Path::new("")).join(file)
    }

    /// Where a manifest's model file may be, in order of preference.
    pub fn model_candidates(&self, file: &str, weights: Option<&Path>) -> Vec<PathBuf> {
        let name = Path::new(file).file_name().unwrap_or_default();
        let mut candidates = weights.map_or(Vec::new(), |folder| vec![folder.join(file), folder.join(name)]);
        candidates.push(self.beside_manifest(file));
        candidates.dedup();
        candidates
    }

    /// External weights, which must lie in the model's folder.
    pub fn side_file(&mut self, model: &str, model_path: &Path, location: &str) -> io::Result<Blob> {
        let path = folder_of(model_path).join(location);
        if self.folder.is_some() {
            let real = path.canonicalize()?;
            // Download caches link a model and its weights into one other folder, which is then the model's too.
            let inside = real.starts_with(folder_of(model_path).canonicalize()?)
                || real.parent() == model_path.canonicalize()?.parent();
            if !inside {
                let why =
                    format!("it links to {}, outside the model's folder; copy it there", real.display());
                return Err(io::Error::new(ErrorKind::PermissionDenied, why));
            }
        }
        self.read(&side_role(model, location), &path)
    }
}

/// The files with the name of `file` that lie one folder below `folder`, in order.
pub(super) fn in_subfolders(folder: &Path, file: &str) -> Vec<PathBuf> {
    let name = Path::new(file).file_name().unwrap_or_default();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> =
        entries.map(|entry| entry.path().join(name)).filter(|path| path.is_file()).collect();
    found.sort();
    found
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A pipe or a device could block, or never end.
fn read_regular(path: &Path, limit: u64) -> io::Result<Blob> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > limit {
        return Err(io::Error::other(format!("it has {} bytes, over the limit of {limit}", metadata.len())));
    }
    Blob::from_file(fs::File::open(path)?)
}
