//! Files that appear whole or not at all, and never in place of something precious.
//!
//! A file is replaced only if it is empty, or of the [`Kind`] that is being written.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tickwell_runtime::internal::store::{LABEL_MAGIC, LABEL_OFFSETS};

use crate::{Failure, Result};

/// How much of a file is read to tell its kind.
const HEAD_BYTES: u64 = 64 << 10;
/// As many symbolic links in a row as Linux follows.
const LINK_HOPS: usize = 40;

/// What a file holds.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Bundle,
    Npz,
    Npy,
    Wav,
    Mcap,
    Html,
    Perfetto,
    /// A trace's ticks, as CSV.
    Ticks,
    /// Text has no magic number, so its name must vouch for it.
    Text,
    /// A format that has `mark` at the offset `at`.
    Marked {
        noun: &'static str,
        at: usize,
        mark: &'static [u8],
    },
}

impl Kind {
    /// The kind of output that a name asks for.
    fn named(path: &Path) -> Self {
        match extension(path).as_str() {
            "npy" => Self::Npy,
            "wav" => Self::Wav,
            "mcap" => Self::Mcap,
            "csv" | "tsv" | "txt" | "json" | "jsonl" => Self::Text,
            _ => Self::Npz,
        }
    }

    /// Whether a file that starts with `head` can be of this kind.
    fn admits(self, head: &[u8]) -> bool {
        let has = |at: usize, bytes: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(bytes));
        match self {
            Self::Bundle => has(0, b"TWBUNDLE"),
            // Many formats are zip archives, so the first member's name decides.
            Self::Npz if has(0, b"PK\x03\x04") && head.len() >= 30 => {
                has(26 + usize::from(u16::from_le_bytes([head[26], head[27]])), b".npy")
            }
            Self::Npz => has(0, b"PK\x05\x06"),
            Self::Npy => has(0, b"\x93NUMPY"),
            Self::Wav => (has(0, b"RIFF") || has(0, b"RF64")) && has(8, b"WAVE"),
            Self::Marked { at, mark, .. } => has(at, mark),
            Self::Mcap => has(0, b"\x89MCAP"),
            Self::Html => has(0, b"<!doctype html>"),
            // Its first packet names a track after the program.
            Self::Perfetto => has(0, b"\n") && (0..32).any(|at| has(at, b"tickwell: ")),
            Self::Ticks => has(0, b"tick,sensor_ns,"),
            Self::Text => !head.contains(&0),
        }
    }

    /// The extension that vouches for a file of this kind, however damaged it is.
    fn extension(self) -> Option<&'static str> {
        match self {
            Self::Bundle => Some("bundle"),
            Self::Npz => Some("npz"),
            Self::Npy => Some("npy"),
            Self::Wav => Some("wav"),
            Self::Mcap => Some("mcap"),
            Self::Html => Some("html"),
            Self::Perfetto => Some("pftrace"),
            Self::Ticks => Some("csv"),
            _ => None,
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::Bundle => "a bundle",
            Self::Npz => "an .npz file",
            Self::Npy => "an .npy file",
            Self::Wav => "a WAV file",
            Self::Mcap => "an MCAP file",
            Self::Marked { noun, .. } => noun,
            Self::Html => "a page",
            Self::Perfetto => "an export for Perfetto",
            Self::Ticks => "a table of ticks",
            Self::Text => "a text file of that type",
        }
    }
}

/// A file being filled. It keeps its first failure to itself and discards the rest, since an archive writer
/// that meets one tries again when it is dropped, and prints a complaint of its own.
pub struct Draft<'a> {
    file: &'a File,
    position: u64,
    len: u64,
    failure: Option<io::Error>,
}

impl Write for Draft<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.failure = self.failure.take().or_else(|| self.file.write_all_at(bytes, self.position).err());
        self.position += bytes.len() as u64;
        self.len = self.len.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Draft<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
            SeekFrom::End(by) => self.len.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// A destination that has been found writable.
pub struct AtomicFile {
    /// As the user gave it.
    path: PathBuf,
    /// With links followed.
    real: PathBuf,
    kind: Kind,
}

impl AtomicFile {
    /// As [`Self::prepare_as`], for an output whose name gives its format.
    pub fn prepare(path: &Path, protected: &[PathBuf]) -> Result<Self> {
        Self::prepare_as(Kind::named(path), path, protected)
    }

    /// Checks the destination, and leaves it as it is. `protected` lists the files that the command reads or keeps.
    pub fn prepare_as(kind: Kind, path: &Path, protected: &[PathBuf]) -> Result<Self> {
        refuse_precious(path, protected)?;
        let file = Self { path: path.into(), real: resolved(path), kind };
        file.refuse_other_kinds()?;
        if fs::metadata(path).is_ok_and(|existing| existing.permissions().readonly()) {
            return Err(Failure::at(path, "it is read-only; choose another name"));
        }
        file.temporary().map_err(|error| file.failure(&error))?;
        Ok(file)
    }

    fn refuse_other_kinds(&self) -> Result {
        let refuse = |why: String| {
            Err(Failure::at(&self.path, format!("{why}; choose another name, or remove it first")))
        };
        let mut head = Vec::new();
        let read = File::open(&self.real).and_then(|file| {
            (&file).take(HEAD_BYTES).read_to_end(&mut head)?;
            Ok(matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
        });
        let misnamed = matches!(self.kind, Kind::Text) && extension(&self.real) != extension(&self.path);
        match read {
            Err(_) if !self.real.exists() => Ok(()),
            Err(error) => refuse(format!("it cannot be read ({error}), and is not replaced")),
            Ok(true) => refuse("it is in use by another process, and is not replaced".into()),
            Ok(false) if self.kind.extension() == Some(&extension(&self.real)) => Ok(()),
            Ok(false) if head.is_empty() || (self.kind.admits(&head) && !misnamed) => Ok(()),
            Ok(false) => refuse(format!("it is not {}, and is not replaced by one", self.kind.noun())),
        }
    }

    /// The folder that it will be in.
    pub fn folder(&self) -> &Path {
        self.real.parent().unwrap_or(Path::new("/"))
    }

    /// Writes a temporary file, flushes it to the disk, and renames it.
    pub fn write(&self, fill: impl FnOnce(&mut BufWriter<Draft<'_>>) -> io::Result<()>) -> Result {
        // Something else may have taken the name since it was checked.
        refuse_precious(&self.path, &[])?;
        self.refuse_other_kinds()?;
        let write = || {
            let temporary = self.temporary()?;
            let mut writer =
                BufWriter::new(Draft { file: temporary.as_file(), position: 0, len: 0, failure: None });
            fill(&mut writer)?;
            let Draft { file, failure, .. } = writer.into_inner().map_err(io::IntoInnerError::into_error)?;
            failure.map_or(Ok(()), Err)?;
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
    if path.as_os_str() == "-" {
        return Err(Failure::new("`-` does not stand for standard output here; name a file"));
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
