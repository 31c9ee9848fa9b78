//! Copying out of the tree.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::Serialize;

use super::host::{read, write};
use crate::error::{Error, Result, refuse};
use crate::path;
use crate::request::{Depth, Entry};
use crate::serve::client::Client;
use crate::storage::file::digest;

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
                write(&host, &bytes)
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
