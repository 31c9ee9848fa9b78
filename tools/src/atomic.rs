//! Files that appear whole or not at all, and never in place of something precious.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Failure, Result};

/// The first bytes of a store.
const STORE_MAGIC: [u8; 8] = *b"TICKWELL";
/// As many symbolic links in a row as Linux follows.
const LINK_HOPS: usize = 40;

/// A destination that has been found writable.
pub struct AtomicFile {
    /// As the user gave it.
    path: PathBuf,
    /// With links followed.
    real: PathBuf,
}

impl AtomicFile {
    /// Checks the destination, and leaves it as it is. `protected` lists the files that the command reads or keeps.
    pub fn prepare(path: &Path, protected: &[PathBuf]) -> Result<Self> {
        refuse_precious(path, protected)?;
        let file = Self { path: path.into(), real: resolved(path) };
        if fs::metadata(path).is_ok_and(|existing| existing.permissions().readonly()) {
            return Err(Failure::at(path, "it is read-only; choose another name"));
        }
        file.temporary().map_err(|error| file.failure(&error))?;
        Ok(file)
    }

    /// The folder that it will be in.
    pub fn folder(&self) -> &Path {
        self.real.parent().unwrap_or(Path::new("/"))
    }

    /// Writes a temporary file, flushes it to the disk, and renames it.
    pub fn write(&self, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result {
        let write = || {
            let temporary = self.temporary()?;
            let mut writer = BufWriter::new(temporary.as_file());
            fill(&mut writer)?;
            let file = writer.into_inner().map_err(io::IntoInnerError::into_error)?;
            if let Ok(existing) = fs::metadata(&self.real) {
                file.set_permissions(existing.permissions())?;
            }
            file.sync_data()?;
            temporary.persist(&self.real)?;
            // Not every filesystem can flush a folder, and the file is whole under one name or the other.
            _ = File::open(self.folder()).and_then(|folder| folder.sync_all());
            Ok(())
        };
        write().map_err(|error| self.failure(&error))
    }

    fn temporary(&self) -> io::Result<NamedTempFile> {
        let permissions = Permissions::from_mode(0o666);
        tempfile::Builder::new().prefix(".tickwell-").permissions(permissions).tempfile_in(self.folder())
    }

    fn failure(&self, error: &io::Error) -> Failure {
        const REMEDY: &str = "choose another place, or make room";
        let path = self.path.display();
        Failure::new(match error.kind() {
            io::ErrorKind::NotFound => {
                format!("cannot write {path}: its folder does not exist; create it first")
            }
            _ if error.raw_os_error().is_some() => format!("cannot write {path}: {error}; {REMEDY}"),
            // The error's own text would name the temporary file.
            kind => format!("cannot write {path}: {kind}; {REMEDY}"),
        })
    }
}

/// Refuses a path that is one of `protected`, or at which lies a store, a model, a manifest or no regular file.
pub fn refuse_precious(path: &Path, protected: &[PathBuf]) -> Result {
    let refuse = |what: &str| {
        Err(Failure::at(path, format!("it is {what}, and is not replaced; choose another name")))
    };
    if protected.iter().any(|other| is_same_file(path, other)) {
        return refuse("a file that this command also uses");
    }
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return refuse("a folder");
    }
    let Ok(existing) = fs::metadata(path) else { return Ok(()) };
    if !existing.is_file() {
        return refuse("not a regular file");
    }
    let mut start = [0; STORE_MAGIC.len()];
    if File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == STORE_MAGIC {
        return refuse("a store");
    }
    match extension(&resolved(path)).as_str() {
        "onnx" => refuse("a model"),
        "toml" => refuse("a manifest"),
        _ => Ok(()),
    }
}

/// In lower case, and empty if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Also for files that do not exist yet.
fn is_same_file(a: &Path, b: &Path) -> bool {
    match (fs::metadata(a), fs::metadata(b)) {
        (Ok(a), Ok(b)) => (a.dev(), a.ino()) == (b.dev(), b.ino()),
        _ => resolved(a) == resolved(b),
    }
}

/// The absolute path with links followed, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let mut path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    for _ in 0..LINK_HOPS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.pop();
        path.push(target);
    }
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    folder.zip(path.file_name()).map(|(folder, name)| folder.join(name)).unwrap_or(path)
}
