//! Files that appear whole or not at all, and never in place of something precious.
//!
//! A file is replaced only if it is empty, or is of the kind that is being written: by its name, or by its reader.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, BufWriter};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};
use tickwell_store::{LABEL_MAGIC, LABEL_OFFSETS};

use crate::bytes::at;

/// As many symbolic links in a row as Linux follows.
const LINK_HOPS: usize = 40;

/// A destination that has been found writable.
#[derive(Clone)]
pub struct AtomicFile {
    /// As the user gave it.
    path: PathBuf,
    /// With links followed.
    real: PathBuf,
    extensions: Vec<String>,
    is_private: bool,
}

impl AtomicFile {
    /// Checks the destination, and leaves it as it is. `extensions` are those of the kind of file that is to be
    /// written, and `protected` lists the files that the command reads or keeps.
    pub fn prepare(path: &Path, extensions: &[&str], protected: &[PathBuf]) -> io::Result<Self> {
        let extensions = extensions.iter().map(|it| it.to_string()).collect();
        let file = Self { path: path.into(), real: resolved(path), extensions, is_private: false };
        file.check(protected)?;
        file.temporary().map_err(|error| file.failure(&error))?;
        Ok(file)
    }

    /// As [`Self::prepare`], but a file with another name is replaced too if that kind's own reader takes it.
    pub fn prepare_over(
        path: &Path,
        usual: &str,
        reads: impl Fn(&Path) -> bool,
        protected: &[PathBuf],
    ) -> io::Result<Self> {
        let own = extension(&resolved(path));
        let is_of_kind = own != usual && path.is_file() && reads(path);
        Self::prepare(path, &[if is_of_kind { &own } else { usual }], protected)
    }

    /// Lets only its owner read it.
    pub fn private(self) -> Self {
        Self { is_private: true, ..self }
    }

    fn check(&self, protected: &[PathBuf]) -> io::Result<()> {
        refuse_precious(&self.path, protected)?;
        let Ok(existing) = fs::metadata(&self.real) else { return Ok(()) };
        let why = match File::open(&self.real).map(|file| file.try_lock_shared()) {
            Err(error) => format!("it cannot be read ({error})"),
            Ok(Err(TryLockError::WouldBlock)) => "it is in use by another process".into(),
            _ if existing.permissions().readonly() => "it is read-only".into(),
            _ if existing.len() == 0 || self.extensions.contains(&extension(&self.real)) => return Ok(()),
            _ => format!("it is not named .{}, so it may hold something else", self.extensions.join(" or .")),
        };
        Err(at(&self.path, format!("{why}, and is not replaced; choose another name, or remove it first")))
    }

    pub(crate) fn folder(&self) -> &Path {
        self.real.parent().unwrap_or(Path::new("/"))
    }

    /// Writes a temporary file, flushes it to the disk, and renames it.
    pub fn write(&self, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<()> {
        let write = || {
            let (file, name) = self.temporary()?.into_parts();
            let mut writer = BufWriter::new(&file);
            fill(&mut writer)?;
            writer.into_inner().map_err(io::IntoInnerError::into_error)?.sync_data()?;
            Ok(name)
        };
        self.rename(write().map_err(|error| self.failure(&error))?)
    }

    pub(crate) fn temporary(&self) -> io::Result<NamedTempFile> {
        let mode = Permissions::from_mode(if self.is_private { 0o600 } else { 0o666 });
        let file =
            tempfile::Builder::new().prefix(".tickwell-").permissions(mode).tempfile_in(self.folder())?;
        if let (Ok(existing), false) = (fs::metadata(&self.real), self.is_private) {
            // Not every filesystem has permissions.
            _ = file.as_file().set_permissions(existing.permissions());
        }
        Ok(file)
    }

    pub(crate) fn rename(&self, temporary: TempPath) -> io::Result<()> {
        // Something else may have taken the name since it was checked.
        self.check(&[])?;
        temporary.persist(&self.real).map_err(|error| self.failure(&error.error))?;
        // Not every filesystem can flush a folder, and the file is whole under one name or the other.
        _ = File::open(self.folder()).and_then(|folder| folder.sync_all());
        Ok(())
    }

    /// Counts whatever has its name as of its kind from now on, since it was put there by this.
    pub(crate) fn own(&mut self) {
        self.extensions.push(extension(&self.real));
    }

    pub(crate) fn failure(&self, error: &io::Error) -> io::Error {
        let why = match error.kind() {
            io::ErrorKind::NotFound => "its folder does not exist; create it first".into(),
            io::ErrorKind::Other => error.to_string(),
            _ if error.raw_os_error().is_some() => format!("{error}; choose another place, or make room"),
            // The error's own text would name the temporary file.
            kind => format!("{kind}; choose another place, or make room"),
        };
        io::Error::other(format!("cannot write {}: {why}", self.path.display()))
    }
}

/// Refuses a path that is one of `protected`, or at which lies a store, a model, a manifest or no regular file.
pub fn refuse_precious(path: &Path, protected: &[PathBuf]) -> io::Result<()> {
    let refuse =
        |what: &str| Err(at(path, format!("it is {what}, and is not replaced; choose another name")));
    if protected.iter().any(|other| is_same_file(path, other)) {
        return refuse("a file that this command also uses");
    }
    if path.as_os_str() == "-" {
        return Err(io::Error::other("`-` does not stand for standard output here; name a file"));
    }
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return refuse("a folder");
    }
    let Ok(existing) = fs::metadata(path) else { return Ok(()) };
    if !existing.is_file() {
        return refuse("not a regular file");
    }
    if ["/dev/stdout", "/dev/stderr"].iter().any(|stream| is_same_file(path, Path::new(stream))) {
        return refuse("the file that this command prints to");
    }
    let has_label = |offset| {
        let mut magic = [0; LABEL_MAGIC.len()];
        File::open(path).and_then(|file| file.read_exact_at(&mut magic, offset)).is_ok()
            && magic == *LABEL_MAGIC
    };
    if LABEL_OFFSETS.into_iter().any(has_label) {
        return refuse("a store");
    }
    match extension(&resolved(path)).as_str() {
        "onnx" => refuse("a model"),
        "toml" => refuse("a manifest"),
        _ => Ok(()),
    }
}

/// A path's extension in lower case, and empty if there is none.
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
