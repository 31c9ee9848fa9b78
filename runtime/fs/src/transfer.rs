//! `import` and `export`: the only code that touches the host's files, and always in the client's process.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use walkdir::WalkDir;

use crate::error::{Error, Kind, Result, refuse};
use crate::path;
use crate::request::{Depth, Entry, Request};
use crate::serve::address::Address;
use crate::serve::client::Client;
use crate::storage::file::{FILE_BYTES, digest};

/// An import is a series of changes of about this size, each durable by itself.
const BATCH_BYTES: usize = 4 << 20;
const BATCH_FILES: usize = 4096;

/// What an import did.
#[derive(Debug, Default, Serialize)]
pub struct Imported {
    /// Files that were new.
    pub added: usize,
    /// Files whose bytes had changed.
    pub changed: usize,
    /// Files that were left as they were.
    pub unchanged: usize,
    /// Files that are no longer in the source.
    pub removed: usize,
    /// The size of those added and changed.
    pub bytes: usize,
    /// What the tree has no place for, each with the reason.
    pub skipped: Vec<String>,
    /// What could not be read, or would replace a file that was written at run time, each with the reason.
    pub failed: Vec<String>,
}

/// The host's path for each path in the tree, and whether it is a folder.
type Sources = BTreeMap<String, (PathBuf, bool)>;

/// Copies a folder or a file into the tree, where it differs.
///
/// What an earlier import of the same folder brought, and the folder no longer has, is removed. With `mirror`,
/// so is anything else under `destination`. A file that was written at run time may be the only copy, and is
/// replaced only with `mirror` or `overwrite`.
pub fn import(
    client: &mut Client,
    source: &Path,
    destination: &str,
    mirror: bool,
    overwrite: bool,
) -> Result<Imported> {
    let source = source.canonicalize().map_err(|error| Error::host(source, &error))?;
    let mut folder = path::clean(&client.session().root, destination)?;
    let mut present =
        match client.entries(&folder, if source.is_dir() { Depth::All } else { Depth::Children }) {
            Err(error) if error.kind == Kind::Missing => Vec::new(),
            present => present?,
        };
    if !source.is_dir()
        && (destination.ends_with('/') || present.first().is_some_and(|entry| entry.size.is_none()))
    {
        folder = path::prefix(&folder) + &source.file_name().unwrap_or_default().to_string_lossy();
    }
    if path::is_reserved(&folder) {
        refuse!("{folder}: /live and /memory are read-only; import elsewhere");
    }
    present.retain(|entry| path::is_within(&entry.path, &folder) && !path::is_reserved(&entry.path));
    let mut report = Imported::default();
    let (sources, unread) = survey(&source, &folder, client.address(), &mut report);
    let origin = digest(&[source.as_os_str().as_bytes(), b"\0", folder.as_bytes()].concat()).max(1);
    let is_stale = |entry: &&Entry| {
        let is_gone =
            sources.get(&entry.path).is_none_or(|(_, is_folder)| *is_folder != entry.size.is_none());
        let is_stored = entry.size.is_some() || entry.origin != 0;
        is_gone
            && is_stored
            && (mirror || entry.origin == origin)
            && !unread.iter().any(|path| path::is_within(&entry.path, path))
    };
    let stale: Vec<_> = present.iter().filter(is_stale).collect();
    report.removed = stale.iter().filter(|entry| entry.size.is_some()).count();
    for batch in stale.chunks(BATCH_FILES) {
        let removed = batch.iter().map(|entry| entry.path.clone()).collect();
        client.call(&Request::Import { origin, removed, added: Vec::new() }, &[])?;
    }
    let present = present.iter().map(|entry| (&*entry.path, entry)).collect();
    send(client, origin, &sources, &present, mirror || overwrite, &mut report).map(|()| report)
}

/// Also gives the paths in the tree under which something could not be listed.
fn survey(source: &Path, folder: &str, address: &Address, report: &mut Imported) -> (Sources, Vec<String>) {
    let place = |host: &Path| path::join(folder, host.strip_prefix(source).ok()?.to_str()?);
    let (mut sources, mut unread, mut walk) =
        (Sources::new(), Vec::new(), WalkDir::new(source).sort_by_file_name().into_iter());
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let host = error.path().unwrap_or(source);
                unread.extend(place(host));
                report.failed.push(
                    error.io_error().map_or(error.to_string(), |why| format!("{}: {why}", host.display())),
                );
                continue;
            }
        };
        let kind = entry.file_type();
        let reason = match place(entry.path()).map(|path| path::clean("/", &path)) {
            _ if kind.is_symlink() => "a symbolic link, which is not followed",
            _ if !kind.is_dir() && !kind.is_file() => "neither a file nor a folder",
            _ if address.is_stored_in(entry.path()) => "the store itself",
            None => "its name is not UTF-8",
            Some(Err(_)) => "its path is too long",
            Some(Ok(path)) if path::is_reserved(&path) => "/live and /memory are read-only",
            Some(Ok(path)) => {
                sources.insert(path, (entry.into_path(), kind.is_dir()));
                continue;
            }
        };
        report.skipped.push(format!("{}: {reason}", entry.path().display()));
        if kind.is_dir() {
            walk.skip_current_dir();
        }
    }
    (sources, unread)
}

fn read(host: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(host)?, Vec::new());
    let is_large = file.metadata()?.len() > FILE_BYTES as u64
        || file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > FILE_BYTES;
    if is_large {
        Err(io::Error::other(format!("a file is limited to {} MiB; split it", FILE_BYTES >> 20)))
    } else {
        Ok(bytes)
    }
}

fn send(
    client: &mut Client,
    origin: u64,
    sources: &Sources,
    present: &BTreeMap<&str, &Entry>,
    overwrite: bool,
    report: &mut Imported,
) -> Result {
    let (mut added, mut payload, mut durable) = (Vec::new(), Vec::new(), 0);
    let mut flush = |added: &mut Vec<_>, payload: &mut Vec<u8>| {
        let (count, request) =
            (added.len(), Request::Import { origin, removed: Vec::new(), added: std::mem::take(added) });
        client.call(&request, &std::mem::take(payload)).map(|_| durable += count).map_err(|error| {
            match durable {
                0 => error,
                _ => Error {
                    message: format!(
                        "{error}. The first {durable} files are kept, and importing again goes on from there"
                    ),
                    ..error
                },
            }
        })
    };
    for (path, (host, is_folder)) in sources {
        let old = present.get(&**path);
        if *is_folder {
            let prefix = path::prefix(path);
            let is_empty =
                sources.range(prefix.clone()..).next().is_none_or(|(next, _)| !next.starts_with(&prefix));
            let is_marked = old.is_some_and(|old| old.size.is_none() && old.origin != 0);
            added.extend((is_empty && !is_marked && path != "/").then(|| (path.clone(), None)));
            continue;
        }
        match read(host) {
            Err(error) => report.failed.push(format!("{}: {error}", host.display())),
            Ok(bytes)
                if old.is_some_and(|old| old.size == Some(bytes.len()) && old.digest == digest(&bytes)) =>
            {
                report.unchanged += 1
            }
            Ok(_) if !overwrite && old.is_some_and(|old| old.size.is_some() && old.origin == 0) => {
                let host = host.display();
                report.failed.push(format!(
                    "{host}: {path} was written at run time and differs; add --force to replace it"
                ));
            }
            Ok(bytes) => {
                *if old.is_some_and(|old| old.size.is_some()) {
                    &mut report.changed
                } else {
                    &mut report.added
                } += 1;
                report.bytes += bytes.len();
                added.push((path.clone(), Some(bytes.len())));
                payload.extend(bytes);
            }
        }
        if payload.len() >= BATCH_BYTES || added.len() >= BATCH_FILES {
            flush(&mut added, &mut payload)?;
        }
    }
    if added.is_empty() { Ok(()) } else { flush(&mut added, &mut payload) }
}

/// What an export did.
#[derive(Debug, Default, Serialize)]
pub struct Exported {
    /// How many files it wrote.
    pub files: usize,
    /// Their size.
    pub bytes: usize,
    /// What could not be read, each with the reason.
    pub failed: Vec<String>,
}

/// Copies what is in a folder of the tree into `destination`, or a file to it.
///
/// Unless `overwrite`, nothing is written if a file that differs is in the way.
pub fn export(client: &mut Client, source: &str, destination: &Path, overwrite: bool) -> Result<Exported> {
    let mut entries = client.entries(source, Depth::All)?;
    let top = entries.first().cloned().unwrap_or_default();
    entries.retain(|entry| path::is_reserved(&top.path) || !path::is_reserved(&entry.path));
    let is_folder = destination.is_dir() || destination.as_os_str().as_bytes().ends_with(b"/");
    let start = if top.size.is_some() && is_folder { path::parent(&top.path) } else { &top.path };
    let place =
        |entry: &Entry| match entry.path.get(start.len()..).unwrap_or_default().trim_start_matches('/') {
            "" => destination.to_owned(),
            relative => destination.join(relative),
        };
    for entry in &entries {
        let host = place(entry);
        let found = if host == destination { host.metadata() } else { host.symlink_metadata() };
        let is_same = || read(&host).is_ok_and(|bytes| digest(&bytes) == entry.digest);
        match found.map(|found| found.file_type()) {
            Ok(_) if overwrite && client.address().is_stored_in(&host) => {
                refuse!("{} is the store, and cannot be replaced", host.display())
            }
            Ok(kind) if entry.size.is_none() && kind.is_dir() => {}
            Ok(kind) if entry.size.is_some() && kind.is_file() && (overwrite || is_same()) => {}
            Ok(kind) if entry.size.is_some() && kind.is_file() => refuse!(
                "{} exists and differs, so nothing was written; add --force to replace it",
                host.display()
            ),
            Ok(_) => refuse!(
                "{} is in the way, so nothing was written; move it, or export elsewhere",
                host.display()
            ),
            Err(_) => {}
        }
    }
    let mut report = Exported::default();
    for entry in &entries {
        let host = place(entry);
        let written = match entry.size.map(|_| client.content(&entry.path)) {
            None => fs::create_dir_all(&host),
            Some(Ok(bytes)) => {
                (report.files, report.bytes) = (report.files + 1, report.bytes + bytes.len());
                put(&host, &bytes)
            }
            // What is left of a damaged volume is still worth having.
            Some(Err(error)) => {
                report.failed.push(error.to_string());
                Ok(())
            }
        };
        written.map_err(|error| Error::host(&host, &error))?;
    }
    Ok(report)
}

/// Writes a file of the host whole, or leaves what was there.
fn put(host: &Path, bytes: &[u8]) -> io::Result<()> {
    if read(host).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    // A destination that is a symbolic link stays one.
    let host = host.canonicalize().or_else(|_| std::path::absolute(host))?;
    let folder = host.parent().unwrap_or(Path::new("/"));
    fs::create_dir_all(folder)?;
    let draft = tempfile::Builder::new()
        .prefix(".tickwell-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    let mut file = draft.as_file();
    file.write_all(bytes)?;
    if let Ok(old) = host.metadata() {
        file.set_permissions(old.permissions())?;
        file.sync_data()?;
    }
    draft.persist(&host)?;
    Ok(())
}
