//! Reading and writing one of the host's files.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::storage::file::FILE_BYTES;

pub(super) fn read(host: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(host)?, Vec::new());
    let is_large = file.metadata()?.len() > FILE_BYTES as u64
        || file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > FILE_BYTES;
    if is_large {
        Err(io::Error::other(format!("a file is limited to {} MiB; split it", FILE_BYTES >> 20)))
    } else {
        Ok(bytes)
    }
}

/// Writes a file of the host whole, or leaves what was there.
pub(super) fn write(host: &Path, bytes: &[u8]) -> io::Result<()> {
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
